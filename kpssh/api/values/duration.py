"""Durations as Go writes them, and the clock."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated

from pydantic import Field

from kpssh.api.values.clock import CLOCK

NEVER = "Never"
Duration = Annotated[str, Field(pattern=r"^([0-9]+(s|m|h))+$", max_length=32)]
DurationOrNever = Annotated[str, Field(pattern=r"^(([0-9]+(s|m|h))+|Never)$", max_length=32)]

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)"
# Go's own limit, about 292 years. It keeps date arithmetic from overflowing.
LONGEST = 2**63 // 10**9
_MOST_CHARACTERS = 64


@lru_cache(maxsize=1024)
def seconds(text: str) -> float:
    if len(text) > _MOST_CHARACTERS or not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{text[:_MOST_CHARACTERS]!r} is not a duration; write it like 30s, 10m or 1h30m")
    return min(LONGEST, sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)))


def span(text: str) -> timedelta:
    return timedelta(seconds=seconds(text))


def usual_seconds(before: int | None, measured: float) -> int:
    """A running estimate of how long something takes. It rises at once, and falls by halves."""
    return math.ceil(max(measured, ((before or 0) + measured) / 2))


def utcnow() -> datetime:
    """The API server's time. For a wait that is kept only in memory, use `monotonic` instead."""
    return CLOCK.now()


def rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
