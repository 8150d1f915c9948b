"""The fleet in one JSON document. `kpssh status` and the dashboard both show it."""

import asyncio
from collections import Counter, defaultdict
from datetime import datetime
from enum import StrEnum

from kpssh.api import karpenter
from kpssh.api.base import Json
from kpssh.api.conditions import READY
from kpssh.api.holds import POWER
from kpssh.api.host import ADOPTION_PENDING, ADOPTION_REFUSED, HostState, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.api.power import PowerState
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.values.duration import rfc3339
from kpssh.api.values.quantity import Amounts, amounts
from kpssh.console.snapshot import Console, FleetSnapshot
from kpssh.console.words import natural
from kpssh.fleet.savings import saving
from kpssh.planner.plan import plan
from kpssh.planner.state.offers import billed_cpu
from kpssh.planner.state.requests import add, pod_requests
from kpssh.planner.state.snapshot import Snapshot


class HostPhase(StrEnum):
    """A host's state and its power state, in one word."""

    JOINED = "Joined"
    JOINING = "Joining"
    LEAVING = "Leaving"
    IDLE = "Idle"
    WAKING = "Waking"
    HALTING = "Halting"
    ASLEEP = "Asleep"
    PARKED = "Parked"
    PENDING = "Pending"
    FAULTY = "Faulty"


_OF_A_CLAIM = {
    HostState.CLAIMED: HostPhase.JOINING,
    HostState.IN_USE: HostPhase.JOINED,
    HostState.LEAVING: HostPhase.LEAVING,
}
_OF_POWER = {
    PowerState.BOOTING: HostPhase.WAKING,
    PowerState.PARKING: HostPhase.HALTING,
    PowerState.HALTING: HostPhase.HALTING,
    PowerState.OFF: HostPhase.ASLEEP,
    PowerState.FAILED: HostPhase.FAULTY,
}
_OTHERWISE = {
    HostState.AVAILABLE: HostPhase.IDLE,
    HostState.UNHEALTHY: HostPhase.FAULTY,
    HostState.MAINTENANCE: HostPhase.PARKED,
}


def phase_of(host: SSHHost) -> HostPhase:
    power = _OF_POWER.get(host.status.power.state) if host.status.power else None
    ready = host.status.condition(READY)
    if host.state == HostState.UNHEALTHY and ready and ready.reason == ADOPTION_PENDING:
        return power or (HostPhase.FAULTY if host.status.holds(ADOPTION_REFUSED) else HostPhase.PENDING)
    return _OF_A_CLAIM.get(host.state) or power or _OTHERWISE.get(host.state, HostPhase.PENDING)


def since(host: SSHHost) -> datetime | None:
    """When the phase began, as nearly as the status tells."""
    status = host.status
    if status.membership and host.state in (HostState.CLAIMED, HostState.IN_USE):
        return status.membership.joined_at or status.membership.since
    if status.power and status.power.state in _OF_POWER:
        return status.power.since
    if host.state in (HostState.AVAILABLE, HostState.UNHEALTHY):
        return max(filter(None, (status.since(READY), status.last_used_time)), default=None)
    return None


def size(value: float) -> str:
    return f"{value / 2**30:.1f}Gi" if value >= 2**30 else f"{value / 2**20:.0f}Mi"


def remark(host: SSHHost, now: datetime) -> str:
    """What is wrong with a host, or what it waits for."""
    status, ready = host.status, host.status.condition(READY)
    if status.power and status.power.state == PowerState.FAILED:
        return status.power.message
    if (refused := status.condition(ADOPTION_REFUSED)) and refused.status == "True":
        return refused.message
    if phase_of(host) == HostPhase.PARKED or (host.holds.blocker and not host.holds.request):
        return "parked" + "".join(f" by {hold}" for hold in host.holds.parks[:1])
    should_answer = phase_of(host) in (HostPhase.FAULTY, HostPhase.JOINED, HostPhase.JOINING)
    if ready and ready.status == "False" and should_answer:
        return ready.message
    if status.backoff and status.backoff.lasts(now, host.metadata.generation):
        return status.backoff.message
    if host.deleting:
        return "being removed"
    return status.power.message if status.power and not status.claim_ref else ""


def claim_of(host: SSHHost, snapshot: Snapshot) -> NodeClaim | None:
    return next((claim for claim in snapshot.claims if host.serves(claim)), None)


def progress(host: SSHHost, snapshot: Snapshot) -> str:
    """How far a host is with joining, or else its `remark`."""
    claim, status = claim_of(host, snapshot), host.status
    if claim is None or host.state != HostState.CLAIMED:
        return remark(host, snapshot.now)
    if status.membership is None:
        return "its join has yet to begin"
    if status.membership.joined_at is None:
        step = "join" if _is_installed(host, claim.class_name, snapshot) else "install"
        return f"running {step} of {status.membership.profile}"
    waiting = (claim.status.condition(kind) for kind in (karpenter.REGISTERED, karpenter.INITIALIZED))
    said = next((each.message for each in waiting if each and each.status != "True" and each.message), "")
    return said or "it has joined; waiting for its Node to be Ready"


def _is_installed(host: SSHHost, class_name: str, snapshot: Snapshot) -> bool:
    profiles: dict[str, SSHJoinProfile] = {each.name: each for each in snapshot.profiles}
    node_class = next((each for each in snapshot.classes if each.name == class_name), None)
    profile = profiles.get(node_class.spec.join_profile_ref.name) if node_class else None
    return bool(node_class and profile and profile.is_installed(host, node_class))


def _room(host: SSHHost) -> Amounts:
    return amounts({**(host.status.observed_capacity or {}), **(host.spec.capacity or {})})


def _host(host: SSHHost, claim: NodeClaim | None, pods: list[Pod], fleet: FleetSnapshot) -> Json:
    asked: Amounts = {}
    for pod in pods:
        add(asked, pod_requests(pod).items())
    room = (claim and amounts(claim.status.allocatable)) or _room(host)
    power, began, message = host.spec.power, since(host), remark(host, fleet.snapshot.now)
    return {
        "name": host.name,
        "address": host.spec.address,
        "class": host.host_class,
        "segment": host.segment,
        "arch": host.status.observed_arch,
        "phase": phase_of(host),
        "since": began and rfc3339(began),
        "state": host.state,
        "power": power and (host.status.power.state if host.status.power else PowerState.UNKNOWN),
        "policy": power and power.policy,
        "outlet": power and f"{power.device_ref.name}/{power.outlet}",
        "node": claim and claim.status.node_name,
        "nodePool": claim and claim.pool_name,
        "pods": len(pods),
        "cpu": {"requested": asked.get("cpu", 0) / 1000, "available": room.get("cpu", 0) / 1000},
        "memory": {"requested": asked.get("memory", 0), "available": room.get("memory", 0)},
        "pricePerHour": fleet.prices.get(host.name, 0),
        "holds": [
            hold.model_dump(exclude={"id"})
            for hold in dict.fromkeys((*host.holds.parks, *host.holds.requests))
            if hold.owner != POWER
        ],
        "message": message or (progress(host, fleet.snapshot) if host.state == HostState.CLAIMED else ""),
    }


def prospects(snapshot: Snapshot) -> dict[str, tuple[str | None, str]]:
    """For each pod that needs a place: where the planner puts it, and what it waits for."""
    result, hosts = plan(snapshot), {host.name: host for host in snapshot.hosts}
    found: dict[str, tuple[str | None, str]] = {
        each.pod.key: (None, each.reason) for each in result.unschedulable
    }
    for launch in result.launches:
        name = launch.offer.host.name
        step = "wake and join" if launch.wake else "join"
        found |= {pod.key: (name, f"waiting for {name} to {step}") for pod in launch.pods}
    for key, name in result.placed.items():
        joining = name in hosts and hosts[name].state != HostState.IN_USE
        has_room = f"{name} has room; waiting for the scheduler"
        found[key] = (name, f"waiting for {name} to finish joining" if joining else has_room)
    return found


def _pending(snapshot: Snapshot) -> list[Json]:
    found = prospects(snapshot)
    return [
        {
            "pod": pod.key,
            "since": (created := pod.metadata.creation_timestamp) and rfc3339(created),
            "host": found[pod.key][0],
            "reason": found[pod.key][1],
        }
        for pod in sorted(snapshot.pods, key=lambda each: each.key)
        if pod.key in found and not pod.spec.node_name
    ]


def _savings(fleet: FleetSnapshot) -> Json:
    """The savings compared with keeping every host joined and powered."""
    hosts = fleet.snapshot.hosts
    out = [host for host in hosts if host.name not in fleet.billed]
    saved = [saving(host, fleet.prices.get(host.name, 0), billed=host.name in fleet.billed) for host in hosts]
    return {
        "cpus": sum(map(billed_cpu, out)) / 1000,
        "totalCPUs": sum(map(billed_cpu, hosts)) / 1000,
        "pricePerHour": round(sum(each.price_per_hour for each in saved), 6),
        "totalPricePerHour": round(sum(fleet.prices.values()), 6),
        "hostsAsleep": sum(phase_of(host) == HostPhase.ASLEEP for host in hosts),
        "watts": round(sum(each.watts for each in saved), 3),
    }


def fleet_view(fleet: FleetSnapshot) -> Json:
    snapshot = fleet.snapshot
    claims = {claim.uid: claim for claim in snapshot.claims}
    on_node: dict[str | None, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods:
        if pod.spec.node_name and not pod.terminal:
            on_node[pod.spec.node_name].append(pod)
    hosts = []
    for host in sorted(snapshot.hosts, key=lambda each: natural(each.name)):
        claim = claims.get(host.status.claim_ref.uid) if host.status.claim_ref else None
        hosts.append(_host(host, claim, on_node[claim.status.node_name if claim else None], fleet))
    phases = Counter(host["phase"] for host in hosts)
    return {
        "time": rfc3339(snapshot.now),
        "phases": {phase: phases[phase] for phase in HostPhase if phases[phase]},
        "hosts": hosts,
        "pendingPods": _pending(snapshot),
        "savings": _savings(fleet),
        "pause": snapshot.pause and snapshot.pause.model_dump(mode="json"),
        "warnings": fleet.warnings(),
    }


async def current_view(console: Console) -> Json:
    view = await asyncio.to_thread(fleet_view, console.fleet_snapshot())
    if trouble := console.trouble():
        # While the watches fail, Leases look stale too, so drop the warnings about missing processes.
        view["warnings"] = [f"this may be out of date: {trouble}"]
    return view
