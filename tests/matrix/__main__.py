"""`make matrix`, or `python -m tests.matrix [ROW...]`: a host's whole life, on each system."""

import argparse
import os
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml

from kpssh.api.pod import Pod
from kpssh.lab import Lab, cache
from kpssh.lab.errors import call
from kpssh.lab.site import GATEWAY
from kpssh.profiles import shipped
from tests.matrix import qemu, systems
from tests.support.api import eventually
from tests.support.cluster import Cluster, container
from tests.support.commands import Commands
from tests.support.power import Rack
from tests.support.sshd import write_key

HOST, PROFILE = "host-1", "sbc"  # it runs all of tls-bootstrap, and its own checks too
MIRROR = f"http://{GATEWAY}:8000"
TOOLS = """for program in sudo cat grep; do $program --version 2>&1 | head -n 1; done; ssh -V 2>&1
    systemctl --version | head -n 1; uname -r; stat -fc 'cgroups: %T' /sys/fs/cgroup"""
LEFTOVERS = "systemctl is-enabled kubelet; pgrep -l 'kubelet|containerd'; grep /pods/ /proc/mounts"


@dataclass(frozen=True)
class Row:
    image: Callable[[], Path] = lambda: cache.image(print)
    kubelet: str = cache.KUBERNETES
    verified: bool = False
    fetches_containerd: bool = False
    emulated: bool = False


ROWS = {
    **{f"kubelet-{version[:4]}": Row(kubelet=version) for version in systems.KUBELETS},
    "containerd-2": Row(fetches_containerd=True),
    "busybox": Row(systems.busybox, verified=True),
    "debian-13": Row(systems.debian_13, verified=True),
    "sid": Row(systems.sid, verified=True),
    "qemu": Row(systems.with_kernel, emulated=True),
}


def harden(cluster, signer):
    """Follows the guide. Returns the host's spec."""
    lab, kpssh = cluster.lab, Commands(cluster.lab)
    write_key(signer)
    cluster.apply(yaml.safe_load(kpssh.run("profile", "sign", PROFILE, "--key", signer).stdout))
    keys = ("--login-key", lab.site.ssh_key.with_suffix(".pub"), "--signer", f"{signer}.pub")
    lab.sh(HOST, "sh", input=kpssh.run("host", "harden", *keys).stdout)
    eventually(lambda: lab.ssh(HOST, "true", user="kpssh").returncode == 4)
    return {"execMode": "Verified", "trustedSigners": [Path(f"{signer}.pub").read_text().strip()]}


def is_quiet(lab):
    """Whether three probes go by with no new line from sudo."""
    count = "journalctl -q -t sudo -t sudo-rs | wc -l"
    before, after = map(int, lab.sh(HOST, f"{count}; sleep 3; {count}").split())
    return 0 < before == after


def lifecycle(cluster, row, mirror):
    """Returns what the host ran."""
    lab, machine, patience = cluster.lab, cluster.lab.machine(HOST), 1200 if row.emulated else 120
    machine.format(row.image())
    disk = qemu.emulate(machine, row.image()) if row.emulated else None
    machine.boot()
    eventually(lambda: machine.keeper.check() or lab.ssh(HOST, "true").returncode == 0, patience, 1)
    tools = lab.sh(HOST, TOOLS).splitlines()

    (mirror / f"v{row.kubelet}").unlink(missing_ok=True)
    (mirror / f"v{row.kubelet}").symlink_to(systems.kubelet_release(row.kubelet) / f"v{row.kubelet}")
    variables = {"k8sMinor": row.kubelet, "releaseURL": MIRROR}
    if row.fetches_containerd:
        (mirror / "containerd").symlink_to(systems.containerd_release())
        variables |= {"containerdVersion": systems.CONTAINERD, "containerdURL": f"{MIRROR}/containerd"}
    cluster.apply(shipped.manifest(PROFILE))
    cluster.add_pool(node_class={"joinProfileRef": {"name": PROFILE}, "vars": variables})
    rack = Rack(cluster)
    spec = harden(cluster, cluster.logs / "signer") if row.verified else {}
    cluster.add_real(HOST, spec=spec | {"power": rack.switch.plug(HOST) | {"haltGrace": "5s"}})
    rack.run(**({"PROBE_TIMEOUT": "60s"} if row.emulated else {"PROBE_INTERVAL": "1s"}))

    cluster.add_pod(**container("echo hello"))
    if row.fetches_containerd:  # nothing can be pulled
        load = "ctr -a /run/kpssh-containerd/containerd.sock -n k8s.io images import /opt/pause.tar"
        eventually(lambda: lab.ssh(HOST, f"test -S {load.split()[2]} && {load}").returncode == 0, patience, 1)
    cluster.wait_running(timeout=patience)
    eventually(lambda: lab.kubectl("logs", "pod") == "hello\n")
    (node,) = lab.items("/api/v1/nodes")
    info = node["status"]["nodeInfo"]
    assert info["kubeletVersion"].startswith(f"v{row.kubelet}"), info
    assert not row.fetches_containerd or "://2." in info["containerRuntimeVersion"], info

    cluster.delete(Pod, "pod")
    cluster.wait_clean(patience)
    assert (left := lab.ssh(HOST, LEFTOVERS).stdout) == "disabled\n", left
    if not row.emulated:
        eventually(lambda: is_quiet(lab), 30)
    rack.ask("sleep", HOST)
    rack.wait("Off", HOST, timeout=patience)
    assert rack.moves(HOST) == ["off"] and cluster.tracebacks() == [] and cluster.events("JoinFailed") == []
    if disk:
        call("e2fsck", "-fn", disk)
        assert "needs_recovery" not in call("dumpe2fs", "-h", disk)
    return [info["osImage"], info["kubeletVersion"], info["containerRuntimeVersion"], *tools]


def run_row(lab, name, directory):
    (logs := directory / name).mkdir()
    cluster, began = Cluster(lab, logs, forked=True), time.monotonic()
    try:
        ran = lifecycle(cluster, ROWS[name], directory / "mirror")
        print(f"{name}: passed in {time.monotonic() - began:.0f} s: {'; '.join(ran)}", flush=True)
        return True
    except Exception:
        print(f"{name}: FAILED\n{traceback.format_exc()}{cluster.report()}", flush=True)
        return False
    finally:
        lab.reset_host(HOST)
        cluster.reset()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; by default all")
    rows = parser.parse_args().rows or list(ROWS)
    if unknown := set(rows) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)}")
    if os.geteuid():
        sys.exit("The matrix needs root, for real hosts.")
    directory = Path(tempfile.mkdtemp(prefix="kpssh-"))
    (directory / "mirror").mkdir()
    lab = Lab.up(directory / "lab", hosts=1, controllers=False, fleet=False)
    serve = ["-m", "http.server", "--bind", GATEWAY, "--directory", directory / "mirror", "8000"]
    try:
        with (directory / "mirror.log").open("w") as log:
            lab.popen([sys.executable, *serve], stdout=log, stderr=log)
        failed = [name for name in rows if not run_row(lab, name, directory)]
    finally:
        lab.down()
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. The logs are in {directory}")
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
