"""Maintenance as a person sees it: where a host stands, and a request that is followed to its end."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime

from kpssh.api import names
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import rfc3339, utcnow
from kpssh.console.snapshot import open_console
from kpssh.fleet.phases import why_cannot_run
from kpssh.fleet.runtime.settings import Settings
from kpssh.planner.disruption.view import DisruptionView
from kpssh.planner.maintenance.rounds import Round
from kpssh.planner.maintenance.windows import NEVER, due_since, last_maintained, next_opening, open_since
from kpssh.planner.state.snapshot import Snapshot


def outlook(host: SSHHost, snapshot: Snapshot) -> str | None:
    """What happens next. None if the host is not due, and has no window."""
    if turn := host.turn:
        return str(turn)
    now, classes = snapshot.now, [each for each in snapshot.classes if each.selects(host)]
    for node_class in classes:
        if due_since(host, open_since(node_class, now), now) and (profile := snapshot.profile_of(node_class)):
            why = Round(DisruptionView(snapshot), node_class, profile, why_cannot_run).why_waiting(host)
            return f"it is due, and waits: {why}" if why else "it is due, and its turn is about to begin"
    opening = min(filter(None, (next_opening(each, now) for each in classes)), default=None)
    return f"its next window opens at {rfc3339(opening)}" if opening else None


def standing(host: SSHHost, snapshot: Snapshot) -> str | None:
    last, coming = last_maintained(host), outlook(host, snapshot)
    if last == NEVER:
        return coming and f"never so far; {coming}"
    return "; ".join(filter(None, (f"last at {rfc3339(last)}", coming)))


async def request(
    settings: Settings, hosts: Sequence[str], wait: float, say: Callable[[str], None]
) -> dict[str, str]:
    """Asks for maintenance now. Returns why, for each host that has not had it when the wait ends."""
    async with open_console(settings, measured=True) as console:
        manager, fleet = console.manager, console.fleet_snapshot()
        known = {host.name: host for host in fleet.snapshot.hosts}
        for name in hosts:
            if why := _why_refused(known.get(name), fleet.snapshot):
                raise KpsshError(f"{name}: {why}")
        asked, actor = utcnow(), await manager.kube.whoami()
        for name in hosts:
            patch = {"metadata": {"annotations": {names.MAINTAIN_REQUEST: asked.isoformat()}}}
            await manager.kube.patch(known[name], patch, unchanged=False)
            manager.events.normal(known[name], "MaintenanceRequested", f"by {actor}")
            say(f"{name}: maintenance requested")
        for warning in fleet.warnings():
            say(f"warning: {warning}")
        deadline, said = monotonic() + wait, dict.fromkeys(hosts, "")
        while wait:
            await asyncio.sleep(max(0.5, len(known) / 100))
            snapshot = console.fleet_snapshot().snapshot
            found = [host for host in snapshot.hosts if host.name in said]
            left = {host.name: why for host in found if (why := _unfinished(host, asked, snapshot))}
            failed = any(_failure(host, asked) for host in found)
            for host in found:
                news = left.get(host.name, "done")
                if news != said[host.name] and not _failure(host, asked):
                    say(f"{host.name}: {news}")
                said[host.name] = news
            if not left or monotonic() > deadline or (failed and not any(host.turn for host in found)):
                return left
        return {}


def _why_refused(host: SSHHost | None, snapshot: Snapshot) -> str | None:
    if host is None:
        return "there is no such SSHHost"
    profiles = filter(None, (snapshot.profile_of(each) for each in snapshot.classes if each.selects(host)))
    reasons = [why_cannot_run(host, each, "maintain") for each in profiles]
    return (reasons[0] if reasons else "no SSHNodeClass with a profile selects it") if all(reasons) else None


def _failure(host: SSHHost, asked: datetime) -> str | None:
    failure = host.maintenance_failure
    return failure.message if failure and failure.time >= asked else None


def _unfinished(host: SSHHost, asked: datetime, snapshot: Snapshot) -> str | None:
    if last_maintained(host) >= asked:
        return None
    return _failure(host, asked) or outlook(host, snapshot) or "its request has been withdrawn"
