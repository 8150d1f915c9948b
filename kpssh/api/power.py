"""PowerDevice, and the power settings and status of a host."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema

from kpssh.api import names
from kpssh.api.base import Model, NameRef, Resource, rules
from kpssh.api.conditions import Conditioned
from kpssh.api.values.duration import Duration
from kpssh.api.values.identity import Identity

Outlet = Annotated[
    str,
    BeforeValidator(str),
    WithJsonSchema({"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}),
]
Oid = Annotated[str, Field(pattern=r"^\.?[0-2](\.[0-9]{1,10})+$", max_length=256)]
SnmpValue = Annotated[int, Field(ge=-(2**31), le=2**31 - 1)]
SnmpPreset = Literal[
    "poe",
    "cisco",
    "netgear",
    "hpe",
    "tplink",
    "apc",
    "apc-spdu",
    "apc-rpdu2",
    "apc-easy",
    "apc-cpdu",
    "cyberpower",
    "custom",
]


class Window(Model):
    schedule: Annotated[str, Field(pattern=r"^\s*(@[a-z]+|\S+(\s+\S+){4})\s*$", max_length=256)]
    """When the window opens: five-field cron, or `@daily` and its kin."""
    duration: Duration
    """How long it stays open."""
    time_zone: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_+/-]*$", max_length=64)] = "UTC"
    """An IANA time zone."""


class HostPower(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.policy != 'Scheduled' || (has(self.windows) && size(self.windows) > 0)",
                "policy Scheduled needs at least one entry in windows",
            )
        )
    )

    device_ref: NameRef
    """The PowerDevice that feeds this host."""
    outlet: Outlet
    """A port or outlet number, an entity id or a MAC address, as the driver expects."""
    policy: Literal["Manual", "OnDemand", "Scheduled"] = "Manual"
    """`Manual`: only on request. `OnDemand`: on while claimed or wanted. `Scheduled`: on in `windows`."""
    windows: Annotated[tuple[Window, ...], Field(max_length=32)] = ()
    """Under `Scheduled`, the times to be on. Under `OnDemand`, times to stay on regardless."""
    sleep: Literal["halt", "suspend"] = "halt"
    """`suspend` sleeps in RAM, and wakes in seconds. It needs Wake-on-LAN or a BMC, and cuts no power."""
    idle_after: Duration = "10m"
    """How long an `OnDemand` host idles before it sleeps."""
    boot_timeout: Duration = "5m"
    """How long a boot may take."""
    halt_grace: Duration = "30s"
    """The wait between the host falling silent and the cut."""
    hard_off: bool = False
    """Cut power even if the host cannot be halted."""
    recover_after: Duration | None = None
    """Power-cycle a host that has been unreachable this long, three times at most."""
    idle_watts: Annotated[float, Field(ge=0)] | None = None
    """The idle draw, for the savings figure where the device has no meter."""
    standby_watts: Annotated[float, Field(ge=0)] | None = None
    """What is still drawn while the host is off, as by its plug or its BMC. It is taken from the savings."""


class Draw(Model):
    idle_watts: float | None = None
    """The median draw of the host, out of the cluster, during its last boot."""
    standby_watts: float | None = None
    """The draw while it was last off."""


# The reason of a status whose new request has not been acted on yet.
CHECKING = "Checking"
# The reason of a host that waits for another to be switched off.
MAX_POWERED = "MaxPowered"


class PowerState(StrEnum):
    ON = "On"
    PARKING = "Parking"
    HALTING = "Halting"
    OFF = "Off"
    BOOTING = "Booting"
    FAILED = "Failed"
    UNKNOWN = "Unknown"


class PowerStep(StrEnum):
    RUNNING = "Running"
    PARKING = "Parking"
    ASKING = "Asking"
    ASKED = "Asked"
    CUTTING = "Cutting"
    FORCING = "Forcing"
    SPARED = "Spared"
    OFF = "Off"
    SWITCHING = "Switching"
    SWITCHED = "Switched"
    FOUND = "Found"


class Purpose(StrEnum):
    CYCLE = "Cycle"
    RECOVERY = "Recovery"


class PowerFailure(Model):
    reason: str
    message: str = ""
    count: int = 1
    """Attempts in a row that came to nothing. After the third, no more are made."""
    settings: str = ""
    """A digest of the settings that failed. Changing them allows another attempt."""


class Refutation(Model):
    outlet: str
    reason: str
    message: str = ""


class OutletProof(Model):
    proved_outlet: str | None = None
    """The outlet that is known to feed this host."""
    proved_machine: Identity | None = None
    """The machine that it was proved for."""
    proved_by: str | None = None
    """What proved it: `ForwardingTable`, `PowerCycle` and so on. Without this the proof does not count."""
    refuted: Refutation | None = None
    """An outlet that is known to feed something else. Only `cycle` may cut it again."""


class PowerStatus(OutletProof):
    step: PowerStep | None = None
    """Where the host is in the hand-off."""
    since: datetime | None = None
    """When the step began."""
    state: PowerState = PowerState.UNKNOWN
    """The step in broad terms, or `Failed` or `Unknown` during a fault."""
    reason: str = ""
    """Why it is in this state, in one CamelCase word."""
    message: str = ""
    """The same for a person, with what to do about it."""
    purpose: Purpose | None = None
    """Set if power goes back on after this cut."""
    suspended: bool | None = None
    """Set from the decision to suspend it until it is back. Its outlet is not cut meanwhile."""
    request: str | None = None
    """The last power request that was taken up, with its id."""
    request_boot_id: str | None = None
    """The boot during which it was taken up. A person's request outranks the logins of that boot only."""
    boot_id: str | None = None
    """The boot that was running before the halt or the cut."""
    switched_outlet: str | None = None
    """The outlet that the cycle in progress can prove. Unproved outlets take turns at having this."""
    boot_seconds: int | None = None
    """How long it takes from power to a login."""
    boots: int | None = None
    """How often kpssh has switched it on."""
    idle_since: datetime | None = None
    """Since when an `OnDemand` host has had no reason to be on."""
    recoveries: int | None = None
    """Cycles made for `recoverAfter` since the host last answered."""
    sleep_failure: PowerFailure | None = None
    """Why the last sleep came to nothing."""
    wake_failure: PowerFailure | None = None
    """Why the last wake came to nothing."""
    cycled: bool | None = None
    """Stored by version 0.1.0, and migrated to `step` and `purpose`."""
    restore: bool | None = None
    """The same."""
    halted: bool | None = None
    """The same."""
    failures: int | None = None
    """Stored by version 0.1.0, and migrated to `sleepFailure` or `wakeFailure`."""

    @property
    def parks(self) -> bool:
        """The power process keeps the host out of the pool."""
        return self.step not in (None, PowerStep.RUNNING)

    @property
    def halting(self) -> bool:
        """Whether the host is halting, even if `state` shows a fault instead of `Halting`."""
        steps = (PowerStep.ASKING, PowerStep.ASKED, PowerStep.CUTTING, PowerStep.FORCING)
        return self.state is PowerState.HALTING or self.step in steps

    @property
    def unfinished(self) -> bool:
        """Stopping here would leave a halted board on a live outlet, or a cut outlet that is due back on."""
        due_back = self.purpose and self.step in (PowerStep.OFF, PowerStep.SWITCHING)
        return bool(self.halting or due_back or self.halted or self.restore)


class SnmpSettings(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.preset != 'custom' || has(self.commandOID) && has(self.onValue) && has(self.offValue)",
                "preset custom needs commandOID, onValue and offValue",
            ),
            (
                "self.preset == 'custom' || !(has(self.commandOID) || has(self.onValue) || has(self.offValue)"
                " || has(self.stateOID) || has(self.stateOnValue) || has(self.stateOffValue))",
                "command and state OIDs and values need preset custom",
            ),
        )
    )

    version: Literal["v1", "v2c", "v3"] = "v2c"
    """`v1` and `v2c` read `community` from the Secret. `v3` reads `username`, `authPassword` and, for
    privacy, `privPassword`."""
    preset: SnmpPreset = "poe"
    """The family of the device. `poe` is the standard PoE MIB; `cisco`, `netgear` and `hpe` add its watts."""
    auth_protocol: Literal["MD5", "SHA", "SHA-224", "SHA-256", "SHA-384", "SHA-512"] = "SHA"
    """The authentication of `v3`."""
    priv_protocol: Literal["DES", "AES", "AES-192", "AES-256", "AES-192-C", "AES-256-C"] = "AES"
    """The privacy of `v3`. Those ending in `-C` extend the key as Cisco does."""
    command_oid: Oid | None = None
    """For `custom`: the column to write. The outlet is appended to each OID."""
    on_value: SnmpValue | None = None
    """For `custom`: the integer that switches on."""
    off_value: SnmpValue | None = None
    """For `custom`: the integer that switches off."""
    state_oid: Oid | None = None
    """For `custom`: the column to read. Defaults to `commandOID`."""
    state_on_value: SnmpValue | None = None
    """For `custom`: what that column holds when on. Defaults to `onValue`."""
    state_off_value: SnmpValue | None = None
    """For `custom`: what that column holds when off. Defaults to `offValue`."""
    watts_oid: Oid | None = None
    """The column with an outlet's draw, in place of the preset's."""
    watts_scale: Annotated[float, Field(ge=0)] = 1.0
    """The watts in one unit of `wattsOID`: 0.001 for milliwatts."""


class PowerDeviceSpec(Model):
    driver: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_.-]*$", max_length=63)]
    """`snmp`, `unifi`, `mikrotik`, `turingpi`, `redfish`, `ipmi`, `shelly`, `tasmota`, `mqtt`,
    `homeassistant`, `webhook`, `wol`, or the name of an installed driver."""
    address: Annotated[
        str,
        Field(
            pattern=r"^\S+$",
            max_length=1024,
            json_schema_extra=rules(
                ("!self.contains('@')", "address must hold no login; put it in the Secret of secretRef")
            ),
        ),
    ]
    """`host` or `host:port`; a URL for the HTTP drivers; the broadcast address for `wol`."""
    secret_ref: NameRef | None = None
    """A Secret in the pool namespace with the driver's credentials, and `ca.crt` for a private CA."""
    fingerprint: Annotated[str, Field(pattern=r"^([0-9A-Fa-f]{2}:?){32}$", max_length=96)] | None = None
    """The SHA-256 of the device's own HTTPS certificate. That certificate alone is then trusted."""
    snmp: SnmpSettings | None = None
    """The settings of the `snmp` driver. Defaults to standard PoE over v2c."""
    options: Annotated[dict[str, Annotated[str, Field(max_length=2048)]], Field(max_length=32)] = Field(
        default_factory=dict
    )
    """The settings that only this driver has."""
    stagger: Duration = "2s"
    """The least time between two power-ons, which spreads the inrush."""
    protected_outlets: Annotated[tuple[Outlet, ...], Field(max_length=256)] = ()
    """Outlets that are never switched, such as the router's."""
    max_powered: Annotated[int, Field(ge=1)] | None = None
    """The most hosts that kpssh powers at once on this device."""
    min_off_time: Duration = "10s"
    """How long power stays off before it returns, so that the board really resets."""
    poll_interval: Duration = "30s"
    """How often the outlets are read, and sleeping hosts looked at."""
    timeout: Duration = "3s"
    """How long one request may take. It is tried three times."""
    settle_timeout: Duration = "10s"
    """How long an outlet may take to show the state that it was switched to."""


class PowerDevice(Resource):
    """A switch, PDU or plug that feeds hosts."""

    API_VERSION = names.API_VERSION
    KIND = "PowerDevice"
    PLURAL = "powerdevices"
    NAMESPACED = True

    spec: PowerDeviceSpec
    status: Conditioned = Conditioned()

    @property
    def segment(self) -> str:
        return self.labels.get(names.SEGMENT, "")
