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
    """It skips what is there already, so a write can be repeated. The oldest entries make room."""
    entries, written = list(entries), set(entries[-MOST_ENTRIES:])
    for entry in new:
        if entry not in written and (not entries or entries[-1][1:3] != entry[1:3]):
            entries.append(entry)
    # The entry before the first that is young enough says which state the host was in then.
    first = next((at for at, entry in enumerate(entries) if entry.time >= now - KEPT), len(entries))
    entries = entries[max(0, first - 1) :][-MOST_ENTRIES:]
    while len(pack(entries, ENTRIES)) > MOST_PACKED:
        entries = entries[len(entries) // 8 + 1 :]
    return entries
