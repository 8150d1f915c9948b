"""The shipped k3s-agent profile on a real host, against a stand-in for k3s."""

import pytest

from kpssh.api import names
from kpssh.api.core import ConfigMap
from kpssh.api.karpenter import NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.values.quantity import amounts
from kpssh.profiles import shipped
from tests.support.standins import (
    K3S_VERSION,
    all_that_was_said,
    host_command,
    kubelet_flags,
    on_disk,
    on_fresh_hosts,
)

pytestmark = pytest.mark.real

HOST = "host-1"
# The pods' own `sleep`, and not the one that times the end of a phase, which lasts a second longer.
LEFTOVERS = """systemctl is-enabled k3s-agent; pgrep -l 'containerd|kubelet'; pgrep -lfx 'sleep 2147483647'
    findmnt -rno TARGET | grep -E '/pods/|k3s|cni-'; ls -A /etc/rancher/k3s/config.yaml.d"""


@pytest.fixture
def k3s(cluster, lab, tmp_path):
    with on_fresh_hosts(cluster, tmp_path, HOST) as stand_ins:
        cluster.delete(ConfigMap, "cluster-info", "kube-public")  # k3s publishes none
        cluster.run()
        cluster.apply(shipped.manifest("k3s-agent"))
        node_class = {
            "joinProfileRef": {"name": "k3s-agent"},
            "cluster": {"endpoint": lab.site.endpoint},
            "vars": {"k3sVersion": K3S_VERSION, "releaseURL": stand_ins.url, "k8sMinor": None},
        }
        cluster.add_pool(node_class=node_class)
        cluster.add_real(HOST)
        yield stand_ins


def test_it_joins_with_either_token_and_leaves_nothing_running(cluster, lab, k3s):
    lab.sh(HOST, "mkdir -p /etc/rancher/k3s; echo data-dir: /srv/k3s >/etc/rancher/k3s/config.yaml")
    lab.sh(HOST, "ip address add fd00::11/64 dev eth0 nodad")
    k3s.tell(dual_stack=True)
    cluster.add_pod("cold")
    assert cluster.wait_running("cold") == HOST
    (node,), (claim,) = cluster.nodes(), cluster.claims()
    assert k3s.journal("bootstrap-token") == [node.name] == [claim.name]
    assert node.labels[names.INSTANCE_TYPE] == claim.labels[names.INSTANCE_TYPE]
    assert node.spec.provider_id == cluster.host(HOST).static_provider_id
    for resource in ("cpu", "memory", "pods"):
        assert amounts(node.status.allocatable)[resource] == amounts(claim.status.allocatable)[resource]
    password = lab.sh(HOST, "cat /etc/rancher/node/password")
    cluster.delete(Pod, "cold")
    cluster.wait_clean()
    assert lab.ssh(HOST, LEFTOVERS).stdout == "disabled\n"

    token = 'it\'s "$(reboot)" & \\more: #'
    k3s.tell(agent_token=token)
    cluster.add_secret("k3s", token=f"\ufeff{token}\r\n")
    cluster.edit(SSHNodeClass, "lab", joinSecretRef={"name": "k3s"})
    taints = [{"key": "new", "effect": "NoSchedule"}]
    cluster.edit(NodePool, "lab", template={"spec": {"taints": taints}})
    cluster.add_pod("warm", tolerations=[{"key": "new", "operator": "Exists"}])
    cluster.wait_running("warm")
    assert k3s.journal("agent-token") == [cluster.nodes()[0].name]
    assert f"--register-with-taints={names.UNREGISTERED}:NoExecute,new:NoSchedule " in kubelet_flags(
        lab, HOST
    )
    assert lab.sh(HOST, "cat /etc/rancher/node/password") == password
    cluster.delete(Pod, "warm")
    cluster.wait_clean()
    assert on_disk(lab, HOST, "$(reboot)") == []
    assert "$(reboot)" not in all_that_was_said(cluster)
    phases = [line["phase"] for process in cluster.processes for line in process.logged("ran a phase")]
    assert phases == ["install", "join", "leave", "join", "leave"]

    assert host_command(lab, "uninstall", HOST).returncode == 0
    assert (
        lab.ssh(HOST, "ls -d /usr/local/bin/k3s /etc/systemd/system/k3s-agent.service /srv/k3s/*").stdout
        == ""
    )


def test_a_corrupt_download_and_a_k3s_server_are_refused_and_can_be_left(cluster, lab, k3s):
    k3s.k3s.write_text("#!/bin/sh\n")
    cluster.add_pod()
    assert cluster.wait_event("JoinFailed", HOST, saying="does not match its checksum")
    cluster.delete(Pod, "pod")
    cluster.wait_clean()
    assert lab.sh(HOST, "ls -A /usr/local/bin") == ""

    lab.sh(HOST, "mkdir -p /var/lib/rancher/k3s/server/tls")
    assert "is a k3s server" in host_command(lab, "warm", HOST).stderr
