"""The items and bins of a packing problem, and the sizes and bounds that need no search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

# How many copies of each item, by its index.
Load = dict[int, int]
_BLENDS = (0.5, 0.3, 0.7, 0.1, 0.9, 0.0, 1.0)


@dataclass(slots=True)
class Item:
    need: tuple[int, ...]
    count: int
    conflicts: int
    """A mask of the items that it may not share a bin with. It may include itself."""
    rarity: float
    """From 0, if every bin takes it, towards 1."""
    required: bool


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    """Bins that are all alike."""

    room: tuple[int, ...]
    accepts: int
    """A mask of items."""
    tier: int
    price: int
    """Comparable within a tier."""
    cost: int
    """Comparable across tiers: any bin costs more than all those of lower tiers together."""
    drawbacks: int
    charges: tuple[tuple[int, int], ...]
    """What one bin takes from each account. One of the accounts is the stock of this kind of bin."""


class Bin(NamedTuple):
    kind: Kind
    load: Load


@dataclass(frozen=True)
class Problem:
    items: Sequence[Item]
    """Hardest last."""
    kinds: Sequence[Kind]
    """Best first."""
    balances: Sequence[int]


class Gauge:
    """Measures items and bins by the two scarcest resources, weighted by how much each costs."""

    def __init__(self, problem: Problem) -> None:
        items = problem.items
        self._stock = [
            (kind, min(problem.balances[account] // charge for account, charge in kind.charges))
            for kind in problem.kinds
        ]
        count = sum(item.count for item in items)
        pressure = []
        for at in range(len(items[0].need)):
            demand = sum(item.need[at] * item.count for item in items)
            supply = sum(kind.room[at] * stock for kind, stock in self._stock)
            common = 2 * sum(item.count for item in items if item.need[at]) >= count
            pressure.append((common, demand / max(1, supply), at, max(1, demand)))
        pressure.sort(reverse=True)
        *_, self.first, self._first_total = pressure[0]
        *_, self.second, self._second_total = pressure[min(1, len(pressure) - 1)]
        bounds = {blend: self._fluid_cost(blend) for blend in _BLENDS}
        self._blend = min(0.9, max(0.1, max(bounds, key=bounds.__getitem__)))
        step = math.gcd(*(kind.cost for kind in problem.kinds)) or 1
        self.least_cost = -(-max(bounds.values()) // step) * step
        """No packing of all the items costs less."""

    def size(self, vector: Sequence[int], blend: float | None = None) -> float:
        """The size of an item or a bin, on a scale where all the items together measure 1."""
        blend = self._blend if blend is None else blend
        first, second = vector[self.first] / self._first_total, vector[self.second] / self._second_total
        return blend * min(1.0, first) + (1 - blend) * min(1.0, second)

    def _fluid_cost(self, blend: float) -> int:
        """A lower bound: the cost if items could be split and bins bought in fractions."""
        sized = [(kind, stock, size) for kind, stock in self._stock if (size := self.size(kind.room, blend))]
        sized.sort(key=lambda each: (each[0].tier, each[0].price / each[2]))
        rest, cost = 1 - 1e-9, 0
        for kind, stock, size in sized:
            if size * stock >= rest:
                return cost + kind.cost * int(rest / size * 2**20) // 2**20
            rest -= size * stock
            cost += kind.cost * stock
        return cost
