"""The planner and the real kube-scheduler agree on which pod may go on which node."""

import itertools
import json
import time
from collections import Counter
from random import Random

import pytest

from kpssh.api import names
from kpssh.api.core import Node, PodDisruptionBudget
from kpssh.api.manifests.reading import Document
from kpssh.api.pod import Pod
from kpssh.api.storage import PersistentVolumeClaim, StorageClass
from kpssh.api.values.quantity import quantities
from kpssh.lab.manifests import manifest
from kpssh.planner.explain import explain
from kpssh.planner.offline.assemble import assemble
from kpssh.planner.offline.objects import Objects
from kpssh.planner.state.pending import is_never_evicted
from tests.support import builders as b
from tests.support import constraints, scenarios
from tests.support.api import Refused, collection, eventually

NAMESPACES = ("default", "elsewhere")
NODES, TRIALS = 6, 110


def add_nodes(cluster, random, prefix):
    """Nodes with no kubelet. A resource that each alone has steers a pod there, and sways no rule."""
    made = []
    for number in range(NODES):
        name = f"{prefix}-{number}"
        room = {
            "cpu": random.choice("248"),
            "memory": random.choice(("3Gi", "8Gi")),
            "pods": "9",
            f"example.com/{name}": "99",
        }
        room |= {constraints.GPU: "1"} if random.random() < 0.3 else {}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {names.HOSTNAME: name, **constraints.node_labels(random)}},
            "spec": {
                # The controller manager would evict behind the test's back for a NoExecute taint.
                "taints": [
                    each
                    for each in constraints.TAINTS
                    if random.random() < 0.2 and each["effect"] != "NoExecute"
                ],
                "unschedulable": random.random() < 0.05,
            },
            "status": {"capacity": room, "allocatable": room, "conditions": [b.READY]},
        }
        cluster.request("POST", collection("v1", "Node"), node)
        made.append(node)
    eventually(lambda: not any(each.has_taint("node.kubernetes.io/not-ready") for each in cluster.list(Node)))
    for node in made:
        # The scheduler has seen the node as it is now, once it accepts a pod that minds a not-ready taint.
        tolerations = [
            {"key": key, "operator": "Exists"} for key in ("team", "node.kubernetes.io/unschedulable")
        ]
        canary = steered(constraints.pod_manifest(random, "canary", odds=0), node)
        canary["spec"]["tolerations"] = tolerations
        cluster.request("POST", collection("v1", "Pod"), canary)
        eventually(lambda: cluster.get(Pod, "canary").spec.node_name, every=0.005)
        cluster.delete(Pod, "canary", force=True)
    return made


def steered(pod, node):
    limits = pod["spec"]["containers"][0]["resources"].setdefault("limits", {})
    limits[f"example.com/{node['metadata']['name']}"] = "1"
    return pod


def scheduler_accepts(cluster, pod):
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    cluster.request("POST", collection("v1", "Pod", namespace), pod)
    judged = eventually(
        lambda: (found := cluster.get(Pod, name, namespace)).status.condition("PodScheduled") and found,
        every=0.005,
    )
    if not judged.spec.node_name:
        cluster.delete(Pod, name, namespace, force=True)
    return bool(judged.spec.node_name)


def planner_verdict(manifests, pod, node):
    """From the manifests as they were sent, so the API server's defaults are compared too."""
    state = assemble(Objects(Document("test", each) for each in (*manifests, pod)), b.NOW)
    verdicts = explain(state, next(each for each in state.pods if not each.spec.node_name))
    return next(each for each in verdicts if each.name == node["metadata"]["name"])


@pytest.fixture
def elsewhere(cluster):
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "elsewhere"}})
    cluster.apply(
        {
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": "default", "namespace": "elsewhere"},
        }
    )
    yield
    cluster.request("DELETE", collection("v1", "Pod", "elsewhere"), {"gracePeriodSeconds": 0})


def compare(cluster, seed):
    random, causes = Random(seed), Counter()
    nodes = add_nodes(cluster, random, f"node-{seed}")
    manifests = list(nodes)
    for trial in range(TRIALS):
        node = random.choice(nodes)
        pod = steered(constraints.pod_manifest(random, f"pod-{seed}-{trial}", NAMESPACES), node)
        verdict = planner_verdict(manifests, pod, node)
        accepted = scheduler_accepts(cluster, pod)
        assert accepted == (verdict.cause is None), f"{verdict} for {json.dumps(pod)}"
        causes[verdict.cause] += 1
        if accepted:
            pod["spec"]["nodeName"] = node["metadata"]["name"]
            manifests.append(pod)
    for namespace in NAMESPACES:
        cluster.request("DELETE", collection("v1", "Pod", namespace), {"gracePeriodSeconds": 0})
    cluster.request("DELETE", collection("v1", "Node"))
    return causes


def test_they_agree_over_random_constraints(cluster, elsewhere):
    causes = sum((compare(cluster, seed) for seed in range(5)), Counter())

    print(causes.most_common())
    assert causes[None] > 75
    for rule in (
        "lacks",
        "label",
        "taint",
        "port",
        "node affinity",
        "pod affinity",
        "by pod anti",
        "another pod",
        "spread",
    ):
        assert any(rule in (cause or "") for cause in causes), f"no trial turned on {rule!r}"


@pytest.fixture
def clear(cluster):
    def clear():
        for kind in ("Pod", "PersistentVolumeClaim", "PersistentVolume", "Node"):
            cluster.sweep(collection("v1", kind))
        cluster.sweep(collection("storage.k8s.io/v1", "CSINode"))
        cluster.sweep(collection("node.k8s.io/v1", "RuntimeClass"))

    yield clear
    clear()


def planned_node(launch):
    room = quantities(launch.offer.allocatable)
    node = manifest(
        "v1",
        "Node",
        launch.offer.host.name,
        status={"capacity": room, "allocatable": room, "conditions": [b.READY]},
    )
    return node | {"metadata": node["metadata"] | {"labels": launch.offer.labels}}


def test_the_scheduler_places_every_pod_of_a_hard_scenario_on_the_planned_nodes(cluster, clear):
    for kind, seed in itertools.product(scenarios.KINDS, range(3)):
        result = (scenario := kind(Random(seed))).plan()
        assert result.unschedulable == [] and len(result.launches) <= scenario.most_launches, (kind, seed)
        for each in (*scenario.others, *map(planned_node, result.launches)):
            cluster.request("POST", collection(each["apiVersion"], each["kind"]), each)
        eventually(lambda: not any(node.spec.taints for node in cluster.nodes()))
        eventually(lambda: all(each.status.phase == "Bound" for each in cluster.list(PersistentVolumeClaim)))
        for pod in scenario.pods:
            # The API server's own cache of RuntimeClasses may be a moment behind.
            eventually(lambda pod=pod: cluster.request("POST", collection("v1", "Pod"), pod))
        eventually(lambda: all(pod.spec.node_name for pod in cluster.pods()), 45)
        clear()


def test_they_agree_on_which_pods_can_never_be_evicted(cluster):
    rules = ({"maxUnavailable": 0}, {"minAvailable": "100%"}, {"minAvailable": 2}, {"minAvailable": 1})
    cases = list(
        itertools.product(rules, ("IfHealthyBudget", "AlwaysAllow"), (1, 2), ("Ready", "Running", "Pending"))
    )
    cases = Random(0).sample(cases, 24)
    for number, (rule, policy, budgets, state) in enumerate(cases):
        pods = scenarios.pods(f"app-{number}", 2, "1m", schedulerName="none")
        for pod, own in zip(pods, (state, "Ready"), strict=True):
            cluster.request("POST", collection("v1", "Pod"), pod)
            status = {"phase": own.replace("Ready", "Running"), "conditions": [b.READY] * (own == "Ready")}
            cluster.patch(Pod, pod["metadata"]["name"], {"status": status})
        spec = {
            "selector": {"matchLabels": {"app": f"app-{number}"}},
            "unhealthyPodEvictionPolicy": policy,
            **rule,
        }
        cluster.apply(
            *(
                manifest("policy/v1", "PodDisruptionBudget", f"b-{number}-{n}", "default", spec=spec)
                for n in range(budgets)
            )
        )

    def are_counted():
        listed = cluster.request("GET", cluster.path(PodDisruptionBudget))["items"]
        return all(each["status"].get("conditions") for each in listed)

    eventually(are_counted)
    budgets, verdicts = cluster.list(PodDisruptionBudget), set()
    for pod in (each for each in cluster.pods() if each.name.endswith("-0")):
        try:
            eviction = manifest("policy/v1", "Eviction", pod.name, "default")
            refused = not cluster.request(
                "POST", f"{cluster.path(Pod, pod.name)}/eviction", eviction, dryRun="All"
            )
        except Refused:
            refused = True
        assert refused == is_never_evicted(pod, budgets), cases[int(pod.name.split("-")[1])]
        verdicts.add(refused)
    assert verdicts == {True, False}


def test_they_agree_on_the_default_storage_class(cluster):
    marked = {"storageclass.kubernetes.io/is-default-class": "true"}
    for names_made_together in (("a-older",), ("c-newer", "b-newer")):
        time.sleep(1.1)  # a creation time is in whole seconds
        for name in names_made_together:
            made = manifest("storage.k8s.io/v1", "StorageClass", name, provisioner="example.org/none")
            cluster.apply(made | {"metadata": {"name": name, "annotations": marked}})
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = manifest("v1", "PersistentVolumeClaim", "data", "default", spec=spec)
    classes = [
        {"apiVersion": each.API_VERSION, "kind": each.KIND, **each.dump()}
        for each in cluster.list(StorageClass)
    ]
    (planned,) = assemble(Objects(Document("test", each) for each in (*classes, claim)), b.NOW).volume_claims

    def admitted():
        return cluster.request("POST", collection("v1", "PersistentVolumeClaim"), claim, dryRun="All")["spec"]

    eventually(lambda: admitted().get("storageClassName") == planned.spec.storage_class_name != "a-older", 5)
