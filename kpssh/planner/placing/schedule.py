"""Runs a simulation: it follows the last plan's hints, then packs in rounds that relax preferences."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kpssh.api.pod import Pod
from kpssh.planner.masks import indices, mask_of
from kpssh.planner.placing.ordered import Ordering
from kpssh.planner.placing.pack import pack
from kpssh.planner.placing.simulation import PodBatch, Room, Simulation
from kpssh.planner.rules.demand import PodGroup
from kpssh.planner.rules.topology import Rules
from kpssh.planner.state.nodes import Stage

# Search steps: allowed for each pod after the first, the cap for one packing, and the cap for a simulation.
_EFFORT_FOR_A_POD = 600
_EFFORT_FOR_A_PACKING = 30_000
EFFORT = 45_000
# Beyond this many pods the cap shrinks: a step costs more, and a host fewer is a small share of the price.
_MANY_PODS = 2000
_MOST_RETRIES = 4


class _Run:
    def __init__(self, simulation: Simulation, groups: Sequence[PodGroup], effort: int) -> None:
        self._simulation = simulation
        self._groups = groups
        self._effort = effort
        self.seats: dict[str, int] = {}
        """The node of each placed pod, by key."""
        self.waiting: dict[PodGroup, list[Pod]] = {}

    def reset(self) -> None:
        self.seats = {}
        self.waiting = {group: list(group.pods) for group in self._groups}

    def follow(self, hints: Mapping[str, str]) -> None:
        """Puts pods back where the last plan had them, if that host is on its way and still suits them."""
        simulation, cluster = self._simulation, self._simulation.cluster
        coming = simulation.state.running | cluster.stages[Stage.WANTED]
        queue = [(group, pod) for group, pods in self.waiting.items() for pod in pods if pod.key in hints]
        queue.sort(key=lambda each: not each[0].required.rules.balances)
        # The last plan has been launched, so a spread is judged by the nodes that plan has.
        simulation.hopeful = False
        while queue:
            refused = []
            for group, pod in queue:
                nodes = cluster.by_name.get(hints[pod.key], 0) & coming
                level = group.required
                if not nodes & cluster.stages[Stage.SETTLED]:
                    # Affinity and spread depend on the order of placement. The last plan found a valid
                    # order, and the scheduler cannot have chosen another before the node is up.
                    level = level._replace(rules=Rules(level.rules.avoids))
                nodes = nodes and nodes & simulation.allowed(level)
                need = simulation.needs[group]
                index = next((at for at in indices(nodes) if simulation.has_room(need, at)), None)
                if index is not None:
                    simulation.place(group, index)
                    self.seats[pod.key] = index
                elif group.required.rules.joins or group.required.rules.balances:
                    refused.append((group, pod))
            queue = refused if len(refused) < len(queue) else []
        simulation.hopeful = True
        for pods in self.waiting.values():
            pods[:] = [pod for pod in pods if pod.key not in self.seats]

    def _round(self, batches: Sequence[PodBatch]) -> bool:
        """Packs the batches once. Returns whether any pod was placed."""
        simulation = self._simulation
        done = len(simulation.state.placements)
        pods = sum(batch.count for batch in batches)
        cap = _EFFORT_FOR_A_PACKING * _MANY_PODS // max(pods, _MANY_PODS)
        effort = max(0, min(self._effort, cap, _EFFORT_FOR_A_POD * (pods - 1)))
        self._effort -= pack(simulation, Ordering(simulation, batches).parcels(), effort)
        for group, index, count in simulation.state.placements[done:]:
            waiting = self.waiting[group]
            self.seats.update({pod.key: index for pod in waiting[:count]})
            del waiting[:count]
        return len(simulation.state.placements) > done

    def place(self, groups: Sequence[PodGroup]) -> None:
        simulation = self._simulation
        levels = {group: 0 for group in groups if self.waiting[group]}
        while levels:
            # A level that no node could meet is skipped now, so that its pods are packed with the others.
            if choosy := [group for group in levels if len(group.relaxations) > 1]:
                room = Room(simulation)
                for group in choosy:
                    usable = simulation.state.running | simulation.state.spare
                    holding = room.holding(simulation.needs[group]) & usable
                    last = len(group.relaxations) - 1
                    while levels[group] < last and not group.relaxations[levels[group]].nodes & holding:
                        levels[group] += 1
            placed = self._round(
                [PodBatch(each, each.relaxations[at], len(self.waiting[each])) for each, at in levels.items()]
            )
            relaxed = {
                group: min(at + 1, len(group.relaxations) - 1)
                for group, at in levels.items()
                if self.waiting[group]
            }
            dependent = any(each.required.rules.joins or each.required.rules.balances for each in relaxed)
            if not (placed and dependent) and relaxed.items() <= levels.items():
                break
            levels = relaxed
        # No further host can even out a spread, so retry with only the existing nodes counted.
        simulation.hopeful = False
        while spreading := [each for each in groups if self.waiting[each] and each.required.rules.balances]:
            following = [each for each in groups if self.waiting[each] and each.required.rules.joins]
            retried = dict.fromkeys(spreading + following)
            if not self._round([PodBatch(each, each.required, len(self.waiting[each])) for each in retried]):
                break
        simulation.hopeful = True


def schedule(simulation: Simulation, hints: Mapping[str, str], effort: int = EFFORT) -> dict[str, int]:
    """Places pods in the simulation, and returns the node index of each placed pod, by key."""
    groups = simulation.demand.groups
    seats = _seat_pods(simulation, [each for each in groups if not each.is_placeholder], hints, effort)
    if placeholders := [each for each in groups if each.is_placeholder]:
        seats = seats | _seat_placeholders(simulation, placeholders, hints, effort)
    return seats


def _seat_pods(
    simulation: Simulation, groups: Sequence[PodGroup], hints: Mapping[str, str], effort: int
) -> dict[str, int]:
    """Places the pods, and tries again without the hosts that turn out to hold a spread down."""
    start, barred = simulation.checkpoint(), 0
    best = seats = _by_priority(simulation, groups, hints, effort)
    end = simulation.checkpoint()
    for _ in range(_MOST_RETRIES):
        if not (capping := _capping(simulation, groups, seats) & ~barred):
            break
        barred |= capping
        simulation.restore(start)
        simulation.state.spare &= ~barred
        seats = _by_priority(simulation, groups, hints, effort)
        if _missing(groups, seats) < _missing(groups, best):
            best, end = seats, simulation.checkpoint()
    simulation.restore(end)
    return best


def _missing(groups: Sequence[PodGroup], seats: Mapping[str, int]) -> list[int]:
    """The number of pods with no place at each priority, highest first."""
    missing: Counter[int] = Counter()
    for group in groups:
        missing[group.parsed.priority] += sum(pod.key not in seats for pod in group.pods)
    return [missing[priority] for priority in sorted(missing, reverse=True)]


def _capping(simulation: Simulation, groups: Sequence[PodGroup], seats: Mapping[str, int]) -> int:
    """The hosts in the emptiest domains of a spread that keeps pods off nodes with room for them.

    A domain counts only once it has a Node. So the spread is better off without a small host.
    """
    cluster, state, mask = simulation.cluster, simulation.state, 0
    stuck = [each for each in groups if each.required.rules.balances and any(_missing([each], seats))]
    room = Room(simulation) if stuck else None
    for group in stuck:
        roomy = room.holding(simulation.needs[group]) & state.running & group.required.nodes if room else 0
        for tally in (each.tally for each in group.required.rules.balances):
            present = tally.scope & (state.running | ~cluster.launchable)
            lowest = present & ~tally.more_than(tally.least(present))
            if roomy & ~lowest and not lowest & (~cluster.launchable | cluster.sleepers):
                for index in indices(lowest):
                    mask |= tally.domain(index) | cluster.by_name[cluster.nodes[index].name]
    return mask


def _too_small_for_now(simulation: Simulation, run: _Run) -> int:
    """The hosts that would hold a spread down if they joined before its pods are bound to the larger ones."""
    cluster, state, mask = simulation.cluster, simulation.state, 0
    for group, waiting in run.waiting.items():
        if not (
            waiting and group.required.rules.balances and any(pod.key in run.seats for pod in group.pods)
        ):
            continue
        for rule in group.required.rules.balances:
            tally, needs = rule.tally, simulation.needs[group]
            fewest = len(tally.above) - rule.headroom - 1
            unseen = tally.scope & state.spare & ~tally.more_than(0) & ~cluster.sleepers
            while fewest > 1 and unseen:
                domain = tally.domain(unseen.bit_length() - 1)
                room = sum(
                    min(free // need for free, need in zip(state.free[at], needs, strict=True) if need)
                    for at in indices(domain & unseen)
                )
                if room < fewest and not domain & state.running:
                    mask |= domain
                unseen &= ~domain
    return mask


def _seat_placeholders(
    simulation: Simulation, groups: Sequence[PodGroup], hints: Mapping[str, str], effort: int
) -> dict[str, int]:
    """They take the room that is left: first on the nodes that stay in any case, so as to hold few others."""
    cluster, run = simulation.cluster, _Run(simulation, groups, effort)
    running, spare = simulation.state.running, simulation.state.spare
    in_use = cluster.busy | cluster.launchable | mask_of(index for _, index, _ in simulation.state.placements)
    ranks = sorted({group.parsed.priority for group in groups}, reverse=True)
    run.reset()
    for is_first in (True, False):
        simulation.state.running, simulation.state.spare = (
            (running & in_use, 0) if is_first else (running, spare)
        )
        if not is_first:
            run.follow(hints)
        for rank in ranks:
            run.place([group for group in groups if group.parsed.priority == rank])
    return run.seats


def _by_priority(
    simulation: Simulation, groups: Sequence[PodGroup], hints: Mapping[str, str], effort: int
) -> dict[str, int]:
    start = simulation.checkpoint()
    run = _Run(simulation, groups, effort)
    run.reset()
    if hints:
        run.follow(hints)
    hinted = bool(run.seats)
    simulation.state.spare &= ~_too_small_for_now(simulation, run)
    run.place(groups)
    if not any(run.waiting.values()):
        return run.seats

    # Hosts are scarce. If a pod lost its place to a hint or a lower priority, place by priority instead.
    priorities = sorted({group.parsed.priority for group in groups}, reverse=True)
    seats, end = run.seats, simulation.checkpoint()
    least = min(
        (each.parsed.priority for each in groups if len(run.waiting[each]) < len(each.pods)), default=None
    )
    wronged = [
        group
        for group, pods in run.waiting.items()
        if pods and least is not None and (hinted or group.parsed.priority > least)
    ]
    simulation.restore(start)
    room = Room(simulation)
    usable = simulation.state.running | simulation.state.spare
    if any(group.required.nodes & usable & room.holding(simulation.needs[group]) for group in wronged):
        run.reset()
        for priority in priorities:
            run.place([group for group in groups if group.parsed.priority == priority])
        if len(priorities) > 1:
            run.place(groups)  # A pod may have waited for one of lower priority to be near.
        if _missing(groups, run.seats) < _missing(groups, seats):
            return run.seats
    simulation.restore(end)
    return seats
