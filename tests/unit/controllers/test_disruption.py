"""Consolidation, budgets, drift, expiry and static pools, where the scheduler's choices do not matter."""

import pytest

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.planner.disruption.why import why_kept
from kpssh.planner.state.snapshot import Snapshot
from tests.support.api import eventually
from tests.support.scenes import ALL_AT_ONCE, FROZEN, Scene


@pytest.fixture
def scene(cluster):
    cluster.run()
    return Scene(cluster, "pool")


def test_a_failed_replacement_is_rolled_back(scene):
    scene.add_pool()
    scene.add_hosts(cpu=4)
    scene.run(1)
    (old,) = scene.wait_claims(1)
    scene.cluster.add_simulated(labels={"scene": scene.name}, fail={"join": "no"})
    scene.wait_said("DisruptionBlocked", old.name, "has failed")
    scene.wait_claims(1, lambda each: each.name == old.name)
    assert not scene.cluster.get(Node, old.name).has_taint(names.DISRUPTED)


def test_why_knows_that_an_undone_consolidation_is_not_tried_again(scene):
    cluster = scene.cluster
    scene.add_pool()
    scene.add_hosts(cpu=4)
    scene.run(1)
    (old,), (pod,) = scene.wait_claims(1), cluster.pods()
    (small,) = cluster.add_simulated(labels={"scene": scene.name}, hold=["join"])
    cluster.wait_state(small, "Claimed")
    cluster.annotate(Pod, pod.name, {names.DO_NOT_DISRUPT: "true"})
    cluster.sim.set(small, hold=[])
    cluster.sleep(30)
    cluster.annotate(Pod, pod.name, {names.DO_NOT_DISRUPT: None})
    cluster.sleep(60)

    (claim,) = scene.wait_claims(1, lambda each: each.name == old.name)
    objects = {"hosts": cluster.hosts(), "claims": [claim], "nodes": cluster.nodes(), "pods": cluster.pods()}
    objects |= {"pools": cluster.list(NodePool), "classes": cluster.list(SSHNodeClass)}
    assert "saved no host last time" in why_kept(Snapshot(cluster.api.now(), **objects), claim)


def test_the_balanced_policy_weighs_the_saving(scene):
    scene.add_pool(policy="Balanced")
    scene.add_hosts(cpu=4)
    scene.run(1)
    (old,) = scene.wait_claims(1)
    scene.add_hosts(cpu=3)
    scene.wait_said("ConsolidationRejected", old.name, "too small")
    (small,) = scene.cluster.add_simulated(labels={"scene": scene.name})
    scene.wait_claims(1, lambda each: each.host_name == small)
    scene.wait_said("ConsolidationApproved", old.name, "worth")


def test_an_empty_node_waits_out_consolidate_after(scene):
    scene.add_pool(
        after="3s", policy="WhenEmpty", node_class={"ignorePods": {"matchLabels": {"helper": "y"}}}
    )
    (host,) = scene.add_hosts()
    claim = scene.run_pod()
    scene.cluster.add_pod("helper", "10m", labels={"helper": "y"}, nodeName=claim.status.node_name)
    (claim,) = scene.wait_claims(1, lambda each: each.status.holds("Consolidatable"))
    assert claim.status.last_pod_event_time

    emptied = scene.cluster.api.now().timestamp()
    scene.cluster.delete(Pod, scene.name)
    scene.wait_claims(0)
    assert scene.when(host, "phase_start", "leave")[0] >= emptied + 3
    scene.wait_said("DisruptionTerminating", claim.name, "Empty")
    scene.wait_said("Evicted", "helper", "is leaving")


def test_a_scheduled_budget_holds_on_its_weekday(scene):
    today = scene.cluster.api.now().isoweekday() % 7

    def frozen_since(day):
        return [{"nodes": "0", "reasons": ["Empty"], "schedule": f"0 0 * * {day % 7}", "duration": "25h"}]

    scene.add_pool(budgets=frozen_since(today))
    scene.add_hosts()
    scene.run_pod()
    scene.cluster.delete(Pod, scene.name)
    scene.wait_said("DisruptionBlocked", scene.name, "allow no further Empty")
    scene.wait_claims(1)
    scene.set_budgets(frozen_since(today + 3))
    scene.wait_claims(0)


def test_a_silent_host_is_not_disrupted(scene):
    scene.add_pool(budgets=FROZEN)
    (host,) = scene.add_hosts()
    claim = scene.run_pod()
    scene.cluster.sim.set(host, ssh_partitioned=True)
    scene.cluster.delete(Pod, scene.name)
    scene.set_budgets(ALL_AT_ONCE)
    scene.wait_said("DisruptionBlocked", claim.name, "does not answer SSH")
    scene.wait_claims(1)


def test_a_template_edit_replaces_a_node_with_a_spare_host(scene):
    scene.add_pool(policy="WhenEmpty")
    hosts = scene.add_hosts(2)
    scene.run(1)
    (old,) = scene.wait_claims(1)
    scene.edit_pool(template={"metadata": {"labels": {"edition": "2"}}})
    (new,) = scene.wait_claims(1, lambda each: each.labels.get("edition") == "2")
    assert {old.host_name, new.host_name} == set(hosts)
    assert scene.when(new.host_name, "registered")[0] < scene.when(old.host_name, "phase_start", "leave")[0]


def test_requirements_drift_moves_pods_to_another_arch(scene):
    scene.add_pool(policy="WhenEmpty", limits={"nodes": "1"})
    scene.add_hosts()
    scene.run(1)
    (old,) = scene.wait_claims(1)
    wanted = [{"key": names.ARCH, "operator": "In", "values": ["arm64"]}]
    scene.edit_pool(template={"spec": {"requirements": wanted}})
    scene.wait_said("DisruptionBlocked", old.name, "would have no place")
    assert scene.claims()[0].status.condition("Drifted").reason == "RequirementsDrifted"
    (arm,) = scene.cluster.add_simulated(labels={"scene": scene.name}, arch="arm64")
    scene.wait_claims(1, lambda each: each.host_name == arm)
    assert scene.when(old.host_name, "phase_start", "leave")


def test_a_bad_profile_stops_the_rollout_after_one_host(scene):
    scene.add_pool(budgets=[{"nodes": "1"}])
    hosts = scene.add_hosts(3)
    scene.run(3, "700m")
    scene.wait_claims(3)
    for host in hosts:
        scene.cluster.sim.set(host, fail={"install": "no such version"})
    scene.set_profile(version="2")
    for claim in scene.wait_claims(2, lambda each: each.status.holds("Drifted")):
        scene.wait_said("DisruptionBlocked", claim.name, "has failed to")
    assert sum("leave" in scene.cluster.phases(host) for host in hosts) == 1


def test_a_foreign_hash_version_is_restamped(scene):
    scene.add_pool()
    scene.add_hosts()
    claim = scene.run_pod()
    stale = {names.NODE_POOL_HASH: "123", names.NODE_POOL_HASH_VERSION: "v3"}
    stale |= {names.NODE_CLASS_HASH: "456", names.NODE_CLASS_HASH_VERSION: "v1"}
    scene.cluster.annotate(NodeClaim, claim.name, stale)
    (after,) = scene.wait_claims(1, lambda each: each.annotations == claim.annotations)
    assert after.name == claim.name and not after.status.condition("Drifted")


def test_an_expired_claim_goes_despite_budgets(scene):
    scene.add_pool(budgets=FROZEN, template={"spec": {"expireAfter": "12s"}})
    scene.add_hosts()
    claim = scene.run_pod(annotations={names.SAFE_TO_EVICT: "true"})
    scene.wait_claims(0)
    assert (scene.cluster.api.now() - claim.metadata.creation_timestamp).total_seconds() >= 12
    scene.wait_said("DisruptionTerminating", claim.name, "Expired")


def test_a_static_pool_wakes_a_sleeping_host(scene):
    cluster = scene.cluster
    (host,) = scene.add_hosts(
        spec={"power": {"deviceRef": {"name": "none"}, "outlet": 1, "policy": "OnDemand"}}
    )
    cluster.annotate(SSHHost, host, {names.MAINTENANCE: "power"})
    cluster.wait_state(host, "Maintenance")
    scene.add_pool(replicas=1)
    assert eventually(lambda: cluster.host(host).status.wanted).node_pool == scene.name
    assert scene.claims() == []
    cluster.annotate(SSHHost, host, {names.MAINTENANCE: None})
    scene.wait_claims(1)


def test_a_startup_taint_waits_for_its_gate(scene):
    gate = {"taintKey": "starting", "removeWhen": {"nodeCondition": {"type": "Mounted"}}}
    template = {"spec": {"startupTaints": [{"key": "starting", "effect": "NoSchedule"}]}}
    scene.add_pool(node_class={"startupTaintGates": [gate]}, template=template)
    (host,) = scene.add_hosts()
    scene.cluster.add_pod(scene.name, **scene.pin)
    eventually(lambda: "StartupTaintsExist" in str([each.status.conditions for each in scene.claims()]))
    scene.cluster.sim.set(host, conditions={"Mounted": "True"})
    scene.cluster.wait_running(scene.name)
    assert scene.cluster.phases(host) == ["install", "join"]


def test_failing_joins_show_on_the_pool(scene):
    scene.add_hosts(2, fail={"join": "no"})
    scene.add_pool(replicas=2)

    def health():
        return scene.cluster.get(NodePool, scene.name).status.condition("NodeRegistrationHealthy")

    eventually(lambda: health() and health().status == "False")
    assert health().reason == "JoinFailed"
    scene.edit_pool(replicas=0)
    eventually(lambda: health().status == "Unknown")
