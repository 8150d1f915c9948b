"""Consolidation, budgets, drift, expiry and static pools, with the real scheduler."""

from datetime import UTC, datetime, timedelta

import pytest

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.lab import manifests
from tests.support.api import eventually
from tests.support.cluster import deployment_manifest
from tests.support.scenes import ALL_AT_ONCE, FROZEN, History, Scene, is_going, side_by_side

ONE = [{"nodes": "1"}]
DECISIONS = "karpenter_voluntary_disruption_decisions_total"


@pytest.fixture
def provider(cluster):
    return cluster.run()["provider"]


@pytest.fixture
def scene(cluster, provider):
    """One that moves pods cannot run beside another: a consolidation may take nodes of several pools."""
    return Scene(cluster, "alone")


def spread_thin(scene, count):
    """Leaves one small pod on each of `count` nodes, which a frozen budget keeps."""
    scene.run(count, "700m", app=f"{scene.name}-big")
    scene.wait_claims(count)
    scene.run(count, "200m")
    scene.run(0, "700m", app=f"{scene.name}-big")


def unready_replacement(scene):
    (host,) = scene.cluster.add_simulated(labels={"scene": scene.name}, ready=False)
    (claim,) = eventually(
        lambda: [c for c in scene.claims() if c.host_name == host and c.status.holds("Registered")]
    )
    return claim


def test_thin_nodes_merge_into_one(scene, provider):
    scene.add_pool(budgets=FROZEN)
    hosts = scene.add_hosts(4)
    spread_thin(scene, 3)
    # The event may be older than the big pods' end, and the provider must have seen all of them go.
    provider.wait_metric("karpenter_nodes_total_pod_requests", 0.6, nodepool=scene.name, resource_type="cpu")
    scene.wait_said("DisruptionBlocked", scene.name, "allow no further Underutilized")
    scene.set_budgets(ALL_AT_ONCE)
    scene.wait_claims(1)
    scene.cluster.wait_replicas(scene.name, 3)
    assert sum(len(scene.when(host, "phase_start", "join")) for host in hosts) == 3

    pool = scene.name
    provider.wait_metric(DECISIONS, 1, decision="delete", consolidation_type="multi")
    provider.wait_metric("karpenter_nodeclaims_disrupted_total", 2, reason="underutilized", nodepool=pool)
    provider.wait_metric("karpenter_nodes_created_total", 3, nodepool=pool)
    provider.wait_metric("karpenter_nodes_terminated_total", 2, nodepool=pool)
    provider.wait_metric("karpenter_nodepools_usage", 1, nodepool=pool, resource_type="cpu")
    provider.wait_metric("karpenter_nodepools_allowed_disruptions", 1, nodepool=pool, reason="Empty")
    provider.wait_metric("karpenter_nodes_total_pod_requests", 0.6, nodepool=pool, resource_type="cpu")


def test_a_cheaper_host_is_ready_before_the_drain(scene, provider):
    scene.add_pool()
    (big,) = scene.add_hosts(cpu=4)
    scene.run(1)
    (old,) = scene.wait_claims(1)
    scene.wait_said("Unconsolidatable", old.name, "do not all fit")

    new = unready_replacement(scene)
    assert new.annotations[names.REPLACES] == old.name
    assert scene.cluster.get(Node, old.name).has_taint(names.DISRUPTED)
    assert not scene.cluster.get(NodeClaim, old.name).deleting
    scene.cluster.sim.set(new.host_name, ready=True)
    scene.wait_claims(1, lambda each: each.name == new.name)
    scene.cluster.wait_replicas(scene.name, 1)
    assert scene.cluster.phases(big) == ["install", "join", "leave"]
    provider.wait_metric(DECISIONS, 1, decision="replace", consolidation_type="single")


def test_protected_pods_hold_their_nodes(scene):
    cluster = scene.cluster
    scene.add_pool(budgets=FROZEN)
    scene.add_hosts(2)
    spread_thin(scene, 2)
    first, second = cluster.pods(scene.name)
    cluster.annotate(Pod, first.name, {names.DO_NOT_DISRUPT: "true"})
    cluster.annotate(Pod, second.name, {names.DO_NOT_DISRUPT: "soon"})
    cluster.add_budget(scene.name, maxUnavailable=0)
    scene.wait_said("InvalidDoNotDisruptAnnotation", second.name, "ignored")
    scene.wait_said("DisruptionBlocked", second.spec.node_name, "PodDisruptionBudget")
    scene.set_budgets(ALL_AT_ONCE)
    scene.wait_said("DisruptionBlocked", first.spec.node_name, names.DO_NOT_DISRUPT)

    seconds = int((datetime.now(UTC) - second.status.start_time).total_seconds()) + 5
    cluster.annotate(Pod, second.name, {names.DO_NOT_DISRUPT: f"{seconds}s"})
    cluster.add_budget(scene.name, maxUnavailable=1)
    scene.wait_claims(1, lambda each: each.name == first.spec.node_name)
    assert (datetime.now(UTC) - second.status.start_time).total_seconds() >= seconds
    scene.wait_said("DoNotDisruptGracePeriodElapsed", second.name, "have passed")


def test_pods_that_bounce_are_left_alone(scene):
    """A ReplicaSet's new pods follow its edited template, so what fitted on paper comes back too big."""
    cluster = scene.cluster

    def replicas(count, cpu):
        cluster.apply(deployment_manifest(scene.name, count, cpu, **scene.pin) | {"kind": "ReplicaSet"})
        cluster.wait_replicas(scene.name, count)

    scene.add_pool(budgets=FROZEN)
    hosts = scene.add_hosts(2)
    scene.run(2, "700m", app=f"{scene.name}-big")
    scene.wait_claims(2)
    replicas(2, "200m")
    scene.run(0, "700m", app=f"{scene.name}-big")
    replicas(2, "800m")
    scene.set_budgets(ALL_AT_ONCE)
    eventually(lambda: sum(cluster.phases(host).count("join") for host in hosts) == 3)
    for claim in scene.wait_claims(2):
        scene.wait_said("Unconsolidatable", claim.name, "the workload has not changed")


def test_an_overlay_sets_price_and_capacity(compat_data, scene):
    """Only Karpenter's own CRDs have this kind."""
    cluster, licence = scene.cluster, {"example.com/licence": "1"}
    paid_for = [{"key": names.INSTANCE_TYPE, "operator": "In", "values": ["paid-for"]}]
    this_pool = [{"key": names.NODE_POOL, "operator": "In", "values": [scene.name]}]
    for name, spec in (
        ("paid-for", {"requirements": paid_for, "price": "0.001"}),
        ("licensed", {"requirements": this_pool, "capacity": licence}),
    ):
        cluster.apply(manifests.manifest("karpenter.sh/v1alpha1", "NodeOverlay", name, spec=spec))
    # After the overlays, since nothing shows that the provider has seen those.
    scene.add_pool(policy="WhenEmpty")
    scene.add_hosts()
    (big,) = scene.add_hosts(cpu=4, labels={names.HOST_CLASS: "paid-for"})
    claim = scene.run_pod()
    assert claim.host_name == big and claim.status.capacity.items() >= licence.items()


def most_down(history, pool, size):
    """The most hosts that were out of service at one moment."""
    serving = (
        [
            each
            for each in claims
            if each.pool_name == pool and each.status.holds("Ready") and not is_going(each)
        ]
        for claims in history.states()
    )
    return max(size - len(each) for each in serving)


def class_edit_rolls_in_place(scene):
    scene.add_pool(budgets=ONE, node_class={"nodeNaming": "Host"})
    hosts = scene.add_hosts(3)
    scene.run(3, "700m")
    old = {each.name for each in scene.wait_claims(3)}
    history = History(scene.cluster, NodeClaim)
    scene.cluster.patch(SSHNodeClass, scene.name, {"spec": {"vars": {"edition": "2"}}})
    scene.wait_claims(3, lambda each: each.name not in old)
    scene.cluster.wait_replicas(scene.name, 3)
    assert most_down(history, scene.name, 3) == 1
    for host in hosts:
        assert scene.cluster.phases(host) == ["install", "join", "fetch", "leave", "install", "join"]


def static_pool_holds_its_replicas(scene):
    scene.add_hosts(3)
    scene.add_pool(replicas=3, budgets=ONE)
    old = {each.name for each in scene.wait_claims(3)}
    eventually(lambda: scene.cluster.get(NodePool, scene.name).status.holds("NodeRegistrationHealthy"))
    history = History(scene.cluster, NodeClaim)
    scene.set_profile(version="2")
    scene.wait_claims(3, lambda each: each.name not in old)
    assert most_down(history, scene.name, 3) == 1

    busy = scene.run_pod()
    scene.edit_pool(replicas=1, disruption={"budgets": FROZEN})
    scene.wait_claims(1, lambda each: each.name == busy.name)
    scene.cluster.delete(NodeClaim, busy.name)
    scene.wait_claims(1, lambda each: each.name != busy.name)


def test_dynamic_and_static_pools_roll_one_host_at_a_time(cluster):
    cluster.run()
    side_by_side(cluster, class_edit_rolls_in_place, static_pool_holds_its_replicas)


def test_a_new_leader_finishes_or_takes_back_what_it_finds_half_done(cluster):
    provider = cluster.run()["provider"]
    scenes = swap, stuck, stale, landed = [
        Scene(cluster, name) for name in ("swap", "stuck", "stale", "landed")
    ]
    for scene in scenes:
        replaced = scene in (swap, stuck)
        scene.add_pool(after="0s" if replaced else "1h")
        cluster.add_simulated(cpu=4 if replaced else 1, labels={"scene": scene.name})
        cluster.add_deployment(scene.name, 1, **scene.pin)
    _, (kept,), (tainted,), (marked,) = (scene.wait_claims(1) for scene in scenes)
    for scene in scenes:
        cluster.wait_replicas(scene.name, 1)
    small, late = unready_replacement(swap).host_name, unready_replacement(stuck)
    assert provider.stop() == 0

    # As if the leader had died between the taint and its second look, and a protected pod had just landed.
    status = marked.status.with_condition("DisruptionReason", True, datetime.now(UTC), "Empty")
    cluster.patch(NodeClaim, marked.name, {"status": status.dump()})
    cluster.annotate(Pod, cluster.pods("landed")[0].name, {names.DO_NOT_DISRUPT: "true"})
    taints = [{"key": key, "effect": "NoSchedule"} for key in (names.POOL_TAINT, names.DISRUPTED)]
    for claim in (tainted, marked):
        cluster.patch(Node, claim.name, {"spec": {"taints": taints}})
    cluster.sim.set(small, ready=True)
    long_ago = datetime.now(UTC) - timedelta(minutes=11)
    conditions = [each.but(last_transition_time=long_ago).dump() for each in late.status.conditions]
    cluster.patch(NodeClaim, late.name, {"status": {"conditions": conditions}})
    cluster.start("provider")

    stuck.wait_said("DisruptionBlocked", kept.name, "did not become Ready")
    assert cluster.host(late.host_name).status.backoff.reason == "NotInitialized"
    # Or the host would be tried again when its back-off ends.
    cluster.delete(SSHHost, late.host_name)
    stuck.wait_claims(1, lambda each: each.name == kept.name)
    swap.wait_claims(1, lambda each: each.host_name == small)
    landed.wait_said("DisruptionBlocked", marked.name, "stays after all")
    landed.wait_claims(1, lambda each: each.name == marked.name)
    eventually(lambda: not any(node.has_taint(names.DISRUPTED) for node in cluster.nodes()))
    assert cluster.phases(small).count("join") == 1
    assert [each.name for each in stale.claims()] == [tainted.name]
