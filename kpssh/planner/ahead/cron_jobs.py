"""When each CronJob next makes pods, and how many of them will need room."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

from kpssh.api.pod import Placeholder
from kpssh.api.values import cron
from kpssh.api.workloads import CronJob
from kpssh.planner.ahead.placeholders import copies, fair_share, placeholder
from kpssh.planner.state.parsed_pods import NODE_NAME
from kpssh.planner.state.requests import as_admitted
from kpssh.planner.state.snapshot import Snapshot

# How long after its time a job's room is still kept, for a job that is late.
GRACE = timedelta(seconds=30)
_JOB_NAME = "job-name"
_ZONED = re.compile(r"(?:CRON_)?TZ=(\S+)\s+(.*)")


@lru_cache(maxsize=8192)
def _firing(schedule: str, zone: str, minute: datetime) -> datetime | str | None:
    if zoned := _ZONED.fullmatch(schedule.strip()):
        zone, schedule = zoned.groups()
    try:
        return cron.next_firing(schedule, minute, zone)
    except ValueError as error:
        return str(error)[:300]


def next_firing(job: CronJob, after: datetime) -> datetime | str | None:
    """The time of the next run, or a string that says why that cannot be known."""
    if job.unreadable:
        return f"it cannot be read ({job.unreadable})"
    return _firing(job.spec.schedule, job.spec.time_zone, after.replace(second=0, microsecond=0))


def _job_name(job: CronJob, firing: datetime) -> str:
    """The name that Kubernetes gives the Job."""
    return f"{job.name}-{int(firing.timestamp()) // 60}"


class Timetable:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.faults: dict[str, str] = {}
        """What is wrong with each CronJob that cannot be foreseen, by key."""
        self.firings: list[tuple[datetime, CronJob]] = []
        for job in sorted(snapshot.cron_jobs, key=lambda each: each.key):
            if job.deleting or job.spec.suspend or job.spec.job_template.spec.template.spec.scheduling_gates:
                continue
            firing = next_firing(job, snapshot.now - GRACE)
            if isinstance(firing, datetime) and firing <= snapshot.now and self._has_begun(job, firing):
                firing = next_firing(job, firing)
            if isinstance(firing, str):
                self.faults[job.key] = firing
            elif firing and job.spec.job_template.spec.job_pods:
                self.firings.append((firing, job))

    @cached_property
    def _started(self) -> Counter[tuple[str, str]]:
        """How many pods of each Job need no placeholder, because they are bound or pending."""
        return Counter(
            (pod.namespace, pod.labels[_JOB_NAME])
            for pod in self._snapshot.pods
            if _JOB_NAME in pod.labels and (pod.spec.node_name or pod.provisionable)
        )

    def _to_come(self, job: CronJob, firing: datetime) -> int:
        started = self._started[job.namespace, _job_name(job, firing)] if firing <= self._snapshot.now else 0
        return job.spec.job_template.spec.job_pods - started

    def _has_begun(self, job: CronJob, firing: datetime) -> bool:
        moments = job.metadata.creation_timestamp, job.status.last_successful_time
        is_past = any(each and each > firing for each in moments)
        return is_past or self._to_come(job, firing) <= 0

    def _has_room_already(self, job: CronJob, firing: datetime) -> bool:
        """Whether the run will be skipped, or will take the place of the one that is going on."""
        running = [each for each in job.status.active if each.name != _job_name(job, firing)]
        if not running or job.spec.concurrency_policy != "Allow":
            return bool(running)
        began, last_ended = job.status.last_schedule_time, job.status.last_successful_time
        if len(running) > 1 or not (began and last_ended):
            return False
        # Runs may overlap. Assume they will not if the last ended in time, and this one is not much slower.
        interval = firing - began
        took = last_ended - (began - interval)
        return timedelta() < took < interval and self._snapshot.now - began < 2 * took + GRACE

    def placeholders(self, until: datetime) -> Iterator[Placeholder]:
        """For the jobs that are due by then, or that the last plan placed. Sooner ranks higher."""
        due = [
            (firing, job)
            for firing, job in self.firings
            if (firing <= until or f"{job.namespace}/{_job_name(job, firing)}-1" in self._snapshot.hints)
            and not self._has_room_already(job, firing)
        ]
        latest_first = sorted({firing for firing, _ in due}, reverse=True)
        share = fair_share([self._to_come(job, firing) for firing, job in due])
        for firing, job in due:
            template = job.spec.job_template.spec.template
            spec = as_admitted(template.spec, self._snapshot.runtime_classes)
            spec = spec.but(
                volumes=tuple(each for each in spec.volumes if each.persistent_volume_claim),
                node_selector=spec.node_selector | ({NODE_NAME: spec.node_name} if spec.node_name else {}),
            )
            model = placeholder(job, template, spec, firing, 1 + latest_first.index(firing))
            yield from copies(model, _job_name(job, firing), min(self._to_come(job, firing), share))
