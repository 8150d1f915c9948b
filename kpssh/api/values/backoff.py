"""Exponential back-off. A `Backoff` is stored in status, so it outlives the process that set it."""

from datetime import datetime, timedelta

from kpssh.api.base import Model

FIRST_PAUSE = 15
LONGEST_PAUSE = 600
UNFIT = "HostUnfit"
"""The reason of a back-off that does not end by itself."""
UNFIT_PAUSE = timedelta(days=3650)


def delay(
    failures: int, first: float = FIRST_PAUSE, longest: float = LONGEST_PAUSE, factor: int = 2
) -> float:
    """Seconds to wait after so many failures in a row."""
    return min(first * float(factor) ** min(failures - 1, 16), longest) if failures else 0


class Backoff(Model):
    until: datetime
    """No new attempt is made before this time. Editing the spec ends the back-off."""
    failures: int = 1
    """Failures in a row. The wait doubles with each, from 15 s to 10 min."""
    reason: str
    message: str = ""
    generation: int = 0
    """The generation of the spec that failed."""
    node_class: str | None = None
    """If set, only joins through this class are held back."""

    @property
    def end(self) -> str:
        return "until it is mended" if self.reason == UNFIT else f"until {self.until:%H:%M:%S} UTC"

    def is_since(self, moment: datetime) -> bool:
        """Whether it ends after `moment`. A back-off for UNFIT never ends, so its start is compared."""
        return self.until - (UNFIT_PAUSE if self.reason == UNFIT else timedelta()) > moment

    def lasts(self, now: datetime, generation: int) -> bool:
        return now < self.until and generation == self.generation


def back_off(
    last: Backoff | None,
    reason: str,
    message: str,
    now: datetime,
    generation: int,
    node_class: str | None = None,
) -> Backoff:
    failures = last.failures + 1 if last and last.generation == generation else 1
    return Backoff(
        until=now + (UNFIT_PAUSE if reason == UNFIT else timedelta(seconds=delay(failures))),
        failures=failures,
        reason=reason,
        message=message,
        generation=generation,
        node_class=node_class,
    )
