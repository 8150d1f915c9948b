"""What the probe takes for a person's work, with the real shim behind a real sshd."""

import fcntl
import os
from pathlib import Path

import pytest

from kpssh.ssh import Work
from kpssh.ssh.work import MOST, read_work
from tests.support.sshd import write_program
from tests.unit.ssh.test_probe import put, systemd

PTS_3 = 136 * 256 + 3


async def holders(host, ssh):
    return [work.holder for work in (await ssh.probe(host.target(), 30)).work]


def session(host, number, **fields):
    fields = {"USER": "ann", "STATE": "active", "CLASS": "user", "SERVICE": "sshd", **fields}
    put(host.root / f"run/systemd/sessions/{number}", "".join(f"{k}={v}\n" for k, v in fields.items()))


def process(host, pid, name, parent=1, tty=0, command=None, contained=False):
    directory = host.root / f"proc/{pid}"
    put(directory / "stat", f"{pid} ({name}) S {parent} {pid} {pid} {tty}{' 0' * 20}\n")
    put(directory / "cmdline", "".join(f"{word}\0" for word in (command or name).split()))
    (directory / "root").symlink_to(host.dir if contained else host.root)


async def test_logins_are_named_once_and_greeters_and_our_own_are_not(host, ssh):
    session(host, 1, TTY="pts/0")
    session(host, 2, USER="kpssh")
    session(host, 3, TTY="pts/1", STATE="closing")
    session(host, "c4", USER="gdm", CLASS="greeter", SEAT="seat0", TTY="tty1")
    session(host, 5, USER="bob", STATE="online", SEAT="seat0", TTY="tty2", SERVICE="login")
    put(host.root / "run/utmp", "")
    lines = ["ann pts/0", "gdm tty1", "kpssh sshd", "eve pts/7"]
    write_program(host.bin / "who", "\n".join(f"echo '{line} Jan 1 10:00 . 77 (::1)'" for line in lines))
    assert await holders(host, ssh) == [
        "ann is logged in on pts/0",
        "bob is logged in on tty2",
        "eve is logged in on pts/7",
    ]


@pytest.mark.parametrize("use", [None, "typed", "job"])
@pytest.mark.parametrize("command", ["/bin/login -f", "login -- ann"])
async def test_an_autologin_on_the_console_counts_only_once_it_is_used(host, ssh, command, use):
    session(host, 1, TTY="tty1", SERVICE="login", LEADER=50)
    process(host, 50, "login", command=command)
    process(host, 51, "bash", parent=50)
    if "-f" not in command:
        write_program(host.bin / "systemctl", "echo 'ExecStart={ argv[]=agetty --autologin ann tty1 }'")
    terminal = put(host.root / "dev/tty1", "")
    if use == "typed":
        os.utime(terminal, (terminal.stat().st_ctime + 3600, 0))
    if use == "job":
        process(host, 52, "rsync", parent=51)
    assert await holders(host, ssh) == (["ann is logged in on tty1"] if use else [])


async def test_an_autologin_desktop_counts_while_someone_may_be_using_it(host, ssh):
    session(host, 1, SEAT="seat0", VTNR=7, SERVICE="lightdm-autologin")
    put(host.root / "run/utmp", "")
    write_program(
        host.bin / "who", "echo 'ann tty7 Jan 1 old 7 (:0)'; echo 'ann pts/1 Jan 1 . 8 (tmux(8).%0)'"
    )
    assert await holders(host, ssh) == []
    put(host.root / "proc/bus/input/devices", "H: Handlers=mouse0 event3\n")
    write_program(host.bin / "loginctl", "echo IdleHint=no")
    assert await holders(host, ssh) == ["ann is logged in on seat0"]
    write_program(host.bin / "loginctl", "echo IdleHint=yes")
    assert await holders(host, ssh) == []
    put(host.root / "proc/net/tcp", "1: 0100007F:170C 0100007F:9000 01 0:0\n")
    assert await holders(host, ssh) == ["ann is logged in on seat0"]


async def test_jobs_count_and_idle_shells_daemons_pods_and_kpssh_do_not(host, ssh):
    process(host, 10, "tmux: server")
    process(host, 11, "bash", parent=10, tty=PTS_3)
    process(host, 20, "sshd")
    process(host, 21, "sudo", parent=20, command="sudo -n bash -s")
    process(host, 22, "sh", parent=20, command="sh -c /opt/kpssh/kpssh-shim")
    process(host, 23, "bash", parent=21)
    process(host, 24, "apt-get", parent=23)
    put(host.root / "run/kpssh/phase/pid", "23\n")
    process(host, 30, "apt-get", contained=True)
    process(host, 31, "packagekitd")
    process(host, 32, "unattended-upgr")
    assert await holders(host, ssh) == []

    process(host, 12, "my (odd) job", parent=11, tty=PTS_3)
    process(host, 25, "rsync", parent=20)
    process(host, 33, "pacman")
    user = host.root.owner()
    assert await holders(host, ssh) == [
        "the package manager pacman is running",
        f"{user} runs my (odd) job on pts/3",
        f"{user} runs rsync over SSH",
    ]


async def test_a_daemon_counts_while_it_holds_the_package_lock(host, ssh):
    process(host, os.getpid(), "unattended-upgr")
    with Path.open(put(host.root / "var/lib/dpkg/lock-frontend", ""), "w") as lock:
        assert await holders(host, ssh) == []
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert await holders(host, ssh) == ["the package manager unattended-upgr is running"]


async def test_only_locks_that_block_a_shutdown_count_and_no_answer_is_not_no_lock(host, ssh):
    systemd(host, [("systemd-logind", "active", "static", 9)])
    locks = [
        r'"shutdown" "kubelet" "Kubelet needs time" "delay" 0 5',
        r'"sleep:idle" "player" "a film" "block" 1000 6',
        r'"shutdown:sleep" "borg" "caf\303\251 \"x\"\n\033[2J" "block" 0 7',
        r'"shutdown" "APT" "" "block-weak" 0 8',
    ]
    put(host.dir / "reply", f"a(ssssuu) 4 {' '.join(locks)}\n")
    write_program(host.bin / "busctl", "cat ~/reply")
    assert await holders(host, ssh) == ["APT inhibits shutdown", 'borg inhibits shutdown (café "x" [2J)']
    put(host.dir / "reply", "a(ssssuu) 0\n")
    facts = await ssh.probe(host.target(), 30)
    assert (facts.work, facts.kubelets) == ((), ())
    for program in ("exit 1", """echo 'a(ssssuu) 2 "sleep" "a" "b" "block" 0 1 "shut'"""):
        write_program(host.bin / "busctl", program)
        (work,) = (await ssh.probe(host.target(), 30)).work
        assert work.kind == "Inhibited" and "does not say" in work.holder


async def test_a_search_that_fails_does_not_read_as_no_work(host, ssh):
    write_program(host.bin / "awk", "exit 2")
    assert await holders(host, ssh) == ["the probe cannot tell whether anyone is using the host"]


def test_an_older_shims_count_is_a_login():
    assert read_work([("logins", "2")]) == (Work("LoggedIn", "someone is logged in"),)
    assert read_work([("logins", "0")]) == ()


def test_the_hosts_text_is_bounded():
    work = read_work([("job", f"pts/{number} {'u' * 999} \x1b{'n' * 999}") for number in range(100)])
    assert len(work) == MOST
    assert all(len(each.holder) < 200 and each.holder.isprintable() for each in work)


@pytest.mark.parametrize(
    ("phase", "ended"), [("maintain", False), ("maintain", True), ("install", False), ("join", False)]
)
async def test_a_running_update_counts_as_work(host, ssh, phase, ended):
    process(host, 50, "bash")
    process(host, 51, "dpkg", parent=50)
    work = put(host.root / "run/kpssh/phase/pid", "50\n").parent
    os.mkfifo(work / phase)
    if ended:
        put(work / "status", "0\n")
    running = f"kpssh is running `{phase}` on it" in await holders(host, ssh)
    assert running == (phase != "join" and not ended)
