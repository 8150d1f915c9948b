"""PoE ports of a MikroTik switch or router, over the REST API of RouterOS 7."""

import re
from collections.abc import Sequence

from kpssh.api.base import Json
from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers import forwarding
from kpssh.power.drivers.base import Batched, Outlet, OutletError, Reading, UnknownOutlet, each_reading
from kpssh.power.drivers.replies import parsed, rows, watts
from kpssh.power.drivers.web import WebDriver
from kpssh.power.outlets import Evidence
from kpssh.ssh.model import Facts

_POE = "interface/ethernet/poe"
_FORCED = ("forced-on", "forced-on-a", "forced-on-bt")
_TROUBLES = {"powered-on": "", "waiting-for-load": "the port detects no powered device"}


class MikroTik(Batched, WebDriver):
    scheme, least_timeout, longest_reply = "https", 10.0, 4 * 2**20

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        return f"ether{int(text)}" if re.fullmatch(r"[0-9]{1,3}", text) else text

    async def read_many(self, outlets: Sequence[Outlet]) -> dict[str, Reading | OutletError]:
        ports = await self._ports()
        statuses = await self._monitor([ports[each.id] for each in outlets if each.id in ports])

        def read(name: str) -> Reading:
            self._on_mode(ports, name)
            status = statuses.get(name, {})
            delivery = str(status.get("poe-out-status", ""))
            if ports[name]["poe-out"] == "off" and delivery != "powered-on":
                return Reading(False)
            trouble = _TROUBLES.get(delivery, "the port reports a fault, such as an overload")
            return Reading(True, watts(status.get("poe-out-power")), trouble if delivery else "")

        return each_reading(outlets, read)

    async def switch(self, outlet: Outlet, on: bool) -> None:
        ports = await self._ports()
        mode = self._on_mode(ports, outlet.id)
        change = {".id": ports[outlet.id][".id"], "poe-out": mode if on else "off"}
        await self.request("POST", f"rest/{_POE}/set", json=change, headers=self.basic_auth())

    async def outlets(self) -> dict[str, str]:
        comments = {
            each.get("name"): each.get("comment") for each in await self._rows("GET", "interface/ethernet")
        }
        return {name: str(comments.get(name) or "") for name in await self._ports()}

    async def identify(self, outlet: Outlet, facts: Facts) -> Evidence:
        return forwarding.identify(await self._tables(), outlet.id, facts)

    async def locate(self, facts: Facts) -> str | Evidence:
        return forwarding.locate(await self._tables(), facts)

    def _on_mode(self, ports: dict[str, Json], name: str) -> str:
        if name not in ports:
            raise UnknownOutlet(f"the device has no PoE port {name}; `kpssh device outlets` lists them")
        return self.on_mode(name, ports[name].get("poe-out"), "auto-on", _FORCED)

    async def _rows(self, method: str, path: str, body: Json | None = None) -> list[Json]:
        return rows(parsed(await self.request(method, f"rest/{path}", json=body, headers=self.basic_auth())))

    async def _ports(self) -> dict[str, Json]:
        return {str(each.get("name")): each for each in await self._rows("GET", _POE) if ".id" in each}

    async def _monitor(self, ports: Sequence[Json]) -> dict[str, Json]:
        asked = {"numbers": ",".join(str(each[".id"]) for each in ports), "once": ""}
        found = await self._rows("POST", f"{_POE}/monitor", asked) if ports else []
        return {str(each.get("name")): each for each in found}

    async def _tables(self) -> forwarding.Tables:
        ports = await self._ports()
        statuses = await self._monitor(list(ports.values()))
        entries = [
            (str(each.get("mac-address")), str(each.get("on-interface")), each.get("dynamic") == "true")
            for each in await self._rows("GET", "interface/bridge/host")
            if each.get("local") != "true"
        ]
        delivers = {name: statuses.get(name, {}).get("poe-out-status") == "powered-on" for name in ports}
        return forwarding.by_port_name(entries, delivers, all_vlans=True)
