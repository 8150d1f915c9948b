"""The checks that need only what the API holds. Pure."""

import json
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from kpssh.api import names
from kpssh.api.conditions import READY
from kpssh.api.host import ADOPTION_PENDING, ADOPTION_REFUSED, ZOMBIE, HostState, HostStatus, SSHHost
from kpssh.api.karpenter import DRIFTED, NodePool, TemplateSpec
from kpssh.api.pod import Pod
from kpssh.api.power import PowerState
from kpssh.console.doctor.findings import Finding, Level, error, from_message, warning
from kpssh.console.snapshot import FleetSnapshot, outage
from kpssh.console.words import natural, some
from kpssh.fleet.history.states import failed_attempt
from kpssh.planner.disruption.drift import CA_DRIFT
from kpssh.planner.errands import renewal
from kpssh.planner.masks import indices
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.parsed_pods import parse_pod
from kpssh.planner.state.pools import pool_fault
from kpssh.planner.state.snapshot import Snapshot
from kpssh.power.machine.policy import window_fault
from kpssh.power.machine.proof import is_proved
from kpssh.power.outlets import Fault
from kpssh.power.wiring import wire
from kpssh.probe.verdict import CAPACITY_DRIFT
from kpssh.profiles.lint import misspelt_vars
from kpssh.provider.readiness import class_fault

_STUCK = ("AuthFailed", "HostKeyMismatch", "NotObserved", "UnknownOutlet", "UnknownState")
_DEFAULT_EXPIRY = TemplateSpec.model_fields["expire_after"].default
_OFF_OUR_NODES = {
    "requiredDuringSchedulingIgnoredDuringExecution": {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": names.MANAGED, "operator": "DoesNotExist"}]}]
    }
}


def _patch(target: str, template_spec: object) -> str:
    body = json.dumps({"spec": {"template": {"spec": template_spec}}}, separators=(",", ":"))
    return f"kubectl patch {target} --type merge -p {shlex.quote(body)}"


def processes(fleet: FleetSnapshot) -> Iterator[Finding]:
    if pause := fleet.snapshot.pause:
        yield warning(pause.notice, "run `kpssh resume` when it is no longer needed")
    for role in fleet.absent():
        command = f"kpssh run --segment {role[1]}" if role[1] else "kpssh run"
        yield error(outage(role), f"start `{command}`, or look at its pod if the chart is installed")


def refusals(fleet: FleetSnapshot) -> Iterator[Finding]:
    level = Level.ERROR if any(pod.provisionable for pod in fleet.snapshot.pods) else Level.WARNING
    for each in fleet.refusals:
        yield Finding(
            level, each, "mend the webhook, policy, quota or right that it names; kpssh keeps trying"
        )


def hosts(found: Iterable[SSHHost], snapshot: Snapshot) -> Iterator[Finding]:
    """Reachability, host keys, sudo, the memory cgroup, the clock and the rest of the probe's verdict."""
    for host in sorted(found, key=lambda each: natural(each.name)):
        subject, more = f"host {host.name}", f"see `kpssh why host/{host.name}`"
        ready, backoff = host.status.condition(READY), host.status.backoff
        # The Secrets check reports a missing Secret once, so do not repeat it for each host.
        if ready and ready.status == "False" and not host.parked:
            if backoff and backoff.reason == ready.reason:
                trouble = failed_attempt(host, backoff, snapshot.now)
                yield error(f"{subject}: {trouble.cause}", trouble.fix)
            elif ready.reason not in ("SecretNotFound", "Halting", ZOMBIE, ADOPTION_PENDING):
                yield from_message(subject, ready.message, more)
        elif backoff and backoff.lasts(snapshot.now, host.metadata.generation):
            yield error(f"{subject} is backed off: {backoff.message}", more)
        elif backoff and backoff.failures > 1 and backoff.generation == host.metadata.generation:
            yield warning(f"{subject} has failed {backoff.failures} times in a row: {backoff.message}", more)
        if host.parked and (unknown := _never_measured(host)):
            fix = f"kpssh host wake {host.name} && kpssh host auto {host.name}"
            yield warning(
                f"{subject} is out, and no probe has found its {unknown}, so pods may not wake it", fix
            )
        for kind in (ZOMBIE, CAPACITY_DRIFT, ADOPTION_REFUSED):
            if (condition := host.status.condition(kind)) and condition.status == "True":
                yield from_message(subject, condition.message, more, Level.WARNING)
        if host.parked and renewal(host, snapshot.now):
            yield warning(
                f"{subject} is out, and its kubelet's certificate will expire unless the kubelet runs",
                f"kpssh host wake {host.name}",
            )


def _never_measured(host: SSHHost) -> str | None:
    """What the planner lacks of a host that pods are meant to wake, as after a restore from Git."""
    if host.spec.power is None or host.spec.power.policy != "OnDemand" or host.adopted:
        return None
    if not host.has_known_size:
        return "size"
    return None if host.status.observed_arch or names.ARCH in host.spec.node_labels else "architecture"


def outlets(snapshot: Snapshot) -> Iterator[Finding]:
    devices = {device.name: device for device in snapshot.power_devices}
    plugs, unproved = wire(snapshot.hosts, devices), []
    for device in snapshot.power_devices:
        if (ready := device.status.condition(READY)) and ready.status == "False":
            yield from_message(
                f"PowerDevice {device.name}", ready.message, "check its address and its Secret"
            )
    for host in sorted(snapshot.hosts, key=lambda each: natural(each.name)):
        if (power := host.spec.power) is None:
            continue
        plug, status = plugs[host.name], host.status.power
        more = f"correct spec.power, or try `kpssh host cycle {host.name}`"
        if fault := plug if isinstance(plug, Fault) else window_fault(power, snapshot.now):
            yield from_message(f"host {host.name}", fault.message, "correct spec.power")
        elif status and (status.state == PowerState.FAILED or status.reason in _STUCK):
            yield from_message(f"host {host.name}", status.message, more)
        elif not is_proved(host, plug):
            unproved.append(host.name)
    if unproved:
        fix = f"run `kpssh host cycle {' '.join(unproved)}` while you watch"
        yield warning(
            f"nothing shows yet that the outlets of {some(unproved)} feed them, so they are not cut", fix
        )
    probed = (host for host in snapshot.hosts if host.spec.power and host.status.holds(READY))
    if old := sorted((host.name for host in probed if not host.status.identity), key=natural):
        problem = f"the shim on {some(old)} does not say which machine it is, so it does not sleep by itself"
        yield warning(problem, "run the script of `kpssh host harden` there again")


def pools(snapshot: Snapshot) -> Iterator[Finding]:
    ours = [pool for pool in snapshot.pools if pool.ours]
    classes = {each.name for each in snapshot.classes}
    if not ours:
        yield error("no NodePool refers to an SSHNodeClass", "run `kpssh init`")
    for pool in ours:
        if fault := pool_fault(pool):
            yield from_message(f"NodePool {pool.name}", fault, f"kubectl edit nodepool {pool.name}")
        if pool.class_name not in classes:
            fix = f"run `kpssh init --name {pool.class_name}`, or correct nodeClassRef"
            yield error(
                f"NodePool {pool.name} names SSHNodeClass {pool.class_name}, which does not exist", fix
            )
    for node_class in snapshot.classes:
        subject, edit = f"SSHNodeClass {node_class.name}", f"kubectl edit sshnodeclass {node_class.name}"
        profile = snapshot.profile_of(node_class)
        for slip in misspelt_vars(profile, node_class.spec.vars) if profile else ():
            yield warning(f"{subject}: {slip}", edit)
        if found := class_fault(node_class, profile, snapshot.hosts):
            yield from_message(subject, found[1], edit)
        elif (backoff := node_class.status.backoff) and backoff.lasts(
            snapshot.now, node_class.metadata.generation
        ):
            yield from_message(f"{subject} is backed off", backoff.message, edit)
    drifts = ((claim, claim.status.condition(DRIFTED)) for claim in snapshot.claims if claim.ours)
    if stale := [claim.host_name or claim.name for claim, why in drifts if why and why.reason == CA_DRIFT]:
        fix = f"keep the old CA until they have joined again; see `kpssh why host/{stale[0]}`"
        yield warning(f"the cluster's CA has changed since {some(stale)} joined", fix)
    used = [each for each in snapshot.classes if any(pool.class_name == each.name for pool in ours)]
    if used and (
        left := [host.name for host in snapshot.hosts if not any(each.selects(host) for each in used)]
    ):
        yield warning(
            f"no NodePool's class selects {some(left)}", "label them to match a class's hostSelector"
        )


def _adopting(snapshot: Snapshot) -> set[str]:
    """The classes of adopted workers, to which a pool's taints and expiry do not apply."""
    return {each.name for each in snapshot.classes if each.adopts}


def _barriers(pool: NodePool) -> set[str]:
    return {str(taint) for taint in pool.spec.template.spec.taints if taint.effect != "PreferNoSchedule"}


def overlaps(snapshot: Snapshot) -> Iterator[Finding]:
    """Finds pools that compete with another provider's for the same pods, for lack of a taint of their
    own."""
    dynamic = [pool for pool in snapshot.pools if pool.spec.replicas is None]
    for pool in (each for each in dynamic if each.ours and each.class_name not in _adopting(snapshot)):
        if rivals := [each.name for each in dynamic if not each.ours and _barriers(pool) <= _barriers(each)]:
            taints = [each.dump() for each in pool.spec.template.spec.taints]
            taints.append({"key": names.POOL_TAINT, "effect": "NoSchedule"})
            patch = _patch(f"nodepool {pool.name}", {"taints": taints})
            yield warning(
                f"NodePool {pool.name} takes the same pods as another provider's {some(rivals)}, "
                "so both may add a node for one pod",
                f"taint it, and have its pods tolerate that: {patch}",
            )


def expiry(snapshot: Snapshot) -> Iterator[Finding]:
    for pool in snapshot.pools:
        expires = pool.ours and pool.class_name not in _adopting(snapshot)
        if expires and pool.spec.template.spec.expire_after == _DEFAULT_EXPIRY:
            yield warning(
                f"NodePool {pool.name} has the default expireAfter, {_DEFAULT_EXPIRY}, so every node is "
                "drained after 30 days only to join again",
                _patch(f"nodepool {pool.name}", {"expireAfter": "Never"}),
            )


def _workload(pod: Pod) -> str:
    owner = next(iter(pod.metadata.owner_references), None)
    if owner and owner.kind == "ReplicaSet":
        return f"deployment {owner.name.rpartition('-')[0]}"
    return f"{owner.kind.lower()} {owner.name}" if owner else f"pod {pod.name}"


def _at_its_best(host: SSHHost, now: datetime) -> SSHHost:
    """The host as if it were Available, with a dummy size. Only its labels and taints matter here."""
    status = HostStatus(
        state=HostState.AVAILABLE,
        observed_generation=host.metadata.generation,
        observed_arch=host.status.observed_arch,
        observed_capacity={"cpu": "1", "memory": "1Gi"},
    )
    return host.but(
        metadata=host.metadata.but(annotations={}), status=status.with_condition(READY, True, now)
    )


def essentials(snapshot: Snapshot) -> Iterator[Finding]:
    """Warns if kpssh or CoreDNS can be scheduled on a host that may leave or sleep under it."""
    everyone = {host.name for host in snapshot.hosts}
    sleepers = {host.name for host in snapshot.hosts if host.spec.power}
    watched = {
        ("app.kubernetes.io/name", "kpssh"): ("kpssh", everyone),
        ("k8s-app", "kube-dns"): ("CoreDNS", sleepers),
    }
    healed = [_at_its_best(host, snapshot.now) for host in snapshot.hosts]
    # With no Nodes, adopted workers drop out. They are drained only when their pods fit elsewhere.
    cluster = Cluster(replace(snapshot, hosts=healed, claims=(), nodes=(), dead_segments=frozenset()))
    seen = set()
    for pod in snapshot.pods:
        for label, (what, risky) in watched.items():
            is_watched = label in pod.labels.items() and not pod.stays_with_node
            if not is_watched or (pod.namespace, _workload(pod)) in seen:
                continue
            seen.add((pod.namespace, workload := _workload(pod)))
            own = parse_pod(pod)
            nodes = indices(cluster.selected(own) & cluster.tolerated(own.tolerations))
            if reach := {cluster.nodes[index].name for index in nodes} & risky:
                fix = _patch(f"-n {pod.namespace} {workload}", {"affinity": {"nodeAffinity": _OFF_OUR_NODES}})
                if workload.startswith("pod ") or pod.spec.affinity.node_affinity.required:
                    fix = f"add `{names.MANAGED} DoesNotExist` to its required node affinity"
                problem = f"{what} ({workload}) can land on {some(reach)}, which may leave or sleep under it"
                yield warning(problem, fix)
