"""Whether a host may be taken for maintenance now, apart from its pods, and which goes first."""

from collections import Counter
from datetime import datetime

from kpssh.api import holds
from kpssh.api.conditions import IN_PERSONAL_USE, READY
from kpssh.api.host import HostState, SSHHost
from kpssh.api.maintenance import NOT_STARTED
from kpssh.planner.maintenance.windows import due_since, last_maintained
from kpssh.planner.state.anchors import kept_nodes
from kpssh.planner.state.launchable_hosts import obstacle_of_node
from kpssh.planner.state.snapshot import Snapshot


def held_down(host: SSHHost) -> str | None:
    """What ends a turn at any step: someone wants the host off, parked or gone."""
    if host.deleting or host.released:
        return "it is being removed"
    held = host.holds
    if park := next((each for each in held.parks if each.owner not in (holds.POWER, holds.MAINTAINER)), None):
        return f"{park} has parked it"
    request = next((each for each in held.requests if each.request != holds.WAKE), None)
    return f"{request} has asked for {request.request}" if request else None


def held(host: SSHHost, now: datetime) -> str | None:
    """`held_down`, or a person holds it awake. An open request for maintenance outranks their `wake`."""
    person = host.holds.personal
    is_awake = person and (person.borrows or not due_since(host, None, now))
    return held_down(host) or (f"{person} holds it awake" if is_awake else None)


def order(host: SSHHost) -> tuple[int, datetime, bool, bool, str]:
    """Those maintained longest ago go first, and within a day the free ones.

    A host that an update has harmed goes before them all. One whose turn could not start goes last, or it
    would stop every round.
    """
    failure = host.maintenance_failure
    rank = 1 if failure is None else 2 if failure.reason == NOT_STARTED else 0
    day = last_maintained(host).replace(hour=0, minute=0, second=0, microsecond=0)
    return rank, day, bool(host.status.claim_ref), host.is_off, host.name


class Eligibility:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._kept = kept_nodes(snapshot.nodes)
        self._named = {claim.host_name for claim in snapshot.claims if claim.ours}
        self._most_powered = {each.name: each.spec.max_powered for each in snapshot.power_devices}
        self._needed = Counter(
            host.spec.power.device_ref.name
            for host in snapshot.hosts
            if host.spec.power
            and not host.is_off
            and not (host.status.power and host.status.power.idle_since)
        )

    def postponement(self, host: SSHHost) -> str | None:
        """Why a turn may not begin, and why one that is still being prepared ends."""
        if self._snapshot.pause:
            return str(self._snapshot.pause)
        if host.segment in self._snapshot.dead_segments:
            return f"no provider is running for segment {host.segment!r}"
        if (work := host.status.condition(IN_PERSONAL_USE)) and work.status == "True":
            return work.message
        return held(host, self._snapshot.now)

    def obstacle(self, host: SSHHost) -> str | None:
        if why := self.postponement(host):
            return why
        status = host.status
        if status.claim_ref:
            return None if host.state == HostState.IN_USE else "it is joining or leaving"
        if host.name in self._named or (status.wanted and status.wanted.node_pool):
            return "pods are waiting for it"
        if why := obstacle_of_node(host, self._kept.get(host.key)):
            return f"it is {why}"
        if host.is_off and not (status.membership or host.paused(self._snapshot.now)):
            return self._why_not_woken(host)
        is_idle = host.state == HostState.AVAILABLE and status.holds(READY) and not host.parked
        return None if is_idle else "it is neither Available nor asleep"

    def _why_not_woken(self, host: SSHHost) -> str | None:
        assert host.spec.power
        if host.spec.power.policy == "Manual":
            return "it is off, and its power policy is Manual"
        most = self._most_powered.get(device := host.spec.power.device_ref.name)
        return f"PowerDevice {device} is at maxPowered" if most and self._needed[device] >= most else None
