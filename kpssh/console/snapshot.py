"""The cluster as a command sees it: watched, read-only, and copied into a FleetSnapshot for the pure code."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime

from kpssh.api import names
from kpssh.api.core import Lease
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.values.duration import utcnow
from kpssh.console.reports.prices import Prices, read_prices
from kpssh.fleet.history.savings import Saving, host_price, saving
from kpssh.fleet.runtime.manager import Manager, open_manager
from kpssh.fleet.runtime.settings import Settings
from kpssh.fleet.snapshots import HOST_WORK, planning_caches, take_snapshot
from kpssh.fleet.usage import usage_now
from kpssh.fleet.workloads import read_workloads
from kpssh.kube.client import path
from kpssh.kube.errors import ApiError
from kpssh.kube.events import recent_refusals
from kpssh.kube.leases import RENEW_EVERY
from kpssh.planner.state.snapshot import Snapshot

# A role, and its segment.
Role = tuple[str, str]

_PATIENCE = 5
_WITHOUT = {
    "probe": "no host is admitted or checked",
    "provider": "no host joins or leaves",
    "reaper": "nothing cleans up after a failure",
    "power": "no host is switched on or off",
}


@dataclass(frozen=True)
class FleetSnapshot:
    snapshot: Snapshot
    running: Set[Role] = frozenset()
    prices: Mapping[str, float] = field(default_factory=dict)
    """Each host's price for an hour of being joined."""
    billed: Set[str] = frozenset()
    """The hosts that have a Node, zombies and kept Nodes included."""
    refusals: Sequence[str] = ()
    """The writes that the API server has lately refused, in its own words."""
    savings: Mapping[str, Saving] = field(default_factory=dict)
    tariff: Prices = field(default_factory=Prices)

    def absent(self) -> list[Role]:
        """The processes that this fleet needs and lacks."""
        hosts = self.snapshot.hosts
        needed = {(role, host.segment) for host in hosts for role in ("probe", HOST_WORK, "reaper")}
        needed |= {("power", host.segment) for host in hosts if host.spec.power} | {("provider", "")}
        return sorted(
            {(role.replace(HOST_WORK, "provider"), segment) for role, segment in needed - set(self.running)}
        )

    def outages(self, segment: str | None = None) -> list[str]:
        """A sentence for each process in `absent`."""
        return [
            outage(role) for role in self.absent() if segment in (None, role[1]) or role == ("provider", "")
        ]

    def warnings(self, segment: str | None = None) -> list[str]:
        """What keeps kpssh from doing its usual work."""
        pause = self.snapshot.pause
        return [*([pause.notice] if pause else []), *self.outages(segment), *self.refusals]


def outage(role: Role) -> str:
    name, segment = role
    return f"`kpssh {name}` is not running{f' for segment {segment}' if segment else ''}, so {_WITHOUT[name]}"


def _role(lease: Lease) -> Role:
    return lease.labels[names.ROLE], lease.labels.get(names.SEGMENT, "")


class Console:
    def __init__(self, manager: Manager) -> None:
        self.manager = manager
        self.forbidden: dict[str, ApiError] = {}
        """The lists that this user may not read, and that look empty: `leases`, or a field of Snapshot."""
        self.refusals: list[str] = []
        self.tariff = Prices()
        self._renewed: set[str] = set()
        self._heard_at = utcnow()
        self._settled_at = 0.0

    def observe(self, old: Lease | None, new: Lease | None) -> None:
        if old and new and old.spec != new.spec:
            self._renewed.add(new.name)

    def _is_held(self, lease: Lease) -> bool:
        """A command cannot watch a Lease for its whole duration, so it also trusts a recent `renewTime`."""
        renewed = lease.spec.renew_time
        fresh = renewed and abs((utcnow() - renewed).total_seconds()) < lease.spec.lease_duration_seconds
        return self.manager.liveness.alive(lease.name) and bool(fresh or lease.name in self._renewed)

    def running(self) -> set[Role]:
        held = filter(self._is_held, self.manager.caches.leases)
        return {_role(lease) for lease in held}

    async def settle(self) -> None:
        """Waits briefly for stale-looking Leases to be renewed, in case it is only our clock that is off."""
        began = time.monotonic()
        while any(
            lease.spec.holder_identity
            and _role(lease) not in self.running()
            and time.monotonic() - began < min(lease.spec.lease_duration_seconds * RENEW_EVERY + 0.5, 5)
            for lease in self.manager.caches.leases
        ):
            await asyncio.sleep(0.1)

    async def staleness(self) -> tuple[datetime, str] | None:
        """Since when the caches may be out of date, and why.

        It makes a request of its own, because the watches do not notice a server that hangs.
        """
        manager, why = self.manager, None
        try:
            async with asyncio.timeout(_PATIENCE):
                url = path(SSHHost, manager.caches.namespace)
                await manager.kube.request("GET", url, params={"limit": "1"})
                self.tariff = await read_prices(manager.kube, manager.caches.namespace)
        except TimeoutError:
            why = f"the API server has not answered within {_PATIENCE} s"
        except KpsshError as error:
            why = str(error)
        failing = (each for each in planning_caches(manager).values() if each.trouble and each.last_error)
        if why := why or next((f"kpssh is reconnecting ({each.last_error})" for each in failing), None):
            self._settled_at = time.monotonic() + 2 * manager.settings.lease_duration
            return self._heard_at, why
        self._heard_at = utcnow()
        return None

    @property
    def is_settling(self) -> bool:
        """During an outage, and just after it, a Lease that has lapsed says nothing about its process."""
        return time.monotonic() < self._settled_at

    def fleet_snapshot(self) -> FleetSnapshot:
        caches, running = self.manager.caches, self.running()
        if self.is_settling:
            running = {_role(lease) for lease in caches.leases}
        dead = frozenset(host.segment for host in caches.hosts if (HOST_WORK, host.segment) not in running)
        # If no provider runs at all, show what one would do, instead of calling every segment dead.
        snapshot = take_snapshot(
            self.manager, dead_segments=dead if ("provider", "") in running else frozenset()
        )
        prices = {host.name: host_price(caches, host) for host in snapshot.hosts}
        return FleetSnapshot(
            snapshot,
            running,
            prices,
            {host.name for host in snapshot.hosts if caches.billed_nodes(host)},
            self.refusals,
            {host.name: saving(caches, host) for host in snapshot.hosts},
            self.tariff,
        )


@asynccontextmanager
async def open_console(
    settings: Settings, *, partial: bool = False, measured: bool = False
) -> AsyncIterator[Console]:
    """With `partial`, forbidden lists are skipped. With `measured`, pod usage and refusals are read too."""
    async with open_manager("cli", settings) as manager:
        console = Console(manager)
        with manager.caches.leases.on_change(console.observe):
            for name, cache in (planning_caches(manager) | {"leases": manager.caches.leases}).items():
                try:
                    await manager.caches.sync(cache)
                except ApiError as failure:
                    if not partial or failure.status != 403:
                        raise
                    console.forbidden[name] = failure
            if measured:
                manager.caches.usage = await usage_now(manager.kube)
                manager.caches.workloads = await read_workloads(manager.kube, manager.caches.buffers)
                console.refusals = await recent_refusals(manager.kube)
            await console.settle()
            yield console
