"""A host that cannot work is held back, with the cause, and `doctor` is not content."""

import pytest

from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.console.doctor import resources
from kpssh.planner.state.snapshot import Snapshot
from tests.support.api import eventually

pytestmark = pytest.mark.usefixtures("long_leases")


def findings(cluster):
    found = resources.hosts(cluster.hosts(), Snapshot(cluster.api.now()))
    return "\n".join(f"{each.problem} => {each.fix}" for each in found)


def test_a_host_that_a_script_calls_unfit_is_tried_once_until_it_is_edited(cluster):
    cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated(fail={"install": "it refuses cgroup v1: reboot"}, fail_status=78)
    cluster.add_pod()
    cluster.wait_state(host, "Unhealthy", "HostUnfit")
    cluster.sleep(700)
    assert cluster.phases(host) == ["install", "leave"]
    assert f"cgroup v1: reboot => mend that, and then run `kpssh host warm {host}`" in findings(cluster)

    assert not cluster.host(host).status.backoff.is_since(cluster.api.now())  # so it stops no later rollout
    cluster.sim.set(host, fail={})
    cluster.patch(SSHHost, host, {"spec": {"nodeLabels": {"mended": "yes"}}})
    assert cluster.wait_running() == host


def test_a_host_whose_node_a_cloud_controller_deletes_backs_off(cluster):
    cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated(ready=False)
    cluster.add_pod()
    for _ in range(24):
        cluster.sleep(5)
        for node in cluster.nodes():
            cluster.delete(Node, node.name)
    assert cluster.phases(host).count("join") <= 4
    assert "cloud controller manager" in findings(cluster)


def test_a_sleeper_that_is_restored_with_no_size_is_woken_once(cluster, powered):
    (host,) = cluster.add_simulated()
    cluster.wait_available()
    spec = cluster.host(host).spec.dump() | {"power": powered.power(host)}
    del spec["capacity"]
    cluster.delete(SSHHost, host)
    cluster.sim.cut(host)
    cluster.add_pool()
    meta = {"name": host, "namespace": "kpssh-system"}
    cluster.apply({"apiVersion": SSHHost.API_VERSION, "kind": SSHHost.KIND, "metadata": meta, "spec": spec})

    eventually(lambda: cluster.host(host).status.observed_capacity, 120)
    eventually(lambda: cluster.host(host).status.power.state == "Off", 120)
    boot = cluster.sim.state(host)["boot_id"]
    cluster.sleep(200)
    assert cluster.sim.state(host)["boot_id"] == boot and findings(cluster) == ""
    cluster.add_pod()
    assert cluster.wait_running(timeout=120) == host
