"""Karpenter's NodePool, NodeClaim and NodeOverlay."""

import json
from datetime import datetime
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, model_validator

from kpssh.api import names
from kpssh.api.base import LabelKey, LabelValue, Model, Resource, Taint, digest, rules
from kpssh.api.conditions import Conditioned
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.values.duration import Duration, DurationOrNever
from kpssh.api.values.quantity import Quantities

LAUNCHED = "Launched"
REGISTERED = "Registered"
INITIALIZED = "Initialized"
DRAINED = "Drained"
EVICTION_REFUSED = "EvictionRefused"  # a reason of that condition
VOLUMES_DETACHED = "VolumesDetached"
INSTANCE_TERMINATING = "InstanceTerminating"
CONSISTENT = "ConsistentStateFound"
CONSOLIDATABLE = "Consolidatable"
DRIFTED = "Drifted"
DISRUPTION_REASON = "DisruptionReason"
REBOOTING = "Rebooting"

COMPARISONS = ("Gt", "Lt", "Gte", "Lte")
Policy = Literal["WhenEmpty", "WhenEmptyOrUnderutilized", "Balanced"]
Reason = Literal["Empty", "Underutilized", "Drifted"]
NonEmpty = Annotated[str, Field(min_length=1, max_length=253)]


class Requirement(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.operator != 'In' || (has(self.values) && size(self.values) > 0)",
                "operator In needs values",
            ),
            (
                f"!(self.operator in {list(COMPARISONS)}) || "
                "(has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))",
                "a comparison takes one whole number, 0 or more",
            ),
            (
                "self.operator != 'In' || !has(self.minValues) || "
                "(has(self.values) && size(self.values) >= self.minValues)",
                "values holds fewer entries than minValues",
            ),
            (f"self.key != '{names.HOSTNAME}'", f"{names.HOSTNAME} cannot be required"),
        )
    )

    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    values: tuple[LabelValue, ...] = ()
    min_values: Annotated[int | None, Field(ge=1, le=50)] = None
    """How many distinct values the hosts that could serve a pod must offer."""

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> "Requirement":
        if self.operator == "In" and len(self.values) < (self.min_values or 1):
            raise ValueError(f"operator In needs at least {self.min_values or 1} of values")
        if self.operator in COMPARISONS and not (len(self.values) == 1 and self.values[0].isdecimal()):
            raise ValueError(f"operator {self.operator} takes one whole number, 0 or more")
        return self


Requirements = Annotated[tuple[Requirement, ...], Field(max_length=100)]


class NodeClassRef(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("self.group == oldSelf.group && self.kind == oldSelf.kind", "group and kind are immutable")
        )
    )

    group: NonEmpty
    kind: NonEmpty
    name: NonEmpty

    @property
    def ours(self) -> bool:
        return (self.group, self.kind) == (names.GROUP, SSHNodeClass.KIND)


class TemplateSpec(Model):
    node_class_ref: NodeClassRef
    """kpssh serves what names an SSHNodeClass, and leaves the rest alone."""
    requirements: Requirements
    """What a host's Node labels must satisfy."""
    taints: tuple[Taint, ...] = ()
    """Pods must tolerate these."""
    startup_taints: tuple[Taint, ...] = ()
    """Pods need not tolerate these: something removes them once the node is set up."""
    expire_after: DurationOrNever = "720h"
    """The lifetime of a claim."""
    termination_grace_period: Duration | None = None
    """The longest a drain may take before pods are deleted. Unset is unbounded."""


class TemplateMetadata(Model):
    labels: Annotated[dict[str, LabelValue], Field(max_length=100)] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class Template(Model):
    metadata: TemplateMetadata = TemplateMetadata()
    """Copied to each claim and its Node."""
    spec: TemplateSpec


class Budget(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.schedule) == has(self.duration)", "schedule and duration go together")
        )
    )

    nodes: Annotated[str, Field(pattern=r"^((100|[0-9]{1,2})%|[0-9]+)$")] = "10%"
    """How many nodes may be disrupted at once: a count, or a percentage rounded up."""
    reasons: tuple[Reason, ...] | None = None
    """Unset means every reason."""
    schedule: str | None = None
    """When the budget starts to apply: cron, in UTC."""
    duration: Duration | None = None
    """How long it then applies."""


class Disruption(Model):
    consolidation_policy: Policy = "WhenEmptyOrUnderutilized"
    """Which nodes consolidation may remove."""
    consolidate_after: DurationOrNever = "0s"
    """How long a node's pods must be unchanged first. `Never` also keeps empty nodes."""
    budgets: Annotated[tuple[Budget, ...], Field(max_length=50)] = (Budget(),)
    """The smallest active budget holds."""


class NodePoolSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "has(self.replicas) == has(oldSelf.replicas)",
                "replicas cannot be added or removed; make a new pool",
            ),
            ("!has(self.replicas) || !has(self.weight)", "a pool with replicas takes no weight"),
            (
                "!has(self.replicas) || !has(self.limits) || "
                "size(self.limits) == ('nodes' in self.limits ? 1 : 0)",
                "a pool with replicas can limit only nodes",
            ),
        )
    )

    template: Template
    disruption: Disruption = Disruption()
    limits: Quantities = Field(default_factory=dict)
    """Caps the summed capacity of the pool's hosts. `cpu` counts unlent CPUs too; `nodes` counts hosts."""
    weight: Annotated[int | None, Field(ge=1, le=100)] = None
    """Pools of higher weight are tried first."""
    replicas: Annotated[int | None, Field(ge=0)] = None
    """Makes the pool static: it holds this many nodes whatever the demand."""


class NodePoolStatus(Conditioned):
    resources: Quantities = Field(default_factory=dict)
    nodes: int | None = None
    node_class_observed_generation: int | None = None


class NodePool(Resource):
    """Which nodes may be added, and when they are removed."""

    API_VERSION = "karpenter.sh/v1"
    KIND = "NodePool"
    PLURAL = "nodepools"

    spec: NodePoolSpec
    status: NodePoolStatus = NodePoolStatus()

    @property
    def ours(self) -> bool:
        return self.spec.template.spec.node_class_ref.ours

    @property
    def class_name(self) -> str:
        return self.spec.template.spec.node_class_ref.name

    @property
    def hash(self) -> str:
        """A hash of the template without its requirements. The order of the taints does not affect it."""
        template = self.spec.template.dump()
        del template["spec"]["requirements"]
        for key in ("taints", "startupTaints"):
            template["spec"][key].sort(key=json.dumps)
        return digest(template)


class ClaimResources(Model):
    requests: Quantities = Field(default_factory=dict)


class NodeClaimSpec(TemplateSpec):
    model_config = ConfigDict(json_schema_extra=rules(("self == oldSelf", "spec is immutable")))

    resources: ClaimResources = ClaimResources()
    """What the node must have room for."""


class NodeClaimStatus(Conditioned):
    provider_id: str | None = None
    node_name: str | None = None
    image_id: str | None = None
    """The profile and version that the host joined with."""
    capacity: Quantities = Field(default_factory=dict)
    allocatable: Quantities = Field(default_factory=dict)
    last_pod_event_time: datetime | None = None


class NodeClaim(Resource):
    """One host's time in the cluster."""

    API_VERSION = "karpenter.sh/v1"
    KIND = "NodeClaim"
    PLURAL = "nodeclaims"

    spec: NodeClaimSpec
    status: NodeClaimStatus = NodeClaimStatus()

    @property
    def ours(self) -> bool:
        return self.spec.node_class_ref.ours

    @property
    def class_name(self) -> str:
        return self.spec.node_class_ref.name

    @property
    def pool_name(self) -> str:
        return self.labels.get(names.NODE_POOL, "")

    @property
    def pool_namespace(self) -> str | None:
        """The namespace of the claim's SSHHost, or None until it has one."""
        static = (self.status.provider_id or "").partition(names.PROVIDER_SCHEME)[2].partition("/")[0]
        return self.annotations.get(names.POOL_NAMESPACE) or static or None

    @property
    def drains(self) -> bool:
        """Whether its deletion drains its Node. Deleting it by hand releases an adopted worker instead."""
        return names.ADOPTED not in self.annotations or names.RETIRED in self.annotations

    @property
    def host_name(self) -> str | None:
        """The host chosen for this claim. Only the host's `claimRef` says that the claim has won it."""
        return self.annotations.get(names.HOST)


class NodeOverlaySpec(Model):
    requirements: Requirements
    price: str | None = None
    price_adjustment: str | None = None
    capacity: Quantities = Field(default_factory=dict)
    weight: int = 0


class NodeOverlay(Resource):
    """Changes the price or capacity of matching hosts. Read where Karpenter's CRD is installed."""

    API_VERSION = "karpenter.sh/v1alpha1"
    KIND = "NodeOverlay"
    PLURAL = "nodeoverlays"

    spec: NodeOverlaySpec
