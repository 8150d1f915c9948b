"""A Node that nobody claimed is money leaking."""

import pytest

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from tests.support.api import eventually
from tests.support.history import History
from tests.support.processes import FAULTS


def claim_of(cluster, host):
    return cluster.host(host).status.claim_ref.name


@pytest.mark.real
def test_a_host_that_lost_power_stays_out_until_it_is_back_and_has_left(cluster, lab):
    processes = cluster.run(PROBE_TIMEOUT="5s")
    cluster.add_pool(after="Never")
    cluster.add_real("host-1")
    cluster.wait_available()
    cluster.add_claim("joined")
    eventually(lambda: cluster.wait_state("host-1", "InUse").status.membership.joined_at)

    lab.cut("host-1")
    cluster.delete(NodeClaim, "joined")
    eventually(lambda: cluster.nodes() == cluster.claims() == [])
    host = cluster.wait_state("host-1", "Unhealthy", "Unreachable")
    assert host.status.membership and host.status.holds("Zombie")
    cluster.add_pod()
    assert cluster.wait_event("FailedScheduling", "pod", saying="InsufficientCapacity")
    assert cluster.claims() == []
    cluster.delete(Pod, "pod")

    # Its kubelet is still enabled. With the reaper held back, it registers again.
    processes["provider"].kill()
    assert processes["reaper"].stop() == 0
    lab.boot("host-1")
    eventually(cluster.nodes)
    eventually(lambda: cluster.host("host-1").status.condition("Zombie").reason == "NodeWithoutClaim")
    assert cluster.host("host-1").state == "Unhealthy"
    reaper = cluster.start("reaper")

    cluster.wait_clean()
    cluster.wait_state("host-1", "Available")
    assert (
        lab.ssh("host-1", "systemctl is-enabled kubelet; systemctl is-active kubelet").stdout
        == "disabled\ninactive\n"
    )
    assert cluster.events("ZombieKubelet", "host-1") and cluster.wait_event("ZombieLeft", "host-1")
    reaper.wait_metric("kpssh_host_zombie_actions_total", 1, action="left")
    reaper.wait_metric("kpssh_zombie_vcpus", 0)
    assert reaper.metric("kpssh_zombie_vcpu_seconds_total") > 0


def test_every_kind_of_zombie_is_ended_while_the_provider_is_down(cluster):
    processes = cluster.run()
    cluster.add_pool(after="Never")
    hosts = restarted, parked, stale, reused, dead, failing, removed, kept = cluster.add_simulated(8, cpu=2)
    cluster.wait_available()
    cluster.add_deployment("app", 8, "1500m")
    cluster.wait_replicas("app", 8)
    eventually(
        lambda: cluster.tokens() == [] and all(each.status.holds("Ready") for each in cluster.claims())
    )
    reaper = processes["reaper"]
    reaper.wait_metric("kpssh_attached_vcpus", 16, nodepool="lab")
    reaper.wait_metric("kpssh_price_per_hour", 0.32)
    cluster.add_deployment("app", 0)
    eventually(lambda: cluster.pods() == [])
    cluster.annotate(SSHHost, parked, {names.MAINTENANCE: "new disk"})
    cluster.sim.set(failing, fail={"leave": "systemctl is wedged"})
    for host in (restarted, parked, failing):
        cluster.delete(NodeClaim, claim_of(cluster, host))
    eventually(lambda: len(cluster.claims()) == 5)
    cluster.wait_state(parked, "Maintenance")
    processes["provider"].kill()

    cluster.sim.start_kubelet(restarted)
    cluster.sim.start_kubelet(parked)
    cluster.sim.cut(dead)
    for host in (stale, dead):
        cluster.delete(NodeClaim, claim_of(cluster, host), force=True)
    cluster.delete(NodeClaim, name := claim_of(cluster, reused), force=True)
    cluster.add_claim(name)
    name = claim_of(cluster, removed)
    cluster.delete(SSHHost, removed, force=True)
    cluster.delete(NodeClaim, name, force=True)

    for host in (restarted, parked, stale, reused):
        cluster.wait_event("ZombieLeft", host)
        assert not cluster.sim.state(host)["kubelet_enabled"]
        cluster.wait_state(host, "Maintenance" if host == parked else "Available")
    eventually(lambda: [node.annotations[names.HOST] for node in cluster.nodes()] == [kept])
    assert cluster.wait_event("ZombieLeaveFailed", failing, saying="systemctl is wedged")
    for host in (dead, failing):
        assert cluster.wait_state(host, "Unhealthy").status.membership
    reaper.wait_metric("kpssh_attached_vcpus", 2)
    reaper.wait_metric("kpssh_price_avoided_per_hour", 0.04 * (len(hosts) - 2))
    assert cluster.phases(kept) == ["install", "join"]

    cluster.sim.set(failing, fail={})
    cluster.wait_state(failing, "Available")
    cluster.delete(SSHHost, dead)
    assert cluster.wait_event("ZombieLeaveFailed", dead, saying=names.ABANDON)
    cluster.annotate(SSHHost, dead, {names.ABANDON: "true"})
    eventually(lambda: cluster.host(dead) is None)


def test_a_node_that_has_left_is_no_zombie_to_a_watch_that_is_behind(cluster):
    cluster.start("provider")
    reaper, _ = (cluster.start("slow", name, "nodes", **FAULTS) for name in ("reaper", "probe"))
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.add_pod()
    cluster.wait_running()
    reaper.wait_metric("kpssh_attached_vcpus", 1)
    (node,) = cluster.nodes()
    cluster.patch(Node, node.name, {"metadata": {"finalizers": [names.TERMINATION, "example.com/hold"]}})

    with History(cluster, SSHHost) as history:
        cluster.delete(Pod, "pod")
        history.when(SSHHost, lambda each: each.status.last_membership)
        cluster.add_pod("second")
        history.when(SSHHost, lambda each: each.status.last_membership and each.state == "InUse")

    assert not any(each.object.status.holds("Zombie") for each in history.changes)
    assert cluster.phases(host) == ["install", "join", "leave", "join"]
