"""Initialization: the Node is Ready, set up, and has what the claim asked for. The host is then in use."""

from datetime import timedelta

from kpssh.api import karpenter, names, transitions
from kpssh.api.base import Json, Taint
from kpssh.api.core import Node
from kpssh.api.host import HostState, HostStatus, Learned, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.nodeclass import RemoveWhen
from kpssh.api.pod import Pod
from kpssh.api.values.duration import usual_seconds, utcnow
from kpssh.api.values.quantity import amounts, quantities
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.queue import soonest
from kpssh.kube.writes import add_finalizer, update, update_status
from kpssh.planner.state.offers import offer
from kpssh.planner.state.remembered import discover
from kpssh.planner.state.taints import is_young, youth_ends
from kpssh.planner.state.usage import last_pressure
from kpssh.provider.disruption.changes import seconds_until
from kpssh.provider.nodeclaim.admission import Admission
from kpssh.provider.nodeclaim.conditions import Progress, record_progress
from kpssh.provider.nodeclaim.registration import with_node
from kpssh.provider.nodeclaim.retire import retire

_EPHEMERAL = (
    "node.kubernetes.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
    names.UNREGISTERED,
)
# The resources that a kubelet reports from its start. A device plugin's come later, and may grow.
_BUILT_IN = ("cpu", "memory", "ephemeral-storage", "pods")
_RECORD_PRESSURE_EVERY = timedelta(minutes=1)


async def initialize(
    manager: Manager, claim: NodeClaim, host: SSHHost, node: Node, admission: Admission
) -> float | None:
    kube = manager.kube
    host = await update_status(kube, host, lambda current: _in_step(current, claim, node))
    await add_finalizer(kube, host, names.FINALIZER)
    # Reconcile again when the Node stops being young, to forget labels and resources that did not return.
    grown_up = (
        seconds_until(youth_ends(claim)) if host.status.discovered and is_young(claim, utcnow()) else None
    )
    if claim.status.holds(karpenter.INITIALIZED):
        await update_status(kube, claim, lambda now: _with_billed_cpu(now, node))
        return grown_up
    node = await _open_gates(manager, claim, node)
    if errand := claim.annotations.get(names.ERRAND):
        progress = (karpenter.INITIALIZED, None, "Errand", f"it is up for {errand} alone")
        await record_progress(kube, claim, progress)
        return None
    if lost := _lost_resource(manager, claim, host, node):
        message = f"host {host.name} had {lost} when it last joined, and its Node does not offer that now"
        manager.events.warning(claim, "ResourceGone", message)
        await retire(manager, claim, "insufficient_capacity")
        return None
    if node.adopted and host.parked and node.cordoned_by_us:
        return None  # it has a claim only so that it can be drained
    held_back = await admission.admit(claim, node)
    if waiting := unfinished(claim, node) or (held_back and ("AwaitingDaemonSets", held_back[0])):
        await record_progress(kube, claim, (karpenter.INITIALIZED, None, *waiting))
        return soonest(held_back[1] if held_back else None, grown_up)
    if node.registered or not node.adopted_as:
        await kube.patch(node, {"metadata": {"labels": {names.INITIALIZED: "true"}}}, unchanged=False)
    consistency = _consistency(claim, node)
    if not consistency[1]:
        manager.events.warning(claim, "FailedConsistencyCheck", consistency[3])
    await record_progress(kube, claim, (karpenter.INITIALIZED, True, "", ""), consistency)
    await update_status(kube, host, _timed)
    return grown_up


def _timed(host: SSHHost) -> HostStatus | None:
    """Records how long the join took. A Node that was adopted or restored had none, and no `address`."""
    joined = host.status.membership
    if not (joined and joined.since and joined.address):
        return None
    took = (utcnow() - joined.since).total_seconds()
    return host.status.but(join_seconds=usual_seconds(host.status.join_seconds, took))


def _with_billed_cpu(claim: NodeClaim, node: Node) -> karpenter.NodeClaimStatus | None:
    """The pool's limits count the CPUs that the Node reports, if those are more than the claim expected."""
    counted, real = claim.status.capacity, node.status.capacity
    is_more = amounts(real).get("cpu", 0) > amounts(counted).get("cpu", 0)
    return claim.status.but(capacity=counted | {"cpu": real["cpu"]}) if counted and is_more else None


def _lost_resource(manager: Manager, claim: NodeClaim, host: SSHHost, node: Node) -> str | None:
    """A resource that the claim requests because the host once had it, and that has not come back."""
    if (node_class := manager.caches.classes.get(claim.class_name)) is None or is_young(claim, utcnow()):
        return None
    pool = manager.caches.pools.get(claim.pool_name)
    known = offer(host, node_class, pool, list(manager.caches.overlays), claim.labels).capacity
    asked = amounts(claim.spec.resources.requests)
    return next(
        (key for key in asked if asked[key] and key not in known | amounts(node.status.allocatable)), None
    )


def _in_step(host: SSHHost, claim: NodeClaim, node: Node) -> HostStatus:
    """Updates the status from the Node. A host that karpenter-provider-ssh joined gains `membership` here."""
    host = host.but(status=with_node(host, claim, node, node.spec.provider_id))
    status = (
        transitions.put_in_use(host, claim) if host.state == HostState.CLAIMED and node.ready else host.status
    )
    now = utcnow()
    status = status.but(discovered=discover(node, claim, host, is_young(claim, now)))
    pressure, recorded = last_pressure(node, now), status.last_pressure_time
    if pressure and (recorded is None or pressure > recorded + _RECORD_PRESSURE_EVERY):
        status = status.but(last_pressure_time=pressure)
    real, promised = amounts(node.status.allocatable), amounts(claim.status.allocatable)
    short = {key: real[key] for key in _BUILT_IN if 0 < real.get(key, 0) < promised.get(key, 0)}
    if not short or node.adopted:
        return status
    learned = status.learned
    known = learned.allocatable if learned and learned.generation == host.metadata.generation else {}
    learned = Learned(allocatable=known | quantities(short), generation=host.metadata.generation)
    return status.but(learned=learned)


def is_ephemeral(taint: Taint) -> bool:
    unreachable = taint.key == "node.kubernetes.io/unreachable" and taint.effect == "NoSchedule"
    return unreachable or taint.key in _EPHEMERAL or taint.key.startswith("readiness.k8s.io/")


def unfinished(claim: NodeClaim, node: Node) -> tuple[str, str] | None:
    """The reason and message for a Node that is not initialized yet."""
    if not node.ready:
        ready = node.status.condition("Ready")
        return "NodeNotReady", ready.message if ready else ""
    for taint in node.spec.taints:
        if any(map(taint.same, claim.spec.startup_taints)):
            return "StartupTaintsExist", f"the startup taint {taint} is still there"
    if taint_left := next(filter(is_ephemeral, node.spec.taints), None):
        return "KnownEphemeralTaintsExist", f"the taint {taint_left} is still there"
    allocatable = amounts(node.status.allocatable)
    for resource, requested in amounts(claim.spec.resources.requests).items():
        if requested and not allocatable.get(resource):
            return "ResourceNotRegistered", f"the Node does not offer {resource} yet"
    return None


def _consistency(claim: NodeClaim, node: Node) -> Progress:
    real, promised = amounts(node.status.capacity), amounts(claim.status.capacity)
    short = [key for key in claim.spec.resources.requests if real.get(key, 0) < 0.9 * promised.get(key, 0)]
    if not short:
        return karpenter.CONSISTENT, True, "", ""
    message = f"the Node has under 90% of the {' and '.join(short)} that its SSHHost declares"
    return karpenter.CONSISTENT, False, "ConsistencyCheckFailed", message


def is_open(gate: RemoveWhen, node: Node, pods: list[Pod]) -> bool:
    if wanted := gate.node_condition:
        found = node.status.condition(wanted.type)
        return found is not None and found.status == wanted.status
    if not (ready := gate.pods_ready):
        return False
    matching = (
        pod for pod in pods if pod.namespace == ready.namespace and ready.selector.matches(pod.labels)
    )
    return sum(pod.ready and pod.active for pod in matching) >= ready.min_ready


async def _open_gates(manager: Manager, claim: NodeClaim, node: Node) -> Node:
    node_class = manager.caches.classes.get(claim.class_name)
    pods = manager.caches.pods_by_node[node.name]
    gates = node_class.spec.startup_taint_gates if node_class else ()
    keys = {gate.taint_key for gate in gates if is_open(gate.remove_when, node, pods)}
    done = [
        taint
        for taint in claim.spec.startup_taints
        if taint.key in keys and any(map(taint.same, node.spec.taints))
    ]
    if not done:
        return node

    def without(current: Node) -> Json:
        taints = [taint for taint in current.spec.taints if not any(map(taint.same, done))]
        return {"spec": {"taints": taints}}

    node = await update(manager.kube, node, without)
    for taint in done:
        manager.events.normal(node, "StartupTaintRemoved", f"the gate of {taint} has opened")
    return node
