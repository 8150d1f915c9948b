"""The marks that kpssh puts on an adopted worker's Node, and takes off again.

The Node stays the user's. The power button and `kubectl uncordon` must bring it back even with kpssh gone,
so while its host is out it has no mark that would still keep pods away after those two.
"""

from kpssh.api import names
from kpssh.api.base import Json
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.transitions import Illegal
from kpssh.fleet.cordon import cordoning, uncordoning
from kpssh.kube.writes import combined
from kpssh.planner.state.anchors import ADOPTED_WORKER
from kpssh.planner.state.taints import OUT_OF_SERVICE, UNREACHABLE

# The labels that kpssh adds to a Node that is draining or out. It removes them only with these values.
PASSING_LABELS = {names.EXCLUDE_DISRUPTION: "kpssh", names.EXCLUDE_FROM_LOAD_BALANCERS: "karpenter"}
_OWN = f"{names.GROUP}/"
_OF_KARPENTER = (
    *(names.NODE_POOL, names.CAPACITY_TYPE, names.REGISTERED, names.INITIALIZED),
    *(names.NODE_POOL_HASH, names.NODE_POOL_HASH_VERSION),
)


def still_adopted(node: Node) -> Node:
    """Raises if the Node has been released since it was read, so that no late write marks it again."""
    if names.ADOPTED not in node.annotations:
        raise Illegal(f"Node {node.name} has been released")
    return node


def marking(node: Node, host: SSHHost, class_name: str) -> Json | None:
    labels = {names.MANAGED: "true", names.NODE_CLASS: class_name}
    notes = {names.ADOPTED: host.spec.adoption, names.HOST: host.name, names.POOL_NAMESPACE: host.namespace}
    if labels.items() <= node.labels.items() and notes.items() <= node.annotations.items():
        return None
    return {"metadata": {"labels": labels, "annotations": notes}}


def _without_passing_marks(node: Node) -> Json:
    labels = [key for key, value in PASSING_LABELS.items() if node.labels.get(key) == value]
    taints = [
        taint
        for taint in node.spec.taints
        if taint.key not in (names.DISRUPTED, names.UNREGISTERED, names.OVERLOADED)
        and (taint.key, taint.value) != (OUT_OF_SERVICE.key, OUT_OF_SERVICE.value)
    ]
    return {"metadata": {"labels": dict.fromkeys(labels)}, "spec": {"taints": taints}}


def pairing(node: Node, claim: NodeClaim) -> Json | None:
    """The patch that puts the Node under a claim. Admission lifts kpssh's cordon afterwards."""
    if still_adopted(node).claim_ref == (claim.name, claim.uid):
        return None
    notes = {names.KEPT: None, names.NODE_CLAIM: f"{claim.name}/{claim.uid}"}
    labels = {names.NODE_CLASS: claim.class_name}
    return combined(_without_passing_marks(node), {"metadata": {"labels": labels, "annotations": notes}})


def keeping(node: Node) -> Json | None:
    """The patch that leaves a drained Node cordoned, and without the marks of its drain."""
    if still_adopted(node).kept and not node.has_taint(names.DISRUPTED):
        return None
    patch = _without_passing_marks(node)
    # Kubernetes adds this taint only a moment later, and DaemonSets would create pods in between.
    # It lifts the taint by itself.
    if node.silent and not any(map(UNREACHABLE.same, node.spec.taints)):
        patch["spec"]["taints"].append(UNREACHABLE)
    key = names.EXCLUDE_DISRUPTION
    labels = {key: node.labels.get(key, PASSING_LABELS[key])}
    notes = {names.KEPT: ADOPTED_WORKER, names.NODE_CLAIM: None}
    return combined(patch, cordoning(node), {"metadata": {"labels": labels, "annotations": notes}})


def unmarking(node: Node) -> Json | None:
    """The patch that removes every trace of kpssh."""
    if names.ADOPTED not in node.annotations:
        return None
    meta, added = node.metadata, () if node.adopted else _OF_KARPENTER
    labels, notes = (
        dict.fromkeys(key for key in keys if key.startswith(_OWN) or key in added)
        for keys in (meta.labels, meta.annotations)
    )
    finalizers = [each for each in meta.finalizers if each != names.TERMINATION]
    return combined(
        _without_passing_marks(node),
        uncordoning(node),
        {"metadata": {"labels": labels, "annotations": notes, "finalizers": finalizers}},
    )
