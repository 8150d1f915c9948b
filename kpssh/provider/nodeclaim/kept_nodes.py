"""Keeps Nodes that hold data, and deletes a kept Node once its last volume has gone.

A Node that gains a volume loses its claim's owner reference, so that the garbage collector cannot delete it.
"""

from contextlib import ExitStack, suppress

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.fleet.kept_nodes import current_anchors, keep_node
from kpssh.fleet.pause import fresh_pause, on_pause_change
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.kube.errors import NotFound
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import update
from kpssh.planner.state.anchors import Anchors
from kpssh.provider.nodeclaim.registration import pairing

_PASS = "pass"


def _terms(node: Node | None) -> object:
    return node and (node.dormant, node.claim_ref, node.kept and node.spec)


class KeptNodes:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._caches = manager.caches
        self._queue = WorkQueue("kept-nodes", self._reconcile, settle=0.2)

    async def run(self) -> None:
        caches = self._caches
        async with self._queue:
            with ExitStack() as handlers:
                for cache in (caches.volumes, caches.volume_claims, caches.replicas):
                    handlers.enter_context(cache.on_change(self._changed))
                handlers.enter_context(caches.nodes.on_change(self._node_changed))
                handlers.enter_context(caches.hosts.on_change(self._host_changed))
                handlers.enter_context(on_pause_change(caches, self._changed))
                await forever()

    def _changed(self, *_: object) -> None:
        self._queue.add(_PASS)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if _terms(old) != _terms(new):
            self._changed()

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        if old and self._caches.kept_by_host[old.key]:
            self._changed()

    async def _reconcile(self, _: str) -> None:
        caches = self._caches
        anchors = Anchors(caches.nodes, caches.volumes, caches.volume_claims, caches.replicas)
        for node in (each for each in caches.nodes if not each.adopted):
            with suppress(NotFound):
                if node.dormant and node.annotations.get(names.POOL_NAMESPACE) == caches.namespace:
                    await self._look_after(node, anchors)
                elif node.metadata.owner_references and anchors.data_on(node):
                    await self._disown(node)

    async def _disown(self, node: Node) -> None:
        if claim := self._caches.claim_of(node):
            await update(
                self._manager.kube,
                node,
                lambda now: pairing(now, claim, owned=False) if self._caches.claim_of(now) else None,
            )

    async def _look_after(self, node: Node, anchors: Anchors) -> None:
        manager, name = self._manager, node.annotations.get(names.HOST, "")
        if (host := self._caches.hosts.get(name)) and host.status.claim_ref:
            return
        if reason := anchors.reason_to_keep(node, host):
            await keep_node(manager, node, name, reason)
            return
        if await fresh_pause(manager.kube, self._caches.namespace):
            return
        host = await manager.kube.get(SSHHost, name, self._caches.namespace)
        claimed = host and host.status.claim_ref
        if not claimed and not (await current_anchors(manager)).reason_to_keep(node, host):
            manager.events.normal(node, "NodeNoLongerKept", "nothing is pinned to it now, so it is deleted")
            await manager.kube.delete(node, unchanged=True)
