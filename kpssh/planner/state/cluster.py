"""A snapshot indexed for planning: its nodes, their free room and their pods.

A Cluster never changes, so one serves any number of simulations. Sets of nodes are masks.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property

from kpssh.api.base import Taint
from kpssh.api.core import DaemonSet
from kpssh.api.pod import Pod, PodSpec, Toleration
from kpssh.api.values.quantity import Amounts
from kpssh.planner.masks import indices, mask_of
from kpssh.planner.rules.requirements import Clause, Selector, allows, selects
from kpssh.planner.state.launchable_hosts import LaunchableHosts
from kpssh.planner.state.nodes import PlannedNode, Stage, present_nodes
from kpssh.planner.state.parsed_pods import Footprint, ParsedPod, Term, parse_pod, standing
from kpssh.planner.state.pending import movable, pending_pods
from kpssh.planner.state.pools import label_wishes
from kpssh.planner.state.requests import HostPort, as_admitted
from kpssh.planner.state.snapshot import Snapshot

# A pod and the node that it is on.
Resident = tuple[Pod, int]


def _daemon_pod(daemon_set: DaemonSet, newest: Pod | None, snapshot: Snapshot) -> Pod:
    """The pod that a DaemonSet would add: a real pod as admitted, but with the template's placement rules."""
    template = daemon_set.spec.template
    spec: PodSpec = as_admitted(template.spec, snapshot.runtime_classes)
    if newest:
        spec = newest.spec.but(
            affinity=spec.affinity, node_selector=spec.node_selector, tolerations=spec.tolerations
        )
    return Pod(metadata=daemon_set.metadata.but(labels=template.metadata.labels), spec=spec)


class Cluster:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        present = sorted(present_nodes(snapshot), key=lambda node: node.stage)
        self.launchable_hosts = LaunchableHosts(snapshot, present, label_wishes(snapshot))
        # A kept Node whose host can join appears only once, as that launchable host.
        if kept := {node.kept.name for node in self.launchable_hosts.nodes if node.kept}:
            present = [node for node in present if node.claim or node.name not in kept]
        self.nodes: list[PlannedNode] = [*present, *self.launchable_hosts.nodes]
        self.sleepers = mask_of(index for index, node in enumerate(self.nodes) if node.kept) if kept else 0
        """Launchable nodes whose Node exists, so that the scheduler counts them in a spread."""
        self.everything = (1 << len(self.nodes)) - 1
        self.stages = dict.fromkeys(Stage, 0)
        self.by_name: dict[str, int] = {}
        self._by_taint: dict[Taint, int] = {}
        for index, node in enumerate(self.nodes):
            bit = 1 << index
            self.stages[node.stage] |= bit
            self.by_name[node.name] = self.by_name.get(node.name, 0) | bit
            for taint in node.taints:
                self._by_taint[taint] = self._by_taint.get(taint, 0) | bit
        self.launchable = self.stages[Stage.WANTED] | self.stages[Stage.SPARE]
        self._domains: dict[str, dict[str | None, int]] = {}
        self._clauses: dict[Clause, int] = {}
        self._pods_by_label: dict[str, dict[str | None, list[Resident]]] = {}

        self.free: list[Amounts] = [dict(node.allocatable) for node in self.nodes]
        """Below zero where a node is overcommitted."""
        self.residents: list[Resident] = []
        self.daemons: list[tuple[Pod, int]] = []
        """Each DaemonSet's pod, with the nodes where it is still to come."""
        self.port_users: dict[HostPort, list[int]] = {}
        self.repellers: dict[Term, list[int]] = {}
        """The nodes of the pods that hold each required anti-affinity term."""
        self._seat_daemons(self._seat_pods())

    def _take(self, footprint: Footprint, index: int) -> None:
        requests, ports, anti_affinity = footprint
        free = self.free[index]
        for resource, value in requests:
            free[resource] = free.get(resource, 0) - value
        for port in ports:
            self.port_users.setdefault(port, []).append(index)
        for term in anti_affinity:
            self.repellers.setdefault(term, []).append(index)

    def _seat_pods(self) -> dict[str, list[Resident]]:
        """Charges each bound pod to its node, and returns the pods of each DaemonSet."""
        by_node = {node.existing.name: index for index, node in enumerate(self.nodes) if node.existing}
        daemons: dict[str, list[Resident]] = {}
        for pod in self.snapshot.pods if by_node else ():
            node_name, daemon_set, footprint, _ = standing(pod)
            if (index := by_node.get(node_name)) is not None:
                self.residents.append((pod, index))
                self._take(footprint, index)
                if daemon_set:
                    daemons.setdefault(daemon_set, []).append((pod, index))
        return daemons

    def _seat_daemons(self, running: Mapping[str, list[Resident]]) -> None:
        for daemon_set in self.snapshot.daemon_sets:
            if daemon_set.deleting:
                continue
            own = running.get(daemon_set.key, [])
            pod = _daemon_pod(
                daemon_set, max((pod for pod, _ in own), key=self._age, default=None), self.snapshot
            )
            wishes = parse_pod(pod)
            due = self.selected(wishes) & self.tolerated(wishes.tolerations) & ~mask_of(at for _, at in own)
            self.daemons.append((pod, due))
            for index in indices(due):
                self._take(wishes.footprint, index)

    def _age(self, pod: Pod) -> tuple[datetime, str]:
        return pod.metadata.creation_timestamp or self.snapshot.now, pod.metadata.name

    def domains(self, key: str) -> Mapping[str | None, int]:
        """The nodes that have each value of a label. None stands for its absence."""
        if key not in self._domains:
            found: dict[str | None, int] = {}
            for index, node in enumerate(self.nodes):
                value = node.labels.get(key)
                found[value] = found.get(value, 0) | 1 << index
            self._domains[key] = found
        return self._domains[key]

    def having(self, key: str) -> int:
        return self.everything & ~self.domains(key).get(None, 0)

    def matching(self, selector: Selector) -> int:
        mask = self.everything
        for clause in selector:
            if clause not in self._clauses:
                domains = self.domains(clause.key)
                allowed = (
                    set(clause.values)
                    if clause.operator == "In"
                    else [each for each in domains if allows(clause, each)]
                )
                self._clauses[clause] = sum(domains.get(each, 0) for each in allowed)
            mask &= self._clauses[clause]
        return mask

    def matching_any(self, terms: Iterable[Selector]) -> int:
        mask = 0
        for term in terms:
            mask |= self.matching(term)
        return mask

    def selected(self, pod: ParsedPod) -> int:
        """The nodes that match the pod's node selector and required node affinity."""
        return self.matching(pod.node_selector) & self.matching_any(pod.node_terms)

    def untolerated(
        self, tolerations: Iterable[Toleration], soft: bool = False
    ) -> Iterator[tuple[Taint, int]]:
        for taint, mask in self._by_taint.items():
            if soft == (taint.effect == "PreferNoSchedule") and not any(
                each.tolerates(taint) for each in tolerations
            ):
                yield taint, mask

    def tolerated(self, tolerations: Iterable[Toleration], soft: bool = False) -> int:
        mask = self.everything
        for _, tainted in self.untolerated(tolerations, soft):
            mask &= ~tainted
        return mask

    @cached_property
    def pending(self) -> list[Pod]:
        return pending_pods(self.snapshot)

    @cached_property
    def _pods_by_node(self) -> dict[int, list[Pod]]:
        found: dict[int, list[Pod]] = {}
        for pod, index in self.residents:
            found.setdefault(index, []).append(pod)
        return found

    @cached_property
    def busy(self) -> int:
        """The nodes that stay in any case: not ours, in a pool that removes none, or with a workload."""
        fixed = {
            pool.name
            for pool in self.snapshot.pools
            if pool.spec.replicas is not None or pool.spec.disruption.consolidate_after == "Never"
        }
        return mask_of(
            index
            for index, node in enumerate(self.nodes)
            if not node.offer
            and (
                not node.claim
                or node.claim.pool_name in fixed
                or any(movable(self.snapshot, self.pods_on(index), node.claim.class_name))
            )
        )

    def pods_on(self, index: int) -> list[Pod]:
        return self._pods_by_node.get(index, [])

    @cached_property
    def _namespace_labels(self) -> dict[str, dict[str, str]]:
        return {each.name: each.labels for each in self.snapshot.namespaces}

    def covers(self, term: Term, pod: Pod) -> bool:
        namespace = pod.metadata.namespace
        if namespace not in term.namespaces:
            labels = {"kubernetes.io/metadata.name": namespace, **self._namespace_labels.get(namespace, {})}
            if term.namespace_selector is None or not selects(term.namespace_selector, labels):
                return False
        return selects(term.selector, pod.metadata.labels)

    def residents_of(self, term: Term) -> Iterator[Resident]:
        candidates = self.residents
        if clause := next((each for each in term.selector if each.operator == "In"), None):
            if clause.key not in self._pods_by_label:
                by_value: dict[str | None, list[Resident]] = {}
                for resident in self.residents:
                    by_value.setdefault(resident[0].metadata.labels.get(clause.key), []).append(resident)
                self._pods_by_label[clause.key] = by_value
            by_value = self._pods_by_label[clause.key]
            candidates = [each for value in set(clause.values) for each in by_value.get(value, ())]
        return (each for each in candidates if self.covers(term, each[0]))
