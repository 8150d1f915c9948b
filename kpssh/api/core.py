"""The parts of Kubernetes' own kinds that kpssh reads, other than pods and storage."""

import base64
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import Field, model_validator

from kpssh.api import names
from kpssh.api.base import LabelSelector, Model, Resource, Taint
from kpssh.api.conditions import READY, Conditioned
from kpssh.api.pod import PodSpec
from kpssh.api.values.image import image_digest
from kpssh.api.values.quantity import Quantities


class NodeSpec(Model):
    provider_id: str = ""
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeAddress(Model):
    type: str
    address: str


class NodeInfo(Model):
    boot_id: str = ""
    kubelet_version: str = ""


class NodeStatus(Conditioned):
    capacity: Quantities = Field(default_factory=dict)
    allocatable: Quantities = Field(default_factory=dict)
    addresses: tuple[NodeAddress, ...] = ()
    node_info: NodeInfo = NodeInfo()
    image_digests: tuple[str, ...] = ()
    """Digests of a kept Node's images. They are computed during parsing, so that no name is cached."""


class Node(Resource):
    API_VERSION = "v1"
    KIND = "Node"
    PLURAL = "nodes"

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @model_validator(mode="before")
    @classmethod
    def _with_image_digests(cls, raw: Any) -> Any:
        with suppress(AttributeError, KeyError, TypeError):
            if names.KEPT in raw["metadata"]["annotations"]:
                found = [
                    image_digest(name) for each in raw["status"]["images"] for name in each.get("names") or ()
                ]
                return {**raw, "status": {**raw["status"], "imageDigests": found}}
        return raw

    @property
    def ready(self) -> bool:
        return self.status.holds(READY)

    @property
    def released(self) -> bool:
        """The Node is deleted, and only someone else's finalizer, such as that of k3s, still holds it."""
        return self.deleting and names.TERMINATION not in self.metadata.finalizers

    @property
    def registered(self) -> bool:
        """It was registered for a claim of kpssh's, and has not been let go since."""
        ours = names.NODE_CLASS in self.labels and names.TERMINATION in self.metadata.finalizers
        return ours and not self.kept

    @property
    def cordoned_by_others(self) -> bool:
        return self.spec.unschedulable and names.CORDONED not in self.annotations

    @property
    def cordoned_by_us(self) -> bool:
        return self.spec.unschedulable and names.CORDONED in self.annotations

    @property
    def adopted_as(self) -> str | None:
        """The `spec.adoption` of the SSHHost that has adopted it."""
        return self.annotations.get(names.ADOPTED)

    @property
    def adopted(self) -> bool:
        """It is the user's own Node, which kpssh never deletes."""
        return self.adopted_as == names.KEEP_NODE

    @property
    def silent(self) -> bool:
        """No kubelet reports for it. A running kubelet never reports Ready=Unknown."""
        return (ready := self.status.condition(READY)) is None or ready.status == "Unknown"

    @property
    def kept(self) -> bool:
        """kpssh kept this Node when its host left the cluster, and no claim has taken it since."""
        return names.KEPT in self.annotations and not self.deleting

    @property
    def dormant(self) -> bool:
        return self.kept and self.silent

    @property
    def claim_ref(self) -> tuple[str, str] | None:
        """The name and UID of the NodeClaim that it was registered for."""
        for owner in self.metadata.owner_references:
            if owner.kind == "NodeClaim":
                return owner.name, owner.uid
        name, _, uid = self.annotations.get(names.NODE_CLAIM, "").partition("/")
        return (name, uid) if uid else None

    @property
    def boot_id(self) -> str:
        return self.status.node_info.boot_id

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.spec.taints)


class Namespace(Resource):
    API_VERSION = "v1"
    KIND = "Namespace"
    PLURAL = "namespaces"


class Secret(Resource):
    API_VERSION = "v1"
    KIND = "Secret"
    PLURAL = "secrets"
    NAMESPACED = True

    data: dict[str, str] = Field(default_factory=dict, repr=False)

    def value(self, key: str) -> bytes | None:
        return base64.b64decode(self.data[key]) if key in self.data else None


class ConfigMap(Resource):
    API_VERSION = "v1"
    KIND = "ConfigMap"
    PLURAL = "configmaps"
    NAMESPACED = True

    data: dict[str, str] = Field(default_factory=dict)


class LeaseSpec(Model):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None
    lease_transitions: int = 0


class Lease(Resource):
    API_VERSION = "coordination.k8s.io/v1"
    KIND = "Lease"
    PLURAL = "leases"
    NAMESPACED = True

    spec: LeaseSpec = LeaseSpec()


class PodTemplateMetadata(Model):
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class PodTemplate(Model):
    metadata: PodTemplateMetadata = PodTemplateMetadata()
    spec: PodSpec = PodSpec()


class UpdateStrategy(Model):
    type: str = "RollingUpdate"


class DaemonSetSpec(Model):
    template: PodTemplate
    update_strategy: UpdateStrategy = UpdateStrategy()


class DaemonSetStatus(Model):
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_available: int = 0


class DaemonSet(Resource):
    API_VERSION = "apps/v1"
    KIND = "DaemonSet"
    PLURAL = "daemonsets"
    NAMESPACED = True

    spec: DaemonSetSpec
    status: DaemonSetStatus = DaemonSetStatus()


class DisruptionBudgetSpec(Model):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class DisruptionBudgetStatus(Model):
    disruptions_allowed: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class PodDisruptionBudget(Resource):
    API_VERSION = "policy/v1"
    KIND = "PodDisruptionBudget"
    PLURAL = "poddisruptionbudgets"
    NAMESPACED = True

    spec: DisruptionBudgetSpec = DisruptionBudgetSpec()
    status: DisruptionBudgetStatus = DisruptionBudgetStatus()

    @property
    def needs_every_pod(self) -> bool:
        return 0 < self.status.expected_pods <= self.status.desired_healthy

    def excepts(self, is_ready: bool) -> bool:
        """Whether a pod of this readiness may be evicted even when the budget is used up."""
        return self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow" and not is_ready

    def covers(self, pod: Resource) -> bool:
        selector = self.spec.selector
        return self.namespace == pod.namespace and selector is not None and selector.matches(pod.labels)
