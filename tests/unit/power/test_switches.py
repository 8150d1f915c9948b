"""What is particular to UniFi, MikroTik and Redfish, against models of their replies."""

import asyncio
import subprocess
import sys

import pytest

from kpssh.api.values.identity import Identity
from kpssh.power.drivers import bmc
from kpssh.ssh import Facts
from tests.support import switches
from tests.support.plugs import PASSWORD

UUID = "00112233-4455-6677-8899-aabbccddee00"
FACTS = Facts(4, 2**30, "amd64", "", identity=Identity(uuid=UUID, serial="serial-0"), link_mac=switches.HOST)


@pytest.fixture
def connect(bench, serve):
    async def make(model, **options):
        driver, address = type(model).__name__.lower(), f"http://{await serve(model)}"
        options = {"device": switches.SWITCH.upper().replace(":", "-"), **options}
        return bench(
            {"username": "admin", "password": PASSWORD}, driver=driver, address=address, options=options
        )

    return make


@pytest.mark.parametrize(
    ("model", "own", "other"),
    [
        (switches.UniFi, "1", "2"),
        (switches.MikroTik, "ether1", "ether2"),
        (switches.Redfish, "Node.0", "Node.1"),
    ],
)
async def test_the_device_tells_which_outlet_is_the_hosts(connect, model, own, other):
    device = await connect(model(relays=2))
    assert await device.client.locate(FACTS) == own
    found = [(await device.client.identify(device.outlet(each), FACTS)).agrees for each in (own, other)]
    assert found == [True, False]


async def test_unifi_writes_change_one_field_each_although_they_come_at_once_and_reads_lag(connect):
    model = switches.UniFi(relays=4)
    camera, named = (
        {"port_idx": 4, "name": "camera", "native_networkconf_id": "iot"},
        {"port_idx": 1, "name": "pi"},
    )
    model.overrides, model.lag = [camera, named], 9
    one, twin = await connect(model), await connect(model)
    assert await asyncio.gather(one.switch(1, False), twin.switch(2, False)) == [None, None]
    added = {"port_idx": 2, "portconf_id": "all", "poe_mode": "off"}
    assert model.overrides == [camera, named | {"poe_mode": "off"}, added]
    model.lag = 0
    await one.read(3)
    assert await one.client.test_switch(one.outlet(3)) is None and len(model.overrides) == 3


async def test_unifi_logs_in_once_and_again_when_its_session_ends(connect):
    device = await connect(model := switches.UniFi())
    assert (await device.read(1)).on and (await device.read(1)).on and len(model.sessions) == 1
    model.sessions.clear()
    assert (await device.read(1)).on


async def test_unifi_is_not_believed_about_a_lost_switch_or_a_port_that_still_draws(connect):
    device = await connect(model := switches.UniFi())
    model.mode = "off"
    assert (await device.read(1)).on is True
    model.relays, model.state = [False], 0
    assert (await device.read(1)).reason == "DeviceUnreachable"
    assert "no such device" in (await (await connect(model, device="02:00:00:00:00:09")).read(1)).message


@pytest.mark.parametrize(
    ("model", "port", "mode"), [(switches.UniFi, "1", "pasv24"), (switches.MikroTik, "ether1", "forced-on")]
)
async def test_an_unusual_poe_mode_is_neither_lost_nor_guessed(connect, model, port, mode):
    model = model()
    model.mode = mode
    assert f"mode.{port}={mode}" in (await (await connect(model)).switch(port, False)).message
    assert model.relays == [True]
    for on in (False, True):
        assert await (await connect(model, **{f"mode.{port}": mode})).switch(port, on) is None
    assert model.mode == mode and all(each["poe_mode"] == mode for each in getattr(model, "overrides", ()))


async def test_a_bmc_may_refuse_a_command_that_changes_nothing(connect):
    device = await connect(switches.Redfish())
    assert await device.switch("Node.0", True) is None
    assert await device.client.test_switch(device.outlet("Node.0")) is None


@pytest.mark.parametrize(
    ("uuid", "serial", "agrees"),
    [
        (UUID.upper(), "of the chassis", True),
        ("33221100-5544-7766-8899-aabbccddee00", "", True),
        ("", "SERIAL-0 ", True),
        ("10112233-4455-6677-8899-aabbccddee00", "serial-0", None),
        ("10112233-4455-6677-8899-aabbccddee00", "", None),
        ("10112233-4455-6677-8899-aabbccddee00", "other", False),
        ("00000000-0000-0000-0000-000000000000", "other", None),
    ],
)
def test_what_a_bmcs_uuid_and_serial_show(uuid, serial, agrees):
    assert bmc.identify(FACTS.identity, uuid, serial).agrees is agrees


def test_a_drivers_library_is_imported_only_when_it_is_used():
    code = (
        "import sys, kpssh.power.main, kpssh.console.devices; from kpssh.power.drivers import driver_for;"
        "driver_for('ipmi'); print(*(name in sys.modules for name in ('pyghmi', 'aiomqtt', 'pysnmp')))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True False False\n"
