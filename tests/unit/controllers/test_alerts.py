"""The chart's alerts, through promtool, on what the four processes export while things go well and badly."""

import os
import shutil
from datetime import timedelta

import pytest
from prometheus_client import REGISTRY

from kpssh.api import names
from kpssh.api.core import Lease
from kpssh.api.host import SSHHost
from kpssh.api.pause import LEASE
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from kpssh.api.values.duration import rfc3339
from tests.support.alerts import STEP, Recording
from tests.support.api import Refused, eventually
from tests.support.memory.power import wait_power
from tests.support.pausing import pause
from tests.support.workers import add_worker, adopt, wait_in_service

pytestmark = pytest.mark.skipif(
    not (shutil.which("promtool") or os.environ.get("CI")), reason="needs promtool, of the package prometheus"
)


@pytest.fixture(autouse=True)
def slow_probes(cluster):
    cluster.settings["PROBE_INTERVAL"] = "2m"


@pytest.fixture
def record(cluster, powered, tmp_path):
    """Call it to let minutes pass. It returns the recording."""
    recording = Recording(tmp_path)

    def passing(minutes):
        for _ in range(minutes):
            cluster.sleep(STEP)
            recording.add(cluster.call(lambda: list(REGISTRY.collect())))
        return recording

    return passing


def add_sleeper(cluster, powered, **host):
    (name,) = cluster.add_simulated(**host)
    cluster.patch(SSHHost, name, {"spec": {"power": powered.power(name)}})
    return name


def test_sleeping_waking_a_busy_queue_and_other_autoscalers_pods_are_silent(cluster, powered, record):
    cluster.add_pool()
    host = add_sleeper(cluster, powered, boot_delay=60)
    cluster.add_pod("in-the-cloud", nodeSelector={names.NODE_POOL: "cloud"})
    cluster.add_pod("too-big", cpu="64")
    cluster.add_pod("untolerating", tolerations=[])
    cluster.add_pod("job-0", cpu="900m", schedulingGates=[{"name": "queue"}])
    record(17)
    assert not cluster.sim.state(host)["powered"]
    # A pod waits at all times, but none for long. The first one's time in a queue does not count.
    cluster.patch(Pod, "job-0", {"spec": {"schedulingGates": None}})
    record(2)
    for number in range(4):
        cluster.add_pod(f"job-{number + 1}", cpu="900m")
        record(5)
        cluster.delete(Pod, f"job-{number}")
    cluster.wait_running("job-4")
    cluster.delete(Pod, "job-4")
    assert record(4).fired() == set() and not cluster.sim.state(host)["powered"]


def test_a_joined_host_that_is_forced_off_is_left_alone_by_the_reaper_and_the_alerts(
    cluster, powered, record
):
    cluster.add_pool(after="Never")
    host = add_sleeper(cluster, powered, hold=["leave"])
    cluster.add_pod()
    cluster.wait_running()
    cluster.annotate(SSHHost, host, {names.POWER_REQUEST: "force-sleep"})
    record(6)
    assert cluster.host(host).status.membership and cluster.nodes() == []
    failures = cluster.events("ZombieLeaveFailed")
    assert record(20).fired() == set() and cluster.events("ZombieLeaveFailed") == failures
    cluster.sim.set(host, hold=[])
    cluster.annotate(SSHHost, host, {names.POWER_REQUEST: "wake"})
    cluster.wait_state(host, "Available", timeout=300)


def test_a_pod_that_waits_fires_for_its_own_pool_though_another_has_hosts(cluster, record):
    for name in ("gpu", "idle", "locked"):
        secret = {"joinSecretRef": {"name": "absent"}} if name == "locked" else {}
        cluster.add_pool(name, node_class={"hostSelector": {"matchLabels": {"for": name}}} | secret)
        cluster.add_simulated(labels={"for": name})
    for number, pool in enumerate(("gpu", "gpu", "locked")):
        cluster.add_pod(f"pod-{number}", cpu="900m", nodeSelector={names.NODE_POOL: pool})
    add_worker(cluster, "worker", labels={"disk": "ssd"})
    adopt(cluster, "worker", after="Never")
    wait_in_service(cluster, "worker", 300)
    for number in range(2):
        cluster.add_pod(f"pinned-{number}", cpu="1500m", nodeSelector={"disk": "ssd"})
    assert record(13).fired() == set()
    waiting = {("KpsshPoolExhausted", pool) for pool in ("gpu", "locked", "existing")}
    assert record(4).fired() == waiting | {("KpsshPoolNotReady", "locked")}

    cluster.add_secret("absent")
    cluster.wait_running("pod-2")


def test_a_drain_that_a_budget_holds_up(cluster, record):
    async def refuse_evictions(method, path, body):
        if path.endswith("/eviction"):
            raise Refused(429, "Cannot evict pod as it would violate the pod's disruption budget.")

    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.add_pod()
    cluster.wait_running()
    cluster.api.admit = refuse_evictions
    cluster.delete(type(claim := cluster.claims()[0]), claim.name)
    assert record(62).fired() == {("KpsshDrainStuck", host)}


def test_hosts_that_are_down_cannot_leave_or_do_not_boot(cluster, powered, record):
    cluster.add_pool()
    (stuck,) = cluster.add_simulated(fail={"leave": "read-only file system"})
    cluster.add_pod()
    cluster.wait_running()
    (down,) = cluster.add_simulated(rejects_key=True)
    dead = add_sleeper(cluster, powered)
    wait_power(cluster, "Off", dead)
    cluster.sim.set(dead, never_boots=True)
    cluster.patch(SSHHost, dead, {"spec": {"power": {"bootTimeout": "10s"}}})
    cluster.annotate(SSHHost, dead, {names.POWER_REQUEST: "wake"})
    cluster.delete(Pod, "pod")
    assert record(19).fired() == {
        ("KpsshZombieLeaveFailing", stuck),
        ("KpsshHostsUnhealthy", stuck),
        ("KpsshHostsUnhealthy", down),
        ("KpsshPowerFailed", dead),
    }


def test_a_device_that_fails_is_one_alert_and_so_is_a_process_that_has_gone(cluster, powered, record):
    cluster.add_pool()
    wait_power(cluster, "Off", add_sleeper(cluster, powered), add_sleeper(cluster, powered))
    cluster.patch(PowerDevice, "strip", {"spec": {"secretRef": {"name": "absent"}}})
    cluster.kill(cluster.processes[2])
    assert record(12).fired() == {("KpsshPowerDeviceDown", "strip"), ("KpsshNoLeader", "reaper")}


def test_a_zombie_that_a_pause_spares_and_a_pause_that_has_no_end(cluster, record):
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.add_pod()
    cluster.wait_running()
    cluster.delete(Pod, "pod")
    cluster.wait_clean()

    def pause_since(hours, **options):
        pause(cluster, **options)
        began = rfc3339(cluster.api.now() - timedelta(hours=hours))
        cluster.patch(Lease, LEASE, {"metadata": {"creationTimestamp": began}}, names.DEFAULT_NAMESPACE)

    pause_since(9, seconds=3600)
    assert record(2).fired() == set()
    pause_since(3.95)
    assert record(2).fired() == set()
    cluster.sim.start_kubelet(host)
    eventually(cluster.nodes)
    assert record(7).fired() == {("KpsshPauseForgotten", "pool"), ("KpsshZombieNode", host)}


def test_every_counter_that_moves_was_there_at_0_before(cluster, powered):
    def counters():
        families = cluster.call(lambda: list(REGISTRY.collect()))
        return {
            (sample.name, tuple(sample.labels.items()))
            for family in families
            for sample in family.samples
            if family.type in ("counter", "histogram")
        }

    for collector in list(REGISTRY._collector_to_names):
        if getattr(collector, "_name", "").startswith("karpenter_") and collector._labelnames:
            collector.clear()
    cluster.kill()
    cluster.sleep(2)
    cluster.run(("probe", "provider", "reaper", "power"))
    cluster.add_pool("counted")
    host = add_sleeper(cluster, powered, spec={"nodeLabels": {names.ZONE: "barn"}})
    cluster.wait_available()
    before = counters()
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1)
    cluster.delete(type(claim := cluster.claims()[0]), claim.name)
    eventually(lambda: cluster.phases(host).count("join") == 2)
    cluster.add_deployment("web", 0)
    wait_power(cluster, "Off", host)
    cluster.sleep(60)
    assert counters() - before == set()


def test_a_host_that_misses_its_maintenance_window_is_overdue_a_day_later(cluster, powered, record):
    cluster.add_pool(node_class={"maintenance": {"schedule": "2 0 * * *", "duration": "3m"}})
    _, held, parked = (add_sleeper(cluster, powered) for _ in range(3))
    cluster.annotate(SSHHost, held, {names.POWER_REQUEST: "sleep"})
    cluster.annotate(SSHHost, parked, {names.MAINTENANCE: ""})
    recording = record(7)
    assert recording.fired() == set()
    families = cluster.call(lambda: list(REGISTRY.collect()))
    (overdue,) = (each for each in families if each.name == "kpssh_host_maintenance_overdue_seconds")
    assert [each.labels["host"] for each in overdue.samples if each.value] == [held]
    overdue.samples = [each._replace(value=each.value and each.value + 25 * 3600) for each in overdue.samples]
    recording.add(families, 2)
    assert recording.fired() == {("KpsshMaintenanceOverdue", held)}
