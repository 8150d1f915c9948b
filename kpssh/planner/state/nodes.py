"""The planner's nodes: existing Nodes, Nodes that are joining, and hosts as a pool would launch them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum
from operator import itemgetter
from typing import NamedTuple
from weakref import ref

from kpssh.api import names
from kpssh.api.attribution import nodes_by_claim
from kpssh.api.base import Taint
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import INITIALIZED, REGISTERED, NodeClaim
from kpssh.api.values.quantity import Amounts, amounts
from kpssh.planner.memo import once_for_each
from kpssh.planner.state.adopted import is_open, once_woken
from kpssh.planner.state.offers import Offer, offer
from kpssh.planner.state.parsed_pods import NODE_NAME
from kpssh.planner.state.remembered import node_names, remembered_labels
from kpssh.planner.state.snapshot import Snapshot
from kpssh.planner.state.taints import is_young, lasting_taints, node_taints, taints_once_woken

# Something that launches use up, such as ("NodePool edge", "cpu").
Account = tuple[str, str]


class Stage(IntEnum):
    """How close a node is to taking pods. The planner uses room in this order."""

    SETTLED = 0
    JOINING = 1
    WANTED = 2
    """A host that is being woken for this pool."""
    SPARE = 3
    CLOSED = 4
    """A node that takes no pods. Those it has still count for affinity and spread."""
    LEAVING = 5


@dataclass(eq=False, slots=True)
class PlannedNode:
    name: str
    """The host's name, or the name of a Node that is not ours."""
    stage: Stage
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    allocatable: Amounts
    capacity: Amounts = field(default_factory=dict)
    claim: NodeClaim | None = None
    existing: Node | None = None
    offer: Offer | None = None
    """Set if using the node takes a launch."""
    wake: bool = False
    kept: Node | None = None
    """The Node that a launch would bring back."""
    tier: tuple[int, ...] = ()
    """A launch in a lower tier is preferred at any price."""
    drawbacks: int = 0
    """Decides between launches of one price."""
    charges: dict[Account, int] = field(default_factory=dict)

    @property
    def pool(self) -> str:
        pool = self.offer and self.offer.pool
        return pool.name if pool else self.labels.get(names.NODE_POOL, "")


def future_labels(labels: Mapping[str, str], host_name: str) -> dict[str, str]:
    """Adds the kubelet's labels. An unknown hostname gets a placeholder that no selector can match."""
    hostname = labels.get(names.HOSTNAME, f"<{host_name}>")
    return {
        "beta.kubernetes.io/arch": labels.get(names.ARCH, ""),
        "beta.kubernetes.io/os": labels.get(names.OS, ""),
        names.REGISTERED: "true",
        names.INITIALIZED: "true",
        **labels,
        names.HOSTNAME: hostname,
        NODE_NAME: hostname,
    }


@once_for_each
def _node_facts(node: Node) -> tuple[dict[str, str], tuple[Taint, ...], Amounts]:
    return {**node.labels, NODE_NAME: node.name}, node_taints(node), amounts(node.status.allocatable)


@once_for_each
def _capacity(claim: NodeClaim) -> Amounts:
    return amounts(claim.status.capacity)


def _from_node(existing: Node, name: str, stage: Stage) -> PlannedNode:
    if existing.deleting:
        stage = Stage.LEAVING
    elif stage == Stage.SETTLED and not existing.ready:
        stage = Stage.CLOSED
    return PlannedNode(name, stage, *_node_facts(existing), existing=existing)


def _joining(
    claim: NodeClaim,
    name: str,
    host: SSHHost | None,
    existing: Node | None,
    promised: Offer | None,
    now: datetime,
) -> PlannedNode:
    """A joining node as it will be once ready: without its initial taints, and with its expected devices."""
    if existing and existing.adopted:
        return PlannedNode(name, Stage.JOINING, *once_woken(existing, host), existing=existing)
    kept = existing if existing and existing.kept else None
    labels = {**remembered_labels(host, kept), **(promised.labels if promised else {}), **claim.labels}
    labels = labels | (existing.labels if existing and not kept else {})
    labels = future_labels(labels, name) | node_names(existing)
    allocatable = amounts(claim.status.allocatable) or (dict(promised.allocatable) if promised else {})
    taints = (*claim.spec.taints, *taints_once_woken(kept))
    if existing and not kept:
        allocatable |= {key: value for key, value in amounts(existing.status.allocatable).items() if value}
        if claim.status.holds(REGISTERED):
            taints = lasting_taints(existing, claim, now)
    stage = Stage.LEAVING if existing and existing.deleting else Stage.JOINING
    return PlannedNode(name, stage, labels, taints, allocatable, existing=existing)


def _look_past_youth(node: PlannedNode, claim: NodeClaim, host: SSHHost | None, now: datetime) -> None:
    """Treats a new Node as joining while add-ons have yet to lift a taint or restore a label or resource."""
    assert node.existing
    taints, labels = lasting_taints(node.existing, claim, now), remembered_labels(host, None) | node.labels
    resources = amounts(host.status.discovered.resources) if host and host.status.discovered else {}
    allocatable = node.allocatable | {
        key: had for key, had in resources.items() if not node.allocatable.get(key)
    }
    if (taints, labels, allocatable) != (node.taints, node.labels, node.allocatable):
        node.stage, node.taints, node.labels, node.allocatable = Stage.JOINING, taints, labels, allocatable


def _from_claim(
    claim: NodeClaim,
    name: str,
    host: SSHHost | None,
    existing: Node | None,
    promised: Offer | None,
    now: datetime,
) -> PlannedNode:
    if existing and (existing.labels.get(names.INITIALIZED) == "true" or claim.status.holds(INITIALIZED)):
        node = _from_node(existing, name, Stage.SETTLED)
        if node.stage == Stage.SETTLED and is_young(claim, now):
            _look_past_youth(node, claim, host, now)
    else:
        node = _joining(claim, name, host, existing, promised, now)
    node.claim = claim
    node.capacity = _capacity(claim) or (promised.capacity if promised else {})
    if claim.deleting and claim.drains:
        node.stage = Stage.LEAVING
    return node


class _Steady(NamedTuple):
    """What an initialized claim came to, and the objects that this rests on. It keeps none of them alive."""

    name: str
    host: ref[SSHHost]
    existing: ref[Node]
    node: PlannedNode
    since: datetime
    """Time only ends a Node's youth, so a node that is settled stays so from then on."""


@once_for_each
def _last_reading(_: NodeClaim) -> list[_Steady]:
    """Holds at most one. A new version of the claim starts with none."""
    return []


@once_for_each
def _host_marks(host: SSHHost) -> tuple[str, str | None]:
    """Its name, and its claim's."""
    return host.name, host.status.claim_ref.name if host.status.claim_ref else None


def present_nodes(snapshot: Snapshot) -> Iterator[PlannedNode]:
    """Yields a planned node for each claim of ours, and for each other Node.

    Most of a cluster is as it was at the last plan, so only the claims that have changed are read again.
    """
    hosts, nodes = set(map(id, snapshot.hosts)), {id(each): each for each in snapshot.nodes}
    found, changed = [], []
    for claim in snapshot.claims:
        last = next(iter(_last_reading(claim)), None)
        is_current = last and id(last.host()) in hosts and last.since <= snapshot.now
        if last and is_current and (same := nodes.pop(id(last.existing()), None)):
            node = last.node
            fields = node.name, node.stage, node.labels, node.taints, node.allocatable, node.capacity
            found.append((last.name, PlannedNode(*fields, claim, same)))
        elif claim.ours:
            changed.append(claim)
    others = {existing.name: existing for existing in nodes.values()}
    found += _read_claims(snapshot, changed, others) if changed else ()
    yield from (node for _, node in sorted(found, key=itemgetter(0)))

    for name, existing in sorted(others.items()):
        # A Node of ours without a claim is kept, or else a zombie.
        unusable = (
            names.NODE_CLASS in existing.labels or existing.kept or existing.has_taint(names.UNREGISTERED)
        )
        usable = is_open(existing) if existing.adopted else not unusable
        yield _from_node(existing, name, Stage.SETTLED if usable else Stage.CLOSED)


def _read_claims(
    snapshot: Snapshot, claims: list[NodeClaim], others: dict[str, Node]
) -> Iterator[tuple[str, PlannedNode]]:
    """Yields each claim's name and node, and takes its Node out of `others`."""
    marks = list(zip(map(_host_marks, snapshot.hosts), snapshot.hosts, strict=True))
    hosts = {name: host for (name, _), host in marks}
    won = {claimed: host for (_, claimed), host in marks if claimed}
    spoken_for = {name for (name, claimed), _ in marks if claimed}
    classes = {each.name: each for each in snapshot.classes}
    pools = {each.name: each for each in snapshot.pools if each.ours}
    paired = nodes_by_claim(claims, list(others.values()))

    for claim in sorted(claims, key=lambda each: each.name):
        host = won.get(claim.name) or hosts.get(claim.host_name or "")
        # Of two claims on one host, only one will win it.
        has_host = claim.name in won or (host is not None and host.name not in spoken_for)
        existing = paired.get(claim.name) if has_host or claim.status.provider_id else None
        # A drifted host that rejoins in place is as good as joining while its old claim drains.
        if host and (held := host.status.claim_ref) and held.name == claim.annotations.get(names.SUCCEEDS):
            has_host = True
        promised = None
        if host and not claim.status.allocatable and claim.class_name in classes:
            pool = pools.get(claim.pool_name)
            promised = offer(host, classes[claim.class_name], pool, snapshot.overlays, claim.labels)
        node_name = host.name if host and has_host else claim.name
        node = _from_claim(claim, node_name, host, existing, promised, snapshot.now)
        if existing:
            others.pop(existing.name, None)
        elif not has_host:
            node.stage = Stage.LEAVING
        if host and not claim.deleting:
            spoken_for.add(host.name)
        is_steady = node.stage == Stage.SETTLED and not promised
        if is_steady and host and existing and claim.name in won and existing.claim_ref:
            bare = replace(node, claim=None, existing=None)
            _last_reading(claim)[:] = [_Steady(claim.name, ref(host), ref(existing), bare, snapshot.now)]
        yield claim.name, node
