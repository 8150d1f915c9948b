"""From bare hosts to a sleeping pool with no YAML, and asking that pool what it is doing."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, suppress

import asyncssh
import pytest
import yaml

from kpssh.api import names
from kpssh.api.core import Node, Secret
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from kpssh.lab import manifests, switch_agent
from kpssh.lab.switch import Switch
from kpssh.ssh.keys import new_private_key
from tests.support.api import eventually
from tests.support.cluster import CORE, merged
from tests.support.commands import Commands, login, own_ssh
from tests.support.sshd import write_key


@pytest.fixture
def kpssh(lab):
    return Commands(lab)


def has_learned_a_mac(switch):
    with switch.state() as state:
        following = switch_agent._read(switch, state, switch_agent.FORWARDING, following=True)
    return following.startswith(switch_agent.FORWARDING)


def test_boards_go_from_a_list_to_a_pool_that_sleeps_and_explains_itself(cluster, lab, kpssh, request):
    boards = cluster.sim.add(["one", "two"], cpus=4, arch="arm64")
    switch = Switch(lab)
    switch.install()
    request.addfinalizer(switch.stop)
    for board in boards:
        switch.plug(board["name"])
    with switch.state() as state:
        address, community = state["address"], state["community"]

    assert "nodepool/default created" in kpssh("init", "--no-taint")
    device = ("device", "add", "poe", "--driver", "snmp", "--address", address, "--protect", "7-8")
    keyboard, terminal = os.openpty()
    with kpssh.start(*device, stdin=terminal, stderr=subprocess.PIPE, start_new_session=True) as asking:
        try:
            assert asking.stderr.read(13) == "The community"
            asking.send_signal(signal.SIGINT)
            assert asking.wait(10) == 130
        finally:
            os.close(keyboard)
            os.close(terminal)
    said = kpssh(*device, "--read", 1, "-o", "yaml", input=f"{community}\n")
    assert "outlet 1 is on" in said and community not in said
    assert cluster.get(Secret, "poe-credentials").value("community") == community.encode()
    assert cluster.get(PowerDevice, "poe").spec.protected_outlets == ("7", "8")
    printed = yaml.safe_load(kpssh.run(*device[:-2], "--dry-run", "-o", "yaml").stdout)
    assert printed["spec"]["protectedOutlets"] == ["7", "8"]

    one, two = map(login, boards)
    said = kpssh("host", "add", one, two, "--device", "poe", "--outlet", "2,1", status=1)
    assert "is on outlet 1.1, not on outlet 1.2" in said
    switch.serve_table(False)
    assert "no forwarding table; give --outlet" in kpssh("host", "add", one, "--device", "poe", status=1)
    switch.serve_table(True)
    found = kpssh.run("host", "add", two, one, "--device", "poe", "--dry-run", "-o", "yaml")
    assert [each["spec"]["power"]["outlet"] for each in yaml.safe_load_all(found.stdout)] == ["1.2", "1.1"]
    assert cluster.hosts() == [] and has_learned_a_mac(switch)

    rows = [f"one;{one};;1", f"two;{two};poe;"]
    power = ("--device", "poe", "--idle-after", "1s", "--idle-watts", "2.5")
    said = kpssh(
        "host", "import", "-", *power, input="\r\n".join(["\ufeffMy rack", "Name;IP;Device;Outlet", *rows])
    )
    assert "one: poe shows that" in said and "two: found on outlet 1.2 of poe" in said
    for board in boards:
        assert f"{board['name']}: 4 CPU, 2.1Gi, arm64, host key {board['fingerprint']}" in said
        assert cluster.host(board["name"]).status.host_key_fingerprint == board["fingerprint"]
        cluster.patch(SSHHost, board["name"], {"spec": {"power": {"haltGrace": "1s"}}})
    change = ("host", "add", "one", "two", "--policy")
    assert "needs a window" in kpssh(*change, "Scheduled", status=1)
    assert "cannot end a suspend" in kpssh("host", "add", "one", "--sleep", "suspend", status=1)
    printed, _ = yaml.safe_load_all(kpssh.run(*change, "OnDemand", "-o", "yaml").stdout)
    assert list(printed) == ["apiVersion", "kind", "metadata", "spec"]
    assert SSHHost.model_validate(printed).spec == cluster.host("one").spec
    cluster.patch(PowerDevice, "poe", {"spec": {"stagger": "0s", "minOffTime": "1s", "pollInterval": "1s"}})

    cluster.run((*CORE, "power"))
    eventually(lambda: all(h.status.power and h.status.power.proved_outlet for h in cluster.hosts()), 90)
    eventually(lambda: all(host.status.power.state == "Off" for host in cluster.hosts()), 90)
    assert not has_learned_a_mac(switch)
    view = kpssh.json("status")
    assert (view["phases"], view["savings"]["watts"], view["savings"]["cpus"]) == ({"Asleep": 2}, 5, 8)
    assert view["warnings"] == []

    cluster.add_pod("huge", cpu="64")
    cluster.add_pod("web", cpu="3", tolerations=None, annotations={names.DO_NOT_DISRUPT: "true"})
    host = cluster.wait_running("web")
    answer = kpssh.json("why", "pod/huge", "-n", "default")
    assert [(each["name"], each["reason"]) for each in answer["hosts"]] == [
        ("one", "lacks cpu"),
        ("two", "lacks cpu"),
    ]
    assert answer["warnings"] == []
    eventually(lambda: cluster.claims()[0].status.holds("Initialized"))
    assert names.DO_NOT_DISRUPT in kpssh("why", f"host/{host}")

    with kpssh.start("host", "rm", host, "--timeout", "60s", stderr=subprocess.PIPE) as removal:
        assert any("pod default/web cannot be evicted" in line for line in removal.stderr)
        assert cluster.get(Pod, "web").ready
        cluster.annotate(Pod, "web", {names.DO_NOT_DISRUPT: None})
        assert removal.communicate(timeout=60)[0] == f"sshhost/{host} deleted\n"
    assert cluster.phases(host)[-1] == "leave"
    assert cluster.host(host) is None
    assert host not in [node.annotations.get(names.HOST) for node in cluster.nodes()]


def test_a_bad_import_writes_nothing_and_a_good_one_can_be_repeated(cluster, kpssh):
    good, other = cluster.sim.add(["good", "other"])
    (no_sudo,) = cluster.sim.add(["no-sudo"], sudo_password=True)
    (no_key,) = cluster.sim.add(["no-key"], rejects_key=True)

    said = kpssh("host", "import", "-", input="\n".join(map(login, (good, no_sudo, no_key))), status=1)
    assert "line 2" in said and "NOPASSWD" in said and "line 3" in said and "--copy-key" in said
    stranger = "SHA256:" + "A" * 43
    wrong = kpssh("host", "add", login(good), "--fingerprint", stranger, status=1)
    assert f"is {good['fingerprint']}, not {stranger}" in wrong
    (manifest,) = yaml.safe_load_all(kpssh.run("host", "add", login(good), "--dry-run", "-o", "yaml").stdout)
    assert cluster.hosts() == []

    cluster.apply(manifest | {"metadata": {**manifest["metadata"], "name": "kept"}})
    said = kpssh("host", "add", login(good), login(other), "--class", "pi", "--label", "rack=1")
    assert "sshhost/kept configured" in said and said.count("created") == 1
    assert [(host.host_class, host.spec.node_labels) for host in cluster.hosts()] == [
        ("pi", {"rack": "1"})
    ] * 2
    assert "configured" in kpssh("host", "add", login(good), "--fingerprint", stranger)
    assert cluster.host("kept").status.host_key_fingerprint == stranger
    assert "registered already, as kept" in kpssh("host", "add", login(good), "--name", "twin", status=1)
    assert "did you mean the host kept?" in kpssh("host", "add", "ke-pt", status=1)
    assert "no valid PowerDevice" in kpssh(
        "host", "add", login(good), "--device", "x", "--outlet", 1, status=1
    )
    assert "give both --device" in kpssh("host", "add", "kept", "--policy", "OnDemand", status=1)
    asking = {"_KPSSH_COMPLETE": "complete_bash", "COMP_CWORD": "3"}
    for command in ("rm", "wake", "warm"):
        assert kpssh(env=asking | {"COMP_WORDS": f"kpssh host {command} k"}) == "kept\n"
    assert kpssh("host", "rm", "kept", "--dry-run") == "sshhost/kept deleted (dry run)\n"
    assert len(cluster.hosts()) == 2


def test_init_changes_only_what_it_is_told_to_and_prints_no_key(cluster, lab, kpssh, tmp_path):
    printed = kpssh.run("init", "--dry-run", "-o", "yaml").stdout
    assert "BEGIN OPENSSH" not in printed and "Secret" not in {
        each["kind"] for each in yaml.safe_load_all(printed)
    }
    assert cluster.list(NodePool) == []
    cluster.apply(
        *(each for each in yaml.safe_load_all(printed) if each["kind"].startswith(("SSH", "NodePool")))
    )
    cluster.patch(NodePool, "default", {"spec": {"disruption": {"consolidateAfter": "1h"}}})

    assert "did you mean k8sMinor?" in kpssh("init", "--var", "k8sminor=1.33", status=1)
    said = kpssh("init", "--var", "clusterDNS=10.0.0.10")
    assert "sshnodeclass/default configured" in said and "created" not in said
    assert lab.site.ssh_key.with_suffix(".pub").read_text().split()[1] in said
    assert cluster.get(SSHNodeClass, "default").spec.vars == {"clusterDNS": "10.0.0.10"}
    assert cluster.get(NodePool, "default").spec.disruption.consolidate_after == "1h"
    *_, node_class, pool = yaml.safe_load_all(
        kpssh.run("init", "--var", "a=b", "--dry-run", "-o", "yaml").stdout
    )
    assert node_class["spec"]["vars"] == {"clusterDNS": "10.0.0.10", "a": "b"}
    assert pool["spec"]["disruption"]["consolidateAfter"] == "1h" and "uid" not in pool["metadata"]

    assert "needs --var clusterName=VALUE" in kpssh("init", "--profile", "nodeadm-ssm", status=1)
    on_ssm = {"joinProfileRef": {"name": "nodeadm-ssm"}, "joinSecretRef": {"name": "ssm-activation"}}
    cluster.patch(SSHNodeClass, "default", {"spec": on_ssm})
    kpssh("init", "--profile", "tls-bootstrap")
    assert cluster.get(SSHNodeClass, "default").spec.join_secret_ref is None

    (tmp_path / "key").write_bytes(new_private_key().replace(b"\n", b"\r\n").rstrip())
    assert "holds another key" in kpssh("init", "--key", tmp_path / "key", status=1)
    (tmp_path / "key").write_bytes(cluster.get(Secret, "pool-ssh-key").value("privateKey"))
    authority = write_key(tmp_path / "ca")
    for serial in (1, 2):
        issued = authority.generate_user_certificate(
            asyncssh.read_private_key(tmp_path / "key"), "pool", serial=serial
        )
        issued.write_certificate(tmp_path / "key-cert.pub")
        kpssh("init", "--key", tmp_path / "key")
        assert cluster.get(Secret, "pool-ssh-key").value("certificate") == issued.export_certificate()


def test_init_reads_the_clusters_dns_and_knows_a_distribution_that_it_cannot_join(cluster, kpssh):
    node = manifests.manifest("v1", "Node", "snap")
    cluster.apply(merged(node, {"metadata": {"labels": {"microk8s.io/cluster": "true"}}}))
    assert "this is MicroK8s" in kpssh("init", status=1) and cluster.list(SSHNodeClass) == []
    kpssh("init", "--name", "before", "--profile", "sbc")
    cluster.delete(Node, "snap")

    service = manifests.manifest("v1", "Service", "coredns", "kube-system", spec={"ports": [{"port": 53}]})
    corefile = ".:53 {\n  kubernetes example.internal in-addr.arpa {\n  }\n}\n"
    settings = manifests.manifest("v1", "ConfigMap", "coredns", "kube-system", data={"Corefile": corefile})
    services = "/api/v1/namespaces/kube-system/services"
    made = cluster.request(
        "POST", services, merged(service, {"metadata": {"labels": {"k8s-app": "kube-dns"}}})
    )
    cluster.apply(settings)
    try:
        kpssh("init")
        expected = {"clusterDNS": made["spec"]["clusterIP"], "clusterDomain": "example.internal"}
        assert cluster.get(SSHNodeClass, "default").spec.vars == expected
        said = kpssh("doctor", status=1)
        assert (
            "--name before --var clusterDomain=example.internal" in said
            and "--name default --var" not in said
        )
    finally:
        cluster.request("DELETE", f"{services}/coredns")
        cluster.request("DELETE", "/api/v1/namespaces/kube-system/configmaps/coredns")


def test_a_host_that_is_gone_for_good_is_removed_only_by_force(cluster, kpssh):
    cluster.run()
    cluster.add_pool(after="Never")
    (name,) = cluster.add_simulated()
    with kpssh.start("status", "-w", "-o", "json") as watch, ExitStack() as stack:
        stack.callback(watch.kill)
        cluster.add_pod()
        assert any(json.loads(line)["phases"] == {"Joined": 1} for line in watch.stdout)
        watch.send_signal(signal.SIGINT)
        assert watch.wait(20) == 130
    cluster.delete(Pod, "pod", force=True)
    cluster.sim.set(name, rejects_key=True)
    cluster.sim.reboot(name)

    kpssh("host", "rm", name, "--timeout", "0s")
    eventually(lambda: not cluster.host(name).status.claim_ref, 60)
    assert "use --force" in kpssh("host", "rm", name, "--timeout", "1s", status=1)
    assert f"sshhost/{name} deleted" in kpssh("host", "rm", name, "--force")


@pytest.mark.real
def test_the_users_own_ssh_installs_the_pool_key(cluster, lab, kpssh, tmp_path):
    cluster.add_secret("fresh", privateKey=new_private_key().decode())
    path = own_ssh(lab, tmp_path)
    before = lab.sh("host-1", "cat ~kpssh/.ssh/authorized_keys")
    try:
        target = f"kpssh@{lab.machine('host-1').address}"
        said = kpssh("host", "add", target, "--secret", "fresh", "--name", "host-1", "--copy-key", env=path)
        assert "Copying" in said and "sshhost/host-1 created" in said
        assert lab.sh("host-1", "cat ~kpssh/.ssh/authorized_keys").startswith(before)
    finally:
        lab.sh("host-1", "cat >~kpssh/.ssh/authorized_keys", input=before)


@pytest.mark.real
def test_a_fresh_board_gets_passwordless_sudo_for_one_password(cluster, lab, kpssh, tmp_path):
    hosts, password = ("host-1", "host-2"), "it's $(a) secret"
    env = own_ssh(lab, tmp_path)

    def add(answer):
        keyboard, terminal = os.openpty()
        words = ("host", "add", *(f"kpssh@{lab.machine(host).address}" for host in hosts))
        with kpssh.start(*words, stdin=terminal, stderr=terminal, env=env, start_new_session=True) as command:
            os.close(terminal)
            shown = b""
            with suppress(OSError):  # the terminal closes when the command ends
                while True:
                    if (shown := shown + os.read(keyboard, 4096)).endswith(b"change nothing: "):
                        os.write(keyboard, f"{answer}\n".encode())
        os.close(keyboard)
        assert shown.count(b"change nothing: ") == 1 and b"secret" not in shown
        return command.returncode, shown.decode()

    try:
        for host in hosts:
            lab.sh(host, "chpasswd; sed -i s/NOPASSWD:// /etc/sudoers.d/kpssh", input=f"kpssh:{password}\n")
        for answer, words in (("", "NOPASSWD"), ("wrong", "check the password")):
            status, shown = add(answer)
            assert status == 1 and words in shown and cluster.hosts() == []
        assert add(password)[0] == 0 and len(cluster.hosts()) == 2
    finally:
        for host in hosts:
            lab.reset_host(host)
