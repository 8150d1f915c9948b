"""Just enough of Kubernetes' controllers: a first-fit scheduler, Deployments, certificates and collection."""

from kpssh.api.core import Node
from kpssh.api.pod import Pod
from kpssh.api.values.duration import rfc3339
from kpssh.api.values.quantity import amounts
from tests.support.cluster import merged

_OWNED = ("nodes", "nodeclaims", "secrets", "leases", "pods")


def reconcile(api):
    for step in (_sign_certificates, _collect_garbage, _lift_unreachable, _scale_deployments, _schedule):
        step(api)


def _sign_certificates(api):
    for request in api.all("certificatesigningrequests"):
        if "status" not in request:
            api.put("certificatesigningrequests", request | {"status": {"certificate": "signed"}})


def _remove(api, plural, obj, **options):
    meta = obj["metadata"]
    scope = f"/namespaces/{meta['namespace']}" if "namespace" in meta else ""
    api.handle("DELETE", f"/api/v1{scope}/{plural}/{meta['name']}", options)


def _collect_garbage(api):
    uids = {obj["metadata"]["uid"] for plural in api.objects if plural != "events" for obj in api.all(plural)}
    for plural in _OWNED:
        for obj in api.all(plural):
            owners = obj["metadata"].get("ownerReferences")
            if owners and uids.isdisjoint(owner["uid"] for owner in owners):
                _remove(api, plural, obj)
    nodes = {"", *(node["metadata"]["name"] for node in api.all("nodes"))}
    for pod in api.all("pods"):
        if pod["spec"].get("nodeName", "") not in nodes:
            _remove(api, "pods", pod, gracePeriodSeconds=0)


def _lift_unreachable(api):
    for node in api.all("nodes"):
        taints = node.get("spec", {}).get("taints") or []
        others = [each for each in taints if each["key"] != "node.kubernetes.io/unreachable"]
        if others != taints and Node.model_validate(node).ready:
            api.put("nodes", merged(node, {"spec": {"taints": others}}))


def _scale_deployments(api):
    for deployment in api.all("deployments"):
        meta, spec = deployment["metadata"], deployment["spec"]
        owners = [{"kind": "ReplicaSet", "name": meta["name"], "uid": meta["uid"], "controller": True}]
        pods = [
            pod
            for pod in api.all("pods")
            if pod["metadata"].get("ownerReferences") == owners and "deletionTimestamp" not in pod["metadata"]
        ]
        for pod in pods[spec["replicas"] :]:
            _remove(api, "pods", pod)
        for _ in range(spec["replicas"] - len(pods)):
            new = {"metadata": {"generateName": f"{meta['name']}-", "ownerReferences": owners}}
            api.handle("POST", "/api/v1/namespaces/default/pods", merged(spec["template"], new))


def _cpu(pod):
    return sum(amounts(each.resources.requests).get("cpu", 0) for each in pod.spec.containers)


def _fits(pod, node, pods):
    used = sum(_cpu(each) for each in pods if each.spec.node_name == node.name and not each.terminal)
    return (
        node.ready
        and not node.spec.unschedulable
        and pod.spec.node_selector.items() <= node.labels.items()
        and all(taint.effect == "PreferNoSchedule" or pod.spec.tolerates(taint) for taint in node.spec.taints)
        and used + _cpu(pod) <= amounts(node.status.allocatable)["cpu"]
    )


def _schedule(api):
    for raw in [each for each in api.all("pods") if not each["spec"].get("nodeName")]:
        pod, pods = Pod.model_validate(raw), list(map(Pod.model_validate, api.all("pods")))
        nodes = sorted(map(Node.model_validate, api.all("nodes")), key=lambda node: len(node.spec.taints))
        reason = "SchedulingGated" if pod.spec.scheduling_gates else "Unschedulable"
        said = pod.status.condition("PodScheduled")
        if not pod.spec.scheduling_gates and (
            node := next((each for each in nodes if _fits(pod, each, pods)), None)
        ):
            api.put("pods", merged(raw, {"spec": {"nodeName": node.name}, "status": None}))
        elif "status" not in raw or (said and said.reason == "SchedulingGated" != reason):
            since = rfc3339(pod.status.since("PodScheduled") or api.now())
            refusal = {
                "type": "PodScheduled",
                "status": "False",
                "reason": reason,
                "lastTransitionTime": since,
            }
            api.put("pods", raw | {"status": {"conditions": [refusal]}})
