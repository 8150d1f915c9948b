"""The life of a NodeClaim, with the waits that it has by default."""

from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from tests.support.api import eventually


def wait_awaiting(cluster, name, text):
    def says():
        claim = cluster.get(NodeClaim, name)
        launched = claim and claim.status.condition("Launched")
        return launched and launched.reason == "AwaitingHost" and text in launched.message

    eventually(says)


def test_a_claim_made_by_hand_may_be_applied_before_its_class_and_its_host(cluster):
    cluster.run(PROBE_TIMEOUT="60s")
    cluster.add_claim("first")
    wait_awaiting(cluster, "first", "SSHNodeClass lab does not exist")
    cluster.add_pool(after="Never")
    wait_awaiting(cluster, "first", "NoHosts")
    (host,) = cluster.add_simulated()

    assert cluster.wait_state(host, "InUse").status.claim_ref.name == "first"


def test_a_claim_made_by_hand_waits_a_while_for_the_first_probe_of_a_host(cluster):
    cluster.add_pool(after="Never")
    (host,) = cluster.add_simulated()
    impatient = cluster.run(["provider"], PROBE_TIMEOUT="1s", LEASE_DURATION="2s")["provider"]
    cluster.add_claim("unserved")
    cluster.add_claim("mistyped", node_class="lba")
    cluster.wait_event("InsufficientCapacityError", "unserved")
    assert cluster.wait_event("CreateFailed", "mistyped", saying="SSHNodeClass lba does not exist")
    eventually(lambda: cluster.claims() == [])
    impatient.stop()

    cluster.run(["provider"], PROBE_TIMEOUT="60s")
    cluster.add_claim("early")
    wait_awaiting(cluster, "early", "still to be probed")
    cluster.start("probe")

    assert cluster.wait_state(host, "InUse").status.claim_ref.name == "early"


def test_a_host_whose_node_never_registers_is_passed_over_after_four_minutes(cluster):
    cluster.run()
    cluster.add_pool()
    (mute,), (good,) = cluster.add_simulated(registers=False), cluster.add_simulated(cpu=2)
    cluster.wait_available()
    cluster.add_pod()
    cluster.sleep(235)
    assert [claim.host_name for claim in cluster.claims()] == [mute]
    assert cluster.wait_running() == good and cluster.phases(mute) == ["install", "join", "leave"]


def test_an_expired_node_stays_in_service_until_a_pod_with_no_controller_has_ended(cluster):
    cluster.run()
    cluster.add_pool(after="Never", template={"spec": {"expireAfter": "5m"}})
    cluster.add_simulated()
    cluster.add_pod()
    cluster.sleep(600)
    (claim,), (node,) = cluster.claims(), cluster.nodes()
    assert cluster.wait_event("DisruptionBlocked", claim.name, saying="has no controller")
    assert not (claim.deleting or node.spec.unschedulable)
    cluster.delete(Pod, "pod")
    cluster.wait_clean()


def test_a_device_that_was_remembered_and_has_gone_costs_one_join(cluster):
    gpu = {"example.com/gpu": "1"}
    cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.wait_available()
    cluster.patch(SSHHost, host, {"status": {"discovered": {"resources": gpu}}})
    cluster.add_pod(containers=[{"name": "main", "image": "any", "resources": {"requests": gpu}}])
    assert cluster.wait_event("ResourceGone", timeout=700, saying="example.com/gpu")
    cluster.sleep(120)
    assert (
        cluster.phases(host) == ["install", "join", "leave"] and cluster.host(host).status.discovered is None
    )
