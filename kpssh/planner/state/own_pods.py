"""Checks that kpssh's own pods keep a Node that stays on. Asleep, they could wake nothing."""

from collections.abc import Collection, Iterable, Sequence

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.pod import Pod
from kpssh.planner.rules.requirements import selects
from kpssh.planner.state.parsed_pods import NODE_NAME, parse_pod


def _can_run(pod: Pod, node: Node) -> bool:
    if node.name == pod.spec.node_name:
        return True
    wishes, labels = parse_pod(pod), {**node.labels, NODE_NAME: node.name}
    return (
        node.ready
        and not node.spec.unschedulable
        and selects(wishes.node_selector, labels)
        and any(selects(term, labels) for term in wishes.node_terms)
        and all(each.effect == "PreferNoSchedule" or pod.spec.tolerates(each) for each in node.spec.taints)
    )


def homeless_pod(pods: Iterable[Pod], nodes: Sequence[Node], adopted: Collection[str]) -> Pod | None:
    """A pod of kpssh that could run on no Node that stays on, if these Nodes were adopted too."""
    staying = [node for node in nodes if node.name not in adopted and names.MANAGED not in node.labels]
    own = (pod for pod in pods if pod.labels.get("app.kubernetes.io/name") == "kpssh" and pod.reschedulable)
    homeless = (pod for pod in own if not any(_can_run(pod, node) for node in staying))
    return min(homeless, key=lambda pod: pod.key, default=None)


def no_home(pod: Pod) -> str:
    return (
        f"kpssh's own pod {pod.key} would have no Node that stays on; leave one worker out, or let kpssh's "
        "pods tolerate the control plane"
    )
