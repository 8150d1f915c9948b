"""Places pods whose rules depend on where other pending pods go, such as a spread over zones.

They are placed one at a time, as the scheduler would place them, which fixes each pod's topology domain.
A pod can move freely within its domain, so the result is a list of parcels that the packer may rearrange.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from kpssh.planner.masks import indices, lowest
from kpssh.planner.placing.followers import Followers
from kpssh.planner.placing.simulation import PodBatch, Simulation, Vector
from kpssh.planner.rules.demand import PodGroup
from kpssh.planner.rules.topology import Rules, Tally


@dataclass(eq=False)
class Parcel:
    """What the packer moves as one: a pod, or the pods that must share a host."""

    contents: tuple[tuple[PodBatch, int], ...]
    need: Vector
    nodes: int
    avoids: frozenset[Tally]
    """The parcel may not share a host with a parcel that feeds one of these tallies."""
    feeds: frozenset[Tally]
    count: int = 0
    seats: dict[int, int] = field(default_factory=dict)
    """The nodes where copies are known to fit. Other pods rely on those copies, so all must be placed."""


def _host_avoids(batch: PodBatch) -> Iterator[Tally]:
    """Rules that only keep pods on different hosts. They hold in any order, so the packer applies them."""
    rules = batch.level.rules
    yield from (each.tally for each in rules.avoids if each.tally.local)
    yield from (each.tally for each in rules.balances if each.tally.local and each.headroom == 0)


def _order_matters(batch: PodBatch, hopeful: bool) -> Iterator[Tally]:
    rules = batch.level.rules
    yield from (each.tally for each in rules.avoids if not each.tally.local)
    yield from (tally for each in rules.joins for tally in each.tallies)
    yield from (
        each.tally for each in rules.balances if not (each.tally.local and each.headroom == 0 and hopeful)
    )


def _total(simulation: Simulation, contents: Iterable[tuple[PodBatch, int]]) -> Vector:
    needs = [[value * count for value in simulation.needs[batch.group]] for batch, count in contents]
    return tuple(map(sum, zip(*needs, strict=True)))


class Ordering:
    def __init__(self, simulation: Simulation, batches: Sequence[PodBatch]) -> None:
        self._simulation = simulation
        self._batches = batches
        fed = {tally for batch in batches for tally in batch.group.feeds}
        ruled = [batch for batch in batches if batch.level.rules or batch.group.feeds]
        read = {batch: set(_order_matters(batch, simulation.hopeful)) & fed for batch in ruled}
        contested = set().union(*read.values())
        self._ties = {
            batch: ties
            for batch in ruled
            if (ties := read[batch] | contested.intersection(batch.group.feeds))
        }
        self._party = self._parties()

    def _parties(self) -> dict[PodBatch, list[PodBatch]]:
        """Groups the batches that a per-host rule ties together. Such a group is a party."""
        party = {batch: [batch] for batch in self._ties}
        first: dict[Tally, PodBatch] = {}
        for batch, ties in self._ties.items():
            for tally in ties:
                if tally.local and (other := party[first.setdefault(tally, batch)]) is not party[batch]:
                    joining = party[batch]
                    other += joining
                    party.update(dict.fromkeys(joining, other))
        position = {batch: at for at, batch in enumerate(self._batches)}
        for each in {id(each): each for each in party.values()}.values():
            each.sort(key=position.__getitem__)
        return party

    def _host_bound(self, batch: PodBatch) -> bool:
        return any(tally.local for tally in self._ties[batch])

    def _queue(self) -> list[PodBatch]:
        """One entry per pod, largest first. Pods that share hosts take turns, so that each finds room."""
        queue: list[PodBatch] = []
        leaders = [batch for batch, party in self._party.items() if party[0] is batch]
        leaders.sort(
            key=lambda each: (each.level.nodes.bit_count(), [-n for n in self._simulation.needs[each.group]])
        )
        for leader in leaders:
            turns = [(n / batch.count, batch) for batch in self._party[leader] for n in range(batch.count)]
            turns.sort(key=lambda turn: (turn[0], bool(turn[1].level.rules.joins)))
            queue += [batch for _, batch in turns]
        return queue

    def _roomiest(self, batch: PodBatch, launchable: int, placed: Counter[PodBatch]) -> int:
        """The best-tier host that holds most of the party. The packer may later swap it for a smaller one."""
        simulation, nodes = self._simulation, self._simulation.cluster.nodes
        rest = _total(simulation, ((each, each.count - placed[each]) for each in self._party[batch]))
        best, best_share = lowest(launchable), 0.0
        for index in indices(launchable):
            node = nodes[index]
            if best_share >= 1 or (node.stage, node.tier) != (nodes[best].stage, nodes[best].tier):
                break
            if simulation.has_room(simulation.needs[batch.group], index):
                room = simulation.state.free[index]
                share = min(free / need for free, need in zip(room, rest, strict=True) if need)
                if share > best_share:
                    best, best_share = index, share
        return best

    def _seedbeds(self, batch: PodBatch, allowed: int) -> int:
        """The roomiest domains in `allowed`: the first pod with self-affinity picks the domain for all."""
        simulation = self._simulation
        need = simulation.needs[batch.group]
        most = batch.count if set(_host_avoids(batch)).isdisjoint(batch.group.feeds) else 1
        for tally in (tally for join in batch.level.rules.joins if join.seeding for tally in join.tallies):
            holds: dict[int, dict[str, int]] = {}
            for index in indices(allowed):
                if simulation.has_room(need, index):
                    room, name = simulation.state.free[index], simulation.cluster.nodes[index].name
                    copies = min(free // each for free, each in zip(room, need, strict=True) if each)
                    holds.setdefault(tally.domain(index), {})[name] = min(most, copies)
            totals = {domain: min(batch.count, sum(hosts.values())) for domain, hosts in holds.items()}
            best = max(totals.values(), default=0)
            allowed &= sum(domain for domain, total in totals.items() if total == best)
        return allowed

    def _place_in_turn(self, followers: Followers) -> Counter[tuple[PodBatch, int]]:
        simulation, state = self._simulation, self._simulation.state
        seats: Counter[tuple[PodBatch, int]] = Counter()
        placed: Counter[PodBatch] = Counter()
        full = dict.fromkeys(self._ties, 0)
        queue = self._queue()
        while queue:
            waiting = []
            for batch in queue:
                need, allowed = simulation.needs[batch.group], simulation.allowed(batch.level) & ~full[batch]
                if batch.level.rules.joins:
                    allowed = self._seedbeds(batch, allowed)
                while allowed:
                    index = lowest(allowed & state.running or allowed)
                    if simulation.has_room(need, index):
                        break
                    full[batch] |= 1 << index
                    allowed ^= 1 << index
                if not allowed:
                    waiting.append(batch)
                    continue
                if not allowed & state.running and self._host_bound(batch):
                    index = self._roomiest(batch, allowed, placed)
                index = followers.best_node(batch, index, allowed, placed)
                simulation.place(batch.group, index)
                seats[batch, index] += 1
                placed[batch] += 1
            queue = waiting if len(waiting) < len(queue) else []
        return seats

    def _fixed_nodes(self, batch: PodBatch) -> int:
        """The nodes that pass those of the batch's rules that no pending pod affects."""
        if not (ties := self._ties.get(batch)):
            return self._simulation.allowed(batch.level)
        rules = batch.level.rules
        rules = Rules(
            rules.avoids,
            tuple(each for each in rules.joins if ties.isdisjoint(each.tallies)),
            tuple(each for each in rules.balances if each.tally not in ties),
        )
        return self._simulation.allowed(batch.level._replace(rules=rules))

    def _like(self, index: int, ties: Iterable[Tally]) -> int:
        """The nodes that are equivalent to this one for the tallies in `ties`."""
        mask = -1
        for tally in ties:
            mask &= tally.scope if tally.scope >> index & 1 else ~tally.scope
            if tally.local and not tally.more_than(0) >> index & 1 and self._simulation.hopeful:
                mask &= tally.keyed & ~tally.more_than(0) | 1 << index
            else:
                mask &= tally.domain(index)
        return mask

    def _parcel(self, contents: tuple[tuple[PodBatch, int], ...], nodes: int, ties: set[Tally]) -> Parcel:
        apart = {tally for tally in ties if tally.local}
        groups: list[PodGroup] = [batch.group for batch, _ in contents]
        return Parcel(
            contents,
            _total(self._simulation, contents),
            nodes,
            frozenset(apart.union(*(_host_avoids(batch) for batch, _ in contents))),
            frozenset(apart.union(*(group.feeds for group in groups))),
        )

    def _loose(self, batch: PodBatch, nodes: int) -> Parcel:
        """A batch that no rule ties to another. Each of its pods moves alone."""
        avoids = frozenset(_host_avoids(batch) if batch.level.rules else ())
        need, feeds = self._simulation.needs[batch.group], frozenset(batch.group.feeds)
        return Parcel(((batch, 1),), need, nodes, avoids, feeds, batch.count)

    def parcels(self) -> list[Parcel]:
        """Turns the batches into parcels, and leaves the simulation unchanged."""
        fixed = {batch: self._fixed_nodes(batch) for batch in self._batches}
        parcels = [self._loose(batch, fixed[batch]) for batch in self._batches if batch not in self._ties]
        if not self._ties:
            return parcels
        before = self._simulation.checkpoint()
        seats = self._place_in_turn(Followers(self._simulation, list(self._ties), fixed))
        self._simulation.restore(before)

        bundles: dict[tuple[PodBatch, int], list[tuple[PodBatch, int]]] = {}
        for (batch, index), count in seats.items():
            bundles.setdefault((self._party[batch][0], index), []).append((batch, count))
        found: dict[tuple[tuple[tuple[PodBatch, int], ...], int], Parcel] = {}
        for (leader, index), bundle in bundles.items():
            contents, copies = (
                (tuple(bundle), 1) if self._host_bound(leader) else (((leader, 1),), bundle[0][1])
            )
            ties = set().union(*(self._ties[batch] for batch, _ in contents))
            nodes = self._like(index, ties)
            for batch, _ in contents:
                nodes &= fixed[batch]
            if (contents, nodes) not in found:
                found[contents, nodes] = self._parcel(contents, nodes, ties)
            parcel = found[contents, nodes]
            parcel.count += copies
            parcel.seats[index] = parcel.seats.get(index, 0) + copies
        return [*parcels, *found.values()]
