"""The gauges that alerts rest on: how long pods and drains have waited, and what holds kpssh back."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from kpssh.api.conditions import READY
from kpssh.planner.state.snapshot import Snapshot
from kpssh.planner.waiting import pods_by_pool

# Most pods have a host by then, so a burst costs a scrape nothing.
_SHORTEST_WAIT = 30


def wait_gauges(snapshot: Snapshot, ungated: Mapping[str, datetime]) -> Iterator[Metric]:
    """`ungated` says when each pod lost its scheduling gates. Its condition counts the time before too."""

    def age(moment: datetime | None) -> float:
        return max(0, (snapshot.now - moment).total_seconds()) if moment else 0

    waits = {
        pod.key: age(
            ungated.get(pod.key) or pod.status.since("PodScheduled") or pod.metadata.creation_timestamp
        )
        for pod in snapshot.pods
        if not pod.spec.node_name and pod.provisionable
    }
    late = [pod for pod in snapshot.pods if waits.get(pod.key, 0) >= _SHORTEST_WAIT]
    own = pods_by_pool(snapshot, late) if late else {}
    pods = GaugeMetricFamily(
        "kpssh_pod_wait_seconds", "The longest wait of a pod that the pool could run.", labels=["nodepool"]
    )
    ready = GaugeMetricFamily(
        "kpssh_nodepool_ready", "0 while a pool or its class is faulty.", labels=["nodepool"]
    )
    for pool in (each for each in snapshot.pools if each.ours and not each.deleting):
        pods.add_metric([pool.name], max((waits[pod.key] for pod in own.get(pool.name, ())), default=0))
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

    pause = snapshot.pause
    yield from (pods, ready, drains)
    yield GaugeMetricFamily("kpssh_paused", "1 while kpssh is paused.", bool(pause))
    yield GaugeMetricFamily(
        "kpssh_open_pause_seconds",
        "The age of a pause that has no end.",
        age(pause.since) if pause and not pause.until else 0,
    )
