"""How long each step takes on a small fleet, beside the same step done by hand."""

import signal
import time

from benchmarks.measure import add_control_plane_node, median, megabytes, p95, report
from kpssh.api.core import Lease, Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.fleet.runtime.supervisor import PROCESSES
from kpssh.lab import byhand
from kpssh.lab.switch import Switch
from tests.support.api import eventually
from tests.support.history import History

RUNS = 5
HOST = "host-1"


def is_unschedulable(name):
    return lambda pod: pod.name == name and pod.provisionable


def claim_seconds(cluster, history, name, cpu, **changes):
    """From the scheduler's verdict on a new pod to a host's `claimRef`."""
    started = time.time()
    cluster.add_pod(name, cpu, **changes)
    refused = history.when(Pod, is_unschedulable(name), after=started)
    return history.when(SSHHost, lambda host: host.state == "Claimed", after=started) - refused


def claiming(cluster):
    processes = cluster.run(PROCESSES)
    cluster.add_pool(after="Never")
    cluster.add_simulated(21)
    cluster.wait_available()
    seconds = []
    with History(cluster, Pod, SSHHost) as history:
        for number in range(21):
            seconds.append(claim_seconds(cluster, history, f"pod-{number}", "900m"))
            cluster.wait_running(f"pod-{number}")
            if number == 9:
                memory = {name: megabytes(process, "VmHWM") for name, process in processes.items()}
    report(
        "Pod unschedulable to host claimed, p95",
        p95(seconds),
        "s",
        most=0.1,
        baseline="Karpenter batches for 1 s",
    )
    for name, peak in memory.items():
        report(f"Peak memory of the {name} process, 10 hosts joined", peak, "MB", most=100)


def _ready_seconds(cluster, history, name, then=lambda: None):
    started = time.time()
    cluster.add_pod(name)
    then()
    return history.when(Pod, lambda pod: pod.name == name and pod.ready, after=started) - started


def _by_hand(cluster, history, *, asleep):
    """Pod created to pod Ready, and the seconds that `leave` takes, with no controller running."""
    lab, token, ready, leaving = cluster.lab, byhand.create_token(cluster.lab), [], []
    byhand.must_run(lab, HOST, "install")
    for number in range(RUNS):
        name = f"by-hand-{number}"

        def join(name=name):
            if asleep:
                lab.boot(HOST)
            byhand.must_run(lab, HOST, "join", {"BOOTSTRAP_TOKEN": token, "NODE_NAME": name})

        if asleep:
            lab.sh(HOST, "sync")
            lab.cut(HOST)
        ready.append(_ready_seconds(cluster, history, name, join))
        cluster.delete(Pod, name)
        eventually(lambda: cluster.pods() == [])
        started = time.time()
        byhand.must_run(lab, HOST, "leave")
        leaving.append(time.time() - started)
        cluster.delete(Node, name)
    byhand.delete_token(lab, token)
    return median(ready), median(leaving)


def _by_kpssh(cluster, history, at_rest):
    """Pod created to pod Ready, and pod deleted to Node gone. The first join is cold, and not counted."""
    ready, gone = [], []
    for number in range(RUNS + 1):
        at_rest()
        ready.append(_ready_seconds(cluster, history, f"pod-{number}"))
        eventually(lambda: cluster.claims()[0].status.holds("Ready"))
        started = time.time()
        cluster.delete(Pod, f"pod-{number}")
        gone.append(history.when(Node, deleted=True, after=started) - started)
    return median(ready[1:]), median(gone[1:])


def joining(cluster):
    add_control_plane_node(cluster)
    with History(cluster, Pod, Node) as history:
        join, leave = _by_hand(cluster, history, asleep=False)
        cluster.run()
        cluster.add_pool(after="2s")
        cluster.add_real(HOST)
        ready, gone = _by_kpssh(cluster, history, cluster.wait_available)
    report(
        "Warm join, pod created to Ready, against by hand",
        ready / join,
        "times",
        most=1.05,
        baseline=f"{ready:.2f} s against {join:.2f} s",
    )
    report(
        "Idle to Node gone, beyond consolidateAfter and `leave`",
        gone - 2 - leave,
        "s",
        most=2,
        baseline=f"{gone:.2f} s against 2 s + {leave:.2f} s",
    )


def waking(cluster):
    add_control_plane_node(cluster)
    switch = Switch(cluster.lab)
    with History(cluster, Pod, Node) as history:
        join, _ = _by_hand(cluster, history, asleep=True)
        switch.install()
        cluster.apply(*switch.manifests())
        cluster.run(PROCESSES)
        cluster.add_pool(after="0s")
        cluster.add_real(HOST, spec={"power": {**switch.plug(HOST), "policy": "OnDemand", "idleAfter": "2s"}})

        def asleep():
            eventually(lambda: (power := cluster.host(HOST).status.power) and power.state == "Off", 90)
            time.sleep(1)  # The device's minOffTime.

        ready, _ = _by_kpssh(cluster, history, asleep)
    switch.stop()
    report(
        "From sleep to pod Ready, beyond boot and join by hand",
        ready - join,
        "s",
        most=3,
        baseline=f"{ready:.2f} s against {join:.2f} s",
    )


def reaping(cluster):
    """The host loses power while joined, its claim is deleted, and it boots with its kubelet enabled."""
    lab, lives = cluster.lab, []
    cluster.run(PROBE_TIMEOUT="2s")
    cluster.add_pool(after="Never")
    cluster.add_real(HOST)
    with History(cluster, Node) as history:
        for _ in range(RUNS):
            cluster.wait_available()
            cluster.add_claim("joined")
            eventually(lambda: cluster.wait_state(HOST, "InUse").status.membership.joined_at)
            lab.sh(HOST, "sync")
            lab.cut(HOST)
            cluster.delete(NodeClaim, "joined")
            eventually(lambda: cluster.claims() == cluster.nodes() == [])
            booted = time.time()
            # Left to itself the reaper may reach sshd before the kubelet has registered, and no Node lives.
            lab.boot(HOST)
            cluster.wait_clean()
            seen = [change for change in history.of(Node) if change.time > booted]
            lives.append(seen[-1].time - seen[0].time if seen else 0)
    baseline = f"it registered in {sum(map(bool, lives))} of {RUNS} boots; the Go provider probes every 120 s"
    report("Life of a zombie Node, longest", max(lives), "s", most=5, baseline=baseline)


def takeover(cluster):
    leases = ("kpssh-provider", "kpssh-provider-hosts", "kpssh-reaper")
    leaders = cluster.run(("provider", "reaper"))
    eventually(lambda: all(cluster.get(Lease, name) for name in leases))
    with History(cluster, Lease) as history:
        for number, what, most in ((signal.SIGTERM, "SIGTERM", 2), (signal.SIGKILL, "a crash", 15)):
            seconds = []
            for _ in range(3):
                standbys = {name: process.wait_ready() for name, process in cluster.run(leaders).items()}
                holders = {cluster.get(Lease, name).spec.holder_identity for name in leases} | {""}
                # Just after a renewal, which is the worst moment.
                started = history.when(Lease, lambda lease: lease.name == leases[0], after=time.time())
                for process in leaders.values():
                    process.signal(number)

                def taken(name, holders=holders):
                    return lambda lease: lease.name == name and lease.spec.holder_identity not in holders

                seconds.append(
                    max(history.when(Lease, taken(name), after=started) for name in leases) - started
                )
                leaders = standbys
            report(f"A standby takes over after {what}, longest", max(seconds), "s", most=most)
