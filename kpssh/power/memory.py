"""What a leader keeps in memory about one host. A new leader rebuilds it by observing."""

from dataclasses import dataclass, field, replace

from kpssh.api.conditions import IN_PERSONAL_USE
from kpssh.api.host import SSHHost
from kpssh.api.power import PowerStatus, PowerStep
from kpssh.api.values.clock import monotonic
from kpssh.fleet.observation import Observation
from kpssh.power.machine.view import Attempt, Timers
from kpssh.power.outlets import Evidence, Fault

_TIMED = ("step", "idle", "sleep_failure", "wake_failure", "presence")


@dataclass
class HostMemory:
    observation: Observation | None = None
    is_noted: bool = True  # the host's status has been brought up to date with `observation`
    evidence: Evidence | Fault | None = None
    evidence_time: float = 0.0
    link_mac: str | None = None
    was_loaded: bool = False
    attempt: Attempt | None = None
    resumed: bool = True  # the host is still in the step in which this leader found it
    powered: float | None = None
    deciding: float | None = None
    was_live: bool = False
    saw_work: bool = False
    _breaks: int = 0
    _values: dict[str, tuple[object, float]] = field(default_factory=dict)

    def changed(self, name: str, value: object, moment: float | None = None) -> bool:
        """Records a value. If it has changed, restarts the timer of that name and returns True."""
        if name in self._values and self._values[name][0] == value:
            return False
        self._values[name] = value, monotonic() if moment is None else moment
        return True

    def saw(self, observation: Observation) -> None:
        self.observation, self.is_noted = observation, False
        self.saw_work = bool(observation.facts and observation.facts.work)
        self.changed("presence", observation.presence, observation.began)

    def forget_observation(self) -> None:
        self.observation, self.is_noted = None, True
        self.changed("presence", None)

    def tried(self, attempt: Attempt) -> None:
        self.attempt = replace(attempt, count=self.attempt.count + 1 if self.attempt else 1)

    def timers(self, host: SSHHost) -> Timers:
        status = host.status.power or PowerStatus()
        last, _ = self._values.get("step", (None, 0))
        if self.changed("step", status.step):
            # After `Asking`, the halt is in doubt unless this leader saw `poweroff` succeed.
            is_unconfirmed = status.step is PowerStep.ASKED and not (self.attempt and not self.attempt.fault)
            self.attempt, self.resumed, self.was_live = None, last is None or is_unconfirmed, False
        # Restart the idle timer when a person's work ends, so the host does not sleep between two commands.
        for witness, sees_work in (("power", self.saw_work), ("probe", host.status.holds(IN_PERSONAL_USE))):
            self._breaks += self.changed(witness, sees_work) and not sees_work
        # The epoch reveals a claim that came and went between two decisions, since its phases raised it.
        self.changed("idle", (status.idle_since is None, host.status.epoch, self._breaks))
        self.changed("sleep_failure", status.sleep_failure)
        self.changed("wake_failure", status.wake_failure)
        self.changed("presence", self.observation and self.observation.presence)
        since = {name: self._values[name][1] for name in _TIMED}
        return Timers(**since, evidence=self.evidence_time, powered=self.powered, deciding=self.deciding)
