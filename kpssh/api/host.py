"""SSHHost: one machine that can join the cluster."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator

from kpssh.api import names
from kpssh.api.base import (
    LABEL_KEY_PATTERN,
    LabelKey,
    LabelValue,
    Model,
    NameRef,
    Resource,
    Taint,
    keys_match,
    rules,
)
from kpssh.api.conditions import Conditioned
from kpssh.api.holds import MAINTAINER, POWER, RELEASING, WAKE, Hold, Holds, combine, stored
from kpssh.api.maintenance import Maintenance, MaintenanceFailure, MaintenanceStep, Turn
from kpssh.api.power import Draw, HostPower, PowerState, PowerStatus
from kpssh.api.values.backoff import Backoff
from kpssh.api.values.identity import Identity
from kpssh.api.values.quantity import Quantities

ZOMBIE = "Zombie"
HISTORY_LOST = "HistoryLost"
SHIM_OUTDATED = "ShimOutdated"
ADOPTION_PENDING, ADOPTION_REFUSED = "AdoptionPending", "AdoptionRefused"
DEFAULT_SHIM = "/opt/kpssh/kpssh-shim"
_ASLEEP = Hold(owner=POWER, park=True)

Address = Annotated[str, Field(pattern=r"^[A-Za-z0-9:][A-Za-z0-9_.:-]*$", max_length=253)]
Port = Annotated[int, Field(ge=1, le=65535)]
# karpenter-provider-ssh takes a domain's user such as CORP\ops, and an empty value for the default.
User = Annotated[
    str,
    Field(pattern=r"^([A-Za-z0-9_][A-Za-z0-9_.@+$\\-]*)?$", max_length=64),
    AfterValidator(lambda user: user or "root"),
]
Shim = Annotated[str, Field(max_length=512), AfterValidator(lambda command: command or DEFAULT_SHIM)]
Signer = Annotated[
    str, Field(pattern=r"^\s*$|(^|\s)(ssh|ecdsa|sk)-[A-Za-z0-9@.-]+\s+[A-Za-z0-9+/=]+", max_length=4096)
]


class Jump(Model):
    address: Address
    port: Port = 22
    user: User = "root"
    ssh_key_secret_ref: NameRef
    """A Secret with `privateKey` and `knownHost`."""


class HostSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.execMode != 'Verified' || (has(self.trustedSigners) && size(self.trustedSigners) > 0)",
                "execMode Verified needs at least one entry in trustedSigners",
            ),
            (
                "has(self.adoption) ? has(oldSelf.adoption) && self.adoption == oldSelf.adoption "
                ": !has(oldSelf.adoption)",
                "adoption cannot be changed; delete the SSHHost, which releases an adopted worker",
            ),
            (
                "!has(self.adoption) || self.adoption != 'KeepNode' || !has(self.capacity) && "
                "(!has(self.nodeLabels) || size(self.nodeLabels) == 0) && "
                "(!has(self.nodeTaints) || size(self.nodeTaints) == 0)",
                "an adopted worker takes no capacity, nodeLabels or nodeTaints; its Node has them",
            ),
        )
    )

    address: Address
    """IPv4, IPv6 or a DNS name. After a change, the same machine must answer there."""
    port: Port = 22
    """The port of sshd."""
    user: User = "root"
    """The login. A user other than root needs passwordless sudo."""
    ssh_key_secret_ref: NameRef
    """A Secret with `privateKey`, and optionally `passphrase`, `certificate` and `knownHost`."""
    adoption: Literal["KeepNode", "DeleteNode"] | None = None
    """Adopts the running Node of the same name. `KeepNode` keeps it while the host is out. `DeleteNode` is
    for EKS Hybrid Nodes, which are billed while they exist."""
    node_address: Annotated[
        str | None,
        Field(max_length=45, json_schema_extra=rules(("isIP(self)", "nodeAddress must be an IP address"))),
    ] = None
    """The IP address that the Node advertises. Defaults to `address`, if that is one of the host's own."""
    capacity: Annotated[
        Quantities | None,
        Field(
            json_schema_extra=rules(
                ("'cpu' in self && 'memory' in self", "capacity needs both cpu and memory")
            )
        ),
    ] = None
    """What the host lends, with any extended resources. Defaults to what the probe finds."""
    exec_mode: Literal["Raw", "Verified"] = "Raw"
    """`Verified` runs only signed scripts, through the shim."""
    trusted_signers: Annotated[tuple[Signer, ...], Field(max_length=16)] = ()
    """OpenSSH public key lines whose signatures `Verified` accepts."""
    shim_command: Shim = DEFAULT_SHIM
    """Where the shim is."""
    jump: Jump | None = None
    """A bastion. Hosts share one connection to it."""
    node_labels: Annotated[
        dict[LabelKey, LabelValue],
        Field(max_length=64, json_schema_extra=keys_match(LABEL_KEY_PATTERN, "each key must be a label key")),
    ] = Field(default_factory=dict)
    """Labels of this host's Node, known to the planner."""
    node_taints: Annotated[tuple[Taint, ...], Field(max_length=16)] = ()
    """Taints of this host's Node, beside those of its NodePool."""
    power: HostPower | None = None
    """How the host is switched on and off."""

    @field_validator("capacity")
    @classmethod
    def _has_cpu_and_memory(cls, capacity: dict[str, str] | None) -> dict[str, str] | None:
        if capacity is not None and not {"cpu", "memory"} <= capacity.keys():
            raise ValueError("needs both cpu and memory")
        return capacity


class HostState(StrEnum):
    PENDING = "Pending"
    AVAILABLE = "Available"
    CLAIMED = "Claimed"
    IN_USE = "InUse"
    LEAVING = "Leaving"
    UNHEALTHY = "Unhealthy"
    MAINTENANCE = "Maintenance"


class ClaimRef(Model):
    name: str
    uid: str = ""


class UpgradeCheck(Model):
    edition: str
    """A digest of the class and the profile that were checked."""
    failure: Backoff | None = None


class Membership(Model):
    profile: str
    """The profile whose `leave` ends this membership."""
    node_name: str = ""
    node_pool: str = ""
    since: datetime | None = None
    """When `join` was about to run."""
    joined_at: datetime | None = None
    """When `join` succeeded."""
    boot_id: str | None = None
    """The boot in which `join` ran."""
    servers: tuple[str, ...] = ()
    """The API addresses that this kubelet is known to use."""
    node_uid: str | None = None
    provider_id: str | None = None
    rebooted_from: str | None = None
    """The boot that repair last tried to end."""
    leave_error: str | None = None
    """Why `leave` last failed."""
    leave_ended: bool | None = None
    """`leave` has been tried, and only the API server's refusal keeps the host from being released."""
    address: str | None = None
    """The address that the Node was given."""
    upgrade: UpgradeCheck | None = None
    """The check that must pass before the node is drained for a new version or new vars."""


class Wanted(Model):
    node_pool: str | None = None
    """The pool whose pods wait for this host. Unset for a warm spare."""
    deadline: datetime | None = None
    """When the host must be Available. Unset once it is."""

    def is_overdue(self, now: datetime) -> bool:
        return self.deadline is not None and now >= self.deadline


class Learned(Model):
    allocatable: Quantities
    """What the Node really offered, where that was less than promised."""
    generation: int = 0
    """The generation of the spec that it holds for."""


class Discovered(Model):
    labels: dict[str, str] = Field(default_factory=dict)
    """The labels that others gave the Node, such as those of Node Feature Discovery."""
    resources: Quantities = Field(default_factory=dict)
    """The extended resources that the Node offered, such as GPUs."""


class HostStatus(Conditioned):
    state: HostState = HostState.PENDING
    epoch: int = 0
    """Goes up before each phase. The host refuses an older one."""
    claim_ref: ClaimRef | None = None
    installed_profile: str | None = None
    """`<name>@<version>`. Clear it to run `install` again."""
    installed_vars: str | None = None
    """A digest of the vars that `install` ran with."""
    kubelet_version: str | None = None
    """What its Node last reported, unless `install` has run since."""
    bootstrap_token_id: str | None = None
    provider_id: str | None = None
    membership: Membership | None = None
    """Set from before `join` until `leave` has succeeded and the Node is gone."""
    last_membership: Membership | None = None
    last_used_time: datetime | None = None
    """When the host was last released."""
    backoff: Backoff | None = None
    wanted: Wanted | None = None
    """Asks for a sleeping host to be woken, or for a spare to stay on."""
    learned: Learned | None = None
    discovered: Discovered | None = None
    """What its last Node had beyond the spec. The planner expects the same of the next one."""
    images: tuple[str, ...] | None = None
    """Digests of the names of the images that its pods last used. A pod prefers a host that has its own."""
    join_seconds: int | None = None
    """How long it takes from a claim to a Node that is ready for pods."""
    last_pressure_time: datetime | None = None
    """When its Node was last under memory, disk or PID pressure."""
    certificate_due_time: datetime | None = None
    """When an adopted worker's kubelet must run, to renew its client certificate before that expires."""
    host_key_fingerprint: str | None = None
    """The pinned host key. Clear it to accept a new one."""
    identity: Identity | None = None
    """The machine that was first seen at this address. Clear it to accept another."""
    stranger: Identity | None = None
    """Another machine that answers at this address now."""
    observed_capacity: Quantities | None = None
    observed_arch: str | None = None
    observed_boot_id: str | None = None
    observed_generation: int | None = None
    last_probe_time: datetime | None = None
    """Written with any other change, and otherwise about every ten minutes."""
    last_probe_error: str | None = None
    draw: Draw | None = None
    """What the meter of its outlet has shown. The savings rest on it."""
    power: PowerStatus | None = None
    maintenance: Maintenance | None = None

    def maintained(self, **changes: object) -> Self:
        """The status with these fields of `maintenance` changed."""
        changed = (self.maintenance or Maintenance()).but(**changes)
        return self.but(maintenance=None if changed == Maintenance() else changed)

    def pinning(self, fingerprint: str) -> Self:
        """Pins a host key. A host with a new key has probably been reinstalled, so `install` runs again."""
        if fingerprint == self.host_key_fingerprint or self.membership or not self.epoch:
            return self.but(host_key_fingerprint=fingerprint)
        return self.but(host_key_fingerprint=fingerprint, installed_profile=None, installed_vars=None)


class SSHHost(Resource):
    """A machine that kpssh can join to the cluster over SSH."""

    API_VERSION = names.API_VERSION
    KIND = "SSHHost"
    PLURAL = "sshhosts"
    NAMESPACED = True

    spec: HostSpec
    status: HostStatus = HostStatus()

    @property
    def state(self) -> HostState:
        return self.status.state

    @property
    def host_class(self) -> str:
        return self.labels.get(names.HOST_CLASS) or "default"

    @property
    def segment(self) -> str:
        return self.labels.get(names.SEGMENT, "")

    @property
    def holds(self) -> Holds:
        found = [hold for _, hold in stored(self.annotations)]
        if (turn := self.turn) and not self.status.claim_ref:
            own = f"{turn.since:%Y%m%d%H%M%S}"
            found.append(Hold(owner=MAINTAINER, park=self._is_out_for_maintenance, request=WAKE, id=own))
        return combine([*found, _ASLEEP] if self.status.power and self.status.power.parks else found)

    @property
    def parked(self) -> bool:
        power = self.status.power
        by_status = bool(power and power.parks) or self._is_out_for_maintenance
        return by_status or any(hold.park for _, hold in stored(self.annotations))

    @property
    def turn(self) -> Turn | None:
        """Its maintenance, while that is under way."""
        return self.status.maintenance.turn if self.status.maintenance else None

    @property
    def maintenance_failure(self) -> MaintenanceFailure | None:
        return self.status.maintenance.failure if self.status.maintenance else None

    @property
    def _is_out_for_maintenance(self) -> bool:
        turn = self.turn
        return turn is not None and turn.step is not MaintenanceStep.PROBING and not self.status.claim_ref

    @property
    def adopted(self) -> bool:
        """Its Node and its kubelet stay the user's. An EKS Hybrid Node becomes an ordinary host instead."""
        return self.spec.adoption == names.KEEP_NODE

    @property
    def released(self) -> bool:
        """It is an adopted worker that is being given back, or has been."""
        return bool(self.spec.adoption) and (self.deleting or any(map(self.holds.of, RELEASING)))

    @property
    def has_known_size(self) -> bool:
        known = self.spec.capacity or self.status.observed_capacity or {}
        return self.adopted or ("cpu" in known and "memory" in known)

    @property
    def is_off(self) -> bool:
        return bool(self.spec.power and self.status.power and self.status.power.state is PowerState.OFF)

    @property
    def halting(self) -> bool:
        return self.status.power is not None and self.status.power.halting

    @property
    def owed_switching(self) -> bool:
        """A halt or a cycle is unfinished. Only the status records that, so the SSHHost must stay."""
        power = self.spec.power and self.status.power
        return bool(power and power.unfinished and names.ABANDON not in self.annotations)

    @property
    def node_address(self) -> str:
        return self.spec.node_address or self.spec.address

    @property
    def secret_names(self) -> list[str]:
        return [login.ssh_key_secret_ref.name for login in (self.spec, self.spec.jump) if login]

    @property
    def static_provider_id(self) -> str:
        return f"{names.PROVIDER_SCHEME}{self.namespace}/{self.name}"

    def serves(self, claim: Resource) -> bool:
        return self.status.claim_ref is not None and self.status.claim_ref.uid == claim.uid

    def paused(self, now: datetime, node_class: str | None = None) -> Backoff | None:
        """The back-off that keeps this host from joining at all, or through `node_class`."""
        backoff, generation = self.status.backoff, self.metadata.generation
        applies = backoff and backoff.lasts(now, generation) and backoff.node_class in (None, node_class)
        return backoff if applies else None
