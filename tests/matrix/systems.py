"""The systems and releases that the matrix runs on. Each is built once, into the lab's cache."""

import hashlib
import tarfile

from kpssh.lab import cache

KUBELETS = ("1.31.4", "1.32.3", "1.33.4", cache.KUBERNETES)
CONTAINERD = "2.1.9"
# Ubuntu has had both of these since 25.10.
SUDO_RS = """
ln -sf "$(command -v sudo-rs)" /usr/local/bin/sudo
ln -sf "$(command -v visudo-rs)" /usr/local/sbin/visudo
"""
UUTILS = "ln -sf /usr/lib/cargo/bin/coreutils/* /usr/local/bin/"
# The scripts ask for the real iproute2 and procps, and the kubelet for the real mount.
BUSYBOX = """
real='ip|sysctl|mount|modprobe|halt|poweroff|reboot|init|login|su|dpkg.*'
for name in $(busybox --list | grep -vxE "$real"); do
  ln -s /bin/busybox "/usr/local/bin/$name"
done
"""
# systemd 258 dropped cgroup v1, which the hosts share with this machine.
OLDER_SYSTEMD = (
    '--setup-hook=sed -n "s/ sid / trixie /p" "$1/etc/apt/sources.list" >"$1/etc/apt/sources.list.d/13.list"',
    '--setup-hook=printf "Package: src:systemd\\nPin: release n=trixie\\nPin-Priority: 1001\\n" '
    '>"$1/etc/apt/preferences.d/systemd"',
)
# sid's lists lapse in a week, so those of a snapshot mirror always have. Their signatures are still checked.
SNAPSHOT = '--aptopt=Acquire::Check-Valid-Until "false"'


def debian_13():
    return cache.image(print, "trixie", "sudo-rs", SUDO_RS)


def sid():
    return cache.image(
        print, "sid", "passwd,sudo-rs,rust-coreutils", SUDO_RS + UUTILS, (*OLDER_SYSTEMD, SNAPSHOT)
    )


def busybox():
    return cache.image(print, prepare=BUSYBOX)


def with_kernel():
    return cache.image(print, "trixie", f"linux-image-cloud-{cache.ARCH},udev,kmod")


def _publish(path, suffix):
    with path.open("rb") as file:
        path.with_name(path.name + suffix).write_text(
            f"{hashlib.file_digest(file, 'sha256').hexdigest()}  x\n"
        )


def kubelet_release(version):
    """A directory laid out like the Kubernetes release site."""

    def build(path):
        cache.install(path, (f"kubernetes-node=={version}",))
        (release := path / f"v{version}/bin/linux/{cache.ARCH}").mkdir(parents=True)
        (release / "kubelet").symlink_to(path / "env/bin/kubelet")
        _publish(release / "kubelet", ".sha256")

    return cache.entry("kubelet", version, build)


def containerd_release():
    """sid's containerd, packed as containerd's own releases are."""

    def build(path):
        (release := path / f"v{CONTAINERD}").mkdir()
        archive = release / f"containerd-static-{CONTAINERD}-linux-{cache.ARCH}.tar.gz"
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            for name in ("containerd", "containerd-shim-runc-v2", "ctr"):
                tar.add(sid() / "usr/bin" / name, f"bin/{name}")
        _publish(archive, ".sha256sum")

    return cache.entry("containerd", str(sid()), build)
