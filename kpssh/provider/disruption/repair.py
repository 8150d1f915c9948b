"""Repairs Nodes that have not been Ready for `repair_after`: a reboot first where that can help."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from kpssh.api import names
from kpssh.api.conditions import READY
from kpssh.api.core import Lease, Node
from kpssh.api.karpenter import REBOOTING, NodeClaim
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import rfc3339, utcnow
from kpssh.fleet.pause import fresh_pause
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.fleet.snapshots import take_snapshot
from kpssh.kube.queue import WorkQueue
from kpssh.planner.disruption.candidates import Candidate
from kpssh.planner.disruption.repair import Remedy, outage, person_at_work, remedy
from kpssh.planner.disruption.view import DisruptionView
from kpssh.provider.nodeclaim.retire import pass_over, retire

RECHECK_SECONDS = 30
_VIEW_LASTS = timedelta(seconds=1)


@dataclass
class _Case:
    """A Node that is not Ready. Each leader times it afresh by its own clock, so no host's clock matters."""

    since: float = field(default_factory=monotonic)
    in_outage: bool = False
    reboot_asked: bool = False
    renewed: datetime | None = None
    renewal_seen: float = field(default_factory=monotonic)


def _terms(claim: NodeClaim | None) -> object:
    return claim and (
        claim.status.node_name,
        names.REBOOT in claim.annotations,
        claim.status.holds(REBOOTING),
    )


class Repair:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._queue = WorkQueue("repair", self._reconcile)
        self._cases: dict[str, _Case] = {}
        self._view: DisruptionView | None = None

    async def run(self) -> None:
        caches = self._manager.caches
        async with self._queue:
            with caches.nodes.on_change(self._node_changed), caches.claims.on_change(self._claim_changed):
                await forever()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if not (old and new and old.ready == new.ready) and (claim := self._manager.caches.claim_of(new)):
            self._view = None
            self._cases.pop(claim.name, None)
            self._queue.add(claim.name)

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if (claim := new or old) and claim.ours and _terms(old) != _terms(new):
            self._queue.add(claim.name)

    async def _reconcile(self, name: str) -> float | None:
        manager, patience = self._manager, self._manager.settings.repair_after
        claim = manager.caches.claims.get(name)
        node = manager.caches.node_of(claim) if claim else None
        if claim is None or claim.deleting or node is None or node.ready:
            self._cases.pop(name, None)
            if (
                claim
                and node
                and node.ready
                and names.REBOOT in claim.annotations
                and not claim.status.holds(REBOOTING)
            ):
                await self._recovered(claim, node)
            return None
        if name not in self._cases:
            self._cases[name] = _Case()
            # Most Nodes are Ready within seconds of registering, and their Leases need no reading.
            return min(patience / 2, RECHECK_SECONDS)
        case = self._cases[name]
        if case.reboot_asked and names.REBOOT not in claim.annotations:
            # The reboot was withdrawn because a person is on the host. Give the probe time to see them.
            case.reboot_asked = False
            case.since = monotonic() - patience + min(patience, RECHECK_SECONDS)
        lease_fresh = await self._is_lease_fresh(node, case)
        if (left := case.since + patience - monotonic()) > 0:
            return left
        return await self._treat(claim, node, case, lease_fresh)

    async def _is_lease_fresh(self, node: Node, case: _Case) -> bool:
        """A Lease is fresh until we have seen it go unrenewed for its whole duration."""
        if (lease := await self._manager.kube.get(Lease, node.name, "kube-node-lease")) is None:
            return False
        if lease.spec.renew_time != case.renewed:
            case.renewed, case.renewal_seen = lease.spec.renew_time, monotonic()
        return monotonic() - case.renewal_seen < lease.spec.lease_duration_seconds

    async def _treat(self, claim: NodeClaim, node: Node, case: _Case, lease_fresh: bool) -> float | None:
        manager, patience = self._manager, self._manager.settings.repair_after
        # In an outage hundreds of Nodes are due at once, so they share one view.
        if self._view is None or abs(utcnow() - self._view.now) > _VIEW_LASTS:
            self._view = DisruptionView(take_snapshot(manager))
        view = self._view
        if (candidate := view.candidates.get(claim.name)) is None or candidate.node is None:
            return None
        held = outage(view, candidate)
        if case.in_outage and not held:
            # The outage has ended, and this Node is probably coming back too. Restart its timer.
            self._cases[claim.name] = _Case()
            return 0
        case.in_outage = bool(held)
        chosen = held or remedy(view, candidate, lease_fresh)
        if isinstance(chosen, str):
            manager.events.warning(node, "NodeRepairBlocked", f"it is not repaired: {chosen}")
            return min(patience, RECHECK_SECONDS)
        current = await manager.kube.fresh(node)
        host = candidate.host and await manager.kube.fresh(candidate.host)
        entered = host and person_at_work(view, replace(candidate, host=host))
        if (
            entered
            or await fresh_pause(manager.kube, manager.caches.namespace)
            or current is None
            or current.status.condition(READY) != candidate.node.status.condition(READY)
        ):
            self._view = None
            return 1
        if chosen is not Remedy.REBOOT:
            await self._replace(candidate, force=chosen is Remedy.FORCE)
            return None
        await manager.kube.patch(claim, {"metadata": {"annotations": {names.REBOOT: node.boot_id}}})
        message = f"it is not Ready, so host {candidate.host_name} is rebooted"
        manager.events.warning(node, "NodeRebooting", message)
        self._view, case.since, case.reboot_asked = None, monotonic(), True
        return patience

    async def _recovered(self, claim: NodeClaim, node: Node) -> None:
        if node.boot_id != claim.annotations[names.REBOOT]:
            self._manager.events.normal(node, "NodeRepaired", "it is Ready again after its reboot")
        await self._manager.kube.patch(claim, {"metadata": {"annotations": {names.REBOOT: None}}})

    async def _replace(self, candidate: Candidate, force: bool) -> None:
        kube, claim = self._manager.kube, candidate.claim
        message = f"Node {claim.status.node_name} stayed not Ready, and is replaced"
        await pass_over(self._manager, claim, "NodeUnhealthy", message)
        if force:
            deadline = {names.TERMINATION_TIMESTAMP: rfc3339(utcnow())}
            claim = await kube.patch(claim, {"metadata": {"annotations": deadline}}, unchanged=False)
        for subject in filter(None, (claim, candidate.node)):
            self._manager.events.warning(subject, "DisruptionTerminating", f"Unhealthy: {message}")
        await retire(self._manager, claim, "unhealthy")
