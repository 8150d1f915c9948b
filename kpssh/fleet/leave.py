"""The one way out of the cluster, for the provider and the reaper: the kubelet first, then the Node.

If the kubelet cannot be stopped the Node is deleted all the same, because the Node is what is
billed. `membership` then stays, which keeps the host out of the pool until a `leave` has run.
A Node that is adopted or holds data is never deleted: see `kept_nodes`.
"""

from kpssh.api import attribution, names, transitions
from kpssh.api.core import Node
from kpssh.api.host import HostState, HostStatus, SSHHost
from kpssh.api.pod import Pod
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.values.duration import utcnow
from kpssh.fleet.access import Access
from kpssh.fleet.kept_nodes import keep_or_delete
from kpssh.fleet.observation import with_identity
from kpssh.fleet.phases import PhaseRunner, while_in
from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.tokens import revoke_token
from kpssh.kube.client import Kube
from kpssh.kube.errors import ApiError
from kpssh.kube.writes import remove_finalizer, update_status
from kpssh.planner.state.adopted import has_workload
from kpssh.profiles.environment import ProfileError
from kpssh.ssh import Presence, ScriptFailed, SSHError, Unreachable
from kpssh.ssh.connections import DIAL_TIMEOUT

Failure = SSHError | ProfileError

# A loaded host, or a stalled kpssh, can miss one deadline. So a host that may only be slow is observed up to
# three times, and the last try waits as long as `leave` itself would.
_MAY_BE_SLOW = (Presence.LOGIN_FAILED, Presence.UNKNOWN)
_LOOKS = (0, 0, DIAL_TIMEOUT)


class ProfileNotFound(SSHError):
    """The profile whose `leave` a host needs has been deleted."""


async def leave(manager: Manager, access: Access, host: SSHHost) -> Failure | None:
    """Takes a `Leaving` host out of the cluster and releases it. Returns the error if `leave` failed."""
    runner, membership = PhaseRunner(manager.kube, access, host), attribution.membership_of(host)
    failure: Failure | None = None
    if host.adopted and not await _may_stop_worker(manager, host):
        await _call_off(manager, runner)
        return None
    try:
        if membership.leave_ended and membership.leave_error:
            raise SSHError(membership.leave_error)
        runs = await look_before_leaving(manager, access, host)
        if (
            runs
            and host.adopted
            and (await _has_pods(manager, host) or not await _may_stop_worker(manager, host))
        ):
            await _call_off(manager, runner)
            return None
        if runs or not membership.leave_ended:
            await runner.run(await _profile(manager, host), "leave", while_in(HostState.LEAVING))
            await _confirm_stopped(manager, access, runner.host)
    except (SSHError, ProfileError) as error:
        failure = error
    finally:
        access.connections.forget(host.name)
    why = str(failure) if failure else None
    try:
        await finish_leaving(manager, runner.host, why)
    except ApiError:
        # Each retry would otherwise run the script again.
        await runner.write(
            lambda now: while_in(HostState.LEAVING)(now).but(
                membership=attribution.membership_of(now).but(leave_ended=True, leave_error=why)
            )
        )
        raise
    return failure


async def _may_stop_worker(manager: Manager, host: SSHHost) -> bool:
    """An adopted worker's kubelet keeps running if its Node has gone, or someone has uncordoned it."""
    node = await manager.kube.get(Node, host.name)
    return bool(node and attribution.is_ours(node, host) and (node.spec.unschedulable or node.silent))


async def _has_pods(manager: Manager, host: SSHHost) -> bool:
    """A worker that was out of reach has not been drained, and its kubelet has yet to end deleted pods."""
    pods = await manager.kube.list(Pod, fields=f"spec.nodeName={host.name}")
    if attribution.membership_of(host).leave_error:
        pods = [pod.but(metadata=pod.metadata.but(deletion_timestamp=None)) for pod in pods]
    node = manager.caches.nodes.get(host.name)
    return has_workload(pods, manager.caches.classes.get(node.labels.get(names.NODE_CLASS) if node else None))


async def _call_off(manager: Manager, runner: PhaseRunner) -> None:
    await release_finalizer(manager.kube, await runner.write(transitions.detach))


async def look_before_leaving(manager: Manager, access: Access, host: SSHHost) -> bool:
    """Returns whether a kubelet runs. Raises if it is not ours, or if the right machine does not answer."""
    for patience in _LOOKS:
        seen = await access.observe(host, patience)
        if not isinstance(seen.error, Unreachable) or seen.presence not in _MAY_BE_SLOW:
            break
    facts, verdict = seen.require_facts(), manager.caches.judge(host, seen)
    if verdict.conflict:
        # If two SSHHosts name this machine, `leave` still runs, unless the kubelet may be the other's.
        peers = manager.caches.hosts_by_boot[facts.boot_id]
        shared = any(peer.status.membership for peer in peers if peer.uid != host.uid)
        if shared or with_identity(host, seen).stranger:
            raise verdict.conflict
    if verdict.foreign:
        raise verdict.foreign
    return bool(verdict.kubelets)


async def _confirm_stopped(manager: Manager, access: Access, host: SSHHost) -> None:
    seen = await access.observe(host)
    # If the host has stopped answering, trust the script's exit code.
    if seen.error and not isinstance(seen.error, Unreachable):
        raise seen.error
    if units := manager.caches.judge(host, seen).kubelets:
        raise ScriptFailed(f"`leave` ended well, but {units[0]} still runs; the script must stop it")


async def _profile(manager: Manager, host: SSHHost) -> SSHJoinProfile:
    selecting = (each.spec.join_profile_ref.name for each in manager.caches.classes if each.selects(host))
    name = attribution.membership_of(host).profile or min(selecting, default="")
    if name and (profile := await manager.kube.get(SSHJoinProfile, name)):
        return profile
    raise ProfileNotFound(f"`leave` needs the SSHJoinProfile {name!r}, which does not exist; apply it again")


async def finish_leaving(manager: Manager, host: SSHHost, failure: str | None) -> None:
    """The part that needs no SSH: deletes or keeps the host's Nodes, deletes its token, and releases it."""
    kube, held = manager.kube, host.status

    def still_held(current: SSHHost | None) -> SSHHost:
        status = current.status if current else None
        expected = (held.state, held.epoch, held.claim_ref)
        same = status and (status.state, status.epoch, status.claim_ref) == expected
        if current is None or not same:
            raise transitions.Illegal(f"someone else is working on host {host.name}")
        return current

    # Read the Nodes before confirming that the host is still ours, and delete them by UID. Then even a late
    # deletion cannot hit the Node of the host's next claim.
    nodes = await _current_nodes(manager, host)
    host = still_held(await kube.fresh(host))
    for node in nodes:
        if attribution.is_ours(node, host):
            host = await update_status(kube, host, lambda now, node=node: _recording(still_held(now), node))  # type: ignore[misc]
            await keep_or_delete(manager, node, host, stopped=failure is None)
    host = await revoke_token(kube, host)

    def released(current: SSHHost) -> HostStatus:
        membership = attribution.membership_of(still_held(current)).but(leave_error=failure, leave_ended=None)
        current = current.but(status=current.status.but(membership=membership))
        return transitions.release(current, utcnow(), left=failure is None)

    await release_finalizer(kube, await update_status(kube, host, released))


def _recording(host: SSHHost, node: Node) -> HostStatus:
    membership = attribution.membership_of(host)
    return host.status.but(membership=attribution.with_node(membership, node))


async def _current_nodes(manager: Manager, host: SSHHost) -> list[Node]:
    """Reads the host's Nodes uncached, also by recorded name: the watch may lack one that just registered."""
    node_names = {node.name for node in manager.caches.nodes_of(host)}
    node_names.add(attribution.membership_of(host).node_name)
    return [node for name in sorted(node_names) if name and (node := await manager.kube.get(Node, name))]


async def release_finalizer(kube: Kube, host: SSHHost, *, switchable: bool = True) -> None:
    """Removes the finalizer if no work on the host is pending, so idle hosts can be deleted without kpssh."""

    def idle(now: SSHHost) -> bool:
        return not (now.status.claim_ref or now.status.membership or (switchable and now.owed_switching))

    await remove_finalizer(kube, host, names.FINALIZER, when=idle)
