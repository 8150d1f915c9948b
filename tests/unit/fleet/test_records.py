"""The contents of HostRecords: that they add up, and stay bounded."""

import random
from datetime import timedelta

import pytest

from kpssh.api.errors import KpsshError
from kpssh.api.record import MOST_PACKED, Damaged, pack, unpack
from kpssh.console.reports.prices import checked
from kpssh.console.reports.since import start_of
from kpssh.fleet.history.savings import Saving
from kpssh.fleet.history.states import HostPhase
from kpssh.fleet.history.states_log import ENTRIES, Entry, appended
from kpssh.fleet.history.totals import DAY, DAYS_KEPT, TOTALS, TRUSTED_FOR, Totals, summed
from tests.support.builders import NOW

START = NOW.timestamp()


def stored(content):
    return {"metadata": {"name": "a.totals"}, "spec": {"host": "a", "content": content}}


@pytest.mark.parametrize("seed", range(5))
def test_the_days_add_up_to_the_rates_times_their_durations_and_a_record_stays_bounded(seed):
    rng, now, rate = random.Random(seed), START, Saving()
    totals, watt_hours, cycles = Totals(now), 0, 0
    while now < START + 500 * DAY:
        took, following = (
            rng.uniform(0, 3 * DAY),
            Saving(rng.random() < 0.5, rng.uniform(0, 300), rng.random() < 0.5, 8),
        )
        watt_hours += rate.watts * took / 3600
        cycles += following.asleep and not rate.asleep
        totals.advance(now := now + took, rate := following, vouched=True)
    whole = summed(totals.days.values())
    assert (whole.metered_wh + whole.estimated_wh, whole.cycles) == (pytest.approx(watt_hours), cycles)
    assert max(day[4] for day in totals.days.values()) <= 24.00001
    totals.trim()
    assert len(totals.days) == DAYS_KEPT and len(pack(totals, TOTALS)) < MOST_PACKED / 4
    assert unpack(stored(pack(totals, TOTALS)), TOTALS) == totals


def test_a_rate_that_nobody_renews_lapses_and_a_clock_that_steps_back_counts_nothing_twice():
    totals = Totals(START, Saving(True, 10))
    totals.advance(START + 30 * DAY)
    for hours in (-5, -1):
        totals.advance(START + 30 * DAY + hours * 3600)
    assert summed(totals.days.values()).estimated_wh == pytest.approx(10 * TRUSTED_FOR / 3600)


def test_entries_are_kept_for_30_days_as_room_allows_and_a_repeated_write_adds_none():
    rng, phases = random.Random(1), (HostPhase.IDLE, HostPhase.FAULTY)
    daily = [Entry(START + day * DAY, phases[day % 2], "", "") for day in range(60)]
    kept = appended([], daily, daily[-1].time)
    assert kept == daily[-32:] and appended(kept, daily[-3:], daily[-1].time) == kept
    noisy = [Entry(START + at, phases[at % 2], "", rng.randbytes(700).hex()) for at in range(300)]
    kept = appended([], noisy, START)
    assert kept == noisy[-len(kept) :] and MOST_PACKED / 2 < len(pack(kept, ENTRIES)) <= MOST_PACKED


@pytest.mark.parametrize(
    "content", ["", "!", "bm90IHpsaWI=", pack([], ENTRIES), pack(Totals(START), TOTALS)[:-9]]
)
def test_any_other_content_is_damage(content):
    with pytest.raises(Damaged, match=r"a\.totals"):
        unpack(stored(content), TOTALS)


def test_since_takes_ages_and_dates_and_a_price_is_checked():
    ages = {"90m": 1.5, "2d": 48, "1d12h": 36, "2025-12-31": 24, "2025-12-31T23:00+01:00": 2}
    assert {text: (NOW - start_of(text, NOW)) / timedelta(hours=1) for text in ages} == ages
    assert start_of("99999d", NOW).year == 1970 and checked("0.30", "€").money(2, 1) == 1.6
    for text in ("yesterday", "-1h", "3", "2026-13-01"):
        with pytest.raises(KpsshError, match="--since"):
            start_of(text, NOW)
    for price, currency in (("0,30", "EUR"), ("-1", "EUR"), ("nan", "EUR"), ("1", "=cmd"), ("1", "")):
        with pytest.raises(KpsshError, match="such as"):
            checked(price, currency)
