"""A host's changes of state, as its record holds them."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter

from kpssh.api.record import MOST_PACKED, pack
from kpssh.fleet.history.states import HostPhase

KEPT = 30 * 86400
MOST_ENTRIES = 5000
Moment = Annotated[float, Field(ge=0, le=1e11)]


class Entry(NamedTuple):
    time: Moment
    state: HostPhase
    reason: str
    """One CamelCase word. A new reason makes a new entry, also in the same state."""
    cause: str


ENTRIES = TypeAdapter(list[Entry])


def appended(entries: list[Entry], new: Iterable[Entry], now: float) -> list[Entry]:
    """Skips entries that are there already, so that a write can be repeated. Drops the oldest to fit."""
    entries, written = list(entries), set(entries[-MOST_ENTRIES:])
    for entry in new:
        if entry not in written and (not entries or entries[-1][1:3] != entry[1:3]):
            entries.append(entry)
    # Keep the last entry that is too old: it gives the state at the start of the period.
    first = next((at for at, entry in enumerate(entries) if entry.time >= now - KEPT), len(entries))
    entries = entries[max(0, first - 1) :][-MOST_ENTRIES:]
    while len(pack(entries, ENTRIES)) > MOST_PACKED:
        entries = entries[len(entries) // 8 + 1 :]
    return entries
