"""Writes each host's history: on a change of state or of savings, and otherwise once an hour."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kpssh.api.base import Json, Resource
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.record import Damaged, HostRecord, Part, unpack
from kpssh.api.values.duration import utcnow
from kpssh.fleet.history import states_log, totals
from kpssh.fleet.history.records import each_stored, rewrite
from kpssh.fleet.history.savings import Saving, saving
from kpssh.fleet.history.states import since
from kpssh.fleet.history.states_log import ENTRIES, Entry
from kpssh.fleet.history.totals import TOTALS, Totals
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.client import path
from kpssh.kube.errors import NotFound
from kpssh.kube.queue import WorkQueue
from kpssh.provider.reporting.causes import entry_for, following

_LOOK_AT_DRAINS = 5
_MOST_UNWRITTEN = 200
_WITHOUT_THE_CRD = 60
REMOVED = "Removed"


@dataclass
class _Unwritten:
    entries: list[Entry] = field(default_factory=list)
    rates: list[tuple[float, Saving]] = field(default_factory=list)
    last: Entry | None = None
    rate: Saving | None = None
    began: float | None = None
    """When the host entered the state in which this leader found it, if the status says."""
    is_first: bool = True
    totals_due: float = 0


class Recorder:
    def __init__(self, manager: Manager, pods_for: Callable[[str], Sequence[str]]) -> None:
        self._manager, self._caches, self._pods_for = manager, manager.caches, pods_for
        self._hosts: dict[str, _Unwritten] = {}
        self._queue = WorkQueue("history", self._write, settle=1)
        self._sweeps = WorkQueue("old-history", self._sweep)
        # History is never urgent, so it takes few of the client's requests.
        self._slots = asyncio.Semaphore(2)

    async def run(self) -> None:
        caches = self._caches
        async with self._queue, self._sweeps:
            with (
                caches.hosts.on_change(self._host_changed),
                caches.claims.on_change(self._claim_changed),
                caches.nodes.on_change(self._node_changed),
                caches.classes.on_change(self._prices_changed),
                caches.pools.on_change(self._prices_changed),
                caches.overlays.on_change(self._prices_changed),
            ):
                self._sweeps.add("all")
                while True:
                    await asyncio.sleep(_LOOK_AT_DRAINS)
                    for claim in (each for each in caches.claims if each.deleting):
                        self._claim_changed(None, claim)

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        if new:
            self._observe(new)
        elif old and (own := self._hosts.get(old.name)) and own.last:
            self._note(old.name, _removed(own.last), Saving())

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and (host := self._caches.hosts_by_claim_uid.first(new.uid)):
            self._observe(host)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and not (old and new and old.ready == new.ready):
            for host in self._caches.hosts_of(node):
                self._observe(host)

    def _prices_changed(self, old: Resource | None, new: Resource | None) -> None:
        if not (old and new and old.metadata.generation == new.metadata.generation):
            for host in self._caches.hosts:
                self._observe(host)

    def _observe(self, host: SSHHost) -> None:
        caches = self._caches
        claim = caches.claims.get(host.status.claim_ref.name) if host.status.claim_ref else None
        if host.name not in self._hosts:
            self._hosts[host.name] = _Unwritten(began=began.timestamp() if (began := since(host)) else None)
        entry = entry_for(
            host, claim, caches.node_of(claim) if claim else None, self._pods_for(host.name), utcnow()
        )
        self._note(host.name, following(self._hosts[host.name].last, entry), saving(caches, host))

    def _note(self, name: str, entry: Entry, rate: Saving) -> None:
        own = self._hosts[name]
        if own.last is None or own.last[1:3] != entry[1:3]:
            own.entries, own.last = [*own.entries[-_MOST_UNWRITTEN:], entry], entry
            self._queue.add(name)
        if rate != own.rate:
            own.rates, own.rate = [*own.rates[-_MOST_UNWRITTEN:], (entry.time, rate)], rate
            self._queue.add(name)

    async def _write(self, name: str) -> float | None:
        if (own := self._hosts.get(name)) is None:
            return None
        try:
            async with self._slots:
                await self._write_entries(name, own)
                await self._write_totals(name, own)
        except NotFound:
            return _WITHOUT_THE_CRD  # `kpssh doctor` reports that
        if self._caches.hosts.get(name) or own.entries or own.rates:
            return own.totals_due - utcnow().timestamp()
        del self._hosts[name]
        return None

    async def _write_entries(self, name: str, own: _Unwritten) -> None:
        if not (new := list(own.entries)):
            return

        def with_new(old: list[Entry] | None) -> list[Entry]:
            first = new[0]
            if own.is_first and own.began and old and old[-1].time < own.began < first.time:
                first = first._replace(time=own.began)  # it happened while no provider led
            return states_log.appended(old or [], [first, *new[1:]], utcnow().timestamp())

        await rewrite(self._manager.kube, self._caches.namespace, name, "states", ENTRIES, with_new)
        own.entries = [each for each in own.entries if each not in new]

    async def _write_totals(self, name: str, own: _Unwritten) -> None:
        new, now = list(own.rates), utcnow().timestamp()
        if not new and now < own.totals_due:
            return

        def advanced(old: Totals | None) -> Totals:
            if old is None:
                old = Totals(*new[0]) if new else Totals(now, own.rate or Saving())
            for at, (moment, rate) in enumerate(new):
                if own.is_first and at == 0:
                    _catch_up(old, moment, rate, own.began)
                elif moment >= old.since:
                    old.advance(moment, rate, vouched=True)
            old.advance(now, own.rate if own.rates == new else None, vouched=True)
            old.trim()
            return old

        await rewrite(self._manager.kube, self._caches.namespace, name, "totals", TOTALS, advanced)
        own.rates = [each for each in own.rates if each not in new]
        own.is_first, own.totals_due = False, now + totals.WRITE_EVERY

    async def _sweep(self, _: str) -> float:
        """Closes the records of hosts that were removed with no leader, and deletes what is too old."""
        kube, namespace = self._manager.kube, self._caches.namespace
        with suppress(NotFound):
            for part in ("states", "totals"):
                async for raw in each_stored(kube, namespace, part):
                    is_removed = raw.get("spec", {}).get("host") not in self._hosts
                    if is_removed and await self._close(raw, part) < utcnow().timestamp():
                        await kube.request("DELETE", path(HostRecord, namespace, raw["metadata"]["name"]))
        return totals.DAY

    async def _close(self, raw: Json, part: Part) -> float:
        """Ends the record of a removed host, and returns when it expires."""
        kube, namespace, now = self._manager.kube, self._caches.namespace, utcnow().timestamp()
        with suppress(Damaged):
            if part == "totals":
                found = unpack(raw, TOTALS)
                if found.rate != Saving():
                    # The last leader may have run until its next write was due.
                    found.advance(min(now, found.since + totals.WRITE_EVERY), Saving())
                    await rewrite(kube, namespace, raw["spec"]["host"], part, TOTALS, lambda _: found)
                return found.since + totals.DAYS_KEPT * totals.DAY
            if entries := unpack(raw, ENTRIES):
                if entries[-1].reason != REMOVED:
                    entries = states_log.appended(entries, [_removed(entries[-1])], now)
                    await rewrite(kube, namespace, raw["spec"]["host"], part, ENTRIES, lambda _: entries)
                return entries[-1].time + states_log.KEPT
        return 0


def _removed(last: Entry) -> Entry:
    return Entry(utcnow().timestamp(), last.state, REMOVED, "its SSHHost was removed")


def _catch_up(stored: Totals, now: float, rate: Saving, began: float | None) -> None:
    """Accounts for the time since the last leader's last write."""
    if began and stored.since < began < now and rate.asleep and stored.rate.asleep:
        # This is another sleep, and nothing shows when the last one ended.
        stored.advance(stored.since, Saving())
        stored.advance(began, rate)
    elif began and stored.since < began < now and rate != stored.rate:
        stored.advance(began, rate)
    elif now >= stored.since:
        stored.advance(now, rate, vouched=rate == stored.rate and began is not None and began <= stored.since)
