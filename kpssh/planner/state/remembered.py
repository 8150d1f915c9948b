"""Predicts the undeclared labels and resources of a host's next Node, from its kept Node or its last one."""

from dataclasses import replace

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import Discovered, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.values.quantity import amounts, quantities
from kpssh.planner.state.anchors import from_claim
from kpssh.planner.state.parsed_pods import NODE_NAME
from kpssh.planner.state.snapshot import Snapshot

_NOT_THE_MACHINES = (
    "karpenter.sh/",
    f"{names.GROUP}/",
    "beta.kubernetes.io/",
    names.HOSTNAME,
    names.EXCLUDE_FROM_LOAD_BALANCERS,
    names.EXCLUDE_DISRUPTION,
)


def discover(node: Node, claim: NodeClaim, host: SSHHost, young: bool) -> Discovered | None:
    """What to remember of the Node. While it is `young`, add-ons may yet label it, so nothing is dropped."""
    known = (young and host.status.discovered) or Discovered()
    labels = {
        key: value
        for key, value in node.labels.items()
        # A label that repeats the Node's name says nothing of a Node with another name.
        if key not in claim.labels and value != node.name and not key.startswith(_NOT_THE_MACHINES)
        if not node.adopted
    }
    resources = {
        key: value
        for key, value in amounts(node.status.allocatable).items()
        if value and ("/" in key or key.startswith("hugepages-")) and key not in (host.spec.capacity or {})
    }
    found = Discovered(labels=known.labels | labels, resources=known.resources | quantities(resources))
    return found if found.labels or found.resources else None


def remembered_labels(host: SSHHost | None, kept: Node | None) -> dict[str, str]:
    """The labels that the host's next Node is expected to have. Declared labels take precedence."""
    labels = host.status.discovered.labels if host and host.status.discovered else {}
    if kept is None:
        return labels
    stale = (*from_claim(kept).labels, names.EXCLUDE_FROM_LOAD_BALANCERS, names.EXCLUDE_DISRUPTION)
    return {key: value for key, value in kept.labels.items() if key not in stale}


def without_remembered_labels(snapshot: Snapshot) -> Snapshot:
    """Drops remembered labels, which may never come back, so that no running pod is moved to rely on one."""
    hosts = [
        host.but(status=host.status.but(discovered=found.but(labels={})))
        if (found := host.status.discovered) and found.labels
        else host
        for host in snapshot.hosts
    ]
    return replace(snapshot, hosts=hosts)


def node_names(node: Node | None) -> dict[str, str]:
    """A Node that exists keeps its name, whatever `nodeNaming` says."""
    return {names.HOSTNAME: node.labels.get(names.HOSTNAME, node.name), NODE_NAME: node.name} if node else {}
