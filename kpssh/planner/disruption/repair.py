"""Chooses the remedy for a Node that has not been Ready for too long.

`Ready=Unknown` comes from the control plane. If the Node's Lease is still renewed, the kubelet is alive.
`Ready=False` comes from the kubelet itself, so its pods may well be running. While its Lease is fresh, the
node is rebooted or drained, but never against `do-not-disrupt` and never by force.
"""

from enum import Enum, auto

from kpssh.api import names
from kpssh.api.conditions import READY
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import DRIFTED
from kpssh.api.outage import too_many_down
from kpssh.planner.disruption.candidates import Candidate
from kpssh.planner.disruption.drift import CA_DRIFT
from kpssh.planner.disruption.view import DisruptionView
from kpssh.planner.state.offers import personal_use


class Remedy(Enum):
    REBOOT = auto()
    DRAIN = auto()
    FORCE = auto()


def _is_down(candidate: Candidate) -> bool:
    return candidate.node is not None and not candidate.node.ready


def _is_unreachable(host: SSHHost) -> bool:
    ready = host.status.condition(READY)
    return not host.parked and ready is not None and ready.reason == "Unreachable"


def outage(view: DisruptionView, candidate: Candidate) -> str | None:
    # Nodes that have missed a new CA fail together, and only a new join mends each.
    if (drifted := candidate.claim.status.condition(DRIFTED)) and drifted.reason == CA_DRIFT:
        return None
    nodes = [each for each in view.pools[candidate.pool.name] if each.node]
    if too_many_down(sum(map(_is_down, nodes)), len(nodes)):
        return f"more than 20% of the nodes of NodePool {candidate.pool.name} are not Ready"
    segment = candidate.host.segment if candidate.host else ""
    hosts = [
        host
        for host in view.snapshot.hosts
        if host.segment == segment and (host.status.claim_ref or not host.parked)
    ]
    sick = {each.host_name for each in view.candidates.values() if _is_down(each)}
    if too_many_down(sum(host.name in sick or _is_unreachable(host) for host in hosts), len(hosts)):
        return "more than 20% of the hosts" + (f" of segment {segment}" if segment else "") + " are down"
    return None


def person_at_work(view: DisruptionView, candidate: Candidate) -> str | None:
    """Who is using the host. Ignored in a dead segment, where nothing would report that they have left."""
    host = candidate.host
    if host and host.segment not in view.snapshot.dead_segments and (holder := personal_use(host)):
        return f"host {host.name} is in personal use: {holder}"
    return None


def remedy(view: DisruptionView, candidate: Candidate, lease_fresh: bool) -> Remedy | str:
    """The remedy to apply, or a string that says why none is allowed."""
    assert candidate.node
    if candidate.node.adopted:
        return "it is an adopted worker, whose Node kpssh cannot replace"
    if reason := view.snapshot.pause or person_at_work(view, candidate):
        return str(reason)
    if candidate.node.cordoned_by_others:
        return "someone has cordoned it, and may be working on it"
    ready = candidate.node.status.condition(READY)
    if ready is None or ready.status != "False":
        return "its Lease may still be fresh, so its kubelet may be alive" if lease_fresh else Remedy.FORCE
    if lease_fresh and (protection := candidate.protection(view.now)):
        return f"its kubelet is alive, and {protection}"
    membership = candidate.host.status.membership if candidate.host else None
    can_reboot = membership and any(
        profile.name == membership.profile and profile.script("reboot") for profile in view.snapshot.profiles
    )
    if can_reboot and candidate.node.boot_id and names.REBOOT not in candidate.claim.annotations:
        return Remedy.REBOOT
    return Remedy.DRAIN if lease_fresh else Remedy.FORCE
