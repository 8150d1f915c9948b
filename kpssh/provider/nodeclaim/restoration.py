"""Rebuilds the status of a host and its claim from their Node, after a restore that lost it.

Velero and Git restore objects one at a time, with new UIDs and no status. So a claim whose Node is alive
waits for its host, and the Node keeps its pods meanwhile.
"""

from kpssh.api import attribution, karpenter, names, transitions
from kpssh.api.core import Node
from kpssh.api.host import HostStatus, Membership, SSHHost
from kpssh.api.karpenter import NodeClaim, NodeClaimStatus
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import utcnow
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import add_finalizer, update, update_status
from kpssh.planner.state.offers import offer
from kpssh.provider.nodeclaim.conditions import STEPS, with_progress
from kpssh.provider.nodeclaim.launch import claim_manifest
from kpssh.provider.nodeclaim.registration import pairing

# How long a Node's own claim may take to be restored, before a new one is made for it.
CLAIM_MAY_FOLLOW = 60
_LOOK_AGAIN = 5
_STAMPS = (
    *(names.NODE_POOL_HASH, names.NODE_POOL_HASH_VERSION, names.NODE_CLASS_HASH),
    *(names.NODE_CLASS_HASH_VERSION, names.CA_DIGEST, names.SUCCEEDS),
)


def was_for(claim: NodeClaim, node: Node) -> bool:
    """Whether the Node was registered for this claim, or for the one of which it is a restored copy."""
    host = node.annotations.get(names.HOST)
    if node.claim_ref:
        return node.claim_ref == (claim.name, claim.uid) or (node.claim_ref[0], host) == (
            claim.name,
            claim.host_name,
        )
    # A claim that is waiting to succeed another names the same host, and its Node copied no such annotation.
    alike = node.annotations.get(names.SUCCEEDS) == claim.annotations.get(names.SUCCEEDS)
    return alike and host == claim.host_name if host else node.name == claim.name


class Restoration:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._caches = manager.caches
        self._queue = WorkQueue("restoration", self._reconcile)
        self._since: dict[str, float] = {}

    async def run(self) -> None:
        async with self._queue:
            with (
                self._caches.hosts.on_change(self._host_changed),
                self._caches.nodes.on_change(self._node_changed),
            ):
                await forever()

    def _host_changed(self, _: SSHHost | None, new: SSHHost | None) -> None:
        if new and attribution.is_restored(new):
            self._queue.add(new.name)

    def _node_changed(self, _: Node | None, new: Node | None) -> None:
        for host in self._caches.hosts_of(new) if new and new.registered else ():
            self._host_changed(None, host)

    def _waited(self, uid: str) -> float:
        return monotonic() - self._since.setdefault(uid, monotonic())

    def wait_of(self, claim: NodeClaim) -> float | None:
        """For a claim that no host serves: when to look again, or None if no restore can give it one."""
        caches, patience = self._caches, self._manager.settings.repair_after
        marks = claim.name, f"{claim.pool_namespace}/{claim.host_name}"
        node = next(
            (each for mark in marks for each in caches.registered[mark] if was_for(claim, each)), None
        )
        if node and (hosts := caches.hosts_of(node)) and attribution.forgotten_node(hosts[0], [node]):
            self._queue.add(hosts[0].name)
            return _LOOK_AGAIN
        is_lost = not (caches.hosts.get(claim.host_name) or claim.deleting)
        if node and is_lost and not node.deleting and caches.pause:
            self._since.pop(claim.uid, None)
            return _LOOK_AGAIN
        if not (node and is_lost) or node.deleting or not node.ready:
            self._since.pop(claim.uid, None)
            return None
        message = (
            f"its SSHHost is gone, so Node {node.name} is drained in {patience:.0f} s unless that is restored"
        )
        self._manager.events.warning(claim, "AwaitingRestore", message)
        return _LOOK_AGAIN if self._waited(claim.uid) < patience else None

    async def _reconcile(self, name: str) -> float | None:
        caches, kube = self._caches, self._manager.kube
        if not (host := caches.hosts.get(name)):
            return None
        node = attribution.forgotten_node(host, caches.nodes_of(host))
        if not node or any(host.serves(claim) for claim in caches.claims):
            self._since.pop(host.uid, None)
            return None
        if (node := await kube.fresh(node)) is None or not node.registered:
            return None
        claim = next((each for each in caches.claims if each.ours and was_for(each, node)), None)
        if not claim and self._waited(host.uid) > CLAIM_MAY_FOLLOW:
            claim = await self._new_claim(host, node)
        if not claim:
            return _LOOK_AGAIN
        await self._rebuild(host, claim, node)
        self._manager.events.normal(
            host, "StatusRebuilt", f"it runs Node {node.name} for NodeClaim {claim.name}"
        )
        return None

    async def _new_claim(self, host: SSHHost, node: Node) -> NodeClaim | None:
        caches = self._caches
        pool = caches.pools.get(node.labels.get(names.NODE_POOL))
        node_class = caches.classes.get(node.labels.get(names.NODE_CLASS))
        if not (pool and pool.ours and node_class):
            message = (
                f"Node {node.name} has no NodeClaim, and its NodePool or SSHNodeClass is missing; restore "
                f"them, or stop its kubelet with no drain by `kubectl delete node {node.name}`"
            )
            self._manager.events.warning(host, "AwaitingRestore", message)
            return None
        stamps = {key: node.annotations[key] for key in _STAMPS if key in node.annotations}
        body = claim_manifest(offer(host, node_class, pool, list(caches.overlays), node.labels), {}, stamps)
        labels = body["metadata"]["labels"]
        labels |= {key: node.labels[key] for key in labels.keys() & node.labels.keys()}
        if node.claim_ref and not caches.claims.get(node.claim_ref[0]):
            body["metadata"]["name"] = node.claim_ref[0]
        return await self._manager.kube.create(NodeClaim, body)

    async def _rebuild(self, host: SSHHost, claim: NodeClaim, node: Node) -> None:
        """The host is written last, so that after a crash all of this is done again."""
        kube, node_class = self._manager.kube, self._caches.classes.get(claim.class_name)
        release = claim.status.image_id or node.annotations.get(names.PROFILE)
        fallback = node_class.spec.join_profile_ref.name if node_class else ""
        initialized = node.labels.get(names.INITIALIZED) == "true"
        lent = {key: value for key, value in (host.spec.capacity or {}).items() if key != "cpu"}
        capacity = node.status.capacity | lent

        def progressed(current: NodeClaim) -> NodeClaimStatus:
            done = STEPS if initialized else (karpenter.LAUNCHED, karpenter.REGISTERED)
            return with_progress(current, *((step, True, "", "") for step in done)).but(
                node_name=node.name,
                provider_id=node.spec.provider_id,
                image_id=release,
                capacity=current.status.capacity or capacity,
                allocatable=current.status.allocatable or node.status.allocatable,
            )

        def joined(current: SSHHost) -> HostStatus | None:
            if not attribution.forgotten_node(current, [node]):
                return None
            membership = current.status.membership or Membership(
                profile=(release or fallback).partition("@")[0],
                node_pool=claim.pool_name,
                boot_id=node.boot_id,
            )
            membership = attribution.with_node(membership, node).but(since=utcnow(), joined_at=utcnow())
            return transitions.restore(current, claim).but(
                membership=membership, provider_id=node.spec.provider_id, installed_profile=release
            )

        if not attribution.is_node_of(node, claim) or not node.claim_ref:
            # It gets no owner reference, because it may hold data.
            await update(kube, node, lambda current: pairing(current, claim, owned=False))
        claim = await update_status(kube, claim, progressed)
        await update_status(kube, await add_finalizer(kube, host, names.FINALIZER), joined)
