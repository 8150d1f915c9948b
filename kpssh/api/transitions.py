"""The states of a host, and every legal move between them.

All four processes change `state` only through these functions. Each takes a host and returns its
next status, or raises `Illegal`; the caller writes the result by compare-and-swap.
"""

from datetime import datetime

from kpssh.api.base import Resource
from kpssh.api.conditions import READY
from kpssh.api.errors import KpsshError
from kpssh.api.host import HISTORY_LOST, ZOMBIE, ClaimRef, HostState, HostStatus, Membership, SSHHost

S = HostState
UNCLAIMED = frozenset({S.PENDING, S.AVAILABLE, S.UNHEALTHY, S.MAINTENANCE})
LEGAL: dict[HostState, frozenset[HostState]] = {
    S.PENDING: frozenset({S.AVAILABLE, S.UNHEALTHY, S.MAINTENANCE, S.LEAVING}),
    S.AVAILABLE: frozenset({S.CLAIMED, S.UNHEALTHY, S.MAINTENANCE, S.LEAVING}),
    S.UNHEALTHY: frozenset({S.AVAILABLE, S.MAINTENANCE, S.LEAVING}),
    S.MAINTENANCE: frozenset({S.PENDING, S.LEAVING}),
    S.CLAIMED: frozenset({S.IN_USE, S.LEAVING, S.AVAILABLE}),
    S.IN_USE: frozenset({S.LEAVING}),
    S.LEAVING: frozenset({S.AVAILABLE, S.UNHEALTHY, S.MAINTENANCE}),
}


class Illegal(KpsshError):
    """The host's state has changed, so the step no longer applies."""


def _move(host: SSHHost, state: HostState) -> HostStatus:
    if state != host.state and state not in LEGAL[host.state]:
        raise Illegal(f"host {host.name} cannot go from {host.state} to {state}")
    return host.status.but(state=state)


def _require(holds: bool, host: SSHHost, what: str) -> None:
    if not holds:
        raise Illegal(f"host {host.name} is {host.state} and {what}")


def is_fit(host: SSHHost, now: datetime) -> bool:
    """Powered, probed and clean: what `Available` promises."""
    status = host.status
    return (
        status.holds(READY)
        and not status.holds(ZOMBIE)
        and status.membership is None
        and not (host.parked or host.halting or host.paused(now))
    )


def is_claimable(host: SSHHost, now: datetime) -> bool:
    # The state lags behind an annotation or a spec edit until the next probe, so check those too.
    probed = host.status.observed_generation == host.metadata.generation
    return host.state == S.AVAILABLE and probed and is_fit(host, now) and not host.deleting


def awaits_probe(host: SSHHost) -> bool:
    """New, just unparked or just edited: its next probe may make it claimable."""
    edited = host.state in UNCLAIMED and host.status.observed_generation != host.metadata.generation
    return (host.state == S.PENDING or edited) and not (host.parked or host.deleting)


def settle(host: SSHHost, now: datetime) -> HostStatus:
    """Derives an unclaimed host's state from its parks and conditions. Other hosts keep their state."""
    if host.state not in UNCLAIMED:
        return host.status
    if host.parked:
        return _move(host, S.MAINTENANCE)
    if host.state == S.MAINTENANCE:
        # A probe result from before the host was parked is out of date.
        return _move(host, S.PENDING).with_condition(READY, None, now, "AwaitingProbe")
    ready = host.status.condition(READY)
    if host.state == S.PENDING and (ready is None or ready.status == "Unknown"):
        return host.status
    return _move(host, S.AVAILABLE if is_fit(host, now) else S.UNHEALTHY)


def claim(host: SSHHost, claimant: Resource, now: datetime) -> HostStatus:
    _require(is_claimable(host, now), host, "cannot be claimed")
    return _move(host, S.CLAIMED).but(claim_ref=ClaimRef(name=claimant.name, uid=claimant.uid), wanted=None)


def restore(host: SSHHost, claimant: Resource) -> HostStatus:
    """Records that the host's Node is in service already. It bypasses LEGAL, so any state allows it."""
    return host.status.but(state=S.IN_USE, claim_ref=ClaimRef(name=claimant.name, uid=claimant.uid))


def detach(host: SSHHost) -> HostStatus:
    """Forgets an adopted worker's claim and membership, and leaves its kubelet running. It bypasses LEGAL."""
    state = S.MAINTENANCE if host.parked else S.PENDING
    status = host.status.but(
        state=state, claim_ref=None, membership=None, last_membership=None, provider_id=None
    )
    return status.without_condition(HISTORY_LOST).without_condition(READY)


def put_in_use(host: SSHHost, claimant: Resource) -> HostStatus:
    _require(host.serves(claimant), host, f"does not serve {claimant.name}")
    return _move(host, S.IN_USE).but(backoff=None)


def begin_leave(host: SSHHost, claimant: Resource) -> HostStatus:
    _require(host.serves(claimant), host, f"does not serve {claimant.name}")
    return _move(host, S.LEAVING)


def give_back(host: SSHHost, claimant: Resource, now: datetime) -> HostStatus:
    """Ends a claim that never touched the host, so there is nothing to leave."""
    untouched = host.serves(claimant) and host.state == S.CLAIMED and host.status.membership is None
    _require(untouched, host, f"may have been joined for {claimant.name}")
    return release(host.but(status=_move(host, S.LEAVING)), now, left=False)


def reap(host: SSHHost, membership: Membership | None) -> HostStatus:
    """Hands the host to the reaper: it is unclaimed, or its claim no longer exists."""
    return _move(host, S.LEAVING).but(claim_ref=None, membership=membership)


def fence(host: SSHHost) -> HostStatus:
    """Raises the epoch before a phase runs, so that the host refuses any phase that was started earlier."""
    return host.status.but(epoch=host.status.epoch + 1)


def release(host: SSHHost, now: datetime, *, left: bool) -> HostStatus:
    """Ends `Leaving`. Unless `leave` has run, a membership stays and keeps the host out of the pool."""
    _require(host.state == S.LEAVING, host, "is not leaving")
    status = host.status.but(claim_ref=None, provider_id=None, bootstrap_token_id=None)
    status = status.without_condition(HISTORY_LOST)
    if left and status.membership:
        status = status.but(membership=None, last_membership=status.membership, last_used_time=now)
    host = host.but(status=status)
    return _move(host, S.MAINTENANCE if host.parked else S.AVAILABLE if is_fit(host, now) else S.UNHEALTHY)
