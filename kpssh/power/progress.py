"""Follows a request to its end, for the command line and for `?wait=`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from kpssh.api.conditions import READY
from kpssh.api.holds import CYCLE, WAKE
from kpssh.api.host import HostState, SSHHost
from kpssh.api.power import CHECKING, PowerState, PowerStatus, PowerStep, Purpose
from kpssh.api.values.backoff import UNFIT
from kpssh.kube.store import Store
from kpssh.power.machine import gate
from kpssh.power.machine.waking import CYCLED

_IN_THE_POOL = (HostState.AVAILABLE, HostState.CLAIMED, HostState.IN_USE)
_STANDS = "; the request stands until `kpssh host auto`"
# With these reasons the request will not succeed by waiting, although the power state shows no fault.
_DEAD_ENDS = ("ForeignKubelet", "LoginRefused", gate.UNREACHABLE, gate.UNPROVED)
_LOCKED_OUT = ("AuthFailed", "HostKeyMismatch")


@dataclass(frozen=True)
class Progress:
    result: Literal["pending", "done", "failed"]
    text: str


def _ticket(host: SSHHost) -> str | None:
    return hold.ticket if (hold := host.holds.request) else None


class Tracker:
    """Judges a request's progress from each version of the host. The first must have the request."""

    def __init__(self, action: str, host: SSHHost, *, stands: bool = True) -> None:
        """`stands` means that the request stays in force after the caller stops following it."""
        self._action, self._ticket = action, _ticket(host)
        self._suffix = _STANDS if stands and action != CYCLE else ""
        self._cycled = False

    def judge(self, host: SSHHost | None) -> Progress:
        if host is None:
            return Progress("failed", "the host has been deleted")
        if self._action == "park":
            return _parked(host)
        if self._action == "unpark" or self._cycled:
            return _admitted(host)
        status = host.status.power or PowerStatus()
        said = f"{status.state}: {status.message}"
        if self._action == "auto":
            return Progress("done", f"the request is lifted, and it is {status.state}")
        failed = Progress("failed", f"{status.reason}: {status.message}{self._suffix}")
        is_taken_up = status.request == self._ticket
        if self._action == CYCLE and is_taken_up and status.purpose is Purpose.CYCLE and not status.parks:
            self._cycled = status.reason == CYCLED
            return _admitted(host) if self._cycled else failed
        if _ticket(host) != self._ticket:
            return Progress("failed", f"the request was withdrawn or replaced ({said})")
        if not is_taken_up:
            return Progress("pending", "waiting for `kpssh power` to take the request up")
        if status.reason == CHECKING:
            return Progress("pending", said)
        if status.state in (PowerState.FAILED, PowerState.UNKNOWN):
            return failed
        if self._action == WAKE:
            return _admitted(host) if status.step is PowerStep.RUNNING else Progress("pending", said)
        if self._action != CYCLE and status.reason in _DEAD_ENDS:
            return failed
        is_asleep = self._action != CYCLE and status.step is PowerStep.OFF and not status.purpose
        return Progress("done" if is_asleep else "pending", said)


def _parked(host: SSHHost) -> Progress:
    if not host.holds.blocker:
        return Progress("failed", "someone has unparked it")
    if claim := host.status.claim_ref:
        return Progress("pending", f"draining NodeClaim {claim.name}")
    if host.status.membership or host.state != HostState.MAINTENANCE:
        return Progress("pending", "waiting for it to leave the pool")
    return Progress("done", "parked")


def _admitted(host: SSHHost) -> Progress:
    if blocker := host.holds.blocker:
        return Progress("done", f"it is still parked by {blocker}")
    if not host.parked and host.state in _IN_THE_POOL:
        return Progress("done", str(host.state))
    if host.status.power and host.status.power.step is PowerStep.OFF:
        return Progress("done", "it is asleep, and follows its policy")
    ready = host.status.condition(READY)
    if ready is None or host.state != HostState.UNHEALTHY:
        return Progress("pending", "waiting for the probe")
    if ready.reason == UNFIT:
        return Progress("done", f"it is on, and held back: {ready.message}")
    return Progress("failed" if ready.reason in _LOCKED_OUT else "pending", f"Unhealthy: {ready.message}")


async def follow(
    hosts: Store[SSHHost],
    action: str,
    host: SSHHost,
    timeout: float,
    say: Callable[[str], None] | None = None,
) -> Progress:
    """Waits for a request to end. `host` comes from `submit`, and `hosts` must be at least as new."""
    tracker, ended = Tracker(action, host), asyncio.Event()
    last = Progress("pending", "")

    def changed(old: SSHHost | None, new: SSHHost | None) -> None:
        nonlocal last
        if (seen := new or old) and seen.uid == host.uid and not ended.is_set():
            if (progress := tracker.judge(new)) != last and progress.result != "failed" and say:
                say(progress.text)
            last = progress
            if last.result != "pending":
                ended.set()

    changed(None, host)
    with hosts.on_change(changed), suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await ended.wait()
    return last
