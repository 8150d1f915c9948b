"""`kpssh why` for a CronJob or a CapacityBuffer, and what a host is up for ahead of demand."""

from datetime import datetime

from kpssh.api.buffer import CapacityBuffer
from kpssh.api.pod import Placeholder
from kpssh.api.values.duration import rfc3339
from kpssh.api.workloads import CronJob
from kpssh.console.words import counted, some
from kpssh.planner.ahead.cron_jobs import next_firing
from kpssh.planner.ahead.forecast import Forecast
from kpssh.planner.state.snapshot import Snapshot

Details = list[tuple[str, str]]


def of_host(name: str, found: Forecast) -> Details:
    details = [
        ("Ahead", f"it is up for {each}") for each in dict.fromkeys(map(str, found.seated.get(name, ())))
    ]
    for launch, moment in found.later:
        if launch.offer.host.name == name:
            details.append(("Ahead", f"it is needed from {rfc3339(moment)}, for {launch.pods[0]}"))
    return details


def _places(source: str, found: Forecast) -> Details:
    details = []
    if hosts := [name for name, pods in found.seated.items() if any(each.source == source for each in pods)]:
        details.append(("Room", f"on {some(sorted(hosts))}"))
    for launch, moment in found.later:
        if any(isinstance(each, Placeholder) and each.source == source for each in launch.pods):
            details.append(("Room", f"on {launch.offer.host.name}, from {rfc3339(moment)}"))
    return details + [("No room", why) for why in filter(None, [found.why_no_place(source)])]


def of_buffer(buffer: CapacityBuffer, found: Forecast) -> tuple[str, Details]:
    if (own := next((each for each in found.buffers if each.buffer is buffer), None)) is None:
        return "is being deleted", []
    if own.fault:
        return f"has no units: {own.fault[1]}", []
    return f"has {counted(own.count, 'unit')}", _places(f"{buffer.KIND} {buffer.key}", found)


def of_cron_job(job: CronJob, found: Forecast, snapshot: Snapshot) -> tuple[str, Details]:
    firing = next_firing(job, snapshot.now)
    if job.spec.suspend:
        return "is suspended", []
    if not isinstance(firing, datetime):
        return f"cannot be foreseen: {firing or 'it never fires'}", []
    if not any(each.spec.wake_ahead for each in snapshot.classes):
        return f"is due at {rfc3339(firing)}", [
            ("Ahead", "no host is woken for it, as no class has `wakeAhead: true`")
        ]
    later = [("Ahead", "no room is kept yet: it is too early, or a run that is going on has the room")]
    return f"is due at {rfc3339(firing)}", _places(f"{job.KIND} {job.key}", found) or later
