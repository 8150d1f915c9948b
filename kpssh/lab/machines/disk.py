"""A real host's disk: the shared image, overlaid with what makes it this host."""

import json
import os
import uuid
from pathlib import Path

from kpssh.lab.cache import LOGIN_UID
from kpssh.lab.pause import IMAGE

# The first five would change the kernel that the hosts share with this machine. The rest only cost time.
MASKED = (
    *("systemd-udevd.service", "systemd-sysctl.service", "systemd-modules-load.service"),
    *("systemd-binfmt.service", "systemd-pstore.service", "getty.target", "console-getty.service"),
    *("apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "fstrim.timer"),
    *("e2scrub_all.timer", "e2scrub_reap.service"),
)

# Overlay cannot stack on overlay, so these directories of /var/lib are on the plain file system.
PLAIN = ("containerd", "kpssh-containerd", "kubelet")

# Debian's own file, with the two settings that a nested host needs.
CONTAINERD = f"""\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{IMAGE}"
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
  conf_dir = "/etc/cni/net.d"
"""

PRELOAD = """\
[Service]
ExecStartPost=/bin/sh -ec 'cd /var/lib/containerd; [ -e preloaded ] || \
{ ctr -n k8s.io images import /opt/pause.tar; touch preloaded; }'
"""

# Only root may log in before that unit has run, and the lab treats a root login as "the host is up".
SSH_ORDER = "[Unit]\nAfter=systemd-user-sessions.service\n"

# Never evict for disk space: the disk is this machine's, and a collected image cannot be pulled again.
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "imageGCHighThresholdPercent": 100,
    "evictionHard": dict.fromkeys(("nodefs.available", "imagefs.available"), "1Mi"),
}


def pod_network(subnet: str) -> dict[str, object]:
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "ipMasq": True}
    ipam = {"type": "host-local", "subnet": subnet}
    host_ports = {"type": "portmap", "capabilities": {"portMappings": True}}
    return {"cniVersion": "0.4.0", "name": "lab", "plugins": [{**bridge, "ipam": ipam}, host_ports]}


def write(disk: Path, name: str, pod_subnet: str, authorized_key: str, host_keys: Path) -> None:
    files = {
        "etc/hostname": f"{name}\n",
        "etc/hosts": f"127.0.0.1 localhost {name}\n",
        "etc/resolv.conf": "",
        "etc/machine-id": f"{uuid.uuid4().hex}\n",
        "etc/sudoers.d/kpssh": "kpssh ALL=(ALL) NOPASSWD:ALL\n",
        "etc/containerd/config.toml": CONTAINERD,
        "etc/systemd/system/containerd.service.d/preload.conf": PRELOAD,
        "etc/systemd/system/ssh.service.d/order.conf": SSH_ORDER,
        "etc/cni/net.d/10-lab.conflist": json.dumps(pod_network(pod_subnet)),
        "etc/kubernetes/kubelet.conf.d/10-lab.conf": json.dumps(KUBELET),
        "root/.ssh/authorized_keys": authorized_key,
        "home/kpssh/.ssh/authorized_keys": authorized_key,
        **{f"etc/ssh/{key.name}": key.read_text() for key in host_keys.iterdir()},
    }
    upper = disk / "upper"
    for relative, content in files.items():
        (upper / relative).parent.mkdir(parents=True, exist_ok=True)
        (upper / relative).write_text(content)
    for path in (upper, *upper.rglob("*")):  # whatever the caller's umask
        path.chmod(0o755 if path.is_dir() else 0o600 if path.name.endswith("_key") else 0o644)
    for path in (upper / "home/kpssh", *(upper / "home/kpssh").rglob("*")):
        os.chown(path, LOGIN_UID, LOGIN_UID)
    for unit in MASKED:
        (upper / "etc/systemd/system" / unit).symlink_to(os.devnull)
    for directory in ("work", "root", *PLAIN):
        (disk / directory).mkdir()
