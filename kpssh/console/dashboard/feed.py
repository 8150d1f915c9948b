"""What the page draws: the fleet's view, the recorded history, and the details of one host."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from kpssh.api import names
from kpssh.api.base import Json
from kpssh.api.record import Damaged, HostRecord, record_name, unpack
from kpssh.api.values.duration import utcnow
from kpssh.console.reports.savings import Report
from kpssh.console.snapshot import Console
from kpssh.console.view import claim_of, current_view
from kpssh.console.why import why_host
from kpssh.fleet.history.states_log import ENTRIES, Entry

_CHART = timedelta(days=29)
_TIMELINE = 7 * 86400
_MOST_CHANGES, _MOST_ENTRIES = 200, 100


def _entries(record: HostRecord | None) -> list[Entry]:
    try:
        return unpack(record.dump(), ENTRIES) if record else []
    except Damaged:
        return []


class _Kept:
    """Shares one result between all open pages. The longer it takes to compute, the longer it is kept."""

    def __init__(self, compute: Callable[[], Awaitable[Any]], least: float, factor: float) -> None:
        self._compute, self._least, self._factor = compute, least, factor
        self._lock = asyncio.Lock()
        self._result: Any = None
        self._good_until = 0.0

    async def __call__(self) -> Any:
        async with self._lock:
            if (began := time.monotonic()) >= self._good_until:
                self._result = await self._compute()
                self._good_until = began + max(
                    self._least, min(self._factor * (time.monotonic() - began), 60)
                )
            return self._result

    def expire(self) -> None:
        self._good_until = 0


class Feed:
    def __init__(self, console: Console) -> None:
        self._console, self._records = console, console.manager.caches.records
        self._view = _Kept(self._current_view, 0.5, 5)
        self._totals = _Kept(self._current_totals, 2, 50)
        self._changes: dict[str, tuple[str, list[tuple[float, str]]]] = {}

    async def __call__(self, host: str | None) -> Json:
        view: Json = await self._view()
        if view["stale"]:
            self._view.expire()  # it was slow because it waited for the API server, so do not keep it
        return view | {"totals": await self._totals(), "detail": host and await self._detail(host)}

    async def _current_view(self) -> Json:
        manager, view = self._console.manager, await current_view(self._console)
        return view | {
            "now": utcnow().timestamp(),
            "namespace": manager.caches.namespace,
            "server": manager.kube.transport.credentials.server,
            "timelines": await asyncio.to_thread(self._timelines, [host["name"] for host in view["hosts"]]),
        }

    def _timelines(self, hosts: list[str]) -> dict[str, list[tuple[float, str]]]:
        """Each state lasts until the next begins."""
        known, self._changes, start = self._changes, {}, utcnow().timestamp() - _TIMELINE
        for name in hosts:
            if record := self._records.get(record_name(name, "states")):
                version, changes = known.get(name, ("", []))
                if version != record.metadata.resource_version:
                    entries = _entries(record)[-_MOST_CHANGES:]
                    older = max(0, sum(each.time < start for each in entries) - 1)
                    changes = [(round(each.time, 1), each.state) for each in entries[older:]]
                self._changes[name] = record.metadata.resource_version, changes
        return {name: changes for name, (_, changes) in self._changes.items()}

    async def _current_totals(self) -> Json:
        records = [each.dump() for each in self._records if each.labels.get(names.RECORD) == "totals"]
        now, prices = utcnow(), self._console.tariff
        report = await asyncio.to_thread(lambda: Report(records, now - _CHART, now, prices).as_json())
        return {key: value for key, value in report.items() if key != "hosts"}

    async def _detail(self, name: str) -> Json | None:
        if (host := self._console.manager.caches.hosts.get(name)) is None:
            return None
        fleet = self._console.fleet_snapshot()
        answer = await asyncio.to_thread(why_host, fleet, host)
        node = (claim := claim_of(host, fleet.snapshot)) and claim.status.node_name
        entries = _entries(self._records.get(record_name(name, "states")))[-_MOST_ENTRIES:]
        return {
            "name": name,
            "details": [each for each in answer.details if each[0] not in ("Fault", "Fix")],
            "pods": sorted(pod.key for pod in fleet.snapshot.pods if node and pod.spec.node_name == node),
            "history": [each._asdict() for each in reversed(entries)],
        }
