"""Decides whether a pod may be moved to free a host. A pod that would not come back elsewhere stays."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from kpssh.api import names
from kpssh.api.core import Node, PodDisruptionBudget
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.storage import PersistentVolume, PersistentVolumeClaim
from kpssh.planner.disruption.loss import is_helper, loss
from kpssh.planner.state.anchors import Anchors
from kpssh.planner.state.parsed_pods import standing
from kpssh.planner.state.pending import is_protected
from kpssh.planner.state.snapshot import Snapshot


def _budget_refusal(pod: Pod, budgets: Sequence[PodDisruptionBudget]) -> str | None:
    covering = [budget for budget in budgets if budget.covers(pod)]
    if len(covering) > 1:
        listed = " and ".join(sorted(budget.name for budget in covering))
        return f"is under several PodDisruptionBudgets ({listed}), so it cannot be evicted"
    for budget in covering:
        if budget.status.disruptions_allowed <= 0 and not budget.excepts(pod.ready):
            return f"is under PodDisruptionBudget {budget.key}, which allows no eviction"
    return None


def requests_nothing(pod: Pod) -> bool:
    return not any(resource in ("cpu", "memory") for resource, _ in standing(pod).footprint.requests)


class Moving:
    """Answers why pods and nodes must stay, for one snapshot. It is cheap to construct."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @cached_property
    def anchors(self) -> Anchors:
        snapshot = self._snapshot
        return Anchors(snapshot.nodes, snapshot.volumes, snapshot.volume_claims, snapshot.replicas)

    @cached_property
    def volume_claims(self) -> dict[str, PersistentVolumeClaim]:
        return {each.key: each for each in self._snapshot.volume_claims}

    @cached_property
    def _volumes(self) -> dict[str, PersistentVolume]:
        return {each.name: each for each in self._snapshot.volumes}

    def loss(self, pod: Pod, node_class: SSHNodeClass | None) -> str | None:
        return loss(pod, node_class, self.volume_claims, self._volumes)

    def why_not_moved(self, pod: Pod, node_class: SSHNodeClass | None) -> str | None:
        """Why the pod must stay, worded to follow its name. None if it may move to any node with room."""
        if not pod.active:
            return None
        if is_protected(pod, self._snapshot.now):
            return f"has {names.DO_NOT_DISRUPT}"
        # A helper's budget is left to the drain: its operator lifts it only once the node is cordoned.
        if pod.owned_by("Node") or is_helper(pod, node_class):
            return None
        if why := self.loss(pod, node_class) or _budget_refusal(pod, self._snapshot.budgets):
            return why
        if pod.stays_with_node:
            return None
        if pod.spec.resource_claims:
            return "has ResourceClaims, so kpssh cannot tell where else it could run"
        assumed = node_class and node_class.spec.assumed_requests
        if requests_nothing(pod) and not assumed and not self._snapshot.usage.knows(pod):
            return "requests nothing, and there is no figure of its use yet (see `kpssh doctor`)"
        return None

    def first_staying(self, pods: Iterable[Pod], node_class: SSHNodeClass | None) -> str | None:
        staying = [(pod.key, why) for pod in pods if (why := self.why_not_moved(pod, node_class))]
        return "pod {} {}".format(*min(staying)) if staying else None

    def why_node_stays(self, node: Node) -> str | None:
        """Why the node must stay, regardless of its pods."""
        if node.cordoned_by_others:
            return "someone has cordoned it"
        if node.annotations.get(names.SCALE_DOWN_DISABLED) == "true":
            return f"its Node has {names.SCALE_DOWN_DISABLED}"
        return self.anchors.replica_on(node) if self._snapshot.replicas else None

    def first_loss(self, node: Node, pods: Iterable[Pod], node_class: SSHNodeClass | None) -> str | None:
        """Why a drain would lose something. Budgets and `do-not-disrupt` are left to the drain."""
        losses = (f"pod {pod.key} {why}" for pod in pods if (why := self.loss(pod, node_class)))
        return self.why_node_stays(node) or min(losses, default=None)


def staying_pods(snapshot: Snapshot) -> list[tuple[Pod, str]]:
    """The pods on our nodes that are not moved, each with the reason."""
    moving, classes = Moving(snapshot), {each.name: each for each in snapshot.classes}
    nodes = {
        claim.status.node_name: classes.get(claim.class_name)
        for claim in snapshot.claims
        if claim.ours and claim.status.node_name
    }
    residents = sorted((pod for pod in snapshot.pods if pod.spec.node_name in nodes), key=lambda pod: pod.key)
    return [(pod, why) for pod in residents if (why := moving.why_not_moved(pod, nodes[pod.spec.node_name]))]
