"""Kept Nodes through crashes, and through waits that are too long for the lab."""

import itertools

import pytest

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.storage import PersistentVolume
from tests.support.api import eventually


def with_volume(cluster):
    """Returns the provider, the host, its Node, and the volumes of the Deployment `db` that runs there."""
    provider = cluster.run()["provider"]
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.add_deployment("db", 1)
    cluster.wait_replicas("db", 1)
    (node,) = cluster.nodes()
    return provider, host, node, cluster.add_volume("db", node.name)


def sleep(cluster, host, volumes):
    cluster.add_deployment("db", 0, volumes=volumes)
    eventually(lambda: not cluster.claims() and cluster.host(host).state == "Available", 120)


@pytest.mark.parametrize("first", [1, 2, 3])
def test_the_node_survives_a_provider_that_is_killed_after_every_few_writes(cluster, first):
    provider, host, node, volumes = with_volume(cluster)
    writes, kills = itertools.count(first), []

    def kill_now_and_then(path):
        nonlocal provider
        if any(kind in path for kind in ("/nodes/", "/sshhosts/")) and next(writes) % 3 == 0:
            kills.append(path)
            provider.kill()
            provider = cluster.start("provider")
            provider.transport.after_write = kill_now_and_then

    provider.transport.after_write = kill_now_and_then
    sleep(cluster, host, volumes)
    (kept,) = cluster.nodes()
    assert kept.uid == node.uid and kept.dormant and kept.spec.unschedulable and not kept.metadata.finalizers
    assert len(kills) >= 2
    provider.transport.after_write = lambda path: None

    cluster.add_deployment("db", 1, volumes=volumes)
    cluster.wait_replicas("db", 1, timeout=120)
    (back,) = cluster.nodes()
    assert (
        back.uid == node.uid
        and not back.kept
        and [taint.key for taint in back.spec.taints] == [names.POOL_TAINT]
    )


def test_an_errand_that_never_ends_is_given_up_once(cluster, long_leases):
    _, host, node, volumes = with_volume(cluster)
    sleep(cluster, host, volumes)
    cluster.patch(PersistentVolume, "db", {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    cluster.patch(PersistentVolume, "db", {"status": {"phase": "Released"}})
    cluster.sleep(29 * 60)
    assert cluster.get(Node, node.name).ready and cluster.get(Node, node.name).spec.unschedulable
    cluster.sleep(10 * 60)
    assert cluster.wait_event("ErrandGivenUp", node.name, saying="PersistentVolume/db")
    assert cluster.phases(host) == ["install", "join", "leave", "join", "leave"]
    assert cluster.get(Node, node.name).dormant


def test_a_pod_ends_an_errand_by_taking_its_node(cluster):
    _, host, node, volumes = with_volume(cluster)
    sleep(cluster, host, volumes)
    cluster.patch(PersistentVolume, "db", {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    cluster.patch(PersistentVolume, "db", {"status": {"phase": "Released"}})
    eventually(lambda: cluster.get(Node, node.name).ready)
    cluster.add_pod()
    assert cluster.wait_running() == host and cluster.phases(host).count("join") == 2


def test_a_kubelet_that_someone_starts_on_a_kept_node_is_stopped_and_the_node_stays(cluster):
    _, host, node, volumes = with_volume(cluster)
    sleep(cluster, host, volumes)
    cluster.sim.start_kubelet(host)
    cluster.wait_event("ZombieLeft", host)
    cluster.wait_state(host, "Available")
    assert [(each.uid, each.dormant) for each in cluster.nodes()] == [(node.uid, True)]
