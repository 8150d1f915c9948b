"""Finds nodes that have been empty for `consolidateAfter`, and empty nodes whose hosts are needed sooner."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kpssh.planner.disruption.candidates import Candidate
from kpssh.planner.disruption.future import freed
from kpssh.planner.disruption.view import Command, DisruptionView, Finding, Note
from kpssh.planner.plan import plan
from kpssh.planner.state.anchors import as_kept
from kpssh.planner.state.pending import pending_pods
from kpssh.planner.state.snapshot import Snapshot


def empty_nodes(view: DisruptionView) -> Iterator[Command | Note]:
    """Yields the most expensive first. Each has its own command, so an unreachable host blocks no other."""
    taken: Counter[str] = Counter()
    idle = [each for each in view.candidates.values() if view.is_consolidatable(each) and each.empty]
    for candidate in sorted(idle, key=view.price, reverse=True):
        if note := view.obstacle(candidate, "Empty") or view.held_ahead(candidate):
            yield note
        elif taken[candidate.pool.name] >= view.allowed(candidate.pool, "Empty"):
            yield view.over_budget(candidate, "Empty")
        else:
            taken[candidate.pool.name] += 1
            yield Command("Empty", [candidate])


def idle_nodes(view: DisruptionView) -> dict[str, Candidate]:
    """The empty nodes that only time keeps from being removed, by host."""
    return {
        candidate.host_name: candidate
        for candidate in view.candidates.values()
        if candidate.empty
        and view.consolidatable_at(candidate)
        and not view.obstacle(candidate, "Empty")
        and view.allowed(candidate.pool, "Empty")
    }


def needed_elsewhere(view: DisruptionView) -> Iterator[Finding]:
    """Finds an empty node whose host, or whose share of a pool's limits, a pending pod needs."""
    idle = idle_nodes(view)
    if not (idle and pending_pods(view.snapshot)):
        return
    going = [each for each in view.candidates.values() if view.is_going(each) and each.empty]
    if not (stuck := {each.pod.key for each in plan(without_nodes(view, going)).unschedulable}):
        return
    yield None
    launches = plan(without_nodes(view, [*going, *idle.values()])).launches
    rejoining = {each.offer.host.name for each in launches}
    for launch in launches:
        candidate, pool = idle.get(launch.offer.host.name), launch.offer.pool
        if not (pool and any(pod.key in stuck for pod in launch.pods)):
            continue
        # In its own pool the host would rejoin as the same node, which the pod does not fit.
        if candidate and pool.name != candidate.pool.name:
            yield Command("Empty", [candidate], needed=True)
            return
        spare = [each for host, each in idle.items() if host not in rejoining and not view.held_ahead(each)]
        rivals = [each for each in spare if each.pool.name == pool.name]
        if rivals and not (candidate or view.within_limits([launch.offer], [each.name for each in going])):
            yield Command("Empty", [max(rivals, key=view.price)], needed=True)
            return


def without_nodes(view: DisruptionView, candidates: Sequence[Candidate]) -> Snapshot:
    """The cluster as it would be if these empty nodes had left."""
    snapshot, claims = view.snapshot, {candidate.name for candidate in candidates}
    hosts = {candidate.host.name for candidate in candidates if candidate.host}
    nodes = {node.name: node for node in snapshot.nodes}
    for candidate in candidates:
        node = nodes.pop(candidate.node.name) if candidate.node else None
        if node and candidate.host and view.moving.anchors.reason_to_keep(node, candidate.host):
            nodes[node.name] = as_kept(node, candidate.claim, candidate.host)
    return replace(
        snapshot,
        hosts=[freed(host) if host.name in hosts else host for host in snapshot.hosts],
        claims=[claim for claim in snapshot.claims if claim.name not in claims],
        nodes=list(nodes.values()),
    )
