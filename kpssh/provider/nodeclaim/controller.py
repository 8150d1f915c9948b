"""The life of a NodeClaim: launch, registration, initialization and termination, one step a reconcile."""

from kpssh.api import karpenter, names
from kpssh.api.attribution import is_node_of
from kpssh.api.core import Node
from kpssh.api.host import HISTORY_LOST, HostState, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import utcnow
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.queue import WorkQueue, soonest
from kpssh.kube.writes import add_finalizer, update_status
from kpssh.provider.adoption.claiming import take
from kpssh.provider.nodeclaim.admission import Admission
from kpssh.provider.nodeclaim.initialization import initialize
from kpssh.provider.nodeclaim.launch import launch, serving_host
from kpssh.provider.nodeclaim.rebooting import Reboots
from kpssh.provider.nodeclaim.registration import has_joined, register
from kpssh.provider.nodeclaim.removal import Removals
from kpssh.provider.nodeclaim.restoration import Restoration
from kpssh.provider.nodeclaim.retire import pass_over, retire
from kpssh.provider.nodeclaim.termination import Terminator

# Seconds within which Kubernetes marks a Node that has no kubelet, even if it has just been restarted.
_NODE_CONTROLLER_NOTICES = 180
_AFTER_A_PAUSE = 10


class NodeClaimController:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._caches = manager.caches
        self._queue = WorkQueue("claims", self._reconcile)
        self._terminator = Terminator(manager)
        self._admission = Admission(manager)
        self._restoration = Restoration(manager)
        self._removals = Removals(manager)
        self._reboots = Reboots(manager)
        self._chosen: set[str] = set()
        # When the wait for registration began, by the claim's uid and whether its `join` has ended.
        self._waiting_since: dict[tuple[str, bool], float] = {}

    async def run(self) -> None:
        caches = self._caches
        async with self._queue:
            with (
                caches.claims.on_change(self._claim_changed),
                caches.hosts.on_change(self._host_changed),
                caches.nodes.on_change(self._node_changed),
                caches.pods.on_change(self._pod_changed),
            ):
                await self._restoration.run()

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if (claim := new or old) and claim.ours:
            self._add(claim.name)
        if old and not new:
            self._admission.forget(old)
            self._terminator.forget(old)
            self._reboots.forget(old)
            for joined in (False, True):
                self._waiting_since.pop((old.uid, joined), None)

    def _add(self, name: str) -> None:
        for each in (name, *(claim.name for claim in self._caches.successors[name])):
            self._queue.add(each)

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        for host in (old, new):
            if host and host.status.claim_ref:
                self._add(host.status.claim_ref.name)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        for host in self._caches.hosts_of(node) if (node := new or old) else ():
            self._host_changed(None, host)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """Pod changes matter to a drain, to admission and to startup taint gates."""
        node = self._caches.nodes.get(pod.spec.node_name) if (pod := new or old) else None
        has_come_or_gone = not (old and new and old.spec.node_name)
        if pod and has_come_or_gone and (claim := self._caches.claim_of(node)):
            self._terminator.images.note(claim, pod)
        if node and (
            node.has_taint(names.DISRUPTED)
            or names.CORDONED in node.annotations
            or names.INITIALIZED not in node.labels
        ):
            self._node_changed(None, node)

    async def _reconcile(self, name: str) -> float | None:
        manager, claim = self._manager, self._caches.claims.get(name)
        if claim is None or not claim.ours:
            return None
        host = self._caches.hosts_by_claim_uid.first(claim.uid)
        if host and host.state != HostState.LEAVING and self._caches.is_given_back(host):
            return None
        if host is None and names.ADOPTED in claim.annotations and not claim.deleting:
            host = await take(manager, claim)
        if host is None and (wait := self._restoration.wait_of(claim)):
            return wait
        if claim.deleting:
            held = names.TERMINATION in claim.metadata.finalizers or host
            return await self._terminator.terminate(claim, host) if held else None
        claim = await add_finalizer(manager.kube, claim, names.TERMINATION)
        if not claim.status.holds(karpenter.LAUNCHED):
            return await launch(manager, claim, host, self._chosen)

        host = host or await serving_host(manager, claim)
        if host is None or host.state == HostState.LEAVING:
            await retire(manager, claim, "garbage_collected")
            return None
        if host.deleting:
            return await self._removals.remove(claim, host)
        if not claim.status.holds(karpenter.REGISTERED):
            if host.status.holds(HISTORY_LOST) and not self._caches.nodes_of(host):
                await retire(manager, claim, "garbage_collected")
                return None
            since = self._waiting_since.setdefault((claim.uid, has_joined(host)), monotonic())
            return await register(manager, claim, host, since)
        return await self._follow_node(claim, host)

    async def _follow_node(self, claim: NodeClaim, host: SSHHost) -> float | None:
        manager = self._manager
        if (node := await self._own_node(claim)) is None:
            await _back_off_if_never_ready(manager, claim, host)
            await retire(manager, claim, "node_deleted")
            return None
        if host.status.holds(HISTORY_LOST) and not node.ready:
            if self._caches.pause:
                return _AFTER_A_PAUSE
            await retire(manager, claim, "garbage_collected")
            return None
        if claim.status.holds(karpenter.REBOOTING):
            return await self._reboots.step(claim, host, node)
        return soonest(await initialize(manager, claim, host, node, self._admission), await self._doubt(host))

    async def _doubt(self, host: SSHHost) -> float | None:
        """A restored Node looks Ready for a while with no kubelet. If it stays so, its claim is good."""
        if not host.status.holds(HISTORY_LOST):
            return None
        noticed = host.status.since(HISTORY_LOST) or utcnow()
        if (left := _NODE_CONTROLLER_NOTICES - (utcnow() - noticed).total_seconds()) > 0:
            return left
        await update_status(self._manager.kube, host, lambda now: now.status.without_condition(HISTORY_LOST))
        return None

    async def _own_node(self, claim: NodeClaim) -> Node | None:
        """The claim's Node. None if it was deleted, even if the kubelet has registered the name again."""
        if not (node := self._caches.node_of(claim)) and claim.status.node_name:
            node = await self._manager.kube.get(Node, claim.status.node_name)
        return node if node and not node.deleting and is_node_of(node, claim) else None


async def _back_off_if_never_ready(manager: Manager, claim: NodeClaim, host: SSHHost) -> None:
    """Backs off a host whose Node was deleted before it was ever Ready, or it would join again at once."""
    message = (
        f"Node {claim.status.node_name} was deleted before it became Ready; a cloud controller manager does "
        "that to a Node that it does not know, so turn its controller cloud-node-lifecycle off"
    )
    if host.state == HostState.CLAIMED and not (host.adopted or host.paused(utcnow())):
        manager.events.warning(host, "NodeDeleted", message)
        await pass_over(manager, claim, "NodeDeleted", message)
