"""Turns parcels into a bin-packing problem, solves it, and applies the answer to the simulation."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from operator import truediv

from kpssh.planner.masks import indices
from kpssh.planner.packing.problem import Bin, Item, Kind, Problem
from kpssh.planner.packing.search import Search
from kpssh.planner.placing.ordered import Parcel
from kpssh.planner.placing.simulation import Room, Simulation
from kpssh.planner.rules.topology import Tally
from kpssh.planner.state.nodes import Stage

# Prices are rounded to whole multiples of this.
_PRICE_STEP = 1e-7


def _conflicts(parcels: Sequence[Parcel]) -> Iterator[int]:
    feeders: dict[Tally, int] = {}
    avoiders: dict[Tally, int] = {}
    for at, parcel in enumerate(parcels):
        for tally in parcel.feeds:
            feeders[tally] = feeders.get(tally, 0) | 1 << at
        for tally in parcel.avoids:
            avoiders[tally] = avoiders.get(tally, 0) | 1 << at
    for parcel in parcels:
        mask = 0
        for tally in parcel.avoids:
            mask |= feeders.get(tally, 0)
        for tally in parcel.feeds:
            mask |= avoiders.get(tally, 0)
        yield mask


def _accepted(parcels: Sequence[Parcel], useful: int) -> dict[int, int]:
    """For each useful node, the mask of the parcels that may go there."""
    by_nodes: dict[int, int] = {}
    for at, parcel in enumerate(parcels):
        by_nodes[parcel.nodes] = by_nodes.get(parcel.nodes, 0) | 1 << at
    # Most parcels are barred from few nodes or allowed on few, so the shorter list is walked.
    usual = sum(
        items for nodes, items in by_nodes.items() if 2 * (nodes & useful).bit_count() > useful.bit_count()
    )
    accepted = dict.fromkeys(indices(useful), usual)
    for nodes, items in by_nodes.items():
        for index in indices(useful & ~nodes if items & usual else useful & nodes):
            accepted[index] ^= items
    return accepted


class _Stock:
    """Sorts nodes into kinds. Hosts that offer the same choices of node share one stock."""

    def __init__(self, simulation: Simulation, accepted: dict[int, int]) -> None:
        self._simulation = simulation
        state, nodes = simulation.state, simulation.cluster.nodes
        accounts = {account: at for at, account in enumerate(state.balances)}
        self.balances = list(state.balances.values())

        by_host: dict[Hashable, list[int]] = {}
        for index in accepted:
            by_host.setdefault(index if state.running >> index & 1 else nodes[index].name, []).append(index)
        terms = {index: self._terms(index) for index in accepted}
        alike: dict[Hashable, list[list[int]]] = {}
        for choices in by_host.values():
            key = tuple([(state.free[at], accepted[at], terms[at]) for at in choices])
            alike.setdefault(key, []).append(choices)

        tiers = {tier: at for at, tier in enumerate(sorted({each[0] for each in terms.values()}))}
        totals: Counter[tuple[int, ...]] = Counter()
        for tier, price, *_ in terms.values():
            totals[tier] += price
        scales, below = {}, 0
        for tier in tiers:
            scales[tier] = below + 1
            below += totals[tier] * scales[tier]

        self.hosts: dict[Kind, tuple[list[list[int]], int]] = {}
        """For each kind: every host in stock as a list of its nodes, best first, and the kind's index."""
        self.kind_of: dict[int, Kind] = {}
        for hosts in alike.values():
            stock = len(self.balances)
            self.balances.append(len(hosts))
            for choice, index in enumerate(hosts[0]):
                tier, price, drawbacks, charges = terms[index]
                paid = ((stock, 1), *((accounts[account], charge) for account, charge in charges))
                cost = price * scales[tier]
                kind = Kind(
                    state.free[index], accepted[index], tiers[tier], price or 1, cost, drawbacks, paid
                )
                self.hosts[kind] = hosts, choice
                self.kind_of.update({host[choice]: kind for host in hosts})
        self.kinds = sorted(
            self.hosts, key=lambda kind: (kind.tier, self.hosts[kind][0][0][self.hosts[kind][1]])
        )

    def _terms(self, index: int) -> tuple[tuple[int, ...], int, int, tuple[tuple[tuple[str, str], int], ...]]:
        """The tier, price, drawbacks and charges of using a node."""
        node = self._simulation.cluster.nodes[index]
        if node.offer is None or self._simulation.state.running >> index & 1:
            return (min(node.stage, Stage.JOINING),), 0, 0, ()
        if node.stage == Stage.WANTED:
            return (node.stage,), 0, 0, ()
        price = max(1, round(node.offer.price / _PRICE_STEP))
        return (node.stage, *node.tier), price, node.drawbacks, tuple(node.charges.items())

    def take(self, kind: Kind) -> int:
        hosts, choice = self.hosts[kind]
        return hosts.pop(0)[choice]


def pack(simulation: Simulation, parcels: Sequence[Parcel], effort: int) -> int:
    """Places what it can, takes that off each batch's count, and returns the work done."""
    room = Room(simulation)
    homes = {parcel: mask for parcel in parcels if (mask := parcel.nodes & room.holding(parcel.need))}
    if not homes:
        return 0
    useful = 0
    for mask in homes.values():
        useful |= mask
    totals = [
        max(1, sum(each.need[at] * each.count for each in homes)) for at in range(len(simulation.resources))
    ]
    shares = {parcel: mask.bit_count() / useful.bit_count() for parcel, mask in homes.items()}

    def hardness(parcel: Parcel) -> tuple[int, float]:
        size = sum(map(truediv, parcel.need, totals))
        return int(1 / shares[parcel]).bit_length(), size

    parcels = sorted(homes, key=hardness, reverse=True)[::-1]
    items = [
        Item(parcel.need, parcel.count, conflicts, 1 - shares[parcel], bool(parcel.seats))
        for parcel, conflicts in zip(parcels, _conflicts(parcels), strict=True)
    ]
    stock = _Stock(simulation, _accepted(parcels, useful))
    start: dict[int, Bin] = {}
    for at, parcel in enumerate(parcels):
        for index, count in parcel.seats.items():
            start.setdefault(index, Bin(stock.kind_of[index], {})).load[at] = count

    search = Search(Problem(items, stock.kinds, stock.balances))
    for kind, load in search.run(list(start.values()), effort):
        index = stock.take(kind)
        for at, copies in load.items():
            for batch, count in parcels[at].contents:
                simulation.place(batch.group, index, count * copies)
                batch.count -= count * copies
    return search.work
