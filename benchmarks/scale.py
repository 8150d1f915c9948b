"""A thousand simulated hosts and ten thousand pods, on the real control plane."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import planning
from benchmarks.latency import claim_seconds
from benchmarks.measure import (
    add_control_plane_node,
    cpu_seconds,
    median,
    megabytes,
    p95,
    report,
    writes_since,
)
from kpssh.api.base import Resource
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.fleet.runtime.supervisor import PROCESSES
from kpssh.lab.processes import Daemon
from kpssh.planner.plan import plan
from kpssh.probe.verdict import REFRESH_SECONDS
from tests.support.api import eventually
from tests.support.cluster import pod_manifest
from tests.support.history import History

REST_SECONDS = 60


def count(cluster, model: type[Resource], **selectors):
    """Without the objects: a full list of ten thousand pods would itself be the load."""
    accept = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
    listed = cluster.request("GET", cluster.path(model), headers=accept, resourceVersion="0", **selectors)
    return len(listed["items"] or ())


def at_rest(cluster, provider, what, unseen=0.0):
    """`unseen` is a rate of writes that has yet to begin, and comes off the target."""
    log = cluster.lab.audit_log
    offset, before = log.stat().st_size, cpu_seconds(provider)
    time.sleep(REST_SECONDS)
    used = cpu_seconds(provider) - before
    writes = writes_since(log, offset)
    kinds = ", ".join(f"{number / REST_SECONDS:.1f} to {kind}" for kind, number in writes.most_common())
    report(
        f"API writes at rest, {what}", writes.total() / REST_SECONDS, "a sec", most=5 - unseen, baseline=kinds
    )
    report(f"Provider's CPU at rest, {what}", 100 * used / REST_SECONDS, "%", most=1)


def starting(cluster):
    cluster.add_pool(after="Never")
    for _ in range(10):
        cluster.add_simulated(80)
        cluster.add_simulated(20, silent=True)
    with History(cluster, SSHHost) as history:
        started = time.time()
        provider = cluster.run(PROCESSES)["provider"]
        first = {}

        def admitted():
            for change in history.of(SSHHost):
                if change.object.state == "Available":
                    first.setdefault(change.object.name, change.time)
            return len(first) == 800

        eventually(admitted, 300, 2)
    baseline = "eight at a time with a 30 s timeout take 750 s"
    report(
        "800 live hosts of 1,000 Available", max(first.values()) - started, "s", most=30, baseline=baseline
    )
    eventually(lambda: all(host.state != "Pending" for host in cluster.hosts()), 60, 5)
    time.sleep(15)  # The events of the silent hosts are still being sent.
    # `lastProbeTime` is first refreshed after five minutes.
    at_rest(cluster, provider, "1,000 hosts", unseen=1000 / REFRESH_SECONDS)


def burst(cluster):
    """A real `join` takes seconds, so the simulated one takes ten: 2,000 s for 200, one at a time."""
    add_control_plane_node(cluster)
    cluster.add_pool(after="Never")
    cluster.add_simulated(250, delay={"join": 10})
    cluster.run()
    cluster.wait_available()
    seconds = {}
    for app, replicas in (("one", 1), ("burst", 200)):
        started = time.time()
        cluster.add_deployment(app, replicas, "900m")
        running = {"labelSelector": f"app={app}", "fieldSelector": "status.phase=Running"}
        eventually(
            lambda running=running, replicas=replicas: count(cluster, Pod, **running) == replicas, 300, 0.5
        )
        seconds[app] = time.time() - started
    baseline = f"{seconds['burst']:.0f} s against {seconds['one']:.0f} s"
    report("A burst of 200 hosts, against one", seconds["burst"] / seconds["one"], "times", baseline=baseline)
    report("  hosts joined beyond those needed", count(cluster, NodeClaim) - 201, "", most=0)


def full(cluster):
    """979 nodes with 10,000 pods between them, and 21 hosts to claim."""
    cluster.add_pool(after="Never")
    cluster.add_simulated(979, cpu=4)
    processes = cluster.run(PROCESSES)
    cluster.wait_available(300)
    cluster.add_deployment("holder", 979, "2")
    eventually(lambda: count(cluster, Pod, fieldSelector="status.phase=Running") == 979, 900, 3)

    before = cpu_seconds(scheduler := Daemon(cluster.lab.site, "kube-scheduler"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cluster.apply, (pod_manifest(f"filler-{number}", "100m") for number in range(9021))))
    eventually(lambda: count(cluster, Pod, fieldSelector="status.phase=Running") == 10_000, 900, 5)
    _against_scheduler((cpu_seconds(scheduler) - before) * 10_000 / 9021)

    cluster.add_simulated(21, cpu=4)
    eventually(lambda: sum(host.state == "Available" for host in cluster.hosts()) == 21, 120, 5)
    seconds = []
    with History(cluster, SSHHost) as history:
        history.follow(Pod, labelSelector="timed")
        for number in range(21):
            seconds.append(claim_seconds(cluster, history, f"pod-{number}", "3", labels={"timed": "true"}))
            cluster.wait_running(f"pod-{number}")
    spread = f"median {median(seconds):.2f} s, longest {max(seconds):.2f} s"
    report(
        "Pod unschedulable to host claimed, p95, 10,000 pods", p95(seconds), "s", most=0.25, baseline=spread
    )
    for name, process in processes.items():
        most = {"most": 250} if name == "provider" else {}
        report(f"Peak memory of the {name} process, 10,000 pods", megabytes(process, "VmHWM"), "MB", **most)
    time.sleep(30)  # The last nodes are still being marked.
    at_rest(cluster, processes["provider"], "10,000 pods")


def _against_scheduler(theirs):
    """The scheduler shares the cores with the rest, so its CPU time is the fair figure to compare."""
    copies = [planning.unseen(planning.burst(1000, 10_000)) for _ in range(3)]
    ours = planning.timed(lambda: plan(copies.pop()), runs=3)
    report(
        "Planning 10,000 pods, faster than kube-scheduler",
        theirs / ours,
        "times",
        least=10,
        baseline=f"{ours:.2f} s against {theirs:.0f} s of CPU",
    )


def churn(cluster):
    """Demand changes every few seconds. `CHURN_MINUTES` sets for how long."""
    minutes, rng, samples = float(os.environ.get("CHURN_MINUTES", 60)), random.Random(1), []
    processes = cluster.run(PROCESSES)
    cluster.add_pool(after="1s")
    cluster.add_simulated(30)
    ends = time.monotonic() + minutes * 60
    while time.monotonic() < ends:
        cluster.add_deployment(f"app-{rng.randrange(3)}", rng.randrange(16), "400m")
        time.sleep(2)
        # Without the pages of files, which the kernel may take back and so hide a leak.
        samples.append({name: megabytes(process, "RssAnon") for name, process in processes.items()})
    joins = processes["provider"].metric("kpssh_instance_phase_duration_seconds_count", phase="join")
    for name in processes:
        # From when the two-minute memory of events has filled.
        early, late = samples[min(75, len(samples) // 2)][name], samples[-1][name]
        baseline = f"{early:.0f} to {late:.0f} MB over {minutes:g} minutes and {joins:.0f} joins"
        report(f"Growth of the {name} process under churn", late - early, "MB", most=5, baseline=baseline)
