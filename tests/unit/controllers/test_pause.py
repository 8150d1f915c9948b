"""Each thing that kpssh does by itself waits for the end of a pause, and then happens."""

import pytest

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.storage import PersistentVolume, PersistentVolumeClaim
from tests.support.api import eventually
from tests.support.memory.power import hang, wait_power
from tests.support.pausing import pause, resume

pytestmark = pytest.mark.usefixtures("long_leases")


def empty(cluster, host):
    cluster.add_deployment("web", 0)


def drift(cluster, host):
    cluster.edit(SSHNodeClass, "lab", vars={"changed": "yes"})


def expiry(cluster, host):
    (claim,) = cluster.claims()
    cluster.patch(NodeClaim, claim.name, {"spec": {"expireAfter": "30s"}})


def repair(cluster, host):
    cluster.sim.set(host, ready=False)


def deleted_host(cluster, host):
    cluster.delete(SSHHost, host)


def lost_claim(cluster, host):
    cluster.patch(Node, cluster.nodes()[0].name, {"metadata": {"ownerReferences": None}})
    cluster.api.put("nodeclaims", None, *cluster.api.all("nodeclaims"))


def lost_host(cluster, host):
    cluster.api.put("sshhosts", None, *cluster.api.all("sshhosts"))


def lost_both(cluster, host):
    lost_claim(cluster, host)
    lost_host(cluster, host)


def deleted_and_not_ready(cluster, host):
    repair(cluster, host)
    deleted_host(cluster, host)


@pytest.mark.parametrize(
    "cause",
    [empty, drift, expiry, repair, deleted_host, lost_claim, lost_host, lost_both, deleted_and_not_ready],
)
def test_a_node_stays_as_it_is_until_the_pause_runs_out(cluster, cause):
    cluster.run(REPAIR_AFTER="20s")
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1)
    cluster.wait_state(host, "InUse")

    def node():
        return [(each.uid, each.boot_id, each.spec.unschedulable) for each in cluster.nodes()]

    before = node()
    pause(cluster, 150)
    cluster.sleep(1)
    cause(cluster, host)
    cluster.sleep(140)
    assert node() == before and cluster.phases(host) == ["install", "join"]
    eventually(lambda: node() != before, 120)


def test_a_static_pool_shrinks_and_a_kept_node_goes_only_after_the_pause(cluster):
    cluster.run()
    cluster.add_pool(replicas=2, node_class={"nodeNaming": "Host"})
    hosts = cluster.add_simulated(2)
    for host in hosts:
        cluster.wait_state(host, "InUse")
    cluster.add_volume("data", hosts[0])
    cluster.annotate(SSHHost, hosts[0], {names.MAINTENANCE: "repair"})
    cluster.delete(NodeClaim, cluster.host(hosts[0]).status.claim_ref.name)
    eventually(lambda: cluster.get(Node, hosts[0]).dormant)
    pause(cluster)
    cluster.sleep(1)
    cluster.patch(NodePool, "lab", {"spec": {"replicas": 0}})
    cluster.delete(PersistentVolumeClaim, "data")
    cluster.delete(PersistentVolume, "data")
    cluster.sleep(60)
    assert len(cluster.nodes()) == 2
    resume(cluster)
    cluster.wait_clean()


def test_a_replacement_that_is_under_way_is_called_off_and_a_drain_is_finished(cluster):
    cluster.run()
    cluster.add_pool(after="Never")
    (old,) = cluster.add_simulated()
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1)
    (new,) = cluster.add_simulated(hold=["join"])
    cluster.wait_state(new, "Available")
    drift(cluster, old)
    eventually(lambda: cluster.sim.state(new)["phase"] == "join")
    pause(cluster)
    cluster.sim.set(new, hold=[])
    assert cluster.wait_event("DisruptionBlocked", saying="paused by alice")
    cluster.sleep(30)
    assert [node.has_taint(names.DISRUPTED) for node in cluster.nodes()] == [False, False]

    cluster.sim.set(old, hold=["leave"])
    resume(cluster)
    eventually(lambda: cluster.sim.state(old)["phase"] == "leave")
    pause(cluster)
    cluster.sim.set(old, hold=[])
    cluster.wait_state(old, "Available")


def add_powered(cluster, powered, count=1, **power):
    cluster.add_pool()
    hosts = cluster.add_simulated(count)
    for host in hosts:
        cluster.patch(SSHHost, host, {"spec": {"power": powered.power(host, **power)}})
    cluster.wait_available()
    return hosts


def test_no_host_is_halted_or_recovered_but_pods_and_requests_are_served(cluster, powered):
    (sleeper,) = add_powered(cluster, powered)
    wait_power(cluster, "Off", sleeper)
    pause(cluster, text="a note that someone has written by hand")
    cluster.add_pod()
    assert cluster.wait_running() == sleeper
    hung, asked, idle, *_ = hosts = cluster.add_simulated(6)
    for host in hosts:
        cluster.patch(SSHHost, host, {"spec": {"power": powered.power(host, recoverAfter="20s")}})
    wait_power(cluster, "On", *hosts, reason="Paused")
    for host in (hung, *hosts[3:]):
        cluster.patch(SSHHost, host, {"spec": {"power": {"policy": "Manual"}}})
    hang(cluster, hung)
    cluster.annotate(SSHHost, asked, {names.POWER_REQUEST: "sleep"})
    cluster.sleep(200)
    assert [each["host"] for each in cluster.sim.journal() if each["event"] == "cut"] == [sleeper, asked]
    assert "written by hand" in cluster.host(idle).status.power.message

    resume(cluster)
    cluster.wait_event("Recovery", hung, 120)
    wait_power(cluster, "Off", idle)


def test_a_host_whose_node_is_kept_runs_the_leave_that_it_owes_and_serves_its_pod(cluster, powered):
    cluster.add_pool(node_class={"nodeNaming": "Host"})
    (host,) = cluster.add_simulated(hold=["leave"])
    cluster.patch(SSHHost, host, {"spec": {"power": powered.power(host)}})
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1)
    cluster.add_volume("data", host)
    pause(cluster)
    cluster.annotate(SSHHost, host, {names.POWER_REQUEST: "force-sleep"})
    eventually(lambda: not cluster.claims() and cluster.host(host).status.power.state == "Off", 400)
    assert cluster.host(host).status.membership
    cluster.sim.set(host, hold=[])
    cluster.annotate(SSHHost, host, {names.POWER_REQUEST: "wake"})
    cluster.wait_state(host, "InUse", timeout=200)


def test_a_halt_that_has_begun_ends_with_its_cut(cluster, powered):
    (host,) = add_powered(cluster, powered, haltGrace="20s")
    eventually(lambda: cluster.sim.state(host)["halted"], 120)
    pause(cluster)
    wait_power(cluster, "Off", host)
    assert not cluster.sim.state(host)["powered"]


def test_with_all_nothing_wakes_or_joins_and_no_host_is_blamed_for_it(cluster, powered):
    hosts = add_powered(cluster, powered, 2, bootTimeout="20s")
    wait_power(cluster, "Off", *hosts)
    (awake,) = cluster.add_simulated()
    pause(cluster, everything=True)
    cluster.sleep(1)
    window = {"schedule": "* * * * *", "duration": "1h"}
    cluster.patch(SSHHost, hosts[0], {"spec": {"power": {"windows": [window]}}})
    cluster.edit(SSHNodeClass, "lab", warmSpares=3)
    cluster.add_pod()
    cluster.sleep(90)
    assert cluster.wait_event("FailedScheduling", saying="3 hosts kept out by `kpssh pause --all`")
    assert [name for name, state in cluster.sim.states().items() if state["powered"]] == [awake]
    assert cluster.claims() == [] and not any(host.status.backoff for host in cluster.hosts())
    pause(cluster)
    cluster.wait_running()
    wait_power(cluster, "On", *hosts)


def test_a_process_whose_watch_lags_still_sees_the_pause_before_it_acts(cluster, powered, monkeypatch):
    (idle,) = add_powered(cluster, powered)
    cluster.annotate(SSHHost, idle, {names.MAINTENANCE: "not yet"})
    (joined,) = cluster.add_simulated()
    cluster.add_pod()
    cluster.wait_running()
    listed = cluster.api._is_listed
    monkeypatch.setattr(
        cluster.api,
        "_is_listed",
        lambda obj, *rest: listed(obj, *rest) and obj["metadata"]["name"] != "kpssh-pause",
    )
    pause(cluster)
    cluster.annotate(SSHHost, idle, {names.MAINTENANCE: None})
    cluster.delete(Pod, "pod")
    cluster.sleep(60)
    assert cluster.phases() == ["install", "join"] and cluster.host(joined).status.claim_ref
