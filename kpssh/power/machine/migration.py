"""The first status of a host: from nothing, or from what version 0.1.0 stored."""

from kpssh.api.holds import POWER
from kpssh.api.power import CHECKING, PowerFailure, PowerState, PowerStatus, PowerStep, Purpose, Refutation
from kpssh.power.machine import proof
from kpssh.power.machine.neighbours import BOOT_TIMEOUT
from kpssh.power.machine.steps import HALT_FAILURES
from kpssh.power.machine.view import PowerView

_OLD_FIELDS = ("cycled", "restore", "halted", "failures")
_STEPS = {
    PowerState.ON: PowerStep.RUNNING,
    PowerState.PARKING: PowerStep.PARKING,
    PowerState.OFF: PowerStep.OFF,
}


def migrated(view: PowerView) -> PowerStatus | None:
    """Returns None if the status is up to date. A proof from 0.1.0 names no machine, so it does not count."""
    old = view.status
    if old.step and all(getattr(old, name) is None for name in _OLD_FIELDS):
        return None
    step = _step(view)
    is_cycle = bool(old.cycled or (old.restore and (old.request or "").startswith("cycle")))
    purpose = Purpose.CYCLE if is_cycle else Purpose.RECOVERY if old.restore else None
    if purpose and step is PowerStep.FOUND:
        step = PowerStep.SWITCHING  # its outlet may be off, and is due back on
    new = old.but(step=step, purpose=purpose, since=old.since or view.wall, **dict.fromkeys(_OLD_FIELDS))
    if old.state is not PowerState.FAILED:
        return new if old.reason else new.but(reason=CHECKING, message="its outlet has yet to be read")
    if old.reason in (proof.WRONG_OUTLET, proof.NOT_RETURNED):
        return new.but(refuted=Refutation(outlet=view.key or "", reason=old.reason, message=old.message))
    failure = PowerFailure(
        reason=old.reason, message=old.message, count=old.failures or 1, settings=view.settings()
    )
    if old.reason in HALT_FAILURES:
        return new.but(sleep_failure=failure)
    return new.but(wake_failure=failure) if old.reason == BOOT_TIMEOUT else new


def _step(view: PowerView) -> PowerStep:
    old = view.status
    if old.halted:
        return PowerStep.CUTTING
    if old.step is PowerStep.CUTTING:
        return PowerStep.FORCING  # it was cutting a silent host that it had not halted
    if step := old.step or _STEPS.get(old.state):
        return step
    has_ended = old.reason in (BOOT_TIMEOUT, proof.WRONG_OUTLET, proof.NOT_RETURNED, *HALT_FAILURES)
    # `Found` goes by what the outlet and the host show, and keeps the host parked until then.
    return PowerStep.FOUND if view.host.holds.of(POWER) and not has_ended else PowerStep.RUNNING
