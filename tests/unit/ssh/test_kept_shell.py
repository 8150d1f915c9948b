"""Routine probes share one login and one sudo, so that they add nothing to a host's journal."""

import asyncio
import os
import signal

import pytest

from kpssh.ssh import AuthFailed, ProbeFailed, SudoFailed, connections, links, shim_source
from tests.support.sshd import write_program


def count_sudo(host):
    """Returns the function that counts. The file `refuse` ends the login's right to sudo."""
    log = host.dir / "sudo.log"
    log.touch()
    script = f"""[ ! -e ~/refuse ] || {{ echo 'sudo: a password is required' >&2; exit 1; }}
echo $$ >>{log}; shift; PATH={host.dir}/as-root:$PATH exec "$@" """
    write_program(host.bin / "sudo", script)
    write_program(host.bin / "id", "echo 1000")
    return lambda: log.read_text().split()


@pytest.fixture(autouse=True)
def through_sudo(monkeypatch):
    """The login is whoever runs the tests, and root would need no sudo."""
    plain = connections.wire.command
    monkeypatch.setattr(
        connections.wire, "command", lambda to: plain(to) if to.verified else "sudo -n bash -s"
    )


async def probe(ssh, host, times=1):
    return [await ssh.probe(host.target(), 30) for _ in range(times)][-1]


async def test_only_the_first_two_probes_run_sudo_and_each_is_fresh(host, ssh):
    sudos = count_sudo(host)
    assert (await probe(ssh, host, 4)).reboot_required is False
    (host.root / "run").mkdir(parents=True)
    (host.root / "run/reboot-required").touch()
    assert (await probe(ssh, host)).reboot_required
    assert (len(sudos()), host.logins()) == (2, 1)


async def test_a_shim_that_cannot_probe_on_request_is_run_each_time(start_sshd, ssh):
    older = shim_source().replace("print_login_stamp; ", "").replace("kpssh-probes: 1", "never")
    sudos = count_sudo(host := start_sshd(shim=older))
    await probe(ssh, host, 3)
    assert (len(sudos()), host.logins()) == (3, 1)


@pytest.mark.parametrize("file", ["root/etc/sudoers.d/kpssh", "root/etc/ssh/sshd_config"])
@pytest.mark.parametrize("revoked", [SudoFailed, AuthFailed])
async def test_a_change_of_the_login_files_is_followed_by_a_new_login(host, ssh, file, revoked):
    count_sudo(host)
    await probe(ssh, host, 2)
    (host.dir / ("refuse" if revoked is SudoFailed else "client.pub")).write_text("")
    write_program(host.dir / file, "# edited")
    with pytest.raises(revoked):
        await probe(ssh, host, 2)


async def test_probes_keep_a_connection_for_a_day_at_most(sshd, ssh, monkeypatch):
    now = [0]
    monkeypatch.setattr(links, "monotonic", lambda: now[0])
    for _ in range(4):
        await probe(ssh, sshd)
        now[0] += 500
    assert sshd.logins() == 1
    monkeypatch.setattr(links, "_LONGEST_LIFE", 500)
    ssh.forget("host")
    for _ in range(4):
        await probe(ssh, sshd)
        now[0] += 500
    assert sshd.logins() == 3


async def test_a_shell_that_was_killed_or_fails_is_replaced(host, ssh):
    sudos = count_sudo(host)
    await probe(ssh, host, 2)
    write_program(host.bin / "systemctl", "exit 1")
    (host.root / "run/systemd/system").mkdir(parents=True)
    with pytest.raises(ProbeFailed, match="systemd does not say"):
        await probe(ssh, host)
    write_program(host.bin / "systemctl", "exit 0")
    await probe(ssh, host)
    os.kill(int(sudos()[-1]), signal.SIGKILL)
    assert (await probe(ssh, host)).cpus


async def test_a_silent_connection_is_replaced_within_the_probe(host, ssh, monkeypatch):
    await probe(ssh, host, 2)
    host.signal_connections(signal.SIGSTOP)
    monkeypatch.setattr(connections, "STALE_AFTER", 0.2)
    assert (await probe(ssh, host)).cpus and host.logins() == 2


async def test_the_answer_to_an_abandoned_probe_is_never_read(host, ssh):
    await probe(ssh, host, 2)
    write_program(host.bin / "nproc", "touch ~/asked; until [ -e ~/go ]; do sleep 0.01; done; echo 77")
    abandoned = asyncio.create_task(probe(ssh, host))
    while not (host.dir / "asked").exists():
        await asyncio.sleep(0.01)
    write_program(host.bin / "new", "echo 5").rename(host.bin / "nproc")
    assert (await probe(ssh, host)).cpus == 5
    abandoned.cancel()
    await asyncio.wait([abandoned])
    (host.dir / "go").touch()
    assert (await probe(ssh, host)).cpus == 5
