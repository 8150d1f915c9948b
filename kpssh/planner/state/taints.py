"""Tells temporary taints from lasting ones. Add-ons taint or cordon a new Node while they set it up."""

from datetime import datetime, timedelta

from kpssh.api import names
from kpssh.api.base import Taint
from kpssh.api.core import Node
from kpssh.api.karpenter import INITIALIZED, REGISTERED, NodeClaim
from kpssh.planner.state.anchors import from_claim

CORDON = Taint.model_construct(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
DISRUPTED = Taint(key=names.DISRUPTED, effect="NoSchedule")
# Put on a kept Node, so that Kubernetes deletes its pods and most DaemonSets stop counting it.
OUT_OF_SERVICE = Taint(key=names.OUT_OF_SERVICE, value="kpssh", effect="NoExecute")
UNREACHABLE = Taint(key="node.kubernetes.io/unreachable", effect="NoSchedule")
# For this long after a Node registers, any taint that its claim does not list is taken to be temporary.
YOUTH = timedelta(minutes=3)
# Cilium, Istio and some storage drivers name taints like this. A small board pulls their images slowly.
_STARTUP_WORDS, _SLOW_STARTUP = ("not-ready", "uninitialized", "startup"), timedelta(minutes=10)
_OF_A_STARTING_NODE = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "readiness.k8s.io/",
    names.UNREGISTERED,
)


def node_taints(node: Node) -> tuple[Taint, ...]:
    """The Node's taints, plus the cordon's: the scheduler heeds a cordon before its taint is added."""
    return (*node.spec.taints, CORDON) if node.spec.unschedulable else node.spec.taints


def taints_once_woken(kept: Node | None) -> tuple[Taint, ...]:
    """The taints that a kept Node will still have: those from neither its sleep nor its last claim."""
    if kept is None:
        return ()
    stale = (*from_claim(kept).taints, names.DISRUPTED)
    own = tuple(
        taint
        for taint in kept.spec.taints
        if taint.key not in stale
        and not taint.key.startswith(("node.kubernetes.io/", *_OF_A_STARTING_NODE))
        and not any(word in taint.key for word in _STARTUP_WORDS)
    )
    return (*own, CORDON) if kept.cordoned_by_others else own


def youth_ends(claim: NodeClaim) -> datetime | None:
    registered = claim.status.since(REGISTERED)
    return registered and registered + _SLOW_STARTUP


def is_young(claim: NodeClaim, now: datetime) -> bool:
    return (ends := youth_ends(claim)) is not None and now < ends


def lasting_taints(node: Node, claim: NodeClaim, now: datetime) -> tuple[Taint, ...]:
    return tuple(taint for taint in node_taints(node) if not _is_passing(taint, node, claim, now))


def _is_passing(taint: Taint, node: Node, claim: NodeClaim, now: datetime) -> bool:
    if not claim.status.holds(INITIALIZED):
        is_our_cordon = taint.same(CORDON) and not node.cordoned_by_others
        if is_our_cordon or taint.key.startswith(_OF_A_STARTING_NODE):
            return True
        if any(map(taint.same, claim.spec.startup_taints)):
            return True
    if taint.same(CORDON) and not node.spec.unschedulable:
        return is_young(claim, now)  # the taint outlives the cordon by a moment
    # Kubernetes' own taints report a fault, such as memory pressure.
    is_a_fault = taint.key.startswith("node.kubernetes.io/") and not taint.same(CORDON)
    is_ours = taint.key == names.DISRUPTED or (taint.same(CORDON) and not node.cordoned_by_others)
    if is_a_fault or is_ours or taint.effect == "PreferNoSchedule" or any(map(taint.same, claim.spec.taints)):
        return False
    # An adopted worker's other taints are its owner's.
    usual = timedelta(0) if node.adopted_as and not node.registered else YOUTH
    patience = _SLOW_STARTUP if any(word in taint.key for word in _STARTUP_WORDS) else usual
    return (registered := claim.status.since(REGISTERED)) is not None and now - registered < patience
