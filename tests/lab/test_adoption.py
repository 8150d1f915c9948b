"""`assess`, `host adopt` and `host release`, on the real API server."""

import pytest
import yaml

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.profile import SSHJoinProfile
from kpssh.lab import manifests
from kpssh.lab.switch import NAME
from tests.support.api import Refused, eventually
from tests.support.commands import Commands
from tests.support.kubeadm_workers import DATA, WEB, WORKERS, kubeadm_workers
from tests.support.power import Rack
from tests.support.processes import FAULTS
from tests.support.workers import add_worker, wait_in_service, wait_out, wait_released

CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


@pytest.fixture
def kpssh(lab):
    return Commands(lab)


def adopting(cluster, name, *flags, machine=None):
    """A simulated host's sshd has a port of its own."""
    state = cluster.sim.state(machine or name)
    address = ["--address", state["address"]] if machine else []
    return ("host", "adopt", name, "--user", "kpssh", "--port", state["port"], *address, *flags)


def hurry(cluster, pool=names.EXISTING):
    cluster.patch(NodePool, pool, {"spec": {"disruption": {"consolidateAfter": "1s"}}})


@pytest.mark.real
@pytest.mark.timeout(900)
def test_kubeadm_workers_are_adopted_sleep_wake_and_are_released_though_killed_at_every_step(
    cluster, kpssh, tmp_path
):
    rack = Rack(cluster)
    with kubeadm_workers(cluster) as story:
        for host in WORKERS:
            rack.switch.plug(host)
        found = {each["name"]: each for each in kpssh.json("assess")["nodes"]}
        assert [found[name]["verdict"] for name in WORKERS] == ["stays", "stays"]
        assert "PersistentVolume db" in found[DATA]["reason"] and "no other Node" in found[WEB]["reason"]

        before = story.containers()
        (record := tmp_path / "steps").touch()
        cluster.start("crash", str(record), "power", **FAULTS)
        power = ("--device", NAME, "--policy", "OnDemand", "--idle-after", "1s")
        said = kpssh("host", "adopt", "--all", "--user", "kpssh", *power)
        assert f"{DATA}: found on outlet 1.2" in said and "After another 1s it halts" in said
        hurry(cluster)
        rack.set(DATA, haltGrace="1s", bootTimeout="20s")
        for host in WORKERS:
            wait_in_service(cluster, host, 120)
            assert cluster.host(host).status.certificate_due_time and cluster.host(host).status.epoch == 0
        assert story.containers() == before

        story.sleeps_and_wakes(rack)

        before = story.containers()
        kpssh("host", "release", *WORKERS, "--timeout", "0s")
        story.wait_given_back()
        assert story.containers() == before and cluster.hosts() == []
    steps = record.read_text()
    # `join` is not among them: the boot has started the kubelet by the time that a provider is back.
    for step in ("provider: during leave", "power: before poweroff", '"Switched"', "after uninstall"):
        assert step in steps
    assert "DELETE nodes" not in steps and "secrets" not in steps.replace("PATCH secrets", "")


def test_a_refusal_names_its_reason_and_nothing_is_written(cluster, kpssh):
    add_worker(cluster, "good", {"rack": "1"})
    add_worker(cluster, "master", CONTROL_PLANE | {"rack": "1"})
    add_worker(cluster, "cloud", {names.NODE_POOL: "spot"})
    add_worker(cluster, "snap", unit="snap.microk8s.daemon-kubelite")
    before = cluster.nodes()
    cases = {
        "master: it cannot be adopted, because it runs the control plane": adopting(
            cluster, "good", "master"
        ),
        "belongs to Karpenter": adopting(cluster, "cloud"),
        "its kubelet is run by snap.microk8s.daemon-kubelite": adopting(cluster, "snap"),
        "leads to a different machine (snap)": adopting(cluster, "good", machine="snap"),
        "godo: there is no such Node": ("host", "adopt", "godo"),
        "it runs the control plane\nNothing was changed": ("host", "adopt", "-l", "rack=1"),
        "no Node matches rack=2": ("host", "adopt", "-l", "rack=2"),
        "name the Nodes": ("host", "adopt", "good", "--all"),
        "give one for each of these, in order: good, snap": ("host", "adopt", "--all", "--outlet", "1"),
        "no valid PowerDevice poe": adopting(cluster, "good", "--device", "poe"),
        "has no SSHHost good": ("host", "release", "good"),
    }
    for words, command in cases.items():
        assert words in kpssh(*command, status=1)

    kinds = [
        each["kind"]
        for each in yaml.safe_load_all(
            kpssh.run(*adopting(cluster, "good", "--dry-run", "-o", "yaml")).stdout
        )
    ]
    assert kinds[-4:] == ["SSHJoinProfile", "SSHNodeClass", "NodePool", "SSHHost"] and "Secret" not in kinds

    tainted = {"spec": {"taints": [{"key": "busy", "effect": "NoSchedule"}]}}
    for name in ("master", "cloud", "snap"):
        cluster.patch(Node, name, tainted)
    cluster.add_pod("provider", labels={"app.kubernetes.io/name": "kpssh"})
    eventually(lambda: cluster.get(Pod, "provider").ready)
    assert "default/provider would have no Node that stays on" in kpssh(*adopting(cluster, "good"), status=1)
    assert [
        each for model in (SSHHost, SSHNodeClass, NodePool, SSHJoinProfile) for each in cluster.list(model)
    ] == []
    assert [node.labels for node in cluster.nodes()] == [node.labels for node in before]


def test_the_commands_follow_a_worker_through_every_way_of_ending_its_adoption(cluster, kpssh):
    before = cluster.get(Node, add_worker(cluster, "w"))
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1)
    pods = [pod.uid for pod in cluster.pods()]
    assert "Nothing happens until kpssh runs" in kpssh(*adopting(cluster, "w"))
    processes = cluster.run()
    claim = wait_in_service(cluster, "w")
    pool = cluster.get(NodePool, names.EXISTING).spec.template.spec
    assert (pool.taints, pool.expire_after) == ((), "Never")
    assert "Nothing is wrong" in kpssh("doctor", "--strict")
    assert "`kpssh host release w` gives it back" in kpssh("why", "node/w")
    assert "sshhost/w unchanged" in kpssh("host", "adopt", "w") and kpssh.json("assess")["command"] is None
    for edit, words in (
        ({"adoption": None}, "cannot be changed"),
        ({"nodeLabels": {"a": "b"}}, "its Node has them"),
    ):
        with pytest.raises(Refused, match=words):
            cluster.patch(SSHHost, "w", {"spec": edit})

    # The garbage collector deletes the claim, also in the foreground, where it would take dependents first.
    cluster.request("DELETE", cluster.path(NodePool, names.EXISTING), {"propagationPolicy": "Foreground"})
    wait_released(cluster, before)
    eventually(lambda: not cluster.get(NodePool, names.EXISTING))
    kpssh("host", "adopt", "w")
    claim = wait_in_service(cluster, "w")
    cluster.delete(NodeClaim, claim.name)
    wait_released(cluster, before)
    assert "someone deleted NodeClaim" in kpssh("status")
    kpssh("host", "adopt", "w")
    wait_in_service(cluster, "w")
    assert "1 released" in kpssh("drain", "--yes")
    wait_released(cluster, before, 0)
    kpssh("drain", "--undo")
    wait_in_service(cluster, "w")
    assert [pod.uid for pod in cluster.pods()] == pods and cluster.phases() == []

    kpssh("host", "park", "w")
    assert not any(pod.ready for pod in cluster.pods()) and wait_out(cluster, "w").uid == before.uid
    processes["provider"].stop()
    assert "kpssh is not running" in kpssh("host", "release", "w", status=1)
    provider = cluster.start("provider")
    eventually(lambda: len(provider.leases()) == 2)
    assert "sshhost/w released" in kpssh("host", "release", "w")
    wait_released(cluster, before)

    kpssh(*adopting(cluster, "w"))
    wait_in_service(cluster, "w")
    for process in cluster.processes:
        process.stop()
    kpssh("host", "release", "w", "--force")
    wait_released(cluster, before, 5)


def test_an_eks_hybrid_node_that_is_out_joins_again_to_be_released(cluster, kpssh):
    taint = {"key": "reserved", "effect": "NoSchedule"}
    add_worker(
        cluster,
        "mi-1",
        {"disk": "ssd"},
        [taint],
        provider_id="eks-hybrid:///eu-west-1/prod/mi-1",
        node_name="mi-1",
    )
    kpssh(*adopting(cluster, "mi-1"))
    node_class = cluster.get(SSHNodeClass, "hybrid").spec
    assert node_class.join_profile_ref.name == "nodeadm-ssm" and node_class.join_secret_ref is None
    assert node_class.vars.items() >= {"clusterName": "prod", "region": "eu-west-1"}.items()
    hurry(cluster, "hybrid")
    cluster.run()
    eventually(lambda: cluster.nodes() == cluster.claims() == [] and cluster.phases() == ["leave"])
    cluster.patch(NodePool, "hybrid", {"spec": {"disruption": {"consolidateAfter": "2m"}}})
    assert "joining the cluster again" in kpssh("host", "release", "mi-1")
    node = cluster.get(Node, "mi-1")
    assert (
        node.labels["disk"] == "ssd"
        and not node.metadata.finalizers
        and cluster.sim.state("mi-1")["kubelet_enabled"]
    )
    eventually(lambda: [each.key for each in cluster.get(Node, "mi-1").spec.taints] == ["reserved"])


def test_assess_needs_only_the_right_to_list_and_says_what_it_could_not_read(cluster, lab, kpssh, tmp_path):
    add_worker(cluster, "w")
    group = "rbac.authorization.k8s.io"
    rules = [{"apiGroups": ["", "apps", "storage.k8s.io"], "resources": ["*"], "verbs": ["list"]}]
    role = {"apiGroup": group, "kind": "ClusterRole", "name": "reader"}
    subjects = [{"apiGroup": group, "kind": "User", "name": "reader"}]
    cluster.apply(
        manifests.manifest(f"{group}/v1", "ClusterRole", "reader", rules=rules),
        manifests.manifest(f"{group}/v1", "ClusterRoleBinding", "reader", roleRef=role, subjects=subjects),
    )
    config = yaml.safe_load(lab.site.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "reader"
    (path := tmp_path / "my config").write_text(yaml.safe_dump(config))

    found = kpssh.json("assess", "--kubeconfig", path, "--watts", 10, "--price", 0.25)
    assert found["estimate"] == {"nodes": 1, "watts": 10, "kWhPerYear": 87.6, "moneyPerYear": 21.9}
    assert found["command"] == f"kpssh host adopt w --copy-key --kubeconfig '{path}'"
    assert [each for each in found["warnings"] if "may not" in each] == [
        "you may not list poddisruptionbudgets, so some Nodes may be judged wrongly"
    ]
    for flags in (("--price", 1), ("--watts", -1), ("--watts", "nan")):
        assert "--watts" in kpssh("assess", *flags, status=1)
