"""`kpssh assess`, from its start to its exit, on 1,000 Nodes and 10,000 pods in the real API server."""

import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measure import median, report
from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.pod import Pod
from kpssh.lab import manifests
from kpssh.lab.processes import Daemon
from kpssh.lab.sim import objects
from tests.support.cluster import merged, pod_manifest

NODES, PODS = 1_000, 10_000


def _node(number):
    name, room = f"worker-{number}", {"cpu": "16", "memory": "64Gi", "pods": "110"}
    labels = {names.HOSTNAME: name, names.OS: "linux", names.ZONE: f"zone-{number % 3}"}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return merged(manifests.manifest("v1", "Node", name, status=status), {"metadata": {"labels": labels}})


def _pod(number):
    """In 500 workloads of different sizes, which fill about half of the cluster."""
    app, dice = f"app-{number % 500}", random.Random(number % 500)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": True}
    pod = pod_manifest(f"pod-{number}", f"{dice.randrange(100, 1500)}m", {"app": app})
    return merged(pod, {"metadata": {"ownerReferences": [owner]}})


def assessing(cluster):
    # The Nodes have no kubelets, and the pods no owners. The controllers would remove both.
    for name in ("kube-controller-manager", "kube-scheduler"):
        Daemon(cluster.lab.site, name).stop()

    def add_node(number):
        cluster.request("POST", cluster.path(Node), node := _node(number))
        cluster.patch(Node, node["metadata"]["name"], {"spec": {"taints": None}})

    def add_pod(number):
        cluster.request("POST", cluster.path(Pod), _pod(number))
        name, target = f"pod-{number}", {"name": f"worker-{random.Random(number).randrange(NODES)}"}
        cluster.request(
            "POST", f"{cluster.path(Pod, name)}/binding", {"metadata": {"name": name}, "target": target}
        )
        cluster.patch(Pod, name, {"status": objects.running_pod((("main", "pause"),))})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_node, range(NODES)))
        list(pool.map(add_pod, range(PODS)))
    seconds = []
    for _ in range(5):
        began = time.monotonic()
        result = cluster.lab.run([sys.executable, "-m", "kpssh", "assess", "-o", "json"], check=True)
        seconds.append(time.monotonic() - began)
    verdicts = Counter(each["verdict"] for each in json.loads(result.stdout)["nodes"])
    report(
        "`kpssh assess`, 1,000 Nodes and 10,000 pods",
        median(seconds),
        "s",
        most=5,
        baseline=str(dict(verdicts)),
    )
