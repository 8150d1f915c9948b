"""Keeps each adopted worker that is in service under a NodeClaim, and looks after its Node while it is out.

A worker's kubelet starts at every boot, with or without a claim. While the Node is cordoned and empty
that does no harm, and the kubelet is stopped only for a halt.
"""

from kpssh.api import attribution, holds, names, transitions
from kpssh.api.adoption import is_control_plane, why_not_a_worker
from kpssh.api.base import Resource
from kpssh.api.core import Node
from kpssh.api.host import ADOPTION_REFUSED, HostState, HostStatus, Membership, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import utcnow
from kpssh.fleet.cordon import closing, uncordoning
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import add_finalizer, update, update_status
from kpssh.planner.state.adopted import has_workload
from kpssh.planner.state.offers import offer
from kpssh.provider.adoption.claiming import awaits_halt, is_proved, needs_claim, pool_of, why_not_yet
from kpssh.provider.adoption.release import lift_hold, place_hold, unmark
from kpssh.provider.nodeclaim.launch import create_claim

# Seconds for which a restored SSHHost waits for its NodePool, before it counts as having none.
_POOL_MAY_FOLLOW = 60
_LOOK_AGAIN = 10


class Adoption:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._caches = manager.caches
        self._queue = WorkQueue("adoption", self._reconcile, settle=0.05)
        self._orphaned_at: dict[str, float] = {}

    async def run(self) -> None:
        caches = self._caches
        async with self._queue:
            with (
                caches.hosts.on_change(self._host_changed),
                caches.nodes.on_change(self._node_changed),
                caches.pods.on_change(self._pod_changed),
                caches.claims.on_change(self._claim_changed),
                caches.pools.on_change(self._source_changed),
                caches.classes.on_change(self._source_changed),
            ):
                await forever()

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        if (host := new or old) and host.spec.adoption:
            self._queue.add(host.name)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and node.adopted_as:
            self._queue.add(node.name)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        node = self._caches.nodes.get(pod.spec.node_name) if (pod := new or old) else None
        if pod and node and (node.kept or is_control_plane(pod)):
            self._node_changed(None, node)

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if old and not new and names.ADOPTED in old.annotations:
            self._queue.add(old.host_name)

    def _source_changed(self, old: Resource | None, new: Resource | None) -> None:
        if not (old and new and old.metadata.generation == new.metadata.generation) or new.deleting:
            for host in self._caches.hosts:
                self._host_changed(None, host)

    async def _reconcile(self, name: str) -> float | None:
        kube, host = self._manager.kube, self._caches.hosts.get(name)
        if not (host and host.spec.adoption):
            return await self._release_orphan(name)
        self._orphaned_at.pop(name, None)
        node = self._caches.adopted_node(host)
        if node and node.adopted and node.dormant and not host.status.claim_ref:
            await self._look_after(node)
        if host.released:
            if host.holds.of(holds.LAPSED) and not (node or self._why_lapsed(host)):
                await lift_hold(kube, host, holds.LAPSED)
            return None
        if node is None:
            return await self._adopt(host)
        host = await add_finalizer(kube, host, names.RELEASE)
        if why := self._why_lapsed(host):
            age = (utcnow() - (host.metadata.creation_timestamp or utcnow())).total_seconds()
            if age < _POOL_MAY_FOLLOW and not (host.status.claim_ref or host.status.epoch):
                return _POOL_MAY_FOLLOW - age
            await place_hold(kube, host, holds.LAPSED, why)
        elif needs_claim(self._caches, host):
            await self._claim(host)
        elif host.adopted:
            await self._stop_kubelet_for_halt(host, node)
        return None

    def _why_lapsed(self, host: SSHHost) -> str | None:
        node = self._caches.nodes.get(host.name)
        pooled = pool_of(self._caches, host)
        why = node and why_not_a_worker(node, self._caches.pods_by_node[host.name])
        return why or (None if pooled else "no NodePool's class selects it")

    async def _adopt(self, host: SSHHost) -> float | None:
        """Begins an adoption once the probe has shown that the host is the Node's machine."""
        kube, proved = self._manager.kube, is_proved(self._caches, host)
        if host.adopted and host.status.membership and not host.status.claim_ref:
            # Give up the `leave` that is owed: with its Node gone, nothing shows that the kubelet is ours.
            await update_status(
                kube, host, lambda now: None if now.status.claim_ref else transitions.detach(now)
            )
            return None
        why = why_not_yet(self._caches, host) if proved else None

        def shown(current: SSHHost) -> HostStatus:
            if why:
                return current.status.with_condition(ADOPTION_REFUSED, True, utcnow(), message=why)
            return current.status.without_condition(ADOPTION_REFUSED)

        host = await update_status(kube, host, shown)
        if why:
            self._manager.events.warning(host, ADOPTION_REFUSED, why)
        elif needs_claim(self._caches, host):
            await self._claim(host)
        return _LOOK_AGAIN if proved else None

    async def _claim(self, host: SSHHost) -> None:
        """Creates a claim for the host, unless one is on its way. `claiming.take` does the rest."""
        caches = self._caches
        if any(claim.ours and claim.host_name == host.name for claim in caches.claims):
            return
        if found := pool_of(caches, host):
            pool, node_class = found
            await create_claim(
                self._manager, offer(host, node_class, pool, list(caches.overlays)), {}, "adopted"
            )

    async def _look_after(self, node: Node) -> None:
        kube = self._manager.kube
        # Once someone has uncordoned it, a later cordon is theirs too.
        node = await update(kube, node, lambda now: None if now.spec.unschedulable else uncordoning(now))
        # A kubelet that boots would reject the pods that exceed this, static pods included.
        room = len(self._caches.pods_by_node[node.name])
        await update(kube, node, lambda now: closing(now, room) if now.dormant else None, "status")

    async def _stop_kubelet_for_halt(self, host: SSHHost, node: Node) -> None:
        """Hands a drained worker to the reaper, whose `leave` stops the kubelet that its boot has started."""
        kube, status = self._manager.kube, host.status
        if status.claim_ref or status.membership or host.state == HostState.LEAVING or not node.kept:
            return
        stopped_in = status.last_membership and status.last_membership.boot_id
        has_booted = (
            bool(status.power and status.power.reason == "Leaving") and stopped_in != status.observed_boot_id
        )
        if not awaits_halt(host) or (node.dormant and not has_booted):
            return
        pods = await kube.list(Pod, fields=f"spec.nodeName={node.name}")
        if not has_workload(pods, self._caches.classes.get(node.labels.get(names.NODE_CLASS))):
            membership = Membership(
                profile=names.EXISTING, node_name=node.name, boot_id=status.observed_boot_id
            )
            await update_status(
                kube, host, lambda now: transitions.reap(now, membership) if now is host else None
            )

    async def _release_orphan(self, name: str) -> float | None:
        """Releases a running Node whose SSHHost was removed by force, unless a restore brings that back."""
        manager, node = self._manager, self._caches.nodes.get(name)
        is_ours = (
            node and node.adopted_as and attribution.named_host(node) == f"{self._caches.namespace}/{name}"
        )
        if not (node and is_ours) or node.dormant:
            self._orphaned_at.pop(name, None)
            return None
        ends = self._orphaned_at.setdefault(name, monotonic()) + manager.settings.repair_after
        if (left := ends - monotonic()) > 0:
            return left
        await unmark(manager, node)
        return None
