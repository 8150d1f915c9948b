"""Holds: who wants a host kept awake, asleep or out of the pool, and why.

Each owner has a hold of its own, so lifting one never lifts another. Holds are stored in annotations, so
that kubectl can place and lift them too:

- the maintenance annotation holds one park, with its owner as the value, or `manual: REASON`;
- the power-request annotation holds a person's request;
- `hold.<group>/OWNER` holds any other, as JSON. Any other text there is a park, with that text as its reason.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, ValidationError

from kpssh.api import names
from kpssh.api.base import Model
from kpssh.api.errors import KpsshError
from kpssh.api.values.duration import seconds

WAKE, SLEEP, CYCLE, FORCE_SLEEP = REQUESTS = ("wake", "sleep", "cycle", "force-sleep")

MANUAL, DRAIN, UPKEEP = "manual", "drain", "kpssh-host"
# The prefix of an owner that is one run of `kpssh host exec` or `kpssh key rotate`.
BORROWER = "command-"
RELEASE, LAPSED = "release", "adoption"
# These give an adopted worker back. kpssh lifts LAPSED by itself, once the worker can be adopted again.
RELEASING = (DRAIN, RELEASE, LAPSED)
POWER, HOOK, WEBHOOK, MAINTAINER = AUTOMATION = ("power", "hook", "webhook", "kpssh-maintenance")
# The hold of a running command outranks every earlier request for that host.
_COMMANDS = (UPKEEP, *RELEASING)
_DESCRIPTIONS = {
    MANUAL: "a person",
    DRAIN: "`kpssh drain`",
    UPKEEP: "`kpssh host warm` or `uninstall`",
    BORROWER: "a running command",
    RELEASE: "its release",
    LAPSED: "the end of its adoption",
    POWER: "`kpssh power`",
    HOOK: "a hook",
    MAINTAINER: "its maintenance",
    WEBHOOK: "the webhook API",
}

_OF_A_REQUEST = (
    names.POWER_REQUEST,
    names.POWER_REQUEST_ID,
    names.POWER_REQUEST_REASON,
    names.POWER_REQUEST_BY,
    names.POWER_REQUEST_FOR,
)

LONGEST_REASON = 200
Changes = dict[str, str | None]


def _duration(text: str) -> str:
    seconds(text)
    return text


class Hold(Model):
    owner: str = ""
    actor: str = ""
    """The Kubernetes user who placed it, or the name of a webhook token. Empty if it was written by hand."""
    reason: str = ""
    park: bool = False
    """Keep the host out of the pool, and let no policy switch it."""
    request: str | None = None
    """Keep it awake or asleep: one of `REQUESTS`."""
    id: str = ""
    """Distinguishes a new request from an identical earlier one."""
    lasts: Annotated[str, AfterValidator(_duration)] | None = None
    """The reaper lifts the request once it has been unchanged for this long."""
    renewals: int = 0

    @property
    def borrows(self) -> bool:
        return self.owner.startswith(BORROWER)

    @property
    def by_person(self) -> bool:
        """An owner that kpssh does not know is taken for a person."""
        return self.owner not in AUTOMATION

    @property
    def ticket(self) -> str | None:
        """The request with its id, as `status.power.request` records it."""
        return f"{self.request[:32]}/{self.id[:64]}".rstrip("/") if self.request else None

    @property
    def mark(self) -> str:
        """The value of the maintenance annotation for this park."""
        return ": ".join(filter(None, (self.owner, self.reason)))

    def __str__(self) -> str:
        who = _DESCRIPTIONS.get(BORROWER if self.borrows else self.owner) or repr(self.owner[:LONGEST_REASON])
        if actor := self.actor[:LONGEST_REASON]:
            who = actor if self.owner == MANUAL else f"{who}, as {actor}"
        return f"{who} ({self.reason[:LONGEST_REASON]})" if self.reason else who


def check_reason(reason: str) -> None:
    if len(reason) > LONGEST_REASON or not reason.isprintable():
        raise KpsshError(f"a reason is one line of {LONGEST_REASON} characters at most")


@dataclass(frozen=True)
class Holds:
    """A host's parks and power requests, each sorted with the highest rank first."""

    parks: tuple[Hold, ...] = ()
    requests: tuple[Hold, ...] = ()

    @property
    def blocker(self) -> Hold | None:
        """The park that suspends the power policy. The power process's own park, for sleep, does not."""
        return next((hold for hold in self.parks if hold.owner != POWER), None)

    @property
    def request(self) -> Hold | None:
        """The request in force. Requests from automation are ignored while a person has parked the host."""
        first = self.requests[0] if self.requests else None
        return first if first and (first.by_person or not self.personal) else None

    @property
    def personal(self) -> Hold | None:
        return next((hold for hold in (*self.requests, *self.parks) if hold.by_person), None)

    def of(self, owner: str) -> Hold | None:
        return next((hold for hold in (*self.parks, *self.requests) if hold.owner == owner), None)


_NONE = Holds()


def _rank(hold: Hold) -> tuple[list[bool], str]:
    is_forced = hold.owner == MANUAL and hold.request == FORCE_SLEEP
    merits = hold.owner in _COMMANDS, is_forced, hold.borrows, hold.by_person, hold.owner != MAINTAINER
    return [not each for each in merits], hold.owner


def combine(holds: Iterable[Hold]) -> Holds:
    ranked = sorted(holds, key=_rank)
    if not ranked:
        return _NONE
    return Holds(tuple(hold for hold in ranked if hold.park), tuple(hold for hold in ranked if hold.request))


def stored(annotations: Mapping[str, str]) -> Iterator[tuple[str, Hold]]:
    """Each hold, with the annotation that it is in."""
    for key, value in annotations.items():
        if key == names.MAINTENANCE:
            yield key, _parsed(key, value).but(actor=_actor(value, annotations.get(names.MAINTENANCE_BY, "")))
        elif key.startswith(names.HOLD):
            yield key, _parsed(key, value)
        elif key == names.POWER_REQUEST and value:
            request_id = annotations.get(names.POWER_REQUEST_ID, "")
            reason = annotations.get(names.POWER_REQUEST_REASON, "")
            actor = _actor(value, annotations.get(names.POWER_REQUEST_BY, ""))
            lasts = _lasts(value, annotations.get(names.POWER_REQUEST_FOR, ""))
            yield (
                key,
                Hold(owner=MANUAL, actor=actor, reason=reason, request=value, id=request_id, lasts=lasts),
            )


def _actor(value: str, record: str) -> str:
    """Reads "VALUE by ACTOR". If the value has changed since, someone else wrote it: there is no actor."""
    return record.removeprefix(f"{value} by ") if record.startswith(f"{value} by ") else ""


def _lasts(value: str, record: str) -> str | None:
    """Reads "VALUE for DURATION". If the value has changed since, the duration does not apply."""
    request, _, lasts = record.partition(" for ")
    with suppress(ValueError):
        return lasts if request == value and seconds(lasts) else None
    return None


@lru_cache(maxsize=1024)
def _parsed(key: str, value: str) -> Hold:
    if key == names.MAINTENANCE:
        if value in ("", WEBHOOK) or value.startswith(f"{MANUAL}: "):
            return Hold(owner=MANUAL, reason=value.removeprefix(f"{MANUAL}: "), park=True)
        return Hold(owner=value, park=True)
    # The holds of the power process and of maintenance are in the status, and never here.
    owner = MANUAL if key in (names.HOLD + POWER, names.HOLD + MAINTAINER) else key.removeprefix(names.HOLD)
    try:
        hold = Hold.model_validate_json(value).but(owner=owner)
    except ValidationError:
        return Hold(owner=owner, reason=value, park=True)
    return hold if hold.request else hold.but(park=True)


def placing(hold: Hold, annotations: Mapping[str, str]) -> Changes:
    """The annotation changes that place a hold. People and hooks use the hand-off protocol's own keys."""
    if hold.owner == MANUAL and hold.request:
        record = f"{hold.request} by {hold.actor}" if hold.actor else None
        lasts = f"{hold.request} for {hold.lasts}" if hold.lasts else None
        return dict(
            zip(_OF_A_REQUEST, (hold.request, hold.id, hold.reason or None, record, lasts), strict=True)
        )
    changes = lifting(hold.owner, annotations) if hold.owner != MANUAL else unparking(MANUAL, annotations)
    is_free = names.MAINTENANCE not in annotations or names.MAINTENANCE in changes
    if hold.owner in (MANUAL, HOOK) and is_free:
        record = f"{hold.mark} by {hold.actor}" if hold.actor else None
        return changes | {names.MAINTENANCE: hold.mark, names.MAINTENANCE_BY: record}
    return changes | {names.HOLD + hold.owner: hold.model_dump_json(exclude={"owner"}, exclude_defaults=True)}


def unparking(owner: str, annotations: Mapping[str, str]) -> Changes:
    return _removing(
        [key for key, hold in stored(annotations) if hold.owner == owner and hold.park], annotations
    )


def lifting(owner: str, annotations: Mapping[str, str]) -> Changes:
    """The annotation changes that lift an owner's hold. A person's request is lifted, but not their park."""
    own = (
        _OF_A_REQUEST
        if owner == MANUAL
        else [key for key, hold in stored(annotations) if hold.owner == owner]
    )
    return _removing(own, annotations)


def _removing(keys: Collection[str], annotations: Mapping[str, str]) -> Changes:
    record = [names.MAINTENANCE_BY] if names.MAINTENANCE in keys else []
    return {key: None for key in (*keys, *record) if key in annotations}
