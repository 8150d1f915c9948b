"""What messages share: the type of a printer, counts, and lists of names."""

import re
from collections.abc import Callable, Iterable

Say = Callable[[str], None]

_NAMES_SHOWN = 3


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def natural(name: str) -> str:
    """Sorts pi-2 before pi-10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), name)


def some(names: Iterable[str]) -> str:
    ordered = sorted(names, key=natural)
    more = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
