"""`host exec`, `wake --for` and `key rotate`, on a sleeping, an idle and a busy host together."""

import json
import subprocess

import pytest

from kpssh.api import names
from kpssh.api.core import Secret
from kpssh.api.host import SSHHost
from kpssh.api.pod import Pod
from kpssh.console.setup import public_key, public_key_of
from kpssh.ssh.keys import new_private_key
from tests.support.api import eventually
from tests.support.commands import Commands
from tests.support.power import Rack

pytestmark = pytest.mark.real

HOSTS = BUSY, IDLE, SLEEPER = "host-1", "host-2", "host-3"
KEYS = "/home/kpssh/.ssh/authorized_keys"


@pytest.fixture
def rack(cluster):
    rack = Rack(cluster)
    cluster.add_pool()
    rack.add_real(BUSY)
    rack.run()
    cluster.add_pod()
    cluster.wait_running(timeout=120)
    rack.add_real(IDLE, SLEEPER)
    yield rack
    rack.switch.stop()


def test_a_command_runs_everywhere_and_keeps_its_host_on_when_its_terminal_dies(cluster, lab, rack):
    kpssh = Commands(lab)
    cluster.patch(SSHHost, SLEEPER, {"spec": {"nodeLabels": {"rack": "2"}}})
    rack.put_to_sleep(SLEEPER, policy="OnDemand", idleAfter="1s")
    for words, said in (
        (("exec", BUSY, "uptime"), "give the command after `--`"),
        (("exec", "--", "uptime"), "name some hosts"),
        (("exec", BUSY, "host3", "--", "uptime"), f"did you mean {SLEEPER}"),
        (("exec", IDLE, "--", "uptime -p"), "use: -- sh -c"),
        (("wake", "-l", "rack=3"), "no SSHHost with rack=3"),
        (("wake", "--all", "--for", "soon"), "--for: "),
        (("release", "--all"), "applies to none"),
        (("sleep", "--all", "--force"), "would cut the power of"),
        (("rm", "-l", "rack"), f"would drain and remove {SLEEPER}; add --yes"),
    ):
        assert said in kpssh("host", *words, status=1, input="")

    script = f'id -un; [ "$(uname -n)" != {IDLE} ] || {{ echo no space >&2; exit 3; }}'
    ran = kpssh.run(
        "host", "exec", "--all", "--parallel", "2", "-o", "json", "--", "sh", "-c", script, status=1
    )
    found = [(each["name"], each["exitStatus"], each["stdout"]) for each in json.loads(ran.stdout)["hosts"]]
    assert found == [(BUSY, 0, "root\n"), (IDLE, 3, "root\n"), (SLEEPER, 0, "root\n")]
    assert f"error: {IDLE}: exit status 3: no space" in ran.stderr and cluster.get(Pod, "pod").ready

    script = "echo begun; until [ -e /run/go ]; do sleep 0.2; done"
    with kpssh.start("host", "exec", "-l", "rack=2", "--", "sh", "-c", script) as command:
        assert command.stdout.readline() == f"{SLEEPER}: begun\n"
        command.kill()
    (key,) = (key for key in cluster.host(SLEEPER).annotations if key.startswith(names.HOLD))
    cluster.annotate(SSHHost, SLEEPER, {key: '{"request": "wake", "lasts": "1s"}'})
    cluster.wait_event("HoldLapsed", SLEEPER)
    eventually(lambda: "a command of `kpssh host exec` is running" in rack.power(SLEEPER).message)
    lab.sh(SLEEPER, "touch /run/go")
    rack.wait("Off", SLEEPER, timeout=120)

    kpssh("host", "wake", "--all", "--for", "2s", "--timeout", "0s")
    eventually(lambda: not any(host.holds.requests for host in cluster.hosts()))
    assert "yanked" not in rack.moves(SLEEPER) and rack.moves(BUSY) == rack.moves(IDLE) == []


def test_a_rotation_that_is_killed_at_each_step_or_misses_a_host_locks_nobody_out(cluster, lab, rack):
    def secret():
        return cluster.get(Secret, "rotating", names.DEFAULT_NAMESPACE)

    kpssh, old = Commands(lab), new_private_key()
    before, old_line = lab.sh(BUSY, f"cat {KEYS}"), public_key(old, None, "")
    made = (
        "-n",
        names.DEFAULT_NAMESPACE,
        "create",
        "secret",
        "generic",
        "rotating",
        "--from-file=privateKey=/dev/stdin",
    )
    lab.kubectl(*made, input=old.decode())
    for host in HOSTS:
        lab.sh(host, f"cat >>{KEYS}", input=f"\n{old_line}\n")
        cluster.patch(SSHHost, host, {"spec": {"sshKeySecretRef": {"name": "rotating"}}})
    lab.sh(IDLE, f"cat >>{KEYS}", input=old_line.replace(" kpssh", " me@laptop\n"))
    rack.ask("sleep", SLEEPER)
    rack.wait("Off", SLEEPER)
    rotate = ("key", "rotate", "--secret", "rotating", "--parallel", "1")

    for last in ("The new key is", f"{BUSY}: it accepts", "has the new key", f"{BUSY}: it no longer"):
        with kpssh.start(*rotate, stderr=subprocess.DEVNULL) as command:
            # The run before may have got past this step in the moment before it was killed.
            next((line for line in command.stdout if last in line), None)
            command.kill()
        kpssh("host", "exec", BUSY, IDLE, "--", "true")
    said = kpssh(*rotate, status=1)
    assert f"unfinished on {IDLE}, {SLEEPER}." in said and "give --old-key remove" in said

    rack.ask(None, SLEEPER)
    assert f"{SLEEPER}: 1\n" in kpssh("host", "exec", SLEEPER, "--", "grep", "-c", "kpssh$", KEYS)
    cluster.patch(Secret, "rotating", {"metadata": {"annotations": {"meta.helm.sh/release-name": "kpssh"}}})
    assert "remove previousPrivateKey from the Secret's source" in kpssh(*rotate, "--old-key", "remove")
    cluster.patch(Secret, "rotating", {"metadata": {"annotations": None}})
    assert "replaced on 3 hosts" in kpssh(*rotate) and list(secret().data) == ["privateKey"]
    for host in HOSTS:
        assert lab.sh(host, f"cat {KEYS}").split() == [*before.split(), *public_key_of(secret()).split()]
        lab.sh(host, f"cat >{KEYS}", input=before)
    assert cluster.get(Pod, "pod").ready

    key = secret().value("privateKey").decode()
    cluster.add_secret("rotating", privateKey=key)
    assert "is managed by" in kpssh(*rotate, status=1) and list(secret().data) == ["privateKey"]
    cluster.add_secret("rotating", privateKey=key, previousPrivateKey=key)
    assert "are the same key" in kpssh(*rotate, status=1)
    cluster.add_secret("copy", privateKey=key)
    cluster.add_secret("rotating", privateKey=new_private_key().decode(), previousPrivateKey=key)
    jump = {"address": "127.0.0.1", "sshKeySecretRef": {"name": "copy"}}
    cluster.add_simulated(spec={"jump": jump})
    assert "Secret copy has the same key" in kpssh(*rotate, status=1)
