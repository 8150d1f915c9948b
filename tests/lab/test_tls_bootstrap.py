"""The shipped tls-bootstrap scripts, run by hand on a real host."""

import json
import re

import pytest

from kpssh.lab import byhand, manifests
from kpssh.lab.cache import ARCH, KUBERNETES
from kpssh.lab.errors import wait_for
from kpssh.profiles.rbac import bootstrap_rbac

pytestmark = pytest.mark.real

HOST = "host-1"
UNITS = "systemctl is-active kubelet containerd; systemctl is-enabled kubelet containerd"
RULES = "iptables-save | grep ^-A | sort"
# A firewall rule, and what Podman adds for a container.
OWN_RULES = """set -e; iptables -N KUBE-ADMIN; iptables -A KUBE-ADMIN -p tcp --dport 9 -j DROP
    iptables -A INPUT -j KUBE-ADMIN; iptables -t nat -N CNI-0123abcd
    iptables -t nat -A CNI-0123abcd -j MASQUERADE
    iptables -t nat -A POSTROUTING -s 10.88.0.2 -m comment --comment 'name: "podman"' -j CNI-0123abcd"""


@pytest.fixture
def bare(lab, cluster):
    """The lab with an empty cluster and a fresh host, which is off before the cluster is swept."""
    lab.reset_host(HOST)
    yield lab
    lab.cut(HOST)


@pytest.fixture(scope="module", autouse=True)
def booted_afterwards(lab):
    yield
    lab.reset_host(HOST)


def node(lab, name=HOST):
    return json.loads(lab.kubectl("get", "node", name, "-ojson"))


def run_pod(lab, name, **container):
    pod = manifests.pod(name)
    pod["spec"]["containers"][0] |= container
    lab.apply(pod)
    lab.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=60s")


def failure(lab, phase, **values):
    result = byhand.run_phase(lab, HOST, phase, values)
    assert result.returncode
    return result.stderr


def test_the_node_is_exactly_as_promised_and_the_token_is_nowhere_on_the_host(bare):
    byhand.must_run(bare, HOST, "install", {"VAR_k8sMinor": ""})
    token = byhand.create_token(bare)
    name = "n" * 63
    values = {
        "NODE_NAME": name,
        "BOOTSTRAP_TOKEN": token,
        "PROVIDER_ID": "kpssh://kpssh-system/host-1",
        "NODE_LABELS": "example.com/a=b,empty=",
        "TAINTS": "karpenter.sh/unregistered:NoExecute,gpu=yes:NoSchedule",
        "ALLOCATABLE_CPU": "920",
        "ALLOCATABLE_MEMORY": "1832910849",
        "MAX_PODS": "17",
        "VAR_clusterDNS": "198.19.0.10, 198.19.0.11",
    }
    byhand.must_run(bare, HOST, "join", values)
    bare.kubectl("wait", "--for=create", f"node/{name}")
    joined = node(bare, name)
    allocatable = joined["status"]["allocatable"]
    assert [allocatable[key] for key in ("cpu", "memory", "pods")] == ["920m", "1832910849", "17"]
    assert joined["spec"]["providerID"] == values["PROVIDER_ID"]
    assert joined["metadata"]["labels"].items() >= {"example.com/a": "b", "empty": ""}.items()
    assert {"key": "gpu", "value": "yes", "effect": "NoSchedule"} in joined["spec"]["taints"]
    assert {"key": "karpenter.sh/unregistered", "effect": "NoExecute"} in joined["spec"]["taints"]
    assert {"type": "InternalIP", "address": bare.machine(HOST).address} in joined["status"]["addresses"]
    search = "grep -rlsFf - /etc /run /tmp /var/log /var/lib/kubelet /root /home"
    assert bare.ssh(HOST, search, input=token.partition(".")[2]).stdout == ""

    byhand.delete_token(bare, token)
    byhand.must_run(bare, HOST, "join", values)  # again, as after a crash


def test_leave_ends_everything_and_the_next_join_is_a_new_identity(bare):
    bare.sh(HOST, OWN_RULES)
    own_rules = bare.sh(HOST, RULES)
    byhand.join(bare, HOST, {"NODE_NAME": "first"})
    bare.start_kube_proxy(HOST)
    run_pod(bare, "left-behind", ports=[{"containerPort": 80, "hostPort": 8080}])
    wait_for(lambda: "-A KUBE-SERVICES -d" in bare.sh(HOST, RULES), "the rules of a Service")
    assert "--dport 8080" in bare.sh(HOST, RULES)
    bare.sh(HOST, "systemctl stop kube-proxy")
    for _ in range(2):
        byhand.leave(bare, HOST, "first")
    # What stays of a node leads nowhere, or only guards the host's loopback.
    harmless = re.compile(r".*(KUBE-FIREWALL|CNI-HOSTPORT-).*\n")
    assert harmless.sub("", left := bare.sh(HOST, RULES)) == own_rules and "8080" not in left
    assert bare.ssh(HOST, UNITS).stdout.split() == ["inactive", "inactive", "disabled", "disabled"]
    assert bare.ssh(HOST, "pgrep -l 'containerd|sleep|kubelet'").stdout == ""
    assert bare.ssh(HOST, "findmnt -rno TARGET | grep -E '/pods/|/run/containerd|cni-'").stdout == ""
    assert bare.ssh(HOST, "ls -d /etc/kubernetes/kpssh /sys/class/net/cni0").stdout == ""

    byhand.join(bare, HOST, {"NODE_NAME": "second"})
    byhand.join(bare, HOST, {"NODE_NAME": "third"})  # with no leave between
    subject = "openssl x509 -noout -subject -in /etc/kubernetes/kpssh/pki/kubelet-client-current.pem"
    assert bare.sh(HOST, subject).endswith("system:node:third\n")
    bare.kubectl("delete", "node", "second")
    run_pod(bare, "warm")


def test_leave_stops_and_unmounts_all_on_a_read_only_card_with_the_kubelets_files_elsewhere(bare):
    bare.sh(
        HOST,
        """set -e; disk='/srv/data disk'; mkdir "$disk"; cd /var/lib
        mount --bind kubelet "$disk"; umount kubelet; rmdir kubelet; ln -s "$disk" kubelet""",
    )
    byhand.join(bare, HOST, {"VAR_clusterDomain": "example.internal"})
    run_pod(bare, "left-behind")
    assert "svc.example.internal" in bare.sh(HOST, "cat /var/lib/containerd/*cri/sandboxes/*/resolv.conf")
    mounts = "findmnt -rno TARGET | grep /pods/"
    assert "/srv/data" in bare.sh(HOST, mounts)
    bare.sh(HOST, "mount --bind -o ro /etc/systemd /etc/systemd")
    assert "disable kubelet" in failure(bare, "leave")
    assert bare.ssh(HOST, f"pgrep -l 'containerd|sleep|kubelet'; {mounts}").stdout == ""
    bare.sh(HOST, "umount /etc/systemd")
    byhand.leave(bare, HOST, HOST)
    assert bare.ssh(HOST, UNITS).stdout.split() == ["inactive", "inactive", "disabled", "disabled"]


@pytest.mark.parametrize("spare", [-(1 << 30), 0])
def test_a_host_with_nothing_to_spare_reports_no_more_than_it_has(bare, spare):
    total = int(bare.sh(HOST, "awk '/MemTotal/ {print $2}' /proc/meminfo"))
    byhand.join(bare, HOST, {"ALLOCATABLE_CPU": "9999000", "ALLOCATABLE_MEMORY": str(total * 1024 - spare)})
    status = node(bare)["status"]
    assert status["allocatable"]["cpu"] == status["capacity"]["cpu"]
    reported = status["allocatable"]["memory"]
    assert reported == f"{total if spare == 0 else total - 100 * 1024}Ki"


def test_a_kubeadm_drop_in_does_not_win_and_debians_cni_path_is_corrected(bare):
    bare.sh(
        HOST,
        r"""cd /etc/systemd/system; mkdir kubelet.service.d
        printf '[Service]\nExecStart=/bin/false\n[Install]\nWantedBy=multi-user.target\n' >kubelet.service
        printf '[Service]\nExecStart=\nExecStart=/bin/false\n' >kubelet.service.d/10-kubeadm.conf""",
    )
    original = bare.sh(HOST, "cat /etc/containerd/config.toml")
    byhand.join(bare, HOST)
    assert '"/opt/cni/bin"' in bare.sh(HOST, "containerd config dump | grep bin_dir")
    byhand.must_run(bare, HOST, "uninstall")
    byhand.must_run(bare, HOST, "uninstall")
    assert bare.sh(HOST, "cat /etc/containerd/config.toml") == original
    assert bare.sh(HOST, "ls /etc/systemd/system/kubelet.service.d /opt/kpssh/bin | grep -v :").split() == [
        "10-kubeadm.conf"
    ]


def test_a_containerd_that_something_else_uses_is_not_disturbed(bare):
    bare.sh(
        HOST,
        """set -e; systemctl -q enable --now containerd; ctr -n moby images import /opt/pause.tar
        ctr -n moby run -d --null-io lab.local/pause:1 theirs""",
    )
    theirs = """systemctl show -p MainPID -p UnitFileState containerd; ctr -n moby tasks ls
        cat /etc/containerd/config.toml"""
    before = bare.sh(HOST, theirs)
    assert "RUNNING" in before
    byhand.join(bare, HOST)
    bare.sh(HOST, "ctr -a /run/kpssh-containerd/containerd.sock -n k8s.io images import /opt/pause.tar")
    run_pod(bare, "ours")
    byhand.leave(bare, HOST)
    assert bare.ssh(HOST, "systemctl is-active kpssh-containerd").stdout == "inactive\n"
    byhand.must_run(bare, HOST, "uninstall")
    assert bare.sh(HOST, theirs) == before


def test_a_foreign_kubelet_is_refused_and_never_stopped(bare):
    byhand.must_run(bare, HOST, "leave")
    bare.sh(HOST, "systemd-run -u kubelet sleep infinity")
    assert "did not start" in failure(bare, "install")
    byhand.must_run(bare, HOST, "leave")
    assert bare.sh(HOST, "systemctl is-active kubelet") == "active\n"


def test_leave_keeps_the_devices_that_may_carry_its_connection(bare):
    byhand.join(bare, HOST)
    address = bare.machine(HOST).address
    bare.sh(
        HOST,
        f"""set -e; for name in cilium_wg0 flannel.1 vxlan.calico; do ip link add $name type bridge; done
        ip address add {address}/32 dev vxlan.calico""",
    )
    byhand.leave(bare, HOST)
    devices = set(bare.sh(HOST, "ls /sys/class/net").split())
    assert devices & {"cilium_wg0", "flannel.1", "vxlan.calico"} == {"cilium_wg0", "vxlan.calico"}


def test_bad_input_is_named_and_a_half_run_join_can_be_left(bare):
    assert "install has not run" in failure(bare, "join")
    assert "k8sMinor" in failure(bare, "install", VAR_k8sMinor="latest")
    assert "stable-1.2.txt" in failure(bare, "install", VAR_k8sMinor="1.2")
    release = f"/srv/v{KUBERNETES}/bin/linux/{ARCH}"
    bare.sh(
        HOST,
        f"""set -e; mkdir -p {release}; cd {release}; echo good | sha256sum >kubelet.sha256; echo bad >kubelet
        busybox httpd -p 127.0.0.1:8000 -h /srv""",
    )
    corrupt = {"VAR_k8sMinor": KUBERNETES, "VAR_releaseURL": "http://127.0.0.1:8000"}
    assert "does not match its checksum" in failure(bare, "install", **corrupt)
    assert bare.sh(HOST, "ls /opt/kpssh/bin") == ""

    byhand.must_run(bare, HOST, "install")
    assert "clusterDNS" in failure(bare, "join", VAR_clusterDNS="a\nb: c")
    assert "KPSSH_NODE_LABELS" in failure(bare, "join", NODE_LABELS="a=b --v=9")
    token = byhand.create_token(bare)
    assert "did not start" in failure(bare, "join", BOOTSTRAP_TOKEN=token, TAINTS="a:Nonsense")
    byhand.must_run(bare, HOST, "leave")
    assert bare.ssh(HOST, UNITS).stdout.split() == ["inactive", "inactive", "disabled", "disabled"]

    bare.kubectl("delete", "clusterrolebinding", bootstrap_rbac()[0]["metadata"]["name"])
    try:
        assert "apply the bootstrap RBAC" in failure(bare, "join", BOOTSTRAP_TOKEN=token)
    finally:
        bare.apply(*bootstrap_rbac())
    byhand.must_run(bare, HOST, "leave")


def test_the_serving_certificate_can_come_from_the_cluster_and_the_address_can_be_a_name(bare):
    byhand.join(bare, HOST, {"VAR_serverTLSBootstrap": "true", "NODE_ADDRESS": "pi.example"})
    wait_for(lambda: "kubernetes.io/kubelet-serving" in bare.kubectl("get", "csr"), "the request")
    bare.kubectl("delete", "--raw", "/apis/certificates.k8s.io/v1/certificatesigningrequests")


def test_a_host_behind_nat_registers_an_address_of_its_own(bare):
    own = bare.machine(HOST).address
    byhand.join(bare, HOST, dict.fromkeys(("HOST_ADDRESS", "NODE_ADDRESS"), "203.0.113.7"))
    assert {"type": "InternalIP", "address": own} in node(bare)["status"]["addresses"]
