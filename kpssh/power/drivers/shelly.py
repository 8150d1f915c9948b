"""Shelly relays and plugs. The device says which generation it is. Channels count from 0."""

from contextlib import suppress

from aiohttp import DigestAuthMiddleware

from kpssh.api.base import Json
from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers.base import DeviceError, GarbledReply, Outlet, Reading, UnknownOutlet, numbered
from kpssh.power.drivers.replies import dig, truth, watts
from kpssh.power.drivers.web import WebDriver

_NO_SUCH_COMPONENT = (-105, 404)


class Shelly(WebDriver):
    _rpc: bool | None = None
    _digest: tuple[DigestAuthMiddleware, ...] = ()

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        return numbered(text, 0)

    async def read(self, outlet: Outlet) -> Reading:
        if await self._has_rpc():
            status = await self._call("Switch.GetStatus", outlet)
            trouble = "the relay reports an error, such as overpower" if status.get("errors") else ""
            return Reading(truth(status, "output"), watts(status.get("apower")), trouble)
        on = truth(await self.fetch("GET", f"relay/{outlet.id}", headers=self.basic_auth()), "ison")
        with suppress(DeviceError):
            status = await self.fetch("GET", "status", headers=self.basic_auth())
            return Reading(on, watts(dig(status, "meters", int(outlet.id), "power")))
        return Reading(on)

    async def switch(self, outlet: Outlet, on: bool) -> None:
        if await self._has_rpc():
            await self._call("Switch.Set", outlet, on=on)
        else:
            turn = {"turn": "on" if on else "off"}
            await self.request("GET", f"relay/{outlet.id}", params=turn, headers=self.basic_auth())

    async def outlets(self) -> dict[str, str]:
        return await self.count_outlets(0)

    async def _has_rpc(self) -> bool:
        if self._rpc is None:
            about = await self.fetch("GET", "shelly")
            if "mac" not in about:
                raise GarbledReply("the device is not a Shelly; check address and driver")
            self._rpc = "gen" in about
            if password := self.secret.get("password"):
                # Kept, because the device has room for few nonces and answers 429 when they run out.
                self._digest = (DigestAuthMiddleware("admin", password),)
        return self._rpc

    async def _call(self, method: str, outlet: Outlet, **params: bool) -> Json:
        call = {"id": 1, "method": method, "params": {"id": int(outlet.id), **params}}
        reply = await self.fetch("POST", "rpc", json=call, middlewares=self._digest)
        if isinstance(result := reply.get("result"), dict):
            return result
        if dig(reply, "error", "code") in _NO_SUCH_COMPONENT:
            raise UnknownOutlet(f"the Shelly has no switch {outlet.id}; its channels count from 0")
        raise GarbledReply(f"the Shelly refused {method}; check the relay in its own app")
