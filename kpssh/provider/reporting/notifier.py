"""Tells people once of each fault, and once of its end.

What has been told is recorded before it is sent, so a new leader repeats nothing.
"""

import asyncio
import logging
from collections import deque
from contextlib import suppress

from pydantic import TypeAdapter

from kpssh.api.host import HostState, SSHHost
from kpssh.api.record import Damaged, unpack
from kpssh.api.values.backoff import delay
from kpssh.api.values.clock import monotonic
from kpssh.fleet import notifications
from kpssh.fleet.history.records import rewrite, stored
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.fleet.snapshots import take_snapshot
from kpssh.kube.errors import NotFound
from kpssh.kube.queue import WorkQueue
from kpssh.provider.reporting.faults import TOO_LONG, ending, faults_in, message
from kpssh.provider.reporting.waits import PodWaits

log = logging.getLogger(__name__)

LOOK_EVERY = 10
# A fault must last this long before it is told, and be absent this long before its end is.
BEGINS_AFTER, ENDS_AFTER = 30, 60
LEAST_GAP = 60
_MOST_UNSENT = 20
_TOLD = TypeAdapter(set[str])
_FLEET = "kpssh"


class Notifier:
    def __init__(self, manager: Manager, waits: PodWaits) -> None:
        self._manager, self._waits = manager, waits
        self._looks = WorkQueue("notifications", self._look)
        self._sends = WorkQueue("notification-urls", self._send)
        self._told: set[str] | None = None
        self._differs_since: dict[str, float] = {}
        self._zombies: set[str] = set()
        self._next_message = 0.0
        # Keyed by the URL's position in the Secret, because a queue logs its keys and a URL is secret.
        self._unsent: dict[int, deque[tuple[str, str, bool]]] = {}
        self._failures: dict[int, int] = {}

    async def run(self) -> None:
        async with self._looks, self._sends:
            with self._manager.caches.hosts.on_change(self._host_changed):
                self._looks.add("all")
                await forever()

    def _urls(self) -> list[str]:
        secret = self._manager.caches.secrets.get(notifications.SECRET)
        return notifications.urls_in(secret)[: notifications.MOST_URLS]

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        was_reaped = old and old.state == HostState.LEAVING and not (old.status.claim_ref or old.adopted)
        if was_reaped and new and new.state != HostState.LEAVING and not new.status.membership:
            self._zombies.add(new.name)

    async def _look(self, _: str) -> float:
        kube, namespace, now = self._manager.kube, self._manager.caches.namespace, monotonic()
        if not self._urls():
            self._zombies.clear()
            return LOOK_EVERY
        if self._told is None:
            raw, told = await stored(kube, namespace, _FLEET, "notified"), set[str]()
            with suppress(Damaged):
                told = unpack(raw, _TOLD) if raw else told
            self._told = told
        snapshot = take_snapshot(self._manager)
        faults = await asyncio.to_thread(lambda: faults_in(snapshot, self._waits.longest(snapshot, TOO_LONG)))
        new = {subject: text for subject, text in faults.items() if text and subject not in self._told}
        gone = self._told - faults.keys()
        since = self._differs_since = {each: self._differs_since.get(each, now) for each in {*new, *gone}}
        ended = {each: ending(each, snapshot) for each in gone if now - since[each] >= ENDS_AFTER}
        is_due = ended or self._zombies or any(now - since[each] >= BEGINS_AFTER for each in new)
        if not is_due or now < self._next_message:
            return LOOK_EVERY
        # Faults with one cause are found over half a minute, so include younger ones in the same message.
        begun = {subject: text for subject, text in new.items() if now - since[subject] >= LOOK_EVERY}
        told, zombies = (self._told | begun.keys()) - set(ended), sorted(self._zombies)
        with suppress(NotFound):  # without the CRD a new leader repeats a fault, which is better than silence
            await rewrite(kube, namespace, _FLEET, "notified", _TOLD, lambda _: told)
        self._told, self._next_message = told, now + LEAST_GAP
        self._zombies -= set(zombies)
        for number in range(len(self._urls())):
            unsent = self._unsent.setdefault(number, deque(maxlen=_MOST_UNSENT))
            unsent.append((*message(namespace, begun, ended, zombies), bool(begun or zombies)))
            self._sends.add(str(number))
        return LOOK_EVERY

    async def _send(self, key: str) -> float | None:
        number, unsent = int(key), self._unsent[int(key)]
        while unsent and number < len(urls := self._urls()):
            title, body, is_fault = sending = unsent[0]
            if why := await notifications.send(urls[number], title, body, is_fault=is_fault):
                failures = self._failures[number] = self._failures.get(number, 0) + 1
                if failures == 1:
                    log.warning("cannot notify %s: %s", notifications.label(number + 1, urls[number]), why)
                return delay(failures)
            self._failures.pop(number, None)
            if unsent[0] is sending:
                unsent.popleft()
        unsent.clear()
        return None
