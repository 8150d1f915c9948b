"""What each way of failing shows about a host, with real sshds and sockets on loopback."""

import asyncio
import base64
import contextlib
import errno
import signal
import socket
from dataclasses import replace

import pytest

from kpssh.api.core import Secret
from kpssh.api.values.identity import Identity
from kpssh.fleet.access import Access
from kpssh.kube.store import Store
from kpssh.ssh import AuthFailed, Presence, Unreachable, connections, links, reach
from kpssh.ssh.pacing import Streak
from tests.support import builders
from tests.support.sshd import write_program
from tests.unit.ssh.test_connecting import STRANGER, public
from tests.unit.ssh.test_hardware import FIRST, SECOND, comes_in_on, interface


class Bench:
    def __init__(self):
        self.secrets = Store("pool")
        self.access = Access(self.secrets, 30)

    def secret(self, name, **values):
        data = {key: base64.b64encode(value).decode() for key, value in values.items()}
        body = {"metadata": {"name": name, "namespace": "pool", "uid": name}, "data": data}
        self.secrets.put(f"pool/{name}", Secret.model_validate(body))

    def way(self, sshd, **values):
        login = sshd.login()
        self.secret(f"key-{sshd.port}", **{"privateKey": login.private_key, **values})
        ref = {"name": f"key-{sshd.port}"}
        return {"address": login.address, "port": login.port, "user": login.user, "sshKeySecretRef": ref}

    def jump(self, sshd, **values):
        return self.way(sshd, knownHost=public(sshd.host_keys["ssh-ed25519"]).encode(), **values)

    def host(self, sshd, **changes):
        return builders.host(**{**self.way(sshd), **changes})

    async def shows(self, host):
        seen = await self.access.observe(host)
        return seen.presence, seen.error and seen.error.reason


@pytest.fixture
async def bench():
    made = Bench()
    async with made.access:
        yield made


async def test_a_byte_order_mark_does_not_make_a_revoked_host_key_trusted(bench, sshd):
    revoked = f"\ufeff@revoked * {public(sshd.host_keys['ssh-ed25519'])}\r\n"
    host = builders.host(**bench.way(sshd, knownHost=revoked.encode()))
    assert await bench.shows(host) == (Presence.LOGIN_FAILED, "HostKeyMismatch")


@pytest.fixture
def remote(monkeypatch):
    """Loopback stands in for another machine."""
    for module in (reach, links):
        monkeypatch.setattr(module, "is_loopback", lambda address: False)
    monkeypatch.setattr(connections, "SILENCE", 0.3)


@pytest.fixture
def long_pauses(monkeypatch):
    plain = Streak.add
    monkeypatch.setattr(
        Streak, "add", lambda self, setback, error, now: plain(self, setback, error, now + 600)
    )


@pytest.fixture
def closed():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield sock.getsockname()[1]


@contextlib.contextmanager
def silence(port=0):
    """The kernel drops a SYN to a listener whose queue is full."""
    with (
        socket.create_server(("127.0.0.1", port), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        yield full.getsockname()[1]


async def test_a_login_gives_facts_and_a_failed_one_shows_a_running_sshd(bench, sshd):
    seen = await bench.access.observe(bench.host(sshd))
    assert seen.presence is Presence.LOGGED_IN and seen.facts.cpus and seen.began <= seen.ended
    wrong_pin = bench.host(sshd, status={"hostKeyFingerprint": STRANGER.get_fingerprint()})
    assert await bench.shows(wrong_pin) == (Presence.LOGIN_FAILED, "HostKeyMismatch")
    assert await bench.shows(bench.host(sshd, user="nobody-here")) == (Presence.LOGIN_FAILED, "AuthFailed")
    write_program(sshd.bin / "bash", "echo 'sudo: a password is required' >&2; exit 1")
    assert await bench.shows(bench.host(sshd)) == (Presence.LOGIN_FAILED, "SudoFailed")


async def test_a_listener_that_hangs_up_or_stalls_is_not_silence(bench, sshd, ssh):
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1") as rude:
        host = bench.host(sshd, port=rude.sockets[0].getsockname()[1])
        assert await bench.shows(host) == (Presence.LOGIN_FAILED, "Unreachable")
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(Unreachable) as caught:
        await ssh.probe(sshd.target(login=sshd.login(port=mute.getsockname()[1])), 1)
    assert caught.value.presence is Presence.LOGIN_FAILED


@pytest.mark.parametrize("jump", [False, True], ids=["direct", "behind a bastion"])
async def test_a_refusal_is_told_from_silence(bench, sshd, closed, remote, jump):
    way = {"jump": bench.jump(sshd)} if jump else {}
    with silence() as port:
        for number, presence in ((closed, Presence.PORT_CLOSED), (port, Presence.SILENT)):
            host = builders.host(**{**bench.jump(sshd), "port": number, **way})
            assert await bench.shows(host) == (presence, "Unreachable")


async def test_our_own_faults_show_nothing(bench, sshd, closed):
    missing = bench.host(sshd, sshKeySecretRef={"name": "missing"})
    assert await bench.shows(missing) == (Presence.UNKNOWN, "SecretNotFound")
    assert await bench.shows(builders.host(**bench.way(sshd, privateKey=b"x"))) == (
        Presence.UNKNOWN,
        "BadKey",
    )
    assert await bench.shows(bench.host(sshd, port=closed)) == (Presence.UNKNOWN, "Unreachable")
    with silence() as port:
        host = builders.host(**bench.way(sshd), jump={**bench.jump(sshd), "port": port})
        assert await bench.shows(host) == (Presence.UNKNOWN, "Unreachable")


@pytest.mark.parametrize(
    ("code", "waited", "presence"),
    [
        (errno.EHOSTUNREACH, 3, Presence.SILENT),
        (errno.EHOSTUNREACH, 0.01, Presence.UNKNOWN),
        (errno.ENETUNREACH, 3, Presence.UNKNOWN),
        (errno.EMFILE, 0, Presence.UNKNOWN),
        (errno.EPERM, 0, Presence.UNKNOWN),
    ],
)
def test_only_an_unanswered_wait_is_silence(code, waited, presence):
    assert reach.presence_of(OSError(code, ""), False, waited) is presence


async def test_a_kept_connection_that_died_is_not_silence(bench, sshd, monkeypatch):
    monkeypatch.setattr(connections, "STALE_AFTER", 0.2)
    host = bench.host(sshd)
    for number in (signal.SIGKILL, signal.SIGSTOP, 0):
        assert await bench.shows(host) == (Presence.LOGGED_IN, None)
        sshd.signal_connections(number)


async def test_a_frozen_bastion_does_not_make_its_hosts_silent(start_sshd, ssh, remote):
    bastion, host = start_sshd(), start_sshd()
    target = host.target(jump=bastion.login(known_host=public(bastion.host_keys["ssh-ed25519"])))
    await ssh.probe(target, 30)
    bastion.signal_connections(signal.SIGSTOP)
    with pytest.raises(Unreachable) as caught:
        await ssh.probe(replace(target, name="another"), 1.2)
    assert caught.value.presence is Presence.UNKNOWN


async def test_a_name_that_stops_resolving_is_dialled_where_it_last_was(bench, sshd, remote, monkeypatch):
    names, plain = {}, socket.getaddrinfo

    def resolve(name, port, *args, flags=0, **options):
        if name.endswith(".test") and (flags & socket.AI_NUMERICHOST or name not in names):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return plain(names.get(name, name), port, *args, flags=flags, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    for address, presence in [
        (None, Presence.UNKNOWN),
        ("127.0.0.1", Presence.LOGGED_IN),
        (None, Presence.LOGGED_IN),
        ("127.0.0.2", Presence.PORT_CLOSED),
        (None, Presence.PORT_CLOSED),
    ]:
        names = {"pi.test": address} if address else {}
        assert (await bench.access.observe(bench.host(sshd, address="pi.test"))).presence is presence


async def test_a_pause_outlasts_forgetting_and_ends_with_an_edit(bench, sshd, long_pauses):
    host = builders.host(**bench.way(sshd, privateKey=STRANGER.export_private_key()))
    assert await bench.shows(host) == (Presence.LOGIN_FAILED, "AuthFailed")
    bench.access.connections.forget(host.name)
    assert bench.access.pause(host) > 0
    assert bench.access.pause(host.but(metadata=host.metadata.but(generation=2))) == 0
    waiting = asyncio.create_task(bench.shows(host))
    await asyncio.sleep(0)
    bench.way(sshd)
    async with asyncio.timeout(30):
        assert await waiting == (Presence.LOGGED_IN, None)


async def test_a_sixth_login_waits_and_a_kept_connection_does_not(sshd, ssh, remote):
    for _ in range(5):
        ssh.forget("host")
        assert ssh.pause(sshd.target()) == 0
        await ssh.probe(sshd.target(), 30)
    assert ssh.pause(sshd.target()) == 0
    ssh.forget("host")
    assert ssh.pause(sshd.target()) > 0


async def test_a_bastion_with_a_wrong_key_fails_once_for_all_its_hosts(bench, start_sshd, long_pauses):
    bastion, behind = start_sshd(), start_sshd()
    jump = bench.jump(bastion, privateKey=STRANGER.export_private_key())
    late, *hosts = (bench.host(behind, jump=jump) for _ in range(13))
    assert set(await asyncio.gather(*map(bench.shows, hosts))) == {(Presence.UNKNOWN, "AuthFailed")}
    assert bench.access.pause(late) > 0
    with pytest.raises(AuthFailed, match="bastion"):
        await bench.access.load(late, 1)
    assert (bastion.dir / "log").read_text().count("authenticating user") <= 1


async def test_a_machine_is_the_same_through_another_of_its_interfaces(bench, sshd):
    interface(sshd, "eth0", FIRST, physical=True)
    interface(sshd, "eth1", SECOND, physical=True)
    comes_in_on(sshd, "eth0")
    for pinned, reported in ((SECOND, SECOND), ("00:11:22:00:00:03", FIRST)):
        seen = await bench.access.observe(bench.host(sshd, status={"identity": {"mac": pinned}}))
        assert seen.facts.identity == Identity(mac=reported)
