"""The kinds that describe pods which do not exist yet."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from kpssh.api.base import Model, Resource
from kpssh.api.core import PodTemplate
from kpssh.api.pod import Named, Toleration
from kpssh.api.storage import PersistentVolumeClaim
from kpssh.api.values.quantity import Quantities

MOST_PODS = 150_000
Count = Annotated[int, Field(ge=0, le=MOST_PODS, strict=True)]


class Ordinals(Model):
    start: Count = 0


class WorkloadSpec(Model):
    template: PodTemplate
    replicas: Count = 1
    parallelism: Count = 1
    completions: int | None = None
    suspend: bool = False
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()

    @property
    def job_pods(self) -> int:
        """How many pods a Job with this spec starts with."""
        most = self.parallelism if self.completions is None else min(self.parallelism, self.completions)
        return 0 if self.suspend else most


class WorkloadStatus(Model):
    completion_time: str | None = None


class Workload(Resource):
    NAMESPACED = True

    kind: str
    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    @property
    def wanted(self) -> int:
        if self.kind != "Job":
            return self.spec.replicas
        return 0 if self.status.completion_time else self.spec.job_pods


class StoredPodTemplate(Resource):
    API_VERSION = "v1"
    KIND = "PodTemplate"
    PLURAL = "podtemplates"
    NAMESPACED = True

    template: PodTemplate
    unreadable: str = ""


class JobTemplate(Model):
    spec: WorkloadSpec


class CronJobSpec(Model):
    schedule: str
    time_zone: str = "UTC"
    suspend: bool = False
    concurrency_policy: str = "Allow"
    job_template: JobTemplate


class CronJobStatus(Model):
    active: tuple[Named, ...] = ()
    last_schedule_time: datetime | None = None
    last_successful_time: datetime | None = None


class CronJob(Resource):
    API_VERSION = "batch/v1"
    KIND = "CronJob"
    PLURAL = "cronjobs"
    NAMESPACED = True

    spec: CronJobSpec
    status: CronJobStatus = CronJobStatus()
    unreadable: str = ""


class Overhead(Model):
    pod_fixed: Quantities | None = None


class RuntimeScheduling(Model):
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Resource):
    API_VERSION = "node.k8s.io/v1"
    KIND = "RuntimeClass"
    PLURAL = "runtimeclasses"

    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()
