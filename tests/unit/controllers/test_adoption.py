"""An adopted worker sleeps with its Node kept, and comes back as itself."""

import base64
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kpssh.api import names
from kpssh.api.core import Node, Secret
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.values.duration import rfc3339
from kpssh.console.doctor import resources
from kpssh.fleet import observation
from kpssh.lab import manifests
from kpssh.planner.state.snapshot import Snapshot
from tests.support.api import eventually
from tests.support.workers import add_worker, adopt, host_manifest, pool_manifests, wait_in_service, wait_out

RESERVED = {"key": "reserved", "value": "ml", "effect": "NoSchedule"}
ANYWHERE = [{"operator": "Exists"}]

pytestmark = pytest.mark.usefixtures("long_leases")


def cuts(cluster, name):
    return [each["halted"] for each in cluster.sim.journal(name) if each["event"] == "cut"]


@pytest.mark.parametrize(("unit", "provider_id"), [("kubelet", ""), ("k3s-agent", "k3s://w")])
def test_adoption_runs_no_script_and_adds_only_kpsshs_own_marks(cluster, unit, provider_id):
    add_worker(cluster, "w", {names.ZONE: "attic"}, [RESERVED], unit, provider_id)
    cluster.add_pod(tolerations=ANYWHERE)
    pod, before = (
        eventually(lambda: (found := cluster.get(Pod, "pod")).ready and found),
        cluster.get(Node, "w"),
    )
    cluster.run()
    cluster.add_pool()  # its class selects every host, and its profile would overwrite the worker's kubelet
    cluster.apply(*pool_manifests())
    hostile = {"taints": [{"key": "pool", "effect": "NoExecute"}], "expireAfter": "1m"}
    cluster.patch(NodePool, names.EXISTING, {"spec": {"template": {"spec": hostile}}})
    adopt(cluster, "w")
    claim = wait_in_service(cluster, "w")
    cluster.sleep(900)

    node = cluster.get(Node, "w")
    assert [each.uid for each in cluster.claims()] == [claim.uid] and claim.pool_name == names.EXISTING
    assert cluster.get(Pod, "pod") == pod and cluster.phases() == [] and cluster.tokens() == []
    assert (node.uid, node.spec) == (before.uid, before.spec)
    assert not (node.metadata.finalizers or node.metadata.owner_references)
    assert node.labels == before.labels | {names.MANAGED: "true", names.NODE_CLASS: names.EXISTING}
    assert cluster.host("w").status.holds("Ready") and not cluster.host("w").status.holds("Zombie")


@pytest.mark.parametrize(
    "wish",
    [
        {"nodeSelector": {"disk": "ssd"}},
        {"nodeSelector": {names.HOSTNAME: "w"}},
        {"nodeSelector": {names.ZONE: "attic"}},
        {"nodeName": "w"},
        {"containers": [{"name": "main", "image": "a", "resources": {"requests": {"nvidia.com/gpu": "1"}}}]},
        "volume",
    ],
    ids=str,
)
def test_a_pod_that_needs_a_sleeper_wakes_it_and_no_other(cluster, powered, wish):
    add_worker(cluster, "a")
    add_worker(cluster, "w", {"disk": "ssd", names.ZONE: "attic"}, extended={"nvidia.com/gpu": "1"})
    uid = cluster.get(Node, "w").uid
    powered("a", "w")
    # The drain has evicted the device plugin.
    cluster.patch(Node, "w", {"status": {"allocatable": {"nvidia.com/gpu": "0"}}})
    cluster.add_pod(**{"volumes": cluster.add_volume("data", "w")} if wish == "volume" else wish)
    assert cluster.wait_running(timeout=120) == "w"
    wait_in_service(cluster, "w")
    assert cluster.get(Node, "w").uid == uid and not cluster.sim.state("a")["powered"]
    assert "install" not in cluster.phases() and cluster.tokens() == [] and cuts(cluster, "w") == [True]


@pytest.mark.parametrize(
    "wish", [{}, {"nodeSelector": {names.NODE_POOL: names.EXISTING}, "tolerations": ANYWHERE}]
)
def test_a_pod_that_the_real_node_would_refuse_does_not_wake_it(cluster, powered, wish):
    powered(add_worker(cluster, "w", taints=[RESERVED]))
    cluster.add_pod(**wish)
    cluster.sleep(900)
    assert not cluster.sim.state("w")["powered"] and cuts(cluster, "w") == [True]
    assert cluster.wait_event("FailedScheduling", "pod", saying="1 host with")


def test_its_own_taint_does_not_make_a_pod_wait_for_a_worker_that_has_just_woken(cluster, powered):
    powered(add_worker(cluster, "a"), add_worker(cluster, "w", {"gpu": "yes"}, [RESERVED]))
    cluster.add_pod("first", nodeSelector={"gpu": "yes"}, tolerations=ANYWHERE)
    cluster.wait_running("first", 120)
    cluster.add_pod()
    assert cluster.wait_running(timeout=60) == "a"


@pytest.mark.parametrize("model", [SSHJoinProfile, Secret, PowerDevice])
def test_a_sleeper_still_wakes_after_someone_has_deleted_what_it_depends_on(cluster, powered, model):
    powered(add_worker(cluster, "w"))
    for each in cluster.list(model):
        cluster.delete(model, each.name)
    cluster.sleep(30)
    cluster.add_pod()
    eventually(lambda: cluster.get(Pod, "pod").ready, 120)


def test_a_sleeper_needs_only_its_power_button_and_uncordon_with_kpssh_gone(cluster, powered):
    powered(add_worker(cluster, "w"))
    asleep = cluster.get(Node, "w")
    assert asleep.spec.unschedulable and asleep.labels[names.EXCLUDE_DISRUPTION] == "kpssh"
    assert asleep.status.allocatable["pods"] == "0" and names.EXCLUDE_FROM_LOAD_BALANCERS not in asleep.labels
    cluster.kill()
    cluster.sim.boot("w")
    cluster.patch(Node, "w", {"spec": {"unschedulable": None}})
    cluster.add_pod()
    assert cluster.wait_running() == "w"


def add_static_pod(cluster, node, component):
    owner = {"kind": "Node", "name": node, "uid": cluster.get(Node, node).uid}
    cluster.add_pod(component, nodeName=node, labels={"component": component})
    cluster.patch(Pod, component, {"metadata": {"ownerReferences": [owner]}})


def test_a_sleeper_keeps_room_for_its_static_pods(cluster, powered):
    add_static_pod(cluster, add_worker(cluster, "w"), "kube-proxy")
    powered("w")
    assert cluster.get(Node, "w").status.allocatable["pods"] == "1"


@pytest.mark.parametrize("adopted_first", [False, True])
def test_a_control_plane_that_has_lost_its_label_is_known_by_its_static_pods(cluster, powered, adopted_first):
    add_worker(cluster, "w")
    if adopted_first:
        adopt(cluster, "w", after="5m", power=powered.power("w"))
        wait_in_service(cluster, "w")
    add_static_pod(cluster, "w", "kube-apiserver")
    if not adopted_first:
        powered("w", asleep=False)
    cluster.sleep(600)
    assert "it runs the control plane" in str(cluster.host("w").dump())
    assert not cluster.get(Node, "w").adopted and cluster.phases() == []


def test_the_machine_that_kpssh_runs_on_is_not_put_to_sleep(cluster, powered, monkeypatch):
    boot_id = cluster.get(Node, add_worker(cluster, "w")).boot_id
    monkeypatch.setattr(observation, "own_boot_id", lambda: boot_id)
    powered("w", asleep=False)
    cluster.sleep(600)
    assert "kpssh itself runs on it" in cluster.host("w").status.condition("InPersonalUse").message
    cluster.annotate(SSHHost, "w", {names.POWER_REQUEST: "sleep"})
    cluster.sleep(600)
    assert cluster.sim.state("w")["up"] and "poweroff" not in cluster.phases()


def fall_silent(cluster, name):
    """As Kubernetes marks a Node whose kubelet has stopped reporting."""
    ready = {"type": "Ready", "status": "Unknown", "lastTransitionTime": rfc3339(cluster.api.now())}
    cluster.patch(Node, name, {"status": {"conditions": [ready]}})


def test_a_worker_that_is_not_ready_is_left_to_its_owner(cluster, powered):
    add_worker(cluster, "w")
    cluster.add_pod(tolerations=ANYWHERE)
    eventually(lambda: cluster.get(Pod, "pod").ready)
    powered("w", asleep=False)
    claim = wait_in_service(cluster, "w")
    cluster.sim.stop_kubelet("w")
    fall_silent(cluster, "w")
    cluster.sleep(1200)
    assert cluster.wait_event("NodeRepairBlocked", "w", saying="adopted worker")
    cluster.sim.start_kubelet("w")
    assert wait_in_service(cluster, "w").uid == claim.uid
    assert cluster.get(Pod, "pod").active and cluster.phases() == []


def test_a_worker_that_was_parked_while_out_of_reach_is_drained_before_its_kubelet_is_stopped(cluster):
    cluster.run()
    add_worker(cluster, "w")
    cluster.add_pod(tolerations=ANYWHERE, annotations={names.DO_NOT_DISRUPT: "true"})
    eventually(lambda: cluster.get(Pod, "pod").ready)
    adopt(cluster, "w")
    claim = wait_in_service(cluster, "w")
    cluster.sim.cut("w")
    fall_silent(cluster, "w")
    cluster.sleep(700)
    cluster.annotate(SSHHost, "w", {names.MAINTENANCE: ""})
    cluster.delete(NodeClaim, claim.name)
    eventually(lambda: cluster.host("w").status.membership.leave_error, 120)
    cluster.sim.boot("w")
    cluster.sleep(300)
    assert cluster.get(Pod, "pod").active and cluster.phases() == []


@pytest.mark.parametrize("steps", ["button uncordon", "uncordon button", "uncordon"])
def test_kpssh_goes_along_with_someone_who_brings_a_sleeper_back(cluster, powered, steps):
    powered(add_worker(cluster, "w"))
    cluster.patch(NodePool, names.EXISTING, {"spec": {"disruption": {"consolidateAfter": "1h"}}})
    for step in steps.split():
        if step == "button":
            cluster.sim.boot("w")
        else:
            cluster.patch(Node, "w", {"spec": {"unschedulable": None}})
        cluster.sleep(10)
    wait_in_service(cluster, "w")
    cluster.sleep(700)
    node = cluster.get(Node, "w")
    assert node.ready and not node.spec.unschedulable and cluster.phases("w").count("leave") == 1
    assert {names.CORDONED, names.KEPT}.isdisjoint(node.annotations) and not cluster.events("ZombieKubelet")


def test_a_sleeper_that_is_only_switched_on_stays_cordoned_and_halts_after_another_leave(cluster, powered):
    powered(add_worker(cluster, "w"))
    cluster.sleep(700)
    cluster.sim.boot("w")
    cluster.wait_state("w", "Available")
    assert cluster.get(Node, "w").ready and cluster.get(Node, "w").spec.unschedulable
    eventually(lambda: not cluster.sim.state("w")["powered"], 60)
    assert cluster.phases("w") == ["leave", "poweroff"] * 2 and cuts(cluster, "w") == [True, True]
    assert cluster.get(Node, "w").dormant and cluster.sim.state("w")["kubelet_enabled"]


def test_a_pod_that_slips_past_the_cordon_is_never_halted_with_its_worker(cluster, powered):
    powered(add_worker(cluster, "w"))
    cluster.sim.boot("w")
    cluster.wait_state("w", "Available")
    cluster.add_pod(nodeName="w")
    cluster.sleep(700)
    assert cluster.get(Pod, "pod").ready and cuts(cluster, "w") == [True] and wait_in_service(cluster, "w")


def test_a_sleep_request_drains_a_busy_worker_and_does_not_release_it(cluster, powered):
    add_worker(cluster, "w")
    cluster.add_pod()
    powered("w", asleep=False)
    wait_in_service(cluster, "w")
    cluster.annotate(SSHHost, "w", {names.POWER_REQUEST: "sleep"})
    eventually(lambda: cuts(cluster, "w") == [True], 120)
    assert cluster.get(Node, "w").adopted and cluster.pods() == [] and not cluster.host("w").released


def test_a_worker_that_someone_had_cordoned_stays_up_and_keeps_that_cordon(cluster, powered):
    add_worker(cluster, "w")
    cluster.patch(Node, "w", {"spec": {"unschedulable": True}})
    powered("w", asleep=False)
    cluster.sleep(700)
    assert cluster.phases() == [] and cluster.get(Node, "w").cordoned_by_others and cluster.claims()


def test_a_parked_worker_stays_cordoned_through_a_reboot(cluster):
    cluster.run()
    adopt(cluster, add_worker(cluster, "w"), after="Never")
    claim = wait_in_service(cluster, "w")
    cluster.annotate(SSHHost, "w", {names.MAINTENANCE: "new disk"})
    cluster.delete(NodeClaim, claim.name)
    wait_out(cluster, "w")
    cluster.sim.reboot("w")
    cluster.sleep(600)
    node = cluster.get(Node, "w")
    assert node.ready and node.cordoned_by_us and cluster.phases() == ["leave"] and cluster.claims() == []
    # A hook's park comes before a halt, so the kubelet is stopped again.
    cluster.annotate(SSHHost, "w", {names.MAINTENANCE: "hook"})
    wait_out(cluster, "w")
    assert cluster.phases() == ["leave", "leave"]


def certificate(begins, days):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=node")
    built = x509.CertificateBuilder(name, name, key.public_key(), 1, begins, begins + timedelta(days=days))
    return base64.b64encode(
        built.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.DER)
    ).decode()


@pytest.mark.parametrize("renews", [True, False])
def test_a_sleeper_is_woken_once_in_the_last_tenth_of_its_certificates_life(cluster, powered, renews):
    now = cluster.api.now()
    powered(add_worker(cluster, "w", certificate=certificate(now - timedelta(days=90, minutes=-20), 100)))
    cluster.sleep(15 * 60)
    assert not cluster.sim.state("w")["powered"]
    assert cluster.wait_event("ErrandStarted", timeout=600, saying="Certificate/w")
    cluster.sleep(120)
    assert cluster.get(Node, "w").ready and cluster.get(Node, "w").spec.unschedulable
    if renews:
        cluster.sim.set("w", certificate=certificate(now, 365))
    cluster.sleep(300 if renews else 3000)
    assert cuts(cluster, "w") == [True, True] and not cluster.sim.state("w")["powered"]


def test_doctor_warns_of_the_certificate_of_a_sleeper_that_kpssh_may_not_wake(cluster, powered):
    now = cluster.api.now()
    powered(add_worker(cluster, "w", certificate=certificate(now - timedelta(days=80), 100)))
    for days, expected in ((0, 0), (11, 1)):
        found = resources.hosts(cluster.hosts(), Snapshot(now + timedelta(days=days)))
        assert sum("certificate will expire" in str(each) for each in found) == expected


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"labels": {"node-role.kubernetes.io/control-plane": ""}}, "runs the control plane"),
        ({"labels": {names.NODE_POOL: "cloud"}}, "belongs to Karpenter"),
        ({"unit": "k3s"}, "its kubelet is run by k3s;"),
        ({"provider_id": "eks-hybrid:///eu-west-1/prod/w"}, "does not use SSM"),
        ({"machine": "other"}, "leads to a different machine"),
    ],
)
def test_a_declared_adoption_that_is_wrong_touches_nothing_and_says_why(cluster, powered, fault, words):
    machine = fault.pop("machine", None) and add_worker(cluster, "other")
    add_worker(cluster, "w", **fault)
    before = cluster.nodes()
    cluster.apply(
        *pool_manifests(), host_manifest(cluster, "w", machine, power=powered.power(machine or "w"))
    )
    assert words in cluster.wait_state("w", "Unhealthy", "AdoptionRefused").status.condition("Ready").message
    cluster.sleep(900)
    cluster.delete(SSHHost, "w")
    assert (cluster.nodes(), cluster.claims(), cluster.phases(), cluster.hosts()) == (before, [], [], [])


def test_the_last_node_of_kpsshs_own_pods_is_not_adopted_until_there_is_another(cluster):
    add_worker(cluster, "w")
    cluster.add_pod("provider", labels={"app.kubernetes.io/name": "kpssh"})
    cluster.run()
    adopt(cluster, "w")
    assert cluster.wait_event("AdoptionRefused", "w", saying="no Node that stays on")
    assert cluster.claims() == [] and not cluster.get(Node, "w").adopted
    add_worker(cluster, "stays")
    wait_in_service(cluster, "w")
    assert not cluster.host("w").status.holds("AdoptionRefused")


def test_a_deleted_node_is_not_made_to_leave_and_is_adopted_again_when_it_returns(cluster):
    cluster.run()
    adopt(cluster, add_worker(cluster, "w"), after="Never")
    wait_in_service(cluster, "w")
    cluster.delete(Node, "w")
    cluster.wait_state("w", "Unhealthy", "AdoptionRefused")
    assert cluster.phases() == [] and cluster.sim.state("w")["kubelet_running"]
    cluster.sim.start_kubelet("w")
    eventually(lambda: cluster.get(Node, "w"))
    wait_in_service(cluster, "w")


@pytest.mark.parametrize("lost", ["host", "claim", "both"])
def test_a_restore_without_status_restarts_no_pod_and_wakes_no_sleeper(cluster, powered, lost):
    add_worker(cluster, "busy")
    cluster.add_pod()
    add_worker(cluster, "idle")
    powered("idle")
    powered("busy", asleep=False)
    claim, pod = wait_in_service(cluster, "busy"), cluster.get(Pod, "pod")
    cluster.kill()
    if lost != "claim":
        for name in ("busy", "idle"):
            cluster.delete(SSHHost, name, force=True)
            adopt(cluster, name, power=powered.power(name))
    if lost == "host":
        cluster.patch(NodeClaim, claim.name, {"status": None})
    else:
        cluster.delete(NodeClaim, claim.name, force=True)
    cluster.run(("probe", "provider", "reaper", "power"))
    wait_in_service(cluster, "busy", 120)
    cluster.sleep(900)
    assert (
        cluster.get(Pod, "pod") == pod
        and cluster.phases("busy") == []
        and not cluster.sim.state("idle")["powered"]
    )
    cluster.add_pod("second", nodeSelector={names.HOSTNAME: "idle"})
    assert cluster.wait_running("second", 120) == "idle"


def test_an_eks_hybrid_node_is_taken_over_live_and_its_node_goes_when_it_leaves(cluster):
    add_worker(
        cluster,
        "mi-1",
        {names.ZONE: "attic"},
        provider_id="eks-hybrid:///eu-west-1/prod/mi-1",
        node_name="mi-1",
    )
    cluster.add_pod()
    cluster.run()
    cluster.add_pool(node_class={"providerIDSource": "Adopt"})
    cluster.apply(host_manifest(cluster, "mi-1", adoption=names.DELETE_NODE))
    wait_in_service(cluster, "mi-1")
    node = cluster.get(Node, "mi-1")
    assert cluster.phases() == [] and node.labels[names.ZONE] == "attic" and not node.spec.taints
    cluster.delete(Pod, "pod")
    eventually(lambda: cluster.nodes() == [])
    assert cluster.phases() == ["leave"] and not cluster.sim.state("mi-1")["kubelet_enabled"]
    cluster.delete(SSHJoinProfile, manifests.PROFILE)
    eventually(lambda: not cluster.get(SSHJoinProfile, manifests.PROFILE))
    cluster.apply(manifests.profile(), manifests.pod("second"))
    assert cluster.wait_running("second") == "mi-1"
    wait_in_service(cluster, "mi-1")

    cluster.delete(SSHHost, "mi-1")
    eventually(lambda: cluster.hosts() == cluster.claims() == [])
    node = cluster.get(Node, "mi-1")
    assert not any("karpenter" in key for key in (*node.labels, *node.annotations, *node.metadata.finalizers))
    assert cluster.get(Pod, "second").ready and cluster.phases() == ["leave", "install", "join"]
