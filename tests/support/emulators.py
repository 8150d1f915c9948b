"""sushy-tools, ipmi_sim and mosquitto, each in front of a file that stands for one machine's power.

They read the file `power`, and write a command to `asked`. Unless `asked` is a link to `power`, whoever
started them carries the command out.
"""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

SECRET = {"username": "admin", "password": "right-word"}
UUID = "a1234567-89ab-cdef-a123-456789abcdef"
OUTLETS = {"redfish": UUID, "ipmi": "1", "mqtt": "rack/plug 1"}

_LAN = """\
name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 {port}
  priv_limit admin
  guid {guid}
endlan
chassis_control "{home}/chassis"
user 2 true "admin" "right-word" admin 10 none md5
"""
_BOARD = """\
mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_set_guid 0x20 {guid}
mc_enable 0x20
"""
_CHASSIS = """\
#!/bin/sh
cd "$(dirname "$0")"
if [ "$1" = get ]; then echo "power:$(cat power)"; else echo "$3" >asked; fi
"""


def _program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"needs {name}")


def _commands(driver, home, port):
    ours = [sys.executable, "-m", __name__, driver, home, str(port)]
    if driver == "redfish":
        return [ours]
    if driver == "mqtt":
        (home / "words").write_text("admin:right-word\n")
        subprocess.run([_program("mosquitto_passwd"), "-U", home / "words"], check=True)
        (home / "conf").write_text(f"user root\nlistener {port} 127.0.0.1\npassword_file {home}/words\n")
        return [[_program("mosquitto"), "-c", home / "conf"], ours]
    guid = UUID.replace("-", "")
    (home / "lan").write_text(_LAN.format(port=port, guid=guid, home=home))
    (home / "board").write_text(_BOARD.format(guid=guid))
    (home / "chassis").write_text(_CHASSIS)
    (home / "chassis").chmod(0o755)
    return [[_program("ipmi_sim"), "-n", "-c", home / "lan", "-f", home / "board", "-s", home]]


@contextmanager
def emulator(driver, home, port, popen=subprocess.Popen):
    """Yields the device's address. The machine is on."""
    (home / "power").write_text("1")
    with ExitStack() as stack:
        log = stack.enter_context((home / "log").open("w"))
        for argv in _commands(driver, home, port):
            process = popen(argv, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
        yield f"http://127.0.0.1:{port}" if driver == "redfish" else f"127.0.0.1:{port}"


def _is_on(home):
    return (home / "power").read_text().strip() != "0"


def _serve_redfish(home, port):
    """sushy-tools, with its fake back end wired to the files."""
    import bcrypt
    from sushy_tools.emulator import main
    from sushy_tools.emulator.resources.systems.fakedriver import FakeDriver

    FakeDriver.get_power_state = lambda *_: "On" if _is_on(home) else "Off"
    FakeDriver.set_power_state = lambda _, __, kind: (home / "asked").write_text(
        {"On": "1", "ForceOff": "0"}[kind]
    )
    (home / "words").write_text(f"admin:{bcrypt.hashpw(b'right-word', bcrypt.gensalt(4)).decode()}\n")
    settings = {
        "AUTH_FILE": str(home / "words"),
        "STATE_DIR": str(home),
        "FAKE_SYSTEMS": [{"uuid": UUID, "name": "server", "power_state": "On", "nics": []}],
    }
    (home / "conf").write_text(
        "".join(f"SUSHY_EMULATOR_{key} = {value!r}\n" for key, value in settings.items())
    )
    sys.argv = ["sushy", "--fake", "--config", str(home / "conf"), "-i", "127.0.0.1", "-p", str(port)]
    main.main()


async def _serve_plug(home, port):
    """A model of Zigbee2MQTT, with a plug and a strip that is out of reach. What is retained is stale."""
    import aiomqtt

    plug = f"zigbee2mqtt/{OUTLETS['mqtt']}"
    sockets = [{"type": "switch", "endpoint": each} for each in ("l1", "l2")]
    devices = [
        {"friendly_name": "Coordinator", "definition": None},
        {"friendly_name": OUTLETS["mqtt"], "definition": {"model": "A1Z", "exposes": [{"type": "switch"}]}},
        {"friendly_name": "strip", "definition": {"model": "TS011F", "exposes": sockets}},
    ]
    async with aiomqtt.Client("127.0.0.1", port, **SECRET) as client:
        await client.publish("zigbee2mqtt/bridge/devices", json.dumps(devices), retain=True)
        for topic in (plug, "zigbee2mqtt/strip"):
            await client.publish(topic, '{"state": "OFF", "state_l1": "OFF"}', retain=True)
        await client.subscribe(f"{plug}/+")
        async for message in client.messages:
            if message.topic.value.endswith("/set"):
                (home / "asked").write_text({"ON": "1", "OFF": "0"}[json.loads(message.payload)["state"]])
            else:
                on = _is_on(home)
                await client.publish(plug, json.dumps({"state": "ON" if on else "OFF", "power": 4.5 * on}))


async def _keep_serving_plug(home, port):
    import aiomqtt

    while True:
        try:
            await _serve_plug(home, port)
        except aiomqtt.MqttError:
            await asyncio.sleep(0.1)


if __name__ == "__main__":
    place = Path(sys.argv[2]), int(sys.argv[3])
    _serve_redfish(*place) if sys.argv[1] == "redfish" else asyncio.run(_keep_serving_plug(*place))
