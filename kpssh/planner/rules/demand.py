"""Groups pending pods that are identical for scheduling, and finds the nodes that each group may use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from kpssh.api import names
from kpssh.api.pod import Placeholder, Pod
from kpssh.planner.masks import Ranking, indices
from kpssh.planner.rules.requirements import canonical
from kpssh.planner.rules.topology import Rules, Tally, Topology
from kpssh.planner.rules.volume_choice import Prospects
from kpssh.planner.rules.volumes import Reach, Unusable, Volumes
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.complexity import MOST_PREFERENCES
from kpssh.planner.state.parsed_pods import ParsedPod, Term, parse_pod, why_unsupported

# What tells pods of one spec apart: their reach, the nodes barred, their namespace, labels and class.
_Kind = tuple[Reach, int, str, frozenset[tuple[str, str]], type[Pod]]
# A pod's checks, the nodes that pass them all, and whether it would rather have some of those than others.
_Checked = tuple[list[tuple[str, int]], int, bool]


class RelaxationLevel(NamedTuple):
    """A pod's constraints, with some of its preferences taken as constraints too."""

    nodes: int
    rules: Rules


@dataclass(eq=False)
class PodGroup:
    parsed: ParsedPod
    pods: list[Pod]
    """Oldest first."""
    requests: dict[str, int]
    checks: list[tuple[str, int]]
    """Checks that no placement affects: each is the cause shown for a failure, and the nodes that pass."""
    required: RelaxationLevel
    relaxations: list[RelaxationLevel] = field(default_factory=list)
    """The relaxation levels, from one that keeps every preference down to `required`."""
    feeds: tuple[Tally, ...] = ()

    @property
    def is_placeholder(self) -> bool:
        return isinstance(self.pods[0], Placeholder)


def _terms(own: ParsedPod) -> tuple[Term, ...]:
    liked = own.preferences
    terms = own.footprint.anti_affinity + own.affinity + liked.affinity + liked.anti_affinity
    spreads = own.spreads + liked.spreads
    return terms + tuple(spread.term for spread in spreads) if spreads else terms


class Demand:
    """`barred` holds, by pod key, nodes that the pod may not use."""

    def __init__(self, cluster: Cluster, pods: Sequence[Pod], gone: int, barred: Mapping[str, int]) -> None:
        self.cluster = cluster
        self.gone = gone
        self.refused: list[tuple[Pod, str]] = []
        """Pods that no host would help, with the reason."""
        self.volumes = Volumes(cluster, gone, pods)
        self._sizes: dict[str, Ranking] = {}
        self._prospects = Prospects(cluster)
        self._anywhere = Reach(cluster.everything)
        self._checks: dict[object, _Checked] = {}
        self._has_min_values = any(
            each.min_values
            for pool in cluster.launchable_hosts.pools
            for each in pool.spec.template.spec.requirements
        )

        now = cluster.snapshot.now
        alike: dict[ParsedPod, list[Pod]] = {}
        for pod in sorted(pods, key=lambda pod: (pod.metadata.creation_timestamp or now, pod.key)):
            alike.setdefault(parse_pod(pod), []).append(pod)
        self.topology = Topology(cluster, gone, alike)
        terms = [*cluster.repellers, *chain.from_iterable(map(_terms, alike))]
        telling = {clause.key for term in terms for clause in term.selector}
        self.groups = [
            self._group(own, replicas, reach, bar)
            for own, similar in alike.items()
            for (reach, bar, *_), replicas in self._split(own, similar, telling, barred).items()
        ]
        for group in self.groups:
            group.feeds = self.topology.fed_by(group.pods[0], group.parsed)

    def _split(
        self, own: ParsedPod, pods: Sequence[Pod], telling: set[str], barred: Mapping[str, int]
    ) -> dict[_Kind, list[Pod]]:
        """Splits similar pods by their volumes, and by the labels that some selector looks at."""
        parts: dict[_Kind, list[Pod]] = {}
        for pod in pods:
            if pod.spec.resource_claims:
                self.refused.append((pod, "ResourceClaims: kpssh does not model dynamic resource allocation"))
                continue
            if why := why_unsupported(pod):
                self.refused.append((pod, f"Unsupported: the pod {why}"))
                continue
            try:
                reach = self._reach(pod, own) if pod.spec.volumes else self._anywhere
            except Unusable as fault:
                self.refused.append((pod, f"VolumeUnusable: {fault}"))
                continue
            meta = pod.metadata
            labels = frozenset([each for each in meta.labels.items() if each[0] in telling])
            bar = barred.get(pod.key, 0) if barred else 0
            parts.setdefault((reach, bar, meta.namespace, labels, type(pod)), []).append(pod)
        return parts

    def _reach(self, pod: Pod, own: ParsedPod) -> Reach:
        chose = False

        def likely() -> int:
            nonlocal chose
            chose = True
            return self._prospects.of(own, self.topology.required(pod, own))

        reach = self.volumes.reach(pod, self._roomy(own), likely)
        if chose:
            self._prospects.promise(own, reach.nodes)
        return reach

    def too_small(self, own: ParsedPod) -> Iterator[tuple[str, int]]:
        """For each resource, the nodes that would not hold the pod even if they were empty."""
        for resource, value in own.footprint.requests:
            if resource not in self._sizes:
                self._sizes[resource] = Ranking(
                    node.allocatable.get(resource, 0) for node in self.cluster.nodes
                )
            yield resource, self._sizes[resource].at_most(value - 1)

    def _roomy(self, own: ParsedPod) -> int:
        mask = self.cluster.selected(own) & self.cluster.tolerated(own.tolerations) & ~self.gone
        for _, short in self.too_small(own):
            mask &= ~short
        return mask

    def _short_of_min_values(self, own: ParsedPod, reach: int) -> Iterator[tuple[str, int]]:
        """Checks `minValues`. Joined hosts count too, or a pool's last few hosts could never be used."""
        cluster = self.cluster
        for pool in cluster.launchable_hosts.pools:
            for each in pool.spec.template.spec.requirements:
                if each.min_values:
                    inside = cluster.domains(names.NODE_POOL).get(pool.name, 0)
                    fitting = inside & reach & self._roomy(own)
                    values = {
                        cluster.nodes[index].labels.get(canonical(each.key)) for index in indices(fitting)
                    }
                    if fitting and len(values - {None}) < each.min_values:
                        cause = f"in NodePool {pool.name}, which misses minValues for {each.key}"
                        yield cause, ~(fitting & cluster.launchable)

    def _group(self, own: ParsedPod, pods: list[Pod], reach: Reach, barred: int) -> PodGroup:
        wishes = own.node_selector, own.node_terms, own.tolerations, reach.nodes, barred
        # `minValues` also looks at the pod's size.
        if self._has_min_values or (found := self._checks.get(wishes)) is None:
            found = self._checks[wishes] = self._check(own, reach, barred)
        checks, nodes, is_flexible = found
        required = RelaxationLevel(nodes, self.topology.required(pods[0], own))
        group = PodGroup(own, pods, dict(own.footprint.requests + reach.attachments), checks, required)
        group.relaxations = [
            *(self._preferring(group) if is_flexible or any(own.preferences) else ()),
            required,
        ]
        return group

    def _check(self, own: ParsedPod, reach: Reach, barred: int) -> _Checked:
        cluster = self.cluster
        checks = [
            *(
                (f"without the label {each.key}={each.values[0]}", cluster.matching((each,)))
                for each in own.node_selector
            ),
            ("ruled out by node affinity", cluster.matching_any(own.node_terms)),
            *((f"with the taint {taint}", ~mask) for taint, mask in cluster.untolerated(own.tolerations)),
            ("out of reach of the pod's volumes", reach.nodes),
            *self._short_of_min_values(own, reach.nodes),
            ("refused by the scheduler", ~barred),
        ]
        nodes = cluster.everything
        for _, mask in checks:
            nodes &= mask
        has_soft_taints = nodes & ~cluster.tolerated(own.tolerations, soft=True)
        return checks, nodes, bool(has_soft_taints) or len(own.node_terms) > 1

    def _preferring(self, group: PodGroup) -> Iterator[RelaxationLevel]:
        """Gives up preferences in Karpenter's order, trying the required node terms in turn at each step."""
        cluster, topology, own, pod = self.cluster, self.topology, group.parsed, group.pods[0]
        nodes, required = group.required
        liked = own.preferences
        untainted = nodes & cluster.tolerated(own.tolerations, soft=True)
        between = [topology.join(pod, (term,)) for term in liked.affinity]
        between += [topology.avoid(term) for term in liked.anti_affinity]
        spreads = [topology.balance(pod, own, spread) for spread in liked.spreads]
        # Only the heaviest remaining preferred node term is enforced.
        preferred = [untainted & cluster.matching(term) for term in liked.nodes] + [untainted]
        steps = [(preferred[0], between[dropped:] + spreads) for dropped in range(len(between))]
        steps += [(mask, spreads) for mask in preferred[:-1]]
        steps += [(untainted, spreads[dropped:]) for dropped in range(len(spreads) + 1)]
        in_turn = own.node_terms if len(own.node_terms) <= MOST_PREFERENCES else ((),)
        for mask, extra in steps:
            for term in in_turn:
                narrowed = mask & cluster.matching(term)
                if narrowed and (extra or narrowed != nodes):
                    yield RelaxationLevel(narrowed, sum(extra, required))
