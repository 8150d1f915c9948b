"""Removes orphans: Nodes whose SSHHost is gone, and the Leases of dead probes."""

from kpssh.api import names
from kpssh.api.attribution import is_node_of
from kpssh.api.core import Lease, Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.values.clock import monotonic
from kpssh.fleet.kept_nodes import keep_or_delete
from kpssh.fleet.pause import fresh_pause, on_pause_change
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.kube.queue import WorkQueue

LEASE_SILENCE = 120


class Orphans:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._prefix = f"{names.PROVIDER_SCHEME}{manager.settings.pool_namespace}/"
        self._since: dict[str, float] = {}
        self._nodes = WorkQueue("orphan-nodes", self._reconcile_node)
        self._leases = WorkQueue("orphan-leases", self._reconcile_lease)

    async def run(self) -> None:
        caches = self._manager.caches
        async with self._nodes, self._leases:
            with (
                caches.nodes.on_change(self._node_changed),
                caches.hosts.on_change(self._host_changed),
                caches.claims.on_change(self._claim_changed),
                caches.leases.on_change(self._lease_changed),
                on_pause_change(caches, self._look_again),
            ):
                await forever()

    def _look_again(self) -> None:
        for name in self._since:
            self._nodes.add(name)

    def _node_changed(self, _: Node | None, new: Node | None) -> None:
        if new and not new.released and self._host_name(new):
            self._nodes.add(new.name)

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        for node in self._manager.caches.nodes_of(old) if old and not new else ():
            self._nodes.add(node.name)

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if old and not new:
            self._nodes.add(old.status.node_name)

    def _lease_changed(self, old: Lease | None, new: Lease | None) -> None:
        if new and not old and new.labels.get(names.ROLE) == "probe":
            self._leases.add(new.name)

    def _host_name(self, node: Node) -> str | None:
        """The name of the Node's host, from its providerID or, if another set that, from its annotations."""
        if node.spec.provider_id.startswith(names.PROVIDER_SCHEME):
            ours = node.spec.provider_id.startswith(self._prefix)
            return node.spec.provider_id.removeprefix(self._prefix) if ours else None
        ours = node.annotations.get(names.POOL_NAMESPACE) == self._manager.settings.pool_namespace
        return node.annotations.get(names.HOST) if ours and names.NODE_CLASS in node.labels else None

    async def _reconcile_node(self, name: str) -> float | None:
        kube, caches = self._manager.kube, self._manager.caches
        node = caches.nodes.get(name)
        if (
            node is None
            or node.kept
            or node.adopted_as
            or not (host_name := self._host_name(node))
            or caches.hosts.get(host_name)
        ):
            self._since.pop(name, None)
            return None
        if await kube.get(SSHHost, host_name, caches.namespace):
            return None
        # While its claim lives, the provider drains the Node first.
        if (
            node.claim_ref
            and (claim := await kube.get(NodeClaim, node.claim_ref[0]))
            and is_node_of(node, claim)
        ):
            return None
        left = self._since.setdefault(name, monotonic()) + self._manager.settings.repair_after - monotonic()
        if node.registered and node.ready and not node.deleting and left > 0:
            message = f"its SSHHost {host_name} is gone, so it is removed soon unless that is restored"
            self._manager.events.warning(node, "AwaitingRestore", message)
            return left
        if not node.deleting and await fresh_pause(kube, caches.namespace):
            return None
        del self._since[name]
        fate = "keeping" if await keep_or_delete(self._manager, node, host_name) else "deleting"
        message = f"its SSHHost {host_name} is gone; {fate} the Node. Disable the kubelet on that machine"
        self._manager.events.warning(node, "OrphanedNode", message)
        return None

    async def _reconcile_lease(self, name: str) -> float | None:
        if (lease := self._manager.caches.leases.get(name)) is None:
            return None
        if (silence := self._manager.liveness.silence(name)) < LEASE_SILENCE:
            return LEASE_SILENCE - silence
        await self._manager.kube.delete(lease, unchanged=True)
        return None
