"""Batches pending pods. A batch closes when no pod has arrived for a while, or at its maximum age.

A pod that comes alone to a quiet cluster waits for a part of that idle period only. In a large cluster a
plan takes about as long as the wait. So planning starts early, and the plan is dropped if the batch grows
meanwhile. Times are by the monotonic clock.
"""

from dataclasses import dataclass, replace

# The share of the wait that planning may use.
HEAD_START = 2 / 3
# The share of the idle period that a lone pod waits. A controller that makes several is quicker than that.
ALONE = 1 / 5


@dataclass(frozen=True)
class Batcher:
    idle: float
    longest: float
    first: float
    last: float
    is_alone: bool = False
    """It has one pod, and no other was created in the idle period before that, or since."""

    def with_pod(self, now: float) -> "Batcher":
        return replace(self, last=now, is_alone=False)

    def given(self, created: tuple[float, float]) -> "Batcher":
        """`created` is when the cluster's last two pods were created, whether or not they are pending yet."""
        is_quiet = created[0] < self.first - self.idle and created[1] <= self.first
        return replace(self, is_alone=self.is_alone and is_quiet)

    @property
    def _wait(self) -> float:
        return self.idle * ALONE if self.is_alone else self.idle

    @property
    def closes(self) -> float:
        return min(self.last + self._wait, self.first + self.longest)

    def planning_starts(self, takes: float) -> float:
        return self.closes - min(takes, HEAD_START * self._wait)

    def grown_by(self, later: "Batcher | None") -> "Batcher | None":
        """The two batches merged, if `later` began within the idle period and the maximum age allows it."""
        if later and later.first < self.last + self.idle < self.first + self.longest:
            return self.with_pod(later.last)
        return None
