"""The shipped nodeadm-ssm profile on real hosts, against a stand-in for nodeadm, SSM and EKS."""

import sys
from pathlib import Path

import pytest
import yaml

from kpssh.api import names
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.values.quantity import amounts
from kpssh.profiles import shipped
from tests.support.api import eventually
from tests.support.sshd import write_key
from tests.support.standins import all_that_was_said, host_command, kubelet_flags, on_disk, on_fresh_hosts

pytestmark = pytest.mark.real

CODE = "Zq7+kW/activation9Code"
ACTIVATION = {"activationId": "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0", "activationCode": CODE}
OLD_SHIM = Path(__file__).parents[1] / "unit/ssh/old-shim.sh"
ANY_TAINT = [{"operator": "Exists", "effect": "NoSchedule"}]


@pytest.fixture
def eks(cluster, tmp_path):
    with on_fresh_hosts(cluster, tmp_path, "host-1", "host-2") as stand_ins:
        stand_ins.tell(activation=ACTIVATION)
        for host in ("host-1", "host-2"):
            set_swap(cluster.lab, host, "file")
        cluster.run()
        cluster.apply(shipped.manifest("nodeadm-ssm"))
        # As a Windows editor saves them.
        cluster.add_secret("activation", **{key: f"\ufeff{each}\r\n" for key, each in ACTIVATION.items()})
        variables = {"clusterName": "edge", "region": "eu-west-1", "k8sVersion": "1.33", "k8sMinor": None}
        node_class = {
            "joinProfileRef": {"name": "nodeadm-ssm"},
            "joinSecretRef": {"name": "activation"},
            "providerIDSource": "Adopt",
            "vars": {**variables, "releaseURL": stand_ins.url},
        }
        cluster.add_pool(node_class=node_class, template={"metadata": {"labels": {"old": "label"}}})
        yield stand_ins
        assert CODE not in all_that_was_said(cluster)


def set_swap(lab, host, kind):
    """The lab's hosts would report this machine's."""
    lab.sh(host, f"cd /usr/local/sbin; printf '#!/bin/sh\\necho {kind}' >swapon; chmod +x swapon")


def calls(lab, host="host-1"):
    return lab.sh(host, "cat /var/log/nodeadm-calls").splitlines()


def release(cluster, pod):
    cluster.delete(Pod, pod)
    cluster.wait_clean()


def test_a_cold_join_uses_one_activation_and_warm_joins_and_upgrades_use_none(cluster, lab, eks):
    lab.sh("host-1", """sed -i --follow-symlinks 's/^ID=.*/ID="rhel"/' /etc/os-release""")
    cluster.add_real("host-1")
    cluster.add_pod("cold", nodeSelector={names.EKS_COMPUTE_TYPE: "hybrid"})
    assert cluster.wait_running("cold") == "host-1"
    # A pod can run before the script has ended, and before the claim has its providerID.
    eventually(lambda: cluster.wait_state("host-1", "InUse").status.membership.joined_at)
    (instance,), (node,), (claim,) = eks.journal("registered"), cluster.nodes(), cluster.claims()
    provider_id = f"eks-hybrid:///eu-west-1/edge/{instance}"
    assert (node.name, node.spec.provider_id, claim.status.provider_id) == (
        instance,
        provider_id,
        provider_id,
    )
    for resource in ("cpu", "memory", "pods"):
        assert amounts(node.status.allocatable)[resource] == amounts(claim.status.allocatable)[resource]
    assert "old=label" in kubelet_flags(lab, "host-1")
    assert on_disk(lab, "host-1", CODE) == []
    release(cluster, "cold")
    assert lab.ssh("host-1", "systemctl is-enabled kubelet; pgrep -l 'kubelet|shim'").stdout == "disabled\n"
    cold = calls(lab)
    assert cold == ["install 1.33", "init --skip run", "init"]

    cluster.add_secret("activation")
    taints = [{"key": "new", "value": "taint", "effect": "NoSchedule"}]
    template = {"metadata": {"labels": {"old": None}}, "spec": {"taints": taints}}
    cluster.edit(NodePool, "lab", template=template)
    cluster.add_pod("warm", tolerations=ANY_TAINT)
    cluster.wait_running("warm")
    (node,), flags = cluster.nodes(), kubelet_flags(lab, "host-1")
    assert (node.spec.provider_id, calls(lab)) == (provider_id, cold)
    assert f"--register-with-taints={names.UNREGISTERED}:NoExecute,new=taint:NoSchedule " in flags
    assert not ("old" in node.labels or node.has_taint(names.POOL_TAINT))
    release(cluster, "warm")

    cluster.edit(SSHNodeClass, "lab", vars={"k8sVersion": "1.34"})
    cluster.add_pod("upgraded", tolerations=ANY_TAINT)
    cluster.wait_running("upgraded")
    assert [call.split(" --")[0] for call in calls(lab)[len(cold) :]] == ["upgrade 1.34"]
    assert [node.name for node in cluster.nodes()] == eks.journal("registered") == [instance]


def test_warming_makes_no_node_and_an_expired_activation_blocks_only_cold_hosts(cluster, lab, eks):
    cluster.add_real("host-1")
    cluster.edit(SSHNodeClass, "lab", vars={"nodeadmSkip": "cni-validation"})
    cluster.wait_available()
    runtime_settings = lab.sh("host-1", "cat /etc/containerd/config.toml")
    set_swap(lab, "host-1", "partition")
    assert "swapoff" in host_command(lab, "warm", "--all").stderr and eks.journal("registered") == []
    set_swap(lab, "host-1", "file")
    cluster.wait_available()
    assert host_command(lab, "warm", "--all").stdout == "host-1: installed nodeadm-ssm@1\n"
    assert calls(lab)[-1] == "init --skip run,cni-validation"
    (instance,) = eks.journal("registered")
    assert lab.sh("host-1", "systemctl show -p ExecMainStartTimestampMonotonic --value kubelet") == "0\n"
    assert cluster.nodes() == []

    eks.tell(activation=ACTIVATION, expired=True)
    cluster.add_real("host-2")
    cluster.wait_available()
    failed = host_command(lab, "warm", "host-2")
    assert failed.returncode == 1
    assert "ActivationExpired" in failed.stderr
    assert CODE not in failed.stderr
    cluster.wait_available()

    # The cold host fails first, so that the warm one shows that the class was not held back.
    cluster.annotate(SSHHost, "host-1", {names.MAINTENANCE: "test"})
    cluster.add_pod()
    assert cluster.wait_event("JoinFailed", "host-2", saying="ActivationExpired")
    cluster.annotate(SSHHost, "host-1", {names.MAINTENANCE: None})
    assert cluster.wait_running() == "host-1"
    assert eks.journal("registered") == [instance]
    assert "serves NodeClaim" in host_command(lab, "uninstall", "host-1").stderr

    release(cluster, "pod")
    assert host_command(lab, "uninstall", "host-1").stdout == "host-1: uninstalled nodeadm-ssm\n"
    assert eks.journal("deregistered") == [instance]
    assert lab.sh("host-1", "cat /etc/containerd/config.toml") == runtime_settings
    assert cluster.wait_state("host-1", "Available").status.installed_profile is None


def test_a_join_that_fails_halfway_leaves_no_node_and_does_not_look_warm(cluster, lab, eks):
    lab.sh("host-1", "touch /etc/nodeadm-fails-late")
    cluster.add_real("host-1")
    cluster.add_pod()
    assert cluster.wait_event("JoinFailed", "host-1", saying="told to fail")
    cluster.wait_clean()
    assert lab.ssh("host-1", "systemctl is-enabled kubelet").stdout == "disabled\n"

    lab.sh("host-1", "rm /etc/nodeadm-fails-late")
    cluster.patch(SSHHost, "host-1", {"spec": {"nodeLabels": {"edited": "to-lift-the-back-off"}}})
    cluster.wait_running()
    eventually(lambda: calls(lab)[-2:] == ["init", "init"])
    assert len(eks.journal("registered")) == 1


def test_behind_an_older_shim_the_node_is_adopted_without_a_boot_id(cluster, lab, eks, tmp_path):
    cluster.add_secret("activation", **ACTIVATION)  # Verified mode carries no newline
    signer = write_key(tmp_path / "signer").export_public_key().decode().strip()
    sign = [sys.executable, "-m", "kpssh", "profile", "sign", "nodeadm-ssm", "--key", tmp_path / "signer"]
    cluster.apply(yaml.safe_load(lab.run(sign, check=True).stdout))
    facts = r"%s\n%s\n' $(uname -m) $(systemctl is-active kubelet)"
    shim = OLD_SHIM.read_text().replace(r"aarch64\nactive\n'", facts)
    lab.sh("host-1", f"echo 'kpssh {signer}' >allowed_signers; cat >shim; chmod +x shim", input=shim)
    spec = {"user": "root", "execMode": "Verified", "trustedSigners": [signer], "shimCommand": "/root/shim"}
    cluster.add_real("host-1", spec=spec)

    cluster.add_pod()
    assert cluster.wait_running() == "host-1"
    status = cluster.host("host-1").status
    assert status.membership.boot_id is None
    assert status.provider_id.endswith(eks.journal("registered")[0])
    release(cluster, "pod")
    assert lab.ssh("host-1", "systemctl is-enabled kubelet").stdout == "disabled\n"
    assert "kpssh shim" in host_command(lab, "uninstall", "host-1").stderr
    cluster.wait_state("host-1", "Available")
