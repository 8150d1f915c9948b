"""`kpssh why`. It only puts into words what the planner, the probe and the power process decide."""

import difflib
from dataclasses import dataclass, field

from kpssh.api import names
from kpssh.api.attribution import nodes_by_claim
from kpssh.api.buffer import CapacityBuffer
from kpssh.api.conditions import IN_PERSONAL_USE, READY
from kpssh.api.errors import KpsshError
from kpssh.api.holds import MAINTAINER, POWER
from kpssh.api.host import HostState, SSHHost
from kpssh.api.pod import Pod
from kpssh.api.workloads import CronJob
from kpssh.console import maintenance, why_ahead
from kpssh.console.snapshot import FleetSnapshot
from kpssh.console.view import claim_of, progress, prospects, remark, size, why_not_asked
from kpssh.console.words import counted, natural
from kpssh.fleet.history.states import HostPhase, phase_of, trouble_of
from kpssh.planner.ahead.forecast import forecast
from kpssh.planner.disruption.moving import staying_pods
from kpssh.planner.disruption.why import why_kept
from kpssh.planner.explain import Fit, explain
from kpssh.planner.state.anchors import kept_nodes
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.nodes import Stage
from kpssh.planner.state.requests import pod_requests
from kpssh.planner.state.snapshot import Snapshot
from kpssh.power.machine.proof import is_proved
from kpssh.power.wiring import wire

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Answer:
    subject: str
    summary: str
    details: list[tuple[str, str]] = field(default_factory=list)
    """A topic, and what there is to say of it."""
    hosts: list[tuple[str, bool, str]] = field(default_factory=list)
    """For a pod: each host or Node, whether the pod could go there, and why."""
    warnings: list[str] = field(default_factory=list)


def not_found(kind: str, name: str, known: list[str]) -> KpsshError:
    near = difflib.get_close_matches(name, known, 1)
    return KpsshError(f"there is no {kind} {name}" + (f"; did you mean {near[0]}?" if near else ""))


def find_host(snapshot: Snapshot, name: str) -> SSHHost:
    """Finds a host by its own name, its Node's or its claim's."""
    kept = kept_nodes(snapshot.nodes)
    for host in sorted(snapshot.hosts, key=lambda each: each.name != name):
        claim = claim_of(host, snapshot) if host.name != name else None
        node = kept.get(host.key)
        if name in (host.name, node and node.name, claim and claim.name, claim and claim.status.node_name):
            return host
    raise not_found("host", name, [host.name for host in snapshot.hosts])


def find_pod(snapshot: Snapshot, name: str, namespace: str | None = None) -> Pod:
    """Finds a pod by `name` or `namespace/name`. With no namespace, it searches all of them."""
    found = [
        pod for pod in snapshot.pods if name in (pod.name, pod.key) and namespace in (None, pod.namespace)
    ]
    if len(found) > 1:
        raise KpsshError(
            f"several pods have that name; say {' or '.join(sorted(f'pod/{p.key}' for p in found)[:5])}"
        )
    if not found:
        raise not_found("pending or running pod", name, [pod.key for pod in snapshot.pods][:5000])
    return found[0]


def _verdict(verdict: Fit, host: SSHHost | None, snapshot: Snapshot) -> tuple[str, bool, str]:
    name = verdict.name if host else f"node/{verdict.name}"
    if verdict.cause:
        # If no pool can launch the host, its own status gives the more specific reason.
        more = remark(host, snapshot.now) if host and verdict.stage is None else ""
        adds_to_cause = more and not more.startswith(verdict.cause)
        return name, False, f"{verdict.cause}: {more}" if adds_to_cause else more or verdict.cause
    if verdict.stage in (Stage.SETTLED, Stage.JOINING):
        return name, True, "has room" if verdict.stage == Stage.SETTLED else "is joining, and has room"
    ability = "can wake for" if verdict.wake else "can join"
    step = "is being woken for" if verdict.stage == Stage.WANTED else ability
    return name, True, f"{step} NodePool {verdict.pool}"


def why_pod(fleet: FleetSnapshot, pod: Pod) -> Answer:
    snapshot, subject = fleet.snapshot, f"pod {pod.key}"
    if node := pod.spec.node_name:
        host = next((c.host_name for c in snapshot.claims if c.ours and c.status.node_name == node), None)
        advice = f"; `kubectl -n {pod.namespace} describe pod {pod.name}` shows why it is not Ready"
        rest = "" if pod.ready else advice
        reasons = (why for each, why in staying_pods(snapshot) if each is pod)
        stays = [("Stays", f"it is not moved, because it {why}") for why in reasons]
        return Answer(
            subject, f"has its place, on Node {node}" + (f" (host {host})" if host else "") + rest, stays
        )
    if (prospect := prospects(snapshot).get(pod.key)) is None:
        return Answer(subject, why_not_asked(pod))
    hosts, asked = {host.name: host for host in snapshot.hosts}, pod_requests(pod)
    verdicts = sorted(explain(snapshot, pod), key=lambda each: (bool(each.cause), natural(each.name)))
    details = [("Requests", f"{asked.get('cpu', 0) / 1000:g} CPU, {size(asked.get('memory', 0))} of memory")]
    place, reason = prospect
    if place is None:
        details.append(("Reason", reason))
        if any(not each.cause for each in verdicts):
            details.append(("Others", "alone it would fit, but other pending pods take the room first"))
    elif place in hosts and (step := progress(hosts[place], snapshot)):
        details.append((place, step))
    summary = f"is pending: {reason}" if place else "is pending, and no host can take it"
    rows = [_verdict(each, hosts.get(each.name), snapshot) for each in verdicts]
    return Answer(subject, summary, details, rows, fleet.warnings())


def _membership(host: SSHHost, snapshot: Snapshot) -> list[tuple[str, str]]:
    if claim := claim_of(host, snapshot):
        node = claim.status.node_name
        if host.state == HostState.CLAIMED and not claim.deleting:
            return [("Joining", f"for NodeClaim {claim.name}: {progress(host, snapshot)}")]
        pods = sorted(pod.key for pod in snapshot.pods if pod.spec.node_name == node and pod.reschedulable)
        more = f" and {len(pods) - _NAMES_SHOWN} more" if len(pods) > _NAMES_SHOWN else ""
        listed = f": {', '.join(pods[:_NAMES_SHOWN])}{more}" if pods else ""
        return [
            ("Node", f"{node}, with {counted(len(pods), 'pod')}{listed}"),
            ("Kept", why_kept(snapshot, claim)),
        ]
    launchable_hosts = Cluster(snapshot).launchable_hosts
    if pools := sorted({each.pool for each in launchable_hosts.nodes if each.name == host.name}):
        return [("Pool", f"it joins NodePool {' or '.join(pools)} when a pending pod needs it")]
    idle = [
        ("Pool", f"NodePool {name} launches nothing: {why}")
        for name, why in sorted(launchable_hosts.idle_pools.items())
    ]
    return [("Pool", f"it cannot join now: it is {launchable_hosts.obstacles[host.name]}"), *idle]


def _kept_node(host: SSHHost, snapshot: Snapshot) -> list[tuple[str, str]]:
    if host.status.claim_ref or (node := kept_nodes(snapshot.nodes).get(host.key)) is None or not node.kept:
        return []
    lift = f"; `kubectl uncordon {node.name}` lets the host join again" if node.cordoned_by_others else ""
    return [("Node", f"{node.name} is kept, because {node.annotations[names.KEPT]}{lift}")]


def _adoption(host: SSHHost, snapshot: Snapshot) -> list[tuple[str, str]]:
    if not any(node.adopted_as for node in snapshot.nodes if node.name == host.name) or host.released:
        return []
    return [("Adopted", f"`kpssh host release {host.name}` gives it back")]


def _health(host: SSHHost, snapshot: Snapshot) -> list[tuple[str, str]]:
    status, ready = host.status, host.status.condition(READY)
    # Ignore the Ready condition of a parked host, because it is out of date.
    bad = [c for c in status.conditions if c.message and (c.status == "True") != (c.type == READY)]
    found = [
        ("In use", c.message) if c.type == IN_PERSONAL_USE else ("Health", f"{c.reason}: {c.message}")
        for c in bad
        if c.type != READY or not host.parked
    ]
    if ready is None:
        found.append(("Health", "it has not been probed yet"))
    elif ready.status == "True" and not host.parked:
        found.append(("Health", "it answers the probe"))
    if (backoff := status.backoff) and backoff.lasts(snapshot.now, host.metadata.generation):
        pause = f"{backoff.end}, after {counted(backoff.failures, 'failure')}"
        said = any(backoff.message in text for _, text in found)
        found.append(("Backed off", pause if said else f"{pause}: {backoff.message}"))
    return found


def _holds(host: SSHHost) -> list[tuple[str, str]]:
    found, held = [], host.holds
    for hold in held.parks:
        if hold.owner != MAINTAINER and (hold.owner != POWER or not host.spec.power):
            found.append(("Parked", f"by {hold}; `kpssh host unpark {host.name}` lifts that"))
    for hold in held.requests:
        if not hold.park and hold.owner != MAINTAINER:
            rank = f"outranks the policy until `kpssh host auto {host.name}`"
            rank = f"lapses {hold.lasts} after it was last made" if hold.lasts else rank
            standing = rank if hold == held.request else "is outranked"
            found.append(("Request", f"`{hold.request}`, by {hold}, {standing}"))
    return found


def _power(host: SSHHost, snapshot: Snapshot) -> list[tuple[str, str]]:
    spec, status = host.spec.power, host.status.power
    if spec is None:
        command = f"kpssh host {'adopt' if host.spec.adoption else 'add'} --device --outlet"
        return [("Power", f"it has no outlet, so it stays on; `{command}` gives it one")]
    state = f"{status.state}: {status.message}" if status else "`kpssh power` has not looked at it yet"
    found = [("Power", state), ("Outlet", f"{spec.outlet} of {spec.device_ref.name}, policy {spec.policy}")]
    devices = {device.name: device for device in snapshot.power_devices}
    if status and is_proved(host, wire([host], devices)[host.name]):
        found.append(("Proof", f"that outlet is known to feed it ({status.proved_by})"))
    return found


def why_host(fleet: FleetSnapshot, host: SSHHost) -> Answer:
    snapshot, claim = fleet.snapshot, claim_of(host, fleet.snapshot)
    node = nodes_by_claim([claim], snapshot.nodes).get(claim.name) if claim else None
    standing = host, snapshot.now, claim, node
    phase, trouble = phase_of(*standing), trouble_of(*standing)
    kept = _kept_node(host, snapshot)
    details = [*_adoption(host, snapshot), *kept, *_membership(host, snapshot), *_health(host, snapshot)]
    coming = forecast(snapshot)
    details += [*why_ahead.of_host(host.name, coming), *_holds(host), *_power(host, snapshot)]
    if maintained := maintenance.standing(host, snapshot):
        details.append(("Maintained", maintained))
    if trouble:
        is_told = any(trouble.cause in text for _, text in details)
        details = details if is_told else [("Fault", trouble.cause), ("Fix", trouble.fix), *details]
    summary = f"is {phase.lower()}" + (" and being removed" if host.deleting else "")
    if host.name in fleet.billed and phase == HostPhase.FAULTY and not (claim or kept or host.adopted):
        summary += ", and has a Node with no claim"
    return Answer(
        f"host {host.name}",
        summary,
        details,
        warnings=[*fleet.warnings(host.segment), *coming.faults[:_NAMES_SHOWN]],
    )


def why_ahead_of(fleet: FleetSnapshot, kind: str, name: str) -> Answer:
    """`kind` is CronJob or CapacityBuffer, and `name` may begin with its namespace."""
    snapshot = fleet.snapshot
    known: list[CronJob | CapacityBuffer] = [
        *(snapshot.cron_jobs if kind == CronJob.KIND else snapshot.buffers)
    ]
    if not (found := [each for each in known if name in (each.name, each.key)]):
        raise not_found(kind, name, [each.key for each in known])
    if len(found) > 1:
        raise KpsshError(f"several have that name; say {' or '.join(sorted(each.key for each in found)[:5])}")
    subject, coming = found[0], forecast(snapshot)
    if isinstance(subject, CronJob):
        summary, details = why_ahead.of_cron_job(subject, coming, snapshot)
    else:
        summary, details = why_ahead.of_buffer(subject, coming)
    return Answer(f"{kind} {subject.key}", summary, details, warnings=fleet.warnings())
