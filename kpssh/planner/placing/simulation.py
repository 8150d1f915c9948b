"""A simulation's changing state: which pods went where, and the room and limits that remain."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from operator import ge

from kpssh.planner.masks import Ranking, indices
from kpssh.planner.rules.demand import Demand, PodGroup, RelaxationLevel
from kpssh.planner.rules.volumes import ATTACHMENTS
from kpssh.planner.state.launchable_hosts import LAUNCHES, affordable
from kpssh.planner.state.nodes import Account, Stage

# An amount of each of `Simulation.resources`.
Vector = tuple[int, ...]
_UNLIMITED = 2**62


@dataclass(eq=False)
class PodBatch:
    """Some pods of a group that are to be placed at one relaxation level."""

    group: PodGroup
    level: RelaxationLevel
    count: int


@dataclass
class State:
    free: list[Vector]
    running: int
    """Nodes that take pods without a further launch."""
    spare: int
    """Nodes that can still be launched, if the limits allow."""
    balances: dict[Account, int]
    placements: list[tuple[PodGroup, int, int]]
    """The group, the node and how many, in order."""

    def clone(self) -> "State":
        return State(copy(self.free), self.running, self.spare, copy(self.balances), copy(self.placements))


Checkpoint = tuple[State, list[list[int]]]


class Simulation:
    def __init__(self, demand: Demand, usable: int = -1, most_launches: int | None = None) -> None:
        self.demand = demand
        cluster = self.cluster = demand.cluster
        self.resources = sorted({resource for group in demand.groups for resource in group.requests})
        self.needs = {
            group: tuple([group.requests.get(each, 0) for each in self.resources]) for group in demand.groups
        }
        self.hopeful = True
        """Whether a topology spread counts hosts that have not been launched."""
        usable &= ~demand.gone
        balances = dict(cluster.launchable_hosts.balances)
        if most_launches is not None:
            balances[LAUNCHES] = most_launches
        for index in indices(demand.gone):
            for account, charge in cluster.nodes[index].charges.items():
                balances[account] += charge
        free = list(zip(*map(self._free, self.resources), strict=True))
        running = usable & (cluster.stages[Stage.SETTLED] | cluster.stages[Stage.JOINING])
        self.state = State(free, running, usable & cluster.launchable, balances, [])
        self._tallies = demand.topology.tallies

    def _free(self, resource: str) -> list[int]:
        if resource.startswith(ATTACHMENTS):
            limits = (
                self.demand.volumes.attachments_left(at, resource) for at in range(len(self.cluster.nodes))
            )
            return [_UNLIMITED if left is None else max(0, left) for left in limits]
        return [max(0, free.get(resource, 0)) for free in self.cluster.free]

    def checkpoint(self) -> Checkpoint:
        return self.state.clone(), [copy(tally.above) for tally in self._tallies]

    def restore(self, checkpoint: Checkpoint) -> None:
        self.state = checkpoint[0].clone()
        for tally, above in zip(self._tallies, checkpoint[1], strict=True):
            tally.above = copy(above)

    def rule_checks(self, level: RelaxationLevel) -> Iterator[tuple[str, int]]:
        state, cluster = self.state, self.cluster
        present = cluster.everything & ~cluster.launchable | cluster.sleepers
        for index in indices(state.running & cluster.sleepers if level.rules.balances else 0):
            present &= ~cluster.by_name[cluster.nodes[index].name]
        present |= state.running
        return level.rules.checks(present | state.spare if self.hopeful else present, self.hopeful)

    def allowed(self, level: RelaxationLevel) -> int:
        """The nodes that pass every rule now, whatever their room."""
        mask = level.nodes & (self.state.running | self.state.spare)
        for _, passing in self.rule_checks(level) if level.rules else ():
            mask &= passing
        return mask

    def has_room(self, need: Vector, index: int) -> bool:
        state = self.state
        return all(map(ge, state.free[index], need)) and bool(
            state.running >> index & 1 or affordable(self.cluster.nodes[index].charges, state.balances)
        )

    def place(self, group: PodGroup, index: int, count: int = 1) -> None:
        state = self.state
        if not state.running >> index & 1:
            node = self.cluster.nodes[index]
            state.running |= 1 << index
            state.spare &= ~self.cluster.by_name[node.name]
            for account, charge in node.charges.items():
                state.balances[account] -= charge
        pairs = zip(state.free[index], self.needs[group], strict=True)
        state.free[index] = tuple([free - need * count for free, need in pairs])
        state.placements.append((group, index, count))
        for tally in group.feeds:
            for _ in range(count):
                tally.add(index)


class Room:
    """Finds which nodes have room for a pod, in the simulation's state at the time of construction."""

    def __init__(self, simulation: Simulation) -> None:
        state, nodes = simulation.state, simulation.cluster.nodes
        self._rankings = [Ranking(free[at] for free in state.free) for at in range(len(simulation.resources))]
        self.over_limit: dict[Account, int] = {}
        for index in indices(state.spare):
            for account, charge in nodes[index].charges.items():
                if charge > state.balances[account]:
                    self.over_limit[account] = self.over_limit.get(account, 0) | 1 << index

    def lacking(self, need: Sequence[int]) -> list[int]:
        return [ranking.at_most(value - 1) for ranking, value in zip(self._rankings, need, strict=True)]

    def holding(self, need: Sequence[int]) -> int:
        short = 0
        for mask in self.over_limit.values():
            short |= mask
        for ranking, value in zip(self._rankings, need, strict=True):
            short |= ranking.at_most(value - 1)
        return ~short
