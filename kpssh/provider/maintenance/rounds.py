"""Begins each host's turn for maintenance, and takes back a turn that should not go on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from datetime import datetime, timedelta

from kpssh.api import names
from kpssh.api.base import Resource
from kpssh.api.host import HostStatus, SSHHost
from kpssh.api.maintenance import INSTALL_FAILED, SCHEDULED, MaintenanceStep, Turn
from kpssh.api.nodeclass import NodeClassStatus, SSHNodeClass
from kpssh.api.transitions import Illegal
from kpssh.api.values.clock import CLOCK
from kpssh.api.values.duration import utcnow
from kpssh.fleet.phases import why_cannot_run
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.kube.queue import WorkQueue, soonest
from kpssh.kube.writes import update_status
from kpssh.planner.disruption.view import DisruptionView
from kpssh.planner.maintenance.rounds import Round
from kpssh.planner.maintenance.windows import due_since, next_opening, open_since, schedule_fault
from kpssh.provider.disruption.changes import is_news, seconds_until

# Pods, budgets and the pause are not watched. They matter only while a host waits for its turn.
_LOOK_AGAIN = 5
_PASS = "pass"


class Rounds:
    def __init__(self, manager: Manager, view: Callable[[], Awaitable[DisruptionView]]) -> None:
        self._manager, self._caches, self._view = manager, manager.caches, view
        self._queue = WorkQueue("maintenance", self._reconcile, settle=0.5)

    async def run(self) -> None:
        caches = self._caches
        async with self._queue:
            with ExitStack() as handlers:
                for cache in (caches.hosts, caches.classes, caches.profiles, caches.claims):
                    handlers.enter_context(cache.on_change(self._changed))
                handlers.enter_context(CLOCK.on_step(lambda _: self._queue.add(_PASS)))
                await forever()

    def _changed(self, old: Resource | None, new: Resource | None) -> None:
        if is_news(old, new):
            self._queue.add(_PASS)

    async def _reconcile(self, _: str) -> float | None:
        caches, now = self._caches, utcnow()
        for host in [each for each in caches.hosts if each.status.maintenance]:
            await self._tidy(host)
        delays = []
        for node_class in list(caches.classes):
            await self._record_schedule(node_class)
            if self._has_work(node_class, now):
                delays.append(0 if await self._advance(node_class) else _LOOK_AGAIN)
        # Another machine stamps a request, so its time may still be a moment in the future.
        asked = any(_is_ahead(host, now) for host in caches.hosts)
        openings = (next_opening(each, now) for each in caches.classes)
        return soonest(*delays, seconds_until(*openings), _LOOK_AGAIN if asked else None)

    def _has_work(self, node_class: SSHNodeClass, now: datetime) -> bool:
        opened = open_since(node_class, now)
        return any(
            (host.turn or due_since(host, opened, now) or _awaits_upgrade(host)) and node_class.selects(host)
            for host in self._caches.hosts
        )

    async def _advance(self, node_class: SSHNodeClass) -> bool:
        """Returns whether a turn began or ended."""
        view = await self._view()
        if (profile := view.snapshot.profile_of(node_class)) is None:
            return False
        current = Round(view, node_class, profile, why_cannot_run)
        if ended := await asyncio.to_thread(lambda: list(current.called_off())):
            for host, why in ended:
                await self._set_turn(host, None)
                self._manager.events.normal(host, "MaintenancePostponed", why)
        elif found := await asyncio.to_thread(current.next_turn):
            await self._set_turn(*found)
            what = f"a trial of {profile.release}" if found[1].trial else "maintenance"
            self._manager.events.normal(found[0], "MaintenanceStarted", f"it is its turn for {what}")
        return bool(ended or found)

    async def _set_turn(self, host: SSHHost, turn: Turn | None) -> None:
        def changed(now: SSHHost) -> HostStatus:
            if now is not host:
                raise Illegal(f"host {host.name} has changed since its turn was decided")
            return now.status.maintained(turn=turn)

        await update_status(self._manager.kube, host, changed)

    async def _tidy(self, host: SSHHost) -> None:
        """Ends a turn whose class has gone, and forgets a failure that no longer applies."""
        caches, turn, failure = self._caches, host.turn, host.maintenance_failure
        classes = {each.name: each for each in caches.classes if each.selects(host)}
        profiles = {
            name: caches.profiles.get(each.spec.join_profile_ref.name) for name, each in classes.items()
        }
        if turn and turn.step is MaintenanceStep.PREPARING and not profiles.get(turn.node_class):
            return await self._set_turn(host, None)
        if turn or failure is None or not all(profiles.values()):
            return None
        if failure.reason == INSTALL_FAILED or not _is_expected(host, list(classes.values())):
            applies = any(
                profile.edition(classes[name]) == failure.edition
                and not profile.is_installed(host, classes[name])
                for name, profile in profiles.items()
                if profile
            )
            if not applies:
                await update_status(self._manager.kube, host, lambda now: now.status.maintained(failure=None))
        return None

    async def _record_schedule(self, node_class: SSHNodeClass) -> None:
        def recorded(current: SSHNodeClass) -> NodeClassStatus:
            if current.spec.maintenance is None:
                return current.status.without_condition(SCHEDULED)
            fault = schedule_fault(current, utcnow())
            reason = "BadSchedule" if fault else ""
            return current.status.with_condition(SCHEDULED, not fault, utcnow(), reason, fault or "")

        await update_status(self._manager.kube, node_class, recorded)


def _is_expected(host: SSHHost, classes: list[SSHNodeClass]) -> bool:
    """Whether anyone wants the host maintained. A restore may bring its class later than the host."""
    return (
        names.MAINTAIN_REQUEST in host.annotations
        or not classes
        or any(each.spec.maintenance for each in classes)
    )


def _is_ahead(host: SSHHost, now: datetime) -> bool:
    return bool(due_since(host, None, now + timedelta(minutes=1)))


def _awaits_upgrade(host: SSHHost) -> bool:
    return bool(host.status.membership and host.status.membership.upgrade)
