"""A host's savings by day, in UTC.

The record holds what has accrued until `since`, and the rate from then on. A reader adds the rest, so the
figures are current with no write, and a new leader goes on from where the last one stopped.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter

from kpssh.fleet.history.savings import Saving
from kpssh.fleet.history.states_log import Moment

DAY, DAYS_KEPT = 86400, 400
WRITE_EVERY = 3600
# With no leader the record is not renewed, and after this long nothing shows that its rate still holds.
TRUSTED_FOR = 2 * WRITE_EVERY
_Figure = Annotated[float, Field(ge=0, le=1e15)]


class Day(NamedTuple):
    metered_wh: _Figure = 0
    estimated_wh: _Figure = 0
    vcpu_hours: _Figure = 0
    cpu_money: _Figure = 0
    hours_asleep: _Figure = 0
    hours_of_unknown_draw: _Figure = 0
    cycles: _Figure = 0


def summed(days: Iterable[tuple[float, ...]]) -> Day:
    return Day(*map(sum, zip(*days, strict=True)))


def day_of(moment: float) -> date:
    return datetime.fromtimestamp(moment, UTC).date()


@dataclass
class Totals:
    since: Moment
    rate: Saving = field(default_factory=Saving)
    # Plain tuples, in the order of `Day`, because 400,000 named ones take seconds to make.
    days: dict[date, tuple[_Figure, _Figure, _Figure, _Figure, _Figure, _Figure, _Figure]] = field(
        default_factory=dict
    )

    def advance(self, until: float, rate: Saving | None = None, *, vouched: bool = False) -> None:
        """Accrues the old rate, for `TRUSTED_FOR` at most unless it is `vouched` for, and sets the new."""
        end = until if vouched else min(until, self.since + TRUSTED_FOR)
        start, old = max(self.since, end - DAYS_KEPT * DAY), self.rate
        while start < end and old != Saving():
            stop = min(end, (start // DAY + 1) * DAY)
            hours, watts = (stop - start) / 3600, old.watts or 0
            figures = (watts * old.metered, watts * (not old.metered), old.cpus, old.cpu_money_per_hour)
            self._add(start, Day(*(each * hours for each in (*figures, old.asleep, old.watts is None))))
            start = stop
        if rate is not None:
            if rate.asleep and not old.asleep:
                self._add(until, Day(cycles=1))
            self.rate = rate
        # After a backward step of the clock, no time is counted twice.
        self.since = max(self.since, until)

    def trim(self) -> None:
        oldest = day_of(max(0, self.since - (DAYS_KEPT - 1) * DAY))
        self.days = {day: figures for day, figures in self.days.items() if day >= oldest}

    def _add(self, moment: float, more: Day) -> None:
        total = summed((self.days.get(day_of(moment), Day()), more))
        self.days[day_of(moment)] = Day(*(round(each, 6) for each in total))


TOTALS = TypeAdapter(Totals)
