"""The controller's CPU for one probe of a real sshd, against OpenSSH's `ssh` with a connection each time."""

import asyncio
import resource
import subprocess
import sys
import time

from benchmarks.measure import report
from kpssh.fleet.runtime.allocator import tune_memory
from kpssh.lab import Lab
from kpssh.ssh import Connections, Login, Target

HOST = "host-1"


def probing(cluster):
    """The host is reachable only from inside the lab's network."""
    command = [sys.executable, "-m", "benchmarks.probing", cluster.lab.directory]
    cluster.lab.run(command, stdout=None, check=True)


async def _kept(lab, probes=200):
    target = Target(HOST, Login(lab.machine(HOST).address, 22, "kpssh", lab.site.ssh_key.read_bytes()))
    connections, started = Connections(), time.process_time()
    for number in range(probes):
        # The worst case: a host whose probe gives no login stamp is dialled again about this often.
        if number % 25 == 0:
            connections.forget(HOST)
        await connections.probe(target, 10)
    await connections.close()
    return (time.process_time() - started) / probes


def _openssh(lab, probes=20):
    command = [
        "ssh",
        "-F",
        "/dev/null",
        "-i",
        lab.site.ssh_key,
        "-oStrictHostKeyChecking=no",
        "-oLogLevel=ERROR",
    ]
    command += ["-oUserKnownHostsFile=/dev/null", f"kpssh@{lab.machine(HOST).address}", "nproc"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    for _ in range(probes):
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / probes


if __name__ == "__main__":
    tune_memory()
    ours, theirs = asyncio.run(_kept(Lab(sys.argv[1]))), _openssh(Lab(sys.argv[1]))
    baseline = f"{ours * 1000:.1f} ms against {theirs * 1000:.0f} ms"
    report("CPU for a probe, less than OpenSSH's", theirs / ours, "times", least=20, baseline=baseline)
