"""Deletes a NodeClaim, which starts the removal of its node, and backs off a host that failed its claim."""

from kpssh.api import names
from kpssh.api.host import HostStatus, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.values.backoff import back_off
from kpssh.api.values.duration import utcnow
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.writes import update_status
from kpssh.provider.metrics import disrupted


async def retire(manager: Manager, claim: NodeClaim, reason: str) -> None:
    """`reason` is the label of the metric, in Karpenter's words where it has them."""
    if not (claim.deleting or claim.drains) and manager.caches.hosts_by_claim_uid[claim.uid]:
        claim = await mark_retired(manager, claim)
    if claim.deleting or not await manager.kube.delete(claim):
        return
    pool = manager.caches.pools.get(claim.pool_name)
    disrupted(reason, claim.pool_name, pool, bool(claim.spec.termination_grace_period)).inc()


async def mark_retired(manager: Manager, claim: NodeClaim, unchanged: bool = False) -> NodeClaim:
    note = {"metadata": {"annotations": {names.RETIRED: "true"}}}
    return await manager.kube.patch(claim, note, unchanged=unchanged)


async def pass_over(manager: Manager, claim: NodeClaim, reason: str, message: str) -> None:
    """Backs the claim's host off, so that another is offered first."""
    for host in manager.caches.hosts:
        if host.serves(claim):
            await update_status(
                manager.kube,
                host,
                lambda now: after_failure(now, reason, message) if now.serves(claim) else None,
            )
            return


def after_failure(host: SSHHost, reason: str, message: str, node_class: str | None = None) -> HostStatus:
    last = host.status.backoff
    if last and last.node_class != node_class and last.lasts(utcnow(), host.metadata.generation):
        node_class = None  # Back off for every class, or two classes would lift each other's back-off.
    backoff = back_off(last, reason, message, utcnow(), host.metadata.generation, node_class)
    # A host that keeps failing may have been reinstalled, so forget its profile and run `install` again.
    doubted = backoff.failures > 1 and node_class is None
    return host.status.but(
        backoff=backoff, installed_profile=None if doubted else host.status.installed_profile
    )
