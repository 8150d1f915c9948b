"""The probe on a real sshd, with a stand-in for systemctl, and its parser."""

import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from kpssh.ssh import Kubelet, ProbeFailed, Refused, ScriptFailed, SudoFailed, wire
from kpssh.ssh.facts import parse_facts
from tests.support.sshd import write_program


def systemd(host, units, state="running"):
    blocks = [
        f"MainPID={pid}\nId={unit}.service\nActiveState={active}\nUnitFileState={enabled}\n"
        for unit, active, enabled, pid in units
    ]
    (host.dir / "units").write_text("\n".join(blocks))
    write_program(host.bin / "systemctl", f'if [ "$1" = show ]; then cat ~/units; else echo {state}; fi')


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


async def test_the_facts_are_this_machines(host, ssh):
    systemd(host, [("kubelet", "inactive", "disabled", 0), ("k3s", "failed", "", 0)])
    before = int(time.time())
    facts = await ssh.probe(host.target(), 30)
    assert facts.cpus == len(os.sched_getaffinity(0))
    assert f" {facts.memory // 1024} kB" in Path("/proc/meminfo").read_text().splitlines()[0]
    assert facts.boot_id == Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert facts.hostname == os.uname().nodename
    assert facts.disk == os.statvfs("/var/lib").f_blocks * os.statvfs("/var/lib").f_frsize
    assert before <= facts.clock <= time.time()
    assert (facts.kubelets, facts.kubelet_server, facts.work, facts.stopping) == ((), None, (), False)


@pytest.mark.parametrize(
    "kubeconfig",
    [
        "clusters:\n- cluster:\n    tls-server-name: x\n    server: https://api.test:6443\n",
        'clusters: [{cluster: {server: "https://api.test:6443"}, name: x}]',
        '{"clusters":[{"cluster":{"server":"https://api.test:6443"}}]}',
    ],
)
async def test_a_running_kubelet_is_found_with_its_server(host, ssh, kubeconfig):
    flags = [f"--kubeconfig={host.dir}/not-yet", "--bootstrap-kubeconfig", put(host.dir / "conf", kubeconfig)]
    with subprocess.Popen(["sh", "-c", "read x", *flags], stdin=subprocess.PIPE) as kubelet:
        units = [("kubelet", "activating", "disabled", kubelet.pid), ("rke2-agent", "inactive", "enabled", 0)]
        systemd(host, units, "stopping")
        facts = await ssh.probe(host.target(), 30)
    assert facts.kubelets == (Kubelet("kubelet", True, False), Kubelet("rke2-agent", False, True))
    assert (facts.kubelet_server, facts.stopping) == ("https://api.test:6443", True)


async def test_a_k3s_agent_reports_its_cluster_and_not_its_local_balancer(host, ssh):
    agent = host.root / "var/lib/rancher/k3s/agent"
    put(agent / "kubelet.kubeconfig", "    server: https://127.0.0.1:6444\n")
    put(agent / "etc/k3s-agent-load-balancer.json", '{\n  "ServerURL": "https://k3s.test:6443",\n}')
    systemd(host, [("k3s-agent", "active", "enabled", 1)])
    assert (await ssh.probe(host.target(), 30)).kubelet_server == "https://k3s.test:6443"


async def test_a_systemd_that_does_not_answer_is_not_taken_for_a_clean_host(host, ssh):
    (host.root / "run/systemd/system").mkdir(parents=True)
    write_program(host.bin / "systemctl", "exit 1")
    with pytest.raises(ProbeFailed, match="systemd does not say"):
        await ssh.probe(host.target(), 30)


async def test_a_banner_does_not_get_in_the_way(start_sshd, ssh):
    sshd = start_sshd(login=r"printf '1\n2\nthree\nactive\n\377 version 9'; echo noise >&2")
    assert (await ssh.probe(sshd.target(), 30)).cpus == len(os.sched_getaffinity(0))


async def test_sudo_that_wants_a_password_is_named(host, ssh, monkeypatch):
    monkeypatch.setattr(wire, "command", lambda target: "sudo -n bash -s")
    write_program(host.bin / "id", "echo 1000")
    await ssh.run(host.target(), host.phase('test "$(id -u)" = 0'))
    write_program(host.bin / "sudo", "echo 'sudo: a password is required' >&2; exit 1")
    for attempt in (ssh.probe(host.target(), 30), ssh.run(host.target(), host.phase("true"))):
        with pytest.raises(SudoFailed, match="NOPASSWD") as caught:
            await attempt
        assert not caught.value.started


@pytest.mark.parametrize(
    ("said", "status", "advice"),
    [
        ("sudo: sorry, you must have a tty to run sudo", 1, "!requiretty"),
        ("sudo: no tty present and no askpass program specified", 1, "NOPASSWD"),
        ("sudo-rs: interactive authentication is required", 1, "NOPASSWD"),
        ("pi is not in the sudoers file.", 1, "NOPASSWD"),
        ("bash: line 1: sudo: command not found", 127, "install sudo"),
        ("sudo: bash: command not found", 1, "cannot run bash: install it"),
        ("ash: bash: not found", 127, "cannot run bash: install it"),
        ('sudo: The "no new privileges" flag is set', 1, "setuid"),
        ("Password change required but no TTY available.", 1, "chage"),
        ("fish: Unsupported use of =", 127, "exec fish"),
    ],
)
async def test_each_way_that_a_login_cannot_run_commands_has_its_own_advice(
    start_sshd, ssh, said, status, advice
):
    sshd = start_sshd(login=f"echo '{said}' >&2; exit {status}")
    with pytest.raises((SudoFailed, ProbeFailed), match=advice):
        await ssh.probe(sshd.target(), 30)


async def test_a_login_script_that_starts_another_shell_is_named(start_sshd, ssh):
    with pytest.raises(ProbeFailed, match="bashrc"):
        await ssh.probe(start_sshd(login="exec dash").target(), 30)


async def test_the_wrong_mode_or_a_login_without_a_shell_is_named(start_sshd, ssh):
    with pytest.raises(Refused, match="execMode"):
        await ssh.probe(start_sshd(shim=True).target(verified=False), 30)
    plain = start_sshd()
    with pytest.raises(ProbeFailed, match="host harden"):
        await ssh.probe(plain.target(verified=True, shim_command=f"{plain.dir}/missing"), 30)
    closed = start_sshd(login="echo 'Please log in as ubuntu'; exit 0")
    with pytest.raises(ProbeFailed, match="log in as ubuntu"):
        await ssh.probe(closed.target(), 30)
    with pytest.raises(ScriptFailed, match="did not run"):
        await ssh.run(closed.target(), closed.phase("true"))


def test_garbled_output_gives_facts_or_a_probe_error():
    good = b"4\n3884000\naarch64\nactive\nunit=k3s,active,enabled\nclock=1700000000\nlogins=0\nswap=1\n"
    assert parse_facts(good, "").arch == "arm64"
    rng, outcomes = random.Random(1), set()
    for _ in range(3000):
        data = bytearray(good)
        for _ in range(rng.randrange(1, 4)):
            at = rng.randrange(len(data) + 1)
            noise = [b"", b"\n", b"=", b",", b"-", b"9" * 5000, "²٣".encode(), rng.randbytes(3)]
            data[at : at + rng.randrange(6)] = rng.choice(noise)
        try:
            facts = parse_facts(bytes(data), "")
            assert 0 < facts.cpus < 10**6 and 0 < facts.memory < 2**63
            outcomes.add("facts")
        except ProbeFailed as error:
            assert len(str(error)) < 2500
            outcomes.add("error")
    assert outcomes == {"facts", "error"}
