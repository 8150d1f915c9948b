"""Termination: cordon, drain, await the volumes, hand the host over to `leave`, and let the claim go."""

from datetime import datetime

from kpssh.api import holds, karpenter, names, transitions
from kpssh.api.attribution import is_node_of
from kpssh.api.base import Json
from kpssh.api.conditions import READY
from kpssh.api.core import Node
from kpssh.api.host import HostState, HostStatus, SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.values.duration import rfc3339, span, utcnow
from kpssh.fleet.adopted_nodes import still_adopted
from kpssh.fleet.cordon import cordoning
from kpssh.fleet.kept_nodes import keep_or_delete
from kpssh.fleet.leave import finish_leaving, release_finalizer
from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.snapshots import until_segment_lost
from kpssh.fleet.tokens import revoke_token
from kpssh.kube.writes import combined, remove_finalizer, update, update_status
from kpssh.planner.disruption.loss import is_patient
from kpssh.planner.state.anchors import record_of
from kpssh.planner.state.pending import is_protected
from kpssh.planner.state.taints import DISRUPTED
from kpssh.provider.adoption.release import place_hold
from kpssh.provider.nodeclaim.conditions import record_progress
from kpssh.provider.nodeclaim.drain import Drain, awaits
from kpssh.provider.nodeclaim.images import UsedImages
from kpssh.provider.nodeclaim.launch import serving_host
from kpssh.provider.nodeclaim.retire import mark_retired

_LOOK_AGAIN = 0.5


class Terminator:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._drains: dict[str, Drain] = {}
        self._deadlines: dict[str, str] = {}
        self.images = UsedImages()

    async def terminate(self, claim: NodeClaim, host: SSHHost | None) -> float | None:
        manager = self._manager
        if not (host := host or await serving_host(manager, claim)):
            return await self._finish(claim)
        if host.state == HostState.LEAVING:
            return await self._await_leave(claim, host)
        if not claim.drains:
            if manager.caches.adopted_node(host) and not await self._is_parked_for_drain(host):
                await self._release(claim, host)
                return None
            claim = await mark_retired(manager, claim)
        for node in manager.caches.nodes_of(host):
            node = await update(manager.kube, node, lambda now: cordon_patch(now, claim))
            drains = needs_drain(host, node) or self._may_return_to_guarded_pods(claim, node)
            if drains and not await self._emptied(claim, node, host):
                return _LOOK_AGAIN

        if host.state == HostState.CLAIMED and host.status.membership is None:
            host = await revoke_token(manager.kube, host)
        host = await update_status(
            manager.kube, host, lambda now: self.images.recorded(claim, _ending(now, claim))
        )
        await release_finalizer(manager.kube, host)
        return None

    async def _is_parked_for_drain(self, host: SSHHost) -> bool:
        """`sleep`, `park` and the hooks park a host, and then delete its claim. The cache may be behind."""
        current = await self._manager.kube.fresh(host)
        return bool(current and current.parked and not current.released)

    async def _release(self, claim: NodeClaim, host: SSHHost) -> None:
        kube = self._manager.kube
        if (current := await kube.fresh(host)) is None or current.released:
            return
        if (pool := await kube.get(NodePool, claim.pool_name)) and not pool.deleting:
            await place_hold(kube, current, holds.RELEASE, f"someone deleted NodeClaim {claim.name}")
        else:
            await place_hold(kube, current, holds.LAPSED, f"someone deleted NodePool {claim.pool_name}")

    def forget(self, claim: NodeClaim) -> None:
        self._drains.pop(claim.uid, None)
        self._deadlines.pop(claim.uid, None)
        self.images.forget(claim)

    def _may_return_to_guarded_pods(self, claim: NodeClaim, node: Node) -> bool:
        """Whether to drain anyway, so a short outage bypasses no PodDisruptionBudget or `do-not-disrupt`."""
        caches, now, since = self._manager.caches, utcnow(), node.status.since(READY)
        if since is None or (now - since).total_seconds() >= self._manager.settings.repair_after:
            return False
        return any(
            is_protected(pod, now) or any(budget.covers(pod) for budget in caches.budgets)
            for pod in caches.pods_by_node[node.name]
            if pod.active and awaits(self._manager, claim, pod)
        )

    async def _await_leave(self, claim: NodeClaim, host: SSHHost) -> float | None:
        await record_progress(self._manager.kube, claim, (karpenter.INSTANCE_TERMINATING, True, "", ""))
        if drain := self._drains.get(claim.uid):
            for node in self._manager.caches.nodes_of(host):
                await drain.keep_closed(node)
        if left := await until_segment_lost(self._manager, host.segment):
            return left
        await finish_leaving(self._manager, host, f"no provider was running for segment {host.segment!r}")
        return None

    async def _finish(self, claim: NodeClaim) -> float | None:
        """Ends a claim that no host serves: the host has left, or its SSHHost was removed by force."""
        kube = self._manager.kube
        node = await kube.get(Node, claim.status.node_name) if claim.status.node_name else None
        # If the SSHHost exists, the reaper stops the kubelet first.
        if (
            node
            and is_node_of(node, claim)
            and not node.adopted_as
            and not self._manager.caches.hosts_of(node)
        ):
            node = await update(kube, node, lambda now: cordon_patch(now, claim))
            if node.ready and not await self._emptied(claim, node, None):
                return _LOOK_AGAIN
            await keep_or_delete(self._manager, node, claim.host_name or "")
        await remove_finalizer(kube, claim, names.TERMINATION)
        return None

    async def _emptied(self, claim: NodeClaim, node: Node, host: SSHHost | None) -> bool:
        """Drains the workloads, awaits their volumes, then drains the pods they relied on. True when done."""
        claim = await self._with_deadline(claim, node)
        drain = self._drains.setdefault(claim.uid, Drain(self._manager))
        patient = is_patient(claim, node, host)
        for wholly in (False, True):
            if waiting := await drain.step(
                node, claim, self._deadline(claim), patient=patient, wholly=wholly
            ):
                progress = (
                    karpenter.DRAINED,
                    None,
                    karpenter.EVICTION_REFUSED if drain.is_refused else "Draining",
                    waiting,
                )
                await record_progress(self._manager.kube, claim, progress)
                return False
            if not await self._detached(claim, node, wholly):
                return False
        return True

    async def _detached(self, claim: NodeClaim, node: Node, wholly: bool) -> bool:
        kube, drained = self._manager.kube, (karpenter.DRAINED, True, "", "")
        if not (attached := self._attached(claim, node)):
            if wholly:
                await record_progress(kube, claim, drained, (karpenter.VOLUMES_DETACHED, True, "", ""))
            return True
        message = f"volumes are still attached: {', '.join(attached)}"
        late = (deadline := self._deadline(claim)) is not None and utcnow() >= deadline
        reason = "TerminationGracePeriodElapsed" if late else "AwaitingVolumeDetachment"
        self._manager.events.normal(node, "AwaitingVolumeDetachment", message)
        await record_progress(
            kube, claim, drained, (karpenter.VOLUMES_DETACHED, False if late else None, reason, message)
        )
        return late

    async def _with_deadline(self, claim: NodeClaim, node: Node) -> NodeClaim:
        claim = self._current(claim)
        grace, began = claim.spec.termination_grace_period, claim.metadata.deletion_timestamp
        if names.TERMINATION_TIMESTAMP not in claim.annotations and grace and began:
            stamp = rfc3339(began + span(grace))
            patch = {"metadata": {"annotations": {names.TERMINATION_TIMESTAMP: stamp}}}
            claim = await self._manager.kube.patch(claim, patch)
            for subject in (claim, node):
                message = f"all pods are deleted by {stamp}"
                self._manager.events.warning(subject, "TerminationGracePeriodExpiring", message)
        read = claim.annotations.get(names.TERMINATION_TIMESTAMP)
        if read and self._deadlines.setdefault(claim.uid, read) != read:
            # A clock step moved the deadline in our cache only. Write it back for the next leader.
            moved = {"metadata": {"annotations": {names.TERMINATION_TIMESTAMP: read}}}
            claim = await self._manager.kube.patch(claim, moved)
            self._deadlines[claim.uid] = read
        return claim

    def _current(self, claim: NodeClaim) -> NodeClaim:
        """The cached claim. Any request can reveal a clock step, which shifts the cached timestamps."""
        cached = self._manager.caches.claims.get(claim.name)
        return cached if cached and cached.uid == claim.uid else claim

    def _deadline(self, claim: NodeClaim) -> datetime | None:
        try:
            stamp = self._current(claim).annotations[names.TERMINATION_TIMESTAMP]
            return datetime.fromisoformat(stamp).astimezone()
        except (KeyError, ValueError):
            return None

    def _attached(self, claim: NodeClaim, node: Node) -> list[str]:
        """The attached volumes to wait for. Those of pods that are never drained do not count."""
        caches = self._manager.caches
        pods = caches.pods_by_node[node.name]
        staying = (pod for pod in pods if not awaits(self._manager, claim, pod))
        claims = (caches.volume_claims.get(key) for pod in staying for key in pod.claim_keys)
        kept = {each.spec.volume_name for each in claims if each}
        volumes = (
            each.spec.source.persistent_volume_name
            for each in caches.attachments
            if each.spec.node_name == node.name
        )
        return sorted(volume for volume in volumes if volume and volume not in kept)


def needs_drain(host: SSHHost, node: Node) -> bool:
    """False if the machine is dead to both SSH and the API server, or the Node has never run a pod."""
    probed, ready = host.status.condition(READY), node.status.condition(READY)
    dead = probed and probed.reason == "Unreachable" and ready and ready.status == "Unknown"
    return not dead and (node.ready or not (node.kept or node.has_taint(names.UNREGISTERED)))


def cordon_patch(node: Node, claim: NodeClaim) -> Json:
    """Taints and cordons the Node. Operators such as Longhorn release their pods only after a cordon."""
    if claim.annotations.get(names.ADOPTED) == names.KEEP_NODE:
        still_adopted(node)
    own = node.claim_ref and is_node_of(node, claim) and not node.adopted
    record = record_of(claim) if own and names.FROM_CLAIM not in node.annotations else None
    return combined(
        cordoning(node),
        record and {"metadata": {"annotations": record}},
        names.EXCLUDE_FROM_LOAD_BALANCERS not in node.labels
        and {"metadata": {"labels": {names.EXCLUDE_FROM_LOAD_BALANCERS: "karpenter"}}},
        not any(map(DISRUPTED.same, node.spec.taints))
        and {"spec": {"taints": [*node.spec.taints, DISRUPTED]}},
    )


def _ending(host: SSHHost, claim: NodeClaim) -> HostStatus:
    untouched = host.status.membership is None and not host.status.provider_id
    if host.state == HostState.CLAIMED and untouched:
        return transitions.give_back(host, claim, utcnow())
    return transitions.begin_leave(host, claim)
