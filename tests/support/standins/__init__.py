"""Stand-ins for nodeadm and k3s, published on a release site inside the lab's network."""

import hashlib
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from kpssh.api.nodeclass import SSHNodeClass
from kpssh.lab.cache import ARCH, KUBERNETES
from kpssh.lab.site import GATEWAY
from tests.support.forking import run_forked

HERE = Path(__file__).parent
K3S_VERSION = f"v{KUBERNETES}+k3s1"


class StandIns:
    def __init__(self, lab, state):
        self.state = state
        self.tell()
        (state / "journal").touch()
        self.process = lab.popen(
            [sys.executable, "-m", "tests.support.standins.backend", lab.directory, state],
            stdout=subprocess.PIPE,
            text=True,
        )
        self.url = f"http://{GATEWAY}:{int(self.process.stdout.readline())}"
        self.nodeadm = self._publish("nodeadm", f"latest/bin/linux/{ARCH}/nodeadm", "nodeadm.sha256")
        asset = "k3s" if ARCH == "amd64" else f"k3s-{ARCH}"
        self.k3s = self._publish("k3s", f"{K3S_VERSION}/{asset}", f"sha256sum-{ARCH}.txt")

    def _publish(self, name, path, sums):
        kubelet = f"http://{GATEWAY}/v{KUBERNETES}/bin/linux/{ARCH}/kubelet"
        text = (HERE / f"{name}.sh").read_text().replace("@BACKEND@", self.url).replace("@KUBELET@", kubelet)
        program = self.state / "releases" / path
        program.parent.mkdir(parents=True)
        program.write_text(text)
        lines = f"{hashlib.sha256(text.encode()).hexdigest()}  {program.name}\n"
        if name == "k3s":
            lines = f"{'0' * 64}  k3s-airgap-images-{ARCH}.tar\n{lines}"
        program.with_name(sums).write_text(lines)
        return program

    def tell(self, **facts):
        (self.state / "told.new").write_text(json.dumps(facts))
        (self.state / "told.new").replace(self.state / "told.json")

    def journal(self, event):
        """The subject of each such event so far."""
        lines = (line.split() for line in (self.state / "journal").read_text().splitlines())
        return [subject for kind, subject in lines if kind == event]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


@contextmanager
def on_fresh_hosts(cluster, state, *hosts):
    """Hosts get a fresh disk before and after, so that no other profile finds what these leave."""
    for host in hosts:
        cluster.lab.reset_host(host)
    with StandIns(cluster.lab, state) as stand_ins:
        yield stand_ins
    for process in cluster.processes:
        process.kill()
    for host in hosts:
        cluster.lab.reset_host(host)


def kubelet_flags(lab, host):
    return lab.sh(host, "tr '\\0' ' ' </proc/$(pgrep -xo kubelet)/cmdline")


def on_disk(lab, host, secret):
    """The files of a host that hold a secret."""
    return lab.ssh(
        host, "grep -rlsFf - /etc /run /tmp /var/log /var/lib/kpssh /root /home", input=secret
    ).stdout.split()


def all_that_was_said(cluster):
    """Every log, event and status."""
    objects = (*cluster.hosts(), *cluster.claims(), *cluster.list(SSHNodeClass))
    logs = (process.log.read_text() for process in cluster.processes)
    return "\n".join([*logs, *cluster.events(), *(json.dumps(each.dump()) for each in objects)])


def host_command(lab, *arguments):
    return run_forked(lab, ["host", *arguments])
