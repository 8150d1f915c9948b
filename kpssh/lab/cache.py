"""What is slow to make and shared by every lab: the binaries, the release mirror and the host image.

Each entry is named for what went into it, so a change of version makes a new entry.
"""

import fcntl
import hashlib
import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

from kpssh.lab.errors import LabError, call
from kpssh.lab.pause import write_pause_image

KUBERNETES = "1.34.3"
MINOR = KUBERNETES.rpartition(".")[0]
ARCH = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
BINARIES = (
    f"kubernetes-server=={KUBERNETES}",
    f"kubernetes-client=={KUBERNETES}",
    "etcd==3.4.16",
    "kubernetes-helm==4.2.0",
)
MIRRORED = ("kubelet", "kube-proxy", "kubectl", "kubeadm")
NET_SNMP = ("net-snmp==5.9.5.2",)
SUITE = "bookworm"
PACKAGES = (
    "busybox-static,ca-certificates,containerd,containernetworking-plugins,curl,dbus,iproute2,iptables,"
    "openssh-client,openssh-server,openssl,procps,runc,sudo,systemd,systemd-sysv,util-linux"
)
LOGIN_UID = 1000
PREPARE = f"""
useradd --create-home --uid {LOGIN_UID} --shell /bin/bash kpssh
systemctl disable containerd
rm /etc/ssh/ssh_host_*
"""

Say = Callable[[str], None]


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kpssh"


def entry(kind: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """Builds an entry once, however many labs ask at the same time. A half-built one is built again."""
    path = root() / f"{kind}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"
    if (path / "complete").exists():
        return path
    root().mkdir(parents=True, exist_ok=True, mode=0o700)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (path / "complete").exists():
            if path.exists():
                call("rm", "-rf", "--one-file-system", path)
            path.mkdir(mode=0o700)
            build(path)
            (path / "complete").touch()
    return path


def binaries(say: Say) -> Path:
    """The directory that holds etcd, the Kubernetes programs and helm."""

    def build(path: Path) -> None:
        say(f"Fetching Kubernetes {KUBERNETES}, etcd and helm from conda-forge into {path} (once)")
        install(path, BINARIES)

    return entry("binaries", BINARIES, build) / "env/bin"


def snmpd(say: Say) -> Path:
    """The path of this machine's snmpd, or else of one from conda-forge."""

    def build(path: Path) -> None:
        say(f"Fetching net-snmp from conda-forge into {path} (once)")
        install(path, NET_SNMP)

    own = shutil.which("snmpd") or shutil.which("snmpd", path="/usr/sbin")
    return Path(own) if own else entry("net-snmp", NET_SNMP, build) / "env/sbin/snmpd"


def install(path: Path, packages: tuple[str, ...]) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        thread.submit(asyncio.run, fetch(path, packages)).result()


async def fetch(path: Path, packages: tuple[str, ...]) -> None:
    try:
        import rattler
    except ImportError:
        raise LabError("the lab needs py-rattler: run `make setup`, or `pip install '.[lab]'`") from None
    try:
        records = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, path / "env", cache_dir=path / "packages", show_progress=False)
    except Exception as error:  # rattler's errors share no base
        raise LabError(f"could not fetch {', '.join(packages)} from conda-forge: {error}") from error
    shutil.rmtree(path / "packages")


def mirror(bin_dir: Path) -> Path:
    """A directory laid out like the Kubernetes release site."""

    def build(path: Path) -> None:
        release = path / f"v{KUBERNETES}/bin/linux/{ARCH}"
        release.mkdir(parents=True)
        (path / f"stable-{MINOR}.txt").write_text(f"v{KUBERNETES}")
        for name in MIRRORED:
            (release / name).symlink_to(bin_dir / name)
            with (release / name).open("rb") as binary:
                (release / f"{name}.sha256").write_text(hashlib.file_digest(binary, "sha256").hexdigest())

    return entry("mirror", (str(bin_dir), MIRRORED), build)


def image(
    say: Say, suite: str = SUITE, more_packages: str = "", prepare: str = "", options: tuple[str, ...] = ()
) -> Path:
    """A real host's root file system: Debian with containerd, and no kubelet. `options` go to mmdebstrap."""
    packages, script = f"{PACKAGES},{more_packages}".rstrip(","), PREPARE + prepare

    def build(path: Path) -> None:
        if not shutil.which("mmdebstrap"):
            raise LabError("real hosts need mmdebstrap: run `make setup`, or use --simulated")
        say(f"Building the host image, Debian {suite}, in {path} (once; a minute or two)")
        rootfs = path / "rootfs"
        # Its own mount namespace: an interrupted build must not leave /dev mounted in the cache.
        flags = ("--variant=apt", f"--include={packages}", "--dpkgopt=force-unsafe-io", *options)
        call("unshare", "--mount", "mmdebstrap", *flags, suite, rootfs)
        call("chroot", rootfs, "/bin/sh", "-ec", f"PATH=/usr/sbin:/usr/bin:/sbin:/bin{script}")
        applets = call(rootfs / "bin/busybox", "--list").split()
        write_pause_image(rootfs / "opt/pause.tar", (rootfs / "bin/busybox").read_bytes(), applets, ARCH)

    return entry("image", (suite, packages, script, *options), build) / "rootfs"
