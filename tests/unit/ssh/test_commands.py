"""A person's command, and the edits of authorized_keys, on a real sshd."""

import asyncio
from types import SimpleNamespace

import asyncssh
import pytest

from kpssh.console import keys
from kpssh.console.setup import public_key
from kpssh.ssh import AuthFailed, Connections, SSHError, SudoFailed, Unreachable
from kpssh.ssh.keys import new_private_key
from tests.support.sshd import write_program
from tests.unit.ssh.test_work import holders, process


async def run(ssh, sshd, *words):
    out, err = bytearray(), bytearray()
    return await ssh.execute(sshd.target(), words, out.extend, err.extend), bytes(out), bytes(err)


async def until(check):
    while not check():
        await asyncio.sleep(0.02)


async def test_arguments_stay_text_and_the_streams_and_the_status_come_back(ssh, sshd):
    odd = "a b'\"$(touch no)`x`\n; é*"
    assert await run(ssh, sshd, "printf", "%s|", odd, "") == (0, f"{odd}||".encode(), b"")
    script = "cat; head -c 300000 /dev/zero; echo bad >&2; exit 7"
    assert await run(ssh, sshd, "sh", "-c", script) == (7, bytes(300000), b"bad\n")
    assert (await run(ssh, sshd, "uptime -p"))[0] == 127


async def test_a_refusal_of_sudo_is_not_taken_for_the_commands_own_status(ssh, start_sshd):
    sshd = start_sshd(login="echo 'sudo: a password is required' >&2; exit 1")
    with pytest.raises(SudoFailed):
        await run(ssh, sshd, "true")


async def test_a_command_outlives_its_connection_under_a_name_that_the_probe_knows(ssh, sshd):
    script = f"cd {sshd.dir}; cat /proc/$PPID/comm >name; until [ -e go ]; do sleep 0.02; done; "
    script += "seq 99999 && seq 99999 >&2 && touch done"
    running = asyncio.create_task(run(ssh, sshd, "sh", "-c", script))
    await until(lambda: (sshd.dir / "name").exists() and (sshd.dir / "name").read_text())
    sshd.signal_connections()
    with pytest.raises(Unreachable, match="may still be running"):
        await running
    (sshd.dir / "go").touch()
    await until((sshd.dir / "done").exists)
    process(sshd, 70, (sshd.dir / "name").read_text().strip(), command="bash -s")
    assert await holders(sshd, ssh) == ["a command of `kpssh host exec` is running"]


async def test_a_new_key_gets_the_old_ones_restrictions_and_other_lines_stay(ssh, sshd):
    old, new = (sshd.dir / "client").read_bytes(), new_private_key()
    old_line, new_line = (public_key(each, None, "") for each in (old, new))
    others = f"# {old_line}x\nssh-ed25519 AAAA someone\n"
    (file := sshd.dir / "client.pub").write_text(f'{others}from="127.0.0.1",no-pty {old_line}\r')
    file.chmod(0o640)
    (sshd.dir / ".ssh").mkdir()
    (sshd.dir / ".ssh/authorized_keys").symlink_to(file)
    write_program(sshd.bin / "getent", f"echo x:x:0:0::{sshd.dir}:sh")
    both = sshd.target(login=sshd.login(private_key=new, previous_key=old, passphrase=b"of the old key"))
    access, host = SimpleNamespace(connections=ssh, target=lambda _: both), SimpleNamespace(spec=both.login)

    for _ in range(2):
        await keys.add_beside(access, host, old_line, new_line)
    personal = old_line.removesuffix("kpssh") + "me@laptop\n"
    file.write_bytes(file.read_bytes() + personal.encode())
    await keys.remove(access, host, old_line, every_line=False)
    assert file.read_text() == f'{others}from="127.0.0.1",no-pty {new_line}\n{personal}'
    await keys.remove(access, host, old_line, every_line=True)
    assert file.stat().st_mode & 0o777 == 0o640 and not list(sshd.dir.glob("client.pub.*"))

    fresh = Connections()
    with pytest.raises(AuthFailed):
        await fresh.probe(sshd.target("old"), 30)
    await fresh.probe(sshd.target(login=sshd.login(private_key=new)), 30)
    await fresh.close()
    unknown = asyncssh.generate_private_key("ssh-ed25519").export_private_key()
    with pytest.raises(SSHError, match="the pool's key is not in it"):
        await keys.add_beside(access, host, old_line, public_key(unknown, None, ""))
