"""Prepares a fleet for uninstalling kpssh: every host ends up awake, parked and out of the cluster.

An adopted worker is released instead, and so stays in it.

It only places a hold on each host, and the running processes do the work. Those holds are all of its
state, so it can be interrupted, run again or undone.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from kpssh.api import holds, karpenter, names
from kpssh.api.base import Json
from kpssh.api.core import Lease, Node
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.maintenance import MaintenanceStep
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.power import PowerState, PowerStatus, PowerStep
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.values.clock import monotonic
from kpssh.kube.client import Kube
from kpssh.kube.errors import NotFound
from kpssh.kube.writes import update

_LOOK_AGAIN = 1.0
_MOST_NAMED = 20

Say = Callable[[str], None]


def _power(host: SSHHost) -> PowerStatus:
    return (host.spec.power and host.status.power) or PowerStatus()


def _is_down(host: SSHHost) -> bool:
    return host.spec.power is not None and host.holds.of(holds.POWER) is not None


def is_kept_down(host: SSHHost) -> bool:
    """Someone else has parked the host and may be working on its hardware, so a drain must not wake it."""
    others = {hold.owner for hold in host.holds.parks} - {*holds.RELEASING, holds.POWER, holds.MAINTAINER}
    return holds.HOOK in others or bool(others and _is_down(host))


def resting(host: SSHHost, wake: bool, actor: str = "", reason: str = "") -> Json | None:
    """The patch that parks a host and, if it may be asleep or on its way there, holds it awake."""
    own, asked = host.holds.of(holds.DRAIN), host.holds.request
    hold = holds.Hold(owner=holds.DRAIN, actor=actor, reason=reason, park=True)
    is_sleepy = _is_down(host) or (asked is not None and asked.request != holds.WAKE)
    if wake and host.spec.power and is_sleepy and not is_kept_down(host) and not (own and own.request):
        hold = hold.but(request=holds.WAKE, id=secrets.token_hex(4))
    elif own:
        return None
    return {"metadata": {"annotations": holds.placing(hold, host.annotations)}}


def undone(host: SSHHost) -> Json | None:
    changes = holds.lifting(holds.DRAIN, host.annotations)
    return {"metadata": {"annotations": changes}} if changes else None


def unrest(host: SSHHost, wake: bool) -> str | None:
    """What the drain still waits for on this host, or None. Claims are reported by `_delete_claims`."""
    power, membership, own = _power(host), host.status.membership, host.holds.of(holds.DRAIN)
    if wake and host.spec.power and own and own.request:
        if power.request != own.ticket:
            return "waits for `kpssh power` to wake it"
        if power.state is not PowerState.ON:
            return f"is {power.state}: {power.message}"
    about_to = power.step is PowerStep.PARKING and power.reason != "Unreachable"
    if power.state is PowerState.HALTING or (about_to and not (membership or host.status.claim_ref)):
        return "is halting"
    if host.turn and host.turn.step is not MaintenanceStep.PREPARING:
        return "is being maintained"
    give_up = f"to give it up, annotate it {names.ABANDON}=true and delete it"
    if membership and not host.status.claim_ref:
        cause = membership.leave_error or host.status.last_probe_error
        return f"has yet to run `leave` ({cause}); {give_up}" if cause else "is leaving"
    if names.RELEASE in host.metadata.finalizers:
        return f"is being given back; if it cannot be, run `kpssh host release --force {host.name}`"
    held = host.status.claim_ref or names.FINALIZER in host.metadata.finalizers
    if held and host.owed_switching:
        return f"has yet to be switched ({power.message}); {give_up}"
    return "is not released yet" if held else None


async def drain(
    kube: Kube,
    namespace: str,
    timeout: float,
    wake: bool,
    say: Say,
    *,
    may_be_mistyped: bool = True,
    reason: str = "",
) -> list[SSHHost]:
    """Drains the fleet, and returns the hosts once no object has a finalizer of this installation's."""
    deadline, said = monotonic() + timeout, set()
    holds.check_reason(reason)
    hosts, actor = await kube.list(SSHHost, namespace), await kube.whoami()
    if wake and (kept := [host.name for host in hosts if is_kept_down(host)]):
        raise KpsshError(
            f"nothing was changed, because someone else has parked {', '.join(kept)}, which may be asleep; "
            "wake and unpark them, or run `kpssh drain --no-wake` to leave sleeping hosts as they are"
        )
    while True:
        # Every host is parked before any claim goes, or its pods would bring in another host.
        changed = await _annotate(kube, hosts, partial(resting, wake=wake, actor=actor, reason=reason))
        hosts = await kube.list(SSHHost, namespace)
        claims = [claim for claim in await kube.list(NodeClaim) if claim.ours]
        own = [each for each in claims if may_be_mistyped or each.pool_namespace in (None, namespace)]
        waiting = await _delete_claims(kube, own, hosts, namespace)
        waiting += [f"host {host.name} {why}" for host in hosts if (why := unrest(host, wake))]
        waiting = waiting or await _finalizers(kube, namespace, is_alone=own == claims)
        if not (waiting or changed or any(resting(host, wake) for host in hosts)):
            for node in await kube.list(Node, labels=names.EXCLUDE_DISRUPTION):
                if node.kept:
                    say(f"Node {node.name} stays, because {node.annotations[names.KEPT]}")
            return hosts
        for line in waiting:
            if line not in said:
                said.add(line)
                say(line)
        if waiting and monotonic() >= deadline:
            more = [f"and {len(waiting) - _MOST_NAMED} more"] if len(waiting) > _MOST_NAMED else []
            advice = "Hosts stay parked: run this again, or `kpssh drain --undo`. kpssh must be running"
            lines = "".join(f"\n  {line}" for line in (*waiting[:_MOST_NAMED], *more))
            raise KpsshError(f"the fleet is not at rest after {timeout:g}s:{lines}\n{advice}")
        await asyncio.sleep(_LOOK_AGAIN if waiting else 0)


async def undo(kube: Kube, namespace: str) -> int:
    """Lifts the drain's holds, and returns how many hosts had one."""
    return await _annotate(kube, await kube.list(SSHHost, namespace), undone)


async def _annotate(kube: Kube, hosts: list[SSHHost], decide: Callable[[SSHHost], Json | None]) -> int:
    due = [host for host in hosts if decide(host)]
    for host in due:
        with suppress(NotFound):
            await update(kube, host, decide)
    return len(due)


async def _delete_claims(
    kube: Kube, claims: list[NodeClaim], hosts: list[SSHHost], namespace: str
) -> list[str]:
    """Deletes these hosts' claims, and returns what each waits for. Claims are cluster-scoped, so those of
    other hosts are spared in case the namespace was mistyped."""
    waiting = []
    served = {host.status.claim_ref.uid for host in hosts if host.status.claim_ref}
    for claim in claims:
        unlaunched = (
            hosts and claim.pool_namespace in (None, namespace) and not claim.status.holds(karpenter.LAUNCHED)
        )
        if not (claim.deleting or claim.uid in served or unlaunched):
            waiting.append(f"NodeClaim {claim.name} has no host in this namespace; check --namespace")
        elif not claim.drains:
            waiting.append(f"NodeClaim {claim.name} is going, and its worker stays in the cluster")
            await kube.delete(claim)
        elif claim.deleting or await kube.delete(claim):
            drained = claim.status.condition(karpenter.DRAINED)
            why = f": {drained.message}" if drained and drained.message else ""
            waiting.append(f"NodeClaim {claim.name} is draining{why}")
    return waiting


async def _finalizers(kube: Kube, namespace: str, is_alone: bool) -> list[str]:
    """What still has our finalizer. Nodes and classes count only if there is no other installation."""
    wanted = {names.in_use(namespace), *((names.TERMINATION, names.FINALIZER) if is_alone else ())}
    held = [
        each
        for objects in (
            await kube.list(Node, labels=names.NODE_CLASS),
            await kube.list(SSHNodeClass),
            await kube.list(SSHJoinProfile),
            # The reaper lets the Leases go last, after the keys and devices.
            await kube.list(Lease, namespace, labels=names.ROLE),
        )
        for each in objects
        if wanted.intersection(each.metadata.finalizers)
    ]
    return [f"{each.KIND} {each.name} still has its finalizer" for each in held]


def summary(hosts: list[SSHHost]) -> str:
    down = [host.name for host in hosts if is_kept_down(host) or _is_down(host)]
    asleep = f"; still asleep: {', '.join(down)}" if down else ""
    workers = sum(bool(host.spec.adoption) for host in hosts)
    released = f", {workers} released" if workers else ""
    return f"{len(hosts) - workers} parked and out of the cluster{released}{asleep}"
