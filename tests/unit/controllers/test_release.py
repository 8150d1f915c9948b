"""However an adoption ends, the worker is given back running, and is neither drained nor deleted."""

import pytest

from kpssh.api import holds, names
from kpssh.api.core import Node, Secret
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from kpssh.api.profile import SSHJoinProfile
from kpssh.fleet import decommission
from kpssh.kube.client import Kube
from kpssh.lab import manifests
from tests.support.api import eventually
from tests.support.memory.transport import Transport
from tests.support.workers import add_worker, adopt, pool_manifests, wait_in_service, wait_out, wait_released

pytestmark = pytest.mark.usefixtures("long_leases")


def drain(cluster, wake=True):
    draining = decommission.drain(Kube(Transport(cluster.api)), manifests.NAMESPACE, 300, wake, print)
    task = cluster.loop.create_task(draining)
    eventually(task.done, 310, 1)
    return task.result()


def delete_everything(cluster):
    for model in (Secret, SSHJoinProfile, PowerDevice, SSHNodeClass, NodePool, SSHHost):
        for each in cluster.list(model):
            cluster.delete(model, each.name)


ENDINGS = {
    "host": lambda cluster: [cluster.delete(SSHHost, each.name) for each in cluster.hosts()],
    "pool": lambda cluster: cluster.delete(NodePool, names.EXISTING),
    "class": lambda cluster: cluster.delete(SSHNodeClass, names.EXISTING),
    "drain": drain,
    "everything": delete_everything,
}


@pytest.fixture
def fleet(cluster, powered):
    """`busy` runs a pod that could move, and `idle` sleeps. Returns their Nodes as they were, and the pod."""
    add_worker(
        cluster, "busy", {names.CAPACITY_TYPE: "spot"}, [{"key": "soft", "effect": "PreferNoSchedule"}]
    )
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1)
    add_worker(cluster, "idle")
    before = cluster.nodes()
    powered("busy", "idle", asleep=False)
    wait_in_service(cluster, "busy")
    eventually(lambda: not cluster.sim.state("idle")["powered"], 120)
    return before, cluster.pods()


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_ending_gives_back_a_busy_worker_and_a_sleeper(cluster, fleet, ending):
    before, pods = fleet
    ENDINGS[ending](cluster)
    for node in before:
        wait_released(cluster, node, 180)
    cluster.sleep(700)
    for node in before:
        wait_released(cluster, node, 0)
    assert cluster.pods() == pods and cluster.phases("busy") == []
    assert cluster.phases("idle") == ["leave", "poweroff", "uninstall"]
    assert not any(
        each.metadata.finalizers for model in (Secret, SSHJoinProfile) for each in cluster.list(model)
    )


def test_a_deleted_claim_releases_its_worker_until_that_is_unparked(cluster, fleet):
    (busy, _), pods = fleet
    cluster.delete(NodeClaim, cluster.claims()[0].name)
    wait_released(cluster, busy)
    cluster.sleep(700)
    assert cluster.pods() == pods and not cluster.sim.state("idle")["powered"] and cluster.claims() == []
    assert "someone deleted NodeClaim" in str(cluster.host("busy").holds.blocker)
    cluster.annotate(SSHHost, "busy", {names.HOLD + holds.RELEASE: None})
    wait_in_service(cluster, "busy")


def test_workers_are_adopted_again_when_their_pool_returns(cluster, fleet):
    cluster.delete(NodePool, names.EXISTING)
    for node in fleet[0]:
        wait_released(cluster, node, 180)
    cluster.apply(*pool_manifests("Never"))
    for node in fleet[0]:
        wait_in_service(cluster, node.name)


def test_a_worker_that_becomes_part_of_the_control_plane_is_released(cluster, fleet):
    cluster.patch(Node, "busy", {"metadata": {"labels": {"node-role.kubernetes.io/etcd": "true"}}})
    eventually(lambda: not cluster.get(Node, "busy").adopted and cluster.claims() == [])
    assert "it runs etcd" in str(cluster.host("busy").holds.blocker) and cluster.pods() == fleet[1]


def test_a_worker_that_is_out_but_awake_has_its_kubelet_started(cluster):
    cluster.run()
    before = cluster.get(Node, add_worker(cluster, "w"))
    adopt(cluster, "w")
    wait_out(cluster, "w")
    cluster.sim.set("w", fail={"join": "no such unit"})
    cluster.delete(SSHHost, "w")
    assert cluster.wait_event("ReleaseBlocked", "w", saying="no such unit")
    cluster.sim.set("w", fail={})
    wait_released(cluster, before)


def test_a_worker_whose_node_was_deleted_while_it_was_out_is_given_back_joined(cluster):
    cluster.run()
    adopt(cluster, add_worker(cluster, "w"))
    wait_out(cluster, "w")
    cluster.delete(Node, "w")
    cluster.sleep(30)
    cluster.delete(SSHHost, "w")
    eventually(lambda: cluster.hosts() == [] and [node.ready for node in cluster.nodes()] == [True])


def test_a_release_in_the_middle_of_a_drain_evicts_no_more(cluster):
    before = cluster.get(Node, add_worker(cluster, "w"))
    cluster.add_pod(annotations={names.DO_NOT_DISRUPT: "true"})
    cluster.run()
    adopt(cluster, "w")
    claim = wait_in_service(cluster, "w")
    cluster.annotate(SSHHost, "w", {names.MAINTENANCE: "new disk"})
    cluster.delete(NodeClaim, claim.name)
    eventually(lambda: cluster.get(Node, "w").has_taint(names.DISRUPTED))
    cluster.delete(SSHHost, "w")
    wait_released(cluster, before)
    assert cluster.get(Pod, "pod").active and cluster.phases() == []


def test_a_sleeper_that_a_person_has_parked_is_not_woken_to_be_released(cluster, fleet):
    cluster.annotate(SSHHost, "idle", {names.MAINTENANCE: "new disk"})
    cluster.delete(SSHHost, "idle")
    cluster.sleep(600)
    assert cluster.wait_event("ReleaseBlocked", "idle", saying="someone else has parked it")
    assert not cluster.sim.state("idle")["powered"]
    cluster.annotate(SSHHost, "idle", {names.ABANDON: "true"})
    eventually(lambda: not cluster.host("idle"))
    assert not cluster.get(Node, "idle").adopted and not cluster.sim.state("idle")["powered"]


def test_a_drain_that_wakes_nothing_leaves_a_sleeper_as_it_is_and_can_be_undone(cluster, fleet):
    assert "still asleep: idle" in decommission.summary(drain(cluster, wake=False))
    assert not cluster.sim.state("idle")["powered"] and not cluster.host("idle").metadata.finalizers
    for name in ("busy", "idle"):
        cluster.annotate(SSHHost, name, {names.HOLD + holds.DRAIN: None})
    cluster.add_pod(nodeSelector={names.HOSTNAME: "idle"})
    assert cluster.wait_running(timeout=120) == "idle" and wait_in_service(cluster, "busy")


def test_a_host_that_is_removed_by_force_costs_no_pod_and_no_node(cluster, fleet):
    before, pods = fleet
    cluster.kill()
    for node in before:
        cluster.delete(SSHHost, node.name, force=True)
    cluster.run()
    wait_released(cluster, before[0], 700)
    assert cluster.pods() == pods and cluster.get(Node, "idle").dormant


def test_the_whole_story_ends_well_though_each_process_is_killed_after_each_write(cluster, powered):
    kills = []

    def start(name):
        process = cluster.start(name)

        def after_write(path):
            is_step = any(kind in path for kind in ("/nodes/", "/sshhosts/", "/nodeclaims"))
            # A successor repeats a write that leads to a script, so it must live to run that.
            if is_step and (name, state()) not in kills:
                kills.append((name, state()))
                cluster.kill(process)
                start(name)

        process.transport.after_write = after_write

    def state():
        hosts, nodes = cluster.api.all("sshhosts"), cluster.api.all("nodes")
        status = hosts[0].get("status", {}) if hosts else {}
        claims = [
            (
                each["metadata"].get("annotations"),
                [c["status"] for c in each.get("status", {}).get("conditions", ())],
            )
            for each in cluster.api.all("nodeclaims")
        ]
        marks = [
            (each["metadata"].get(key), each.get("spec"))
            for each in (*hosts, *nodes)
            for key in ("annotations", "finalizers")
        ]
        return str(
            (stage, status.get("state"), status.get("power", {}).get("step"), list(status), claims, marks)
        )

    cluster.kill()
    before, stage = cluster.get(Node, add_worker(cluster, "w", {"disk": "ssd"})), "adopt"
    cluster.add_pod()
    pod = eventually(lambda: (found := cluster.get(Pod, "pod")).ready and found)
    for name in ("probe", "provider", "reaper", "power"):
        start(name)
    adopt(cluster, "w", power=powered.power("w"))
    wait_in_service(cluster, "w", 300)
    assert cluster.get(Pod, "pod") == pod
    for stage in ("sleep", "wake", "sleep again"):
        if stage == "wake":
            cluster.add_pod(nodeSelector={"disk": "ssd"})
            wait_in_service(cluster, "w", 600)
            cluster.wait_running()
        else:
            cluster.delete(Pod, "pod")
            eventually(lambda: not cluster.sim.state("w")["powered"], 1200, 1)
    stage = "release"
    cluster.delete(SSHHost, "w")
    wait_released(cluster, before, 600)
    assert {name for name, _ in kills} >= {"probe", "provider", "power"} and len(kills) > 40
    assert all(each["halted"] for each in cluster.sim.journal() if each["event"] == "cut")
