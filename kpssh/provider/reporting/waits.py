"""The gauges that alerts rest on: how long pods and drains have waited, and what holds kpssh back."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from kpssh.api.conditions import READY
from kpssh.api.pod import Pod
from kpssh.api.values.duration import utcnow
from kpssh.planner.maintenance.windows import overdue_since
from kpssh.planner.state.snapshot import Snapshot
from kpssh.planner.waiting import pods_by_pool

# Shorter waits are not reported. Most pods have a host by then, so a burst does not slow a scrape.
_SHORTEST_WAIT = 30


def _age(snapshot: Snapshot, moment: datetime | None) -> float:
    return max(0, (snapshot.now - moment).total_seconds()) if moment else 0


class PodWaits:
    def __init__(self) -> None:
        # When each pod lost its scheduling gates. Its condition counts the time before that too.
        self._ungated: dict[str, datetime] = {}

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.spec.node_name):
            self._ungated.pop(old.key, None)
        elif old and new and old.spec.scheduling_gates and not new.spec.scheduling_gates:
            self._ungated[new.key] = utcnow()

    def longest(self, snapshot: Snapshot, at_least: float = _SHORTEST_WAIT) -> dict[str, tuple[str, float]]:
        """For each pool, the pod of its own that has waited longest, and the seconds."""
        waits = {
            pod.key: _age(
                snapshot,
                self._ungated.get(pod.key)
                or pod.status.since("PodScheduled")
                or pod.metadata.creation_timestamp,
            )
            for pod in snapshot.pods
            if not pod.spec.node_name and pod.provisionable
        }
        late = [pod for pod in snapshot.pods if waits.get(pod.key, 0) >= at_least] if waits else []
        own = pods_by_pool(snapshot, late) if late else {}
        return {
            pool: max(((pod.key, waits[pod.key]) for pod in pods), key=lambda each: each[1])
            for pool, pods in own.items()
        }


def wait_gauges(snapshot: Snapshot, waits: PodWaits) -> Iterator[Metric]:
    age, longest_waits = partial(_age, snapshot), waits.longest(snapshot)
    pods = GaugeMetricFamily(
        "kpssh_pod_wait_seconds", "The longest wait of a pod that the pool could run.", labels=["nodepool"]
    )
    ready = GaugeMetricFamily(
        "kpssh_nodepool_ready", "0 while a pool or its class is faulty.", labels=["nodepool"]
    )
    for pool in (each for each in snapshot.pools if each.ours and not each.deleting):
        pods.add_metric([pool.name], longest_waits.get(pool.name, ("", 0))[1])
        ready.add_metric([pool.name], pool.status.holds(READY))

    drains = GaugeMetricFamily(
        "kpssh_drain_wait_seconds", "How long a host has been on its way out.", labels=["nodepool", "host"]
    )
    longest: dict[tuple[str, str], float] = {}
    for claim in (each for each in snapshot.claims if each.ours and each.deleting):
        key = claim.pool_name, claim.host_name or claim.name
        longest[key] = max(longest.get(key, 0), age(claim.metadata.deletion_timestamp))
    for key, seconds in longest.items():
        drains.add_metric(key, seconds)

    overdue = GaugeMetricFamily(
        "kpssh_host_maintenance_overdue_seconds",
        "The time since the end of the first window that a host has missed.",
        labels=["host"],
    )
    scheduled = [each for each in snapshot.classes if each.spec.maintenance]
    for host in snapshot.hosts:
        if missed := [
            age(overdue_since(host, each, snapshot.now)) for each in scheduled if each.selects(host)
        ]:
            overdue.add_metric([host.name], max(missed))

    pause = snapshot.pause
    yield from (pods, ready, drains, overdue)
    yield GaugeMetricFamily("kpssh_paused", "1 while kpssh is paused.", bool(pause))
    yield GaugeMetricFamily(
        "kpssh_open_pause_seconds",
        "The age of a pause that has no end.",
        age(pause.since) if pause and not pause.until else 0,
    )
