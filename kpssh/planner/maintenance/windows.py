"""When a host is due for maintenance: in its class's window, or because a person has asked."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from kpssh.api import names
from kpssh.api.host import SSHHost
from kpssh.api.maintenance import SCHEDULED
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.values import cron
from kpssh.api.values.duration import span

REQUEST_LASTS = timedelta(days=1)
_MOST_OVERLAPS = 6
NEVER = datetime.min.replace(tzinfo=UTC)


def last_maintained(host: SSHHost) -> datetime:
    return (host.status.maintenance and host.status.maintenance.last_time) or NEVER


def schedule_fault(node_class: SSHNodeClass, now: datetime) -> str | None:
    try:
        if window := node_class.spec.maintenance:
            cron.next_firing(window.schedule, now, window.time_zone)
    except ValueError as error:
        return f"spec.maintenance: {error}"
    return None


def next_opening(node_class: SSHNodeClass, after: datetime) -> datetime | None:
    with suppress(ValueError):
        if window := node_class.spec.maintenance:
            return cron.next_firing(window.schedule, after, window.time_zone)
    return None


def open_since(node_class: SSHNodeClass, now: datetime) -> datetime | None:
    """When the open window began. Windows that overlap count as one, so `* 3 * * *` maintains a host once.

    Only `_MOST_OVERLAPS` windows are joined, so a schedule that never closes still starts new rounds.
    """
    window, opening = node_class.spec.maintenance, None
    for _ in range(_MOST_OVERLAPS if window else 0):
        assert window
        earlier = next_opening(node_class, (opening or now) - span(window.duration))
        if earlier is None or earlier > now or earlier == opening:
            break
        opening = earlier
    return opening


def requested_at(host: SSHHost, now: datetime) -> datetime | None:
    """A request that is older than the SSHHost came back with a restore, and does not count."""
    if (text := host.annotations.get(names.MAINTAIN_REQUEST)) is None:
        return None
    with suppress(ValueError, TypeError, OverflowError):
        moment = datetime.fromisoformat(text)
        if (host.metadata.creation_timestamp or NEVER) <= moment <= now < moment + REQUEST_LASTS:
            return moment
    return None


def due_since(host: SSHHost, opened: datetime | None, now: datetime) -> datetime | None:
    """When the current round began, if the host is still due in it. `opened` comes from `open_since`."""
    began = max(filter(None, (opened, requested_at(host, now))), default=None)
    return began if began and last_maintained(host) < began else None


def is_set_aside(host: SSHHost) -> bool:
    """Whether a person has parked it."""
    return any(hold.by_person for hold in host.holds.parks)


def overdue_since(host: SSHHost, node_class: SSHNodeClass, now: datetime) -> datetime | None:
    """The end of the first window that the host has missed. One that a person has parked misses none."""
    window, scheduled = node_class.spec.maintenance, node_class.status.condition(SCHEDULED)
    if not (window and scheduled and node_class.selects(host)) or host.released:
        return None
    if is_set_aside(host):
        return None
    began = scheduled.last_transition_time or now
    if scheduled.status != "True":
        return began
    if (opened := open_since(node_class, now)) and last_maintained(host) >= opened:
        return None
    opening = next_opening(
        node_class, max(last_maintained(host), began, host.metadata.creation_timestamp or now)
    )
    return ends if opening and (ends := opening + span(window.duration)) <= now else None
