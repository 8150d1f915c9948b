"""The steps of waking: switch on, wait for sshd, and check what the boot shows about the outlet."""

from typing import Any

from kpssh.api.holds import CYCLE, FORCE_SLEEP, WAKE
from kpssh.api.power import MAX_POWERED, PowerState, PowerStatus, PowerStep, Purpose
from kpssh.api.values.backoff import delay
from kpssh.api.values.duration import seconds, usual_seconds
from kpssh.fleet.observation import Observation, Presence
from kpssh.power.machine import gate, neighbours, proof
from kpssh.power.machine.gate import Act
from kpssh.power.machine.policy import Aim, Goal
from kpssh.power.machine.running import TRIPPED, wrong_outlet
from kpssh.power.machine.steps import (
    SETTLED,
    Decision,
    Do,
    Wait,
    Why,
    awaiting_retry,
    back_in_pool,
    backing_off,
    count_failure,
    enter,
    now_off,
    show,
)
from kpssh.power.machine.view import FRESH, PowerView
from kpssh.power.outlets import Fault, Plug
from kpssh.ssh import Facts

CYCLED = "Cycled"
CAME_BACK_ON = Fault(
    "CameBackOn", "it came back on by itself soon after its sleep; check for a watchdog or a timer"
)
_EAGER = 0.25  # seconds between observations of a booting host. The SSH layer slows them when it must
_WAKE_AGAIN = 15.0
_LOGINS_SETTLE = 15.0  # a host may refuse logins for a part of its boot


def off(view: PowerView, goal: Goal) -> Decision:
    status = view.status
    if status.purpose and not _is_owed_power(view, goal):
        return status.but(purpose=None, switched_outlet=None)
    if fault := view.device_fault:
        return show(view, fault, Wait(view.poll), PowerState.FAILED)
    if status.purpose:
        return _switch_on(view, status if status.purpose is Purpose.RECOVERY else goal)
    if view.live:
        return _came_on(view)
    wakes = goal.aim is Aim.ON or goal.request == CYCLE
    if wakes and (goal.by_person or not view.verdict.conflict) and (step := _wake(view, goal)):
        return step
    if (seen := view.observed(view.poll)) is None:
        return Do.OBSERVE
    if step := _runs_all_the_same(view, seen):
        return step
    if conflict := view.verdict.conflict:
        return show(view, Fault(conflict.reason, str(conflict)), Wait(view.poll), PowerState.FAILED)
    if status.sleep_failure and view.age >= SETTLED:
        return status.but(sleep_failure=None)
    back_off = backing_off(view, status.wake_failure, view.timers.wake_failure)
    return back_off or show(view, goal, Wait(view.poll))


def _is_owed_power(view: PowerView, goal: Goal) -> bool:
    """Whether power must return after a cut: always on an unproved outlet, which may feed another host."""
    is_held_down = goal.aim is Aim.HOLD or goal.request not in (None, WAKE, CYCLE)
    return not is_held_down or not proof.is_proved(view.host, view.plug)


def _came_on(view: PowerView) -> PowerStatus:
    is_soon = view.age < SETTLED and not view.resumed
    failure = count_failure(view, view.status.sleep_failure, CAME_BACK_ON) if is_soon else None
    why = Fault("FoundLive", "it has come on by itself")
    return enter(view, PowerStep.FOUND, why, sleep_failure=failure)


def _runs_all_the_same(view: PowerView, seen: Observation) -> Decision | None:
    if view.verdict.conflict or not view.sample:
        return None
    if not view.cuts:
        return _came_on(view) if seen.running else None
    if not seen.facts:
        return None
    # The outlet may have come on since it was read.
    return wrong_outlet(view) if view.sample.began >= seen.ended else Do.READ


def _wake(view: PowerView, goal: Goal) -> Decision | None:
    if backing_off(view, view.status.wake_failure, view.timers.wake_failure):
        return None
    if not neighbours.has_room(view):
        message = f"{goal.message}, but its device is at maxPowered"
        if dead := neighbours.never_booted(view):
            message += f"; {dead} did not boot, and `kpssh host sleep --force {dead}` frees its place"
        return show(view, Fault(MAX_POWERED, message), Wait(view.poll))
    if proof.must_queue(view, cycling=goal.request == CYCLE):
        return show(view, proof.QUEUED, Wait(FRESH))
    step = _switch_on(view, goal)
    if goal.request == CYCLE and isinstance(step, PowerStatus):
        return step.but(purpose=Purpose.CYCLE, switched_outlet=view.key)
    return step


def _switch_on(view: PowerView, why: Why) -> Decision:
    assert isinstance(view.plug, Plug)
    if view.cuts and (left := seconds(view.plug.device.min_off_time) - view.age) > 0:
        return Wait(left)
    return enter(view, PowerStep.SWITCHING, why, sleep_failure=None)


def switching(view: PowerView, goal: Goal) -> Decision:
    status, attempt = view.status, view.attempt
    why: Why = status if status.purpose is Purpose.RECOVERY and not (attempt and attempt.fault) else goal
    if attempt and (view.live or not attempt.fault):
        return enter(view, PowerStep.SWITCHED, why)
    is_wanted = _is_owed_power(view, goal) if status.purpose else goal.aim is Aim.ON or goal.request == CYCLE
    if not is_wanted and view.live is not None:
        rest = {"purpose": None, "switched_outlet": None}
        return enter(view, PowerStep.SWITCHED, goal, **rest) if view.live else now_off(view, goal, **rest)
    if isinstance(view.plug, Fault):
        return show(view, view.plug, Wait(view.poll), PowerState.FAILED)
    if not is_wanted:
        return now_off(view, goal, purpose=None, switched_outlet=None)
    if attempt and attempt.fault and (left := attempt.ended + delay(attempt.count) - view.now) > 0:
        return awaiting_retry(view, attempt.fault, attempt.ended, left)
    return Do.POWER


def booting(view: PowerView, goal: Goal) -> Decision:
    """Handles `Switched` and `Found`."""
    status = view.status
    if not status.purpose:
        if goal.request in (CYCLE, FORCE_SLEEP) and not status.suspended:
            return enter(view, PowerStep.PARKING, goal)
        if view.live is False:
            was_switched = status.step is PowerStep.SWITCHED
            tripped = count_failure(view, status.wake_failure, TRIPPED) if was_switched else None
            return now_off(view, goal, wake_failure=tripped or status.wake_failure)
    if (seen := view.observed(_EAGER)) is None:
        return Do.OBSERVE
    if seen.facts and not seen.facts.stopping:
        return _arrived(view, goal, seen.facts)
    if seen.presence is Presence.LOGIN_FAILED and seen.error:
        why = Fault(seen.error.reason, str(seen.error))
        may_be_booting = view.now - view.timers.presence < _LOGINS_SETTLE
        return show(view, why, Wait(_EAGER)) if may_be_booting else back_in_pool(view, why)
    if view.age < seconds(view.power.boot_timeout):
        return Do.POWER if seen.silent and _may_have_missed_it(view) else Wait(_EAGER)
    # A closed SSH port means that the machine runs. The probe will report what is wrong with it.
    return back_in_pool(view, goal) if seen.running else _never_came(view, goal, seen)


def _may_have_missed_it(view: PowerView) -> bool:
    """Nothing confirms the wake of a suspended host, so it is repeated."""
    last = view.attempt.ended if view.attempt else view.timers.step
    is_woken = view.status.step is PowerStep.SWITCHED and isinstance(view.plug, Plug)
    return bool(view.status.suspended and is_woken and view.now - last >= _WAKE_AGAIN)


def _arrived(view: PowerView, goal: Goal, facts: Facts) -> PowerStatus:
    status = view.status
    arrival: dict[str, Any] = {"boot_id": facts.boot_id, "idle_since": None}
    if status.step is PowerStep.SWITCHED:
        arrival["boots"] = (status.boots or 0) + 1
        if view.timers.powered is not None:
            took = view.now - view.timers.powered
            arrival["boot_seconds"] = usual_seconds(status.boot_seconds, took)
    if status.purpose is not Purpose.CYCLE:
        return back_in_pool(view, goal, **arrival)
    if status.switched_outlet == view.key and not view.verdict.conflict:
        if view.cuts and facts.boot_id is not None and facts.boot_id == status.boot_id:
            return wrong_outlet(view)
        # A resume shows that a magic packet reached the host, and nothing about what a cut would hit.
        only_wakes = isinstance(view.plug, Plug) and not view.plug.cuts
        if only_wakes if status.suspended else _booted_on_power(view, facts):
            why = Fault(CYCLED, f"it came back on outlet {view.power.outlet}")
            return back_in_pool(view, why, **arrival, **proof.proving(view, proof.POWER_CYCLE))
    if proof.is_proved(view.host, view.plug):
        return back_in_pool(view, Fault(CYCLED, "it is back"), **arrival)
    why = Fault(
        gate.UNPROVED, "it is back, but this cycle does not show that its outlet did that; run it again"
    )
    return back_in_pool(view, why, **arrival)


def _booted_on_power(view: PowerView, facts: Facts) -> bool:
    """Whether the host booted after its outlet came on. If it booted earlier, something else powers it."""
    if view.timers.powered is None or facts.uptime is None or not view.observation:
        return view.status.boot_id is not None or facts.boot_id is None
    return facts.uptime <= view.observation.ended - view.timers.powered + 1


def _never_came(view: PowerView, goal: Goal, seen: Observation) -> Decision:
    status = view.status
    if not view.was_read(2 * FRESH):
        return Do.READ
    if status.step is PowerStep.FOUND and goal.request == WAKE:
        if (refusal := gate.refusal(Act.RECOVER, view, goal)) is None:
            why = Fault("Halted", "it is silent on a live outlet, as a halted board is, so power is cycled")
            return enter(view, PowerStep.FORCING, why, purpose=Purpose.RECOVERY)
        if refusal.then and not view.device_fault:
            return refusal.decision(view)
    tried = status.purpose is Purpose.CYCLE and status.switched_outlet == view.key
    # Silence says nothing about the outlet unless the network was up.
    stayed_silent = tried and view.silence > seconds(view.power.boot_timeout) / 2
    if stayed_silent and not proof.is_proved(view.host, view.plug):
        message = f"it did not come back on outlet {view.power.outlet}, which may feed some other machine"
        message += _firmware_hint(view)
        refuted = proof.against(view, proof.NOT_RETURNED, message)
        return back_in_pool(view, refuted, PowerState.FAILED, **proof.refuting(view, refuted))
    message = f"it did not answer within {view.power.boot_timeout}"
    if trouble := _trouble(view, seen):
        message += f" ({trouble})"
    message += _firmware_hint(view)
    why = Fault(
        neighbours.BOOT_TIMEOUT, f"{message}; check the board, then run `kpssh host cycle {view.host.name}`"
    )
    failure = count_failure(view, status.wake_failure, why)
    return back_in_pool(view, why, PowerState.FAILED, wake_failure=failure)


def _firmware_hint(view: PowerView) -> str:
    """The usual reason why a PC stays off. A board starts whenever it has power."""
    if view.host.status.observed_arch != "amd64" or view.reports_machine:
        return ""
    if not view.cuts:
        return "; a PC needs Wake-on-LAN on in its firmware, and ErP or deep sleep off"
    setting = '"Restore on AC Power Loss" (or "AC Recovery", "State After G3")'
    return f"; a PC starts only if its firmware has {setting} set to on, and not to last state"


def _trouble(view: PowerView, seen: Observation) -> str:
    if not seen.silent:
        return str(seen.error)
    if view.sample is None or isinstance(view.sample.result, Fault):
        return "and its device does not answer either"
    return view.sample.result.trouble or ("its outlet is off again" if view.live is False else "")
