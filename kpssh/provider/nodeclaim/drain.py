"""Drains a Node through the Eviction API, honouring each pod's PodDisruptionBudget and grace period."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from kpssh.api import names
from kpssh.api.base import Json
from kpssh.api.conditions import READY
from kpssh.api.core import Node
from kpssh.api.karpenter import NodeClaim
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.values.backoff import delay
from kpssh.api.values.clock import CLOCK, monotonic
from kpssh.api.values.duration import utcnow
from kpssh.fleet.cordon import closing
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.client import path_of
from kpssh.kube.errors import ApiError
from kpssh.kube.writes import update
from kpssh.planner.disruption.loss import is_helper, loss
from kpssh.planner.state.pending import is_protected
from kpssh.planner.state.taints import DISRUPTED
from kpssh.provider.metrics import EVICTIONS

# A dead kubelet never confirms that a pod has ended.
STUCK_AFTER = timedelta(seconds=60)
LONGEST_RETRY = 5.0
# How many seconds the scheduler may still take to bind a pod that it placed before the cordon: in any
# case, while some pod is unbound, and while a volume is being provisioned on this Node.
LATE_BINDING, WITH_UNBOUND_PODS, WITH_A_VOLUME = 1, 5, 600


def is_awaited(pod: Pod, now: datetime, led: float) -> bool:
    """`led` is our seconds as leader. Before that the clock may have stepped, so a pod may seem stuck."""
    ends = pod.metadata.deletion_timestamp
    stuck = ends is not None and now > ends + STUCK_AFTER and led >= pod.spec.termination_grace_period_seconds
    # The kubelet still has to remove an evicted pod that has ended, or its StatefulSet would wait for it.
    done = pod.terminal and (ends is None or bool(pod.metadata.finalizers))
    return not (done or stuck or pod.owned_by("Node"))


class EvictionGroup(NamedTuple):
    """The eviction order. A group starts once the one before has gone, so what others rely on goes last."""

    after_volumes: bool
    """A system pod with no volume. Other pods' volumes may need it in order to detach."""
    last: bool
    """A DaemonSet's pod that tolerates the drain, such as the CNI's."""
    on_host_network: bool
    critical: bool
    daemon: bool


def eviction_group(pod: Pod, node_class: SSHNodeClass | None) -> EvictionGroup:
    critical = pod.spec.priority_class_name in ("system-cluster-critical", "system-node-critical")
    daemon = pod.owned_by("DaemonSet")
    late = not pod.spec.volumes and (critical or daemon or is_helper(pod, node_class))
    last = late and daemon and pod.spec.tolerates(DISRUPTED)
    return EvictionGroup(late, last, last and pod.spec.host_network, critical, daemon)


def is_overdue(pod: Pod, now: datetime, deadline: datetime | None) -> bool:
    """Whether to delete the pod now: its grace period would otherwise run past the deadline."""
    if deadline is None:
        return False
    if ends := pod.metadata.deletion_timestamp:
        return ends > max(deadline, now) + timedelta(seconds=2)
    return now >= deadline - timedelta(seconds=pod.spec.termination_grace_period_seconds)


def is_unstarted(pod: Pod) -> bool:
    """Whether the kubelet has yet to report on the pod, so that none of its containers has done any work."""
    return pod.status.phase == "Pending" and pod.status.start_time is None


async def evict(manager: Manager, pod: Pod, why: str, *, unstarted: bool = False) -> None:
    """An `unstarted` pod gets a grace period of a second, on the condition that it has not changed."""
    options: Json = {"preconditions": {"uid": pod.uid}}
    if unstarted:
        options["preconditions"]["resourceVersion"] = pod.metadata.resource_version
        options["gracePeriodSeconds"] = 1
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": options,
    }
    try:
        await manager.kube.request("POST", f"{path_of(pod)}/eviction", eviction)
    except ApiError as error:
        EVICTIONS.labels(error.status).inc()
        raise
    EVICTIONS.labels(200).inc()
    manager.events.normal(pod, "Evicted", f"evicted, as {why}")


@dataclass(frozen=True)
class _Refusal:
    retry_at: float
    count: int
    why: str


@dataclass
class Drain:
    """The drain of one claim's Node, from the moment that it is cordoned. A new leader starts it again."""

    manager: Manager
    is_refused: bool = False
    """Whether the last step waited for an eviction that the API server refuses."""
    _began: float = field(default_factory=monotonic)
    _placed_at: float = field(default_factory=monotonic)
    _closed_at: float = 0.0
    _residents: set[str] = field(default_factory=set)
    _refusals: dict[str, _Refusal] = field(default_factory=dict)

    async def step(
        self, node: Node, claim: NodeClaim, deadline: datetime | None, *, patient: bool, wholly: bool
    ) -> str | None:
        """Returns what the drain waits for, or None. Unless `wholly`, it spares the `after_volumes` pods."""
        now, steps, self.is_refused = utcnow(), CLOCK.steps, False
        await self.keep_closed(node)
        groups = self._groups(node, claim, self.manager.caches.pods_by_node[node.name])
        if wholly and not groups:
            if self._may_be_bound_to(node, now, deadline):
                return "the scheduler may still bind a pod to it"
            listed = await self.manager.kube.list(Pod, fields=f"spec.nodeName={node.name}")
            if CLOCK.steps != steps:
                return "the clock has stepped, so its pods are looked at again"
            groups = self._groups(node, claim, listed)
        await self._turn_away([pod for pods in groups.values() for pod in pods])
        if not groups or ((first := min(groups)).after_volumes and not wholly):
            return None

        group = groups[first]
        pods = [pod for key in groups if key == first or not key.last for pod in groups[key]]
        overdue = [pod for pod in pods if is_overdue(pod, now, deadline)]
        spared = {pod.uid: why for pod in group if (why := self._why_spared(pod, claim, patient, now))}
        evictable = [pod for pod in group if pod.active and pod.uid not in spared and pod not in overdue]
        if any(pod.spec.tolerates(DISRUPTED) and not pod.created_bound for pod in (*evictable, *overdue)):
            await self._close(node)
        await asyncio.gather(
            *(
                self._delete(pod, max(1, int((deadline - now).total_seconds())))
                for pod in overdue
                if deadline
            ),
            *(self._evict(pod) for pod in evictable),
        )
        if deadline and now >= deadline and not node.ready:
            # No kubelet will confirm that they have ended. `leave` stops whatever still runs.
            return None
        return self._blocker(node, group, spared) or f"{len(pods)} pods are still to end"

    async def keep_closed(self, node: Node) -> None:
        """Closes the Node to new pods again, because each status report of the kubelet reopens it."""
        if self._closed_at:
            await self._close(node)

    async def _turn_away(self, pods: list[Pod]) -> None:
        """Evicts each pod that slipped onto the closed Node, before it starts and takes long to end."""
        late = (pod for pod in pods if self._closed_at and pod.active and pod.uid not in self._residents)
        await asyncio.gather(*(self._evict(pod, unstarted=True) for pod in late if is_unstarted(pod)))

    async def _close(self, node: Node) -> None:
        if not self._closed_at:
            self._residents = {pod.uid for pod in self.manager.caches.pods_by_node[node.name]}
        if closing(current := self.manager.caches.nodes.get(node.name) or node):
            await update(self.manager.kube, current, closing, "status")
            self._closed_at = monotonic()
        self._closed_at = self._closed_at or monotonic()

    def _groups(self, node: Node, claim: NodeClaim, pods: list[Pod]) -> dict[EvictionGroup, list[Pod]]:
        """The pods by eviction group. With a silent kubelet, the `last` pods cannot end and are skipped."""
        ready, node_class = node.status.condition(READY), self.manager.caches.classes.get(claim.class_name)
        silent, groups = ready is None or ready.status == "Unknown", dict[EvictionGroup, list[Pod]]()
        for pod in pods:
            if awaits(self.manager, claim, pod) and not (
                (key := eviction_group(pod, node_class)).last and silent
            ):
                groups.setdefault(key, []).append(pod)
        return groups

    def _may_be_bound_to(self, node: Node, now: datetime, deadline: datetime | None) -> bool:
        caches, moment = self.manager.caches, monotonic()
        if deadline and now >= deadline:
            return False
        unbound = [pod for pod in caches.unbound_pods() if not pod.stays_with_node]
        claims = (caches.volume_claims.get(key) for pod in unbound for key in pod.claim_keys)
        if moment - self._began < WITH_A_VOLUME and any(
            each and not each.spec.volume_name and each.annotations.get(names.SELECTED_NODE) == node.name
            for each in claims
        ):
            self._placed_at = moment
        patience = WITH_UNBOUND_PODS if unbound else LATE_BINDING
        return moment < max(self._placed_at + patience, self._closed_at + LATE_BINDING)

    def _why_spared(self, pod: Pod, claim: NodeClaim, patient: bool, now: datetime) -> str | None:
        if is_protected(pod, now):
            return f"has {names.DO_NOT_DISRUPT}"
        caches = self.manager.caches
        node_class = caches.classes.get(claim.class_name)
        return (
            loss(pod, node_class, caches.volume_claims.objects, caches.volumes.objects) if patient else None
        )

    def _blocker(self, node: Node, group: list[Pod], spared: dict[str, str]) -> str | None:
        for pod in sorted(group, key=lambda each: each.key):
            refusal = self._refusals.get(pod.uid)
            if why := f"it {spared[pod.uid]}" if pod.uid in spared else refusal and refusal.why:
                self.is_refused = pod.uid not in spared
                message = f"pod {pod.key} cannot be evicted: {why}"
                self.manager.events.warning(node, "FailedDraining", message)
                return message
        return None

    async def _delete(self, pod: Pod, grace: int) -> None:
        if await self.manager.kube.delete(pod, grace=grace):
            message = "deleted, as its node's terminationGracePeriod is running out"
            self.manager.events.normal(pod, "Disrupted", message)

    async def _evict(self, pod: Pod, *, unstarted: bool = False) -> None:
        if (last := self._refusals.get(pod.uid)) and monotonic() < last.retry_at:
            return
        try:
            await evict(self.manager, pod, f"Node {pod.spec.node_name} is leaving", unstarted=unstarted)
        except ApiError as error:
            if error.status not in (404, 409):
                count = last.count + 1 if last else 1
                retry_at = monotonic() + delay(count, 0.25, LONGEST_RETRY)
                self._refusals[pod.uid] = _Refusal(retry_at, count, str(error))
            return
        # Do not evict the pod again before the watch has had time to show it terminating.
        self._refusals[pod.uid] = _Refusal(monotonic() + LONGEST_RETRY, 0, "")


def awaits(manager: Manager, claim: NodeClaim, pod: Pod) -> bool:
    """Whether the drain waits for the pod. Waiting for one recreated on the Node would never end."""
    born, began = pod.metadata.creation_timestamp, claim.metadata.deletion_timestamp
    returned = pod.comes_straight_back and born and began and born >= began
    return not returned and is_awaited(pod, utcnow(), monotonic() - manager.since)
