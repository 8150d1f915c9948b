"""Ends the claims of deleted SSHHosts, no faster than their NodePool's budgets for drift allow."""

import asyncio

from kpssh.api import karpenter, names
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.values.clock import monotonic
from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.snapshots import take_snapshot
from kpssh.planner.disruption.view import DisruptionView
from kpssh.provider.nodeclaim.retire import retire

_LOOK_AGAIN = 1.0


class Removals:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._turn = asyncio.Lock()
        self._refused_at: dict[str, float] = {}

    async def remove(self, claim: NodeClaim, host: SSHHost) -> float | None:
        """Deletes the claim, or returns when to try again."""
        async with self._turn:
            if names.ABANDON in host.annotations or self._is_allowed(claim):
                await retire(self._manager, claim, "garbage_collected")
                return None
        budgets = f"once the budgets of NodePool {claim.pool_name} allow"
        when = "after the pause" if self._manager.caches.pause else budgets
        message = f"it is deleted, and leaves {when}; `kpssh host rm {host.name}` does not wait"
        self._manager.events.warning(host, "DisruptionBlocked", message)
        return _LOOK_AGAIN

    def _is_allowed(self, claim: NodeClaim) -> bool:
        caches = self._manager.caches
        pool, node = caches.pools.get(claim.pool_name), caches.node_of(claim)
        if caches.pause and node and not node.deleting:
            return False
        serves = node and node.ready and not node.deleting and claim.status.holds(karpenter.INITIALIZED)
        if not (serves and pool and pool.ours and not pool.deleting):
            return True
        # One refusal stands for the whole pool for a moment, because a view is costly.
        if monotonic() < self._refused_at.get(pool.uid, -_LOOK_AGAIN) + _LOOK_AGAIN:
            return False
        if allowed := DisruptionView(take_snapshot(self._manager), pods={}).allowed(pool, "Drifted"):
            return bool(allowed)
        self._refused_at[pool.uid] = monotonic()
        return False
