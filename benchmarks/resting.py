"""What `kpssh run` costs while nothing happens, on the machine that stays on and on its hosts."""

import time
from pathlib import Path
from types import SimpleNamespace

from benchmarks.measure import cpu_seconds, report, writes_since
from kpssh.lab.switch import Switch
from tests.support.api import eventually
from tests.support.processes import children

HOSTS = ("host-1", "host-2")
SECONDS = 90


def _pss(process):
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6


def resting(cluster):
    """One host is joined and the other is Available. Both are on a PoE switch."""
    lab, switch = cluster.lab, Switch(cluster.lab)
    switch.install()
    cluster.apply(*switch.manifests())
    # pysnmp imports pysmi if it can. Only the tests' emulators install that, so a user does not have it.
    (cluster.logs / "pysmi.py").write_text("raise ImportError")
    supervisor = cluster.start("run", env={"PYTHONPATH": str(cluster.logs)})
    cluster.add_pool(after="Never")
    for host in HOSTS:
        cluster.add_real(host, spec={"power": switch.plug(host)})
    cluster.wait_available()
    cluster.add_pod()
    cluster.wait_running(timeout=180)
    eventually(lambda: all(host.status.power for host in cluster.hosts()))
    (idle,) = (host.name for host in cluster.hosts() if host.state == "Available")
    # Each process has probed twice by then.
    time.sleep(65)
    processes = {"run": supervisor} | {
        name: SimpleNamespace(pid=pid) for name, pid in children(supervisor.pid).items()
    }
    offset, before = (
        lab.audit_log.stat().st_size,
        {name: cpu_seconds(each) for name, each in processes.items()},
    )
    since = time.time()
    time.sleep(SECONDS)
    used = {name: 100 * (cpu_seconds(each) - before[name]) / SECONDS for name, each in processes.items()}
    leases = writes_since(lab.audit_log, offset)["leases"]
    memory = {name: _pss(each) for name, each in processes.items()}
    journal = lab.sh(idle, f"journalctl -q --since=@{since:.0f} --until=@{since + SECONDS - 1:.0f}")
    switch.stop()

    def parts(values, digits):
        return ", ".join(f"{name} {value:.{digits}f}" for name, value in values.items())

    report(
        "`kpssh run`, two hosts with power: PSS",
        sum(memory.values()),
        "MB",
        most=150,
        baseline=parts(memory, 0),
    )
    report("  CPU at rest", sum(used.values()), "%", most=1, baseline=parts(used, 2))
    report("  Lease writes", leases / SECONDS, "a sec", most=0.5, baseline="2 with a Lease of 10 s")
    lines = journal.splitlines()
    report("  lines in an idle host's journal", len(lines), "", most=0, baseline="\n".join(lines))
