"""Accounts for real usage. The scheduler looks only at requests, and many pods use far more than that."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.pod import Pod
from kpssh.api.values.quantity import Amounts, amounts, quantities
from kpssh.planner.disruption.moving import requests_nothing
from kpssh.planner.masks import indices
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.nodes import PlannedNode, Stage
from kpssh.planner.state.parsed_pods import parse_pod, standing
from kpssh.planner.state.requests import add
from kpssh.planner.state.snapshot import Snapshot
from kpssh.planner.state.usage import Use, last_pressure

# Moving pods fills a node to this much of its capacity at most, and stays this far below `relieveAbove`.
FILL, GAP = 0.8, 0.15
PRESSURE_LASTS = timedelta(hours=1)
# A pod older than this that has no usage figure is taken not to be running.
_NEW = timedelta(minutes=5)
# Usage is rounded up to these steps, so that replicas still look alike to the planner.
_STEPS = {"cpu": 10, "memory": 2**24}


def fill(snapshot: Snapshot, margin: bool = True) -> dict[str, float]:
    """For each resource, the share of a node's capacity that moving pods may fill."""
    if not margin:
        return dict.fromkeys(_STEPS, 1.0)
    rules = [each.spec.relieve_above.thresholds for each in snapshot.classes if each.spec.relieve_above]
    return {key: min([FILL, *(rule[key] - GAP for rule in rules if key in rule)]) for key in _STEPS}


def _excess(pod: Pod, snapshot: Snapshot, assumed: Amounts, most: Mapping[str, float]) -> Amounts:
    """How much more than its requests a pod counts for."""
    asked, peak = dict(standing(pod).footprint.requests), snapshot.usage.pods.get(pod.key)
    found = {}
    for key, step in _STEPS.items():
        weight = 0 if key in asked or snapshot.usage.knows(pod) else assumed.get(key, 0)
        if peak and peak.of(key) / most[key] > asked.get(key, 0):
            weight = max(weight, math.ceil(peak.of(key) / most[key] / step) * step)
        if weight > asked.get(key, 0):
            found[key] = weight - asked.get(key, 0)
    return found


def _heavier(pod: Pod, excess: Amounts) -> Pod:
    add(excess, amounts(pod.spec.overhead or {}).items())
    return pod.but(spec=pod.spec.but(overhead=quantities(excess)))


def _smaller(node: Node, peak: Use, counted: Amounts, most: Mapping[str, float]) -> Node:
    """The Node, with its allocatable reduced by what runs on the machine outside pods."""
    capacity, allocatable = amounts(node.status.capacity), amounts(node.status.allocatable)
    for key in _STEPS.keys() & capacity.keys() & allocatable.keys():
        free = capacity[key] - math.ceil(peak.of(key) / most[key])
        allocatable[key] = max(0, min(allocatable[key], free + counted.get(key, 0)))
    return node.but(status=node.status.but(allocatable=quantities(allocatable)))


def weighed(snapshot: Snapshot, margin: bool = True) -> Snapshot:
    """The snapshot with each running pod's requests raised to its peak usage plus the margin."""
    assumed = {each.name: amounts(each.spec.assumed_requests) for each in snapshot.classes}
    usage, most = snapshot.usage, fill(snapshot, margin)
    if not (usage.pods or usage.nodes or any(assumed.values())):
        return snapshot
    # A Node with no class assumes the largest requests, so that moving a pod there never makes it lighter.
    largest = {key: max((each.get(key, 0) for each in assumed.values()), default=0) for key in _STEPS}
    guesses = {
        node.name: assumed.get(node.labels.get(names.NODE_CLASS, ""), largest) for node in snapshot.nodes
    }
    pods, counted = [], dict[str, Amounts]()
    for pod in snapshot.pods:
        name = pod.spec.node_name
        excess = name in guesses and _excess(pod, snapshot, guesses[name], most)
        pods.append(_heavier(pod, excess) if excess else pod)
        add(counted.setdefault(name, {}), standing(pods[-1]).footprint.requests)
    nodes = [
        _smaller(node, peak, counted.get(node.name, {}), most)
        if (peak := usage.nodes.get(node.name))
        else node
        for node in snapshot.nodes
    ]
    return replace(snapshot, pods=pods, nodes=nodes)


def pressure_times(snapshot: Snapshot) -> Iterator[tuple[SSHHost | Node, datetime]]:
    for host in snapshot.hosts:
        if host.status.last_pressure_time:
            yield host, host.status.last_pressure_time
    for node in snapshot.nodes:
        moments = last_pressure(node, snapshot.now), snapshot.usage.pressure.get(node.name)
        for moment in filter(None, moments):
            yield node, moment


def lately_pressured(cluster: Cluster) -> set[str]:
    """The names of the nodes whose Node or host is under pressure, or was within the last hour."""
    snapshot = cluster.snapshot
    recent = [each for each, moment in pressure_times(snapshot) if snapshot.now - moment < PRESSURE_LASTS]
    node_names = {each.name for each in recent if isinstance(each, Node)}
    hosts = {each.name for each in recent if isinstance(each, SSHHost)}
    return hosts | {node.name for node in cluster.nodes if node.existing and node.existing.name in node_names}


class Landings:
    """Checks every node that the scheduler might pick for an evicted pod, since kpssh cannot choose one."""

    def __init__(self, cluster: Cluster, margin: bool = True) -> None:
        """`cluster` must count pods by their requests, as the scheduler does."""
        self._cluster = cluster
        self._usage = cluster.snapshot.usage
        self._most = fill(cluster.snapshot, margin)
        self.pressured = lately_pressured(cluster)
        self._under_pressure = sum(cluster.by_name.get(name, 0) for name in self.pressured)

    def harms(self, pods: Iterable[Pod], leaving: Iterable[str]) -> Iterator[tuple[Pod, PlannedNode, str]]:
        staying = self._staying(leaving)
        for pod in pods:
            beyond = self._beyond_requests(pod)
            for index in self._open_to(pod, staying if beyond else staying & self._under_pressure):
                if why := self._harm(index, beyond):
                    yield pod, self._cluster.nodes[index], why

    def risk(self, pods: Iterable[Pod], leaving: Iterable[str]) -> str | None:
        harms = self.harms(pods, leaving)
        risks = (f"pod {pod.key} could land on {node.name}, which {why}" for pod, node, why in harms)
        return next(risks, None)

    def crowding(self, pods: Iterable[Pod], leaving: Iterable[str]) -> str | None:
        """Why a pod that should wait for a host would not: its low requests let it fit on another node."""
        for pod in filter(self._beyond_requests, pods):
            for index in self._open_to(pod, self._staying(leaving)):
                name = self._cluster.nodes[index].name
                return f"pod {pod.key} would land on {name}, with no room for its use"
        return None

    def with_room_for_all(self, pods: Iterable[Pod], closed: Iterable[str]) -> Iterator[str]:
        """The nodes that could each take all the pods, by their requests, selectors and tolerations."""
        cluster, nodes, total = self._cluster, self._staying(closed), Amounts()
        for own in map(parse_pod, pods):
            nodes &= cluster.selected(own) & cluster.tolerated(own.tolerations)
            add(total, own.footprint.requests)
        for index in indices(nodes):
            if all(cluster.free[index].get(key, 0) >= value for key, value in total.items()):
                yield cluster.nodes[index].name

    def _staying(self, leaving: Iterable[str]) -> int:
        cluster = self._cluster
        return cluster.stages[Stage.SETTLED] & ~sum(cluster.by_name.get(name, 0) for name in set(leaving))

    def _beyond_requests(self, pod: Pod) -> Amounts:
        """The pod's peak usage of each resource of which it uses more than it requests."""
        asked, peak = dict(standing(pod).footprint.requests), self._usage.pods.get(pod.key)
        return {key: peak.of(key) for key in _STEPS if peak and peak.of(key) > asked.get(key, 0)}

    def _open_to(self, pod: Pod, nodes: int) -> Iterator[int]:
        cluster, own = self._cluster, parse_pod(pod)
        for index in indices(nodes and nodes & cluster.selected(own) & cluster.tolerated(own.tolerations)):
            if all(cluster.free[index].get(key, 0) >= value for key, value in own.footprint.requests):
                yield index

    def _harm(self, index: int, beyond: Amounts) -> str | None:
        node = self._cluster.nodes[index]
        if node.name in self.pressured:
            return "has been under pressure within the last hour"
        assert node.existing
        if (peak := self._usage.nodes.get(node.existing.name)) is None:
            return "has no figure of its use"
        capacity = amounts(node.existing.status.capacity)
        for key, value in beyond.items():
            if peak.of(key) + value > self._most[key] * capacity.get(key, 0):
                return f"would then use over {self._most[key]:.0%} of its {key}"
        return "has pods whose use is not known yet" if self._has_newcomers(index) else None

    def _has_newcomers(self, index: int) -> bool:
        """Whether the node has pods too new to show in its usage, such as those just moved there."""
        now = self._cluster.snapshot.now
        return any(
            requests_nothing(pod)
            and not self._usage.knows(pod)
            and now - (pod.metadata.creation_timestamp or now) < _NEW
            for pod in self._cluster.pods_on(index)
            if pod.reschedulable
        )
