"""Finds a driver by name: one of ours, or one that another package registers as an entry point."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from kpssh.power.drivers.base import Driver, Misconfigured

GROUP = "kpssh.power_drivers"
_OURS = {
    "homeassistant": "HomeAssistant",
    "ipmi": "Ipmi",
    "mikrotik": "MikroTik",
    "mqtt": "Mqtt",
    "redfish": "Redfish",
    "shelly": "Shelly",
    "snmp": "Snmp",
    "tasmota": "Tasmota",
    "turingpi": "TuringPi",
    "unifi": "UniFi",
    "webhook": "Webhook",
    "wol": "WakeOnLan",
}


@cache
def _known() -> dict[str, EntryPoint]:
    ours = {name: EntryPoint(name, f"{__name__}.{name}:{kind}", GROUP) for name, kind in _OURS.items()}
    return {point.name: point for point in entry_points(group=GROUP)} | ours


def driver_for(name: str) -> type[Driver]:
    if name not in _known():
        raise Misconfigured(f"there is no driver {name!r}; use one of {', '.join(sorted(_known()))}")
    try:
        found = _known()[name].load()
    except Exception as error:
        raise Misconfigured(f"driver {name!r} cannot be loaded ({error}); check its package") from error
    if not (isinstance(found, type) and issubclass(found, Driver)):
        raise Misconfigured(f"driver {name!r} is not a subclass of {Driver.__module__}.Driver")
    return found
