"""All four processes, and hosts whose outlets they switch."""

import pytest

from kpssh.api import names
from kpssh.api.host import SSHHost
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from tests.support.api import eventually
from tests.support.memory.power import hang, wait_power


@pytest.fixture
def add(cluster, powered):
    cluster.add_pool()

    def add_hosts(count=1, **power):
        hosts = cluster.add_simulated(count)
        for host in hosts:
            cluster.patch(SSHHost, host, {"spec": {"power": powered.power(host, **power)}})
        cluster.wait_available()
        return hosts

    return add_hosts


def powered_hosts(cluster):
    return [name for name, state in cluster.sim.states().items() if state["powered"]]


def test_a_sleeping_fleet_wakes_one_host_for_a_pod_and_outlasts_an_outage_and_a_dead_board(cluster, add):
    hosts = add(3, bootTimeout="20s")
    wait_power(cluster, "Off", *hosts)
    cluster.add_pod()
    woken = cluster.wait_running()
    assert powered_hosts(cluster) == [woken]
    cluster.delete(Pod, "pod")
    wait_power(cluster, "Off", woken)
    assert cluster.phases(woken) == ["poweroff", "install", "join", "leave", "poweroff"]

    for host in hosts:
        cluster.sim.boot(host)
    cluster.wait_available()
    wait_power(cluster, "Off", *hosts)
    assert powered_hosts(cluster) == []

    # The warm host is the planner's choice.
    cluster.sim.set(woken, never_boots=True)
    cluster.add_pod("second")
    assert cluster.wait_running("second", 120) != woken
    assert cluster.wait_event("BootTimeout", woken, saying="did not answer within 20s")


def test_a_window_recovery_and_a_wake_each_bring_a_host_back_and_then_nothing_is_written(cluster, add):
    scheduled, dropped, halted, *_ = add(6, policy="Manual", bootTimeout="20s")
    (hung,) = add(policy="Manual", recoverAfter="20s")
    closed = {"schedule": f"0 {(cluster.api.now().hour + 12) % 24} * * *", "duration": "1h"}
    cluster.patch(SSHHost, scheduled, {"spec": {"power": {"policy": "Scheduled", "windows": [closed]}}})
    cluster.annotate(SSHHost, dropped, {names.POWER_REQUEST: "sleep"})
    wait_power(cluster, "Off", scheduled, reason="OutsideWindows")
    # It opened half a day ago.
    cluster.patch(SSHHost, scheduled, {"spec": {"power": {"windows": [closed | {"duration": "20h"}]}}})
    wait_power(cluster, "On", scheduled, reason="InWindow")

    hang(cluster, hung)
    cluster.wait_event("Recovery", hung, 180)
    wait_power(cluster, "On", hung)
    hang(cluster, halted)
    cluster.annotate(SSHHost, halted, {names.POWER_REQUEST: "wake"})
    eventually(lambda: cluster.sim.state(halted)["up"], 180)

    wait_power(cluster, "Off", dropped)
    cluster.patch(SSHHost, dropped, {"spec": {"power": None}})
    eventually(lambda: cluster.host(dropped).status.power is None and not cluster.host(dropped).parked)
    cluster.sim.boot(dropped)
    cluster.wait_available(180)

    def written():
        return [each.status.power for each in cluster.hosts()], cluster.get(PowerDevice, "strip")

    cluster.sleep(60)
    before = written()
    cluster.sleep(120)
    assert written() == before


def test_a_device_keeps_to_max_powered_and_an_idle_host_makes_room(cluster, add):
    hosts = add(3)
    wait_power(cluster, "Off", *hosts)
    cluster.patch(PowerDevice, "strip", {"spec": {"maxPowered": 1}})
    for host in hosts:
        cluster.patch(SSHHost, host, {"spec": {"power": {"idleAfter": "1h"}}})
        cluster.annotate(SSHHost, host, {names.POWER_REQUEST: "wake"})
    cluster.sleep(30)
    reasons = sorted(each.status.power.reason for each in cluster.hosts())
    (first,) = powered_hosts(cluster)
    assert reasons == ["MaxPowered", "MaxPowered", "Requested"]

    cluster.annotate(SSHHost, first, {names.POWER_REQUEST: None})
    wait_power(cluster, "Off", first)
    cluster.sleep(30)
    assert len(powered_hosts(cluster)) == 1
