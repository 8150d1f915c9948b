"""The HTTP drivers, over real HTTP, against models of the documented replies."""

import asyncio
import ipaddress
import json
import random
import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kpssh.power.drivers.base import Misconfigured, Reading, UnknownOutlet
from kpssh.power.drivers.tls import fingerprint_of
from kpssh.power.outlets import Fault
from tests.support import plugs, switches

SECRET = {"password": plugs.PASSWORD, "token": plugs.PASSWORD, "username": "admin"}
# The model, its driver, and how that spells the relay with an index.
KINDS = {
    "shelly-gen1": (plugs.ShellyGen1, "shelly", str),
    "shelly-gen2": (plugs.ShellyGen2, "shelly", str),
    "tasmota": (plugs.Tasmota, "tasmota", lambda index: index + 1),
    "old-tasmota": (plugs.OldTasmota, "tasmota", lambda index: index + 1),
    "homeassistant": (plugs.HomeAssistant, "homeassistant", "switch.rack_{}".format),
    "mikrotik": (switches.MikroTik, "mikrotik", lambda index: index + 1),
    "unifi": (switches.UniFi, "unifi", lambda index: index + 1),
    "unifi-pdu": (switches.UniFiPdu, "unifi", lambda index: index + 1),
    "turingpi": (switches.TuringPi, "turingpi", lambda index: index + 1),
    "redfish": (switches.Redfish, "redfish", "Node.{}".format),
}


@pytest.fixture(params=KINDS)
def connect(request, bench, serve):
    model, driver, outlet = KINDS[request.param]

    async def make(secret=SECRET, **options):
        plug = model(**options)
        address, options = f"http://{await serve(plug)}", {"device": switches.SWITCH}
        return plug, bench(secret, driver=driver, address=address, options=options), outlet

    return make


@pytest.mark.parametrize("relays", [1, 3])
async def test_switches_and_meters_one_relay_and_no_other(connect, relays):
    plug, device, outlet = await connect(relays=relays)
    last = outlet(relays - 1)
    assert await device.read(last) == Reading(True, None if isinstance(plug, switches.TuringPi) else 4.5)
    assert await device.switch(last, False) is None
    assert plug.relays == [True] * (relays - 1) + [False]
    assert await device.read(last) in (Reading(False, 0), Reading(False))
    assert await device.switch(last, True) is None
    assert all(plug.relays)
    assert not any("ssword" in url for url in plug.urls)
    assert device.outlet(last).id in await device.client.outlets()


async def test_a_wrong_password_is_named_and_not_shown(connect):
    plug, device, outlet = await connect(SECRET | {"password": "mistaken-word", "token": "mistaken-word"})
    for fault in (await device.read(outlet(0)), await device.switch(outlet(0), False)):
        assert fault.reason == "AccessDenied" and "mistaken" not in fault.message
    assert plug.relays == [True] and device.client.fault
    asked = len(plug.urls)
    assert (await device.read(outlet(0))).reason == "AccessDenied" and len(plug.urls) == asked


async def test_an_unknown_outlet_is_that_outlets_fault_alone(connect):
    plug, device, outlet = await connect()
    reason = "UnknownState" if isinstance(plug, switches.TuringPi) else "UnknownOutlet"
    assert (await device.switch(outlet(1), False)).reason == reason
    assert (await device.read(outlet(1))).reason == reason
    assert plug.relays == [True] and device.client.fault is None


async def test_a_command_that_is_taken_and_not_obeyed_fails(connect):
    plug, device, outlet = await connect()
    plug.obeys = False
    assert (await device.switch(outlet(0), False)).reason == "SwitchIgnored"


async def test_a_busy_device_is_asked_again(connect):
    plug, device, outlet = await connect()
    await device.read(outlet(0))
    plug.script = [web.Response(status=429)]
    assert await device.switch(outlet(0), False) is None
    assert plug.relays == [False]


def junk(rng, depth=0):
    keys = [
        "result",
        "output",
        "ison",
        "POWER",
        "POWER1",
        "state",
        "StateText1",
        "error",
        "code",
        "attributes",
    ]
    if depth < 3 and rng.random() < 0.6:
        return {key: junk(rng, depth + 1) for key in rng.sample(keys, 3)}
    return rng.choice([None, 0, "", "0", "false", "unavailable", [], [False], float("nan"), "\ud800"])


async def test_a_garbled_reply_is_never_taken_for_off(connect):
    plug, device, outlet = await connect()
    await device.read(outlet(0))
    rng = random.Random(5)
    bodies = [b"", b"<html>", b"\xff\xfe", b"[" * 100_000, b" " * 300_000 + b"{}", b'{"ison": fal']
    for body in bodies + [json.dumps(junk(rng)).encode() for _ in range(40)]:
        plug.script = [web.Response(body=body) for _ in range(3)]
        fault = await device.read(outlet(0))
        assert isinstance(fault, Fault) and "driver failed" not in fault.message, body[:200]


async def test_a_redirect_is_not_followed(connect):
    plug, device, outlet = await connect()
    await device.read(outlet(0))
    plug.script = [web.Response(status=307, headers={"Location": "/elsewhere"})]
    assert "HTTP 307" in (await device.read(outlet(0))).message
    assert "/elsewhere" not in plug.urls


async def test_a_shelly_keeps_its_nonce_until_it_expires(bench, serve):
    plug = plugs.ShellyGen2()
    device = bench(SECRET, driver="shelly", address=await serve(plug))
    for _ in range(5):
        await device.read(0)
    assert list(plug.nonces.values()) == [5]
    plug.nonces.clear()
    assert (await device.read(0)).on is True


async def test_a_dead_device_costs_all_who_wait_for_it_one_timeout(bench):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        device = bench({}, driver="tasmota", address=f"127.0.0.1:{mute.getsockname()[1]}", timeout="1s")
        faults = await asyncio.gather(*(device.read(outlet) for outlet in range(1, 9)))
    assert faults[0].reason == "DeviceUnreachable" and all(each is faults[0] for each in faults)
    assert "refused" in (await device.read(1)).message


@pytest.mark.parametrize(
    ("driver", "outlet"),
    [
        ("tasmota", "0"),
        ("tasmota", "1 ON;Power2"),
        ("shelly", "../0"),
        ("homeassistant", "all"),
        ("wol", "7"),
        ("turingpi", "5"),
        ("redfish", "../Managers"),
        ("mqtt", "rack/+"),
        ("mqtt", "bridge/request/restart"),
    ],
)
async def test_an_outlet_that_could_mean_something_else_is_refused(bench, driver, outlet):
    with pytest.raises(UnknownOutlet):
        bench({}, driver=driver, address="127.0.0.1").outlet(outlet)


async def test_https_is_verified_against_the_ca_in_the_secret_or_the_pin(bench, serve, tmp_path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=plug"),
        datetime.now(UTC),
    )
    pem = serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
        .public_bytes(pem)
    )
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "pem").write_bytes(certificate + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pem")
    spec = {"driver": "homeassistant", "address": f"https://{await serve(plugs.HomeAssistant(), tls)}"}

    assert "TLS" in (await bench(SECRET, **spec).read("switch.rack_0")).message
    assert (await bench(SECRET | {"ca.crt": certificate.decode()}, **spec).read("switch.rack_0")).on is True
    assert "not a PEM" in (await bench(SECRET | {"ca.crt": "nonsense"}, **spec).read("switch.rack_0")).message

    seen = await asyncio.to_thread(fingerprint_of, "127.0.0.1", int(spec["address"].split(":")[2]), 30)
    assert (await bench(SECRET, fingerprint=seen, **spec).read("switch.rack_0")).on is True
    assert (
        "not the pinned" in (await bench(SECRET, fingerprint="00" * 32, **spec).read("switch.rack_0")).message
    )
    with pytest.raises(Misconfigured, match="https://"):
        bench(SECRET, fingerprint=seen, driver="shelly", address="127.0.0.1").outlet(0)


async def test_a_device_that_wants_https_says_so(bench, serve):
    plug = plugs.ShellyGen2()
    plug.script = [web.Response(status=301, headers={"Location": "https://127.0.0.1/shelly"})]
    assert "wants HTTPS" in (await bench(SECRET, driver="shelly", address=await serve(plug)).read(0)).message


async def test_a_plug_that_fails_in_home_assistant_is_not_asked_again(bench, serve):
    plug = plugs.HomeAssistant()
    plug.script = [web.Response(status=500)]
    device = bench(SECRET, driver="homeassistant", address=await serve(plug))
    assert (await device.switch("switch.rack_0", False)).reason == "SwitchIgnored" and len(plug.urls) == 1
