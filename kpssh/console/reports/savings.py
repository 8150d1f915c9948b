"""`kpssh savings`: the hosts' daily totals, summed by host and by day."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, datetime

from kpssh.api.base import Json
from kpssh.api.record import Damaged, unpack
from kpssh.console.reports.prices import HOW_TO_SET, Prices
from kpssh.console.words import natural, some
from kpssh.fleet.history.totals import TOTALS, Day, day_of, summed

Days = dict[date, tuple[float, ...]]


def figures(day: Day, prices: Prices) -> Json:
    kwh = (day.metered_wh + day.estimated_wh) / 1000
    money = prices.money(kwh, day.cpu_money)
    return {
        "kWh": round(kwh, 9),
        "meteredKWh": round(day.metered_wh / 1000, 9),
        "estimatedKWh": round(day.estimated_wh / 1000, 9),
        "vCPUHours": round(day.vcpu_hours, 6),
        "money": money and round(money, 9),
        "hoursAsleep": round(day.hours_asleep, 6),
        "hoursOfUnknownDraw": round(day.hours_of_unknown_draw, 6),
        "powerCycles": round(day.cycles),
    }


class Report:
    def __init__(self, records: Iterable[Json], start: datetime, now: datetime, prices: Prices) -> None:
        self._prices, self._first = prices, day_of(max(0, start.timestamp()))
        self._warnings = [prices.fault] if prices.fault else []
        hosts: dict[str, Days] = {}
        for raw in records:
            try:
                totals = unpack(raw, TOTALS)
            except Damaged as error:
                self._warnings.append(f"{error}, and is left out")
                continue
            totals.advance(now.timestamp())
            hosts[raw["spec"]["host"]] = {
                day: each for day, each in totals.days.items() if day >= self._first
            }
        self._hosts = {name: hosts[name] for name in sorted(hosts, key=natural)}

    def columns(self) -> list[str]:
        return ["date", "host", *figures(Day(), self._prices), "currency"]

    def rows(self) -> Iterator[Json]:
        """One for each host and day."""
        for host, days in self._hosts.items():
            for day in sorted(days):
                own = figures(Day(*days[day]), self._prices)
                yield {"date": day.isoformat(), "host": host, **own, "currency": self._prices.currency}

    def as_json(self) -> Json:
        by_day = defaultdict(list)
        for days in self._hosts.values():
            for day, each in days.items():
                by_day[day].append(each)
        by_host = {name: summed(days.values()) for name, days in self._hosts.items()}
        total, prices, warnings = summed(by_host.values()), self._prices, list(self._warnings)
        if unknown := [name for name, each in by_host.items() if each.hours_of_unknown_draw]:
            warnings.append(
                f"no draw is known for some of the sleep of {some(unknown)}, so that counts as no energy; "
                "`kpssh host add NAME --idle-watts WATTS` declares it"
            )
        if prices.per_kwh is None and total.hours_asleep:
            warnings.append(f"energy has no price; {HOW_TO_SET}")
        return {
            "since": min(by_day).isoformat() if by_day else None,
            **figures(total, prices),
            "currency": prices.currency,
            "pricePerKWh": prices.per_kwh,
            "hosts": [{"name": name, **figures(each, prices)} for name, each in by_host.items()],
            "days": [
                {"date": day.isoformat(), **figures(summed(by_day[day]), prices)} for day in sorted(by_day)
            ],
            "warnings": warnings,
        }
