"""Everything that the state machine knows about one host when it decides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from kpssh.api.conditions import READY
from kpssh.api.host import SSHHost
from kpssh.api.pause import Pause
from kpssh.api.power import HostPower, PowerStatus
from kpssh.api.values.duration import seconds
from kpssh.fleet.observation import Observation, Verdict
from kpssh.power.outlets import Evidence, Fault, Plug, Sample

FRESH = 2.0  # seconds: the oldest observation that a halt or a cut may rest on
_NO_STATUS = PowerStatus()


@dataclass(frozen=True)
class Attempt:
    """The last try at the side effect of the current step."""

    ended: float
    count: int = 1
    fault: Fault | None = None
    untouched: bool = False  # it failed before it could have any effect


@dataclass(frozen=True)
class Timers:
    """When things began, by the event loop's clock. A new leader starts them again."""

    step: float
    idle: float
    sleep_failure: float
    wake_failure: float
    presence: float  # when the host's presence last changed
    evidence: float
    powered: float | None = None  # when this leader began to switch the outlet on
    deciding: float | None = None  # when this decision first asked for an observation or a reading


@dataclass(frozen=True)
class PowerView:
    host: SSHHost
    power: HostPower
    plug: Plug | Fault
    now: float  # by the event loop's clock
    wall: datetime  # only for windows, and for the times that a status shows
    timers: Timers
    verdict: Verdict
    observation: Observation | None = None
    sample: Sample | None = None
    evidence: Evidence | Fault | None = None  # about this outlet, from this boot
    attempt: Attempt | None = None
    resumed: bool = False  # this leader does not know whether the step's side effect, or the halt, happened
    was_live: bool = False  # its outlet has read as on during this step
    draining: bool = False  # its NodeClaim is being deleted
    heartbeat: bool = False  # a Node that may be its own is Ready, so a kubelet is renewing its Lease
    pause: Pause | None = None
    settings: Callable[[], str] = str  # a digest of the settings whose edit may fix a failure
    peers: Callable[[], list[SSHHost]] = list  # the segment's hosts
    plugs: Mapping[str, Plug | Fault] = field(default_factory=dict)  # theirs, by name

    @property
    def status(self) -> PowerStatus:
        return self.host.status.power or _NO_STATUS

    @property
    def age(self) -> float:
        """Seconds in the current step."""
        return self.now - self.timers.step

    @property
    def poll(self) -> float:
        return max(1.0, seconds(self.plug.device.poll_interval)) if isinstance(self.plug, Plug) else 30.0

    @property
    def cuts(self) -> bool:
        """Whether its power can be cut. A suspended host's cannot, because that would lose its memory."""
        return isinstance(self.plug, Plug) and self.plug.cuts and not self.status.suspended

    @property
    def reports_machine(self) -> bool:
        return isinstance(self.plug, Plug) and self.plug.reports_machine

    @property
    def key(self) -> str | None:
        return self.plug.key if isinstance(self.plug, Plug) else None

    @property
    def device_fault(self) -> Fault | None:
        """Why the outlet may not be switched, or could not be read."""
        result = self.plug if isinstance(self.plug, Fault) else self.sample and self.sample.result
        return result if isinstance(result, Fault) else None

    @property
    def live(self) -> bool | None:
        """Whether the outlet last read as on. None if that is not known.

        A suspended machine reads as on at one BMC and as off at another, and its power light blinks.
        """
        if self.status.suspended:
            return None
        return None if self.sample is None or isinstance(self.sample.result, Fault) else self.sample.result.on

    @property
    def unreachable(self) -> bool:
        """Whether the probe process reports the host as unreachable."""
        ready = self.host.status.condition(READY)
        return ready is not None and ready.reason == "Unreachable"

    @property
    def silence(self) -> float:
        """Seconds for which the host has been silent while its device answered, so the network was up."""
        if not (self.observation and self.observation.silent and self.sample) or self.device_fault:
            return 0.0
        return self.observation.ended - max(self.timers.presence, self.sample.since)

    def is_recent(self, moment: float, within: float) -> bool:
        """Any result since this decision began counts, so that two refreshes cannot expire each other."""
        deciding = self.timers.deciding
        return self.now - moment < within or (deciding is not None and moment >= deciding)

    def observed(self, within: float = FRESH) -> Observation | None:
        seen = self.observation
        return seen if seen and self.is_recent(seen.ended, within) else None

    def was_read(self, within: float) -> bool:
        return isinstance(self.plug, Fault) or bool(self.sample and self.is_recent(self.sample.ended, within))
