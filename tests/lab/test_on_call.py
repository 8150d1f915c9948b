"""`kpssh pause`, `resume` and `doctor --bundle`, with the mistakes that people make."""

import base64
import json
import zipfile

from kpssh.api import names
from kpssh.api.core import Lease
from kpssh.api.host import SSHHost
from kpssh.api.pause import LEASE
from kpssh.api.pod import Pod
from kpssh.lab import manifests
from tests.support.cluster import container
from tests.support.commands import Commands


def test_a_pause_is_shown_everywhere_and_ends_by_command_or_by_itself(cluster, lab):
    kpssh = Commands(lab)
    cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    for words, said in (
        (("pause", "-n", "default"), "has no hosts, so nothing was changed"),
        (("resume", "-n", "default"), "has no hosts, so nothing was changed"),
        (("pause", "--for", "soon"), "--for: "),
        (("pause", "--for", "0s"), "more than 0s"),
        (("pause", "--reason", "two\nlines"), "one line"),
    ):
        assert said in kpssh(*words, status=1)
    assert "was not paused" in kpssh("resume")

    user = json.loads(lab.kubectl("auth", "whoami", "-o", "json"))["status"]["userInfo"]["username"]
    assert f"paused by {user} (new switch)" in kpssh("pause", "--all", "--reason", "new switch")
    cluster.add_pod()
    cluster.wait_event("FailedScheduling", "pod")
    assert "pause --all" in kpssh("why", "pod/pod") and cluster.claims() == []
    assert "replaces an earlier pause" in kpssh("pause", "--reason", "new switch")
    cluster.wait_running()
    cluster.delete(Pod, "pod")
    pause = kpssh.json("status")["pause"]
    assert pause.pop("since") and pause == {
        "actor": user,
        "reason": "new switch",
        "until": None,
        "all": False,
    }
    for words in (("status",), ("why", f"host/{host}"), ("doctor",)):
        assert f"paused by {user}" in kpssh(*words)
    assert not cluster.claims()[0].deleting

    kpssh("pause", "--for", "2s")
    cluster.wait_clean()
    assert kpssh.json("status")["pause"] is None and "was not paused" in kpssh("resume")
    assert cluster.get(Lease, LEASE) is None


def test_a_bundle_has_the_fleet_and_no_secret_wherever_that_was_put(cluster, lab, tmp_path):
    planted = {
        name: f"planted-{name}-4711" for name in ("key", "var", "script", "note", "env", "url", "option")
    }
    cluster.run()
    cluster.add_secret("join", password=f"\ufeff{planted['key']}\r\n")
    cluster.add_pool(node_class={"vars": {"token": planted["var"], "k8sMinor": "1.34"}})
    scripts = {"join": f"echo {planted['script']}", "leave": "true"}
    device = {"driver": "webhook", "address": f"http://127.0.0.1:9/hook/{planted['url']}"}
    cluster.apply(
        manifests.manifest(names.API_VERSION, "SSHJoinProfile", "own", spec={"scripts": scripts}),
        manifests.manifest(names.API_VERSION, "PowerDevice", "relay", names.DEFAULT_NAMESPACE, spec=device),
    )
    options = {"spec": {"options": {"password": planted["option"]}}}
    lab.kubectl(
        "patch", "powerdevice/relay", "-n", names.DEFAULT_NAMESPACE, "--type=merge", "-p", json.dumps(options)
    )
    # The script prints what it has found on the host, so the provider does not know to hide it.
    encoded = base64.b64encode(planted["key"].encode()).decode()
    (host,) = cluster.add_simulated(
        fail={"install": f"bad login: {planted['key']} {encoded} {planted['var']}"}
    )
    cluster.annotate(SSHHost, host, {"example.com/bmc-password": planted["note"]})
    spec = container("true", env=[{"name": "KEY", "value": planted["env"]}])
    cluster.add_pod(annotations={"kubectl.kubernetes.io/last-applied-configuration": planted["env"]}, **spec)
    assert cluster.wait_event("JoinFailed", saying=planted["key"])

    kpssh, path = Commands(lab), tmp_path / "bundle.zip"
    assert "It lacks logs" in kpssh("doctor", "--bundle", path, status=1)
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    whole = "".join(files.values())
    key_line = lab.site.ssh_key.read_text().splitlines()[2]
    assert [each for each in (*planted.values(), encoded, key_line) if each in whole] == []
    assert "bad login: [redacted]" in files["events.json"] and "bad login" in files["doctor.json"]
    assert json.loads(files["versions.json"])["apiServer"].startswith("v1.")
    assert json.loads(files["objects/sshnodeclasses.json"])[0]["spec"]["vars"]["k8sMinor"] == "1.34"
    assert json.loads(files["objects/secrets.json"])["join"] == ["password"]
    assert host in files["objects/sshhosts.json"] and '"containers"' in files["objects/pods.json"]

    assert "exists already" in kpssh("doctor", "--bundle", path, status=1)
    assert "cannot write" in kpssh("doctor", "--bundle", tmp_path / "no/such.zip", status=1)
