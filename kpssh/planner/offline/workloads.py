"""The pods that workloads would make, as the API server would admit them."""

from collections.abc import Iterable, Iterator, Mapping

from kpssh.api.base import Metadata, OwnerReference, Resource, digest
from kpssh.api.conditions import Condition
from kpssh.api.pod import ClaimSource, Pod, PodSpec, PodStatus, Volume, VolumeClaimSpec
from kpssh.api.workloads import RuntimeClass, Workload
from kpssh.planner.state.requests import as_admitted

PENDING = PodStatus(conditions=(Condition(type="PodScheduled", status="False", reason="Unschedulable"),))
_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class PriorityClass(Resource):
    API_VERSION = "scheduling.k8s.io/v1"
    KIND = "PriorityClass"

    value: int
    global_default: bool = False


WORKLOADS = {
    "Deployment": "apps",
    "StatefulSet": "apps",
    "ReplicaSet": "apps",
    "Job": "batch",
    "ReplicationController": "",
}


def priorities(classes: Iterable[PriorityClass]) -> dict[str, int]:
    """Priorities by class name. The empty name holds the default."""
    found = dict(_SYSTEM_PRIORITIES)
    for each in classes:
        found |= {each.name: each.value, "": each.value} if each.global_default else {each.name: each.value}
    return found


def admitted(spec: PodSpec, by_class: Mapping[str, int], runtimes: Iterable[RuntimeClass]) -> PodSpec:
    priority = spec.priority or by_class.get(spec.priority_class_name, 0)
    return as_admitted(spec, runtimes).but(priority=priority)


def makers(pod: Pod) -> Iterator[tuple[str, str]]:
    """The kind and key of each workload that a pod, saved from a cluster, may be a replica of."""
    for owner in pod.metadata.owner_references:
        yield owner.kind, f"{pod.namespace}/{owner.name}"
        if owner.kind == "ReplicaSet":
            yield "Deployment", f"{pod.namespace}/{owner.name.rpartition('-')[0]}"


def replicas(workload: Workload, spec: PodSpec) -> Iterator[Pod]:
    """Pods named `<name>-0`, `<name>-1` and so on, without end."""
    template, kind = workload.spec.template.metadata, workload.kind
    labels = dict(template.labels)
    if kind == "Deployment":
        labels["pod-template-hash"] = digest([workload.name, workload.spec.template.dump()])[:10]
    if kind == "Job":
        labels |= dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), workload.name)
    shared = Metadata(
        name="",
        namespace=workload.namespace,
        labels=labels,
        annotations=template.annotations,
        owner_references=(OwnerReference(kind=kind, name=workload.name, controller=True),),
    )
    number = workload.spec.ordinals.start
    while True:
        name = f"{workload.name}-{number}"
        metadata = shared.but(name=name)
        if kind == "StatefulSet":
            own = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(number)}
            metadata = metadata.but(labels=labels | own)
        volumes = tuple(
            Volume(name=each.name, persistent_volume_claim=ClaimSource(claim_name=f"{each.name}-{name}"))
            for each in workload.spec.volume_claim_templates
        )
        own_spec = spec.but(volumes=spec.volumes + volumes) if volumes else spec
        yield Pod(metadata=metadata, spec=own_spec, status=PENDING)
        number += 1


def templated_claims(pod: Pod, workload: Workload | None) -> dict[str, VolumeClaimSpec]:
    """The PersistentVolumeClaims that controllers would make for a pod, by name."""
    templates = workload.spec.volume_claim_templates if workload else ()
    return {f"{each.name}-{pod.name}": each.spec for each in templates} | {
        f"{pod.name}-{each.name}": each.ephemeral.volume_claim_template.spec
        for each in pod.spec.volumes
        if each.ephemeral
    }
