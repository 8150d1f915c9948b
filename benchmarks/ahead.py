"""How long a pod waits when its room was foreseen, beside the same pod on a node that is always on."""

import time

from benchmarks.measure import add_control_plane_node, median, report
from kpssh.api.buffer import CapacityBuffer
from kpssh.api.karpenter import NodePool
from kpssh.api.pod import Pod
from kpssh.api.workloads import CronJob
from kpssh.fleet.runtime.supervisor import PROCESSES
from kpssh.lab.switch import Switch
from tests.support.api import eventually
from tests.support.cluster import buffer_manifest, container, cron_job_manifest, template_manifest
from tests.support.history import History

HOST, RUNS, JOBS = "host-1", 7, 3


def _pod_seconds(cluster, history, name):
    started = time.time()
    cluster.add_pod(name)
    took = history.when(Pod, lambda pod: pod.name == name and pod.ready, after=started) - started
    cluster.delete(Pod, name)
    eventually(lambda: cluster.pods() == [])
    return took


def _job_seconds(cluster, history, name, notice):
    """From the minute of a CronJob to its pod being Ready. The CronJob is made `notice` seconds before."""
    time.sleep(-(time.time() + notice) % 60)
    due = round((time.time() + notice) / 60) * 60
    schedule = time.strftime("%M %H * * *", time.gmtime(due))
    pod = container("true", resources={"requests": {"cpu": "500m"}})
    cluster.apply(cron_job_manifest(name, schedule, pod=pod, timeZone="UTC"))
    ready = history.when(Pod, lambda pod: pod.name.startswith(name) and pod.ready, after=due, timeout=120)
    cluster.delete(CronJob, name, "default")
    eventually(lambda: cluster.pods() == [])
    return ready - due


def ahead(cluster):
    add_control_plane_node(cluster)
    switch = Switch(cluster.lab)
    switch.install()
    cluster.apply(*switch.manifests())
    cluster.run(PROCESSES)
    cluster.add_pool(after="0s", node_class={"wakeAhead": True})
    cluster.add_real(HOST, spec={"power": {**switch.plug(HOST), "policy": "OnDemand", "idleAfter": "1s"}})

    def asleep():
        eventually(lambda: cluster.host(HOST).is_off, 120)

    with History(cluster, Pod) as history:
        woken = []
        for number in range(2):  # kpssh times a boot and a warm join
            asleep()
            woken.append(_pod_seconds(cluster, history, f"unforeseen-{number}"))
        foreseen = []
        for number in range(JOBS):
            asleep()
            foreseen.append(_job_seconds(cluster, history, f"foreseen-{number}", 30))

        cluster.apply(
            template_manifest("unit"), buffer_manifest("spare", podTemplateRef={"name": "unit"}, replicas=1)
        )
        eventually(
            lambda: any(
                claim.status.holds("Initialized") and not claim.deleting for claim in cluster.claims()
            ),
            120,
        )
        buffered = [_pod_seconds(cluster, history, f"buffered-{number}") for number in range(RUNS)]

        cluster.edit(NodePool, "lab", disruption={"consolidateAfter": "Never"})
        cluster.delete(CapacityBuffer, "spare", "default")
        for process in cluster.processes:
            process.stop()
        plain = [_pod_seconds(cluster, history, f"plain-{number}") for number in range(RUNS)]
        usual = [_job_seconds(cluster, history, f"usual-{number}", 3) for number in range(JOBS)]
    switch.stop()
    for what, own, baseline, most in (
        ("A CronJob's pod on a sleeping host", foreseen, usual, 1),
        ("A pod in a buffer", buffered, plain, 0.1),
    ):
        against = f"{median(own):.2f} s against {median(baseline):.2f} s; unforeseen, {woken[-1]:.2f} s"
        report(
            f"{what}, beyond an always-on node",
            median(own) - median(baseline),
            "s",
            most=most,
            baseline=against,
        )
