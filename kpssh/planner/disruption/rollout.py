"""Replaces drifted nodes: with another host that is Ready first or, if there is none, by rejoining in place.

Rejoining in place drains the node before it is known that its host can join again. So one failure pauses
in-place replacement for the whole pool: a bad profile must not take the nodes down one by one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from kpssh.api import karpenter, names
from kpssh.api.host import ZOMBIE, HostState, SSHHost
from kpssh.planner.disruption.candidates import Candidate
from kpssh.planner.disruption.future import freed
from kpssh.planner.disruption.relocate import relocate
from kpssh.planner.disruption.static import static_launches, unbound
from kpssh.planner.disruption.upgrades import why_unchecked
from kpssh.planner.disruption.view import Command, DisruptionView, Finding, Note
from kpssh.planner.plan import Launch
from kpssh.planner.state.anchors import as_kept
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.snapshot import Snapshot


def drifted_nodes(view: DisruptionView) -> Iterator[Finding]:
    """Tries empty nodes first, then those that drifted earliest. Yields a command last, if it finds one."""
    drifted = [each for each in view.candidates.values() if each.claim.status.holds(karpenter.DRIFTED)]
    for candidate in sorted(drifted, key=lambda each: (not each.empty, _drifted_at(view, each))):
        yield (found := roll(view, candidate))
        if isinstance(found, Command) or found.wakes:
            return


def roll(view: DisruptionView, candidate: Candidate) -> Command | Note:
    if note := view.obstacle(candidate, "Drifted"):
        return note
    due = "it has drifted" if candidate.drifted else "it is due for maintenance"
    if unchecked := why_unchecked(view.snapshot, candidate):
        return Note(candidate, f"{due}, and waits because {unchecked}")
    if not view.allowed(candidate.pool, "Drifted"):
        return view.over_budget(candidate, "Drifted")
    view, careful = view.for_drift, candidate.heeds_pods("Drifted")
    if careful and (risk := view.landings.risk(candidate.movable, [candidate.host_name])):
        return Note(candidate, f"{due}, and waits because {risk}")
    launches = _replacements(view, candidate)
    if launches is not None and view.within_limits(launch.offer for launch in launches):
        if sleepers := ", ".join(each.offer.host.name for each in launches if each.wake):
            wakes = [replace(each, wake=True) for each in launches]
            return Note(candidate, f"{due}, and waits for {sleepers} to wake and take its pods", wakes=wakes)
        return Command("Drifted", [candidate], launches)
    if pause := _pause(view, candidate):
        return Note(candidate, f"{due}, and waits to rejoin in place: {pause}")
    if launches := _rejoin(view, candidate, others=False) or _rejoin(view, candidate, others=True):
        if budget := _deadlock(view, candidate, launches):
            why = f"PodDisruptionBudget {budget} lets fewer of its pods wait than have no other place"
            return Note(candidate, f"{due}, and cannot rejoin in place: {why}")
        keys = {pod.key for each in launches for pod in each.pods}
        waiting = (pod for pod in candidate.movable if pod.key in keys)
        if careful and (crowding := view.landings.crowding(waiting, [candidate.host_name])):
            return Note(candidate, f"{due}, and cannot rejoin in place: {crowding}")
        return Command("Drifted", [candidate], launches, in_place=True)
    return Note(candidate, f"{due}, but its pods would have no place, even if its host joined again")


def _drifted_at(view: DisruptionView, candidate: Candidate) -> datetime:
    return candidate.claim.status.since(karpenter.DRIFTED) or view.now


def _awake(snapshot: Snapshot, candidate: Candidate) -> list[Launch]:
    hosts = [host for host in snapshot.hosts if host.state == HostState.AVAILABLE]
    launches = static_launches(replace(snapshot, hosts=hosts), candidate.pool, 1)
    return [each for each in launches if not each.wake]


def _replacements(view: DisruptionView, candidate: Candidate) -> list[Launch] | None:
    if candidate.static:
        # If another host took its place in the pool, no pod could bring this host and its data back.
        holds_data = candidate.node and view.moving.anchors.data_on(candidate.node)
        return None if holds_data else _static_replacement(view, candidate) or None
    avoided = view.spoken_for | view.landings.pressured
    find = partial(view.launches_for, [candidate], avoid=avoided, most=len(view.snapshot.hosts))
    return awake if (awake := find()) is not None else find(wake=True)


def _static_replacement(view: DisruptionView, candidate: Candidate) -> list[Launch]:
    """One awake host to replace a static pool's node, such that all of the node's pods have a place."""
    cluster = Cluster(replace(view.future, pools=[unbound(candidate.pool)]))
    if (plan := relocate(cluster, [candidate.host_name], avoid=view.spoken_for, launches=1)) is None:
        return []
    needed = [
        Launch(replace(each.offer, pool=candidate.pool), [], False, {})
        for each in plan.launches
        if not each.wake
    ]
    return needed or _awake(view.snapshot, candidate)


def _deadlock(view: DisruptionView, candidate: Candidate, launches: Sequence[Launch]) -> str | None:
    """The PodDisruptionBudget, if any, that would block the drain on pods that are waiting for the rejoin."""
    own = [each for each in launches if each.offer.host.name == candidate.host_name]
    if not (own and candidate.heeds_pods("Drifted")):
        return None
    waiting = len(own[0].pods)
    if candidate.static:
        fit_elsewhere = view.launches_for([candidate], avoid=view.spoken_for) is not None
        waiting = 0 if fit_elsewhere else len(candidate.movable)
    for budget in view.snapshot.budgets:
        covered = sum(pod.ready and budget.covers(pod) for pod in candidate.movable)
        if min(covered, waiting) > budget.status.disruptions_allowed:
            return budget.key
    return None


def _rejoin(view: DisruptionView, candidate: Candidate, others: bool) -> list[Launch]:
    """The launches for the candidate's pods, once its host and its share of the limits are free."""
    claim, known = candidate.claim, view.future.hosts
    host = next(each for each in known if each.name == candidate.host_name)
    hosts = [each for each in known if each is not host and (others or each.status.claim_ref)]
    # Without its host annotation, the old node goes by its claim's name in the planner.
    parted = claim.but(metadata=claim.metadata.but(annotations={}))
    claims = [parted if each.name == claim.name else each for each in view.future.claims]
    node = candidate.node
    stays = node and view.moving.anchors.reason_to_keep(node, host) and node.name
    nodes = [as_kept(each, claim, host) if each.name == stays else each for each in view.future.nodes]
    snapshot = replace(view.future, hosts=[freed(host), *hosts], claims=claims, nodes=nodes)
    if candidate.static:
        launches = _awake(snapshot, candidate)
    else:
        plan = relocate(Cluster(snapshot), [claim.name], avoid=view.spoken_for, launches=len(snapshot.hosts))
        launches = [launch for launch in plan.launches if not launch.wake] if plan else []
    return launches if view.within_limits((each.offer for each in launches), [claim.name]) else []


def _pause(view: DisruptionView, candidate: Candidate) -> str | None:
    node_class, since = candidate.node_class, _drifted_at(view, candidate)
    for other in view.pools[candidate.pool.name]:
        if not other.initialized and names.SUCCEEDS not in other.claim.annotations:
            return f"NodeClaim {other.name} must finish joining first"
    if node_class is None:
        return None
    failed = node_class.status.backoff
    if failed and failed.until > since and failed.generation == node_class.metadata.generation:
        return f"joins through SSHNodeClass {node_class.name} are failing ({failed.reason})"
    for host in sorted(view.snapshot.hosts, key=lambda each: each.name):
        idle = not host.status.claim_ref and not host.parked
        if idle and (fault := _fault(host, candidate.pool.name, since)):
            return f"host {host.name} {fault}; mend it, or park it with `kpssh host park {host.name}`"
    return None


def _fault(host: SSHHost, pool: str, since: datetime) -> str | None:
    """What has gone wrong, since the drift began, with a host that used to be in the pool."""
    status = host.status
    record, backoff = status.membership or status.last_membership, status.backoff
    if record is None or record.node_pool != pool:
        return None
    if backoff and backoff.is_since(since) and backoff.generation == host.metadata.generation:
        return f"has failed to join ({backoff.reason})"
    # The probe sets the Zombie condition only a moment after `leave` has failed.
    if status.membership and not (status.holds(ZOMBIE) and (status.since(ZOMBIE) or since) < since):
        return "has failed to leave"
    return None
