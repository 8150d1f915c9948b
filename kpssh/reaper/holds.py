"""Lifts the holds that were placed for a limited time."""

from kpssh.api import holds, names
from kpssh.api.base import Json
from kpssh.api.holds import Hold
from kpssh.api.host import SSHHost
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import seconds
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.kube.queue import WorkQueue, soonest
from kpssh.kube.writes import update


class LapsingHolds:
    """Each is timed from when this leader first saw it, so a wrong clock anywhere cannot end one early."""

    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._due: dict[str, dict[Hold, float]] = {}
        self._queue = WorkQueue("holds", self._reconcile)

    async def run(self) -> None:
        async with self._queue:
            with self._manager.caches.hosts.on_change(self._host_changed):
                await forever()

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        if (host := new or old) is None:
            return
        known = self._due.pop(host.name, {})
        if new is None or not self._manager.in_segment(new):
            return
        due = {
            hold: known.get(hold) or monotonic() + seconds(hold.lasts)
            for hold in new.holds.requests
            if hold.lasts
        }
        if due or _leftover(new):
            self._due[new.name] = due
            self._queue.add(new.name)

    async def _reconcile(self, name: str) -> float | None:
        if (host := self._manager.caches.hosts.get(name)) is None:
            return None
        due = self._due.get(name, {})
        host = await update(self._manager.kube, host, _leftover)
        for hold in [hold for hold, moment in due.items() if moment <= monotonic()]:
            host = await self._lift(host, hold)
        return soonest(*(left for moment in due.values() if (left := moment - monotonic()) > 0))

    async def _lift(self, host: SSHHost, hold: Hold) -> SSHHost:
        def lifted(now: SSHHost) -> Json | None:
            stands = hold in now.holds.requests
            return (
                {"metadata": {"annotations": holds.lifting(hold.owner, now.annotations)}} if stands else None
            )

        after = await update(self._manager.kube, host, lifted)
        self._manager.events.normal(
            host, "HoldLapsed", f"the request by {hold} has lapsed after {hold.lasts}"
        )
        return after


def _leftover(host: SSHHost) -> Json | None:
    """Removes the duration of a request that kubectl has ended or replaced, so no later one inherits it."""
    record, request = (host.annotations.get(key) for key in (names.POWER_REQUEST_FOR, names.POWER_REQUEST))
    if record is None or record.startswith(f"{request} for "):
        return None
    return {"metadata": {"annotations": {names.POWER_REQUEST_FOR: None}}}
