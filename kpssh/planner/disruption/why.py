"""Why a node is not being removed, in a sentence."""

from kpssh.api import karpenter, names
from kpssh.api.karpenter import NodeClaim
from kpssh.api.values.duration import rfc3339
from kpssh.planner.ahead.forecast import forecast
from kpssh.planner.disruption.candidates import Candidate, predecessors
from kpssh.planner.disruption.consolidation import Consolidation, is_consolidated
from kpssh.planner.disruption.repair import person_at_work
from kpssh.planner.disruption.rollout import roll
from kpssh.planner.disruption.view import Command, DisruptionView, LeaderMemory, Note
from kpssh.planner.state.snapshot import Snapshot


def why_kept(snapshot: Snapshot, claim: NodeClaim) -> str:
    """Explains one of our claims from what the API holds. The leader's events may say more."""
    if claim.deleting:
        steps = map(claim.status.condition, (karpenter.DRAINED, karpenter.VOLUMES_DETACHED))
        waiting = next((step.message for step in steps if step and step.status == "Unknown"), "")
        return f"it is being removed: {waiting}" if waiting else "it is being removed"
    if errand := claim.annotations.get(names.ERRAND):
        return f"it is up, still cordoned, for {errand.replace(',', ' and ')}, and leaves again afterwards"
    coming = forecast(snapshot)
    view = DisruptionView(snapshot, LeaderMemory(awaited=coming.awaited, placeholders=coming.seated))
    if (candidate := view.candidates.get(claim.name)) is None:
        return "its NodeClaim belongs to no NodePool, so it stays until that is deleted or expires"
    if candidate.marked:
        joining = [
            each.host_name for each in view.candidates.values() if claim.name in predecessors(each.claim)
        ]
        return f"it is removed once {', '.join(joining)} is Ready" if joining else "it is being removed"
    down = candidate.initialized and candidate.node and not candidate.node.ready
    if down and (person := person_at_work(view, candidate)):
        return f"it is not Ready, and its repair waits, as {person}"
    found = roll(view, candidate) if claim.status.holds(karpenter.DRIFTED) else _consolidated(view, candidate)
    return found.message if isinstance(found, Note) else f"nothing keeps it ({found.reason}): {found}"


def _consolidated(view: DisruptionView, candidate: Candidate) -> Command | Note:
    pool, eligible_at = candidate.pool, view.consolidatable_at(candidate)
    if candidate.static:
        return Note(candidate, f"NodePool {pool.name} is static, and holds {pool.spec.replicas} nodes")
    if candidate.initialized and eligible_at is None:
        return Note(candidate, f"NodePool {pool.name} has consolidateAfter: Never")
    if not candidate.empty and not is_consolidated(candidate):
        first, *more = sorted(pod.key for pod in candidate.movable)
        pods = f"pod {first}" + (f" and {len(more)} more" if more else "")
        return Note(candidate, f"it runs {pods}, and NodePool {pool.name} removes only empty nodes")
    if note := view.obstacle(candidate, "Empty") or (view.held_ahead(candidate) if candidate.empty else None):
        return note
    if eligible_at and eligible_at > view.now:
        after, moment = pool.spec.disruption.consolidate_after, rfc3339(eligible_at)
        message = f"a pod came or left less than {after} ago (consolidateAfter); it may leave at {moment}"
        return Note(candidate, message)
    if candidate.empty:
        allowed = view.allowed(pool, "Empty")
        return Command("Empty", [candidate]) if allowed else view.over_budget(candidate, "Empty")
    consolidation = Consolidation(view)
    found = consolidation.obstacle(candidate) or consolidation.attempt([candidate])
    if isinstance(found, Note):
        return found
    if spared := candidate.claim.annotations.get(names.SPARED):
        return Note(candidate, spared)
    settling = "another node is draining, and its pods must find their places first"
    return Note(candidate, settling) if view.settled_at > view.now else found
