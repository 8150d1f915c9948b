"""CapacityBuffer, which kpssh shares with Karpenter and cluster-autoscaler."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from kpssh.api.base import Model, NameRef, Resource, rules
from kpssh.api.conditions import Conditioned
from kpssh.api.values.quantity import Quantities

RESOLVED, PROVISIONING = "ReadyForProvisioning", "Provisioning"
SCALABLE = ("Deployment", "StatefulSet", "ReplicaSet")

Count = Annotated[int, Field(ge=0, le=2**31 - 1)]


class ScalableRef(Model):
    api_group: str = ""
    """`apps`, or empty for the same."""
    kind: Annotated[str, Field(min_length=1)]
    """Deployment, StatefulSet or ReplicaSet."""
    name: Annotated[str, Field(min_length=1)]


class BufferSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!(has(self.podTemplateRef) && has(self.scalableRef))",
                "set podTemplateRef or scalableRef, not both",
            ),
            (
                "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)",
                "podTemplateRef needs replicas or limits",
            ),
        )
    )

    pod_template_ref: NameRef | None = None
    """A PodTemplate in this namespace, which is the shape of one unit."""
    scalable_ref: ScalableRef | None = None
    """A workload in this namespace, whose pods are the shape of one unit."""
    replicas: Count | None = None
    """How many units."""
    percentage: Count | None = None
    """Of the workload's replicas, rounded up. The larger of this and `replicas` counts."""
    limits: Quantities | None = None
    """The most that the units may request together."""
    provisioning_strategy: str = "buffer.x-k8s.io/active-capacity"
    """Copied to the status, and otherwise not read."""


class BufferStatus(Conditioned):
    replicas: int | None = None
    """How many units it has."""
    pod_template_ref: NameRef | None = None
    pod_template_generation: int | None = None
    provisioning_strategy: str | None = None


class CapacityBuffer(Resource):
    """Keeps room on joined nodes for pods that do not exist yet."""

    API_VERSION = "autoscaling.x-k8s.io/v1beta1"
    KIND = "CapacityBuffer"
    PLURAL = "capacitybuffers"
    NAMESPACED = True

    spec: BufferSpec
    status: BufferStatus = BufferStatus()
    unreadable: SkipJsonSchema[str] = ""
    is_shared: SkipJsonSchema[bool] = False  # another autoscaler writes its status

    @model_validator(mode="before")
    @classmethod
    def _with_is_shared(cls, raw: Any) -> Any:
        with suppress(AttributeError, KeyError, TypeError):
            writers = (
                each["manager"] for each in raw["metadata"]["managedFields"] if each.get("subresource")
            )
            if any(not each.startswith(("kpssh", "kubectl", "velero")) for each in writers):
                return {**raw, "isShared": True}
        return raw

    @property
    def workload_key(self) -> tuple[str, str] | None:
        """The kind and key of its workload, if that is of a kind that kpssh reads."""
        ref = self.spec.scalable_ref
        is_read = ref and ref.kind in SCALABLE and ref.api_group in ("", "apps")
        return (ref.kind, f"{self.namespace}/{ref.name}") if ref and is_read else None
