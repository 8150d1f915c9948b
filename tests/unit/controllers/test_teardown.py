"""Teardown in any order ends cleanly, and nothing but a teardown takes a fleet down."""

import base64
import itertools
import json
import random

import pytest

from kpssh.api import names
from kpssh.api.core import ConfigMap, Lease, Secret
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.profile import SSHJoinProfile
from kpssh.lab import manifests
from tests.support.api import eventually
from tests.support.scenes import ALL_AT_ONCE, FROZEN


def busy(cluster, count=2, **pool):
    cluster.run()
    cluster.add_pool(**pool)
    hosts = cluster.add_simulated(count)
    cluster.add_deployment("web", count, "700m")
    cluster.wait_replicas("web", count)
    eventually(lambda: all(claim.status.holds("Ready") for claim in cluster.claims()))
    cluster.sleep(1)
    return hosts


@pytest.mark.parametrize("seed", range(6))
def test_everything_is_deleted_in_any_order(cluster, seed):
    rng, hosts = random.Random(seed), busy(cluster, disruption={"budgets": FROZEN})
    objects = [(Secret, manifests.KEY_SECRET), (SSHJoinProfile, manifests.PROFILE), (SSHNodeClass, "lab")]
    objects += [(NodePool, "lab"), *((SSHHost, host) for host in hosts)]
    for model, name in rng.sample(objects, len(objects)):
        cluster.delete(model, name)
        cluster.sleep(rng.choice([0, 0, 0.01, 20]))
    eventually(lambda: not any(cluster.get(*each) for each in objects), 120)
    cluster.wait_clean()
    eventually(lambda: not any(lease.metadata.finalizers for lease in cluster.list(Lease)))


def test_deleted_hosts_leave_within_the_budgets(cluster):
    hosts = busy(cluster, 3, disruption={"budgets": FROZEN})
    pods = cluster.pods()
    for host in hosts:
        cluster.delete(SSHHost, host)
    cluster.sleep(60)
    assert cluster.pods() == pods and cluster.wait_event("DisruptionBlocked", hosts[0], saying="budgets")

    for host in hosts:
        cluster.sim.set(host, hold=["leave"])
    cluster.patch(NodePool, "lab", {"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}})
    cluster.sleep(60)
    assert sum(claim.deleting for claim in cluster.claims()) == 1
    for host in hosts:
        cluster.sim.set(host, hold=[])
    eventually(lambda: cluster.hosts() == [], 120)
    cluster.wait_clean()


@pytest.mark.parametrize("second", [{"POOL_NAMESPACE": "other"}, {"LEADER_ELECTION_NAME": "other"}])
def test_a_second_installation_yields(cluster, second):
    first = cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.sleep(5)
    late, writes = cluster.start("provider", second), []
    late.transport.after_write = writes.append
    cluster.add_pod()
    cluster.wait_running()
    cluster.sleep(60)
    assert cluster.phases(host) == ["install", "join"] and len(cluster.claims()) == 1
    assert cluster.said("changes nothing") and all("leases" in path for path in writes)

    first["provider"].stop()
    cluster.sleep(60)
    assert cluster.host(host).state == "InUse"


def test_a_new_address_rolls_the_node(cluster):
    (host,) = busy(cluster, 1)
    cluster.patch(SSHHost, host, {"spec": {"nodeAddress": "127.9.9.9"}})
    eventually(lambda: cluster.phases(host).count("join") == 2, 120)
    cluster.sleep(120)
    assert (
        cluster.phases(host).count("join") == 2
        and cluster.host(host).status.membership.address == "127.9.9.9"
    )


def certificates(*bodies):
    return "".join(f"-----BEGIN CERTIFICATE-----\n{each}\n-----END CERTIFICATE-----\n" for each in bodies)


def test_joined_hosts_follow_each_step_of_a_rotation_of_the_ca(cluster):
    def publish(info, root):
        ca = base64.b64encode(certificates(info).encode()).decode()
        config = {
            "clusters": [{"cluster": {"server": "https://127.0.0.1:6443", "certificate-authority-data": ca}}]
        }
        cluster.patch(ConfigMap, "cluster-info", {"data": {"kubeconfig": json.dumps(config)}}, "kube-public")
        data = {"ca.crt": certificates(*root)}
        cluster.apply(
            manifests.manifest("v1", "ConfigMap", "kube-root-ca.crt", names.DEFAULT_NAMESPACE, data=data)
        )

    publish("OLD", ["OLD"])
    (host,) = busy(cluster, 1, disruption={"budgets": ALL_AT_ONCE})
    for step in (("OLD", ["OLD", "NEW"]), ("NEW", ["NEW", "OLD"]), ("NEW", ["NEW"])):
        publish(*step)
        cluster.sleep(100)
    joins = (
        each
        for each in cluster.sim.journal(host)
        if (each["event"], each.get("phase")) == ("phase_start", "join")
    )
    given = [base64.b64decode(each["env"]["KPSSH_CLUSTER_CA_B64"]).decode() for each in joins]
    assert given == list(itertools.starmap(certificates, [["OLD"], ["OLD", "NEW"], ["NEW"]]))
    cluster.wait_replicas("web", 1)
