"""What pods and nodes really use, as `metrics.k8s.io` reports it, and when nodes were under pressure."""

from collections import deque
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from kpssh.api.conditions import READY
from kpssh.api.core import Node
from kpssh.api.pod import Pod
from kpssh.planner.memo import once_for_each

_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")
# The number of samples in the window. A pod's usage counts as known after a fifth of them.
SAMPLES = 20
_SPANS = 4


class Use(NamedTuple):
    cpu: int
    """Millicores."""
    memory: int

    def of(self, resource: str) -> int:
        return self.cpu if resource == "cpu" else self.memory


class UsageSample(NamedTuple):
    pods: Mapping[str, Use]
    nodes: Mapping[str, Use]


@dataclass(frozen=True)
class Usage:
    pods: Mapping[str, Use] = field(default_factory=dict)
    """Recent peaks, by key."""
    nodes: Mapping[str, Use] = field(default_factory=dict)
    doubtful: Set[str] = frozenset()
    """Pods that may use more than their figure says: they are new, or the API has stopped answering."""
    pressure: Mapping[str, datetime] = field(default_factory=dict)
    """When this process last saw each Node under pressure."""
    trouble: str = ""
    """Why the last attempt gave no figures."""

    def knows(self, pod: Pod) -> bool:
        return pod.key in self.pods and pod.key not in self.doubtful


class Peaks:
    """The highest use of each pod or node over the window. Only a few maxima are stored for each."""

    def __init__(self) -> None:
        self._spans: deque[dict[str, Use]] = deque(maxlen=_SPANS + 1)
        self._taken = 0
        self._runs: dict[str, int] = {}

    def add(self, sample: Mapping[str, Use]) -> None:
        if self._taken % (SAMPLES // _SPANS) == 0:
            self._spans.append({})
        self._taken += 1
        _raise(self._spans[-1], sample)
        self._runs = {key: self._runs.get(key, 0) + 1 for key in sample}

    def highest(self) -> dict[str, Use]:
        found: dict[str, Use] = {}
        for span in self._spans:
            _raise(found, span)
        return found

    def is_established(self, key: str) -> bool:
        """Whether the key was in every sample of the last fifth of the window."""
        return self._runs.get(key, 0) > SAMPLES // 5


def _raise(peaks: dict[str, Use], sample: Mapping[str, Use]) -> None:
    for key, use in sample.items():
        peak = peaks.get(key)
        peaks[key] = Use(max(peak.cpu, use.cpu), max(peak.memory, use.memory)) if peak else use


def last_pressure(node: Node, now: datetime) -> datetime | None:
    """When the Node was last under pressure. A condition turning False while it is Ready marks the end."""
    ends = _pressure_ends(node)
    return ends and min(ends, now)


@once_for_each
def _pressure_ends(node: Node) -> datetime | None:
    ready_since = node.status.since(READY)
    moments = []
    for condition in filter(None, map(node.status.condition, _PRESSURES)):
        changed = condition.last_transition_time
        if condition.status == "True":
            moments.append(datetime.max.replace(tzinfo=UTC))
        elif condition.status == "False" and node.ready and changed and ready_since and changed > ready_since:
            moments.append(changed)
    return max(moments, default=None)
