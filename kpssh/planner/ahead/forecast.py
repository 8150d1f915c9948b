"""The plan for the pending pods together with the placeholders."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from kpssh.api.pod import Placeholder
from kpssh.planner.ahead.buffers import Resolution, resolve_buffers
from kpssh.planner.ahead.cron_jobs import GRACE, Timetable
from kpssh.planner.ahead.giving_way import hosts_to_free
from kpssh.planner.ahead.leads import Leads
from kpssh.planner.plan import Launch, Plan, Unschedulable, plan
from kpssh.planner.state.snapshot import Snapshot


@dataclass(frozen=True)
class Forecast:
    plan: Plan = field(default_factory=Plan)
    """Placeholders are among its pods."""
    placeholders: Sequence[Placeholder] = ()
    buffers: Sequence[Resolution] = ()
    job_faults: dict[str, str] = field(default_factory=dict)
    later: Sequence[tuple[Launch, datetime]] = ()
    """The hosts that a job will need, each with the time to wake it."""
    next_change: datetime | None = None

    @cached_property
    def seated(self) -> dict[str, list[Placeholder]]:
        """The placeholders that each host or Node is joined, or wanted, for."""
        found: dict[str, list[Placeholder]] = {}
        hints = self.plan.hints if self.placeholders else {}
        for each in self.placeholders:
            if each.key in hints:
                found.setdefault(hints[each.key], []).append(each)
        return found

    @cached_property
    def awaited(self) -> set[str]:
        """The hosts that real pods are waiting for."""
        unreal = {each.key for each in self.placeholders}
        return {host for key, host in self.plan.hints.items() if key not in unreal}

    @property
    def unschedulable(self) -> list[Unschedulable]:
        """The real pods that have no place."""
        return [each for each in self.plan.unschedulable if not isinstance(each.pod, Placeholder)]

    def fit(self, found: Resolution) -> tuple[str, str]:
        """The reason and message of a buffer's condition `Provisioning`."""
        if found.fault or not found.count:
            return "NotReadyForProvisioning" if found.fault else "BufferEmpty", ""
        if (seated := sum(each.key in self.plan.placed for each in found.units)) == found.count:
            return "FitsExistingCapacity", ""
        why = self.why_no_place(found.units[0].source)
        return "RequiresNewCapacity", f"{seated} of {found.count} units have room" + (
            f"; {why}" if why else ""
        )

    def why_no_place(self, source: str) -> str | None:
        return self._refusals.get(source)

    @cached_property
    def _refusals(self) -> dict[str, str]:
        return {
            each.pod.source: each.reason
            for each in self.plan.unschedulable
            if isinstance(each.pod, Placeholder)
        }

    @property
    def faults(self) -> list[str]:
        buffers = [
            f"CapacityBuffer {each.buffer.key} has no units: {each.fault[1]}"
            for each in self.buffers
            if each.fault
        ]
        return buffers + [
            f"no host is woken ahead for CronJob {key}: {why}" for key, why in self.job_faults.items()
        ]


def forecast(snapshot: Snapshot) -> Forecast:
    buffers, now = resolve_buffers(snapshot), snapshot.now
    units = [unit for each in buffers for unit in each.units]
    leads = Leads(snapshot) if snapshot.cron_jobs else None
    if leads is None or (horizon := leads.horizon()) is None:
        return _giving_way(snapshot, Forecast(plan(snapshot, units), units, buffers))
    timetable = Timetable(snapshot)
    placeholders = [*timetable.placeholders(now + horizon), *units]
    changes = (moment for firing, _ in timetable.firings for moment in (firing - horizon, firing + GRACE))
    soonest = min((each for each in changes if each > now), default=None)
    found = Forecast(
        plan(snapshot, placeholders), placeholders, buffers, timetable.faults, next_change=soonest
    )
    return _in_time(snapshot, _giving_way(snapshot, found), leads)


def _giving_way(snapshot: Snapshot, found: Forecast) -> Forecast:
    """Unseats the placeholders whose hosts take up the limits or the power that a real pod needs."""
    if not (found.seated and found.unschedulable):
        return found
    if not (freed := hosts_to_free(snapshot, found.plan, found.seated.keys() - found.awaited)):
        return found
    before = found.plan
    unseated = [
        Unschedulable(pod, "it gives way to a pending pod") for host in freed for pod in found.seated[host]
    ]
    after = Plan(
        [each for each in before.launches if each.offer.host.name not in freed],
        {key: host for key, host in before.placed.items() if host not in freed},
        [*before.unschedulable, *unseated],
    )
    return replace(found, plan=after)


def _due(launch: Launch, now: datetime) -> datetime:
    return min((isinstance(pod, Placeholder) and pod.due) or now for pod in launch.pods)


def _in_time(snapshot: Snapshot, found: Forecast, leads: Leads) -> Forecast:
    """Defers the launches for jobs that are not due yet. A host that is already up stays up, and joins later.

    A host that the last plan gave to a job is not deferred again if measuring has shortened its lead.
    """
    now, hosts = snapshot.now, {host.name: host for host in snapshot.hosts}
    launches, later, moments = [], [], [found.next_change]
    begun = {(snapshot.hints.get(each.key), each.due) for each in found.placeholders}
    timed = [(_due(each, now), each) for each in found.plan.launches]
    queues = {
        due: leads.queue(each.offer.host for at, each in timed if at <= due and each.offer.host.is_off)
        for due in {due for due, _ in timed}
    }
    for due, launch in timed:
        host = launch.offer.host
        wakes, joins = due - leads.wake(host) - queues[due], due - leads.join(host)
        is_up = not host.is_off or host.status.wanted
        begins = min(wakes, due - leads.stay(host)) if is_up else wakes
        moments += [begins, joins]
        if now < begins and (host.name, due) not in begun:
            later.append((launch, wakes))
        else:
            launches.append(replace(launch, wake=True) if now < joins else launch)
    placed = dict(found.plan.placed)
    for job in (each for each in found.placeholders if each.due and placed.get(each.key) in hosts):
        assert job.due
        moments.append(held_from := job.due - leads.stay(hosts[placed[job.key]]))
        if now < held_from and (placed[job.key], job.due) not in begun:
            del placed[job.key]
    soonest = min((each for each in moments if each and each > now), default=None)
    return replace(
        found, plan=replace(found.plan, launches=launches, placed=placed), later=later, next_change=soonest
    )
