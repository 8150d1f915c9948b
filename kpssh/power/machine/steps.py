"""What the machine can decide: a status to write, something for the executor to do, or a wait."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

from kpssh.api.power import PowerFailure, PowerState, PowerStatus, PowerStep, Purpose
from kpssh.api.values.backoff import delay
from kpssh.power.machine.view import FRESH, PowerView
from kpssh.power.outlets import Fault

HALT_FAILURES = ("HaltFailed", "HaltTimeout", "Restarted")
MOST_ATTEMPTS = 3
# A sleep or a wake that lasts this long has served its purpose, and earlier failures are forgotten.
SETTLED = 600.0
# How long after a command a slow device may still obey it.
LATE = 90.0
# systemd gives a stuck unit 90 s, and then stray processes another 90.
STALL = 200.0

# What `status.power.state` shows for each step while there is no fault.
STATES = {
    PowerStep.RUNNING: PowerState.ON,
    PowerStep.PARKING: PowerState.PARKING,
    PowerStep.ASKING: PowerState.HALTING,
    PowerStep.ASKED: PowerState.HALTING,
    PowerStep.CUTTING: PowerState.HALTING,
    PowerStep.FORCING: PowerState.HALTING,
    PowerStep.SPARED: PowerState.HALTING,
    PowerStep.OFF: PowerState.OFF,
    PowerStep.SWITCHING: PowerState.BOOTING,
    PowerStep.SWITCHED: PowerState.BOOTING,
    PowerStep.FOUND: PowerState.BOOTING,
}


class Do(Enum):
    OBSERVE = auto()
    READ = auto()
    IDENTIFY = auto()  # ask the device whose outlet this is
    DRAIN = auto()
    HALT = auto()
    CUT = auto()
    POWER = auto()
    END_REQUEST = auto()
    UNPARK = auto()  # remove the maintenance annotation that version 0.1.0 parked a sleeper with


@dataclass(frozen=True)
class Wait:
    """Until something changes, and for `seconds` at most."""

    seconds: float | None = None


Decision = Do | Wait | PowerStatus


class Why(Protocol):
    @property
    def reason(self) -> str: ...

    @property
    def message(self) -> str: ...


def enter(
    view: PowerView, step: PowerStep, why: Why, state: PowerState | None = None, **changes: Any
) -> PowerStatus:
    shown = {"state": state or STATES[step], "reason": why.reason, "message": why.message}
    if step in (PowerStep.RUNNING, PowerStep.PARKING):
        changes["suspended"] = None
    return view.status.but(step=step, since=view.wall, **shown, **changes)


def show(view: PowerView, why: Why, then: Decision, state: PowerState | None = None) -> Decision:
    """Writes `why` to the status if it is not there yet, and otherwise returns `then`."""
    status = view.status
    assert status.step
    state = state or STATES[status.step]
    if (status.state, status.reason, status.message) == (state, why.reason, why.message):
        return then
    return status.but(state=state, reason=why.reason, message=why.message)


def fault_state(view: PowerView) -> PowerState:
    """The state to show for a device fault. A parked host shows `Failed`, so that no pod waits for it."""
    return PowerState.FAILED if view.status.parks or isinstance(view.plug, Fault) else PowerState.UNKNOWN


def back_in_pool(view: PowerView, why: Why, state: PowerState | None = None, **changes: Any) -> PowerStatus:
    """Ends a hand-off. A cycle's purpose stays until its request has been removed."""
    cycle = Purpose.CYCLE if view.status.purpose is Purpose.CYCLE else None
    rest = {"purpose": cycle, "switched_outlet": None} | changes
    return enter(view, PowerStep.RUNNING, why, state, **rest)


def now_off(view: PowerView, why: Why, **changes: Any) -> PowerStatus:
    boot_id = view.host.status.observed_boot_id or view.status.boot_id
    changes = {"switched_outlet": view.status.switched_outlet if view.status.purpose else None} | changes
    if view.status.suspended:
        changes["request_boot_id"] = None  # the boot id survives, but later logins must count again
    return enter(view, PowerStep.OFF, why, boot_id=boot_id, idle_since=None, **changes)


def count_failure(view: PowerView, last: PowerFailure | None, why: Why) -> PowerFailure:
    count = last.count + 1 if last else 1
    return PowerFailure(reason=why.reason, message=why.message, count=count, settings=view.settings())


def awaiting_retry(view: PowerView, fault: Fault, failed_at: float, left: float) -> Decision:
    """Until a failed command is sent again, keeps reading the outlet, because the device may obey late."""
    pause = min(left, FRESH if view.now - failed_at < LATE else view.poll)
    return show(view, fault, Wait(pause) if view.was_read(pause) else Do.READ, PowerState.FAILED)


def backing_off(view: PowerView, failure: PowerFailure | None, since: float) -> Decision | None:
    """What to do instead of another attempt, if it is too soon for one or they are used up."""
    if failure is None:
        return None
    if failure.count >= MOST_ATTEMPTS:
        stopped = f"after {failure.count} attempts kpssh waits for a new request, or for a change of settings"
        return show(
            view, Fault(failure.reason, f"{failure.message}; {stopped}"), Wait(view.poll), PowerState.FAILED
        )
    left = since + delay(failure.count) - view.now
    return show(view, failure, Wait(left), PowerState.FAILED) if left > 0 else None
