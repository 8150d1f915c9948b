"""Gives an adopted worker back: awake, with its kubelet running, and with no trace of kpssh.

The provider of the host's segment does this, since it needs SSH. Nothing is drained. The Node's marks and
the host's finalizer are the record of what is still owed, so they go last.
"""

import secrets

from kpssh.api import holds, names, transitions
from kpssh.api.base import Json
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.profile import PhaseName
from kpssh.fleet.access import Access
from kpssh.fleet.adopted_nodes import unmarking
from kpssh.fleet.cordon import reopening
from kpssh.fleet.decommission import is_kept_down
from kpssh.fleet.leave import release_finalizer
from kpssh.fleet.phases import PhaseRunner
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.client import Kube
from kpssh.kube.writes import remove_finalizer, update, update_status
from kpssh.profiles.environment import ProfileError
from kpssh.ssh import SSHError

# Seconds until a kubelet that has not reported is started again. A change to its Node ends the wait.
_TRY_AGAIN = 10


async def place_hold(kube: Kube, host: SSHHost, owner: str, reason: str, *, wake: bool = False) -> None:
    hold = holds.Hold(owner=owner, reason=reason[: holds.LONGEST_REASON], park=True)
    if wake:
        hold = hold.but(request=holds.WAKE, id=secrets.token_hex(4))
    await update(kube, host, lambda now: _annotating(holds.placing(hold, now.annotations)))


async def lift_hold(kube: Kube, host: SSHHost, owner: str) -> None:
    await update(kube, host, lambda now: _annotating(holds.lifting(owner, now.annotations)))


def _annotating(changes: holds.Changes) -> Json | None:
    return {"metadata": {"annotations": changes}} if changes else None


async def release(manager: Manager, access: Access, host: SSHHost) -> float | None:
    """Takes the next step for a host that is `released`. Returns when to call again."""
    kube, node = manager.kube, manager.caches.adopted_node(host)
    abandoned = names.ABANDON in host.annotations
    if not (node or names.RELEASE in host.metadata.finalizers):
        return None
    if host.status.claim_ref or host.status.membership:
        await update_status(kube, host, lambda now: transitions.detach(now) if now is host else None)
        return 0
    is_down = bool(host.spec.power and host.holds.of(holds.POWER))
    is_stopped = bool(node and node.adopted and node.dormant)
    if (is_down or is_stopped) and not abandoned:
        return await _bring_back(manager, access, host, is_down)
    if node:
        await unmark(manager, node)
    # If its Node was deleted while it was out, its kubelet registers a new one.
    is_unregistered = not node and host.adopted and host.status.last_membership
    if is_unregistered and not abandoned and (failure := await _run(manager, access, host, "join")):
        message = f"it has no Node, and its kubelet could not be started: {failure}"
        manager.events.warning(host, "CleanUpFailed", message)
    if host.adopted and not abandoned and (failure := await _run(manager, access, host, "uninstall")):
        manager.events.warning(host, "CleanUpFailed", f"/var/lib/kpssh may be left on it: {failure}")
    await release_finalizer(kube, host)
    await remove_finalizer(kube, host, names.RELEASE)
    return None


async def _bring_back(manager: Manager, access: Access, host: SSHHost, is_down: bool) -> float | None:
    own, asked = host.holds.of(holds.RELEASE) or host.holds.of(holds.LAPSED), host.holds.request
    if is_kept_down(host):
        message = "it is released once it is awake, and someone else has parked it; wake and unpark it"
        manager.events.warning(host, "ReleaseBlocked", message)
    elif host.spec.power and (own or host.deleting) and not (own and own.request):
        owner, reason = (own.owner, own.reason) if own else (holds.RELEASE, "its SSHHost was deleted")
        await place_hold(manager.kube, host, owner, reason, wake=True)
    elif is_down:
        if not (asked and asked.request == holds.WAKE):
            # `kpssh drain --no-wake` leaves a sleeper as it is.
            await remove_finalizer(manager.kube, host, names.RELEASE)
    else:
        if failure := await _run(manager, access, host, "join"):
            give_up = f"`kpssh host release --force {host.name}` gives that up"
            message = f"its kubelet cannot be started: {failure}. {give_up}"
            manager.events.warning(host, "ReleaseBlocked", message)
        return _TRY_AGAIN
    return None


async def unmark(manager: Manager, node: Node) -> None:
    node = await update(manager.kube, node, reopening, "status")
    await update(manager.kube, node, unmarking)
    manager.events.normal(node, "Released", "kpssh has removed its marks, and no longer manages it")


async def _run(manager: Manager, access: Access, host: SSHHost, phase: PhaseName) -> str | None:
    """Runs a phase of the profile `existing`. Returns why it failed."""
    if (profile := manager.caches.profiles.get(names.EXISTING)) is None:
        return f"SSHJoinProfile {names.EXISTING} does not exist"
    try:
        seen = await access.observe(host)
        facts, verdict = seen.require_facts(), manager.caches.judge(host, seen)
        if verdict.conflict:
            raise verdict.conflict
        if not (verdict.kubelets if phase == "join" else facts.last_phase is None and not host.status.epoch):
            await PhaseRunner(manager.kube, access, host).run(profile, phase, lambda now: now.status)
    except (SSHError, ProfileError) as error:
        return str(error)
    finally:
        access.connections.forget(host.name)
    return None
