"""The fleet in one JSON document. `kpssh status` and the dashboard both show it."""

import asyncio
from collections import Counter, defaultdict
from datetime import datetime

from kpssh.api import karpenter
from kpssh.api.attribution import nodes_by_claim
from kpssh.api.base import Json
from kpssh.api.conditions import READY
from kpssh.api.core import Node
from kpssh.api.holds import POWER
from kpssh.api.host import ADOPTION_REFUSED, HostState, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.api.power import PowerState
from kpssh.api.values.duration import rfc3339
from kpssh.api.values.quantity import Amounts, amounts
from kpssh.console.snapshot import Console, FleetSnapshot
from kpssh.console.words import natural
from kpssh.fleet.history.states import HostPhase, phase_of, since, trouble_of
from kpssh.planner.disruption.flapping import workload
from kpssh.planner.plan import plan
from kpssh.planner.state.offers import billed_cpu
from kpssh.planner.state.requests import add, pod_requests
from kpssh.planner.state.snapshot import Snapshot


def size(value: float) -> str:
    return f"{value / 2**30:.1f}Gi" if value >= 2**30 else f"{value / 2**20:.0f}Mi"


def remark(host: SSHHost, now: datetime) -> str:
    """What is wrong with a host, or what it waits for."""
    status, ready = host.status, host.status.condition(READY)
    if status.power and status.power.state == PowerState.FAILED:
        return status.power.message
    if (refused := status.condition(ADOPTION_REFUSED)) and refused.status == "True":
        return refused.message
    if turn := host.turn:
        return str(turn)
    if phase_of(host, now) == HostPhase.PARKED or (host.holds.blocker and not host.holds.request):
        return "parked" + "".join(f" by {hold}" for hold in host.holds.parks[:1])
    should_answer = phase_of(host, now) in (HostPhase.FAULTY, HostPhase.JOINED, HostPhase.JOINING)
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
    node_class = next((each for each in snapshot.classes if each.name == class_name), None)
    profile = snapshot.profile_of(node_class) if node_class else None
    return bool(node_class and profile and profile.is_installed(host, node_class))


def _drain(claim: NodeClaim | None) -> str:
    drained = claim.status.condition(karpenter.DRAINED) if claim and claim.deleting else None
    return drained.message if drained else ""


def _room(host: SSHHost) -> Amounts:
    return amounts({**(host.status.observed_capacity or {}), **(host.spec.capacity or {})})


def _host(
    host: SSHHost, claim: NodeClaim | None, node: Node | None, pods: list[Pod], fleet: FleetSnapshot
) -> Json:
    asked: Amounts = {}
    for pod in pods:
        add(asked, pod_requests(pod).items())
    room = (claim and amounts(claim.status.allocatable)) or _room(host)
    power, began, now = host.spec.power, since(host), fleet.snapshot.now
    trouble = trouble_of(host, now, claim, node)
    message = str(trouble) if trouble else _drain(claim) or remark(host, now)
    return {
        "name": host.name,
        "address": host.spec.address,
        "class": host.host_class,
        "segment": host.segment,
        "arch": host.status.observed_arch,
        "phase": phase_of(host, now, claim, node),
        "fault": trouble and trouble._asdict(),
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
        "maintenance": host.status.maintenance and host.status.maintenance.dump(),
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
            "workload": workload(pod),
            "since": (created := pod.metadata.creation_timestamp) and rfc3339(created),
            "host": found[pod.key][0],
            "reason": found[pod.key][1],
        }
        for pod in sorted(snapshot.pods, key=lambda each: each.key)
        if pod.key in found and not pod.spec.node_name
    ]


def why_not_asked(pod: Pod) -> str:
    """Why kpssh launches nothing for this unbound pod."""
    if pod.deleting:
        return "is being deleted"
    if gates := pod.spec.scheduling_gates:
        return f"is held by the scheduling gate {gates[0].name}; kpssh waits until that is removed"
    if node := pod.status.nominated_node_name:
        return f"is waiting for the scheduler to preempt pods on Node {node}"
    if pod.stays_with_node:
        return "belongs to one node, as a DaemonSet's pod does, and no host joins for such a pod"
    return "has not been found unschedulable yet; if that lasts, check that its scheduler is running"


def _not_ours(snapshot: Snapshot) -> list[Json]:
    return [
        {
            "pod": pod.key,
            "workload": workload(pod),
            "since": (created := pod.metadata.creation_timestamp) and rfc3339(created),
            "reason": f"it {why_not_asked(pod)}",
        }
        for pod in sorted(snapshot.pods, key=lambda each: each.key)
        if pod.active and not (pod.spec.node_name or pod.provisionable)
    ]


def _savings(fleet: FleetSnapshot) -> Json:
    """The savings compared with keeping every host joined and powered."""
    saved = fleet.savings.values()
    watts = sum(each.watts or 0 for each in saved)
    money = fleet.tariff.money(watts / 1000, sum(each.cpu_money_per_hour for each in saved))
    return {
        "cpus": sum(each.cpus for each in saved),
        "totalCPUs": sum(map(billed_cpu, fleet.snapshot.hosts)) / 1000,
        "pricePerHour": round(sum(each.price_per_hour for each in saved), 6),
        "totalPricePerHour": round(sum(fleet.prices.values()), 6),
        "hostsAsleep": sum(each.asleep for each in saved),
        "hostsOfUnknownDraw": sum(each.watts is None for each in saved),
        "watts": round(watts, 3),
        "meteredWatts": round(sum(each.watts or 0 for each in saved if each.metered), 3),
        "moneyPerHour": money and round(money, 6),
        "currency": fleet.tariff.currency,
    }


def fleet_view(fleet: FleetSnapshot) -> Json:
    snapshot = fleet.snapshot
    claims = {claim.uid: claim for claim in snapshot.claims}
    on_node: dict[str | None, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods:
        if pod.spec.node_name and not pod.terminal:
            on_node[pod.spec.node_name].append(pod)
    hosts, nodes = [], nodes_by_claim(snapshot.claims, snapshot.nodes)
    for host in sorted(snapshot.hosts, key=lambda each: natural(each.name)):
        claim = claims.get(host.status.claim_ref.uid) if host.status.claim_ref else None
        hosts.append(
            _host(
                host,
                claim,
                nodes.get(claim.name) if claim else None,
                on_node[claim.status.node_name if claim else None],
                fleet,
            )
        )
    phases = Counter(host["phase"] for host in hosts)
    return {
        "time": rfc3339(snapshot.now),
        "phases": {phase: phases[phase] for phase in HostPhase if phases[phase]},
        "hosts": hosts,
        "pendingPods": _pending(snapshot),
        "otherPendingPods": _not_ours(snapshot),
        "savings": _savings(fleet),
        "pause": snapshot.pause and snapshot.pause.model_dump(mode="json"),
        "stale": None,
        "warnings": [*fleet.warnings(), *filter(None, [fleet.tariff.fault])],
    }


async def current_view(console: Console) -> Json:
    stale = await console.staleness()
    view = await asyncio.to_thread(fleet_view, console.fleet_snapshot())
    if stale:
        view["stale"] = {"since": rfc3339(stale[0]), "reason": stale[1]}
        view["warnings"].insert(0, f"this is as of {stale[0]:%H:%M:%S} UTC: {stale[1]}")
    return view
