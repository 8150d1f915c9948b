"""A maintenance window and an upgrade of the kubelet, on real hosts with the real apt."""

import subprocess
import sys

import pytest

from kpssh.api import names
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.lab import cache
from kpssh.lab.site import GATEWAY
from tests.matrix.systems import kubelet_release
from tests.support.api import eventually
from tests.support.commands import Commands
from tests.support.power import Rack
from tests.support.processes import FAULTS

pytestmark = pytest.mark.real

HOSTS = BUSY, IDLE, SLEEPER = "host-1", "host-2", "host-3"
OLDER = "1.33.4"
# A repository with a newer version of four packages. The user has pinned one, and it must still stay.
REPOSITORY = r"""
mkdir /srv/repo && cd /srv/repo
build() {
  mkdir -p "$1/DEBIAN"
  printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: x\nDescription: x\n' "$@" \
    >"$1/DEBIAN/control"
  dpkg-deb -b "$1" "$1.deb" >/dev/null
}
for name in tool kubeadm; do build $name 1 && dpkg -i $name.deb; done
printf '#!/bin/sh\n[ ! -e /srv/full ] || { echo No space left; exit 1; }\ntouch /run/reboot-required\n' \
  >tool/DEBIAN/postinst
chmod 755 tool/DEBIAN/postinst
for name in tool kubeadm containerd runc; do
  build $name 99
  cat $name/DEBIAN/control
  printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' $name.deb $(stat -c %s $name.deb) \
    "$(sha256sum $name.deb)"
done >Packages
printf 'Package: kubeadm\nPin: version 99\nPin-Priority: 1001\n' >/etc/apt/preferences.d/kubeadm
echo 'deb [trusted=yes] file:/srv/repo ./' >/etc/apt/sources.list
"""
VERSIONS = "dpkg-query -W containerd kubeadm runc tool; apt-mark showhold"
BOOT = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture
def rack(cluster, lab):
    rack = Rack(cluster)
    yield rack
    rack.switch.stop()
    for process in cluster.processes:
        process.kill()
    for host in HOSTS:
        lab.reset_host(host)


@pytest.fixture
def mirror(lab, tmp_path):
    """The URL of a release site with the lab's own kubelet, and an older one."""
    (tmp_path / f"v{OLDER}").symlink_to(kubelet_release(OLDER) / f"v{OLDER}")
    (tmp_path / f"v{cache.KUBERNETES}").symlink_to(
        cache.mirror(cache.binaries(print)) / f"v{cache.KUBERNETES}"
    )
    serve = [sys.executable, "-m", "http.server", "--bind", GATEWAY, "--directory", tmp_path, "8000"]
    with lab.popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        yield f"http://{GATEWAY}:8000"
        server.kill()


def test_a_window_updates_every_host_though_kpssh_is_killed_at_each_step(cluster, lab, rack, tmp_path):
    kpssh = Commands(lab)
    for host in HOSTS:
        lab.sh(host, "sh -e", input=REPOSITORY)
    cluster.add_pool()
    rack.add_real(BUSY)
    processes = rack.run()
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1, 120)
    rack.add_real(IDLE, SLEEPER)
    before = {host: (lab.sh(host, VERSIONS), lab.sh(host, BOOT)) for host in HOSTS}
    rack.put_to_sleep(SLEEPER, policy="OnDemand")

    lab.sh(IDLE, "touch /srv/full")
    said = kpssh("host", "maintain", "--all", "--yes", status=1)
    assert f"error: {IDLE}: maintain on" in said and "No space left" in said
    assert f"error: {BUSY}: it is due, and waits: the round has stopped at host {IDLE}" in said
    assert f"kpssh host maintain {IDLE}" in cluster.kpssh("doctor") and rack.moves(SLEEPER) == ["off"]
    lab.sh(IDLE, "rm /srv/full")

    for process in processes.values():
        process.stop()
    (record := tmp_path / "steps").touch()
    only = {"ONLY_STEPS": "maint|reboot|eviction|DELETE nodeclaims"}
    cluster.start("crash", str(record), "power", **FAULTS | {"env": FAULTS.get("env", {}) | only})
    window = {"schedule": "* * * * *", "duration": "1h", "parallel": 2}
    cluster.patch(SSHNodeClass, "lab", {"spec": {"maintenance": window}})
    eventually(
        lambda: all(h.status.maintenance and h.status.maintenance.last_time for h in cluster.hosts()),
        400,
        0.5,
    )
    cluster.wait_replicas("web", 1, 120)
    rack.set(SLEEPER, idleAfter="1s")
    rack.wait("Off", SLEEPER, timeout=120)
    assert "yanked" not in rack.moves(SLEEPER) and rack.moves(BUSY) == rack.moves(IDLE) == []
    for step in ("before", "during", "after"):
        assert f"{step} maintain" in record.read_text() and f"{step} reboot" in record.read_text()
    assert kpssh("status").count("s ago") + kpssh("status").count("m ago") >= 3
    assert "last at" in kpssh("why", f"host/{SLEEPER}")
    for host in (BUSY, IDLE):
        versions, boot = before[host]
        assert (
            lab.sh(host, VERSIONS) == versions.replace("tool\t1", "tool\t99") and lab.sh(host, BOOT) != boot
        )


def fewest_ready(cluster, since):
    """Replays every change to the pods since that list."""
    ready, counts = {each["metadata"]["uid"] for each in since["items"]}, []
    for event in cluster.watch(Pod, since["metadata"]["resourceVersion"]):
        pod = Pod.model_validate(event["object"])
        (ready.add if pod.ready and not pod.deleting and event["type"] != "DELETED" else ready.discard)(
            pod.uid
        )
        counts.append(len(ready))
    return min(counts)


def test_the_kubelet_goes_up_a_minor_version_within_a_budget_and_a_bad_one_drains_nothing(
    cluster, lab, rack, mirror
):
    def versions():
        return [node.status.node_info.kubelet_version.partition("-")[0] for node in cluster.nodes()]

    def set_version(version):
        cluster.patch(SSHNodeClass, "lab", {"spec": {"vars": {"k8sMinor": version}}})

    kpssh = Commands(lab)
    for host in HOSTS:
        lab.reset_host(host)
    cluster.add_pool(node_class={"vars": {"k8sMinor": OLDER, "releaseURL": mirror}})
    rack.add_real(*HOSTS, policy="OnDemand")
    rack.run()
    cluster.add_deployment("web", 3, cpu="600m")
    cluster.wait_replicas("web", 3, 180)
    cluster.add_deployment("web", 2, cpu="600m")
    for host in HOSTS:
        rack.set(host, idleAfter="3s")
    eventually(lambda: [rack.power(host).state for host in HOSTS].count("Off") == 1, 120)
    cluster.add_budget("web", minAvailable=1)
    assert f"kubelet 1.33 of {', '.join(HOSTS)} is older" in cluster.kpssh("doctor")
    pods, listed = cluster.pods("web"), cluster.request("GET", cluster.path(Pod))

    for version, fault in (("1.34.99", "could not fetch"), ("1.35.0", "upgrade the control plane first")):
        set_version(version)
        eventually(lambda fault=fault: kpssh("status").count(fault) == 2)
    assert cluster.pods("web") == pods and not any(node.spec.unschedulable for node in cluster.nodes())

    set_version(cache.KUBERNETES)
    eventually(lambda: versions() == [f"v{cache.KUBERNETES}"] * 2, 300, 0.5)
    cluster.wait_replicas("web", 2)
    assert fewest_ready(cluster, listed) == 1
    eventually(lambda: [rack.power(host).state for host in HOSTS].count("Off") == 1, 120)
    (sleeper,) = (host for host in HOSTS if rack.power(host).state == "Off")
    assert f"on {sleeper} is outdated" in cluster.kpssh("doctor")
    lab.sh(cluster.nodes()[0].annotations[names.HOST], "test ! -e /opt/kpssh/bin/kubelet.new")
