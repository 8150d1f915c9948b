"""Keys, host keys, kept connections and bastions, against a real sshd."""

import asyncio
import signal
import socket
import subprocess
from dataclasses import replace

import asyncssh
import pytest

from kpssh.ssh import AuthFailed, BadKey, HostKeyMismatch, Unreachable, connections, links
from tests.support.sim import until

KINDS = ("ssh-ed25519", "ecdsa-sha2-nistp256", "ssh-rsa")
STRANGER = asyncssh.generate_private_key("ssh-ed25519")


def public(key):
    return key.export_public_key().decode().strip()


def known(sshd, text, **changes):
    return sshd.target(login=sshd.login(known_host=text), **changes)


async def test_a_pin_of_any_type_that_the_host_holds_matches(start_sshd, ssh):
    sshd = start_sshd(host_keys=KINDS)
    for key in sshd.host_keys.values():
        facts = await ssh.probe(sshd.target(pin=key.get_fingerprint()), 30)
        assert facts.fingerprint == key.get_fingerprint()


async def test_a_changed_host_key_is_refused_before_any_login(start_sshd, ssh):
    sshd = start_sshd(host_keys=KINDS[:2])
    with pytest.raises(HostKeyMismatch, match="hostKeyFingerprint") as caught:
        await ssh.run(sshd.target(pin=STRANGER.get_fingerprint()), sshd.phase("true"))
    assert sshd.host_keys["ssh-ed25519"].get_fingerprint() in str(caught.value)
    assert (caught.value.started, sshd.logins()) == (False, 0)


async def test_known_host_outranks_the_pin_in_each_of_its_forms(start_sshd, ssh):
    sshd = start_sshd(host_keys=KINDS[:2])
    key = sshd.host_keys["ecdsa-sha2-nistp256"]
    scan = ["ssh-keyscan", "-H", "-t", "ecdsa", "-p", str(sshd.port), "127.0.0.1"]
    for text in (
        key.get_fingerprint() + "\r\n",
        f"256 {key.get_fingerprint()} root@host (ECDSA)",
        public(key) + " a comment",
        f"# a comment\r\nanother-name {public(key)}\r\n",
        subprocess.check_output(scan, text=True, stderr=subprocess.DEVNULL),
    ):
        facts = await ssh.probe(known(sshd, text, pin=STRANGER.get_fingerprint()), 30)
        assert facts.fingerprint == key.get_fingerprint()


async def test_known_host_refuses_other_keys_whatever_the_pin(sshd, ssh):
    key = sshd.host_keys["ssh-ed25519"]
    for text in (
        STRANGER.get_fingerprint(),
        f"[127.0.0.1]:{sshd.port} {public(STRANGER)}\nanother-host {public(key)}",
        f"* {public(key)}\n@revoked * {public(key)}",
        f"@cert-authority * {public(key)}",
    ):
        with pytest.raises(HostKeyMismatch, match="knownHost"):
            await ssh.probe(known(sshd, text, pin=key.get_fingerprint()), 30)
    with pytest.raises(BadKey, match="ssh-keyscan"):
        await ssh.probe(known(sshd, "SHA256:short"), 30)


async def test_keys_work_as_people_paste_them(sshd, ssh):
    plain = sshd.key.export_private_key()
    locked = sshd.key.export_private_key(passphrase="secret", rounds=1, ignore_few_rounds=True)
    for key, passphrase in [
        (plain.replace(b"\n", b"\r\n"), None),
        (plain.strip(), None),
        (plain, b"needless"),
        (locked, b"secret"),
        (locked, b"secret\n"),
        (sshd.key.export_private_key(passphrase=b"p\xe4ss", rounds=1, ignore_few_rounds=True), b"p\xe4ss\n"),
        (locked, "secret\r\n".encode("utf-8-sig")),
        (locked.decode().encode("utf-16"), "secret\r\n".encode("utf-16")),
    ]:
        assert (
            await ssh.probe(sshd.target(login=sshd.login(private_key=key, passphrase=passphrase)), 30)
        ).cpus
    for key, passphrase, cause in [
        (locked, None, "is encrypted"),
        (locked, b"wrong", "does not open"),
        (sshd.key.export_public_key(), None, "not a private key"),
        (plain[:100] + plain[200:], None, "damaged"),
    ]:
        with pytest.raises(BadKey, match=cause):
            await ssh.probe(sshd.target(login=sshd.login(private_key=key, passphrase=passphrase)), 30)


async def test_the_controllers_own_keys_and_config_are_not_used(sshd, ssh, tmp_path, monkeypatch):
    (tmp_path / ".ssh").mkdir()
    sshd.key.write_private_key(tmp_path / ".ssh/id_ed25519")
    (tmp_path / ".ssh/config").write_text("Host *\n  Ciphers no-such-cipher\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(AuthFailed, match="authorized_keys"):
        await ssh.probe(sshd.target(login=sshd.login(private_key=STRANGER.export_private_key())), 30)


async def test_one_connection_serves_probes_and_phases_also_once_pinned(sshd, ssh, lost):
    facts, *_ = await asyncio.gather(*(ssh.probe(sshd.target(), 30) for _ in range(3)))
    await ssh.run(sshd.target(pin=facts.fingerprint), sshd.phase("true"))
    assert sshd.logins() == 1
    ssh.forget("host")
    await ssh.probe(sshd.target(login=sshd.login(address="localhost")), 30)
    await ssh.close()
    assert (sshd.logins(), lost) == (2, [])


async def test_a_revoked_key_is_noticed_when_the_connection_comes_of_age(sshd, ssh, monkeypatch):
    monkeypatch.setattr(links, "_LIFETIME", (0, 0))
    await ssh.probe(sshd.target(), 30)
    (sshd.dir / "client.pub").write_text("")
    with pytest.raises(AuthFailed):
        await ssh.probe(sshd.target(), 30)


async def test_a_lost_connection_is_reported_and_dialled_again(sshd, ssh, lost):
    await ssh.probe(sshd.target(), 30)
    sshd.signal_connections()
    assert await until(lambda: lost) == ["host"]
    await ssh.probe(sshd.target(), 30)
    assert sshd.logins() == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["reset", "silent"])
async def test_a_stale_connection_is_replaced_and_the_script_runs_once(sshd, ssh, monkeypatch, number):
    monkeypatch.setattr(connections, "STALE_AFTER", 0.2)
    await ssh.probe(sshd.target(), 30)
    sshd.signal_connections(number)
    await ssh.probe(sshd.target(), 30)
    sshd.signal_connections(number)
    await ssh.run(sshd.target(), sshd.phase("echo ran >>runs"))
    assert (sshd.dir / "runs").read_text() == "ran\n"


async def test_a_silent_or_closed_port_is_unreachable(sshd, ssh):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        target = sshd.target(login=sshd.login(port=silent.getsockname()[1]))
        with pytest.raises(Unreachable, match="did not answer"):
            await ssh.probe(target, 0.1)
    with pytest.raises(Unreachable, match="refused") as caught:
        await ssh.run(target, sshd.phase("true"))
    assert not caught.value.started


async def test_hosts_share_one_connection_to_their_bastion_and_outlive_its_restart(start_sshd, ssh):
    bastion, *hosts = (start_sshd() for _ in range(3))
    jump = bastion.login(known_host=public(bastion.host_keys["ssh-ed25519"]))
    targets = [host.target(f"host-{host.port}", jump=jump) for host in hosts]
    await asyncio.gather(*(ssh.probe(target, 30) for target in targets))
    assert bastion.logins() == 1
    bastion.signal_connections()
    await asyncio.gather(*(ssh.probe(target, 30) for target in targets))
    assert bastion.logins() == 2

    with pytest.raises(HostKeyMismatch, match="bastion"):
        await ssh.probe(replace(targets[0], jump=replace(jump, known_host=public(STRANGER))), 30)
    with pytest.raises(BadKey, match="knownHost"):
        await ssh.probe(replace(targets[0], jump=bastion.login()), 30)
    with pytest.raises(HostKeyMismatch):
        await ssh.probe(replace(targets[1], pin=STRANGER.get_fingerprint()), 30)


@pytest.mark.parametrize("frozen", [0, 1], ids=["bastion", "host"])
async def test_silence_at_or_behind_a_bastion_is_noticed(start_sshd, ssh, lost, monkeypatch, frozen):
    monkeypatch.setattr(links, "_KEEPALIVE", (0.3, 8))
    bastion, host = both = start_sshd(), start_sshd()
    target = host.target(jump=bastion.login(known_host=public(bastion.host_keys["ssh-ed25519"])))
    await ssh.probe(target, 30)
    both[frozen].signal_connections(signal.SIGSTOP)
    assert await until(lambda: lost) == ["host"]
    await ssh.probe(target, 30)


async def test_a_host_certificate_is_trusted_through_its_authority(sshd, ssh):
    certificate = STRANGER.generate_host_certificate(
        sshd.host_keys["ssh-ed25519"], "id", principals=["127.0.0.1"]
    )
    certificate.write_certificate(sshd.dir / "cert")
    with (sshd.dir / "config").open("a") as config:
        config.write(f"HostCertificate {sshd.dir}/cert\n")
    sshd.restart()
    facts = await ssh.probe(known(sshd, f"@cert-authority * {public(STRANGER)}"), 30)
    assert facts.fingerprint == sshd.host_keys["ssh-ed25519"].get_fingerprint()
