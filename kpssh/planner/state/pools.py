"""Which NodePools can launch, and which labels they choose for their nodes."""

import itertools
import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from datetime import datetime

from kpssh.api import names
from kpssh.api.base import LABEL_KEY_PATTERN
from kpssh.api.conditions import READY
from kpssh.api.karpenter import COMPARISONS, NodePool, Requirement
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.planner.rules.requirements import ALIASES, REGION, Clause, Selector, allows
from kpssh.planner.state.parsed_pods import parse_pod
from kpssh.planner.state.snapshot import Snapshot

# Labels that describe a host. A requirement on one of these selects hosts, and never sets the label.
WELL_KNOWN = frozenset(
    {
        *ALIASES,
        *ALIASES.values(),
        names.HOSTNAME,
        names.NODE_POOL,
        names.CAPACITY_TYPE,
        names.NODE_CLASS,
        names.MANAGED,
        REGION,
        "node.kubernetes.io/windows-build",
    }
)
MOST_LABEL_CHOICES = 64


def _key_fault(key: str) -> str | None:
    domain = key.rpartition("/")[0]
    reserved = domain == "karpenter.sh" or domain.endswith(".karpenter.sh")
    if key == names.HOSTNAME or (reserved and key != names.CAPACITY_TYPE):
        return f"{key} is reserved; use a key of your own"
    if not re.fullmatch(LABEL_KEY_PATTERN, key):
        return f"{key!r} is not a label key"
    return None


def pool_fault(pool: NodePool) -> str | None:
    """What is wrong with a pool that its CRD schema cannot catch."""
    template = pool.spec.template
    for key in template.metadata.labels:
        if fault := _key_fault(key):
            return f"spec.template.metadata.labels: {fault}"
    for requirement in template.spec.requirements:
        if fault := _key_fault(requirement.key):
            return f"spec.template.spec.requirements: {fault}"
    for one, other in itertools.combinations((*template.spec.taints, *template.spec.startup_taints), 2):
        if one.same(other):
            return f"spec.template.spec: taint {one.key}:{one.effect} appears twice; keep one"
    return None


def class_obstacle(name: str, node_class: SSHNodeClass | None, now: datetime) -> str | None:
    """Why nothing can join through a class now."""
    if node_class is None:
        return f"SSHNodeClass {name} does not exist"
    if node_class.deleting:
        return f"SSHNodeClass {name} is being deleted"
    ready, backoff = node_class.status.condition(READY), node_class.status.backoff
    if ready and ready.status == "False":
        return f"SSHNodeClass {name} is not ready ({ready.reason})"
    if backoff and backoff.lasts(now, node_class.metadata.generation):
        return f"SSHNodeClass {name} is backed off ({backoff.reason}): {backoff.message[:300]}".rstrip(": ")
    if fault := node_class.spec.host_selector.fault:
        return f"SSHNodeClass {name} has a bad hostSelector ({fault})"
    return None


def pool_obstacle(pool: NodePool, node_class: SSHNodeClass | None, now: datetime) -> str | None:
    """Why a pool launches nothing for pending pods."""
    if pool.deleting:
        return "it is being deleted"
    if pool.spec.replicas is not None:
        return "it is static"
    return pool_fault(pool) or class_obstacle(pool.class_name, node_class, now)


@dataclass
class LabelWishes:
    """What pods ask of the labels that a pool could choose."""

    values: dict[str, set[str]] = field(default_factory=dict)
    """The values worth telling apart, by key."""
    pending: dict[Selector, None] = field(default_factory=dict)
    """What each pending pod asks of those labels together, oldest first."""
    running: dict[Selector, None] = field(default_factory=dict)


def label_wishes(snapshot: Snapshot) -> LabelWishes:
    required = (each.key for pool in snapshot.pools for each in pool.spec.template.spec.requirements)
    open_keys = set(required) - WELL_KNOWN - {key for host in snapshot.hosts for key in host.spec.node_labels}
    wishes = LabelWishes()
    pods = [
        pod
        for pod in (snapshot.pods if open_keys else ())
        if pod.spec.node_selector or pod.spec.affinity.node_affinity.required or not pod.spec.node_name
    ]
    pods.sort(key=lambda pod: (pod.metadata.creation_timestamp or snapshot.now, pod.key))
    for own, is_bound in dict.fromkeys((parse_pod(pod), bool(pod.spec.node_name)) for pod in pods):
        for clause in itertools.chain(own.node_selector, *own.node_terms, *own.preferences.nodes):
            wishes.values.setdefault(clause.key, set()).update(_near(clause))
        terms = (*(each.term for each in own.spreads + own.preferences.spreads), *own.footprint.anti_affinity)
        for term in (*terms, *own.preferences.anti_affinity):
            wishes.values.setdefault(term.key, set())
        for clauses in own.node_terms:
            if wish := tuple(each for each in own.node_selector + clauses if each.key in open_keys):
                (wishes.running if is_bound else wishes.pending)[wish] = None
    return wishes


def label_choices(
    requirements: Iterable[Requirement], given: Set[str], wishes: LabelWishes, most: int = MOST_LABEL_CHOICES
) -> list[dict[str, str]]:
    """The ways to label a node so that it meets requirements on keys that nothing else defines.

    `given` are the keys that hosts or the template define. The usual choice comes first. Then comes one for
    each pending pod, so that none is lost among the combinations that no pod asks for.
    """
    by_key: dict[str, list[Requirement]] = {}
    for requirement in requirements:
        if requirement.key not in given and requirement.key not in WELL_KNOWN:
            by_key.setdefault(requirement.key, []).append(requirement)
    options = {key: _values(each, wishes.values.get(key)) for key, each in by_key.items()}

    def granting(selectors: Iterable[Selector]) -> Iterator[tuple[str | None, ...]]:
        for wish in selectors:
            fitting = (
                itertools.islice((v for v in values if all(allows(c, v) for c in wish if c.key == key)), 1)
                for key, values in options.items()
            )
            if len(choice := tuple(value for each in fitting for value in each)) == len(options):
                yield choice

    combinations = itertools.islice(itertools.product(*options.values()), MOST_LABEL_CHOICES)
    found: dict[tuple[str | None, ...], None] = {}
    for values in itertools.chain(granting([(), *wishes.pending]), granting(wishes.running), combinations):
        found[values] = None
        if len(found) >= most:
            break
    return [
        {key: value for key, value in zip(options, each, strict=True) if value is not None} for each in found
    ]


def _near(requirement: Requirement | Clause) -> Iterable[str]:
    """The values that it names or, if it compares, those around its bound."""
    if requirement.operator not in COMPARISONS or not re.fullmatch(
        r"[+-]?[0-9]{1,18}", " ".join(requirement.values)
    ):
        return requirement.values
    bound = int(requirement.values[0])
    return [str(bound + step) for step in (0, 1, -1) if bound + step >= 0]


def _values(requirements: list[Requirement], asked: Iterable[str] | None) -> list[str | None]:
    named = (value for each in requirements if each.operator != "NotIn" for value in _near(each))
    candidates = dict.fromkeys([None, *named, *sorted(asked or ()), "true"])
    allowed = [value for value in candidates if all(allows(each, value) for each in requirements)]
    return allowed[:1] if asked is None else allowed
