"""kpssh's own cordon of a Node. An annotation tells it from anyone else's, which kpssh never lifts."""

from kpssh.api import names
from kpssh.api.base import Json
from kpssh.api.core import Node
from kpssh.planner.state.taints import DISRUPTED


def cordoning(node: Node) -> Json | None:
    """The patch that cordons the Node, or None if it is already cordoned."""
    if node.spec.unschedulable:
        return None
    return {"metadata": {"annotations": {names.CORDONED: "true"}}, "spec": {"unschedulable": True}}


def uncordoning(node: Node) -> Json | None:
    """The patch that lifts kpssh's cordon, or None if it has placed none."""
    if names.CORDONED not in node.annotations:
        return None
    return {"metadata": {"annotations": {names.CORDONED: None}}, "spec": {"unschedulable": None}}


def tainting(node: Node) -> Json | None:
    return None if node.has_taint(names.DISRUPTED) else {"spec": {"taints": [*node.spec.taints, DISRUPTED]}}


def untainting(node: Node) -> Json | None:
    others = [taint for taint in node.spec.taints if not taint.same(DISRUPTED)]
    return {"spec": {"taints": others}} if len(others) < len(node.spec.taints) else None


def closing(node: Node, room: int = 0) -> Json | None:
    """The status patch that lowers allocatable pods, which keeps out even pods that tolerate a cordon."""
    return _allowing(node, str(room))


def reopening(node: Node) -> Json | None:
    """The status patch that undoes `closing`. Without it a starting kubelet would reject its static pods."""
    return _allowing(node, node.status.capacity.get("pods")) if node.silent or not closing(node) else None


def _allowing(node: Node, pods: str | None) -> Json | None:
    return (
        None if node.status.allocatable.get("pods") == pods else {"status": {"allocatable": {"pods": pods}}}
    )
