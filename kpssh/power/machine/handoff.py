"""The hand-off as one pure function, from a view of a host to the next decision.

Each decision is one write or one side effect, and the status names a side effect before it happens. So a
process can die between any two, and its successor goes on from the same status.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from kpssh.api import holds
from kpssh.api.power import CHECKING, PowerStatus, Purpose
from kpssh.api.power import PowerStep as S
from kpssh.power.machine import policy, proof, running, sleeping, waking
from kpssh.power.machine.migration import migrated
from kpssh.power.machine.policy import Goal
from kpssh.power.machine.steps import STATES, Decision, Do, enter
from kpssh.power.machine.view import PowerView
from kpssh.power.outlets import Plug


@dataclass(frozen=True)
class Row:
    decide: Callable[[PowerView, Goal], Decision]
    leads_to: set[S]
    effect: Do | None = None  # the one side effect that this step allows


TABLE = {
    # In the pool. Every other step keeps the host out of it.
    S.RUNNING: Row(running.running, {S.PARKING, S.FORCING, S.OFF, S.FOUND}),
    # Draining and leaving.
    S.PARKING: Row(sleeping.parking, {S.ASKING, S.FORCING, S.OFF, S.RUNNING}, Do.DRAIN),
    # `poweroff` is about to run, or may have run.
    S.ASKING: Row(sleeping.asking, {S.ASKED, S.FORCING, S.PARKING, S.RUNNING}, Do.HALT),
    # It was told to halt, and has yet to stay silent.
    S.ASKED: Row(sleeping.asked, {S.CUTTING, S.FORCING, S.OFF, S.PARKING, S.RUNNING}),
    # It has halted. Its outlet is about to be cut, or may have been.
    S.CUTTING: Row(sleeping.cutting, {S.OFF, S.ASKED, S.SWITCHING, S.SPARED, S.RUNNING}, Do.CUT),
    # Like CUTTING, but without a halt. Only an explicit request or setting leads here.
    S.FORCING: Row(sleeping.cutting, {S.OFF, S.PARKING, S.SWITCHING, S.SPARED, S.RUNNING}, Do.CUT),
    # The cut was called off, and a slow device may still obey it.
    S.SPARED: Row(sleeping.spared, {S.OFF, S.RUNNING}),
    S.OFF: Row(waking.off, {S.SWITCHING, S.FOUND, S.RUNNING}),
    # Its outlet is about to be switched on, or may have been.
    S.SWITCHING: Row(waking.switching, {S.SWITCHED, S.OFF}, Do.POWER),
    # kpssh switched its outlet on, and waits for sshd. A suspended host may need to be told again.
    S.SWITCHED: Row(waking.booting, {S.RUNNING, S.PARKING, S.OFF}, Do.POWER),
    # Its outlet was live already, and kpssh waits for sshd.
    S.FOUND: Row(waking.booting, {S.RUNNING, S.PARKING, S.FORCING, S.OFF}),
}
_QUESTIONS = (Do.OBSERVE, Do.READ, Do.IDENTIFY)


def with_sound_windows(view: PowerView) -> PowerView:
    """An invalid window stops all switching, because it may be the one that should be open."""
    if fault := policy.window_fault(view.power, view.wall):
        return replace(view, plug=fault, sample=None, power=view.power.but(windows=(), policy="Manual"))
    return view


def decide(view: PowerView) -> Decision:
    if first := migrated(view):
        return first
    if holds.unparking(holds.POWER, view.host.annotations):
        return Do.UNPARK
    if ended_cycle(view):
        return Do.END_REQUEST
    if isinstance(view.plug, Plug) and view.sample is None:
        return Do.READ
    goal, step = policy.goal(view), view.status.step
    assert step
    row = TABLE[step]
    decision = _take_up(view, goal) or proof.revised(view, goal) or _forgive(view) or row.decide(view, goal)
    if isinstance(decision, PowerStatus):
        assert decision.step is step or decision.step in row.leads_to, (step, decision.step)
    elif isinstance(decision, Do):
        assert decision is row.effect or decision in _QUESTIONS, (step, decision)
    return decision


def ended_cycle(view: PowerView) -> holds.Hold | None:
    """A cycle request to remove: it has run, or it is outranked and must not cut unexpectedly later."""
    status, current = view.status, view.host.holds
    has_run = status.purpose is Purpose.CYCLE and not status.parks
    for hold in current.requests:
        if hold.request == holds.CYCLE and (
            hold != current.request or (has_run and hold.ticket == status.request)
        ):
            return hold
    return None


def _take_up(view: PowerView, goal: Goal) -> Decision | None:
    """Records a new request. That clears earlier failures, but not a refutation of the outlet."""
    status, hold = view.status, view.host.holds.request
    if (ticket := hold.ticket if hold else None) == status.request:
        return None
    assert status.step
    # For a host in the pool, `purpose` only marks a finished cycle, so it can be cleared.
    changes: dict[str, Any] = {"request": ticket, "purpose": status.purpose if status.parks else None}
    if ticket is None:
        return status.but(**changes)
    changes |= dict.fromkeys(("sleep_failure", "wake_failure", "recoveries"))
    changes["request_boot_id"] = view.host.status.observed_boot_id
    if goal.request == holds.WAKE and status.step is S.RUNNING and view.live:
        if (seen := view.observed()) is None:
            return Do.OBSERVE
        if not seen.running:
            return enter(view, S.FOUND, goal, **changes)
    return status.but(state=STATES[status.step], reason=CHECKING, message=goal.message, **changes)


def _forgive(view: PowerView) -> PowerStatus | None:
    """Clears a failure if the settings have changed since, because the edit may have fixed it."""
    status = view.status
    for name, failure in (("sleep_failure", status.sleep_failure), ("wake_failure", status.wake_failure)):
        if failure and failure.settings != view.settings():
            return status.but(**{name: None})
    return None
