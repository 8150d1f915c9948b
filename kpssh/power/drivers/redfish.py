"""A BMC that speaks Redfish, or a PiKVM. The outlet is the id of a system."""

import re
from contextlib import suppress

from kpssh.api.base import Json
from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers import bmc
from kpssh.power.drivers.base import DeviceError, GarbledReply, Outlet, Reading, UnknownOutlet, UnknownState
from kpssh.power.drivers.replies import as_object, dig, rows, watts
from kpssh.power.drivers.web import WebDriver
from kpssh.power.outlets import Evidence
from kpssh.ssh.model import Facts

_SYSTEMS = "redfish/v1/Systems"
_RUNS = ("On", "PoweringOn", "PoweringOff", "Paused")


def _path(link: object) -> str:
    """A link is followed only within the API of the same BMC."""
    if not (isinstance(link, str) and re.fullmatch(r"/redfish/v1(/\w[\w.:+-]*)+/?", link)):
        raise GarbledReply("the BMC's reply lacks a link that Redfish requires; check address and driver")
    return link[1:]


class Redfish(WebDriver):
    scheme, reports_machine, least_timeout, least_settle_timeout = "https", True, 20.0, 30.0
    _paths: dict[str, str] | None = None

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        if not re.fullmatch(r"\w[\w.:+-]{0,127}", text):
            raise UnknownOutlet(f"outlet {text!r} is not the id of a system, such as 1 or System.Embedded.1")
        return text

    async def read(self, outlet: Outlet) -> Reading:
        system = await self._system(outlet.id)
        if (state := system.get("PowerState")) not in (*_RUNS, "Off"):
            raise UnknownState(f"the BMC shows system {outlet.id} as neither on nor off")
        return Reading(state != "Off", await self._watts(system))

    async def switch(self, outlet: Outlet, on: bool) -> None:
        action = _path(dig(await self._system(outlet.id), "Actions", "#ComputerSystem.Reset", "target"))
        reset = {"ResetType": "On" if on else "ForceOff"}
        reply = await self.exchange("POST", action, json=reset, headers=self.basic_auth())
        if reply.status in (308, 404) and not action.endswith("/"):
            reply = await self.exchange("POST", f"{action}/", json=reset, headers=self.basic_auth())
        self.body_of(reply)

    async def outlets(self) -> dict[str, str]:
        systems = await self._all_systems()
        return {name: str(each.get("HostName") or each.get("Name") or "") for name, each in systems.items()}

    async def identify(self, outlet: Outlet, facts: Facts) -> Evidence:
        return _evidence(await self._system(outlet.id), facts)

    async def locate(self, facts: Facts) -> str | Evidence:
        """A BMC with one system needs no evidence to name it. That outlet is proved later, like any other."""
        found = {name: _evidence(each, facts) for name, each in (await self._all_systems()).items()}
        possible = [
            name for name, each in found.items() if each.agrees or (len(found) == 1 and each.agrees is None)
        ]
        unknown = Evidence(None, bmc.SOURCE, "no one system of the BMC has the host's UUID or serial number")
        return possible[0] if len(possible) == 1 else unknown

    async def _get(self, path: str) -> Json:
        reply = await self.exchange("GET", path, headers=self.basic_auth())
        # Some BMCs serve each resource only with a slash at its end.
        if reply.status == 308 and not path.endswith("/"):
            return await self._get(f"{path}/")
        return as_object(self.body_of(reply))

    async def _list(self) -> dict[str, str]:
        paths = [_path(each.get("@odata.id")) for each in rows((await self._get(_SYSTEMS)).get("Members"))]
        self._paths = {path.rstrip("/").rpartition("/")[2]: path for path in paths}
        return self._paths

    async def _system(self, name: str) -> Json:
        paths = self._paths if self._paths and name in self._paths else await self._list()
        if name not in paths:
            raise UnknownOutlet(f"the BMC has no system {name}; `kpssh device outlets` lists them")
        return await self._get(paths[name])

    async def _all_systems(self) -> dict[str, Json]:
        found = {}
        for name, path in (await self._list()).items():
            await self.give_way()
            found[name] = await self._get(path)
        return found

    async def _watts(self, system: Json) -> float | None:
        """The draw of its chassis, unless that holds other systems too."""
        with suppress(DeviceError):
            chassis = await self._get(_path(dig(system, "Links", "Chassis", 0, "@odata.id")))
            if dig(chassis, "Links", "ComputerSystems", 1) is None:
                if link := dig(chassis, "Power", "@odata.id"):
                    return watts(dig(await self._get(_path(link)), "PowerControl", 0, "PowerConsumedWatts"))
                metrics = await self._get(_path(dig(chassis, "EnvironmentMetrics", "@odata.id")))
                return watts(dig(metrics, "PowerWatts", "Reading"))
        return None


def _evidence(system: Json, facts: Facts) -> Evidence:
    return bmc.identify(facts.identity, str(system.get("UUID") or ""), str(system.get("SerialNumber") or ""))
