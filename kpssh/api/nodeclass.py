"""SSHNodeClass: which hosts a NodePool may use, and how they join."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from kpssh.api import names
from kpssh.api.base import LabelKey, LabelSelector, Model, Name, NameRef, Resource, digest, keys_match, rules
from kpssh.api.conditions import Conditioned
from kpssh.api.host import SSHHost
from kpssh.api.maintenance import MaintenanceWindow
from kpssh.api.values.backoff import Backoff
from kpssh.api.values.duration import Duration
from kpssh.api.values.quantity import Quantities

IDENTIFIER = r"^[A-Za-z_][A-Za-z0-9_]*$"


class ClusterAccess(Model):
    endpoint: Annotated[str | None, Field(pattern=r"^https://[^\s/]+(/\S*)?$", max_length=2048)] = None
    """The API server's URL, as the hosts reach it."""
    ca_bundle: Annotated[str | None, Field(pattern=r"^[A-Za-z0-9+/=\s]+$")] = None
    """Its CA, as base64 PEM."""


class PodsReady(Model):
    namespace: Name
    selector: LabelSelector
    min_ready: Annotated[int, Field(ge=1)] = 1


class NodeConditionGate(Model):
    type: str
    status: Literal["True", "False", "Unknown"] = "True"


class RemoveWhen(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "has(self.podsReady) != has(self.nodeCondition)",
                "set exactly one of podsReady and nodeCondition",
            )
        )
    )

    pods_ready: PodsReady | None = None
    """Enough matching pods on the Node are Ready."""
    node_condition: NodeConditionGate | None = None
    """The Node has this condition."""


class StartupTaintGate(Model):
    taint_key: LabelKey
    """A startup taint of the claim."""
    remove_when: RemoveWhen


Percentage = Annotated[int, Field(ge=30, le=100)]


class RelieveAbove(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(("has(self.cpu) || has(self.memory)", "set cpu, memory or both"))
    )

    cpu: Percentage | None = None
    """The percentage of a Node's CPU in use above which it is overloaded."""
    memory: Percentage | None = None
    """The same for its memory."""
    lasting: Annotated[Duration, Field(alias="for")] = "5m"
    """How long it must stay overloaded."""

    @property
    def thresholds(self) -> dict[str, float]:
        """As fractions, by resource."""
        return {key: value / 100 for key, value in (("cpu", self.cpu), ("memory", self.memory)) if value}


class NodeClassSpec(Model):
    host_selector: LabelSelector = LabelSelector()
    """The hosts of this class. Defaults to every host."""
    join_profile_ref: NameRef
    """The SSHJoinProfile that joins them. With `existing` the class selects only adopted workers, and with
    any other it selects none."""
    vars: Annotated[
        dict[Annotated[str, Field(pattern=IDENTIFIER)], Annotated[str, Field(max_length=2048)]],
        Field(max_length=64, json_schema_extra=keys_match(IDENTIFIER, "each key must be a shell identifier")),
    ] = Field(default_factory=dict)
    """Values for the scripts, as `KPSSH_VAR_<key>`."""
    join_secret_ref: NameRef | None = None
    """A Secret in the pool namespace, read at each join, as `KPSSH_SECRET_<KEY>`."""
    provider_id_source: Literal["Static", "Adopt"] = "Static"
    """`Static` is `kpssh://<namespace>/<host>`. `Adopt` takes what the host's Node reports."""
    price_per_cpu_hour: Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)?$", max_length=32)] = "0.02"
    """A host's price is this times all of its CPUs, however few it lends."""
    kube_reserved: Quantities = Field(default={"cpu": "80m", "memory": "300Mi"})
    """Allocatable is capacity less this. A missing `cpu` or `memory` keeps its default."""
    max_pods: Annotated[int, Field(ge=1)] = 110
    """The most pods on one Node."""
    cluster: ClusterAccess = ClusterAccess()
    """Defaults to what `kube-public/cluster-info` says."""
    startup_taint_gates: Annotated[tuple[StartupTaintGate, ...], Field(max_length=16)] = ()
    """Startup taints that kpssh removes itself."""
    warm_spares: Annotated[int, Field(ge=0)] = 0
    """Unclaimed hosts to keep powered."""
    wake_ahead: bool = False
    """Wakes and joins a host in time for a CronJob that will need it."""
    node_naming: Literal["Claim", "Host"] = "Claim"
    """`Host` names the Node after the SSHHost, so that a hostname selector brings it back."""
    ignore_pods: LabelSelector | None = None
    """Per-node helpers that are no DaemonSet. They do not keep a node busy."""
    assumed_requests: Annotated[
        Quantities,
        Field(max_length=2, json_schema_extra=keys_match("^(cpu|memory)$", "set only cpu and memory")),
    ] = Field(default_factory=dict)
    """The `cpu` and `memory` counted for a pod that requests none, while `metrics.k8s.io` has no figure."""
    relieve_above: RelieveAbove | None = None
    """Joins a host of this class for a Node that stays overloaded, and moves a few pods to it."""
    maintenance: MaintenanceWindow | None = None
    """When each host in turn is woken or drained, and runs the profile's `maintain`."""


class NodeClassStatus(Conditioned):
    backoff: Backoff | None = None
    """Set while joins through this class fail before they reach a host."""
    ca_digest: str | None = None
    """A digest of the CA that a join gives a host now. A Node that joined with another has drifted."""


class SSHNodeClass(Resource):
    """Selects hosts and names the profile that joins them."""

    API_VERSION = names.API_VERSION
    KIND = "SSHNodeClass"
    PLURAL = "sshnodeclasses"

    spec: NodeClassSpec
    status: NodeClassStatus = NodeClassStatus()

    def selects(self, host: SSHHost) -> bool:
        """No other profile may run on an adopted worker, and `existing` could join no other host."""
        return host.adopted == self.adopts and self.spec.host_selector.matches(host.labels)

    @property
    def adopts(self) -> bool:
        return self.spec.join_profile_ref.name == names.EXISTING

    @property
    def reserved(self) -> dict[str, str]:
        return {**NodeClassSpec.model_fields["kube_reserved"].default, **self.spec.kube_reserved}

    @property
    def vars_digest(self) -> str:
        return digest(self.spec.vars)

    @property
    def hash(self) -> str:
        """A hash of the settings that a Node can pick up only by joining again."""
        spec = self.spec.dump()
        return digest([spec.get(key) for key in ("vars", "joinSecretRef", "providerIDSource", "cluster")])
