"""Any switch that Home Assistant knows. The outlet is its entity id."""

import re
from contextlib import suppress

from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers.base import DeviceError, Outlet, Reading, SwitchIgnored, UnknownOutlet, UnknownState
from kpssh.power.drivers.replies import dig, parsed, rows, watts
from kpssh.power.drivers.web import WebDriver

_WATTS_IN = {"mW": 0.001, "W": 1, "kW": 1000}


class HomeAssistant(WebDriver):
    longest_reply = 16 * 2**20  # the list of every entity

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        # One entity only: a service call also takes `all`, and lists.
        if not re.fullmatch(r"(switch|light|input_boolean)\.[a-z0-9_]{1,200}", text.lower()):
            raise UnknownOutlet(f"outlet {text!r} is not the entity id of a switch, such as switch.rack_1")
        return text.lower()

    async def read(self, outlet: Outlet) -> Reading:
        entity = await self.fetch("GET", f"api/states/{outlet.id}", headers=self._headers())
        if entity.get("state") not in ("on", "off"):
            raise UnknownState(f"Home Assistant shows {outlet.id} as neither on nor off; check the plug")
        return Reading(entity["state"] == "on", await self._watts(outlet))

    async def switch(self, outlet: Outlet, on: bool) -> None:
        service = f"api/services/{outlet.id.partition('.')[0]}/turn_{'on' if on else 'off'}"
        reply = await self.exchange("POST", service, json={"entity_id": outlet.id}, headers=self._headers())
        if reply.status == 500:
            raise SwitchIgnored(f"Home Assistant could not switch {outlet.id}; check the plug")
        self.body_of(reply)

    async def outlets(self) -> dict[str, str]:
        entities = rows(parsed(await self.request("GET", "api/states", headers=self._headers())))
        labels = {str(each.get("entity_id")): dig(each, "attributes", "friendly_name") for each in entities}
        return {name: str(label or "") for name, label in labels.items() if name.startswith("switch.")}

    async def _watts(self, outlet: Outlet) -> float | None:
        name = self.spec.options.get(f"watts.{outlet.id}", f"sensor.{outlet.id.partition('.')[2]}_power")
        if re.fullmatch(r"sensor\.\w+", name):
            with suppress(DeviceError):
                sensor = await self.fetch("GET", f"api/states/{name}", headers=self._headers())
                unit = _WATTS_IN.get(str(dig(sensor, "attributes", "unit_of_measurement")))
                value = watts(sensor.get("state"))
                return value * unit if unit and value is not None else None
        return None

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.credential('token')}"}
