"""`kpssh device outlets`: each outlet of a device, read from this machine."""

from contextlib import aclosing, suppress

from kpssh.api.base import Json
from kpssh.api.core import Secret
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.power import PowerDevice
from kpssh.console.words import natural
from kpssh.kube.client import Kube
from kpssh.power.device import DeviceClient, secret_of
from kpssh.power.drivers.base import DeviceError, Outlet, Reading
from kpssh.power.outlets import Fault
from kpssh.power.wiring import device_fault, plug

_STATES = {True: "On", False: "Off", None: "Unknown"}


async def outlets_of(kube: Kube, namespace: str, name: str) -> list[Json]:
    """Those that the device lists, and those that a host or `protectedOutlets` names."""
    if (device := await kube.get(PowerDevice, name, namespace)) is None:
        raise KpsshError(
            f"there is no PowerDevice {name} in namespace {namespace}; add it with `kpssh device add`"
        )
    if fault := device_fault(device.spec):
        raise KpsshError(fault.message)
    spec, hosts = device.spec, dict[str, list[str]]()
    for host in await kube.list(SSHHost, namespace):
        if (power := host.spec.power) and power.device_ref.name == name:
            with suppress(DeviceError):  # `status` reports a misspelt outlet
                hosts.setdefault(plug(spec, power.outlet).outlet, []).append(host.name)
    protected = {plug(spec, each).outlet for each in spec.protected_outlets}
    secret = await kube.get(Secret, spec.secret_ref.name, namespace) if spec.secret_ref else None
    async with aclosing(DeviceClient(spec, secret_of(device, secret))) as client:
        if isinstance(labels := await client.outlets(), Fault):
            raise KpsshError(labels.message)
        ids = sorted({*labels, *hosts, *protected}, key=natural)
        await client.poll([Outlet(each, hosts.get(each, ["no_host"])[0]) for each in ids])
        if client.fault and isinstance(client.fault.result, Fault):
            raise KpsshError(client.fault.result.message)
        results = {each: sample.result for each in ids if (sample := client.sample(each))}
    return [
        {
            "outlet": each,
            "label": labels.get(each, ""),
            "hosts": hosts.get(each, []),
            "protected": each in protected,
        }
        | _described(result)
        for each, result in results.items()
    ]


def _described(result: Reading | Fault) -> Json:
    if isinstance(result, Fault):
        return {"state": _STATES[None], "watts": None, "message": result.message}
    return {"state": _STATES[result.on], "watts": result.watts, "message": result.trouble}
