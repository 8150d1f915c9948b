"""From a snapshot to a plan: which hosts to join, for which pods."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from kpssh.api.pod import Placeholder, Pod
from kpssh.api.values.quantity import Amounts
from kpssh.planner.explain import Judge
from kpssh.planner.masks import mask_of
from kpssh.planner.placing.schedule import schedule
from kpssh.planner.placing.simulation import Simulation
from kpssh.planner.rules.demand import Demand
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.nodes import Stage
from kpssh.planner.state.offers import Offer
from kpssh.planner.state.parsed_pods import standing
from kpssh.planner.state.pending import pending_pods
from kpssh.planner.state.requests import add
from kpssh.planner.state.snapshot import Snapshot


@dataclass(frozen=True)
class Launch:
    offer: Offer
    pods: list[Pod]
    wake: bool
    """The host is not Available yet."""
    requests: Amounts
    """The requests of the pods, and of the DaemonSets that will run beside them."""


@dataclass(frozen=True)
class Unschedulable:
    pod: Pod
    reason: str


@dataclass(frozen=True)
class Plan:
    launches: list[Launch] = field(default_factory=list)
    placed: dict[str, str] = field(default_factory=dict)
    """Pods that fit on existing or joining nodes: the host's name, or the name of a Node that is not ours."""
    unschedulable: list[Unschedulable] = field(default_factory=list)

    @property
    def price_per_hour(self) -> float:
        return round(sum(launch.offer.price for launch in self.launches), 9)

    @property
    def hints(self) -> dict[str, str]:
        """Where each pod was put, to pass on as the next snapshot's `hints`."""
        return self.placed | {pod.key: each.offer.host.name for each in self.launches for pod in each.pods}

    @cached_property
    def by_host(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for pod, host in self.hints.items():
            found.setdefault(host, []).append(pod)
        return found


def _launch(cluster: Cluster, index: int, pods: list[Pod]) -> Launch:
    node = cluster.nodes[index]
    assert node.offer
    requests: Amounts = {}
    for pod in (*pods, *(daemon for daemon, due in cluster.daemons if due >> index & 1)):
        add(requests, standing(pod).footprint.requests)
    # A DaemonSet may ask for what this host lacks. Its pod stays pending, and the claim must not wait for it.
    requests = {
        key: min(value, most) for key, value in requests.items() if (most := node.allocatable.get(key))
    }
    return Launch(node.offer, pods, node.wake, requests)


def read_plan(simulation: Simulation, seats: Mapping[str, int]) -> Plan:
    cluster = simulation.cluster
    launched: dict[int, list[Pod]] = {}
    placed = {}
    unschedulable = [Unschedulable(pod, reason) for pod, reason in simulation.demand.refused]
    judge = None
    for group in simulation.demand.groups:
        reason = None
        for pod in group.pods:
            index = seats.get(pod.key)
            if index is None:
                judge = judge or Judge(simulation)
                reason = reason or judge.reason(group)
                unschedulable.append(Unschedulable(pod, reason))
            elif cluster.nodes[index].offer:
                launched.setdefault(index, []).append(pod)
            else:
                placed[pod.key] = cluster.nodes[index].name
    launches = [_launch(cluster, index, launched[index]) for index in sorted(launched)]
    return Plan(launches, placed, unschedulable)


def _not_for_jobs(cluster: Cluster) -> int:
    """The nodes that would have to join, or to stay, although their class has no `wakeAhead`."""
    eager = {each.name for each in cluster.snapshot.classes if each.spec.wake_ahead}
    classes = (
        node.offer.node_class.name if node.offer else node.claim and node.claim.class_name
        for node in cluster.nodes
    )
    return mask_of(index for index, name in enumerate(classes) if name not in eager) & ~cluster.busy


@contextmanager
def _no_collections() -> Iterator[None]:
    """Pauses garbage collection: a plan makes few cycles, and each collection would walk every cache."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_no_collections()
def plan(snapshot: Snapshot, placeholders: Sequence[Placeholder] = ()) -> Plan:
    pods = [*pending_pods(snapshot), *placeholders]
    if not pods:
        return Plan()
    cluster = Cluster(replace(snapshot, pods=[*snapshot.pods, *placeholders]) if placeholders else snapshot)
    barred = dict.fromkeys(snapshot.distrusted, cluster.stages[Stage.SETTLED])
    if jobs := [each.key for each in placeholders if each.due]:
        barred |= dict.fromkeys(jobs, _not_for_jobs(cluster))
    simulation = Simulation(Demand(cluster, pods, cluster.stages[Stage.LEAVING], barred))
    return read_plan(simulation, schedule(simulation, snapshot.hints))
