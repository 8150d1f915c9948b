"""The real `helm install`: the image, the chart's own pods, and their own rights."""

import json
import zipfile

import pytest
import yaml

from kpssh.api import names
from kpssh.api.core import Lease, Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from kpssh.api.profile import SSHJoinProfile
from kpssh.lab import byhand
from tests.support.alerts import Recording
from tests.support.api import eventually
from tests.support.chart import CHART, PROCESSES, load, metrics_used
from tests.support.cluster import merged
from tests.support.commands import Commands
from tests.support.kubeadm_workers import DATA, WORKERS, kubeadm_workers
from tests.support.power import Rack
from tests.support.release import NAMESPACE, fleet_values
from tests.support.scenes import FROZEN
from tests.support.workers import wait_in_service

KARPENTER_CRDS = ("nodepools.karpenter.sh", "nodeclaims.karpenter.sh")
HOSTS_CRD = f"sshhosts.{names.GROUP}"
SUFFIXES = {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}


def make_zombie(lab, host):
    """A kubelet that is kpssh's by its providerID, and that no claim owns."""
    byhand.must_run(lab, host, "install")
    token = byhand.create_token(lab)
    values = {"BOOTSTRAP_TOKEN": token, "PROVIDER_ID": f"kpssh://{NAMESPACE}/{host}"}
    byhand.must_run(lab, host, "join", values | {"TAINTS": f"{names.POOL_TAINT}:NoSchedule"})
    return token


def workload(cluster):
    """What must not change while kpssh is restarted."""
    pod = cluster.request("GET", cluster.path(Pod, "pod"))
    (claim,), node = cluster.claims(), cluster.get(Node, pod["spec"]["nodeName"])
    assert not (claim.deleting or node.has_taint(names.DISRUPTED) or "deletionTimestamp" in pod["metadata"])
    container = pod["status"]["containerStatuses"][0]
    return (
        container["containerID"],
        container["ready"],
        claim.uid,
        node.uid,
        cluster.host("host-1").status.epoch,
    )


@pytest.mark.real
@pytest.mark.timeout(1200)
def test_the_chart_runs_a_fleet_from_install_to_uninstall(archive, release, cluster, lab, tmp_path):
    release.add_node("host-3", archive)
    rack = Rack(cluster)
    cluster.add_real("host-1", "host-2")  # only so that they are made to leave, should this fail
    release.make_bare()
    fleet = fleet_values(lab, rack.switch)

    # Seeded pools outlive a rollback, and go with their release.
    release.helm("install", fleet=fleet, **{process: {"replicas": 0} for process in PROCESSES})
    seeded = {pool.uid for pool in cluster.list(NodePool)}
    release.helm("upgrade")
    assert not any("helm.sh/resource-policy" in pool.annotations for pool in cluster.list(NodePool))
    assert release.run("rollback", "kpssh", "1").returncode == 0
    assert {pool.uid for pool in cluster.list(NodePool)} == seeded and len(seeded) == 2
    assert release.uninstall().returncode == 0 and cluster.list(NodePool) == []
    lab.kubectl("delete", "crd", *KARPENTER_CRDS)
    release.age_crd(HOSTS_CRD)

    # One values file, on a cluster with no Karpenter, over the CRDs of an older kpssh.
    notes = release.helm(
        "install",
        networkPolicy={"enabled": True},
        rbac={"operators": [{"kind": "Group", "name": "on-call"}]},
        **{process: {"replicas": 2} for process in PROCESSES},
    )
    assert "get sshhosts" in notes and "WARNING" not in notes and "create secret" not in notes
    release.wait_pods(8)
    eventually(lambda: cluster.get(NodePool, "lab").status.holds("Ready"))

    cluster.wait_state("host-2", "Available")
    token = make_zombie(lab, "host-2")
    cluster.wait_event("ZombieLeft", "host-2")
    byhand.delete_token(lab, token)
    assert lab.ssh("host-2", "systemctl is-active kubelet").stdout == "inactive\n"
    assert [node.name for node in cluster.nodes()] == ["host-3"]

    # The switch's forwarding table proves its outlet, and the idle host sleeps until a pod needs it.
    rack.wait("Off", "host-1", timeout=90)
    assert rack.moves("host-1") == ["off"]
    (recording := Recording(tmp_path)).add(release.metrics(), minutes=30)
    cluster.add_pod(nodeSelector={names.INSTANCE_TYPE: "sleeper"})
    assert cluster.wait_running(timeout=120) == "host-1"
    eventually(lambda: cluster.claims()[0].status.holds("Ready") and not cluster.tokens())
    before = workload(cluster)

    families = release.metrics()
    served = {each.name + suffix for each in families for suffix in SUFFIXES.get(each.type, [""])}
    assert metrics_used() - served == set()
    recording.add(families, minutes=30)
    assert recording.fired() == set()
    held = [
        sample.labels["role"]
        for each in families
        if each.name == "kpssh_leader"
        for sample in each.samples
        if sample.value
    ]
    assert sorted(held) == ["power", "probe", "probe", "provider", "provider-hosts", "reaper"]
    assert "traceback" not in release.logs().lower()

    leaders = {role: release.leader(role) for role in ("provider", "reaper", "power")}
    for pod in leaders.values():
        cluster.delete(Pod, pod, NAMESPACE)
    eventually(lambda: all(release.leader(role) not in ("", old) for role, old in leaders.items()))
    old_pods = {pod.name for pod in release.wait_pods(8)}
    assert workload(cluster) == before

    # The upgrade restarts every process and adopts the pools. The karpenter.sh CRDs are now someone else's.
    release.restore_crds("karpenter.sh")
    lab.kubectl(
        "patch",
        "crd",
        *KARPENTER_CRDS,
        "--type=json",
        "-p",
        '[{"op": "add", "path": "/spec/names/categories/-", "value": "theirs"}]',
    )
    theirs = [release.crd(name)["spec"] for name in KARPENTER_CRDS]
    release.age_crd(HOSTS_CRD)
    pool = cluster.get(NodePool, "lab")
    (operator := Commands(lab).as_user(tmp_path, "alice", "on-call"))("pause", "--reason", "upgrade")
    release.helm(
        "upgrade",
        "--wait",
        settings={"probeInterval": "20s"},
        fleet={"pools": {"lab": {"limits": {"cpu": "8"}}, "dropped": None}},
    )
    assert not old_pods & {pod.name for pod in release.wait_pods(8)}
    eventually(lambda: all(release.leader(role) not in ("", *old_pods) for role in leaders))
    assert workload(cluster) == before
    assert [(each.uid, each.spec.limits) for each in cluster.list(NodePool)] == [(pool.uid, {"cpu": "8"})]
    assert "additionalPrinterColumns" in release.crd(HOSTS_CRD)["spec"]["versions"][0]

    cluster.delete(Pod, "pod")
    cluster.add_pod("stays", nodeSelector={names.INSTANCE_TYPE: "awake"})
    assert cluster.wait_running("stays") == "host-2"
    # The pause has outlasted the upgrade. It has kept the empty host while the other joined.
    assert "paused by alice (upgrade)" in operator("why", "host/host-1")
    assert [claim.deleting for claim in cluster.claims()] == [False, False]
    operator("resume")
    rack.wait("Off", "host-1")
    assert "traceback" not in release.logs().lower()

    # The logs name the hosts, so this secret is in them.
    cluster.add_secret("planted", value="host-2")
    Commands(lab).run("doctor", "--bundle", tmp_path / "bundle.zip")
    with zipfile.ZipFile(tmp_path / "bundle.zip") as bundle:
        logs = "".join(bundle.read(name).decode() for name in bundle.namelist() if name.startswith("logs/"))
    assert '"host": "[redacted]"' in logs and "host-2" not in logs

    # An edit to a sleeping host must not hold `--wait` up.
    frozen = {"lab": {"disruption": {"budgets": FROZEN}}}
    release.helm(
        "upgrade", "--wait", fleet={"hosts": {"host-1": {"power": {"idleWatts": 3}}}, "pools": frozen}
    )

    # A bad merge loses the pool, or the hosts. And someone applies the uninstall Job by hand.
    whole, stays = release.values, cluster.get(Pod, "stays")
    with pytest.raises(AssertionError, match=r"fleet\.pools no longer has lab"):
        release.helm("upgrade", fleet={"pools": None})
    release.values = whole
    release.helm("upgrade", "--no-hooks", fleet={"hosts": {"host-2": None}})
    assert cluster.wait_event("DisruptionBlocked", "host-2", saying="budgets")
    hooks = load(release.run("get", "hooks", "kpssh").stdout)
    lab.apply(*(each for each in hooks if each["metadata"]["name"] == "kpssh-retire"))
    assert release.run("rollback", "kpssh").returncode == 0
    eventually(lambda: "Helm is not uninstalling" in release.logs(), every=0.5)
    assert not cluster.wait_state("host-2", "InUse").deleting and cluster.get(Pod, "stays") == stays
    # Uninstalling with one host asleep and the other joined. It strands no host that it may not wake.
    cluster.annotate(SSHHost, "host-1", {names.MAINTENANCE: "new disk"})
    refused = release.uninstall()
    assert refused.returncode and "someone else has parked host-1" in refused.stdout + refused.stderr
    assert len(release.pods()) == 8 and cluster.get(Pod, "stays").active
    cluster.annotate(SSHHost, "host-1", {names.MAINTENANCE: "power"})
    result = release.uninstall()
    assert result.returncode == 0, result.stderr
    assert rack.moves("host-1") == ["off", "on", "off", "on"]
    for host in ("host-1", "host-2"):
        assert lab.ssh(host, "systemctl is-enabled kubelet").stdout == "disabled\n"
    assert [node.name for node in cluster.nodes()] == ["host-3"]
    kinds = (NodePool, SSHNodeClass, SSHJoinProfile, Lease)
    assert [
        *cluster.hosts(),
        *cluster.claims(),
        *cluster.tokens(),
        *(x for kind in kinds for x in cluster.list(kind)),
    ] == []
    eventually(lambda: release.leftovers() == [], every=0.5)
    assert [release.crd(name)["spec"] for name in KARPENTER_CRDS] == theirs

    requests = release.requests()
    denied = [
        (who, each["verb"], each["requestURI"])
        for who, each in requests
        if each["responseStatus"]["code"] in (401, 403)
    ]
    assert denied == []
    for program in (*PROCESSES, "prepare", "rollback", "retire"):
        users = {each["user"]["username"] for who, each in requests if who == program}
        assert users == {f"system:serviceaccount:{NAMESPACE}:kpssh-{program}"}


@pytest.mark.real
def test_rendered_manifests_install_it_and_can_be_applied_again(archive, release, cluster, lab):
    release.add_node("host-3", archive)
    cluster.add_real("host-2")  # only so that it is made to leave, should this fail
    fleet = fleet_values(lab, Rack(cluster).switch)
    release.make_bare()
    del fleet["hosts"]["host-1"]
    values = json.dumps(release.values | {"fleet": fleet})
    rendered = release.run(
        "template", "kpssh", CHART, "--values=-", "--api-versions=karpenter.sh/v1", input=values
    )
    Commands(lab).run("crds", "--karpenter", "--apply")
    lab.kubectl("apply", "-f", "-", input=rendered.stdout)
    release.wait_pods(len(PROCESSES))
    cluster.add_pod(nodeSelector={names.INSTANCE_TYPE: "awake"})
    assert cluster.wait_running(timeout=120) == "host-2"
    pod = cluster.get(Pod, "pod")
    lab.kubectl("apply", "-f", "-", input=rendered.stdout)
    assert lab.kubectl("get", "jobs", "-n", NAMESPACE, "-o", "name").split() == ["job.batch/kpssh-prepare"]
    assert (now := cluster.get(Pod, "pod")).uid == pod.uid and not now.deleting
    Commands(lab).run("drain", "--yes")
    assert lab.ssh("host-2", "systemctl is-enabled kubelet").stdout == "disabled\n"


@pytest.mark.real
@pytest.mark.timeout(900)
def test_the_chart_adopts_kubeadm_workers_and_its_uninstall_gives_them_back(archive, release, cluster, lab):
    release.add_node("host-3", archive)
    rack = Rack(cluster)
    cluster.delete(PowerDevice, rack.device().name)  # the chart brings its own
    with kubeadm_workers(cluster) as story:
        fleet = fleet_values(lab, rack.switch)
        example = yaml.safe_load((CHART / "example-adoption.yaml").read_text())["fleet"]
        power = {"policy": "OnDemand", "idleAfter": "1s", "haltGrace": "1s"}
        hosts = {
            name: {"address": lab.machine(name).address, "power": rack.switch.plug(name) | power}
            for name in WORKERS
        }
        own = {key: fleet[key] for key in ("powerDevices", "secrets")} | {"hosts": hosts}
        own["hostDefaults"] = example["hostDefaults"] | {
            "user": "kpssh",
            "sshKeySecretRef": {"name": "own-key"},
        }
        own["pools"] = merged(example["pools"], {"existing": {"disruption": {"consolidateAfter": "1s"}}})
        before = story.containers()
        # Only host-3 has the image.
        release.helm("install", fleet=example | own, nodeSelector={names.HOSTNAME: "host-3"})
        for host in WORKERS:
            wait_in_service(cluster, host, 120)
        assert story.containers() == before

        story.scale_database(0)
        rack.wait("Off", DATA)
        before = story.containers()
        result = release.uninstall()
        assert result.returncode == 0, result.stderr
        story.wait_given_back()
        assert story.containers() == before and rack.moves(DATA) == ["off", "on"]
    assert [
        each["requestURI"] for _, each in release.requests() if each["responseStatus"]["code"] in (401, 403)
    ] == []
