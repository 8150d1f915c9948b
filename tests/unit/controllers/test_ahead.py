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
    assert cluster.wait_event("Unconsolidatable", saying="it keeps room for CapacityBuffer default/spare")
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
    for host in hosts:  # Otherwise the first would win as the only one that is installed.
        cluster.add_pod(f"on-{host}", cpu="800m")
    for host in hosts:
        cluster.wait_running(f"on-{host}")
    for host in hosts:
        cluster.delete(Pod, f"on-{host}")
    wait_power(cluster, "Off", *hosts)
    for number, image in enumerate(("golang:1", "rust:1", "golang:1", "golang:1", "rust:1")):
        resources = {"requests": {"cpu": "500m"}}
        cluster.add_pod(f"build-{number}", **container("true", image=image, resources=resources))
        used.append(hosts.index(cluster.wait_running(f"build-{number}")))
        cluster.delete(Pod, f"build-{number}")
        wait_power(cluster, "Off", *hosts)
    go, rust = used[:2]
    assert go != rust and used == [go, rust, go, go, rust]


def test_a_hosts_first_run_costs_one_boot_and_one_join(cluster, sleepers):
    cluster.add_pool(node_class={"wakeAhead": True})
    (host,) = sleepers(1, boot_delay=20, delay={"join": 5})
    cluster.patch(SSHHost, host, {"spec": {"power": {"bootTimeout": "5m"}}})
    boots = cluster.host(host).status.power.boots or 0
    cluster.apply(cron_job_manifest("backup", "15 * * * *"))
    until(cluster, 15)
    assert cluster.host(host).state == "InUse"
    assert (cluster.host(host).status.power.boots - boots, joins(cluster)) == (1, 1)


@pytest.mark.parametrize("head_start", [5, 70, 200], ids=["booting", "joining", "joined"])
def test_a_pod_does_not_wait_out_consolidate_after_for_the_limit_that_a_buffer_took(
    cluster, sleepers, head_start
):
    cluster.add_pool(after="10m", limits={"cpu": "4"})
    _, (large,) = sleepers(1, boot_delay=60, delay={"join": 20}), sleepers(1, cpu=4)
    keep(cluster, 1)
    cluster.sleep(head_start)
    cluster.add_pod(cpu="3800m")
    assert cluster.wait_running(timeout=90) == large


def keep_on(cluster, label, **host):
    """Adds a host, and a buffer that fits only there."""
    (name,) = cluster.add_simulated(1, spec={"nodeLabels": {"kind": label}}, **host)
    template = template_manifest(label, "600m", nodeSelector={"kind": label})
    cluster.apply(template, buffer_manifest(label, podTemplateRef={"name": label}, replicas=1))
    cluster.wait_state(name, "InUse")
    return name


def test_only_the_buffer_that_is_in_the_way_gives_way(cluster, powered):
    cluster.add_pool(limits={"cpu": "6"}, disruption={"budgets": [{"nodes": "100%"}]})
    small, medium = keep_on(cluster, "small"), keep_on(cluster, "medium", cpu=2)
    cluster.add_simulated(1, cpu=4)
    cluster.add_pod(cpu="3800m")
    cluster.wait_running(timeout=120)
    cluster.sleep(60)
    assert [cluster.phases(each).count("leave") for each in (small, medium)] == [0, 1]


def test_no_buffer_gives_way_to_pods_that_compete_for_another_host(cluster, powered):
    cluster.add_pool(limits={"cpu": "99"})
    keep_on(cluster, "gpu")
    cluster.add_simulated(1, spec={"nodeLabels": {"kind": "ci"}}, delay={"join": 20})
    for name, cpu in (("first", "800m"), ("second", "850m")):
        cluster.add_pod(name, cpu=cpu, nodeSelector={"kind": "ci"})
        cluster.sleep(5)
    cluster.sleep(60)
    assert "leave" not in cluster.phases()


def test_a_pod_moves_to_the_node_that_a_buffer_holds_anyway(cluster, powered):
    cluster.add_pool()
    _, (large,) = cluster.add_simulated(1), cluster.add_simulated(1, cpu=4)
    cluster.add_deployment("web", 1, cpu="600m")
    cluster.wait_replicas("web", 1)
    keep(cluster, 1, "2")
    cluster.sleep(400)
    assert [claim.host_name for claim in cluster.claims()] == [large]


def test_a_buffers_only_node_stays_while_the_pod_that_took_its_room_is_ending(cluster, powered):
    cluster.add_pool(after="0s")
    (host,) = cluster.add_simulated(1)
    keep(cluster, 1)
    cluster.wait_state(host, "InUse")
    cluster.add_pod(cpu="600m")
    cluster.wait_running()
    cluster.sim.set(host, pods_terminate=False)
    cluster.delete(Pod, "pod")
    cluster.sleep(10)
    cluster.sim.set(host, pods_terminate=True)
    cluster.sleep(30)
    assert cluster.pods() == [] and cluster.phases(host) == ["install", "join"]
