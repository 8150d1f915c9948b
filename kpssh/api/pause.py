"""The pause: while it lasts, kpssh removes, halts, reboots and cuts nothing by itself.

It is an annotation on a Lease, because every process watches the Leases already. No chart or manifest
contains that Lease, so an upgrade or a GitOps sync leaves it alone.
"""

from datetime import datetime

from pydantic import AwareDatetime, ValidationError

from kpssh.api import names
from kpssh.api.base import Model
from kpssh.api.core import Lease
from kpssh.api.values.duration import rfc3339

LEASE = "kpssh-pause"


class Pause(Model):
    actor: str = ""
    reason: str = ""
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    all: bool = False
    """No host is woken or joined either."""

    def __str__(self) -> str:
        who = f" by {self.actor}" if self.actor else ""
        why = f" ({self.reason})" if self.reason else ""
        end = rfc3339(self.until) if self.until else "`kpssh resume`"
        return f"kpssh is paused{who}{why} until {end}"

    @property
    def notice(self) -> str:
        joining = "wakes and joins no host" if self.all else "still brings hosts in for pods"
        return f"{self}: it removes, halts, reboots and cuts nothing by itself, and {joining}"


def pause_in(lease: Lease | None, now: datetime) -> Pause | None:
    """The pause that is in force. Any text that cannot be read is the reason of a pause with no end."""
    if lease is None:
        return None
    text = lease.annotations.get(names.PAUSE, "")
    try:
        pause = Pause.model_validate_json(text)
    except ValidationError:
        pause = Pause(reason=text[:200])
    if pause.until and pause.until <= now:
        return None
    return pause if pause.since else pause.but(since=lease.metadata.creation_timestamp)
