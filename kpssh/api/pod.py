"""The parts of a Pod that scheduling and draining depend on."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator, model_validator

from kpssh.api.base import LabelSelector, Model, Resource, Taint
from kpssh.api.conditions import READY, Condition, Conditioned
from kpssh.api.values.duration import LONGEST, rfc3339
from kpssh.api.values.image import image_digest
from kpssh.api.values.quantity import Quantities

_READ_CONDITIONS = (READY, "PodScheduled", "PodResizePending")


class Resources(Model):
    requests: Quantities = Field(default_factory=dict)
    limits: Quantities = Field(default_factory=dict)


class ContainerPort(Model):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = ""
    protocol: str = "TCP"


class Container(Model):
    name: str = ""
    image: str = Field(default="", exclude=True)
    resources: Resources = Resources()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str | None = None


class Toleration(Model):
    key: str = ""
    operator: Literal["Equal", "Exists", "Gt", "Lt", ""] = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            if not (self.value.isdecimal() and taint.value.isdecimal()):
                return False
            return (int(taint.value) - int(self.value)) * (1 if self.operator == "Gt" else -1) > 0
        return self.operator == "Exists" or self.value == taint.value


class NodeRequirement(Model):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Model):
    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()


class NodeSelector(Model):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PreferredNodeTerm(Model):
    weight: int
    preference: NodeSelectorTerm


class NodeAffinity(Model):
    required: NodeSelector | None = Field(
        default=None, alias="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[PreferredNodeTerm, ...] = Field(
        default=(), alias="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodAffinityTerm(Model):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Model):
    weight: int
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Model):
    required: tuple[PodAffinityTerm, ...] = Field(
        default=(), alias="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[PreferredPodTerm, ...] = Field(
        default=(), alias="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Model):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Model):
    max_skew: int
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"


class ClaimSource(Model):
    claim_name: str


class VolumeClaimSpec(Model):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    resources: Resources = Resources()
    selector: LabelSelector | None = None


class VolumeClaimTemplate(Model):
    spec: VolumeClaimSpec = VolumeClaimSpec()


class EphemeralSource(Model):
    """Its claim is named `<pod>-<volume>`."""

    volume_claim_template: VolumeClaimTemplate = VolumeClaimTemplate()


class Volume(Model):
    name: str
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None


class Named(Model):
    name: str


class PodSpec(Model):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities | None = None
    node_selector: dict[str, str] = Field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Named, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    host_network: bool = False
    priority: int = 0
    priority_class_name: str = ""
    runtime_class_name: str = ""
    termination_grace_period_seconds: Annotated[int, AfterValidator(lambda grace: min(grace, LONGEST))] = 30
    restart_policy: str = "Always"
    written_host_paths: tuple[str, ...] = ()
    """The host paths that the pod mounts writable. Computed during parsing, so mounts need not be cached."""

    @model_validator(mode="before")
    @classmethod
    def _with_written_host_paths(cls, raw: Any) -> Any:
        try:
            paths = {each["name"]: each["hostPath"]["path"] for each in raw["volumes"] if "hostPath" in each}
            containers = (*raw.get("containers", ()), *raw.get("initContainers", ())) if paths else ()
            mounts = [mount for each in containers for mount in each.get("volumeMounts") or ()]
            written = {paths.get(mount["name"]) for mount in mounts if not mount.get("readOnly")}
        except (AttributeError, KeyError, TypeError):
            return raw  # it has no volumes, or a shape that validation will report
        return {**raw, "writtenHostPaths": sorted(filter(None, written))} if written else raw

    @field_validator("volumes")
    @classmethod
    def _with_claims(cls, volumes: tuple[Volume, ...]) -> tuple[Volume, ...]:
        return tuple([each for each in volumes if each.persistent_volume_claim or each.ephemeral])

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)


class ContainerStatus(Model):
    name: str
    resources: Resources | None = None
    allocated_resources: Quantities | None = None


class PodStatus(Conditioned):
    phase: str = "Pending"
    nominated_node_name: str = ""
    start_time: datetime | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()

    @field_validator("conditions")
    @classmethod
    def _that_are_read(cls, conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
        return tuple([each for each in conditions if each.type in _READ_CONDITIONS])


class Pod(Resource):
    API_VERSION = "v1"
    KIND = "Pod"
    PLURAL = "pods"
    NAMESPACED = True

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()
    unreadable: str = ""
    """Why only a part of this pod could be read."""
    created_bound: bool = False
    """Its creator set `nodeName`, so no scheduler placed it."""

    @model_validator(mode="before")
    @classmethod
    def _with_created_bound(cls, raw: Any) -> Any:
        with suppress(AttributeError, KeyError, TypeError):
            if any(
                "f:nodeName" in each["fieldsV1"].get("f:spec", ())
                for each in raw["metadata"]["managedFields"]
            ):
                return {**raw, "createdBound": True}
        return raw

    def owned_by(self, kind: str) -> bool:
        return any(owner.kind == kind for owner in self.metadata.owner_references)

    @property
    def controlled(self) -> bool:
        return any(owner.controller for owner in self.metadata.owner_references)

    @property
    def comes_straight_back(self) -> bool:
        """Its controller sets `nodeName`, so a replacement returns to the same Node despite a cordon."""
        return self.created_bound and self.controlled

    @property
    def terminal(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def active(self) -> bool:
        return not (self.terminal or self.deleting)

    @property
    def ready(self) -> bool:
        return self.status.holds(READY)

    @property
    def stays_with_node(self) -> bool:
        """A DaemonSet's pod or a static pod: it goes nowhere else."""
        return self.owned_by("DaemonSet") or self.owned_by("Node")

    @property
    def provisionable(self) -> bool:
        """The scheduler has found no room for it, and is making none by preemption."""
        if self.spec.node_name or self.status.nominated_node_name or not self.active or self.stays_with_node:
            return False
        scheduled = self.status.condition("PodScheduled")
        return scheduled is not None and scheduled.reason == "Unschedulable"

    @property
    def reschedulable(self) -> bool:
        """It needs room elsewhere if its node goes. A StatefulSet replaces a pod only once it is gone."""
        returns = self.active or (self.owned_by("StatefulSet") and not self.terminal)
        return returns and not self.stays_with_node

    @property
    def images(self) -> list[str]:
        return [
            image_digest(each.image)
            for each in (*self.spec.containers, *self.spec.init_containers)
            if each.image
        ]

    @property
    def claim_keys(self) -> list[str]:
        return [f"{self.namespace}/{name}" for name in dict.fromkeys(self.claim_names)]

    @property
    def claim_names(self) -> list[str]:
        """Its PersistentVolumeClaims."""
        return [
            volume.persistent_volume_claim.claim_name
            if volume.persistent_volume_claim
            else f"{self.name}-{volume.name}"
            for volume in self.spec.volumes
        ]


class Placeholder(Pod):
    """Stands in a plan for a pod that does not exist yet."""

    source: str
    """The kind and key of the object that it is for."""
    due: datetime | None = None
    """When its CronJob fires. None for a unit of a CapacityBuffer."""

    def __str__(self) -> str:
        return f"{self.source}, due at {rfc3339(self.due)}" if self.due else self.source
