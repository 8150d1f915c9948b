"""Holds that lapse, and the hosts that `host exec` and `key rotate` borrow."""

import asyncio

import pytest

from kpssh.api import names
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.power import PowerDevice
from kpssh.console.borrowing import open_borrower
from kpssh.fleet.runtime.manager import open_manager
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.client import Kube
from kpssh.power import requests
from tests.support.memory.power import hang, wait_power
from tests.support.memory.transport import Transport


@pytest.fixture
def sleepers(cluster, powered):
    cluster.add_pool()
    hosts = cluster.add_simulated(3)
    for host in hosts:
        cluster.patch(SSHHost, host, {"spec": {"power": powered.power(host, bootTimeout="1m")}})
    wait_power(cluster, "Off", *hosts)
    return hosts


@pytest.fixture
def borrow(cluster, monkeypatch):
    """Starts a command that needs each host for that long. Its result is each host's error, or None."""

    def start(hosts, seconds):
        async def one(borrower, name):
            try:
                async with borrower.awake(name):
                    await asyncio.sleep(seconds)
            except KpsshError as error:
                return str(error)

        async def run():
            async with open_borrower(Settings(), "patching", 120, lambda _: None) as borrower:
                return await asyncio.gather(*(one(borrower, name) for name in hosts))

        transport = Transport(cluster.api)
        opened = lambda name, settings: open_manager(name, settings, Kube(transport))  # noqa: E731
        monkeypatch.setattr("kpssh.console.borrowing.open_manager", opened)
        return cluster.loop.create_task(run()), transport

    return start


def powered_on(cluster):
    return sum(each["powered"] for each in cluster.sim.states().values())


def test_long_commands_take_turns_within_max_powered_and_the_hosts_sleep_again(cluster, sleepers, borrow):
    cluster.patch(PowerDevice, "strip", {"spec": {"maxPowered": 1}})
    task, _ = borrow(sleepers, 300)
    seen = []
    while not task.done():
        cluster.sleep(5)
        seen.append(powered_on(cluster))
    assert task.result() == [None] * 3 and max(seen) == 1 and sum(seen) * 5 >= 900
    assert cluster.events("HoldLapsed") == []
    wait_power(cluster, "Off", *sleepers)


def test_the_hold_of_a_command_that_dies_lapses(cluster, sleepers, borrow):
    task, transport = borrow(sleepers[:1], 9999)
    cluster.sleep(200)
    with pytest.raises(requests.Declined, match="a running command"):
        requests.changes(cluster.host(sleepers[0]), "sleep", True)
    transport.is_cut = True
    cluster.sleep(60)
    assert powered_on(cluster) == 1
    wait_power(cluster, "Off", sleepers[0])
    assert not cluster.host(sleepers[0]).holds.requests and not task.done()


def test_nothing_that_someone_holds_down_is_woken_and_no_silent_host_is_cut(cluster, sleepers, borrow):
    parked, held, silent = sleepers
    cluster.annotate(SSHHost, parked, {names.MAINTENANCE: "manual: lid off"})
    cluster.annotate(SSHHost, held, requests.changes(cluster.host(held), "sleep", False, "on battery"))
    cluster.patch(SSHHost, silent, {"spec": {"power": {"recoverAfter": "2m"}}})
    task, _ = borrow([silent], 600)
    cluster.wait_state(silent, "Available")
    cluster.sleep(5)
    hang(cluster, silent)
    cluster.sleep(5)
    second, _ = borrow(sleepers, 1)
    cluster.sleep(500)
    lid, battery, gone = second.result()
    assert "lid off" in lid and "on battery" in battery and gone
    assert powered_on(cluster) == 1 and cluster.host(silent).state == "Unhealthy" and not task.done()
    cluster.annotate(SSHHost, silent, requests.changes(cluster.host(silent), "force-sleep", True))
    wait_power(cluster, "Off", silent)
    assert not task.done()


def test_a_timed_wake_lapses_and_a_later_request_by_kubectl_does_not(cluster, sleepers):
    timed, replaced, damaged = sleepers
    for host in sleepers:
        cluster.annotate(SSHHost, host, requests.changes(cluster.host(host), "wake", True, lasts="10m"))
    cluster.annotate(SSHHost, replaced, {names.POWER_REQUEST: "sleep"})
    cluster.annotate(SSHHost, damaged, {names.POWER_REQUEST_FOR: "wake for ages"})
    cluster.sleep(590)
    assert cluster.host(timed).state == "Available"
    wait_power(cluster, "Off", timed)
    asked = [cluster.host(host).annotations.get(names.POWER_REQUEST) for host in sleepers]
    assert (
        asked == [None, "sleep", "wake"] and names.POWER_REQUEST_FOR not in cluster.host(replaced).annotations
    )
