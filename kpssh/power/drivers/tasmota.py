"""Tasmota plugs and relays. Relays count from 1: outlet 0 is refused, as `Power0` switches them all."""

from contextlib import suppress

from kpssh.api.base import Json
from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers.base import (
    AccessDenied,
    DeviceError,
    LoginRefused,
    Outlet,
    Reading,
    UnknownOutlet,
    UnknownState,
    numbered,
)
from kpssh.power.drivers.replies import dig, watts
from kpssh.power.drivers.web import WebDriver


class Tasmota(WebDriver):
    _login_in_form = False

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        return numbered(text, 1)

    async def read(self, outlet: Outlet) -> Reading:
        on = await self._meaning(await self._power(outlet))
        with suppress(DeviceError):
            power = dig(await self._command("Status 10"), "StatusSNS", "ENERGY", "Power")
            # One meter for several relays is counted once, on the first.
            return Reading(on, watts(dig(power if isinstance(power, list) else [power], int(outlet.id) - 1)))
        return Reading(on)

    async def switch(self, outlet: Outlet, on: bool) -> None:
        await self._power(outlet, f" {int(on)}")

    async def outlets(self) -> dict[str, str]:
        return await self.count_outlets(1)

    async def _power(self, outlet: Outlet, argument: str = "") -> object:
        reply = await self._command(f"Power{outlet.id}{argument}")
        # A device with one relay leaves the number out.
        word = reply.get(f"POWER{outlet.id}", reply.get("POWER") if outlet.id == "1" else None)
        if word is None:
            raise UnknownOutlet(f"the Tasmota device has no relay {outlet.id}; its relays count from 1")
        return word

    async def _meaning(self, word: object) -> bool:
        if word in ("ON", "OFF"):
            return word == "ON"
        off, on = [(await self._command(key)).get(key) for key in ("StateText1", "StateText2")]
        if word not in (off, on) or off == on:
            raise UnknownState("the Tasmota relay is neither on nor off; check its StateText")
        return bool(word == on)

    async def _command(self, command: str) -> Json:
        try:
            return await self._send(command)
        except AccessDenied:
            if not self.secret.get("password"):
                raise
            self._login_in_form = not self._login_in_form
            return await self._send(command)

    async def _send(self, command: str) -> Json:
        # With SetOption128 at 0, Tasmota answers only requests that come from its own pages.
        headers = {"Referer": f"http://{self.url(self.spec).host}/"}
        if self._login_in_form:
            # Older firmware takes the login only as arguments. In a form they stay out of access logs.
            login = {"user": self.secret.get("username", "admin"), "password": self.secret["password"]}
            reply = await self.fetch("POST", "cm", data={"cmnd": command, **login}, headers=headers)
        else:
            reply = await self.fetch(
                "GET", "cm", params={"cmnd": command}, headers=headers | self.basic_auth()
            )
        if "WARNING" in reply:
            raise LoginRefused("the Tasmota device wants another login; check password in the Secret")
        return reply
