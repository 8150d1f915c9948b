"""The outward webhook with the shipped receiver, Wake-on-LAN, and other people's drivers."""

import asyncio
import base64
import socket
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import pytest

from kpssh.api.power import PowerDevice
from kpssh.console.devices import Registration, device_manifest
from kpssh.power import drivers
from kpssh.power.device import credentials
from kpssh.power.drivers.base import Misconfigured, Reading
from kpssh.power.drivers.webhook import signature
from kpssh.ssh import Facts

KEY = base64.b64encode(bytes(range(32))).decode()
RECEIVER = Path(__file__).parents[3] / "hooks/receiver.py"
RELAY = 'case $1 in status) cat "$0.$2.$3" ;; *) echo "$1" >"$0.$2.$3" ;; esac'
PLUGIN = """
import time
from kpssh.power.drivers.base import AccessDenied, Driver, Reading

class Relay(Driver):
    switched = []

    async def read(self, outlet):
        if outlet.id == "leaky":
            raise AccessDenied(f"the key {self.secret['key']} is wrong")
        if outlet.id == "buggy":
            raise RuntimeError(self.secret["key"])
        return Reading({"vague": None}.get(outlet.id, True), float(self.spec.options["watts"]))

    async def switch(self, outlet, on):
        self.switched.append(time.monotonic())
"""


@pytest.fixture
def receiver(tmp_path):
    argv = [sys.executable, RECEIVER, "--port=0", "--", "/bin/sh", "-c", RELAY, tmp_path / "relay"]
    saved = f"\ufeff{KEY}\r"
    with subprocess.Popen(argv, env={"SIGNING_SECRET": saved}, stdout=subprocess.PIPE, text=True) as process:
        yield f"http://127.0.0.1:{process.stdout.readline().split()[-1]}/power?key=hush"
        process.kill()


def test_the_receiver_does_not_start_with_a_command_that_it_cannot_run(tmp_path):
    (relay := tmp_path / "relay").write_text(RELAY)
    argv = [sys.executable, RECEIVER, "--port=0", relay]
    ran = subprocess.run(argv, env={"SIGNING_SECRET": KEY}, capture_output=True, text=True, timeout=30)
    assert ran.returncode == 2 and "executable" in ran.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_credential_is_the_same_however_its_file_was_saved(encoding):
    assert credentials({"community": " pässword\r\n".encode(encoding)}) == {"community": " pässword"}


def test_the_signature_matches_the_example_of_standard_webhooks():
    secret, message_id = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "msg_p5jXN8AQM9LWM0D4loKWxJek"
    signed = signature(secret, message_id, 1614265330, b'{"test": 2432232314}')
    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


async def test_the_receiver_switches_for_the_webhook_driver(bench, receiver, tmp_path):
    device = bench({"signingSecret": f"whsec_{KEY}"}, driver="webhook", address=receiver)
    assert (await device.read("gpio4")).reason == "UnknownState"
    failed = await device.switch("no/such", False)
    assert "HTTP 502" in failed.message and "hush" not in failed.message
    for on, word in ((False, "off"), (True, "on")):
        assert await device.switch("gpio4", on) is None
        assert (tmp_path / "relay.gpio4.rpi-1").read_text().strip() == word
        assert await device.read("gpio4") == Reading(on)
    assert "HTTP 400" in (await device.switch("--all", False)).message


async def test_device_add_reads_an_outlet_of_the_receiver_before_it_has_a_host(receiver, tmp_path):
    (tmp_path / "relay.gpio4.no_host").write_text("on")
    wanted = device_manifest("relay", "pool", None, {"driver": "webhook", "address": receiver})
    adding = Registration(None, wanted, PowerDevice.model_validate(wanted), {"signingSecret": KEY.encode()})
    assert await adding.read("gpio4") == "outlet gpio4 is on"


@pytest.mark.parametrize(("key", "reason"), [("A" * 44, "AccessDenied"), ("short", "Misconfigured")])
async def test_a_wrong_signing_secret_switches_nothing(bench, receiver, tmp_path, key, reason):
    device = bench({"signingSecret": key}, driver="webhook", address=receiver)
    assert (await device.switch(1, False)).reason == reason
    assert not list(tmp_path.glob("relay.*"))


async def test_the_receiver_refuses_old_repeated_and_altered_requests(receiver):
    body = b'{"action": "off", "outlet": "1", "host": "rpi-1"}'

    async def post(message_id, age=0, sent=body):
        stamp = int(time.time()) - age
        headers = {"webhook-id": message_id, "webhook-timestamp": str(stamp)}
        headers["webhook-signature"] = signature(KEY, message_id, stamp, body)
        async with aiohttp.request("POST", receiver, data=sent, headers=headers) as reply:
            return reply.status

    statuses = [await post("a"), await post("a"), await post("b", age=600), await post("c", sent=body + b" ")]
    assert statuses == [200, 401, 401, 401]


@pytest.mark.parametrize(
    ("secret", "tail"), [({}, b""), ({"password": "01-02-03-04-05-06"}, bytes(range(1, 7)))]
)
async def test_wake_on_lan_sends_a_magic_packet_for_on_and_nothing_for_off(bench, secret, tail):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        device = bench(secret, driver="wol", address=f"127.0.0.1:{listener.getsockname()[1]}")
        assert await device.switch("02-00-5E-10-00-01", False) is None
        with pytest.raises(BlockingIOError):
            listener.recv(200)
        assert await device.switch("02-00-5E-10-00-01", True) is None
        assert listener.recv(200) == b"\xff" * 6 + b"\x02\x00\x5e\x10\x00\x01" * 16 + tail
    assert await device.read("02005e100001") == Reading(None)


async def test_wake_on_lan_agrees_with_the_hosts_mac_and_never_disagrees(bench):
    device = bench({}, driver="wol", address="127.0.0.1")
    facts = Facts(4, 2**30, "arm64", "SHA256:x", link_mac="02:00:5e:10:00:01")
    found = [await device.client.identify(device.outlet(f"02-00-5E-10-00-0{n}"), facts) for n in (1, 2)]
    assert [each.agrees for each in found] == [True, None]
    assert await device.client.locate(facts) == facts.link_mac


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (tmp_path / "acme_relay.py").write_text(PLUGIN)
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    points = [
        "acme = acme_relay:Relay",
        "broken = acme_gone:Relay",
        "odd = acme_relay:time",
        "wol = acme_relay:Relay",
    ]
    (info / "entry_points.txt").write_text("\n".join([f"[{drivers.GROUP}]", *points]))
    monkeypatch.syspath_prepend(tmp_path)
    drivers._known.cache_clear()
    yield {"driver": "acme", "address": "bus-1", "options": {"watts": "2"}}
    drivers._known.cache_clear()
    sys.modules.pop("acme_relay", None)


async def test_an_installed_driver_is_found_and_its_mistakes_are_contained(bench, installed):
    device = bench({"key": "hush-hush-hush"}, **installed)
    assert await device.read("a") == Reading(True, 2)
    for outlet, text in (("leaky", "[redacted]"), ("buggy", "RuntimeError"), ("vague", "neither on nor off")):
        message = (await device.read(outlet)).message
        assert text in message and "hush" not in message
    assert drivers.driver_for("wol").__name__ == "WakeOnLan"
    for name, cause in (
        ("broken", "cannot be loaded"),
        ("odd", "not a subclass"),
        ("nope", "use one of acme"),
    ):
        with pytest.raises(Misconfigured, match=cause):
            drivers.driver_for(name)


async def test_power_ons_are_staggered_and_each_is_confirmed_after_its_wait(bench, installed):
    device, confirmed = bench({}, **installed, stagger="1s"), []

    async def confirm():
        confirmed.append(time.monotonic())

    async def call_off():
        raise LookupError

    await asyncio.gather(device.switch("a", True, confirm), device.switch("b", True, confirm))
    with pytest.raises(LookupError):
        await device.switch("a", False, call_off)
    first, second = drivers.driver_for("acme").switched
    assert second >= confirmed[1] >= first + 0.99
