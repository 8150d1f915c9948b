"""What other hosts mean for this one: a device's `maxPowered`, and outages that must not spread."""

from collections.abc import Collection

from kpssh.api.conditions import READY
from kpssh.api.host import SSHHost
from kpssh.api.outage import too_many_down
from kpssh.api.power import MAX_POWERED, PowerState, PowerStatus, PowerStep
from kpssh.power.machine.view import PowerView
from kpssh.power.outlets import Plug

BOOT_TIMEOUT = "BootTimeout"


def _on_the_device(view: PowerView) -> dict[str, PowerStatus]:
    return {
        peer.name: peer.status.power or PowerStatus()
        for peer in view.peers()
        if peer.spec.power and peer.spec.power.device_ref == view.power.device_ref
    }


def limit(view: PowerView) -> int | None:
    return view.plug.device.max_powered if isinstance(view.plug, Plug) else None


def has_room(view: PowerView) -> bool:
    """Whether `maxPowered` allows one more host. Each counts as powered unless it is off and staying off."""
    if (most := limit(view)) is None:
        return True
    others = (status for name, status in _on_the_device(view).items() if name != view.host.name)
    return sum(status.step is not PowerStep.OFF or bool(status.purpose) for status in others) < most


def has_not_booted(status: PowerStatus) -> bool:
    failure = status.wake_failure
    return status.step is PowerStep.RUNNING and failure is not None and failure.reason == BOOT_TIMEOUT


def never_booted(view: PowerView) -> str | None:
    """A host that counts against `maxPowered` but never booted. Only a person may cut its power."""
    return min((name for name, each in _on_the_device(view).items() if has_not_booted(each)), default=None)


def must_make_room(view: PowerView) -> bool:
    """For each host that waits for room, one idle host sleeps early: the one that has idled longest."""
    if limit(view) is None:
        return False
    statuses = _on_the_device(view)
    waiting = sum(status.reason == MAX_POWERED for status in statuses.values())
    own = (view.status.idle_since or view.wall, view.host.name)
    ahead = sum(
        (status.idle_since, name) < own
        for name, status in statuses.items()
        if status.idle_since and _can_sleep(status)
    )
    return ahead < waiting


def _can_sleep(status: PowerStatus) -> bool:
    if status.state is PowerState.ON:
        return status.reason in ("Idle", "Idling")
    return status.state not in (PowerState.FAILED, PowerState.UNKNOWN)


def _pool(host: SSHHost) -> str | None:
    return host.status.membership.node_pool if host.status.membership else None


def _should_answer(host: SSHHost) -> bool:
    return host.status.power is None or host.status.power.step in (None, PowerStep.RUNNING, PowerStep.PARKING)


def _is_down(host: SSHHost) -> bool:
    ready = host.status.condition(READY)
    return ready is not None and ready.reason == "Unreachable" and not host.holds.blocker


def _too_many_down(hosts: Collection[SSHHost]) -> bool:
    return too_many_down(sum(map(_is_down, hosts)), len(hosts))


def in_outage(view: PowerView) -> bool:
    """When many hosts fall silent together, the cause is the network, and cutting their power only harms."""
    awake = [peer for peer in view.peers() if _should_answer(peer) or peer.name == view.host.name]
    pool = _pool(view.host)
    return _too_many_down(awake) or bool(pool and _too_many_down([p for p in awake if _pool(p) == pool]))
