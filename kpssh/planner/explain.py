"""Why a pod cannot go on each host."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_

from kpssh.api.pod import Pod
from kpssh.api.values.quantity import format_amount
from kpssh.planner.masks import indices, mask_of
from kpssh.planner.placing.simulation import Room, Simulation
from kpssh.planner.rules.demand import Demand, PodGroup
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.launchable_hosts import IN_USE
from kpssh.planner.state.nodes import Stage
from kpssh.planner.state.snapshot import Snapshot

_MOST_CAUSES, _MOST_VALUES = 8, 4


@dataclass(frozen=True)
class Fit:
    name: str
    """A host, or a Node that is not ours."""
    cause: str | None
    """What rules it out, such as `parked` or `lacks memory`. None if the pod could go there."""
    stage: Stage | None = None
    """How close it is to taking pods. None for a host that cannot be launched."""
    pool: str = ""
    wake: bool = False


class Judge:
    """Explains why pods do not fit, against a finished simulation."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._room = Room(simulation)
        nodes = simulation.cluster.nodes
        self._in_use = mask_of(at for at in indices(simulation.state.running) if nodes[at].capacity)
        self._summaries: dict[tuple[tuple[str, int], ...], str] = {}
        self._largest: dict[str, int] = {}

    def _checks(self, group: PodGroup) -> Iterator[tuple[str, int]]:
        """Each check's cause and the nodes that pass it, with the hardest to fix first."""
        simulation, stages = self._simulation, self._simulation.cluster.stages
        yield "leaving", ~stages[Stage.LEAVING]
        yield "not ready", ~stages[Stage.CLOSED]
        yield from group.checks
        lacking = self._room.lacking(simulation.needs[group])
        for resource, short in zip(simulation.resources, lacking, strict=True):
            yield _lacks(resource), ~short
        yield from simulation.rule_checks(group.required)
        for (owner, resource), over in self._room.over_limit.items():
            yield f"over the {resource} limit of {owner}", ~over

    def _failures(self, group: PodGroup, nodes: int) -> Iterator[tuple[str, int]]:
        """Groups the nodes by the first check that each fails."""
        for cause, passing in self._checks(group):
            if nodes & ~passing:
                yield cause, nodes & ~passing
                nodes &= passing

    def verdicts(self, group: PodGroup) -> list[Fit]:
        """A host that several pools offer is judged in the pool where it comes closest to fitting."""
        cluster = self._simulation.cluster
        found = {name: Fit(name, cause) for name, cause in cluster.launchable_hosts.obstacles.items()}
        passing = cluster.everything
        outcomes: list[tuple[str | None, int]] = []
        for failure in self._failures(group, passing):
            outcomes.append(failure)
            passing &= ~failure[1]
        for cause, nodes in (*outcomes, (None, passing)):
            for index in reversed(list(indices(nodes))):
                node = cluster.nodes[index]
                found[node.name] = Fit(node.name, cause, node.stage, node.pool, node.wake)
        return [found[name] for name in sorted(found)]

    def _in_use_failures(self, group: PodGroup) -> Iterator[tuple[str, int]]:
        """What rules out hosts in use, other than being full. For those, waiting would not help."""
        simulation, nodes = self._simulation, self._in_use
        too_small = (
            (_lacks(resource), ~short) for resource, short in simulation.demand.too_small(group.parsed)
        )
        has_room = ("", ~reduce(or_, self._room.lacking(simulation.needs[group]), 0))
        for cause, passing in (*group.checks, *too_small, has_room, *simulation.rule_checks(group.required)):
            if cause and nodes & ~passing:
                yield cause, nodes & ~passing
            nodes &= passing

    def reason(self, group: PodGroup) -> str:
        failures = (*self._in_use_failures(group), *self._failures(group, self._simulation.state.spare))
        if failures not in self._summaries:
            self._summaries[failures] = self._summary(failures)
        return "; ".join((self._summaries[failures], *self._gaps(group)))

    def _gaps(self, group: PodGroup) -> Iterator[str]:
        """What the pod asks for that no host offers, beside the nearest that one does."""
        cluster = self._simulation.cluster
        if not (own := self._in_use | cluster.launchable):
            return
        requests = dict(group.parsed.footprint.requests)
        for resource, short in self._simulation.demand.too_small(group.parsed):
            if not own & ~short:
                if resource not in self._largest:
                    self._largest[resource] = max(
                        cluster.nodes[at].allocatable.get(resource, 0) for at in indices(own)
                    )
                asked, most = (
                    _amount(resource, each) for each in (requests[resource], self._largest[resource])
                )
                yield f"it requests {asked} of {resource}, and no usable host offers more than {most}"
        for clause in group.parsed.node_selector:
            if not own & cluster.matching((clause,)):
                values = sorted(
                    value for value, mask in cluster.domains(clause.key).items() if value and mask & own
                )
                some = ", ".join(values[:_MOST_VALUES]) + ", …" * (len(values) > _MOST_VALUES)
                yield (
                    f"usable hosts have {clause.key}={some}"
                    if values
                    else f"no usable host has a label {clause.key}"
                )

    def _summary(self, failures: tuple[tuple[str, int], ...]) -> str:
        cluster = self._simulation.cluster
        launchable = cluster.launchable_hosts
        idle = [f"NodePool {name} is unusable: {why}" for name, why in sorted(launchable.idle_pools.items())]
        if not launchable.pools:
            return f"NoNodePool: {'; '.join(idle) or 'no NodePool refers to an SSHNodeClass'}"
        causes = dict(launchable.obstacles)
        for index in indices(self._simulation.state.running & cluster.launchable):
            causes[cluster.nodes[index].name] = IN_USE
        for cause, nodes in failures:
            causes.update({cluster.nodes[index].name: cause for index in indices(nodes)})
        counts = sorted(
            Counter(causes.values()).items(), key=lambda each: (each[0] != IN_USE, -each[1], each[0])
        )
        if rest := sum(count for _, count in counts[_MOST_CAUSES:]):
            counts[_MOST_CAUSES:] = [("ruled out otherwise", rest)]
        parts = [_phrase(count, cause, first=not at) for at, (cause, count) in enumerate(counts)]
        return "; ".join([f"InsufficientCapacity: {', '.join(parts) or 'there is no SSHHost'}", *idle])


def _amount(resource: str, value: int) -> str:
    is_bytes = resource in ("memory", "ephemeral-storage")
    return f"{value / 2**30:.4g}Gi" if is_bytes else format_amount(resource, value)


def _lacks(resource: str) -> str:
    return f"lacks {'pod slots' if resource == 'pods' else resource}"


def _phrase(count: int, cause: str, first: bool) -> str:
    noun = ("host " if count == 1 else "hosts ") if first else ""
    return f"{count} {noun}{cause if count == 1 else cause.replace('lacks ', 'lack ', 1)}"


def explain(snapshot: Snapshot, pod: Pod) -> list[Fit]:
    """Judges every host and node for one unbound pod, by its hard rules, as if no other pod were pending."""
    cluster = Cluster(snapshot)
    barred = {pod.key: cluster.stages[Stage.SETTLED]} if pod.key in snapshot.distrusted else {}
    demand = Demand(cluster, [pod], cluster.stages[Stage.LEAVING], barred)
    if demand.refused:
        names = {*cluster.by_name, *cluster.launchable_hosts.obstacles}
        return [Fit(name, demand.refused[0][1]) for name in sorted(names)]
    simulation = Simulation(demand)
    simulation.hopeful = False
    return Judge(simulation).verdicts(demand.groups[0])
