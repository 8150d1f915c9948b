"""Bounds the work that one pod's scheduling rules can cause, so that no tenant's pod holds up another's."""

import heapq
from collections.abc import Sequence
from typing import TypeVar

from kpssh.api.base import LabelSelector
from kpssh.api.pod import Affinity, NodeSelectorTerm, PodSpec, PreferredNodeTerm, PreferredPodTerm

# Of each kind of preference, only the heaviest count. The scheduler is free to ignore all of them.
MOST_PREFERENCES = 8
MOST_WEIGHT = 2000
# A rule between pods looks at every pod, where a rule about nodes looks at labels.
_BETWEEN_PODS = 20

P = TypeVar("P", PreferredNodeTerm, PreferredPodTerm)


def heaviest(preferences: Sequence[P]) -> list[P]:
    if not preferences:
        return []
    return heapq.nlargest(MOST_PREFERENCES, preferences, key=lambda each: each.weight)


def _of_nodes(term: NodeSelectorTerm) -> int:
    return 1 + sum(1 + len(each.values) for each in (*term.match_expressions, *term.match_fields))


def _of_labels(selector: LabelSelector | None) -> int:
    expressions = selector.match_expressions if selector else ()
    return (len(selector.match_labels) if selector else 0) + sum(1 + len(each.values) for each in expressions)


def _of_affinity(affinity: Affinity) -> int:
    nodes, required = affinity.node_affinity, affinity.node_affinity.required
    node_terms = [each.preference for each in heaviest(nodes.preferred)]
    node_terms += required.node_selector_terms if required else ()
    pod_terms = [
        term
        for side in (affinity.pod_affinity, affinity.pod_anti_affinity)
        for term in (*side.required, *(each.pod_affinity_term for each in heaviest(side.preferred)))
    ]
    return sum(map(_of_nodes, node_terms)) + sum(
        _BETWEEN_PODS
        + _of_labels(term.label_selector)
        + _of_labels(term.namespace_selector)
        + len(term.match_label_keys + term.mismatch_label_keys)
        for term in pod_terms
    )


def is_too_complex(spec: PodSpec) -> bool:
    weight = len(spec.node_selector) + len(spec.tolerations) + len(spec.volumes)
    for container in (*spec.containers, *spec.init_containers):
        weight += len(container.resources.requests) + 4 * sum(port.host_port > 0 for port in container.ports)
    for spread in spec.topology_spread_constraints:
        weight += _BETWEEN_PODS + _of_labels(spread.label_selector) + len(spread.match_label_keys)
    return weight + (_of_affinity(spec.affinity) if "affinity" in spec.model_fields_set else 0) > MOST_WEIGHT
