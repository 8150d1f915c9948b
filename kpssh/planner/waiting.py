"""Which pending pods are a pool's to serve. The others are another autoscaler's, or fit nowhere."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kpssh.api import names
from kpssh.api.attribution import keeper, nodes_by_claim
from kpssh.api.conditions import READY
from kpssh.api.core import Node
from kpssh.api.host import HostState, SSHHost
from kpssh.api.nodeclass import NodeClassStatus
from kpssh.api.pod import Pod
from kpssh.planner.disruption.static import unbound
from kpssh.planner.masks import indices
from kpssh.planner.rules.demand import Demand
from kpssh.planner.state.anchors import as_kept
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.snapshot import Snapshot


def pods_by_pool(snapshot: Snapshot, pods: Sequence[Pod]) -> dict[str, list[Pod]]:
    """For each pool, those of `pods` that one of its hosts could run if it were healthy, empty and free."""
    cluster = Cluster(_at_its_best(snapshot, pods))
    demand = Demand(cluster, pods, 0, {})
    found: dict[str, list[Pod]] = {}
    for group in demand.groups:
        fitting = group.required.nodes & cluster.launchable
        for _, short in demand.too_small(group.parsed):
            fitting &= ~short
        for pool in {cluster.nodes[index].pool for index in indices(fitting)}:
            found.setdefault(pool, []).extend(group.pods)
    return found


def _at_its_best(snapshot: Snapshot, pods: Sequence[Pod]) -> Snapshot:
    return replace(
        snapshot,
        hosts=[_available(host, snapshot) for host in snapshot.hosts],
        nodes=list(map(_cordoned, _own_nodes(snapshot))),
        pools=list(map(unbound, snapshot.pools)),
        classes=[each.but(status=NodeClassStatus()) for each in snapshot.classes],
        pods=pods,
        claims=(),
        pause=None,
        dead_segments=frozenset(),
    )


def _available(host: SSHHost, snapshot: Snapshot) -> SSHHost:
    status = host.status.but(state=HostState.AVAILABLE, observed_generation=host.metadata.generation)
    status = status.but(conditions=(), claim_ref=None, membership=None, backoff=None, power=None, wanted=None)
    return host.but(
        metadata=host.metadata.but(annotations={}), status=status.with_condition(READY, True, snapshot.now)
    )


def _own_nodes(snapshot: Snapshot) -> Iterator[Node]:
    """Each as a kept Node, so that a pod which is pinned to one still finds its host."""
    yield from (node for node in snapshot.nodes if keeper(node) and not node.claim_ref)
    paired = nodes_by_claim(snapshot.claims, snapshot.nodes)
    hosts = {host.name: host for host in snapshot.hosts}
    for claim in snapshot.claims:
        if (node := paired.get(claim.name)) and (host := hosts.get(claim.host_name or "")):
            yield as_kept(node, claim, host)


def _cordoned(node: Node) -> Node:
    metadata = node.metadata.but(annotations=node.annotations | {names.CORDONED: ""})
    return node.but(metadata=metadata, spec=node.spec.but(unschedulable=True))
