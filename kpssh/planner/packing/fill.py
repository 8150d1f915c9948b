"""Filling one bin. Nearly all the time of a search is spent here."""

from bisect import bisect_right
from random import Random

from kpssh.planner.masks import Ranking
from kpssh.planner.packing.problem import Gauge, Kind, Load, Problem

# How many of the hardest items that fit are weighed against each other at each step.
_WINDOW = 8
# Those are looked for among this many items first, because a short mask is much quicker to work on.
_NEARBY = 240


class Filler:
    def __init__(self, problem: Problem, gauge: Gauge, random: Random) -> None:
        items = problem.items
        self._random = random.random
        self._uses = [[(at, value) for at, value in enumerate(item.need) if value] for item in items]
        self._conflicts = [item.conflicts for item in items]
        self._axes = gauge.first, gauge.second
        self._per_first = [1 / (item.need[gauge.first] or 1e-9) for item in items]
        self._per_second = [1 / (item.need[gauge.second] or 1e-9) for item in items]
        rankings = [Ranking(item.need[at] for item in items) for at in range(len(items[0].need))]
        self._rankings = [(at, each.levels, each.masks) for at, each in enumerate(rankings)]
        self.values = [(gauge.size(item.need) + 1e-9) * (1 + item.rarity) for item in items]
        """What placing one copy of each item is worth."""
        self.work = 0
        """Steps taken so far."""

    def fill(self, kind: Kind, left: list[int], present: int, noise: float = 0.0) -> tuple[Load, float]:
        """Fills a bin from the items `left`, whose mask is `present`. Returns the load and its worth.

        It starts with the hardest item. Then it keeps taking the item whose shape best matches the
        room that remains, so that no resource runs out long before the other.
        """
        values, per_first, per_second, random = self.values, self._per_first, self._per_second, self._random
        first, second = self._axes
        free = list(kind.room)
        fitting = kind.accepts & present
        load: Load = {}
        worth = 0.0
        opening = not noise or random() < 0.5
        while True:
            self.work += 1
            for at, levels, masks in self._rankings:
                fitting &= masks[bisect_right(levels, free[at])]
            if not fitting:
                return load, worth
            chosen = fitting.bit_length() - 1
            base = chosen - _NEARBY if chosen > _NEARBY else 0
            window = fitting >> base
            if base and window.bit_count() < _WINDOW:
                base, window = 0, fitting
            alone = window == 1 << chosen - base
            if not (opening or alone):
                room_first, room_second = free[first] + 1e-6, free[second] + 1e-6
                best = -1.0
                for _ in range(_WINDOW):
                    item = (bit := window.bit_length() - 1) + base
                    one, other = room_first * per_first[item], room_second * per_second[item]
                    copies = one if one < other else other
                    score = values[item] * (copies if copies >= 2 else 0.5 + copies / 2)
                    if noise:
                        score *= 1 + noise * random()
                    if score > best:
                        best, chosen = score, item
                    window ^= 1 << bit
                    if not window:
                        break

            uses, conflicts = self._uses[chosen], self._conflicts[chosen]
            rest = left[chosen] - load.get(chosen, 0)
            count = 1
            if rest > 1 and not conflicts >> chosen & 1 and (alone or not opening):
                most = min([free[at] // value for at, value in uses])
                count = min(rest, most if alone else most // 3 or 1)
            for at, value in uses:
                free[at] -= value * count
            load[chosen] = load.get(chosen, 0) + count
            worth += values[chosen] * count
            if count == rest:
                fitting ^= 1 << chosen
            if conflicts:
                fitting ^= fitting & conflicts
            opening = False
