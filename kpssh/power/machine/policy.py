"""What a host should be: awake, asleep or left alone. The first rule that matches decides."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from kpssh.api.holds import MAINTAINER, REQUESTS, WAKE, Hold
from kpssh.api.power import HostPower, PowerStep
from kpssh.api.values import cron
from kpssh.api.values.duration import seconds, span
from kpssh.power.machine import neighbours
from kpssh.power.machine.view import PowerView
from kpssh.power.outlets import Fault


class Aim(Enum):
    ON = auto()
    OFF = auto()
    KEEP = auto()  # there is no reason to change anything
    HOLD = auto()  # the host must not be switched, not even for recovery


@dataclass(frozen=True)
class Goal:
    aim: Aim
    reason: str
    message: str
    request: str | None = None
    owner: str | None = None  # of the request
    by_person: bool = False
    idle: bool = False


BORROWED = "Borrowed"
_JOINED = Goal(Aim.ON, "Joined", "it is joined, or has yet to finish leaving")


def goal(view: PowerView) -> Goal:
    """A pause keeps a host on, and with `all` it keeps a sleeper off. It never overrides a request."""
    found, pause = _unpaused_goal(view), view.pause
    if pause is None or found.request or found.by_person:
        return found
    is_off = view.status.step is PowerStep.OFF
    is_held = (found.aim is Aim.ON and pause.all) if is_off else (found.aim is Aim.OFF or found.idle)
    return Goal(Aim.KEEP, "Paused", str(pause)) if is_held else found


def _unpaused_goal(view: PowerView) -> Goal:
    host, power, holds = view.host, view.power, view.host.holds
    if request := holds.request:
        return _requested(request)
    if blocker := holds.blocker:
        return Goal(Aim.HOLD, "Maintenance", f"{blocker} has parked it, so it is not switched")
    if power.policy == "Manual":
        return Goal(Aim.KEEP, "Manual", "it is switched only on request")
    if in_window(power, view.wall):
        return Goal(Aim.ON, "InWindow", "one of its windows is open")
    # An adopted worker that has booted runs `leave` once more on its way to sleep.
    is_owed = host.status.membership and not (host.adopted and view.status.step is PowerStep.PARKING)
    if is_owed and (host.deleting or power.policy == "OnDemand"):
        # This holds even with no claim: a host that lost power while joined must be on to leave.
        return _JOINED
    if host.deleting:
        return Goal(Aim.HOLD, "Deleting", "it is being deleted, and nothing would wake it again")
    if power.policy == "Scheduled":
        return Goal(Aim.OFF, "OutsideWindows", "none of its windows is open")
    if host.status.claim_ref:
        return _JOINED
    if wanted := host.status.wanted:
        why = f"pods of NodePool {wanted.node_pool} wait for it" if wanted.node_pool else "it is a warm spare"
        return Goal(Aim.ON, "Wanted", why)
    if not host.has_known_size:
        return Goal(Aim.ON, "Unmeasured", "no pod can ask for it until a probe has found its size")
    # A host that is already going to sleep has idled long enough, even if an earlier leader timed it.
    if view.status.parks or (
        view.status.idle_since and (idle_left(view) <= 0 or neighbours.must_make_room(view))
    ):
        return Goal(Aim.OFF, "Idle", "nothing needs it", idle=True)
    return Goal(
        Aim.KEEP, "Idling", f"nothing needs it; it sleeps after {power.idle_after} of that", idle=True
    )


def _requested(hold: Hold) -> Goal:
    if hold.request not in REQUESTS:
        return Goal(Aim.HOLD, "BadRequest", f"the power-request annotation takes {', '.join(REQUESTS)}")
    if hold.borrows or hold.owner == MAINTAINER:
        # The goal carries no request, because a `wake` would cycle a silent host.
        return Goal(Aim.ON, BORROWED, f"it is needed by {hold}", by_person=hold.by_person)
    aim = Aim.ON if hold.request == WAKE else Aim.OFF
    return Goal(
        aim, "Requested", f"{hold.request} was requested by {hold}", hold.request, hold.owner, hold.by_person
    )


def idle_left(view: PowerView) -> float:
    return view.timers.idle + seconds(view.power.idle_after) - view.now


def in_window(power: HostPower, now: datetime) -> bool:
    return any(
        cron.is_open(each.schedule, span(each.duration), now, each.time_zone) for each in power.windows
    )


def window_fault(power: HostPower, now: datetime) -> Fault | None:
    for number, each in enumerate(power.windows):
        try:
            cron.is_open(each.schedule, span(each.duration), now, each.time_zone)
        except ValueError as error:
            return Fault("BadWindow", f"spec.power.windows[{number}]: {error}")
    return None


def next_window_change(power: HostPower, now: datetime) -> datetime | None:
    changes = (cron.next_change(w.schedule, span(w.duration), now, w.time_zone) for w in power.windows)
    return min(filter(None, changes), default=None)
