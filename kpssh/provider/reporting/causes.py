"""Why a host is in its state, down to the pod, the window or the person. Pure."""

from collections.abc import Sequence
from datetime import datetime

from kpssh.api import karpenter, names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.values import cron
from kpssh.api.values.duration import span
from kpssh.fleet.history.states import HostPhase, phase_of, trouble_of
from kpssh.fleet.history.states_log import Entry
from kpssh.planner.disruption.candidates import predecessors

_LONGEST = 2000
_BEFORE_A_SLEEP = (HostPhase.HALTING, HostPhase.WAKING, HostPhase.FAULTY)
_DISRUPTIONS = {
    "Empty": "its Node was empty",
    "Underutilized": "its pods fit on other nodes, or on a cheaper host",
    "Drifted": "its pool, class or profile has changed",
}


def entry_for(
    host: SSHHost, claim: NodeClaim | None, node: Node | None, pods: Sequence[str], now: datetime
) -> Entry:
    """`pods` are what the last plan wants the host for, each with its kind."""
    phase, reason = phase_of(host, now, claim, node), ""
    if trouble := trouble_of(host, now, claim, node):
        reason, cause = trouble.reason, trouble.cause
    elif phase is HostPhase.JOINING:
        cause = _for_pods(pods) or _why_joining(claim)
    elif phase is HostPhase.LEAVING:
        cause = _why_leaving(host, claim, now)
    elif phase is HostPhase.JOINED:
        cause = f"as Node {node.name}" if node else ""
    elif phase is HostPhase.PARKED:
        cause = f"parked by {host.holds.parks[0]}" if host.holds.parks else ""
    elif phase is HostPhase.WAKING:
        cause = (host.status.wanted and _for_pods(pods)) or _why_switched(host, now)
    else:
        cause = _why_switched(host, now) if phase in (HostPhase.HALTING, HostPhase.ASLEEP) else ""
    return Entry(round(now.timestamp(), 3), phase, reason, shortened(cause, _LONGEST))


def shortened(text: str, longest: int) -> str:
    """Cuts out the middle: the start says what failed, and the end holds a script's last output."""
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]} … {text[-half:]}"


def following(last: Entry | None, entry: Entry) -> Entry:
    """Corrects an entry in the light of the one before it."""
    if last is None:
        return entry
    # A host passes through these two on its way back to the pool, until it is probed.
    if entry.state is HostPhase.PENDING or (entry.state is HostPhase.PARKED and not entry.cause):
        return last._replace(time=entry.time)
    was_running = last.state not in _BEFORE_A_SLEEP or last.reason in ("Unreachable", "LostPower")
    if entry.state is HostPhase.ASLEEP and was_running:
        return entry._replace(cause="it was found switched off")
    return entry


def _for_pods(pods: Sequence[str]) -> str:
    more = f" and {len(pods) - 1} more" if len(pods) > 1 else ""
    return f"for {min(pods)}{more}" if pods else ""


def _why_joining(claim: NodeClaim | None) -> str:
    if claim is None:
        return ""
    if errand := claim.annotations.get(names.ERRAND):
        return f"for {errand.replace(',', ' and ')}"
    if replaced := predecessors(claim):
        return f"to replace NodeClaim {' and '.join(replaced)}"
    return f"for NodeClaim {claim.name}" + (f" of NodePool {claim.pool_name}" if claim.pool_name else "")


def _why_leaving(host: SSHHost, claim: NodeClaim | None, now: datetime) -> str:
    status, held = host.status, host.holds
    if claim is None:
        return "its kubelet had to be stopped, as it had no NodeClaim"
    if status.backoff and status.backoff.lasts(now, host.metadata.generation):
        return status.backoff.message
    if host.deleting:
        return "its SSHHost was deleted"
    if status.power and status.power.parks:
        return _why_switched(host, now)
    if held.blocker:
        return f"parked by {held.blocker}"
    if host.turn:
        return "it was its turn for maintenance"
    if (disrupted := claim.status.condition(karpenter.DISRUPTION_REASON)) and disrupted.status == "True":
        return _DISRUPTIONS.get(disrupted.reason, disrupted.reason)
    if names.EXPIRED in claim.annotations:
        return f"it was over {claim.spec.expire_after} old"
    return (
        "its errand was done" if names.ERRAND in claim.annotations else f"NodeClaim {claim.name} was deleted"
    )


def _why_switched(host: SSHHost, now: datetime) -> str:
    spec, status = host.spec.power, host.status.power
    if spec is None or status is None:
        return ""
    if status.reason == "InWindow":
        for window in spec.windows:
            if cron.is_open(window.schedule, span(window.duration), now, window.time_zone):
                return f"its window `{window.schedule}` is open, for {window.duration}"
    request = host.holds.request
    # During the drain, the status message describes the drain and not the request.
    if request and status.reason in ("Draining", "Parking", "Leaving"):
        return f"{request.request} was requested by {request}"
    return status.message
