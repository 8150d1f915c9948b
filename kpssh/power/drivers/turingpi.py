"""The BMC of a Turing Pi 2. It switches the supply of each of the four slots."""

from collections.abc import Sequence

from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers.base import Batched, Outlet, OutletError, Reading, UnknownOutlet, UnknownState
from kpssh.power.drivers.replies import dig
from kpssh.power.drivers.web import WebDriver

_SLOTS = ("1", "2", "3", "4")


class TuringPi(Batched, WebDriver):
    scheme = "https"

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        # The BMC would report success for any other number.
        if (slot := text.removeprefix("node")) not in _SLOTS:
            raise UnknownOutlet(f"outlet {text!r} is not a slot from 1 to 4")
        return slot

    async def read_many(self, outlets: Sequence[Outlet]) -> dict[str, Reading | OutletError]:
        query = {"opt": "get", "type": "power"}
        reply = await self.fetch("GET", "api/bmc", params=query, headers=self.basic_auth("root"))
        states = {each.id: dig(reply, "response", 0, "result", 0, f"node{each.id}") for each in outlets}
        return {
            slot: Reading(state == "1")
            if state in ("0", "1")
            else UnknownState(f"the BMC shows slot {slot} as neither on nor off")
            for slot, state in states.items()
        }

    async def switch(self, outlet: Outlet, on: bool) -> None:
        query = {"opt": "set", "type": "power", f"node{outlet.id}": str(int(on))}
        await self.request("GET", "api/bmc", params=query, headers=self.basic_auth("root"))

    async def outlets(self) -> dict[str, str]:
        return {slot: f"node{slot}" for slot in _SLOTS}
