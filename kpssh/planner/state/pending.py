"""Which pods need a place."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime

from kpssh.api import names
from kpssh.api.attribution import nodes_by_claim
from kpssh.api.core import Node, PodDisruptionBudget
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.api.values.duration import span
from kpssh.planner.disruption.loss import is_helper, is_patient, loss
from kpssh.planner.state.snapshot import Snapshot

# Any duration can still be added to it.
_LATEST = datetime(9000, 1, 1, tzinfo=UTC)


def is_protected(pod: Pod, now: datetime) -> bool:
    """Whether `karpenter.sh/do-not-disrupt` protects the pod: always, or for a duration from its start."""
    value = pod.annotations.get(names.DO_NOT_DISRUPT)
    if value is None or value == "true":
        return value is not None
    try:
        grace = span(value)
    except ValueError:
        return False
    started = started_at(pod)
    return bool(grace) and (started is None or now - started < grace)


def started_at(pod: Pod) -> datetime | None:
    """When the pod started, but no earlier than its creation: `startTime` is by the node's own clock."""
    started = pod.status.start_time
    return started and min(max(started, pod.metadata.creation_timestamp or started), _LATEST)


def _never_allows(budget: PodDisruptionBudget) -> bool:
    spec = budget.spec
    return spec.max_unavailable in (0, "0%") or spec.min_available == "100%" or budget.needs_every_pod


def is_never_evicted(pod: Pod, budgets: Iterable[PodDisruptionBudget]) -> bool:
    """Whether the API server would refuse to evict the pod as it is, however many others were Ready."""
    covering = [each for each in budgets if each.covers(pod)] if pod.status.phase != "Pending" else []
    if len(covering) != 1:
        return bool(covering)
    return _never_allows(covering[0]) and not covering[0].excepts(pod.ready)


def movable(snapshot: Snapshot, pods: Iterable[Pod], class_name: str) -> Iterator[Pod]:
    node_class = next((each for each in snapshot.classes if each.name == class_name), None)
    return (pod for pod in pods if pod.reschedulable and not is_helper(pod, node_class))


def pending_pods(snapshot: Snapshot) -> list[Pod]:
    """The pods that the scheduler has no room for, and the pods that a drain of our nodes will evict."""
    pods = [pod for pod in snapshot.pods if not pod.spec.node_name and pod.provisionable]
    if not any(each.metadata.deletion_timestamp for each in (*snapshot.claims, *snapshot.nodes)):
        return pods
    paired = nodes_by_claim(snapshot.claims, snapshot.nodes)
    draining = {
        node.name: (claim, node)
        for claim in snapshot.claims
        if claim.ours
        and (node := paired.get(claim.name))
        and ((claim.deleting and claim.drains) or (node.deleting and not node.released))
    }
    return pods + list(_to_be_evicted(snapshot, draining))


def _to_be_evicted(snapshot: Snapshot, draining: Mapping[str, tuple[NodeClaim, Node]]) -> Iterator[Pod]:
    hosts = {each.name: each for each in snapshot.hosts}
    classes = {each.name: each for each in snapshot.classes}
    storage = (
        {each.key: each for each in snapshot.volume_claims},
        {each.name: each for each in snapshot.volumes},
    )
    patient = {
        name
        for name, (claim, node) in draining.items()
        if is_patient(claim, node, hosts.get(claim.host_name or ""))
    }
    for pod in (each for each in snapshot.pods if each.spec.node_name in draining and each.reschedulable):
        node_class = classes.get(draining[pod.spec.node_name][0].class_name)
        awaited = not pod.deleting and (
            is_protected(pod, snapshot.now)
            or is_never_evicted(pod, snapshot.budgets)
            or (pod.spec.node_name in patient and loss(pod, node_class, *storage))
        )
        if not (awaited or is_helper(pod, node_class)):
            yield pod
