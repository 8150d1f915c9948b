"""Windows of time that open on a cron schedule.

APScheduler walks the calendar, but its crontab reader is not cron: it counts weekdays from Monday and
ANDs them with the day of the month. So the fields are expanded here, and it is given plain lists.

It walks wall-clock time, which is then placed in the zone as Vixie cron does. When clocks go forward, a
fixed time that was skipped fires at the jump. When they go back, it fires once. A schedule with `*` for
its minute or hour just follows the clock.
"""

import calendar
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_PART = re.compile(r"(?:[*?]|([0-9a-z]{1,9})(?:-([0-9a-z]{1,9}))?)(?:/([0-9]{1,9}))?")
_MINUTE = timedelta(minutes=1)
_LONGEST_CHAIN = 200


@dataclass(frozen=True)
class _Field:
    name: str
    low: int
    high: int
    words: tuple[str, ...] = ()

    def expand(self, text: str) -> list[int]:
        return sorted({value for part in text.split(",") for value in self._range(part)})

    def _range(self, part: str) -> range:
        match = _PART.fullmatch(part)
        if not match:
            raise ValueError(f"the {self.name} {part!r} is not a value, a range or a step")
        start, end, step = match.groups()
        first = self._value(start) if start else self.low
        last = self._value(end) if end else first if start and not step else self.high
        if end == "sun" and first > 0:
            last = 7
        if first > last:
            raise ValueError(f"the {self.name} range {part!r} runs backwards; write it as two ranges")
        if step and int(step) == 0:
            raise ValueError(f"the {self.name} {part!r} has a step of zero")
        return range(first, last + 1, int(step or 1))

    def _value(self, word: str) -> int:
        if word in self.words:
            return self.low + self.words.index(word)
        if not (word.isdigit() and self.low <= int(word) <= self.high):
            raise ValueError(f"the {self.name} {word!r} is not between {self.low} and {self.high}")
        return int(word)


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, _MONTHS),
    _Field("weekday", 0, 7, _WEEKDAYS),
)


@dataclass(frozen=True)
class _Schedule:
    trigger: Any
    fixed_time: bool
    zone: ZoneInfo

    def after(self, moment: datetime) -> datetime | None:
        """The first firing later than `moment`."""
        # If clocks are about to go back, wall times that have passed will come again.
        offset = min(self._offset(moment), self._offset(moment + timedelta(days=1)))
        wall = moment.astimezone(UTC) + offset
        found: list[datetime] = []
        while wall := self.trigger.get_next_fire_time(None, wall):
            instants = self._instants(wall)
            found += [instant for instant in instants if instant > moment]
            if instants and instants[0] > moment:
                break
            wall += _MINUTE
        return min(found, default=None)

    def _offset(self, moment: datetime) -> timedelta:
        return moment.astimezone(self.zone).utcoffset() or timedelta()

    def _instants(self, wall: datetime) -> list[datetime]:
        first, second = (wall.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        if first <= second:
            return [first] if self.fixed_time else [first, second]
        # The clocks skipped this wall time. The jump lies between `second` and `first`.
        while self._offset(second) != self._offset(first):
            second += _MINUTE
        return [second] if self.fixed_time else []


def _is_wildcard(text: str) -> bool:
    """`*/2` is no wildcard: Karpenter and CronJobs treat it as restricting the days."""
    return any(re.fullmatch(r"[*?](/0*1)?", part) for part in text.split(","))


def _trigger(fields: list[str]) -> Any:
    # Most processes never meet a schedule, and need not pay for the import.
    from apscheduler.triggers.combining import OrTrigger
    from apscheduler.triggers.cron import CronTrigger

    minutes, hours, days, months, weekdays = (f.expand(text) for f, text in zip(_FIELDS, fields, strict=True))
    by_day = {"day": days}
    by_weekday = {"day_of_week": sorted({(weekday - 1) % 7 for weekday in weekdays})}
    either = not (_is_wildcard(fields[2]) or _is_wildcard(fields[4]))
    choices = [by_day, by_weekday] if either else [by_day | by_weekday]
    if days[0] > max(calendar.monthrange(2000, month)[1] for month in months):
        if not either:
            raise ValueError(f"it never fires, because none of its months has a day {days[0]}")
        choices = [by_weekday]
    lists = ({"minute": minutes, "hour": hours, "month": months} | choice for choice in choices)
    texts = ({name: ",".join(map(str, values)) for name, values in each.items()} for each in lists)
    return OrTrigger([CronTrigger(second=0, timezone=UTC, **each) for each in texts])


@lru_cache(maxsize=512)
def _parse(schedule: str, zone: str) -> _Schedule:
    try:
        place = ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{zone!r} is not an IANA time zone, such as UTC or Europe/Berlin") from None
    text = schedule.strip().lower()
    fields = _MACROS.get(text, text).split()
    try:
        if len(fields) != len(_FIELDS):
            raise ValueError("it needs five fields (minute, hour, day, month, weekday), or @daily or its kin")
        return _Schedule(_trigger(fields), "*" not in (fields[0][0], fields[1][0]), place)
    except ValueError as error:
        raise ValueError(f"{schedule!r} is not a cron schedule: {error}") from None


def next_firing(schedule: str, moment: datetime, zone: str = "UTC") -> datetime | None:
    """The first firing later than `moment`. A ValueError names what is wrong."""
    return _parse(schedule, zone).after(moment.astimezone(UTC))


def is_open(schedule: str, duration: timedelta, now: datetime, zone: str = "UTC") -> bool:
    """Whether a firing lies in (now - duration, now]. A ValueError names what is wrong."""
    firing = next_firing(schedule, now.astimezone(UTC) - duration, zone)
    return firing is not None and firing <= now


def next_change(schedule: str, duration: timedelta, now: datetime, zone: str = "UTC") -> datetime | None:
    """When `is_open` next changes, or None if it never does.

    Windows may overlap without end. After a long chain of them the answer is only a time to ask again.
    """
    parsed = _parse(schedule, zone)
    firing = parsed.after(now.astimezone(UTC) - duration)
    if firing is None or not duration:
        return None
    if firing > now:
        return firing
    for _ in range(_LONGEST_CHAIN):
        following = parsed.after(firing)
        if following is None or following > firing + duration:
            break
        firing = following
    return firing + duration
