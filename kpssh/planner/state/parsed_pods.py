"""What scheduling needs to know of a pod, in hashable form, worked out once for each Pod object."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar, cast

from kpssh.api.base import LabelSelector
from kpssh.api.pod import (
    NodeSelector,
    NodeSelectorTerm,
    Pod,
    PodAffinity,
    PodAffinityTerm,
    Toleration,
)
from kpssh.planner.memo import once_for_each
from kpssh.planner.rules.requirements import Clause, Selector
from kpssh.planner.state.complexity import MOST_PREFERENCES, MOST_WEIGHT, heaviest, is_too_complex
from kpssh.planner.state.requests import HostPort, host_ports, pod_requests

T = TypeVar("T")

# Stands for `metadata.name` among a node's labels. No label can have this key.
NODE_NAME = "/name"
NOTHING: Selector = (Clause(NODE_NAME, "In"),)


class Term(NamedTuple):
    """A pod affinity term: which pods it selects, and the topology key that defines "near"."""

    key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None


class Spread(NamedTuple):
    term: Term
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool


class Footprint(NamedTuple):
    """How a pod affects other pods once it is on a node."""

    requests: tuple[tuple[str, int], ...]
    ports: tuple[HostPort, ...]
    anti_affinity: tuple[Term, ...]


class Standing(NamedTuple):
    node: str
    """The Node on which the pod takes room, or empty."""
    daemon_set: str | None
    footprint: Footprint
    is_too_complex: bool
    """Its rules are not evaluated: it only takes room."""


class Preferences(NamedTuple):
    """A pod's soft constraints, each sorted heaviest first."""

    affinity: tuple[Term, ...]
    anti_affinity: tuple[Term, ...]
    nodes: tuple[Selector, ...]
    spreads: tuple[Spread, ...]


class ParsedPod(NamedTuple):
    footprint: Footprint
    priority: int
    node_selector: Selector
    node_terms: tuple[Selector, ...]
    """At least one term must match."""
    tolerations: tuple[Toleration, ...]
    affinity: tuple[Term, ...]
    spreads: tuple[Spread, ...]
    preferences: Preferences


_NO_PREFERENCES = Preferences((), (), (), ())


@lru_cache(maxsize=2048)
def _first_seen(value: object) -> object:
    return value


def _shared(value: T) -> T:
    """Interns the value, so that replicas share one copy."""
    return cast("T", _first_seen(value))


def _equalities(labels: Mapping[str, str]) -> Selector:
    return tuple([Clause(key, "In", (value,)) for key, value in labels.items()])


def _selector(selector: LabelSelector | None) -> Selector:
    if selector is None:
        return NOTHING
    expressions = [Clause(each.key, each.operator, each.values) for each in selector.match_expressions]
    return (*_equalities(selector.match_labels), *expressions)


def _like(pod: Pod, keys: Iterable[str], operator: str) -> Selector:
    return tuple([Clause(key, operator, (pod.labels[key],)) for key in keys if key in pod.labels])


def _term(pod: Pod, term: PodAffinityTerm) -> Term:
    selector = _selector(term.label_selector)
    selector += _like(pod, term.match_label_keys, "In") + _like(pod, term.mismatch_label_keys, "NotIn")
    if term.namespace_selector is None:
        return Term(term.topology_key, selector, frozenset(term.namespaces or (pod.namespace,)))
    return Term(term.topology_key, selector, frozenset(term.namespaces), _selector(term.namespace_selector))


def _preferred(pod: Pod, affinity: PodAffinity) -> tuple[Term, ...]:
    if not affinity.preferred:
        return ()
    return tuple(_term(pod, each.pod_affinity_term) for each in heaviest(affinity.preferred))


def _node_term(term: NodeSelectorTerm) -> Selector:
    return (
        *(Clause(each.key, each.operator, each.values) for each in term.match_expressions),
        *(Clause(NODE_NAME, each.operator, each.values) for each in term.match_fields),
    )


def node_terms(selector: NodeSelector | None) -> tuple[Selector, ...]:
    """No selector matches every node, and an empty term matches none."""
    if selector is None:
        return ((),)
    return tuple(_node_term(term) or NOTHING for term in selector.node_selector_terms) or (NOTHING,)


def _spreads(pod: Pod, when_unsatisfiable: str) -> tuple[Spread, ...]:
    if not pod.spec.topology_spread_constraints:
        return ()
    return tuple(
        [
            Spread(
                Term(
                    each.topology_key,
                    _selector(each.label_selector) + _like(pod, each.match_label_keys, "In"),
                    frozenset((pod.namespace,)),
                ),
                each.max_skew,
                each.min_domains or 1,
                each.node_affinity_policy == "Honor",
                each.node_taints_policy == "Honor",
            )
            for each in pod.spec.topology_spread_constraints
            if each.when_unsatisfiable == when_unsatisfiable
        ]
    )


@once_for_each
def standing(pod: Pod) -> Standing:
    spec, meta = pod.spec, pod.metadata
    footprint = Footprint(tuple(pod_requests(pod).items())[:MOST_WEIGHT], (), ())
    if not (too_complex := is_too_complex(spec)):
        anti_affinity = [_term(pod, term) for term in spec.affinity.pod_anti_affinity.required]
        footprint = Footprint(footprint.requests, host_ports(spec), tuple(anti_affinity))
    daemon_sets = [
        f"{meta.namespace}/{each.name}" for each in meta.owner_references if each.kind == "DaemonSet"
    ]
    # The scheduler holds room for a pod that has preempted others.
    node = "" if pod.terminal else spec.node_name or pod.status.nominated_node_name
    return Standing(node, daemon_sets[0] if daemon_sets else None, _shared(footprint), too_complex)


def why_unsupported(pod: Pod) -> str | None:
    """Why the planner cannot say where the pod would fit, worded to follow its name."""
    if pod.unreadable:
        return f"cannot be read ({pod.unreadable})"
    return "has more scheduling rules than kpssh evaluates" if standing(pod).is_too_complex else None


@once_for_each
def parse_pod(pod: Pod) -> ParsedPod:
    spec, (_, _, footprint, too_complex) = pod.spec, standing(pod)
    if too_complex:
        return ParsedPod(footprint, spec.priority, (), ((),), (), (), (), _NO_PREFERENCES)
    if not (spec.node_selector or spec.topology_spread_constraints or "affinity" in spec.model_fields_set):
        return _shared(
            ParsedPod(footprint, spec.priority, (), ((),), spec.tolerations, (), (), _NO_PREFERENCES)
        )
    affinity = spec.affinity
    liked = affinity.node_affinity.preferred
    found = ParsedPod(
        footprint,
        spec.priority,
        _equalities(spec.node_selector),
        node_terms(affinity.node_affinity.required),
        spec.tolerations,
        tuple([_term(pod, term) for term in affinity.pod_affinity.required]),
        _spreads(pod, "DoNotSchedule"),
        Preferences(
            _preferred(pod, affinity.pod_affinity),
            _preferred(pod, affinity.pod_anti_affinity),
            tuple([_node_term(each.preference) for each in heaviest(liked)]),
            _spreads(pod, "ScheduleAnyway")[:MOST_PREFERENCES],
        ),
    )
    return _shared(found)
