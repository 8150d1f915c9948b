"""Where each family of switch or PDU keeps its outlets. The outlet's index is appended to each OID."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kpssh.api.power import SnmpSettings
from kpssh.power.drivers.base import Misconfigured

_VENDOR = "1.3.6.1.4.1"
_APC = f"{_VENDOR}.318.1.1"
_CYBERPOWER = f"{_VENDOR}.3808.1.1.3.3"
_TPLINK = f"{_VENDOR}.11863.6.56.1.1.2.1.1"
_CISCO = f"{_VENDOR}.9.9.402.1.2.1"
_HPE = f"{_VENDOR}.11.2.14.11.1.9.1.1.1"
# The managed line, the smart line, and older firmware of that.
_NETGEAR = tuple(f"{_VENDOR}.{each}" for each in ("4526.10.15.1.1.1.2", "4526.11.15.1.1.1.2", "89.108.1.1.5"))
_PORTS = "1.3.6.1.2.1.105.1.1.1"
_FAULT = "the port reports a fault, such as an overload"


@dataclass(frozen=True)
class Column:
    oid: str
    on: int = 1
    off: int = 2


@dataclass(frozen=True)
class Preset:
    command: Column
    state: Column | None = None  # where it differs from the command
    grouped: bool = False  # indexed by group and port
    meters: tuple[str, ...] = ()  # columns with the draw; the first that a model has counts
    scale: float = 1.0  # watts for each unit of a meter's value
    allocation: str | None = None  # a model with no meter shows this column's value as the draw
    labels: str | None = None
    delivery: str | None = None
    delivering: int | None = None  # the value of `delivery` while power flows; only PoE switches have one
    troubles: Mapping[int, str] = field(default_factory=dict)  # by the value of `delivery`


_POE = Preset(
    Column(f"{_PORTS}.3"),
    grouped=True,
    delivery=f"{_PORTS}.6",
    delivering=3,
    troubles={2: "the port detects no powered device, or the switch has no power left", 4: _FAULT, 6: _FAULT},
)
PRESETS = {
    "poe": _POE,
    "cisco": replace(_POE, meters=(f"{_CISCO}.9",), scale=0.001, allocation=f"{_CISCO}.7"),
    "netgear": replace(_POE, meters=_NETGEAR, scale=0.001),
    "hpe": replace(_POE, meters=(f"{_HPE}.8", f"{_HPE}.3"), scale=0.001),
    "tplink": Preset(
        Column(f"{_TPLINK}.2", off=0),
        meters=(f"{_TPLINK}.7",),
        scale=0.1,
        delivery=f"{_TPLINK}.11",
        delivering=2,
        troubles={0: "the port delivers no power", **dict.fromkeys(range(3, 10), _FAULT)},
    ),
    "apc": Preset(
        Column(f"{_APC}.12.3.3.1.1.4"), Column(f"{_APC}.12.3.5.1.1.4"), labels=f"{_APC}.12.3.5.1.1.2"
    ),
    "apc-spdu": Preset(Column(f"{_APC}.4.4.2.1.3"), labels=f"{_APC}.4.4.2.1.4"),
    "apc-rpdu2": Preset(
        Column(f"{_APC}.26.9.2.4.1.5"),
        Column(f"{_APC}.26.9.2.3.1.5", on=2, off=1),
        meters=(f"{_APC}.26.9.4.3.1.7",),
        labels=f"{_APC}.26.9.2.3.1.3",
    ),
    "apc-easy": Preset(Column(f"{_APC}.30.6.2.1.4"), Column(f"{_APC}.30.6.1.1.4", on=2, off=1)),
    "apc-cpdu": Preset(
        Column(f"{_APC}.32.5.5.1.4", on=2, off=1), Column(f"{_APC}.32.5.4.1.4", on=1, off=0), grouped=True
    ),
    "cyberpower": Preset(
        Column(f"{_CYBERPOWER}.3.1.1.4"), Column(f"{_CYBERPOWER}.5.1.1.4"), labels=f"{_CYBERPOWER}.5.1.1.2"
    ),
}


def preset(settings: SnmpSettings) -> Preset:
    found = PRESETS.get(settings.preset) or _custom(settings)
    return (
        replace(found, meters=(settings.watts_oid,), scale=settings.watts_scale, allocation=None)
        if settings.watts_oid
        else found
    )


def one_name(oid: str) -> str:
    """One spelling of a command's OID. An APC PDU may serve one outlet under three generations of its MIB."""
    oid = ".".join(str(int(part)) for part in oid.lstrip(".").split("."))
    for alias in ("apc-spdu", "apc-rpdu2"):
        if oid.startswith(f"{(column := PRESETS[alias].command.oid)}."):
            return PRESETS["apc"].command.oid + oid.removeprefix(column)
    return oid


def _custom(settings: SnmpSettings) -> Preset:
    oid, on, off = settings.command_oid, settings.on_value, settings.off_value
    if oid is None or on is None or off is None:
        raise Misconfigured("preset custom needs commandOID, onValue and offValue")
    state = Column(
        settings.state_oid or oid,
        on if settings.state_on_value is None else settings.state_on_value,
        off if settings.state_off_value is None else settings.state_off_value,
    )
    if on == off or state.on == state.off:
        raise Misconfigured("the values for on and for off must differ")
    return Preset(Column(oid, on, off), state)
