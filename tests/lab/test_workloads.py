"""Workloads that must not be lost, and other people's controllers, with the real scheduler."""

import time
from datetime import UTC, datetime

import pytest

from kpssh.api import names
from kpssh.api.core import Node, PodDisruptionBudget
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.lab import manifests
from tests.support.api import eventually
from tests.support.cluster import container, daemon_set_manifest, pod_manifest
from tests.support.real_hosts import inside
from tests.support.scenes import ALL_AT_ONCE, FROZEN, SCENE, side_by_side

EVERYWHERE = {"tolerations": [{"operator": "Exists"}]}


def add_job(scene, cpu="200m"):
    spec = pod_manifest("job", cpu, restartPolicy="Never", **scene.pin)["spec"]
    body = {"backoffLimit": 0, "template": {"metadata": {"labels": {"app": scene.name}}, "spec": spec}}
    scene.cluster.apply(manifests.manifest("batch/v1", "Job", scene.name, "default", spec=body))
    scene.cluster.wait_replicas(scene.name, 1)
    return scene.cluster.pods(scene.name)[0]


def edit_taints(cluster, name, change):
    """As a controller does it, without losing a taint that another has just added or removed."""

    def patched():
        node = cluster.get(Node, name)
        taints = change([each.dump() for each in node.spec.taints])
        patch = {"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}}
        return cluster.patch_unless_changed(Node, name, patch)

    eventually(patched)


def job_and_bare_pod_run_to_their_end(scene):
    cluster = scene.cluster
    scene.add_pool(budgets=FROZEN)
    scene.add_hosts(2)
    scene.run(1, "800m", app=f"{scene.name}-big")
    job = add_job(scene)
    scene.run(0, "800m", app=f"{scene.name}-big")
    first = next(each for each in scene.wait_claims(2) if each.name != job.spec.node_name)
    cluster.add_pod("bare", "200m", nodeName=first.name)
    cluster.wait_running("bare")
    scene.set_budgets(ALL_AT_ONCE)
    scene.wait_said("DisruptionBlocked", job.spec.node_name, f"{job.name} runs to completion")
    scene.wait_said("DisruptionBlocked", first.name, "bare has no controller")
    assert "has no controller" in cluster.kpssh("why", "pod/bare") and "default/bare" in cluster.kpssh("plan")

    cluster.patch(Pod, job.name, {"status": {"phase": "Succeeded"}})
    scene.wait_claims(1, lambda each: each.name == first.name)
    cluster.delete(NodeClaim, first.name)
    scene.wait_said("Evicted", "bare", "is leaving")


def expiry_waits_for_a_job(scene):
    scene.add_pool(after="Never", template={"spec": {"expireAfter": "20s", "terminationGracePeriod": "10m"}})
    scene.add_hosts()
    job = add_job(scene)
    (claim,) = scene.claims()
    scene.wait_waiting(claim, "Drained", "runs to completion")
    scene.cluster.patch(Pod, job.name, {"status": {"phase": "Succeeded"}})
    scene.wait_claims(0)


def drained_node_stays_cordoned_and_empty(scene):
    cluster = scene.cluster
    scene.add_pool()
    (host,) = scene.add_hosts()
    scene.run(1)
    (claim,) = scene.wait_claims(1)
    uid = cluster.get(Node, claim.name).uid
    cluster.lab.kubectl("drain", claim.name)
    scene.wait_said("DisruptionBlocked", claim.name, "someone has cordoned it")

    cluster.delete(NodeClaim, claim.name)
    scene.wait_claims(0)
    assert "it cannot join now: it is cordoned" in cluster.kpssh("why", f"host/{host}")
    assert cluster.get(Node, claim.name).spec.unschedulable and cluster.get(Node, claim.name).uid == uid
    assert cluster.phases(host) == ["install", "join", "leave"]
    cluster.lab.kubectl("uncordon", claim.name)
    cluster.wait_replicas(scene.name, 1)


def passing_taint_brings_no_second_host(scene):
    cluster, cilium = scene.cluster, {"key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule"}
    scene.add_pool(after="Never")
    scene.add_hosts(2, ready=False)
    cluster.add_pod(scene.name, **scene.pin)
    (claim,) = eventually(lambda: [each for each in scene.claims() if each.status.holds("Registered")])
    edit_taints(cluster, claim.name, lambda taints: [*taints, cilium])
    cluster.sim.set(claim.host_name, ready=True)
    scene.wait_claims(1)
    # A pod that came later is answered by a plan that has seen the taint.
    cluster.add_pod(f"{scene.name}-huge", "9", **scene.pin)
    scene.wait_said("FailedScheduling", f"{scene.name}-huge", "InsufficientCapacity")
    edit_taints(cluster, claim.name, lambda taints: [each for each in taints if each["key"] != cilium["key"]])
    assert cluster.wait_running(scene.name) == claim.host_name and len(scene.claims()) == 1


def storage_operator_sees_a_cordon(scene):
    cluster, labels = scene.cluster, {"longhorn.io/component": "instance-manager", "app": "manager"}
    scene.add_pool()
    scene.add_hosts()
    claim = scene.run_pod()
    cluster.add_pod("manager", "10m", labels=labels, nodeName=claim.name)
    cluster.wait_running("manager")
    cluster.add_budget("manager", minAvailable=1)
    cluster.delete(Pod, scene.name)
    scene.wait_waiting(claim, "Drained", "disruption budget")
    assert cluster.get(Node, claim.name).spec.unschedulable
    cluster.delete(PodDisruptionBudget, "manager")
    scene.wait_claims(0)


def tolerant_pod_has_its_budget(scene):
    cluster = scene.cluster
    scene.add_pool(after="Never")
    (host,) = scene.add_hosts()
    cluster.apply(daemon_set_manifest("cni", **scene.pin, **EVERYWHERE))
    scene.run(1, **EVERYWHERE)
    cluster.wait_replicas("cni", 1)
    cluster.add_budget(scene.name, maxUnavailable=0)
    (claim,), (pod,), (cni,) = scene.wait_claims(1), cluster.pods(scene.name), cluster.pods("cni")
    cluster.annotate(SSHHost, host, {names.MAINTENANCE: "new disk"})
    cluster.delete(NodeClaim, claim.name)
    scene.wait_waiting(claim, "Drained", "disruption budget")
    assert cluster.get(Pod, pod.name).active and cluster.get(Pod, cni.name).active

    cluster.add_budget(scene.name, maxUnavailable=1)
    scene.wait_claims(0)
    for each in (pod, cni):
        scene.wait_said("Evicted", each.name, "is leaving")
    assert [each.spec.node_name for each in cluster.pods(scene.name)] == [""]


def pod_that_names_its_node(scene):
    cluster = scene.cluster
    scene.add_pool()
    scene.add_hosts()
    claim = scene.run_pod()
    scene.run(1, "10m", nodeName=claim.name)
    cluster.delete(Pod, scene.name)
    scene.wait_said("DisruptionBlocked", claim.name, "put it straight back")
    cluster.delete(NodeClaim, claim.name)
    eventually(lambda: not cluster.get(NodeClaim, claim.name))
    assert len(scene.when(claim.host_name, "phase_start", "leave")) == 1


def ordinary_daemon_set_gets_its_room(scene):
    cluster = scene.cluster
    scene.add_pool(after="Never")
    (host,) = scene.add_hosts(ready=False)
    cluster.apply(daemon_set_manifest("agent", "300m", **scene.pin))
    cluster.add_deployment(scene.name, 4, "300m", **scene.pin)
    (claim,) = eventually(lambda: [each for each in scene.claims() if each.status.holds("Registered")])
    # Without the cordon, the DaemonSet's pod races the others for the room, and sometimes wins.
    assert cluster.get(Node, claim.status.node_name).spec.unschedulable
    cluster.sim.set(host, ready=True)
    cluster.wait_replicas("agent", 1)
    eventually(lambda: sum(pod.ready for pod in cluster.pods(scene.name)) == 2)


def late_binding_is_evicted_too(scene):
    """The scheduler has chosen the Node, and waits for a volume before it binds the pod."""
    cluster = scene.cluster
    scene.add_pool(after="Never")
    (host,) = scene.add_hosts()
    claim = scene.run_pod()
    storage = {"provisioner": "example.com/slow", "volumeBindingMode": "WaitForFirstConsumer"}
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.apply(
        manifests.manifest("storage.k8s.io/v1", "StorageClass", "slow", **storage),
        manifests.manifest(
            "v1", "PersistentVolumeClaim", "slow", "default", spec=wanted | {"storageClassName": "slow"}
        ),
    )
    cluster.add_pod(
        "late", "10m", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "slow"}}], **scene.pin
    )
    eventually(lambda: "selected-node" in cluster.lab.kubectl("get", "pvc", "slow", "-o", "json"))
    cluster.delete(NodeClaim, claim.name)
    scene.wait_waiting(claim, "Drained", "may still bind")
    binding = {"metadata": {"name": "late"}, "target": {"name": claim.name}}
    cluster.request("POST", f"{cluster.path(Pod, 'late')}/binding", binding)
    scene.wait_said("Evicted", "late", "is leaving")
    eventually(lambda: "leave" in cluster.phases(host))


def empty_node_yields_to_another_pool(scene):
    cluster, other = scene.cluster, f"{scene.name}-too"
    scene.add_pool(after="30m")
    cluster.add_pool(other, template={"spec": {"nodeClassRef": {"name": scene.name}}})
    (host,) = scene.add_hosts()
    scene.run_pod()
    cluster.delete(Pod, scene.name)
    cluster.add_pod(other, nodeSelector={names.NODE_POOL: other})
    assert cluster.wait_running(other) == host


def hash_is_of_what_the_join_used(scene):
    cluster = scene.cluster
    scene.add_pool(after="Never", node_class={"vars": {"edition": "A"}})
    (host,) = scene.add_hosts(hold=["leave"])
    scene.run(1)
    cluster.edit(SSHNodeClass, scene.name, vars={"edition": "B"})
    eventually(lambda: "leave" in cluster.phases(host))
    cluster.edit(SSHNodeClass, scene.name, vars={"edition": "C"})
    cluster.sim.set(host, hold=["join"])
    eventually(lambda: cluster.phases(host).count("join") == 2)
    cluster.edit(SSHNodeClass, scene.name, vars={"edition": "B"})
    cluster.sim.set(host, hold=[])
    eventually(lambda: cluster.phases(host).count("join") == 3)
    scene.wait_claims(1, lambda each: not each.status.holds("Drifted"))


def host_remembers_labels_devices_and_pressure(scene):
    cluster, gpu = scene.cluster, {"example.com/gpu": "1"}
    scene.add_pool()
    (special,) = scene.add_hosts(
        cpu=2, extended=gpu, spec={"nodeTaints": [{"key": "hot", "effect": "NoSchedule"}]}
    )
    claim = scene.run_pod(**EVERYWHERE)
    assert cluster.get(Node, claim.name).has_taint("hot")
    cluster.patch(Node, claim.name, {"metadata": {"labels": {"feature.node.kubernetes.io/usb": "true"}}})
    cluster.sim.set(special, conditions={"MemoryPressure": "True"})
    pressed = eventually(lambda: cluster.host(special).status.last_pressure_time)
    cluster.sim.set(special, conditions={})
    eventually(lambda: cluster.host(special).status.discovered.labels)
    cluster.delete(Pod, scene.name)
    scene.wait_claims(0)
    assert (datetime.now(UTC) - pressed).total_seconds() < 600

    cluster.add_simulated(labels={SCENE: scene.name})
    wishes = {"nodeSelector": scene.pin["nodeSelector"] | {"feature.node.kubernetes.io/usb": "true"}}
    cluster.add_pod("gpu", **container("true", resources={"limits": gpu}), **wishes, **EVERYWHERE)
    (claim,) = scene.wait_claims(1, lambda each: each.host_name == special)
    cluster.patch(Node, claim.name, {"metadata": {"labels": {"feature.node.kubernetes.io/usb": "true"}}})
    assert cluster.wait_running("gpu") == special


def test_work_is_not_lost_and_other_controllers_get_their_answer(cluster):
    cluster.run()
    side_by_side(
        cluster,
        job_and_bare_pod_run_to_their_end,
        expiry_waits_for_a_job,
        drained_node_stays_cordoned_and_empty,
        passing_taint_brings_no_second_host,
        storage_operator_sees_a_cordon,
        tolerant_pod_has_its_budget,
        pod_that_names_its_node,
        ordinary_daemon_set_gets_its_room,
        late_binding_is_evicted_too,
        empty_node_yields_to_another_pool,
        hash_is_of_what_the_join_used,
        host_remembers_labels_devices_and_pressure,
    )


@pytest.mark.real
def test_pods_that_tolerate_everything_have_their_whole_grace_period(cluster, lab):
    cluster.run()
    cluster.add_pool(after="Never")
    (host,) = cluster.add_real()

    def slow_to_end(name, seconds):
        """It takes longer than `leave` would give it."""
        script = f"trap 'sleep {seconds}; echo {name} >>/out/ended; exit 0' TERM"
        mounts = {"volumeMounts": [{"name": "out", "mountPath": "/out"}]}
        out = {"volumes": [{"name": "out", "hostPath": {"path": "/run/out", "type": "DirectoryOrCreate"}}]}
        return container(script, **mounts) | out | EVERYWHERE | {"terminationGracePeriodSeconds": 60}

    cluster.apply(daemon_set_manifest("cni", **slow_to_end("cni", 6)))
    cluster.add_deployment("web", 1, **slow_to_end("web", 7))
    for app in ("web", "cni"):
        cluster.wait_replicas(app, 1, timeout=120)
    (claim,), began = cluster.claims(), time.monotonic()
    cluster.annotate(SSHHost, host, {names.MAINTENANCE: "new disk"})
    cluster.delete(NodeClaim, claim.name)
    eventually(lambda: not cluster.claims(), 120)
    assert inside(lab, host, "cat /run/out/ended; rm -r /run/out").split() == ["web", "cni"]
    assert time.monotonic() - began >= 13
