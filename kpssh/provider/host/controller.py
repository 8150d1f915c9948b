"""Runs the provider's phases over SSH on the hosts of this segment, one at a time on each."""

from kpssh.api import karpenter, names
from kpssh.api.attribution import membership_of
from kpssh.api.core import Node
from kpssh.api.host import HostState, HostStatus, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.profile import SSHJoinProfile
from kpssh.fleet.leave import leave
from kpssh.fleet.pause import on_pause_change
from kpssh.fleet.phases import PhaseRunner
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.fleet.tokens import revoke_token
from kpssh.kube.queue import WorkQueue
from kpssh.provider.adoption.release import release
from kpssh.provider.host.join import Join, joined
from kpssh.provider.host.reboot import reboot_if_asked
from kpssh.provider.host.upgrade_check import UpgradeChecks
from kpssh.provider.maintenance.turns import Turns

Source = SSHNodeClass | SSHJoinProfile


class HostController:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._access = manager.access()
        self._upgrades = UpgradeChecks(manager, self._access)
        self._turns = Turns(manager, self._access)
        self._queue = WorkQueue("hosts", self._reconcile)

    async def run(self) -> None:
        caches = self._manager.caches
        async with self._access, self._queue:
            with (
                caches.hosts.on_change(self._host_changed),
                caches.claims.on_change(self._claim_changed),
                caches.nodes.on_change(self._node_changed),
                caches.classes.on_change(self._source_changed),
                caches.profiles.on_change(self._source_changed),
                on_pause_change(caches, self._look_at_all),
            ):
                await forever()

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        if new and (new.status.claim_ref or new.released or new.turn or (old and old.turn)):
            self._queue.add(new.name)

    def _source_changed(self, old: Source | None, new: Source | None) -> None:
        if not (old and new and old.spec == new.spec):
            self._look_at_all()

    def _look_at_all(self) -> None:
        for host in self._manager.caches.hosts:
            self._host_changed(None, host)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and (host := self._manager.caches.hosts.get(node.name)) and host.released:
            self._queue.add(host.name)

    def _claim_changed(self, _: NodeClaim | None, new: NodeClaim | None) -> None:
        for host in self._manager.caches.hosts_by_claim_uid[new.uid] if new else ():
            self._queue.add(host.name)

    async def _reconcile(self, name: str) -> float | None:
        manager = self._manager
        host = manager.caches.hosts.get(name)
        if host is None or not manager.in_segment(host):
            return None
        again = await self._turns.advance(host)
        if host.turn and not host.status.claim_ref:
            return again
        if manager.caches.is_given_back(host) and host.state != HostState.LEAVING:
            return await release(manager, self._access, host)
        return await self._serve_claim(host)

    async def _serve_claim(self, host: SSHHost) -> float | None:
        manager = self._manager
        claim = manager.caches.claims.get(host.status.claim_ref.name if host.status.claim_ref else None)
        if claim is None or not host.serves(claim):
            # If the claim is really gone, the reaper releases the host.
            return None
        if host.state == HostState.LEAVING:
            if failure := await leave(manager, self._access, host):
                message = f"it counts as out of the cluster, and the reaper will try `leave` again: {failure}"
                manager.events.warning(host, "LeaveFailed", message)
        elif not (host.status.membership and host.status.membership.joined_at):
            await self._join(host, claim)
        elif claim.status.holds(karpenter.REGISTERED):
            await reboot_if_asked(manager, self._access, await revoke_token(manager.kube, host), claim)
            return await self._upgrades.check(host, claim)
        return None

    async def _join(self, host: SSHHost, claim: NodeClaim) -> None:
        if host.state == HostState.IN_USE:
            # The last leader died while `join` ran, and the script finished without it.
            await PhaseRunner(self._manager.kube, self._access, host).write(joined)
        elif claim.status.holds(karpenter.LAUNCHED) and not claim.deleting and not host.deleting:
            if _is_inherited(host):
                host = await PhaseRunner(self._manager.kube, self._access, host).write(
                    lambda now: _taken_over(now, claim)
                )
            await Join(self._manager, self._access, host, claim).run()


def _is_inherited(host: SSHHost) -> bool:
    """Whether karpenter-provider-ssh began this join. kpssh adds its finalizer before it records a token."""
    status = host.status
    began = status.bootstrap_token_id or status.provider_id
    return bool(began) and not status.membership and names.FINALIZER not in host.metadata.finalizers


def _taken_over(host: SSHHost, claim: NodeClaim) -> HostStatus:
    """With a membership, the join counts as interrupted: its kubelet is ours, and `join` runs again."""
    since = claim.metadata.creation_timestamp
    membership = membership_of(host).but(node_name=claim.name, node_pool=claim.pool_name, since=since)
    return host.status.but(membership=membership)
