"""A candidate for disruption: a NodeClaim together with its Node, host, pool, class and pods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from kpssh.api import karpenter, names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool, Reason
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.values.duration import NEVER, span
from kpssh.planner.disruption.drift import MAINTENANCE
from kpssh.planner.disruption.loss import is_helper
from kpssh.planner.disruption.moving import Moving
from kpssh.planner.state.pending import is_protected

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def pod_cost(pod: Pod) -> float:
    """The cost of evicting the pod, on Karpenter's scale."""
    try:
        deletion_cost = max(-(2**31), min(2**31, int(pod.annotations.get(_DELETION_COST, 0))))
    except ValueError:
        deletion_cost = 0
    return max(-10.0, min(10.0, 1 + deletion_cost / 2**27 + pod.spec.priority / 2**25))


def predecessors(claim: NodeClaim) -> list[str]:
    """The names of the claims that this claim replaces."""
    listed = claim.annotations.get(names.REPLACES) or claim.annotations.get(names.SUCCEEDS)
    return listed.split(",") if listed else []


def consolidatable_at(claim: NodeClaim, pool: NodePool, pod_event: datetime | None = None) -> datetime | None:
    """When `consolidateAfter` runs out. `pod_event` may be newer than what the status records."""
    after, status = pool.spec.disruption.consolidate_after, claim.status
    if after == NEVER or pool.spec.replicas is not None or not status.holds(karpenter.INITIALIZED):
        return None
    moments = [
        each for each in (status.since(karpenter.INITIALIZED), status.last_pod_event_time, pod_event) if each
    ]
    return max(moments) + span(after) if moments else None


@dataclass(frozen=True, eq=False)
class Candidate:
    claim: NodeClaim
    node: Node | None
    host: SSHHost | None
    pool: NodePool
    node_class: SSHNodeClass | None
    pods: Sequence[Pod]

    @property
    def name(self) -> str:
        return self.claim.name

    @property
    def host_name(self) -> str:
        return self.host.name if self.host else self.claim.host_name or self.name

    @property
    def static(self) -> bool:
        return self.pool.spec.replicas is not None

    @cached_property
    def initialized(self) -> bool:
        return self.claim.status.holds(karpenter.INITIALIZED)

    @cached_property
    def leaving(self) -> bool:
        return self.claim.deleting or (self.node is not None and self.node.deleting)

    @cached_property
    def marked(self) -> bool:
        return self.claim.status.holds(karpenter.DISRUPTION_REASON)

    @cached_property
    def drifted(self) -> bool:
        """False if it only has the condition `Drifted` in order to be drained for maintenance."""
        condition = self.claim.status.condition(karpenter.DRIFTED)
        return condition is not None and condition.status == "True" and condition.reason != MAINTENANCE

    def _movable(self) -> Iterator[Pod]:
        return (pod for pod in self.pods if pod.reschedulable and not is_helper(pod, self.node_class))

    @cached_property
    def movable(self) -> list[Pod]:
        """The pods that would need room elsewhere."""
        return list(self._movable())

    @cached_property
    def empty(self) -> bool:
        return next(self._movable(), None) is None

    @cached_property
    def cost(self) -> float:
        return 1 + sum(max(0.0, pod_cost(pod)) for pod in self.movable)

    def heeds_pods(self, reason: Reason) -> bool:
        """Whether pods can block the disruption. They cannot block drift under a terminationGracePeriod."""
        return not (reason == "Drifted" and self.drifted and self.claim.spec.termination_grace_period)

    def protection(self, now: datetime, *, pods: bool = True) -> str | None:
        """Why `do-not-disrupt` protects the node: it is on the Node, the claim or one of the pods."""
        for holder in (self.node, self.claim):
            if holder and holder.annotations.get(names.DO_NOT_DISRUPT) == "true":
                return f"its {holder.KIND} has {names.DO_NOT_DISRUPT}"
        protected = [pod.key for pod in self.pods if pods and is_protected(pod, now) and pod.active]
        return f"pod {min(protected)} has {names.DO_NOT_DISRUPT}" if protected else None

    def why_it_stays(self, moving: Moving, now: datetime, reason: Reason) -> str | None:
        """Why the node itself, or a pod on it, blocks a disruption."""
        held = self.protection(now, pods=False) or (self.node and moving.why_node_stays(self.node))
        return held or moving.first_staying(self.pods if self.heeds_pods(reason) else (), self.node_class)
