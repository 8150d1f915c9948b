"""Buffers and CronJobs with all four processes running. The clock starts at midnight."""

from datetime import timedelta

import pytest

from kpssh.api.buffer import CapacityBuffer
from kpssh.api.host import SSHHost
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from tests.support.api import eventually
from tests.support.builders import NOW
from tests.support.cluster import buffer_manifest, container, cron_job_manifest, template_manifest
from tests.support.memory.power import wait_power


@pytest.fixture
def sleepers(cluster, powered):
    def add(count, **behaviour):
        hosts = cluster.add_simulated(count, **behaviour)
        for host in hosts:
            cluster.patch(SSHHost, host, {"spec": {"power": powered.power(host)}})
        wait_power(cluster, "Off", *hosts)
        return hosts

    return add


def keep(cluster, replicas, cpu="600m"):
    cluster.apply(
        template_manifest("unit", cpu),
        buffer_manifest("spare", podTemplateRef={"name": "unit"}, replicas=replicas),
    )


def wait_reason(cluster, reason):
    def reached():
        found = cluster.get(CapacityBuffer, "spare", "default").status.condition("Provisioning")
        return found and found.reason == reason

    eventually(reached, 120)


def joins(cluster):
    return cluster.phases().count("join")


def test_a_buffer_is_made_good_survives_a_new_leader_and_lets_its_node_go(cluster, sleepers):
    cluster.add_pool()
    sleepers(3)
    cluster.add_deployment("web", 1, cpu="600m")
    cluster.apply(buffer_manifest("spare", scalableRef={"kind": "Deployment", "name": "web"}, percentage=10))
    wait_reason(cluster, "FitsExistingCapacity")
    eventually(lambda: [claim.status.holds("Initialized") for claim in cluster.claims()] == [True] * 2)
    cluster.kill()
    cluster.run(("probe", "provider", "reaper", "power"))
    cluster.sleep(120)
    assert "it keeps room for CapacityBuffer default/spare" in cluster.wait_event("Unconsolidatable")
    cluster.add_deployment("web", 2, cpu="600m")
    cluster.wait_replicas("web", 2, timeout=2)
    eventually(lambda: len(cluster.claims()) == 3)
    cluster.add_deployment("web", 0)
    wait_reason(cluster, "BufferEmpty")
    cluster.wait_clean(120)
    assert joins(cluster) == 3 and "leave" in cluster.phases()
    assert not any("capacity-buffer" in each["involvedObject"]["name"] for each in cluster.api.all("events"))


def test_units_move_to_room_on_a_busy_node_and_no_pod_is_moved_into_their_room(cluster, sleepers):
    cluster.add_pool()
    sleepers(3)
    keep(cluster, 1, "500m")
    for name in "ab":
        cluster.add_deployment(name, 1, cpu="800m")
    eventually(lambda: len(cluster.nodes()) == 3, 120)
    for name in "ab":
        cluster.add_deployment(name, 0)
        cluster.sleep(1)
        cluster.add_deployment(name, 1, cpu="400m")
        cluster.wait_replicas(name, 1)
    cluster.sleep(120)
    before = joins(cluster), cluster.pods()
    cluster.sleep(300)
    assert len(cluster.nodes()) == 2 and (joins(cluster), cluster.pods()) == before


@pytest.mark.parametrize("scarce", ["limits", "maxPowered"])
def test_a_buffer_gives_up_what_a_real_pod_needs(cluster, sleepers, scarce):
    cluster.add_pool(limits={"cpu": "4" if scarce == "limits" else "99"})
    (small,), (large,) = sleepers(1), sleepers(1, cpu=4)
    cluster.patch(PowerDevice, "strip", {"spec": {"maxPowered": 1 if scarce == "maxPowered" else 9}})
    cluster.add_pod("never-fits", cpu="64")
    keep(cluster, 1)
    eventually(lambda: cluster.host(small).state == "InUse", 120)
    cluster.sleep(30)
    cluster.add_pod(cpu="3800m")
    assert cluster.wait_running(timeout=300) == large
    cluster.sleep(120)
    assert joins(cluster) == 2


def until(cluster, minutes, seconds=0):
    cluster.sleep((NOW + timedelta(minutes=minutes, seconds=seconds) - cluster.api.now()).total_seconds())


def test_a_host_is_ready_for_each_run_and_sleeps_only_through_the_longer_gaps(cluster, sleepers):
    cluster.add_pool(node_class={"wakeAhead": True})
    (host,) = sleepers(1, boot_delay=60, delay={"join": 20})
    cluster.add_pod()
    cluster.wait_running(timeout=200)
    cluster.delete(Pod, "pod")
    wait_power(cluster, "Off", host)
    assert 60 <= cluster.host(host).status.power.boot_seconds <= 70
    cluster.apply(cron_job_manifest("backup", "10,13,25 * * * *"))
    seen = []
    for minute in (7, 10, 12, 13, 20, 25, 28):
        until(cluster, minute)
        seen.append([node.ready and not node.spec.unschedulable for node in cluster.nodes()] == [True])
        assert seen[-1] == cluster.sim.state(host)["powered"]
    assert seen == [False, True, True, True, False, True, False] and joins(cluster) == 3


def test_builds_return_to_the_host_that_has_their_image(cluster, sleepers):
    cluster.add_pool()
    hosts, used = sleepers(3), []
    for number, image in enumerate(("golang:1", "rust:1", "golang:1", "golang:1", "rust:1")):
        resources = {"requests": {"cpu": "500m"}}
        cluster.add_pod(f"build-{number}", **container("true", image=image, resources=resources))
        used.append(hosts.index(cluster.wait_running(f"build-{number}")))
        cluster.delete(Pod, f"build-{number}")
        wait_power(cluster, "Off", *hosts)
    assert used == [0, 1, 0, 0, 1]
