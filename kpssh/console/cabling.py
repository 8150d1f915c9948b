"""Asks power devices, from this machine, which outlet a host is on."""

from kpssh.api.core import Secret
from kpssh.api.errors import KpsshError
from kpssh.api.power import PowerDevice
from kpssh.power.device import DeviceClient, secret_of
from kpssh.power.drivers.base import Outlet
from kpssh.power.outlets import Evidence, Fault, not_armed
from kpssh.power.wiring import plug
from kpssh.ssh import Facts


class WrongCabling(KpsshError):
    """The outlet cannot be found, or the device shows that it is not the host's."""


class Cabling:
    """Queries one device. After a fault it stops asking, so that a long list of hosts times out only once."""

    def __init__(self, device: PowerDevice, secret: Secret | None) -> None:
        self._device = device
        self._client = DeviceClient(device.spec, secret_of(device, secret))
        self._fault: Fault | None = None

    async def aclose(self) -> None:
        await self._client.aclose()

    async def find(self, facts: Facts) -> str:
        found = self._fault or await self._client.locate(facts)
        if isinstance(found, str):
            return found
        if isinstance(found, Fault):
            self._fault = found
        raise WrongCabling(f"cannot find its outlet on {self._device.name}: {found.message}; give --outlet")

    async def check(self, host: str, outlet: str, facts: Facts) -> Evidence | Fault:
        """Raises if the device shows that the outlet is another machine's."""
        named = Outlet(plug(self._device.spec, outlet).outlet, host)
        found = self._fault or await self._client.identify(named, facts)
        if isinstance(found, Fault):
            self._fault = found
        elif found.agrees is False:
            raise WrongCabling(f"{self._device.name} shows that {found.message}; correct the outlet")
        return found

    def warnings(self, outlet: str, facts: Facts) -> list[str]:
        named = plug(self._device.spec, outlet).outlet
        return [f"it will not sleep while {not_armed(named)}"] if named in facts.unarmed else []
