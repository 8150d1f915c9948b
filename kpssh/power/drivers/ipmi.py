"""A BMC that speaks IPMI over the network. It has one outlet, 1."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from pyghmi.exceptions import IpmiException
from pyghmi.ipmi.command import Command

from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers import bmc
from kpssh.power.drivers.base import (
    AccessDenied,
    DeviceError,
    DeviceUnreachable,
    Driver,
    GarbledReply,
    LoginRefused,
    NotDelivered,
    Outlet,
    Reading,
    UnknownOutlet,
    host_and_port,
    socket_address,
)
from kpssh.power.outlets import Evidence
from kpssh.ssh.model import Facts

T = TypeVar("T")
_PORT = 623
# Each is a network function and a command.
_STATUS, _CONTROL, _GUID, _POWER_READING = (0, 1), (0, 2), (6, 0x37), (0x2C, 2)
_DCMI_STATISTICS, _MEASURING = (0xDC, 1, 0, 0), 0x40
_NO_PRIVILEGE, _TIMEOUTS = 0xD4, (0xC3, 0xFFFF)
_REFUSALS = ("password", "unauthorized", "user", "privilege")


def _ask(session: Command, request: tuple[int, int], *data: int) -> bytes:
    try:
        reply = session.raw_command(*request, data=data)
    except IpmiException:
        raise DeviceUnreachable("the BMC ended the session") from None
    if (code := reply.get("code")) in _TIMEOUTS:
        raise DeviceUnreachable("the BMC does not answer in time")
    if code == _NO_PRIVILEGE:
        raise AccessDenied("the BMC's user may not do that; make it an operator")
    if code or "error" in reply:
        raise GarbledReply("the BMC refused the request")
    return bytes(reply["data"])


def _reading(session: Command) -> Reading:
    if len(status := _ask(session, _STATUS)) < 3:
        raise GarbledReply("the BMC's chassis status is too short")
    with suppress(DeviceError):
        power = _ask(session, _POWER_READING, *_DCMI_STATISTICS)
        if len(power) >= 18 and power[17] & _MEASURING:
            return Reading(bool(status[0] & 1), float(int.from_bytes(power[1:3], "little")))
    return Reading(bool(status[0] & 1))


class Ipmi(Driver):
    reports_machine, least_timeout, least_settle_timeout = True, 15.0, 30.0

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        if text != "1":
            raise UnknownOutlet(f"outlet {text!r} is not 1, which is the only outlet of a BMC")
        return text

    @classmethod
    def endpoint(cls, spec: PowerDeviceSpec) -> str:
        return socket_address(spec.address, _PORT)

    async def open(self) -> None:
        # The library blocks. With a thread of its own, a dead BMC holds up no other device.
        self._thread = ThreadPoolExecutor(1)

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def read(self, outlet: Outlet) -> Reading:
        return await self._in_session(_reading)

    async def switch(self, outlet: Outlet, on: bool) -> None:
        await self._in_session(lambda session: _ask(session, _CONTROL, int(on)))

    async def outlets(self) -> dict[str, str]:
        return {"1": ""}

    async def identify(self, outlet: Outlet, facts: Facts) -> Evidence:
        guid = b""
        with suppress(GarbledReply):
            guid = await self._in_session(lambda session: _ask(session, _GUID))
        return bmc.identify(facts.identity, guid.hex())

    async def locate(self, facts: Facts) -> str:
        return "1"

    def _log_in(self) -> Command:
        host, port = host_and_port(self.spec.address, _PORT)
        # Pass bytes: with str credentials, pyghmi keeps an ended session and hands it out again.
        user, password = (self.credential(key).encode() for key in ("username", "password"))
        try:
            return Command(host, user, password, port, keepalive=False)
        except (IpmiException, OSError) as error:
            if isinstance(error, IpmiException) and any(word in str(error).lower() for word in _REFUSALS):
                raise LoginRefused("the BMC refused the login; check the credentials in the Secret") from None
            raise NotDelivered(
                f"{host} opens no IPMI session; check its address, and that IPMI over LAN is on"
            ) from None

    async def _in_session(self, work: Callable[[Command], T]) -> T:
        """Awaits the login separately, so that a login which has timed out sends no command later."""
        loop = asyncio.get_running_loop()
        session = await loop.run_in_executor(self._thread, self._log_in)

        def work_and_log_out() -> T:
            try:
                return work(session)
            finally:
                with suppress(IpmiException):
                    session.ipmi_session.logout()

        return await loop.run_in_executor(self._thread, work_and_log_out)
