"""The queue for one device. It serves one request at a time, and the most urgent first."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum, auto


class Priority(IntEnum):
    SWITCH_ON = auto()
    SWITCH_OFF = auto()
    READ = auto()
    POLL = auto()
    CLOSE = auto()


@dataclass(eq=False)
class _Ticket:
    priority: Priority
    number: int
    called: asyncio.Event = field(default_factory=asyncio.Event)


_ticket: ContextVar[_Ticket | None] = ContextVar("ticket", default=None)


class DeviceQueue:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._waiting: set[_Ticket] = set()
        self._holder: _Ticket | None = None

    @asynccontextmanager
    async def turn(self, priority: Priority) -> AsyncIterator[None]:
        """Waits for the device and holds it. Re-entrant, so a command's last check can read the outlet."""
        if self._holder and self._holder is _ticket.get():
            yield
            return
        ticket = _Ticket(priority, next(self._numbers))
        token = _ticket.set(ticket)
        try:
            await self._wait(ticket)
            yield
        finally:
            self._waiting.discard(ticket)
            if self._holder is ticket:
                self._call_next()
            _ticket.reset(token)

    async def give_way(self, *, to_equals: bool = False) -> None:
        """Lets more urgent callers go first, and then resumes the turn. A command never gives way."""
        ticket = self._holder
        if ticket and ticket.priority >= Priority.READ:
            if to_equals:
                ticket.number = next(self._numbers)
            await self._wait(ticket)

    async def _wait(self, ticket: _Ticket) -> None:
        ticket.called.clear()
        self._waiting.add(ticket)
        if self._holder in (None, ticket):
            self._call_next()
        await ticket.called.wait()

    def _call_next(self) -> None:
        self._holder = min(self._waiting, key=lambda each: (each.priority, each.number), default=None)
        if self._holder:
            self._waiting.remove(self._holder)
            self._holder.called.set()
