"""Joins a host as its owner would have, with the real kubeadm and nothing of kpssh."""

import json
import shlex

from kpssh.api.names import BOOTSTRAP_GROUP
from kpssh.lab import byhand, manifests
from kpssh.lab.cache import ARCH, KUBERNETES
from kpssh.lab.errors import wait_for
from kpssh.lab.lab import Lab
from kpssh.lab.machines.disk import KUBELET
from kpssh.lab.site import GATEWAY
from kpssh.profiles.rbac import RBAC, binding

# What the distribution's packages of kubeadm and containerd would have set up.
_PREPARE = """set -e
for program in kubelet kubeadm; do
  curl -fsS -o /usr/bin/$program {mirror}/$program
  chmod +x /usr/bin/$program
done
cat >/etc/systemd/system/kubelet.service <<'END'
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
  --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml \\
  --node-ip={address} $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=1
StartLimitInterval=0
[Install]
WantedBy=multi-user.target
END
cat >>/etc/containerd/config.toml <<'END'
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options.SystemdCgroup = true
END
systemctl -q enable kubelet containerd
systemctl start containerd
umask 077
cat >/run/discovery.conf
"""


def _cluster_manifests() -> list[manifests.Manifest]:
    """What `kubeadm init` leaves in a cluster for `kubeadm join` to read."""
    settings = {
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": f"v{KUBERNETES}",
    }
    kubelet = KUBELET | {
        "cgroupDriver": "systemd",
        "failSwapOn": False,
        "rotateCertificates": True,
        "staticPodPath": "/etc/kubernetes/manifests",
        "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
    }
    rules = [{"apiGroups": [""], "resources": ["nodes", "configmaps"], "verbs": ["get"]}]
    role = "lab:kubeadm"
    return [
        *(
            manifests.manifest("v1", "ConfigMap", name, "kube-system", data={key: json.dumps(value)})
            for name, key, value in (
                ("kubeadm-config", "ClusterConfiguration", settings),
                ("kubelet-config", "kubelet", kubelet),
            )
        ),
        manifests.manifest(f"{RBAC}/v1", "ClusterRole", role, rules=rules),
        binding(role, role, BOOTSTRAP_GROUP),
    ]


def join(lab: Lab, host: str) -> None:
    """Waits for a Ready Node of the host's name. A simulated host only pretends to run kubeadm."""
    if lab.is_real(host):
        _run_kubeadm(lab, host)
    else:
        lab.sim.join_by_hand(host)

    def is_ready() -> bool:
        nodes = (each for each in lab.items("/api/v1/nodes") if each["metadata"]["name"] == host)
        return any(not each["spec"].get("taints") for each in nodes)

    wait_for(is_ready, f"the Node of {host} to be Ready", every=0.1)


def _run_kubeadm(lab: Lab, host: str) -> None:
    lab.apply(*_cluster_manifests())
    mirror = f"http://{GATEWAY}/v{KUBERNETES}/bin/linux/{ARCH}"
    discovery = json.dumps(manifests.cluster_info(lab.site))
    lab.sh(host, _PREPARE.format(mirror=mirror, address=lab.machine(host).address), input=discovery)
    token = byhand.create_token(lab)
    try:
        flags = ["--discovery-file=/run/discovery.conf", "--ignore-preflight-errors=all"]
        lab.sh(host, f'{shlex.join(["kubeadm", "join", *flags])} --tls-bootstrap-token="$(cat)"', input=token)
    finally:
        byhand.delete_token(lab, token)
