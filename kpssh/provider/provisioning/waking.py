"""Asks for sleeping hosts through `status.wanted`, for pending pods and as warm spares.

The provider knows nothing of power devices. It says which hosts it wants and by when, and backs off
a host that is not Available in time.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from kpssh.api.host import HostState, HostStatus, SSHHost, Wanted
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.transitions import is_claimable
from kpssh.api.values.backoff import back_off
from kpssh.api.values.duration import span, utcnow
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.errors import NotFound
from kpssh.kube.writes import update_status
from kpssh.planner.plan import Launch
from kpssh.planner.state.launchable_hosts import can_wake
from kpssh.planner.state.offers import personal_use

# Extra time for the probe to admit a host that booted at the last moment.
SLACK = timedelta(seconds=10)


def spares(classes: Iterable[SSHNodeClass], hosts: Sequence[SSHHost], now: datetime) -> set[str]:
    """The hosts to keep powered for `warmSpares`. An always-on host counts as a spare, but is not listed."""
    chosen: set[str] = set()
    for node_class in classes:
        if not node_class.spec.warm_spares or node_class.deleting:
            continue
        usable = [
            host
            for host in hosts
            if node_class.selects(host)
            and not (host.deleting or host.paused(now, node_class.name))
            and (is_claimable(host, now) or can_wake(host, now))
        ]
        usable.sort(key=_spare_order)
        chosen |= {host.name for host in usable[: node_class.spec.warm_spares] if _on_demand(host)}
    return chosen


def _on_demand(host: SSHHost) -> bool:
    return host.spec.power is not None and host.spec.power.policy == "OnDemand"


def _spare_order(host: SSHHost) -> tuple[bool, bool, bool, bool, int, str]:
    failures = host.status.backoff.failures if host.status.backoff else 0
    personal = personal_use(host) is not None
    return personal, _on_demand(host), host.status.wanted is None, host.parked, failures, host.name


def is_late(host: SSHHost, now: datetime) -> bool:
    wanted = host.status.wanted
    return wanted is not None and wanted.is_overdue(now) and host.state != HostState.AVAILABLE


class Waker:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    async def give_up_on_late_hosts(self) -> None:
        now = utcnow()
        message = "it was wanted, and was not Available within its bootTimeout; another host is tried"

        def passed_over(host: SSHHost) -> HostStatus | None:
            if not is_late(host, now):
                return None
            backoff = back_off(host.status.backoff, "WakeTimeout", message, now, host.metadata.generation)
            return host.status.but(wanted=None, backoff=backoff)

        for host in self._manager.caches.hosts:
            if is_late(host, now):
                self._manager.events.warning(host, "WakeTimeout", message)
                await update_status(self._manager.kube, host, passed_over)

    async def want(self, launches: Sequence[Launch]) -> float | None:
        """Makes `wanted` match the plan. Returns the seconds until the next deadline."""
        caches, now = self._manager.caches, utcnow()
        # A claim of an earlier pass may have yet to win its host.
        launched = {claim.host_name for claim in caches.claims if claim.ours and not claim.deleting}
        launched |= {launch.offer.host.name for launch in launches}
        pause = caches.pause
        free = [] if pause and pause.all else [host for host in caches.hosts if host.name not in launched]
        pools: dict[str, str | None] = dict.fromkeys(spares(caches.classes, free, now))
        pools |= {
            each.offer.host.name: each.offer.pool.name for each in launches if each.wake and each.offer.pool
        }
        queued: dict[str, int] = {}
        writes = []
        for host in caches.hosts:
            wanted = host.status.wanted
            if host.name in pools:
                deadline = None
                if host.state != HostState.AVAILABLE:
                    in_turn = self._deadline(host, queued, now)
                    deadline = (wanted and wanted.deadline) or in_turn
                wanted = Wanted(node_pool=pools[host.name], deadline=deadline)
            elif host.name not in launched:
                # A host with a new claim stays wanted until the claim wins it, or it could fall asleep.
                wanted = None
            if wanted != host.status.wanted:
                writes.append(self._write(host, wanted))
        await asyncio.gather(*writes)
        deadlines = (host.status.wanted.deadline for host in caches.hosts if host.status.wanted)
        return min(((each - now).total_seconds() for each in deadlines if each and each > now), default=None)

    def _deadline(self, host: SSHHost, queued: dict[str, int], now: datetime) -> datetime:
        """When the host must be Available, allowing for hosts on one device being switched on in turn."""
        if (power := host.spec.power) is None:
            return now
        device = self._manager.caches.devices.get(power.device_ref.name)
        ahead = queued[power.device_ref.name] = queued.get(power.device_ref.name, -1) + 1
        return now + span(power.boot_timeout) + SLACK + ahead * span(device.spec.stagger if device else "0s")

    async def _write(self, host: SSHHost, wanted: Wanted | None) -> None:
        with suppress(NotFound):
            await update_status(
                self._manager.kube,
                host,
                lambda now: now.status.but(wanted=None if now.status.claim_ref else wanted),
            )
