"""Fills in what the probe, the kubelets and the controllers would have added to some manifests."""

import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from kpssh.api import names
from kpssh.api.conditions import READY
from kpssh.api.core import Node
from kpssh.api.host import HostState, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.manifests.reading import BadFile
from kpssh.api.pod import Pod
from kpssh.api.workloads import MOST_PODS, CronJob, RuntimeClass, Workload
from kpssh.planner.offline import workloads
from kpssh.planner.offline.claims import Claims
from kpssh.planner.offline.objects import Objects
from kpssh.planner.offline.workloads import PENDING, PriorityClass
from kpssh.planner.state.snapshot import FIELDS, Snapshot


def _probed(host: SSHHost, now: datetime) -> SSHHost:
    status = host.status
    if "state" in status.model_fields_set and status.state != HostState.AVAILABLE:
        return host
    if status.condition(READY) is None:
        status = status.with_condition(READY, True, now)
    return host.but(
        status=status.but(state=HostState.AVAILABLE, observed_generation=host.metadata.generation)
    )


def _registered(node: Node, claim: NodeClaim | None, now: datetime) -> Node:
    status = node.status.but(allocatable=node.status.allocatable or node.status.capacity)
    if status.condition(READY) is None:
        status = status.with_condition(READY, True, now)
    owners = node.metadata.owner_references + ((claim.as_owner(),) if claim and not node.claim_ref else ())
    labels = {names.HOSTNAME: node.name} | node.labels
    return node.but(metadata=node.metadata.but(labels=labels, owner_references=owners), status=status)


def _pods(objects: Objects) -> Iterator[tuple[Pod, Workload | None]]:
    by_class = workloads.priorities(objects[PriorityClass])
    given = objects[Pod]
    for pod in given:
        status = pod.status if pod.spec.node_name or pod.terminal else PENDING
        yield pod.but(spec=workloads.admitted(pod.spec, by_class, objects[RuntimeClass]), status=status), None

    taken = {pod.key for pod in given}
    made = Counter(maker for pod in given if pod.active for maker in workloads.makers(pod))
    present = {(each.kind, each.key) for each in objects[Workload]}
    for workload in objects[Workload]:
        owners = {
            (each.kind, f"{workload.namespace}/{each.name}") for each in workload.metadata.owner_references
        }
        missing = 0 if owners & present else max(0, workload.wanted - made[workload.kind, workload.key])
        if len(taken) + missing > MOST_PODS:
            raise BadFile(f"{workload.kind} {workload.key} brings the pods to more than {MOST_PODS:,}")
        spec = workloads.admitted(workload.spec.template.spec, by_class, objects[RuntimeClass])
        unnamed = (pod for pod in workloads.replicas(workload, spec) if pod.key not in taken)
        for pod in itertools.islice(unnamed, missing):
            taken.add(pod.key)
            yield pod, workload


def assemble(objects: Objects, now: datetime) -> Snapshot:
    """Unbound pods are pending, and a host is Available unless its status says otherwise."""
    fields: dict[str, Any] = {field: objects[model] for model, field in FIELDS.items()}
    claims = Claims(objects)
    fields["pods"] = [
        claims.provide(pod, maker) for pod, maker in _pods(objects) if not pod.spec.scheduling_gates
    ]
    fields["cron_jobs"] = [claims.provide_for_job(each) for each in objects[CronJob]]
    fields["workloads"] = {(each.kind, each.key): each for each in objects[Workload]}
    fields["volume_claims"] = list(claims.by_key.values())
    fields["hosts"] = [_probed(host, now) for host in objects[SSHHost]]
    owners = {claim.status.provider_id: claim for claim in objects[NodeClaim]}
    fields["nodes"] = [
        node if node.kept or node.adopted else _registered(node, owners.get(node.spec.provider_id), now)
        for node in objects[Node]
    ]
    return Snapshot(now, **fields)
