"""Keeps a new Node cordoned until its DaemonSets' pods have room.

A DaemonSet's pod of ordinary priority cannot preempt. It is created only once the Node is Ready, and would
then compete with the pending pods. It tolerates a cordon and they do not, so the cordon lets it go first.
"""

from collections.abc import Iterable, Mapping

from kpssh.api.base import Taint
from kpssh.api.core import DaemonSet, Node
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.api.values.clock import monotonic
from kpssh.fleet.cordon import uncordoning
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.writes import update
from kpssh.planner.rules.requirements import selects
from kpssh.planner.state.parsed_pods import NODE_NAME, parse_pod
from kpssh.planner.state.taints import CORDON, taints_once_woken

# Timeouts in seconds: a DaemonSet may never get its pod, or the Node may need a pod that the cordon blocks.
ONCE_UNTAINTED, AT_MOST = 5.0, 120.0


def due_daemon_sets(daemon_sets: Iterable[DaemonSet], claim: NodeClaim, node: Node) -> list[DaemonSet]:
    """The DaemonSets that will want room on this Node, and could not take it by preemption."""
    labels = {**node.labels, **({} if node.adopted else claim.labels), NODE_NAME: node.name}
    taints = _lasting(claim, node)
    return [each for each in daemon_sets if not each.deleting and _is_due(each, labels, taints)]


def _lasting(claim: NodeClaim, node: Node) -> tuple[Taint, ...]:
    return taints_once_woken(node) if node.adopted else claim.spec.taints


def _is_due(daemon_set: DaemonSet, labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
    spec = daemon_set.spec.template.spec
    wishes = parse_pod(Pod(metadata=daemon_set.metadata, spec=spec))
    return (
        not spec.priority_class_name.startswith("system-")
        and selects(wishes.node_selector, labels)
        and any(selects(term, labels) for term in wishes.node_terms)
        and all(taint.effect == "PreferNoSchedule" or spec.tolerates(taint) for taint in taints)
    )


class Admission:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._deadlines: dict[str, float] = {}

    async def admit(self, claim: NodeClaim, node: Node) -> tuple[str, float] | None:
        """Lifts kpssh's cordon. If it is too soon for that, returns why, and for how many seconds at most."""
        if not uncordoning(node):
            return None
        caches, now = self._manager.caches, monotonic()
        present = {
            owner.uid for pod in caches.pods_by_node[node.name] for owner in pod.metadata.owner_references
        }
        missing = [
            each.key for each in due_daemon_sets(caches.daemon_sets, claim, node) if each.uid not in present
        ]
        expected = (CORDON, *_lasting(claim, node))
        is_open = node.ready and all(any(map(taint.same, expected)) for taint in node.spec.taints)
        deadline = min(
            self._deadlines.get(claim.uid, now + AT_MOST), now + (ONCE_UNTAINTED if is_open else AT_MOST)
        )
        self._deadlines[claim.uid] = deadline
        if missing and now < deadline and node.spec.unschedulable:
            return f"the Node stays cordoned until DaemonSet {min(missing)} has its pod there", deadline - now
        await update(self._manager.kube, node, uncordoning)
        return None

    def forget(self, claim: NodeClaim) -> None:
        self._deadlines.pop(claim.uid, None)
