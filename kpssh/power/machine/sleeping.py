"""The steps of going to sleep: drain, halt, wait for silence, cut. `gate` must allow each of them."""

from typing import Any

from kpssh.api.holds import CYCLE, FORCE_SLEEP
from kpssh.api.power import PowerState, PowerStatus, PowerStep, Purpose
from kpssh.api.values.backoff import delay
from kpssh.api.values.duration import seconds
from kpssh.power.machine import gate, proof
from kpssh.power.machine.gate import Act, Refusal
from kpssh.power.machine.neighbours import BOOT_TIMEOUT
from kpssh.power.machine.policy import Aim, Goal
from kpssh.power.machine.running import give_up, lost_power
from kpssh.power.machine.steps import (
    LATE,
    STALL,
    Decision,
    Do,
    Wait,
    Why,
    awaiting_retry,
    back_in_pool,
    count_failure,
    enter,
    now_off,
    show,
)
from kpssh.power.machine.view import FRESH, PowerView
from kpssh.power.outlets import Fault

_POWEROFF_BEGINS, _SUSPEND_ENDS = 15.0, 60.0
RESTARTED = Fault(
    "Restarted", "it restarted instead of halting; check its bootloader and the profile's poweroff"
)
STILL_AWAKE = Fault(
    "StillAwake", "it did not suspend, or woke at once; check its journal and its wake sources"
)
HALT_TIMEOUT = Fault(
    "HaltTimeout", "it still runs long after poweroff; check the profile's poweroff, and the host's journal"
)


def parking(view: PowerView, goal: Goal) -> Decision:
    if step := lost_power(view, goal):
        return step
    if not view.observed(view.poll):
        return Do.OBSERVE
    act = gate.act_of(view)
    refusal = gate.refusal(act, view, goal)
    if refusal and not refusal.then:
        return give_up(view, goal, refusal)
    if view.host.status.claim_ref and not view.draining and goal.aim is Aim.OFF:
        return Do.DRAIN
    if refusal:
        return refusal.decision(view)
    if not view.was_read(2 * FRESH):
        return Do.READ
    following = PowerStep.ASKING if act is Act.HALT else PowerStep.FORCING
    # A cycle and a forced sleep are about the power itself, so they halt where it can be cut.
    is_about_power = view.cuts and goal.request in (CYCLE, FORCE_SLEEP)
    suspends = view.power.sleep == "suspend" and act is Act.HALT and not is_about_power
    boot_id = view.host.status.observed_boot_id
    return enter(view, following, goal, boot_id=boot_id, suspended=suspends or None, **_cycling(view, goal))


def _cycling(view: PowerView, goal: Goal) -> dict[str, Any]:
    if view.status.purpose:
        return {}
    is_cycle = goal.request == CYCLE
    return {"purpose": Purpose.CYCLE if is_cycle else None, "switched_outlet": view.key if is_cycle else None}


def asking(view: PowerView, goal: Goal) -> Decision:
    attempt = view.attempt
    if attempt and not attempt.fault:
        return enter(view, PowerStep.ASKED, goal)
    if attempt and attempt.fault and attempt.untouched and not view.resumed:
        return _not_halted(view, goal, attempt.fault)
    if (seen := view.observed()) is None:
        return Do.OBSERVE
    # A poweroff may be under way: its reply was lost, or an earlier leader sent it.
    if (attempt or view.resumed) and (not seen.facts or seen.facts.stopping):
        return enter(view, PowerStep.ASKED, goal)
    if attempt and attempt.fault:
        return _not_halted(view, goal, attempt.fault)
    if not seen.facts or seen.facts.boot_id != view.status.boot_id:
        return enter(view, PowerStep.PARKING, goal, purpose=None, switched_outlet=None)
    if refusal := gate.refusal(Act.HALT, view, goal):
        return refusal.then if isinstance(refusal.then, Do) else _called_off(view, goal, refusal)
    return Do.HALT


def _called_off(view: PowerView, goal: Goal, refusal: Refusal) -> PowerStatus:
    if refusal.then:
        return enter(view, PowerStep.PARKING, goal, purpose=None, switched_outlet=None)
    return give_up(view, goal, refusal)


def _not_halted(view: PowerView, goal: Goal, why: Why) -> PowerStatus:
    """Records a failed halt. The host goes to `Forcing` if that was asked for, and otherwise to the pool."""
    failure = count_failure(view, view.status.sleep_failure, why)
    if view.cuts and (view.power.hard_off or goal.request == FORCE_SLEEP):
        return enter(view, PowerStep.FORCING, why, sleep_failure=failure)
    return back_in_pool(view, why, PowerState.FAILED, sleep_failure=failure)


def _suspending(view: PowerView, goal: Goal) -> Decision:
    """Waits for the suspend to finish, because a wake sent before then would be lost. No cut follows."""
    if (seen := view.observed()) is None:
        return Do.OBSERVE
    grace = seconds(view.power.halt_grace)
    if seen.silent and seen.ended - view.timers.presence >= grace:
        return now_off(view, goal)
    if seen.facts and view.age > _SUSPEND_ENDS + grace:
        return _not_halted(view, goal, STILL_AWAKE)
    if not seen.silent and view.age > STALL + grace:
        return now_off(view, goal)  # it cannot be seen, so it may be suspended; a wake does no harm
    return show(view, goal, Wait(FRESH))


def asked(view: PowerView, goal: Goal) -> Decision:
    status = view.status
    if status.suspended:
        return _suspending(view, goal)
    is_stalled = view.age > STALL + seconds(view.power.halt_grace)
    if (seen := view.observed(view.poll if is_stalled else FRESH)) is None:
        return Do.OBSERVE
    facts = None if view.verdict.conflict else seen.facts
    if facts and facts.boot_id != status.boot_id:
        # It may have rebooted just before it was asked.
        return status.but(boot_id=facts.boot_id) if facts.stopping else _not_halted(view, goal, RESTARTED)
    if _reads_as_cut(view, goal) and not facts:
        return now_off(view, goal)
    if is_stalled and not seen.silent and not view.verdict.conflict:
        counts_as_failed = facts or status.purpose or goal.request == FORCE_SLEEP
        if counts_as_failed or (seen.running and _may_be_forced(view, goal)):
            return _not_halted(view, goal, HALT_TIMEOUT)
        if seen.running:
            return show(view, HALT_TIMEOUT, Wait(view.poll), PowerState.FAILED)
    if facts and view.resumed and not facts.stopping and view.age > _POWEROFF_BEGINS:
        return enter(view, PowerStep.PARKING, goal, purpose=None, switched_outlet=None)  # it got no poweroff
    if facts:
        return show(view, goal, Wait(FRESH))
    return _halted(view, goal)


def _halted(view: PowerView, goal: Goal) -> Decision:
    status = view.status
    if view.reports_machine and view.age < STALL and not view.was_read(FRESH):
        return Do.READ  # it turns off by itself
    if refusal := gate.refusal(Act.CUT, view, goal):
        has_lost_turn = status.purpose and status.switched_outlet != view.key
        if has_lost_turn and not refusal.then and not proof.is_proved(view.host, view.plug):
            return _left_halted(view)
        return refusal.decision(view)
    if not view.was_read(2 * FRESH):
        return Do.READ
    return enter(view, PowerStep.CUTTING, goal, **_cycling(view, goal))


def _reads_as_cut(view: PowerView, goal: Goal) -> bool:
    """Whether the outlet reads as off. One that was edited during the halt may be a typo, and counts only
    for a cycle, a recovery or a forced sleep."""
    is_asked_for = view.status.purpose or goal.request in (CYCLE, FORCE_SLEEP)
    return view.live is False and bool(is_asked_for or not proof.names_another_outlet(view))


def _left_halted(view: PowerView) -> PowerStatus:
    """Abandons a cycle after the halt, so that an unproved outlet is not cut later while nobody watches."""
    message = f"it was halted, and its cycle could not go on; run `kpssh host cycle {view.host.name}` again"
    why = Fault(BOOT_TIMEOUT, message)
    return back_in_pool(view, why, PowerState.FAILED, wake_failure=count_failure(view, None, why))


def _may_be_forced(view: PowerView, goal: Goal) -> bool:
    return view.cuts and view.power.hard_off and goal.aim is Aim.OFF


def cutting(view: PowerView, goal: Goal) -> Decision:
    """Handles `Cutting` and `Forcing`. It trusts the outlet's reading, because a device may obey late."""
    status, attempt = view.status, view.attempt
    why: Why = status if status.purpose is Purpose.RECOVERY else goal
    is_off = _reads_as_cut(view, goal)
    if (attempt and not attempt.fault) or (is_off and view.was_read(2 * FRESH)):
        return now_off(view, why)
    if is_off:
        return Do.READ
    may_have_cut = bool(attempt or view.resumed)
    if may_have_cut and status.purpose and not proof.is_proved(view.host, view.plug):
        # Never cut an unproved outlet twice: it may feed another machine, even the API server's.
        return enter(view, PowerStep.SWITCHING, why)
    if attempt and attempt.fault and (left := attempt.ended + max(LATE, delay(attempt.count)) - view.now) > 0:
        return awaiting_retry(view, attempt.fault, attempt.ended, left)
    if (seen := view.observed(view.poll)) is None:
        return Do.OBSERVE
    if status.step is PowerStep.CUTTING and seen.facts and not view.verdict.conflict:
        failure = count_failure(view, status.sleep_failure, RESTARTED)
        return _spared(view, RESTARTED, sleep_failure=failure)
    if (refusal := gate.refusal(gate.act_of(view), view, goal)) is None:
        if goal.request != CYCLE or status.purpose or proof.is_proved(view.host, view.plug):
            return Do.CUT
        # The cycle was requested during this step. Go back to record it before cutting an unproved outlet.
        return enter(view, PowerStep.ASKED if status.step is PowerStep.CUTTING else PowerStep.PARKING, goal)
    if isinstance(refusal.then, Do) or (seen.silent and refusal.then):
        return refusal.decision(view)
    if status.step is PowerStep.CUTTING and (not status.purpose or proof.is_proved(view.host, view.plug)):
        return refusal.decision(view)  # it has halted, so it must still be cut
    return _spared(view, refusal)


def _spared(view: PowerView, why: Why, **changes: Any) -> PowerStatus:
    if view.attempt or view.resumed:
        message = "its cut was called off, and it stays out of the pool in case the device still obeys it"
        return enter(view, PowerStep.SPARED, Fault(why.reason, message), **changes)
    return back_in_pool(view, why, **changes)


def spared(view: PowerView, goal: Goal) -> Decision:
    if view.live is False:
        return now_off(view, goal)
    if view.age < LATE:
        return Wait(LATE - view.age)
    return back_in_pool(view, goal) if view.was_read(2 * FRESH) else Do.READ
