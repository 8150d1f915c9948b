"""A host's state in one word, and what is wrong with it. `status`, the dashboard and history use it."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from kpssh.api import karpenter
from kpssh.api.conditions import READY
from kpssh.api.core import Node
from kpssh.api.host import ADOPTION_PENDING, ADOPTION_REFUSED, HostState, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.maintenance import INSTALL_FAILED
from kpssh.api.power import CHECKING, PowerState, PowerStep
from kpssh.api.values.backoff import UNFIT, Backoff

# A budget refuses an eviction for a moment in many an ordinary drain.
_BLOCKED_AFTER = timedelta(seconds=20)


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


class Trouble(NamedTuple):
    reason: str
    cause: str
    fix: str

    @classmethod
    def of(cls, reason: str, message: str, otherwise: str) -> "Trouble":
        """kpssh's messages give the fix after the first semicolon, or else after the last colon."""
        cause, _, fix = message.partition("; ")
        if not fix:
            cause, _, fix = message.rpartition(": ")
        return cls(reason, cause, fix) if cause and fix else cls(reason, message, otherwise)

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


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
}
_UNPOWERED = (PowerStep.OFF, PowerStep.SWITCHING, PowerStep.SWITCHED)
_OTHERWISE = {HostState.AVAILABLE: HostPhase.IDLE, HostState.MAINTENANCE: HostPhase.PARKED}


def phase_of(
    host: SSHHost, now: datetime, claim: NodeClaim | None = None, node: Node | None = None
) -> HostPhase:
    if trouble_of(host, now, claim, node):
        return HostPhase.FAULTY
    if claim and claim.deleting and claim.drains:
        return HostPhase.LEAVING
    power = _OF_POWER.get(host.status.power.state) if host.status.power else None
    return _OF_A_CLAIM.get(host.state) or power or _OTHERWISE.get(host.state, HostPhase.PENDING)


def trouble_of(
    host: SSHHost, now: datetime, claim: NodeClaim | None = None, node: Node | None = None
) -> Trouble | None:
    """The host's most serious fault. `claim` and `node` are its own."""
    if host.state in _OF_A_CLAIM:
        of_the_host = _lost_power(host, claim) or _unanswering(host) or _failed_leave(host)
        of_its_node = claim and _of_its_node(claim, node, now)
        return of_the_host or of_its_node or _of_its_power(host) or upkeep_trouble(host)
    is_switched = host.status.power and host.status.power.state in _OF_POWER
    is_unhealthy = host.state == HostState.UNHEALTHY and not is_switched
    return _of_its_power(host) or (_unhealthy(host, now) if is_unhealthy else None) or upkeep_trouble(host)


def upkeep_trouble(host: SSHHost) -> Trouble | None:
    """These messages are not split, because they end in a script's own output."""
    if failure := host.maintenance_failure:
        fix = f"mend that, and then run `kpssh host maintain {host.name}`"
        if failure.reason == INSTALL_FAILED:
            fix = f"correct its class or profile, or mend the host and run `kpssh host warm {host.name}`"
        return Trouble(failure.reason, f"its maintenance failed: {failure.message}", fix)
    check = host.status.membership.upgrade if host.status.membership else None
    if check and check.failure:
        fix = "correct its class or profile, or mend the host; its pods run on, and kpssh checks again"
        return Trouble(check.failure.reason, f"it cannot be upgraded: {check.failure.message}", fix)
    return None


def _lost_power(host: SSHHost, claim: NodeClaim | None) -> Trouble | None:
    power = host.status.power
    if power and power.step in _UNPOWERED and claim and not claim.deleting:
        fix = f"check its outlet, and if it stays off, run `kpssh host wake {host.name}`"
        return Trouble("LostPower", "it lost power while it was in the cluster", fix)
    return None


def _failed_leave(host: SSHHost) -> Trouble | None:
    if (membership := host.status.membership) and membership.leave_error and not host.status.claim_ref:
        fix = "mend that on the host; the reaper tries again"
        return Trouble("LeaveFailed", f"the last `leave` failed: {membership.leave_error}", fix)
    return None


def _of_its_power(host: SSHHost) -> Trouble | None:
    power = host.status.power
    if (
        power
        and power.state in (PowerState.FAILED, PowerState.UNKNOWN)
        and power.reason not in ("", CHECKING)
    ):
        return Trouble.of(power.reason, power.message, "check its outlet and its PowerDevice")
    return None


def _unanswering(host: SSHHost) -> Trouble | None:
    ready = host.status.condition(READY)
    # A parked host is not probed, so its condition is out of date.
    if ready and ready.status == "False" and host.status.last_probe_error and not host.parked:
        return Trouble.of(ready.reason, ready.message, "check the host and its sshd")
    return None


def _of_its_node(claim: NodeClaim, node: Node | None, now: datetime) -> Trouble | None:
    if began := claim.metadata.deletion_timestamp:
        drained = claim.status.condition(karpenter.DRAINED)
        if drained and drained.reason == karpenter.EVICTION_REFUSED and now - began >= _BLOCKED_AFTER:
            fix = "give its PodDisruptionBudget room, or delete the pod"
            return Trouble(drained.reason, f"its drain is blocked: {drained.message}", fix)
    elif node and not node.ready and claim.status.holds(karpenter.INITIALIZED):
        said = ready.message if (ready := node.status.condition(READY)) else ""
        cause = f"Node {node.name} is not Ready" + (f": {said}" if said else "")
        if not claim.status.holds(karpenter.REBOOTING):
            return Trouble("NodeNotReady", cause, "look at its kubelet's journal, and at its network")
    return None


def _unhealthy(host: SSHHost, now: datetime) -> Trouble | None:
    status, ready = host.status, host.status.condition(READY)
    if (refused := status.condition(ADOPTION_REFUSED)) and refused.status == "True":
        return Trouble.of(ADOPTION_REFUSED, refused.message, "see `kpssh doctor`")
    if ready is None or ready.reason == ADOPTION_PENDING:
        return None
    if not status.last_probe_error and (failed := _failed_leave(host)):
        return failed
    if (backoff := status.backoff) and (ready.status == "True" or ready.reason == backoff.reason):
        return failed_attempt(host, backoff, now)
    return Trouble.of(ready.reason, ready.message, "see `kpssh doctor`") if ready.status == "False" else None


def failed_attempt(host: SSHHost, backoff: Backoff, now: datetime) -> Trouble:
    """The message is not split, because it ends in a script's own output."""
    if backoff.reason == UNFIT:
        fix = f"mend that, and then run `kpssh host warm {host.name}`"
        return Trouble(UNFIT, backoff.message.removesuffix(f"; {fix}"), fix)
    when = f"after {backoff.until:%H:%M:%S} UTC" if backoff.until > now else "by itself"
    return Trouble(
        backoff.reason, backoff.message, f"mend that on the host, or in its class; kpssh tries again {when}"
    )


def since(host: SSHHost) -> datetime | None:
    """When the phase began, as nearly as the status tells."""
    status = host.status
    if status.membership and host.state in (HostState.CLAIMED, HostState.IN_USE):
        return status.membership.joined_at or status.membership.since
    if status.power and status.power.state in (*_OF_POWER, PowerState.FAILED):
        return status.power.since
    if host.state in (HostState.AVAILABLE, HostState.UNHEALTHY):
        return max(filter(None, (status.since(READY), status.last_used_time)), default=None)
    return None
