"""Borrows hosts for a command: wakes each, keeps it awake meanwhile, and gives it back to its policy."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count

from kpssh.api import holds
from kpssh.api.base import Json
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.power import CHECKING, MAX_POWERED, PowerState
from kpssh.api.values.clock import monotonic
from kpssh.fleet.access import Access
from kpssh.fleet.runtime.manager import Manager, open_manager
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.errors import ApiError
from kpssh.kube.writes import update

LASTS, RENEW_EVERY = "2m", 30
_LOOK_EVERY = 0.2


def _refuse_if_held_down(host: SSHHost) -> None:
    held = host.holds
    other = next((hold for hold in held.requests if hold.request != holds.WAKE), None)
    if other and (other.by_person or not any(hold.owner == holds.MANUAL for hold in held.requests)):
        raise KpsshError(
            f"{other} has asked for {other.request}; `kpssh host wake {host.name}` overrides that"
        )
    if held.blocker and not held.request and host.status.power and host.status.power.parks:
        raise KpsshError(
            f"it is off, and {held.blocker} has parked it; `kpssh host wake {host.name}` wakes it"
        )


class Borrower:
    def __init__(
        self, manager: Manager, access: Access, hold: holds.Hold, timeout: float, say: Callable[[str], None]
    ) -> None:
        self.manager, self.access = manager, access
        self._hold, self._timeout, self._say = hold, timeout, say
        self._last_returned, self._in_use = 0.0, 0

    @asynccontextmanager
    async def awake(self, name: str) -> AsyncIterator[SSHHost]:
        """Yields the host once it answers. If this process dies, the hold lapses."""
        if (host := self.manager.caches.hosts.get(name)) is None:
            raise KpsshError(f"there is no such SSHHost in namespace {self.manager.caches.namespace}")

        def placed(now: SSHHost) -> Json:
            _refuse_if_held_down(now)
            return {"metadata": {"annotations": holds.placing(self._hold, now.annotations)}}

        host = await update(self.manager.kube, host, placed)
        renewing = asyncio.create_task(self._renew(host))
        try:
            host = await self._running(host)
            self._in_use += 1
            try:
                await self._check(host)
                yield host
            finally:
                self._last_returned, self._in_use = monotonic(), self._in_use - 1
        finally:
            renewing.cancel()
            self.access.connections.forget(name)
            await self._annotate(host, dict.fromkeys(holds.placing(self._hold, {})))

    async def _renew(self, host: SSHHost) -> None:
        for renewals in count(1):
            await asyncio.sleep(RENEW_EVERY)
            await self._annotate(host, holds.placing(self._hold.but(renewals=renewals), {}))

    async def _annotate(self, host: SSHHost, changes: holds.Changes) -> None:
        """A failure does no harm: the hold lapses, and a command that is running keeps its host on."""
        with suppress(ApiError):
            await self.manager.kube.patch(host, {"metadata": {"annotations": changes}}, unchanged=False)

    async def _running(self, host: SSHHost) -> SSHHost:
        began, said = monotonic(), ""
        while (power := host.status.power) and power.parks:
            asked = host.holds.request
            is_taken_up = asked and power.request == asked.ticket and power.reason != CHECKING
            news = f"{power.state}: {power.message}" if is_taken_up else "waiting for `kpssh power`"
            if is_taken_up and power.state is PowerState.FAILED:
                raise KpsshError(f"it cannot be woken: {power.message}")
            # The timeout does not run while another borrowed host holds the place under maxPowered.
            if power.reason == MAX_POWERED:
                began = monotonic() if self._in_use else max(began, self._last_returned)
            if monotonic() - began > self._timeout:
                raise KpsshError(f"it has not woken within {self._timeout:g}s ({news})")
            if is_taken_up and news != said:
                self._say(f"{host.name}: {(said := news)}")
            await asyncio.sleep(_LOOK_EVERY)
            if (cached := self.manager.caches.hosts.get(host.name)) is None:
                raise KpsshError("it has been deleted")
            host = cached if cached.holds.of(self._hold.owner) else host
        return host

    async def _check(self, host: SSHHost) -> None:
        seen, power = await self.access.observe(host), host.status.power
        if conflict := self.manager.caches.judge(host, seen).conflict:
            raise conflict
        if not seen.facts and power and power.state is PowerState.FAILED:
            raise KpsshError(f"it cannot be woken: {power.message}")
        seen.require_facts()


@asynccontextmanager
async def open_borrower(
    settings: Settings, reason: str, timeout: float, say: Callable[[str], None]
) -> AsyncIterator[Borrower]:
    holds.check_reason(reason)
    async with open_manager("cli", settings) as manager:
        await manager.sync_for_logins()
        own, actor = secrets.token_hex(4), await manager.kube.whoami()
        hold = holds.Hold(
            owner=holds.BORROWER + own, actor=actor, reason=reason, request=holds.WAKE, id=own, lasts=LASTS
        )
        async with manager.access() as access:
            yield Borrower(manager, access, hold, timeout, say)
