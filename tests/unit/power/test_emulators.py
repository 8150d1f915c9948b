"""The drivers against other people's emulators and recordings, on loopback."""

import asyncio
import bz2
import os
import re
import socket
import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path

import pytest

from kpssh.api.power import PowerDeviceSpec
from kpssh.api.values.identity import Identity
from kpssh.power.drivers import driver_for
from kpssh.power.drivers.base import Reading
from kpssh.power.outlets import Fault
from kpssh.power.wiring import device_fault
from kpssh.ssh import Facts
from tests.support.emulators import OUTLETS, SECRET, UUID, emulator

RECORDINGS = ("UPS/apc-7902b", "UPS/apc-8641", "network/switch/cisco-c3750")


def free_port(kind):
    with socket.socket(type=kind) as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


async def started(device, outlet):
    for _ in range(300):
        if not isinstance(reading := await device.read(outlet), Fault):
            return device
        await asyncio.sleep(0.2)
    raise AssertionError(reading)


@pytest.fixture
async def emulated(request, bench, tmp_path):
    driver = request.param
    (tmp_path / "asked").symlink_to("power")
    port = free_port(socket.SOCK_DGRAM if driver == "ipmi" else socket.SOCK_STREAM)
    with emulator(driver, tmp_path, port) as address:
        device = bench(SECRET, driver=driver, address=address, settleTimeout="30s")
        yield await started(device, OUTLETS[driver]), OUTLETS[driver]


@pytest.mark.parametrize("emulated", OUTLETS, indirect=True)
async def test_it_switches_lists_and_identifies_and_a_wrong_login_does_nothing(emulated, bench, tmp_path):
    device, outlet = emulated
    spec = device.client.spec
    for on in (False, False, True, True):
        assert await device.switch(outlet, on) is None
        assert (tmp_path / "power").read_text().strip() == str(int(on))
    assert outlet in await device.client.outlets()
    found = await device.client.identify(
        device.outlet(outlet), Facts(1, 1, "", "", identity=Identity(uuid=UUID))
    )
    assert found.agrees is (None if spec.driver == "mqtt" else True)
    for key in SECRET:
        fault = await bench(SECRET | {key: "mistaken"}, driver=spec.driver, address=spec.address).switch(
            outlet, False
        )
        assert fault.reason == "AccessDenied" and "mistaken" not in fault.message
    assert (await device.read(outlet)).on is True


@pytest.mark.parametrize("emulated", ["mqtt"], indirect=True)
async def test_a_retained_state_is_not_believed_and_a_silent_plug_affects_no_other(emulated):
    device, plug = emulated
    assert list(await device.client.outlets()) == [plug, "strip#l1", "strip#l2"]
    await device.client.poll([device.outlet(each) for each in ("strip#l1", plug)])
    assert device.client.sample(plug).result == Reading(True, 4.5)
    assert device.client.sample("strip#l1").result.reason == "UnknownState"


@pytest.mark.parametrize("driver", OUTLETS)
async def test_a_device_that_is_not_there_is_a_fault(bench, driver, monkeypatch):
    monkeypatch.setattr(driver_for(driver), "least_timeout", 1)
    device = bench(SECRET, driver=driver, address=f"127.0.0.1:{free_port(socket.SOCK_STREAM)}", timeout="1s")
    assert (await device.read(OUTLETS[driver])).reason == "DeviceUnreachable"


@pytest.fixture(scope="module")
def snmpsim():
    """It serves each recording under the community of that name."""
    address = f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    with tempfile.TemporaryDirectory() as home:
        for name in RECORDINGS:
            plain, packed = (
                resources.files("snmpsim_data") / f"data/{name}.snmprec{end}" for end in ("", ".bz2")
            )
            data = plain.read_bytes() if plain.is_file() else bz2.decompress(packed.read_bytes())
            # Some values are made to vary on replay. Those stay as they were recorded.
            data = re.sub(rb":numeric\|.*initial=(\d+).*", rb"|\1", data)
            Path(home, f"{Path(name).name}.snmprec").write_bytes(data)
        program = Path(sys.executable).with_name("snmpsim-command-responder")
        argv = [program, f"--data-dir={home}", f"--cache-dir={home}", f"--agent-udpv4-endpoint={address}"]
        with subprocess.Popen(
            argv, env=os.environ | {"SNMPSIM_ALLOW_ROOT": "true"}, stderr=subprocess.DEVNULL
        ) as agent:
            yield address
            agent.kill()


async def replay(bench, snmpsim, recording, preset, outlet):
    spec = {"driver": "snmp", "address": snmpsim, "snmp": {"preset": preset}, "timeout": "5s"}
    return await started(bench({"community": recording}, **spec), outlet)


@pytest.mark.parametrize("preset", ["poe", "cisco", "apc"])
async def test_a_recorded_catalyst_without_poe_has_no_outlet_that_reads_as_off(bench, snmpsim, preset):
    await replay(bench, snmpsim, "apc-7902b", "apc", 1)
    device = bench({"community": "cisco-c3750"}, driver="snmp", address=snmpsim, snmp={"preset": preset})
    assert (await device.read(1)).reason == "UnknownOutlet" and await device.client.outlets() == {}


@pytest.mark.parametrize(
    ("recording", "preset", "count"),
    [("apc-7902b", "apc", 16), ("apc-7902b", "apc-spdu", 16), ("apc-8641", "apc-rpdu2", 24)],
)
async def test_a_recorded_pdu_is_listed_and_read(bench, snmpsim, recording, preset, count):
    device = await replay(bench, snmpsim, recording, preset, 1)
    labels = await device.client.outlets()
    assert len(labels) == count and all(labels.values())
    await device.client.poll([device.outlet(each) for each in labels])
    results = [device.client.sample(each).result for each in labels]
    assert all(isinstance(each, Reading) for each in results)
    assert results[0] == Reading(True, 163 if preset == "apc-rpdu2" else None)


def test_mqtt_topics_and_payloads_can_be_set():
    options = {"commandTopic": "cmnd/{outlet}/POWER", "payload": "text"}
    spec = PowerDeviceSpec(driver="mqtt", address="mqtts://127.0.0.1", options=options)
    driver = driver_for("mqtt")(spec, {})
    assert driver.endpoint(spec) == "127.0.0.1:8883" and driver.target(spec, "a").startswith("cmnd/a/POWER")
    assert [driver._reading("a", word) for word in (b"OFF", b"Offline", b"")] == [Reading(False), None, None]
    assert "{outlet}" in device_fault(spec.but(options={"commandTopic": "cmnd/all/POWER"})).message
