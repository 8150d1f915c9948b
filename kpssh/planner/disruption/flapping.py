"""Backs off from consolidations that flap: the evicted pods go pending and make a host join again.

This happens because kube-scheduler packs worse than the planner. The workloads are then not packed again
until a workload in their pool grows or shrinks. Each repeat also waits longer, as some pools change
constantly.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from kpssh.api.pod import Pod
from kpssh.api.values.backoff import delay

FIRST_PAUSE, LONGEST_PAUSE = 60, 3600


def workload(pod: Pod) -> str:
    owners = pod.metadata.owner_references
    return f"{owners[0].kind} {pod.namespace}/{owners[0].name}" if owners else f"Pod {pod.key}"


def workload_sizes(pods: Iterable[Pod]) -> Counter[str]:
    return Counter(workload(pod) for pod in pods if pod.reschedulable)


@dataclass(frozen=True)
class FlapBackoff:
    sizes: Mapping[str, int]
    """The pod count of each workload that ran in the pool when the consolidation flapped."""
    strikes: int
    until: datetime

    def holds(self, sizes: Counter[str], now: datetime) -> bool:
        return now < self.until or all(sizes[name] == size for name, size in self.sizes.items())


def back_off_flapping(last: FlapBackoff | None, sizes: Mapping[str, int], now: datetime) -> FlapBackoff:
    strikes = 0
    if last and (
        (now - last.until).total_seconds() < 2 * LONGEST_PAUSE
        or all(sizes.get(name, size) == size for name, size in last.sizes.items())
    ):
        strikes = last.strikes + 1
    return FlapBackoff(
        sizes, strikes, now + timedelta(seconds=delay(strikes, FIRST_PAUSE, LONGEST_PAUSE, factor=4))
    )
