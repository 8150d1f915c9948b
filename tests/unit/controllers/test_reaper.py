"""The reaper ends what is kpssh's and has no claim, and touches nothing else."""

import pytest

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.lab import manifests
from tests.support.api import Refused, eventually
from tests.support.workers import add_worker, host_manifest, wait_in_service


def test_the_token_of_a_claim_that_vanished_in_the_middle_of_its_join_is_collected(cluster):
    processes = cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated(hold=["join"])
    cluster.add_pod()
    eventually(lambda: cluster.sim.state(host)["phase"] == "join")
    processes["provider"].kill()
    # Without an owner, Kubernetes' garbage collector leaves it to the reaper.
    (token,) = cluster.tokens()
    cluster.patch(type(token), token.name, {"metadata": {"ownerReferences": None}}, "kube-system")

    cluster.delete(NodeClaim, cluster.claims()[0].name, force=True)
    eventually(lambda: cluster.tokens() == [])
    cluster.sim.set(host, hold=[])

    cluster.wait_clean()
    assert cluster.phases(host) == ["install", "join", "leave"]


def test_a_foreign_kubelet_is_reported_and_never_touched(cluster):
    cluster.run()
    cluster.add_pool(after="Never")
    (reinstalled,) = cluster.add_simulated()
    cluster.wait_available()
    cluster.add_claim("joined")
    eventually(lambda: cluster.wait_state(reinstalled, "InUse").status.membership.joined_at)
    (k3s,) = cluster.add_simulated(foreign_kubelet="k3s")
    node = manifests.manifest("v1", "Node", k3s)
    cluster.apply(node)
    cluster.patch(
        Node,
        k3s,
        {"status": {"addresses": [{"type": "InternalIP", "address": cluster.host(k3s).spec.address}]}},
    )

    # While it was out of reach, someone gave the first host to another cluster.
    cluster.sim.cut(reinstalled)
    cluster.delete(NodeClaim, "joined")
    eventually(lambda: cluster.claims() == [])
    cluster.sim.set(
        reinstalled, registers=False, foreign_kubelet="kubelet", foreign_server="https://other.example:6443"
    )
    cluster.sim.boot(reinstalled)

    assert "k3s" in cluster.wait_state(k3s, "Unhealthy", "ForeignKubelet").status.condition("Ready").message
    cluster.wait_state(reinstalled, "Unhealthy", "ForeignKubelet")
    eventually(
        lambda: len(cluster.events("ForeignKubelet", reinstalled)) == 2
    )  # the probe's and the reaper's
    assert (cluster.phases(k3s), cluster.phases(reinstalled)) == ([], ["install", "join"])
    assert [each.name for each in cluster.nodes()] == [k3s]


def test_nodes_that_others_left_behind_or_hold_on_to_are_neither_adopted_nor_reaped(cluster):
    cluster.run()
    cluster.add_pool(node_class={"nodeNaming": "Host"})
    (blocked,), (host,) = cluster.add_simulated(), cluster.add_simulated(cpu=2)
    cluster.apply(manifests.manifest("v1", "Node", blocked))
    cluster.wait_available()
    cluster.add_pod()
    assert cluster.wait_running() == host
    assert cluster.wait_event("JoinFailed", blocked, saying="in the way")
    assert cluster.phases(blocked) == []

    cluster.patch(Node, host, {"metadata": {"finalizers": [names.TERMINATION, "example.com/hold"]}})
    cluster.delete(Pod, "pod")
    eventually(lambda: cluster.claims() == [])
    cluster.wait_state(host, "Available")
    assert cluster.get(Node, host).metadata.finalizers == ("example.com/hold",)
    assert cluster.phases(host) == ["install", "join", "leave"]
    assert not cluster.get(Node, blocked).deleting


@pytest.mark.parametrize("state", ["Available", "Maintenance"])
def test_a_kubelet_that_comes_back_after_its_leave_is_stopped_again(cluster, state):
    provider = cluster.run()["provider"]
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.add_pod()
    cluster.wait_running()
    cluster.annotate(SSHHost, host, {names.MAINTENANCE: "new disk" if state == "Maintenance" else None})
    cluster.delete(Pod, "pod")
    cluster.wait_clean()
    provider.kill()

    cluster.sim.start_kubelet(host)
    cluster.wait_event("ZombieLeft", host)
    cluster.wait_clean()
    assert cluster.wait_state(host, state) and cluster.phases(host) == ["install", "join", "leave", "leave"]


def test_a_zombie_with_no_mark_gets_one_before_it_is_deleted_as_the_charts_policy_demands(cluster):
    async def only_marked_nodes(method, path, body):
        if method == "DELETE" and "/nodes/" in path and names.HOST not in cluster.nodes()[0].annotations:
            raise Refused(403, "kpssh may change or delete only its own Nodes")

    provider_id = "eks-hybrid:///eu-west-1/edge/mi-1"
    add_worker(cluster, "mi-1", provider_id=provider_id, node_name="mi-1")
    cluster.add_pod()
    cluster.run()
    cluster.add_pool(node_class={"providerIDSource": "Adopt"})
    cluster.apply(host_manifest(cluster, "mi-1", adoption=names.DELETE_NODE))
    wait_in_service(cluster, "mi-1")
    cluster.delete(Pod, "pod")
    cluster.wait_state("mi-1", "Available")
    cluster.api.admit = only_marked_nodes
    cluster.sim.join_by_hand("mi-1", "kubelet", provider_id)
    cluster.wait_event("ZombieLeft")
    assert cluster.nodes() == []
