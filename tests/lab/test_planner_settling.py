"""Plans carried out by the provider and the real scheduler, on simulated hosts."""

import json
import sys

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.pod import Pod
from tests.support import builders as b
from tests.support.api import eventually
from tests.support.packing import start


def test_a_reference_fleet_settles_near_its_optimum(cluster, compat_data):
    folder = compat_data / "packing"
    optimum = json.loads((folder / "optima.json").read_text())["fleet-1.yaml"]["optimalCPUs"]

    joined = start(cluster, folder / "fleet-1.yaml")

    eventually(lambda: optimum <= joined() <= 1.15 * optimum, 90, 0.5)


def test_pods_with_rules_between_them_all_run(cluster):
    cluster.run(("probe", "provider"))
    cluster.add_pool(after="Never")
    for zone in "abc":
        cluster.add_simulated(3, cpu=2, spec={"nodeLabels": {names.ZONE: zone}})
    cluster.wait_available()

    cluster.add_deployment("cache", 3, "300m", affinity=b.apart(b.term("cache", names.ZONE)))
    cluster.add_deployment("web", 3, "300m", affinity=b.near(b.term("cache")) | b.apart(b.term("web")))
    cluster.add_deployment("api", 6, "200m", topologySpreadConstraints=[b.spread("api", minDomains=3)])

    for app, count in (("cache", 3), ("web", 3), ("api", 6)):
        cluster.wait_replicas(app, count)
    assert sorted(node.labels[names.ZONE] for node in cluster.list(Node)) == ["a", "b", "c"]


def test_plan_shows_what_would_join_and_changes_nothing(cluster, lab):
    cluster.run(("probe",))
    cluster.add_pool()
    cluster.add_simulated(cpu=1)
    (large,) = cluster.add_simulated(cpu=4)
    cluster.add_pod("fits", "2")
    cluster.add_pod("huge", "9")
    cluster.wait_available()
    eventually(lambda: all(pod.provisionable for pod in cluster.list(Pod)))

    ran = lab.run([sys.executable, "-m", "kpssh", "plan", "-o", "json", "--kubeconfig", str(lab.kubeconfig)])

    shown = json.loads(ran.stdout)
    assert shown["launch"] == [{"host": large, "nodePool": "lab", "wake": False, "pods": ["default/fits"]}]
    (huge,) = shown["unschedulable"]
    assert huge["pod"] == "default/huge"
    assert huge["reason"].startswith("InsufficientCapacity: 2 hosts lack cpu; it requests")
    assert cluster.claims() == []
