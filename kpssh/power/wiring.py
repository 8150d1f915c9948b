"""The guards against a mistyped outlet, which would cut some other machine."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from kpssh.api.base import digest
from kpssh.api.host import SSHHost
from kpssh.api.power import PowerDevice, PowerDeviceSpec
from kpssh.power.drivers import driver_for
from kpssh.power.drivers.address import normal_address
from kpssh.power.drivers.base import DeviceError
from kpssh.power.outlets import Fault, Plug

# Plugs by segment, device and outlet, cached so that adding a host is cheap. A device's change clears it.
Known = dict[tuple[str, str, str], Plug | Fault]


def plug(device: PowerDeviceSpec, outlet: str) -> Plug:
    """Raises a DeviceError if the driver, the address or the outlet makes no sense."""
    driver = driver_for(device.driver)
    outlet = driver.outlet(device, outlet)
    # A digest, because the key goes into a status and a webhook's URL can be a secret.
    place = digest([device.driver, normal_address(driver.endpoint(device))])
    return Plug(
        outlet, f"{driver.target(device, outlet)}@{place}", device, driver.cuts, driver.reports_machine
    )


def _protected(devices: Iterable[PowerDevice]) -> set[tuple[str, str]]:
    keys = set()
    for device in devices:
        for outlet in device.spec.protected_outlets:
            with suppress(DeviceError):  # `device_fault` stops the whole device
                keys.add((device.segment, plug(device.spec, outlet).key))
    return keys


def device_fault(device: PowerDeviceSpec) -> Fault | None:
    """Why a device is misconfigured. An invalid protected outlet counts, as it would protect nothing."""
    try:
        driver = driver_for(device.driver)
        driver.endpoint(device)
        for outlet in device.protected_outlets:
            driver.outlet(device, outlet)
    except DeviceError as error:
        return Fault("Misconfigured", str(error).replace("outlet ", "protected outlet ", 1))
    return None


def _plug_of(host: SSHHost, outlet: str, name: str, device: PowerDevice | None) -> Plug | Fault:
    if device is None:
        return Fault("DeviceNotFound", f"there is no valid PowerDevice {name}; create it, or fix deviceRef")
    if device.segment != host.segment:
        return Fault("WrongSegment", f"PowerDevice {name} is in another segment; give both the same label")
    try:
        return device_fault(device.spec) or plug(device.spec, outlet)
    except DeviceError as error:
        return Fault(error.reason, f"PowerDevice {name}: {error}")


def wire(
    hosts: Iterable[SSHHost], devices: Mapping[str, PowerDevice], known: Known | None = None
) -> dict[str, Plug | Fault]:
    """Each host's outlet, or why it is never switched. Two PowerDevices at one address are one device."""
    plugs: dict[str, Plug | Fault] = {}
    known = {} if known is None else known
    sharing: dict[tuple[str, str], list[str]] = defaultdict(list)
    for host in hosts:
        if power := host.spec.power:
            name = power.device_ref.name
            if (asked := (host.segment, name, power.outlet)) not in known:
                known[asked] = _plug_of(host, power.outlet, name, devices.get(name))
            found = plugs[host.name] = known[asked]
            if isinstance(found, Plug):
                sharing[host.segment, found.key].append(host.name)
    protected = _protected(devices.values())
    for key, names in sharing.items():
        if key in protected:
            fault = Fault("ProtectedOutlet", "its outlet is in protectedOutlets; fix spec.power.outlet")
        elif len(names) > 1:
            listed = ", ".join(sorted(names)[:8])
            fault = Fault("SharedOutlet", f"{listed} name the same outlet; fix spec.power.outlet")
        else:
            continue
        plugs.update(dict.fromkeys(names, fault))
    return plugs
