"""Requests from people and hooks. Each places or lifts a hold that belongs to the requester."""

import secrets
from collections.abc import Callable

from kpssh.api import holds
from kpssh.api.base import Json
from kpssh.api.errors import KpsshError
from kpssh.api.holds import HOOK, MAINTAINER, MANUAL, POWER, WEBHOOK, Changes, Hold
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.client import Kube
from kpssh.kube.writes import update

_DOWN = (holds.SLEEP, holds.FORCE_SLEEP)


class Declined(KpsshError):
    """The request does not apply to this host as it is."""


async def drain(kube: Kube, host: SSHHost) -> bool:
    """Deletes the host's NodeClaim, and says whether it had one."""
    ref = host.status.claim_ref
    claim = await kube.get(NodeClaim, ref.name) if ref else None
    return claim is not None and host.serves(claim) and await kube.delete(claim)


def overruled(host: SSHHost, action: str) -> Declined | None:
    """An error if a person's hold forbids this action to automation. The same action as theirs is allowed."""
    if (personal := host.holds.personal) is None:
        return None
    if personal.request == action or (personal.request in _DOWN and action == holds.SLEEP):
        return None
    what = f"asked for {personal.request} of" if personal.request else "parked"
    return Declined(f"{personal} has {what} host {host.name}, which outranks automation")


def changes(
    host: SSHHost, action: str, by_person: bool, reason: str = "", actor: str = "", lasts: str | None = None
) -> Changes:
    """The annotation changes for a power request, `auto`, `park` or `unpark`. May raise `Declined`."""
    annotations = host.annotations
    holds.check_reason(reason)
    if action == "park":
        park = Hold(owner=MANUAL if by_person else HOOK, actor=actor, reason=reason, park=True)
        return holds.placing(park, annotations)
    if action == "unpark":
        return _unparking(host, by_person)
    if host.spec.power is None:
        remedy = "add it with `kpssh host add --device`, or use park and unpark"
        raise Declined(f"host {host.name} has no spec.power; {remedy}")
    if action == "auto":
        return holds.lifting(WEBHOOK, annotations) | (holds.lifting(MANUAL, annotations) if by_person else {})
    if not by_person and (declined := overruled(host, action)):
        raise declined
    if (
        action != holds.WAKE
        and (first := host.holds.request)
        and first.owner not in (MANUAL, WEBHOOK, MAINTAINER)
    ):
        held = f"{first} holds host {host.name} awake"
        if not first.borrows:
            raise Declined(f"{held}; if that has ended, run `kpssh host unpark`")
        if action != holds.FORCE_SLEEP:
            raise Declined(
                f"{held}; wait for it, or stop it. If it has died, its hold lapses within {first.lasts}"
            )
    owner = MANUAL if by_person else WEBHOOK
    hold = Hold(owner=owner, actor=actor, reason=reason, request=action, id=secrets.token_hex(4), lasts=lasts)
    return holds.placing(hold, annotations)


def _unparking(host: SSHHost, by_person: bool) -> Changes:
    if own := holds.unparking(MANUAL if by_person else HOOK, host.annotations):
        return own
    if blocker := host.holds.blocker:
        if blocker.owner == MAINTAINER:
            raise Declined(f"host {host.name} is being maintained, and returns to the pool by itself")
        if not by_person:
            raise Declined(f"{blocker} has parked host {host.name}; `kpssh host unpark` overrides that")
        # A person with no park of their own may lift one that a hook or a command left behind.
        return holds.unparking(blocker.owner, host.annotations)
    if host.parked and host.spec.power:
        raise Declined(f"host {host.name} is parked because it sleeps; wake it instead")
    return holds.unparking(POWER, host.annotations)


async def submit(
    manager: Manager,
    host: SSHHost,
    action: str,
    actor: str,
    reason: str = "",
    by_token: Callable[[SSHHost], None] | None = None,
    lasts: str | None = None,
) -> SSHHost:
    """`by_token` marks a request of the webhook API. It raises if the token may not do this to the host."""
    by_person = by_token is None

    def patch(current: SSHHost) -> Json | None:
        if by_token:
            by_token(current)
        annotations = changes(current, action, by_person, reason, actor, lasts)
        return {"metadata": {"annotations": annotations}} if annotations else None

    host = await update(manager.kube, host, patch)
    asker = Hold(owner=MANUAL if by_person else WEBHOOK, actor=actor, reason=reason)
    manager.events.normal(
        host, "PowerRequested", f"{action} was requested by {asker}" + (f", for {lasts}" if lasts else "")
    )
    if action == "park":
        await drain(manager.kube, host)
    if action == "auto" and (standing := host.holds.request) and not by_person:
        raise Declined(f"{standing} has asked for {standing.request} of host {host.name}, and that stands")
    return host
