"""Adopted workers in a plan. Their Nodes exist, so the planner reads them and predicts nothing."""

from collections.abc import Iterable

from kpssh.api import names
from kpssh.api.base import Taint
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.values.quantity import Amounts, amounts
from kpssh.planner.disruption.loss import is_helper
from kpssh.planner.state.parsed_pods import NODE_NAME
from kpssh.planner.state.taints import taints_once_woken


def once_woken(node: Node, host: SSHHost | None) -> tuple[dict[str, str], tuple[Taint, ...], Amounts]:
    """The labels, taints and allocatable that the Node has when it takes pods again."""
    allocatable = amounts(node.status.allocatable)
    # The drain closed it to pods, and evicted its device plugins.
    allocatable["pods"] = amounts(node.status.capacity).get("pods", 0)
    devices = amounts(host.status.discovered.resources) if host and host.status.discovered else {}
    allocatable |= {key: had for key, had in devices.items() if not allocatable.get(key)}
    labels = {key: value for key, value in node.labels.items() if key != names.EXCLUDE_DISRUPTION}
    return labels | {NODE_NAME: node.name}, taints_once_woken(node), allocatable


def is_open(node: Node) -> bool:
    """Whether an adopted Node with no claim is in service all the same, as after `kubectl uncordon`."""
    return not node.silent and not (node.kept and node.cordoned_by_us)


def has_workload(pods: Iterable[Pod], node_class: SSHNodeClass | None) -> bool:
    """Whether any of a Node's pods is there for more than the Node's own sake."""
    return any(pod.active and not pod.stays_with_node and not is_helper(pod, node_class) for pod in pods)
