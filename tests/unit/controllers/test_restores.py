"""After a restore kpssh rebuilds what it knew from the claims, the Nodes and the hosts. No pod restarts."""

import copy
import itertools

import pytest

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.api.profile import SSHJoinProfile
from kpssh.lab import manifests
from tests.support.api import eventually

_UIDS = itertools.count()


def working(cluster, **node_class):
    """Returns the host that runs the only pod."""
    cluster.run(REPAIR_AFTER="2m")
    cluster.add_pool(node_class=node_class)
    (host,) = cluster.add_simulated()
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1)
    eventually(lambda: cluster.claims()[0].status.holds("Ready") and not cluster.tokens())
    return host


def take_away(cluster, plural):
    """As if the objects had never been, with no finalizer heeded. Returns them."""
    if plural == "nodeclaims":
        for node in cluster.nodes():
            cluster.patch(Node, node.name, {"metadata": {"ownerReferences": None}})
    found = copy.deepcopy(cluster.api.all(plural))
    for each in found:
        cluster.api.put(plural, None, each)
    return found


def put_back(cluster, plural, objects, *, status=False, uid=False):
    for each in objects:
        fresh = {"uid": f"restored-{next(_UIDS)}", "creationTimestamp": cluster.api.now().isoformat()}
        kept = {key: value for key, value in each.items() if status or key != "status"}
        cluster.api.put(plural, kept | {"metadata": each["metadata"] | ({} if uid else fresh)})


def nothing_restarts(cluster, host, pods):
    """And the host is managed as before: it rolls for a new profile, and leaves when it is idle."""
    cluster.sleep(100)
    (claim,), found = cluster.claims(), cluster.host(host)
    assert cluster.pods() == pods and cluster.phases(host) == ["install", "join"]
    assert found.serves(claim) and found.state == "InUse" and found.status.holds("Ready")
    assert claim.status.holds("Ready") and not claim.status.holds("Drifted")
    cluster.patch(SSHJoinProfile, manifests.PROFILE, {"spec": {"version": "2"}})
    eventually(lambda: [each.status.image_id for each in cluster.claims()] == ["tls-bootstrap@2"], 120)
    cluster.add_deployment("web", 0)
    cluster.wait_clean()


@pytest.mark.parametrize("source", ["Static", "Adopt"])
@pytest.mark.parametrize("uid", [True, False], ids=["wiped", "made-anew"])
def test_hosts_come_back_without_status(cluster, source, uid):
    host = working(cluster, providerIDSource=source)
    pods, hosts = cluster.pods(), take_away(cluster, "sshhosts")
    cluster.sleep(60)
    assert cluster.wait_event("AwaitingRestore", saying="unless that is restored")
    put_back(cluster, "sshhosts", hosts, uid=uid)
    nothing_restarts(cluster, host, pods)


@pytest.mark.parametrize("order", [("nodeclaims", "sshhosts"), ("sshhosts", "nodeclaims"), ("sshhosts",)])
@pytest.mark.parametrize("status", [False, True], ids=["bare", "with-status"])
def test_claims_come_back_too_in_any_order_or_never(cluster, order, status):
    host = working(cluster)
    pods, saved = cluster.pods(), {each: take_away(cluster, each) for each in ("sshhosts", "nodeclaims")}
    for plural in order:
        cluster.sleep(20)
        put_back(cluster, plural, saved[plural], status=status)
    nothing_restarts(cluster, host, pods)


def test_the_reaper_waits_for_a_provider_that_is_late(cluster):
    host = working(cluster)
    cluster.processes[1].kill()
    put_back(cluster, "sshhosts", take_away(cluster, "sshhosts"), uid=True)
    pods = cluster.pods()
    cluster.sleep(120)
    assert cluster.host(host).status.condition("Zombie").reason == "StatusLost"
    cluster.start("provider")
    nothing_restarts(cluster, host, pods)


def test_a_host_that_is_never_restored_has_its_node_drained_and_removed(cluster):
    working(cluster)
    take_away(cluster, "sshhosts")
    cluster.sleep(110)
    assert len(cluster.nodes()) == 1
    eventually(lambda: cluster.nodes() == cluster.claims() == [])


def test_a_lost_epoch_is_made_up_in_one_step(cluster):
    host = working(cluster)
    cluster.patch(SSHHost, host, {"status": {"epoch": 40}})
    cluster.add_deployment("web", 0)
    cluster.wait_clean()
    cluster.processes[0].kill()  # or the probe would find the epoch first
    cluster.patch(SSHHost, host, {"status": {"epoch": 1}})
    cluster.add_pod()
    cluster.wait_running(timeout=10)
    refusals = [each for each in cluster.sim.journal(host) if each["event"] == "refused_epoch"]
    assert len(refusals) == 1 and cluster.host(host).status.backoff is None


def restore(cluster, backup):
    cluster.api.is_down = True
    cluster.sleep(5)
    cluster.api.restore(backup)
    cluster.api.is_down = False


def test_an_older_etcd_that_has_forgotten_a_join(cluster):
    cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.wait_available()
    backup = cluster.api.backup()
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1)
    cluster.sleep(100)
    restore(cluster, backup)
    cluster.wait_event("ZombieLeft", host, timeout=60)
    cluster.wait_clean()
    cluster.add_pod()
    assert cluster.wait_running() == host


def test_an_older_etcd_that_remembers_a_claim_from_before_its_join(cluster):
    provider = cluster.run()["provider"]
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    backups = []

    def back_up(_):
        if not backups and any(claim.status.holds("Launched") for claim in cluster.claims()):
            backups.append(cluster.api.backup())

    provider.transport.after_write = back_up
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1)
    provider.kill()
    restore(cluster, backups[0])
    eventually(lambda: cluster.host(host).status.holds("HistoryLost"))
    cluster.start("provider")
    cluster.wait_replicas("web", 1, timeout=120)
    assert cluster.phases(host) == ["install", "join", "leave", "install", "join"]


@pytest.mark.parametrize("since", ["nothing", "left", "rejoined"])
def test_an_older_etcd_that_remembers_a_claim(cluster, since):
    host = working(cluster)
    backup, pods, (claim,) = cluster.api.backup(), cluster.pods(), cluster.claims()
    if since == "left":
        cluster.add_deployment("web", 0)
        cluster.wait_clean()
    elif since == "rejoined":
        cluster.delete(NodeClaim, claim.name)
        eventually(lambda: cluster.phases(host).count("join") == 2)
    cluster.sleep(100)
    restore(cluster, backup)
    if since == "nothing":
        return nothing_restarts(cluster, host, pods)
    # As Kubernetes would, for want of a kubelet.
    cluster.patch(Node, claim.name, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    for pod in pods:
        cluster.delete(Pod, pod.name, force=True)
    eventually(
        lambda: [each.status.holds("Ready") and each.uid != claim.uid for each in cluster.claims()] == [True],
        90,
    )
    cluster.wait_replicas("web", 1)
    assert (
        not cluster.host(host).status.condition("HistoryLost")
        and names.HOST in cluster.nodes()[0].annotations
    )
    return None
