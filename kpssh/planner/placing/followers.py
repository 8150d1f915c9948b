"""Looks ahead for a pod that others must be near, so that it goes where they fit as well."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import sub
from typing import NamedTuple

from kpssh.planner.masks import indices
from kpssh.planner.placing.simulation import PodBatch, Simulation
from kpssh.planner.rules.topology import Tally

# How many nodes one round may weigh for followers. Past that, pods are placed with no thought for them.
_EFFORT = 100_000


class _Follower(NamedTuple):
    batch: PodBatch
    chain: tuple[tuple[Tally, ...], ...]
    """The tallies of each affinity between the leader and it."""


class Followers:
    def __init__(
        self, simulation: Simulation, batches: Sequence[PodBatch], homes: Mapping[PodBatch, int]
    ) -> None:
        """`homes` are the nodes that each batch may use, wherever the pending pods go."""
        self._simulation, self._homes, self._effort = simulation, homes, _EFFORT
        self._joiners: dict[Tally, list[PodBatch]] = {}
        self._found: dict[PodBatch, list[_Follower]] = {}
        for batch in batches:
            for tally in (tally for join in batch.level.rules.joins for tally in join.tallies):
                self._joiners.setdefault(tally, []).append(batch)

    def _of(self, leader: PodBatch) -> list[_Follower]:
        """Those that follow it, directly or through others."""
        if leader not in self._found:
            found, seen = [_Follower(leader, ())], {leader}
            for ahead, chain in found:
                for batch in (each for tally in ahead.group.feeds for each in self._joiners.get(tally, ())):
                    if batch not in seen:
                        seen.add(batch)
                        link = tuple(
                            each for each in ahead.group.feeds if batch in self._joiners.get(each, ())
                        )
                        found.append(_Follower(batch, (*chain, link)))
            self._found[leader] = found[1:]
        return self._found[leader]

    def best_node(self, leader: PodBatch, usual: int, allowed: int, placed: Counter[PodBatch]) -> int:
        """`usual`, unless another of the `allowed` nodes leaves room for more of the leader's followers."""
        simulation = self._simulation
        # On a node that exists, the scheduler places the leader at once, whoever is to follow.
        if not (self._joiners and simulation.cluster.launchable >> usual & 1):
            return usual
        left = leader.count - placed[leader]
        shares = {
            each: math.ceil((each.batch.count - placed[each.batch]) / left) for each in self._of(leader)
        }
        best, most, wanted = usual, -1, sum(shares.values())
        for index in (usual, *indices(allowed if wanted else 0)):
            if most == wanted or self._effort <= 0:
                break
            has_room = simulation.has_room(simulation.needs[leader.group], index)
            if has_room and (count := self._seated(leader, index, shares.items())) > most:
                best, most = index, count
        return best

    def _seated(self, leader: PodBatch, seat: int, shares: Iterable[tuple[_Follower, int]]) -> int:
        """How many followers would fit, first come first served, with the leader on that node."""
        simulation, state = self._simulation, self._simulation.state
        nodes = simulation.cluster.nodes
        free = {nodes[seat].name: tuple(map(sub, state.free[seat], simulation.needs[leader.group]))}
        total = 0
        for (batch, chain), wanted in shares:
            near, need, left = 0, simulation.needs[batch.group], wanted
            for link in chain:
                near |= _domain(link, seat)
            avoided = {each.tally for each in batch.level.rules.avoids if each.tally.local}
            if not avoided.isdisjoint(leader.group.feeds):
                near &= ~simulation.cluster.by_name[nodes[seat].name]
            for index in indices(near & self._homes[batch] & (state.running | state.spare)):
                if not left:
                    break
                self._effort -= 1
                room = free.get(nodes[index].name, state.free[index])
                copies = min(left, *(have // each for have, each in zip(room, need, strict=True) if each))
                if copies > 0 and simulation.has_room(need, index):
                    copies = copies if avoided.isdisjoint(batch.group.feeds) else 1
                    free[nodes[index].name] = tuple(
                        have - each * copies for have, each in zip(room, need, strict=True)
                    )
                    left -= copies
            total += wanted - left
        self._effort -= 1
        return total


def _domain(tallies: Iterable[Tally], index: int) -> int:
    mask = -1
    for tally in tallies:
        mask &= tally.domain(index) & tally.keyed
    return mask
