"""How long before a job a host must be woken, and when it is no longer worth putting to sleep."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from kpssh.api.host import SSHHost
from kpssh.api.values.duration import seconds
from kpssh.planner.state.snapshot import Snapshot

# In seconds: a join that has not been timed yet, the `install` of a host that lacks one, and the margin.
_USUAL_JOIN, _INSTALL, _MARGIN = 60, 120, 15
_SLACK = 1.25
# A sleep that would be shorter is not begun.
_SHORTEST_SLEEP = 60


class Leads:
    def __init__(self, snapshot: Snapshot) -> None:
        self._devices = {each.name: each.spec for each in snapshot.power_devices}
        eager = [(each, snapshot.profile_of(each)) for each in snapshot.classes if each.spec.wake_ahead]
        self._hosts, self._cold = [], set()
        for host in snapshot.hosts:
            if own := [(each, profile) for each, profile in eager if each.selects(host)]:
                self._hosts.append(host)
                if any(p and p.script("install") and not p.is_installed(host, each) for each, p in own):
                    self._cold.add(host.name)

    def horizon(self) -> timedelta | None:
        """A job that is further off than this concerns no host yet."""
        return max(map(self.stay, self._hosts)) + self.queue(self._hosts) if self._hosts else None

    def join(self, host: SSHHost) -> timedelta:
        took = (host.status.join_seconds or _USUAL_JOIN) + _INSTALL * (host.name in self._cold)
        return timedelta(seconds=_SLACK * took + _MARGIN)

    def wake(self, host: SSHHost) -> timedelta:
        """From sleep to Ready. A boot that has not been timed yet counts as `bootTimeout`."""
        if (power := host.spec.power) is None:
            return self.join(host)
        measured = host.status.power and host.status.power.boot_seconds
        return self.join(host) + timedelta(
            seconds=_SLACK * measured if measured else seconds(power.boot_timeout)
        )

    def queue(self, hosts: Iterable[SSHHost]) -> timedelta:
        """How long the last of these hosts waits for its turn, if all are switched on at once."""
        counts = Counter(host.spec.power.device_ref.name for host in hosts if host.spec.power)
        waits = (
            (n - 1) * seconds(self._devices[name].stagger)
            for name, n in counts.items()
            if name in self._devices
        )
        return timedelta(seconds=max(waits, default=0))

    def stay(self, host: SSHHost) -> timedelta:
        """With a job due within this time, the host would have to return as soon as it had gone."""
        rest = _SHORTEST_SLEEP + (seconds(host.spec.power.halt_grace) if host.spec.power else 0)
        return self.wake(host) + timedelta(seconds=rest)
