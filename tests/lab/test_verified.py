"""Verified execution on a real host whose login `kpssh host harden` has locked."""

import base64

import asyncssh
import pytest
import yaml

from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.lab import manifests
from tests.support.api import eventually
from tests.support.commands import Commands
from tests.support.power import QUICK, Rack
from tests.support.sshd import write_key
from tests.support.standins import host_command

pytestmark = pytest.mark.real

HOST = "host-1"


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    path = tmp_path_factory.mktemp("signer") / "key"
    write_key(path)
    return path


@pytest.fixture(scope="module")
def harden(lab, signer):
    def run(*options):
        keys = ("--login-key", lab.site.ssh_key.with_suffix(".pub"), "--signer", f"{signer}.pub")
        return lab.ssh(HOST, "sh", input=host_command(lab, "harden", *keys, *options).stdout)

    return run


@pytest.fixture(scope="module")
def locked(lab, harden, signer):
    """The spec of the locked host."""
    lab.reset_host(HOST)
    for _ in range(2):
        result = harden()
        assert (result.returncode, result.stderr) == (0, "")
    eventually(lambda: lab.ssh(HOST, "true", user="kpssh").returncode == 4)
    yield {"execMode": "Verified", "trustedSigners": [signer.with_suffix(".pub").read_text().strip()]}
    lab.reset_host(HOST)


@pytest.fixture
def rack(cluster):
    rack = Rack(cluster)
    yield rack
    rack.switch.stop()


def signed(lab, key, *options):
    return yaml.safe_load(
        Commands(lab).run("profile", "sign", manifests.PROFILE, "--key", key, *options).stdout
    )


def sign(script, key):
    return asyncssh.create_sshsig(str(key), script.encode(), namespace="kpssh").decode()


def envelope(phase, script, signature, params=""):
    fields = {"params": params, "sig": signature, "script": script}
    lines = "".join(
        f"{name}-b64: {base64.b64encode(text.encode()).decode()}\n" for name, text in fields.items()
    )
    return f"kpssh-envelope: 1\nphase: {phase}\n{lines}"


def send(lab, *parts):
    """Straight to the shim, as someone would who has the login key and skips the controller's checks."""
    return lab.ssh(HOST, "shim", user="kpssh", input=envelope(*parts)).returncode


def test_a_signed_profile_joins_and_leaves_beside_a_raw_host_and_powers_off(
    cluster, lab, locked, signer, rack
):
    rack.run()
    cluster.add_pool()
    cluster.apply(signed(lab, signer, "--expires", "1d"))
    cluster.add_real(HOST, spec=locked)
    cluster.add_real("host-2")
    for pod in "ab":
        cluster.add_pod(pod, cpu="600m")
    assert {cluster.wait_running(pod) for pod in "ab"} == {HOST, "host-2"}
    for pod in "ab":
        cluster.delete(Pod, pod)
    cluster.wait_clean()
    assert lab.ssh(HOST, "systemctl is-enabled kubelet").stdout == "disabled\n"

    rack.set(HOST, **rack.switch.plug(HOST) | QUICK)
    rack.ask("sleep", HOST)
    rack.wait("Off", HOST)
    assert rack.moves(HOST) == ["off"]


def test_the_host_runs_nothing_else_and_stays_healthy(cluster, lab, locked, signer, tmp_path):
    cluster.start("probe", "--probe-interval=1s")
    cluster.add_real(HOST, spec=locked)
    before = cluster.wait_state(HOST, "Available").status
    stranger = tmp_path / "stranger"
    write_key(stranger)
    lab.sh(HOST, "echo 'touch /tmp/ran' >/tmp/hook")
    script = "# kpssh-phase: join\ntouch /tmp/ran\n"
    expired = f"# kpssh-expires: 2020-01-01T00:00:00Z\n{script}"

    assert {
        "edited": send(lab, "join", f"{script}\n", sign(script, signer)),
        "unknown signer": send(lab, "join", script, sign(script, stranger)),
        "expired": send(lab, "join", expired, sign(expired, signer)),
        "wrong phase": send(lab, "leave", script, sign(script, signer)),
        "BASH_ENV": send(lab, "join", script, sign(script, signer), "BASH_ENV=/tmp/hook\n"),
        "shell": lab.ssh(HOST, "touch /tmp/ran", user="kpssh").returncode,
    } == {"edited": 2, "unknown signer": 2, "expired": 2, "wrong phase": 2, "BASH_ENV": 3, "shell": 4}
    assert lab.ssh(HOST, "runuser -u kpssh -- sudo -n touch /tmp/ran").returncode == 1
    assert lab.ssh(HOST, "ls /tmp/ran").stdout == ""

    assert send(lab, "join", script, sign(script, signer)) == 0
    assert lab.sh(HOST, "stat -c %U /tmp/ran") == "root\n"
    probes = cluster.processes[0].metric("kpssh_host_probe_duration_seconds_count", outcome="success")
    eventually(lambda: cluster.processes[0].metric("kpssh_host_probe_duration_seconds_count") > probes)
    after = cluster.host(HOST).status
    assert (after.state, after.conditions) == ("Available", before.conditions)


def test_the_controller_names_a_bad_signature_and_the_pod_goes_to_another_host(cluster, lab, locked, signer):
    cluster.run()
    cluster.add_pool()
    profile = signed(lab, signer)
    profile["spec"]["scripts"]["join"] += "touch /tmp/edited\n"
    cluster.apply(profile)
    cluster.add_real(HOST, spec=locked)
    cluster.add_pod()
    assert cluster.wait_event("CreateFailed", HOST, saying="join script was edited")
    assert cluster.wait_state(HOST, "Available").status.epoch == 0

    (raw,) = cluster.add_simulated()
    assert cluster.wait_running() == raw
    assert lab.ssh(HOST, "ls /tmp/edited").stdout == ""


def test_whoever_edits_the_class_or_holds_the_key_cannot_choose_the_kubelet(cluster, lab, locked, signer):
    cluster.add_pool()
    cluster.add_real(HOST, spec=locked)
    assert "does not pin KPSSH_CLUSTER_ENDPOINT" in cluster.kpssh("doctor")
    cluster.apply(profile := signed(lab, signer))
    assert " pin " not in cluster.kpssh("doctor")

    elsewhere = "http://127.0.0.1:1"
    cluster.patch(SSHNodeClass, "lab", {"spec": {"vars": {"releaseURL": elsewhere}}})
    for command in (("doctor",), ("host", "warm", HOST)):
        assert "was signed for another KPSSH_VAR_releaseURL" in cluster.kpssh(*command)
    script, signature = (profile["spec"][part]["install"] for part in ("scripts", "signatures"))
    ours = (
        f"KPSSH_CLUSTER_ENDPOINT={lab.site.endpoint}\nKPSSH_CLUSTER_CA_B64={manifests.ca_bundle(lab.site)}\n"
    )
    sent = envelope("install", script, signature, f"{ours}KPSSH_VAR_releaseURL={elsewhere}\n")
    assert "pinned to another KPSSH_VAR_releaseURL" in lab.ssh(HOST, "shim", user="kpssh", input=sent).stderr


def test_harden_changes_nothing_where_its_lock_would_not_hold(lab, locked, harden):
    state = "grep -r . /etc/ssh/sshd_config* /etc/sudoers.d /etc/kpssh /etc/passwd"
    rival = "/etc/ssh/sshd_config.d/00-0.conf"
    lab.sh(HOST, f"printf 'Match User other\\nForceCommand /bin/sh\\n' >{rival}; useradd -G sudo boss")
    before = lab.sh(HOST, state)
    assert "outranks" in harden("--user", "other").stderr
    assert "is an administrator" in harden("--user", "boss").stderr
    assert "others than root can write to /tmp" in harden("--shim-path", "/tmp/shim").stderr
    assert lab.sh(HOST, state) == before

    lab.sh(HOST, f"rm {rival}; sed -i /^Include/d /etc/ssh/sshd_config")
    assert harden("--user", "other").returncode == 0
    eventually(lambda: lab.ssh(HOST, "true", user="other").returncode == 4)
