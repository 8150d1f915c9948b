"""Starts and ends errands, as a part of the provisioner's pass.

An errand is a claim whose Node stays cordoned. It ends when its work is done, or when a pod needs the Node.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.karpenter import NodeClaim
from kpssh.api.values.duration import utcnow
from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.snapshots import take_snapshot
from kpssh.kube.errors import NotFound
from kpssh.planner.errands import (
    awaits_deletion,
    errand_launches,
    is_called_back,
    is_rolling,
    open_errands,
    renewal,
)
from kpssh.planner.plan import Launch
from kpssh.provider.disruption.changes import seconds_until
from kpssh.provider.nodeclaim.launch import create_claim
from kpssh.provider.nodeclaim.retire import retire

LONGEST = timedelta(minutes=30)


def running_errands(manager: Manager) -> list[NodeClaim]:
    return [
        each
        for each in manager.caches.claims
        if names.ERRAND in each.annotations and each.ours and not each.deleting
    ]


def called_back(manager: Manager, node: Node | None) -> bool:
    if not (node and node.adopted):
        return False
    caches = manager.caches
    return is_called_back(
        node, caches.pods_by_node[node.name], caches.classes.get(node.labels.get(names.NODE_CLASS))
    )


def until_next_renewal(manager: Manager) -> float | None:
    now, moments = utcnow(), (host.status.certificate_due_time for host in manager.caches.hosts)
    return seconds_until(*(each for each in moments if each and each > now))


async def start_errands(manager: Manager) -> list[Launch]:
    """Returns the launches whose hosts must wake first."""
    caches, now = manager.caches, utcnow()
    if not caches.kept_by_host.keys():
        return []
    is_due = any(map(is_rolling, caches.daemon_sets)) or any(renewal(host, now) for host in caches.hosts)
    called = {node.name for node in caches.nodes if called_back(manager, node)}
    if not (is_due or called or caches.replicas.objects or any(map(awaits_deletion, caches.volumes))):
        return []
    snapshot = take_snapshot(manager)
    found = await asyncio.to_thread(lambda: list(errand_launches(snapshot, called)))
    for launch, errands in found:
        if not launch.wake and not errands:
            reason = "adopted" if launch.offer.host.name in called else "storage_replica"
            await create_claim(manager, launch.offer, {}, reason)
        elif not launch.wake:
            claim = await create_claim(manager, launch.offer, {}, "errand", {names.ERRAND: ",".join(errands)})
            message = f"host {claim.host_name} joins, still cordoned, for {' and '.join(errands)}"
            manager.events.normal(claim, "ErrandStarted", message)
    return [launch for launch, _ in found if launch.wake]


async def end_errands(manager: Manager, needed: Collection[str]) -> None:
    """`needed` are the hosts that pods are waiting for."""
    if not (claims := running_errands(manager)):
        return
    # If a DaemonSet is changed again meanwhile, the Node stays for that rollout too.
    still_open = {each.partition("@")[0]: each for each in open_errands(take_snapshot(manager))}
    for claim in claims:
        own = [each.partition("@")[0] for each in claim.annotations[names.ERRAND].split(",")]
        left = [still_open[each] for each in own if each in still_open]
        node = manager.caches.node_of(claim)
        with suppress(NotFound):
            if claim.host_name in needed or (node and node.adopted and not node.spec.unschedulable):
                patch = {"metadata": {"annotations": {names.ERRAND: None}}}
                await manager.kube.patch(claim, patch, unchanged=False)
            elif manager.caches.pause:
                continue
            elif not left:
                await retire(manager, claim, "errand_done")
            elif utcnow() - (claim.metadata.creation_timestamp or utcnow()) > LONGEST:
                await _give_up(manager, claim, left, still_open.values())


async def _give_up(manager: Manager, claim: NodeClaim, left: list[str], still_open: Collection[str]) -> None:
    if node := manager.caches.node_of(claim):
        earlier = [
            each for each in node.annotations.get(names.ERRANDS_GIVEN_UP, "").split(",") if each in still_open
        ]
        note = {names.ERRANDS_GIVEN_UP: ",".join(sorted({*earlier, *left}))}
        await manager.kube.patch(node, {"metadata": {"annotations": note}}, unchanged=False)
        message = f"{' and '.join(left)} took too long, so host {claim.host_name} leaves again"
        manager.events.warning(node, "ErrandGivenUp", message)
    await retire(manager, claim, "errand_timeout")
