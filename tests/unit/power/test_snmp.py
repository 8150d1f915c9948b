"""The SNMP driver against net-snmp's own agent, on loopback."""

import asyncio
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from kpssh.lab import cache
from kpssh.power.drivers import snmp, snmp_agent
from kpssh.power.drivers.base import Reading
from kpssh.ssh import Facts
from tests.support import tables
from tests.support.api import eventually

E = "1.3.6.1.4.1"
POE = "1.3.6.1.2.1.105.1.1.1"
# For outlet 7: the command and its (on, off), then the state and its (on, off) where that is another object.
FAMILIES = {
    "poe": (f"{POE}.3.1.7", (1, 2)),
    "tplink": (f"{E}.11863.6.56.1.1.2.1.1.2.7", (1, 0)),
    "apc-spdu": (f"{E}.318.1.1.4.4.2.1.3.7", (1, 2)),
    "apc-cpdu": (f"{E}.318.1.1.32.5.5.1.4.1.7", (2, 1), f"{E}.318.1.1.32.5.4.1.4.1.7", (1, 0)),
    "apc": (f"{E}.318.1.1.12.3.3.1.1.4.7", (1, 2), f"{E}.318.1.1.12.3.5.1.1.4.7", (1, 2)),
    "apc-rpdu2": (f"{E}.318.1.1.26.9.2.4.1.5.7", (1, 2), f"{E}.318.1.1.26.9.2.3.1.5.7", (2, 1)),
    "apc-easy": (f"{E}.318.1.1.30.6.2.1.4.7", (1, 2), f"{E}.318.1.1.30.6.1.1.4.7", (2, 1)),
    "cyberpower": (f"{E}.3808.1.1.3.3.3.1.1.4.7", (1, 2), f"{E}.3808.1.1.3.3.5.1.1.4.7", (1, 2)),
    "custom": (f"{E}.32473.1.7", (10, 0), f"{E}.32473.2.7", (0, 5)),
}
CUSTOM = {"commandOID": f".{E}.32473.1", "onValue": 10, "offValue": 0}
CUSTOM |= {"stateOID": f"{E}.32473.2", "stateOnValue": 0, "stateOffValue": 5}
FIXED = {
    f"{POE}.3.2.1": "integer 1",
    f"{POE}.6.2.1": "integer 2",
    f"{E}.9.9.402.1.2.1.9.2.1": "uinteger 4500",
    f"{E}.4526.11.15.1.1.1.2.2.1": "uinteger 4500",
    f"{E}.11.2.14.11.1.9.1.1.1.3.2.1": "integer 17000",
    f"{E}.11.2.14.11.1.9.1.1.1.8.2.1": "integer 4500",
    f"{POE}.3.1.2": "integer 0",
    f"{POE}.3.1.3": "octet_str 2",
    f"{POE}.3.1.4": "integer 1",
}
USERS = {
    "md5": ("MD5", "DES"),
    "sha": ("SHA", "AES"),
    "sha256": ("SHA-256", "AES"),
    "sha512": ("SHA-512", "AES-256"),
    "cisco": ("SHA", "AES-256-C"),
}
FACTS = Facts(4, 2**30, "arm64", "SHA256:x", link_mac=tables.HOST)
PRIVATE = {"community": "private-word"}


def login(user):
    return {"username": user, "authPassword": f"auth-of-{user}", "privPassword": f"priv-of-{user}"}


@contextmanager
def snmpd(home, values, modules):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{sock.getsockname()[1]}"
    lines = [f"agentaddress udp:{address}", "rwcommunity private-word", "rocommunity public-word"]
    for user, (auth, privacy) in USERS.items():
        lines += [f"createUser {user} {auth} auth-of-{user} {privacy} priv-of-{user}", f"rwuser {user} priv"]
    lines += [f"override -rw .{oid} {value}" for oid, value in values.items()]
    (home / "conf").write_text("\n".join(lines) + "\n")
    argv = [cache.snmpd(print), "-f", "-r", "-Lf", home / "log", "-C", "-c", home / "conf", "-I", modules]
    with subprocess.Popen(argv, env={"SNMP_PERSISTENT_DIR": str(home), "MIBS": ""}) as process:
        try:
            eventually(lambda: (home / "log").exists() and "NET-SNMP version" in (home / "log").read_text())
            yield address
        finally:
            process.kill()


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    values = {oid: "integer 99" for family in FAMILIES.values() for oid in family[::2]} | FIXED
    with snmpd(tmp_path_factory.mktemp("snmpd"), values, "-smux") as address:
        yield address


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    """A switch with the host on port 3, and more machines behind port 8 than one reply holds."""
    rows = tables.switch() | tables.learned(tables.HOST, 3) | {f"{POE}.3.1.5": 2}
    for number in range(50):
        rows |= tables.learned(f"02:00:00:00:01:{number:02x}", 8)
    values = {oid: f"{'integer' if isinstance(it, int) else 'octet_str'} {it}" for oid, it in rows.items()}
    with snmpd(tmp_path_factory.mktemp("bridge"), values, "override,vacm_conf") as address:
        yield address


@pytest.fixture
def device(bench, agent):
    def make(secret=PRIVATE, timeout="30s", **settings):
        return bench(secret, driver="snmp", address=agent, timeout=timeout, snmp=settings)

    return make


@pytest.mark.parametrize("preset", FAMILIES)
async def test_each_preset_writes_and_reads_its_own_values(device, preset):
    command, commands, state, states = (FAMILIES[preset] * 2)[:4]
    under_test = device(preset=preset, **(CUSTOM if preset == "custom" else {}))
    await under_test.read(7)
    wire = under_test.client._driver._agent
    for on in (True, False):
        await wire.set(command, 99)
        # This agent only stores values, so the test plays the relay.
        await wire.set(state, states[on] if state != command else 99)
        if state != command:
            assert (await under_test.switch(7, on)).reason == "SwitchIgnored"
            await wire.set(state, states[not on])
        assert await under_test.switch(7, on) is None
        assert await wire.get_many([command]) == [commands[not on]]


@pytest.mark.parametrize("who", ["v1", "v2c", *USERS])
async def test_switches_with_each_version_and_cipher(device, who):
    if who in USERS:
        auth, privacy = USERS[who]
        if "256" in privacy and cache.snmpd(print).is_relative_to(cache.root()):
            pytest.skip("conda-forge's snmpd is built without AES-256")
        under_test = device(login(who), version="v3", authProtocol=auth, privProtocol=privacy)
    else:
        under_test = device(version=who)
    for on in (False, True):
        assert await under_test.switch("1.7", on) is None
        assert (await under_test.read(7)).on is on
    assert (await under_test.read(48)).reason == "UnknownOutlet"


@pytest.mark.parametrize("preset", ["cisco", "netgear", "hpe"])
async def test_reads_watts_and_why_a_port_delivers_nothing(device, preset):
    reading = await device(preset=preset).read("2.1")
    assert reading.watts == 4.5 and "no powered device" in reading.trouble


async def test_a_model_without_the_optional_columns_still_reads(device):
    assert await device(preset="cisco", version="v1").read(4) == Reading(True)


@pytest.mark.parametrize(
    ("secret", "settings", "outlet", "reason", "hint"),
    [
        ({"community": "mistaken-word"}, {"timeout": "1s"}, 4, "DeviceUnreachable", "wrong community"),
        (
            login("sha") | {"authPassword": "mistaken-word"},
            {"version": "v3"},
            4,
            "AccessDenied",
            "authPassword",
        ),
        (
            login("sha") | {"privPassword": "mistaken-word"},
            {"version": "v3", "timeout": "1s"},
            4,
            "DeviceUnreachable",
            "privPassword",
        ),
        (login("nobody"), {"version": "v3"}, 4, "AccessDenied", "username"),
        (login("sha") | {"authPassword": "abc"}, {"version": "v3"}, 4, "Misconfigured", "8 characters"),
        ({}, {}, 4, "Misconfigured", "'community'"),
        (None, {}, 4, "Misconfigured", "does not exist"),
        (PRIVATE, {}, 2, "UnknownState", "neither on nor off"),
        (PRIVATE, {}, 3, "GarbledReply", "no integer"),
    ],
)
async def test_a_fault_names_its_cause_and_is_never_off(device, secret, settings, outlet, reason, hint):
    fault = await device(secret, **settings).read(outlet)
    assert (fault.reason, hint in fault.message) == (reason, True), fault
    assert "-word" not in fault.message and "redacted" not in fault.message


@pytest.mark.parametrize("version", ["v1", "v2c"])
async def test_a_read_only_community_cannot_switch(device, version):
    fault = await device({"community": "public-word"}, version=version).switch(4, False)
    assert fault.reason == "AccessDenied" and "write access" in fault.message


async def test_one_user_with_a_wrong_key_does_not_spoil_another_device(device):
    good, bad = (
        device(login("sha"), version="v3"),
        device(login("sha") | {"authPassword": "x" * 8}, version="v3"),
    )
    assert [getattr(await each.read(4), "on", None) for each in (good, bad, good)] == [True, None, True]


@pytest.mark.parametrize("version", ["v1", "v2c"])
async def test_a_poll_asks_for_many_outlets_at_once_and_survives_a_bad_one(bench, bridge, version):
    switch = bench(PRIVATE, driver="snmp", address=bridge, snmp={"version": version, "preset": "cisco"})
    await switch.read(1)
    wire, requests = switch.client._driver._agent, []
    wire.get_many = lambda oids, ask=wire.get_many: requests.append(oids) or ask(oids)
    await switch.client.poll([switch.outlet(number) for number in range(1, 9)])
    assert len(requests) == 3
    assert [switch.client.sample(f"1.{number}").result.on for number in (4, 5, 6)] == [True, False, True]
    await switch.client.poll([switch.outlet(number) for number in (7, 48, 8)])
    assert switch.client.sample("1.48").result.reason == "UnknownOutlet"
    assert switch.client.sample("1.8").began > switch.client.sample("1.6").ended


@pytest.mark.parametrize("version", ["v1", "v2c"])
async def test_the_forwarding_table_tells_the_hosts_port(bench, bridge, version):
    switch = bench(PRIVATE, driver="snmp", address=bridge, snmp={"version": version})
    found = [await switch.client.identify(switch.outlet(number), FACTS) for number in (3, 4, 48)]
    assert [each.agrees for each in found] == [True, False, None]
    assert await switch.client.locate(FACTS) == "1.3"


@pytest.mark.parametrize(("module", "bound"), [(snmp_agent, "MOST_ROWS"), (snmp, "LONGEST_WALK")])
async def test_a_table_that_is_cut_short_proves_nothing(bench, bridge, monkeypatch, module, bound):
    monkeypatch.setattr(module, bound, 0)
    switch = bench(PRIVATE, driver="snmp", address=bridge)
    evidence = await switch.client.identify(switch.outlet(3), FACTS)
    assert evidence.agrees is None and "more than 0" in evidence.message


async def test_a_device_with_no_table_cannot_tell_and_a_silent_one_is_a_fault(device):
    for each in (device(), device(version="v1"), device(preset="apc")):
        assert (await each.client.identify(each.outlet(7), FACTS)).agrees is None
    silent = device({"community": "mistaken-word"}, timeout="1s")
    assert (await silent.client.identify(silent.outlet(7), FACTS)).reason == "DeviceUnreachable"


async def test_a_reply_that_comes_as_the_driver_closes_raises_nothing(device, monkeypatch):
    from pysnmp.carrier.asyncio.dgram.base import DgramAsyncioProtocol

    loop, raised, closing, made = asyncio.get_running_loop(), [], [], []
    loop.set_exception_handler(lambda _, context: raised.append(context))
    build, receive = snmp.Agent, DgramAsyncioProtocol.datagram_received
    monkeypatch.setattr(snmp, "Agent", lambda driver: made.append(driver) or build(driver))
    await (switch := device()).read(4)

    def close_first(*arguments):
        closing.append(asyncio.create_task(made[0].close()))
        receive(*arguments)

    monkeypatch.setattr(DgramAsyncioProtocol, "datagram_received", close_first)
    await switch.read(4)
    await closing[0]
    assert raised == []


async def test_the_engine_is_built_off_the_event_loop(device, monkeypatch):
    threads, build = [], snmp.Agent
    monkeypatch.setattr(
        snmp, "Agent", lambda driver: threads.append(threading.current_thread()) or build(driver)
    )
    await device().read(4)
    assert threads and threading.main_thread() not in threads


def test_pysnmp_is_not_imported_until_a_device_is_asked():
    code = "import sys, kpssh.power.main, kpssh.power.drivers.snmp; sys.exit('pysnmp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_a_catalyst_has_other_labels_than_indexes_and_may_show_its_allocation_as_the_draw(
    bench, tmp_path
):
    cisco, values = f"{E}.9.9.402.1.2.1", {}
    for index, entity, name, draw in (("3.3", 3004, "Fa3/0/1", 15400), ("3.52", 3051, "Fa3/0/48", 4500)):
        columns = {f"{POE}.3": 1, f"{cisco}.7": 15400, f"{cisco}.9": draw, f"{cisco}.11": entity}
        values |= {f"{oid}.{index}": f"integer {value}" for oid, value in columns.items()}
        values[f"1.3.6.1.2.1.47.1.1.1.1.7.{entity}"] = f"octet_str {name}"
    with snmpd(tmp_path, values, "override,vacm_conf") as address:
        switch = bench(PRIVATE, driver="snmp", address=address, snmp={"preset": "cisco"})
        assert await switch.client.outlets() == {"3.3": "Fa3/0/1", "3.52": "Fa3/0/48"}
        assert [await switch.read(each) for each in ("3.3", "3.52")] == [Reading(True), Reading(True, 4.5)]
