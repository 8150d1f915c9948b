"""Metrics from the caches, for kpssh's own pools and nodes: gauges computed at each scrape, and counters."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from kpssh.api import karpenter, names
from kpssh.api.core import Node
from kpssh.api.host import HostState, SSHHost
from kpssh.api.karpenter import NodeClaim, Reason
from kpssh.api.pod import Pod
from kpssh.api.values.duration import utcnow
from kpssh.api.values.quantity import amounts
from kpssh.fleet.phases import start_phase_series
from kpssh.fleet.runtime.endpoints import exporting
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.fleet.snapshots import take_snapshot
from kpssh.planner.disruption.candidates import Candidate
from kpssh.planner.disruption.consolidation import is_consolidated
from kpssh.planner.disruption.view import DisruptionView
from kpssh.planner.state.offers import DEFAULT_ZONE
from kpssh.planner.state.parsed_pods import standing
from kpssh.provider import metrics
from kpssh.provider.reporting.waits import PodWaits, wait_gauges

_NODE_LABELS = {
    "nodepool": names.NODE_POOL,
    "arch": names.ARCH,
    "os": names.OS,
    "zone": names.ZONE,
    "instance_type": names.INSTANCE_TYPE,
    "capacity_type": names.CAPACITY_TYPE,
}


def _add_amounts(gauge: GaugeMetricFamily, labels: list[str], values: Mapping[str, int]) -> None:
    for resource, value in sorted(values.items()):
        gauge.add_metric([*labels, resource.replace("-", "_")], value / 1000 if resource == "cpu" else value)


def _requests(pods: Iterable[Pod]) -> Counter[str]:
    total: Counter[str] = Counter()
    for pod in pods:
        total.update(dict(standing(pod).footprint.requests))
    return total


def _host_gauges(hosts: Sequence[SSHHost]) -> Iterator[Metric]:
    counts = Counter((host.state, host.host_class) for host in hosts)
    gauge = GaugeMetricFamily("kpssh_pool_hosts", "Hosts by state and class.", labels=["state", "class"])
    for host_class in sorted({host_class for _, host_class in counts}):
        for state in HostState:
            gauge.add_metric([state, host_class], counts[state, host_class])
    each = GaugeMetricFamily(
        "kpssh_host_state", "1 for each host, with its state.", labels=["host", "class", "state"]
    )
    for host in hosts:
        each.add_metric([host.name, host.host_class, host.state], 1)
    yield from (gauge, each)


def _node_gauges(view: DisruptionView) -> Iterator[Metric]:
    keys = ["node_name", "managed", *_NODE_LABELS, "resource_type"]
    room = GaugeMetricFamily("karpenter_nodes_allocatable", "What each node offers.", labels=keys)
    pods = GaugeMetricFamily("karpenter_nodes_total_pod_requests", "What its pods ask for.", labels=keys)
    daemons = GaugeMetricFamily(
        "karpenter_nodes_total_daemon_requests", "What DaemonSets ask for.", labels=keys
    )
    for candidate in view.candidates.values():
        if node := candidate.node:
            labels = [node.name, "true", *(node.labels.get(key, "") for key in _NODE_LABELS.values())]
            _add_amounts(room, labels, amounts(node.status.allocatable))
            _add_amounts(pods, labels, _requests(candidate.pods))
            daemon_pods = (pod for pod in candidate.pods if pod.owned_by("DaemonSet"))
            _add_amounts(daemons, labels, _requests(daemon_pods))
    yield from (room, pods, daemons)
    yield GaugeMetricFamily(
        "karpenter_cluster_state_node_count", "Nodes in the cluster.", len(view.snapshot.nodes)
    )
    yield GaugeMetricFamily("karpenter_cluster_state_synced", "A provider leads only once it has synced.", 1)


def _is_eligible(view: DisruptionView, candidate: Candidate, reason: Reason) -> bool:
    if reason == "Drifted":
        due = candidate.claim.status.holds(karpenter.DRIFTED)
    else:
        due = view.is_consolidatable(candidate) and (
            candidate.empty if reason == "Empty" else is_consolidated(candidate) and not candidate.empty
        )
    return due and not view.obstacle(candidate, reason)


def _pool_gauges(view: DisruptionView) -> Iterator[Metric]:
    keys = ["nodepool", "resource_type"]
    limit = GaugeMetricFamily("karpenter_nodepools_limit", "The limits of each pool.", labels=keys)
    usage = GaugeMetricFamily("karpenter_nodepools_usage", "The capacity that each pool holds.", labels=keys)
    allowed = GaugeMetricFamily(
        "karpenter_nodepools_allowed_disruptions",
        "What the budgets allow now.",
        labels=["nodepool", "reason"],
    )
    eligible = GaugeMetricFamily(
        "karpenter_voluntary_disruption_eligible_nodes",
        "Nodes that are due and unblocked.",
        labels=["reason"],
    )
    for pool in (each for each in view.snapshot.pools if each.ours):
        _add_amounts(limit, [pool.name], amounts(pool.spec.limits))
        _add_amounts(usage, [pool.name], amounts(pool.status.resources))
        for reason in get_args(Reason):
            allowed.add_metric([pool.name, reason], view.allowed(pool, reason))
    for reason in get_args(Reason):
        count = sum(_is_eligible(view, each, reason) for each in view.candidates.values())
        eligible.add_metric([reason.lower()], count)
    yield from (limit, usage, allowed, eligible)


def _since(moment: datetime | None) -> float:
    return max(0, (utcnow() - moment).total_seconds()) if moment else 0


def _claim_changed(old: NodeClaim | None, new: NodeClaim | None) -> None:
    if old is None or not old.ours:
        return
    pool, zone = old.pool_name, old.labels.get(names.ZONE, "")
    if new:
        if new.status.holds(karpenter.REGISTERED) and not old.status.holds(karpenter.REGISTERED):
            metrics.NODES_CREATED.labels(pool, zone).inc()
        if new.status.holds(karpenter.DRAINED) and not old.status.holds(karpenter.DRAINED):
            metrics.NODES_DRAINED.labels(pool).inc()
        return
    took = _since(old.metadata.deletion_timestamp)
    metrics.CLAIMS_TERMINATED.labels(pool, "on-demand", zone).inc()
    metrics.CLAIM_TERMINATION.labels(pool).observe(took)
    if old.status.holds(karpenter.REGISTERED):
        metrics.NODES_TERMINATED.labels(pool, zone).inc()
        metrics.NODE_TERMINATION.labels(pool).observe(took)


async def start_series(manager: Manager) -> None:
    """Starts each pool's counters at 0, also on a standby. `increase()` misses a series' first value."""
    caches, zones = manager.caches, {DEFAULT_ZONE}

    def pool_changed(*_: object) -> None:
        for pool in (each for each in caches.pools if each.ours):
            metrics.start_pool_series(pool, zones)

    def host_changed(_: SSHHost | None, new: SSHHost | None) -> None:
        node = new and new.adopted and caches.nodes.get(new.name)
        labels = node.labels if node else new.spec.node_labels if new else {}
        if (zone := labels.get(names.ZONE, DEFAULT_ZONE)) not in zones:
            zones.add(zone)
            pool_changed()

    metrics.start_series()
    start_phase_series("fetch", "install", "join", "leave", "maintain", "reboot", "uninstall")
    with caches.hosts.on_change(host_changed), caches.pools.on_change(pool_changed):
        await forever()


async def export_metrics(manager: Manager, waits: PodWaits) -> None:
    def collect() -> Iterator[Metric]:
        view = DisruptionView(take_snapshot(manager))
        yield from (*_host_gauges(view.snapshot.hosts), *_node_gauges(view), *_pool_gauges(view))
        yield from wait_gauges(view.snapshot, waits)

    def pod_changed(old: Pod | None, new: Pod | None) -> None:
        waits.pod_changed(old, new)
        node: Node | None = manager.caches.nodes.get(new.spec.node_name) if new else None
        if old and new and node and names.NODE_CLASS in node.labels:
            if not old.spec.node_name:
                metrics.POD_BOUND.observe(_since(new.metadata.creation_timestamp))
            if old.status.phase == "Pending" and new.status.phase == "Running":
                metrics.POD_STARTUP.observe(_since(new.metadata.creation_timestamp))

    with (
        exporting(collect),
        manager.caches.claims.on_change(_claim_changed),
        manager.caches.pods.on_change(pod_changed),
    ):
        await forever()
