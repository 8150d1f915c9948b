"""Which Nodes could sleep, in a cluster that has nothing of kpssh."""

from dataclasses import replace
from random import Random

import pytest

from kpssh.api import names
from kpssh.api.core import PodDisruptionBudget
from kpssh.api.storage import LonghornReplica
from kpssh.console.assess import report
from kpssh.planner.assessment import assess
from kpssh.planner.plan import plan
from kpssh.planner.state.snapshot import Snapshot
from kpssh.planner.state.usage import Usage, Use
from tests.support import builders as b

WEB = ("ReplicaSet", "web")
MASTER = b.node("master", labels={"node-role.kubernetes.io/control-plane": ""})


def verdicts(nodes, pods=(), **rest):
    found = assess(Snapshot(b.NOW, nodes=nodes, pods=pods, **rest))
    return {each.node.name: f"{each.verdict}: {each.reason}" for each in found}


def budget(**status):
    spec = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 1}
    meta = {"name": "web", "namespace": "default"}
    return PodDisruptionBudget.model_validate({"metadata": meta, "spec": spec, "status": status})


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({}, "now: it runs no pod"),
        ({"labels": {"node-role.kubernetes.io/etcd": "true"}}, "stays: it runs etcd"),
        ({"labels": {"node.kubernetes.io/microk8s-controlplane": "x"}}, "stays: it runs the control plane"),
        (
            {"taints": [{"key": "node-role.kubernetes.io/master", "effect": "NoSchedule"}]},
            "stays: it runs the control",
        ),
        ({"labels": {"eks.amazonaws.com/nodegroup": "a"}}, "stays: it belongs to an EKS node group"),
        ({"labels": {"eks.amazonaws.com/compute-type": "hybrid"}}, "now: "),
        ({"labels": {names.OS: "windows"}}, "stays: it runs windows"),
        ({"meta": {"annotations": {names.SCALE_DOWN_DISABLED: "true"}}}, "stays: its Node has"),
        ({"unschedulable": True}, "sometimes: someone has cordoned it"),
        ({"ready": False}, "stays: it is not Ready"),
    ],
)
def test_a_node_is_judged_by_what_it_is(node, expected):
    assert verdicts([MASTER, b.node("w", **node)])["w"].startswith(expected)


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({}, "now: its pods fit"),
        ({"owner": ("DaemonSet", "agent")}, "now: it runs no pod"),
        ({"owner": None}, "stays: pod default/p has no controller"),
        ({"owner": ("Job", "build")}, "sometimes: pod default/p runs to completion"),
        ({"nodeSelector": {names.HOSTNAME: "w"}}, "stays: pod default/p can run on no other Node"),
        ({"annotations": {names.DO_NOT_DISRUPT: "true"}}, "stays: pod default/p has karpenter.sh/do-not"),
        ({"annotations": {names.DO_NOT_DISRUPT: "1h"}}, "sometimes: pod default/p has karpenter.sh/do-not"),
        ({"labels": {"app": "rook-ceph-osd"}}, "stays: pod default/p holds a replica"),
        ({"owner": ("Node", "w"), "labels": {"component": "etcd"}}, "stays: it runs the control plane (pod"),
        ({"labels": {"component": "etcd"}}, "now: its pods fit"),
        ({"cpu": None}, "sometimes: pod default/p requests nothing"),
        ({"cpu": 6}, "sometimes: there is no room elsewhere"),
    ],
)
def test_a_node_is_judged_by_its_pods(pod, expected):
    pods = [b.pod("p", **{"node": "w", "owner": WEB} | pod)]
    assert verdicts([MASTER, b.node("w", 8)], pods)["w"].startswith(expected)


def test_a_cordon_does_not_hide_why_a_node_must_stay():
    found = verdicts([MASTER, b.node("w", unschedulable=True)], [b.pod("p", node="w", owner=None)])
    assert found["w"].startswith("stays: pod default/p has no controller")


def test_the_suggested_command_names_no_node_that_would_be_refused():
    snapshot = Snapshot(b.NOW, nodes=[MASTER, b.node("w"), b.node("w" * 40 + ".example" * 3)])
    assert report(assess(snapshot), snapshot, None, None, "-x")["command"] == "kpssh host adopt w -x"


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({"disruptionsAllowed": 1, "desiredHealthy": 1, "expectedPods": 2}, "now"),
        ({"desiredHealthy": 1, "expectedPods": 2}, "sometimes: pod default/p is under PodDisruptionBudget"),
        ({"desiredHealthy": 1, "expectedPods": 1}, "stays: pod default/p is under PodDisruptionBudget"),
    ],
)
def test_a_budget_that_needs_every_pod_keeps_a_node_for_good(status, expected):
    pods = [b.pod("p", node="w", owner=WEB, labels={"app": "web"})]
    assert verdicts([MASTER, b.node("w")], pods, budgets=[budget(**status)])["w"].startswith(expected)


def test_a_storage_replica_keeps_its_node():
    replica = LonghornReplica.model_validate(
        {"metadata": {"name": "r"}, "spec": {"nodeID": "w", "volumeName": "db"}}
    )
    assert "stays: it holds a replica" in verdicts([b.node("w")], replicas=[replica])["w"]


def test_real_use_counts_where_it_is_more_than_the_requests():
    pods = [b.pod("p", node="w", owner=WEB)]
    usage = Usage({"default/p": Use(3900, 2**20)}, {"w": Use(3900, 2**20), "master": Use(500, 2**20)})
    assert verdicts([MASTER, b.node("w")], pods, usage=usage)["w"].startswith("sometimes")


def test_kpsshs_own_pods_keep_one_node():
    own = b.pod("provider", node="a", owner=WEB, labels={"app.kubernetes.io/name": "kpssh"})
    found = verdicts([b.node("a"), b.node("b")], [own])
    assert found["a"].startswith("stays: kpssh's own pod") and found["b"].startswith("now")


@pytest.mark.parametrize("fenced", [0, 100])
def test_a_large_cluster_gets_nearly_all_of_its_sleepers(fenced):
    """Fenced Nodes have room that no pod can use."""
    nodes = [b.node(f"n{n}", 8) for n in range(200)]
    pods = [b.pod(cpu="100m", node=node.name, owner=WEB) for node in nodes for _ in range(40)]
    fence = {"labels": MASTER.labels, "taints": [{"key": "fence", "effect": "NoSchedule"}]}
    found = verdicts([*nodes, *(b.node(f"f{n}", 8, **fence) for n in range(fenced))], pods)
    assert 95 <= sum(each.startswith("now") for each in found.values()) <= 100


@pytest.mark.parametrize("seed", range(20))
def test_all_the_nodes_that_could_sleep_now_could_do_so_together(seed):
    random = Random(seed)
    nodes = [b.node(f"n{n}", random.choice([2, 4, 8])) for n in range(8)]
    pods = [
        b.pod(cpu="500m", node=node.name, owner=WEB) for node in nodes for _ in range(random.randrange(5))
    ]
    found = verdicts(nodes, pods)
    awake = [node for node in nodes if not found[node.name].startswith("now")]
    gone = {node.name for node in nodes} - {node.name for node in awake}
    after = [b.pod(pod.name, "500m") if pod.spec.node_name in gone else pod for pod in pods]
    state = Snapshot(b.NOW, nodes=awake, pods=after)
    assert gone and plan(state).unschedulable == []
    # And no further one could.
    for node in awake:
        moved = [b.pod(pod.name, "500m") if pod.spec.node_name == node.name else pod for pod in after]
        assert plan(
            replace(state, nodes=[each for each in awake if each is not node], pods=moved)
        ).unschedulable
