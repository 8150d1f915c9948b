"""Brings each static pool to its `replicas`."""

import asyncio
from dataclasses import replace

from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.snapshots import take_snapshot
from kpssh.planner.disruption.static import shortfall, static_launches, surplus
from kpssh.planner.disruption.view import DisruptionView
from kpssh.planner.plan import Launch
from kpssh.provider.nodeclaim.retire import retire


async def resize_static_pools(manager: Manager) -> tuple[list[Launch], bool]:
    """Deletes the claims that are too many. Returns the launches to make, and whether a pool is short."""
    launches: list[Launch] = []
    short = False
    for pool in manager.caches.pools:
        if not pool.ours or pool.spec.replicas is None or pool.deleting:
            continue
        missing = shortfall(pool, manager.caches.claims)
        if missing < 0 and not manager.caches.pause:
            for claim in surplus(DisruptionView(take_snapshot(manager)), pool):
                await retire(manager, claim, "static_deprovisioned")
        elif missing > 0:
            snapshot, taken = take_snapshot(manager), {each.offer.host.name for each in launches}
            snapshot = replace(snapshot, hosts=[host for host in snapshot.hosts if host.name not in taken])
            found = await asyncio.to_thread(static_launches, snapshot, pool, missing)
            launches, short = launches + found, True
            if len(found) < missing:
                message = (
                    f"it is {missing - len(found)} short of its replicas, and no further host can join it"
                )
                manager.events.warning(pool, "NoCompatibleInstanceTypes", message)
    return launches, short
