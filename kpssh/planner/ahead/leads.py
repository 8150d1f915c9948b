"""How long before a job a host must be woken, and when it is no longer worth putting to sleep."""

from collections import Counter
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
        self._queued: Counter[str] = Counter()

    def longest_stay(self) -> timedelta | None:
        return max(map(self.stay, self._hosts), default=None)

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

    def queue(self, host: SSHHost) -> timedelta:
        """Counts one more host to switch on. Returns how long it waits for those before it on its device."""
        name = host.spec.power.device_ref.name if host.spec.power else ""
        self._queued[name] += 1
        stagger = seconds(self._devices[name].stagger) if name in self._devices else 0
        return timedelta(seconds=(self._queued[name] - 1) * stagger)

    def stay(self, host: SSHHost) -> timedelta:
        """With a job due within this time, the host would have to return as soon as it had gone."""
        rest = _SHORTEST_SLEEP + (seconds(host.spec.power.halt_grace) if host.spec.power else 0)
        return self.wake(host) + timedelta(seconds=rest)
