"""Gets, sets and walks on one SNMP agent. pysnmp is large, so it is imported only when one is made."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from kpssh.api.power import SnmpSettings
from kpssh.power.drivers.base import (
    AccessDenied,
    DeviceError,
    DeviceUnreachable,
    Driver,
    GarbledReply,
    Misconfigured,
    NotDelivered,
    UnknownOutlet,
    host_and_port,
)

_AUTH = {
    "MD5": "USM_AUTH_HMAC96_MD5",
    "SHA": "USM_AUTH_HMAC96_SHA",
    "SHA-224": "USM_AUTH_HMAC128_SHA224",
    "SHA-256": "USM_AUTH_HMAC192_SHA256",
    "SHA-384": "USM_AUTH_HMAC256_SHA384",
    "SHA-512": "USM_AUTH_HMAC384_SHA512",
}
_PRIVACY = {
    "DES": "USM_PRIV_CBC56_DES",
    "AES": "USM_PRIV_CFB128_AES",
    "AES-192": "USM_PRIV_CFB192_AES_BLUMENTHAL",
    "AES-256": "USM_PRIV_CFB256_AES_BLUMENTHAL",
    "AES-192-C": "USM_PRIV_CFB192_AES",
    "AES-256-C": "USM_PRIV_CFB256_AES",
}
_REFUSALS = {
    "WrongDigest": "authPassword and snmp.authProtocol",
    "AuthenticationFailure": "authPassword and snmp.authProtocol",
    "UnknownUserName": "username",
    "DecryptionError": "privPassword and snmp.privProtocol",
    "UnsupportedSecurityLevel": "whether this user has a privPassword",
}
_SHORTEST_KEY = 8
_ROWS_A_REQUEST, MOST_ROWS = 20, 5000


class Unreadable(Exception):
    """The device answers, but a table cannot be read whole. The message is a clause."""


class Agent:
    """Each device has its own engine: a shared one would use the last key for every user of the same name."""

    def __init__(self, driver: Driver) -> None:
        from pysnmp.hlapi.v3arch import asyncio as api

        self._api = api
        self._settings = driver.spec.snmp or SnmpSettings()
        self._host, self._port = host_and_port(driver.spec.address, 161)
        self._timeout = driver.timeout
        self._login = self._user(driver) if self._settings.version == "v3" else self._community(driver)
        self._engine = api.SnmpEngine()
        self._engine.get_mib_builder().load_modules()  # or the first request reads them on the event loop

    def _community(self, driver: Driver) -> Any:
        model = 0 if self._settings.version == "v1" else 1
        return self._api.CommunityData("kpssh", driver.credential("community").encode(), mpModel=model)

    def _user(self, driver: Driver) -> Any:
        user, auth = driver.credential("username").encode(), driver.credential("authPassword").encode()
        privacy = driver.secret.get("privPassword", "").encode() or None
        if min(len(auth), len(privacy or auth)) < _SHORTEST_KEY:
            raise Misconfigured("SNMPv3 needs an authPassword and a privPassword of 8 characters or more")
        protocols = {"authProtocol": getattr(self._api, _AUTH[self._settings.auth_protocol])}
        if privacy:
            protocols["privProtocol"] = getattr(self._api, _PRIVACY[self._settings.priv_protocol])
        return self._api.UsmUserData(user, auth, privacy, **protocols)

    async def close(self) -> None:
        from pysnmp.carrier.error import CarrierError

        # pysnmp handles a reply one turn of the loop after it reads it, and raises if it is closed by then.
        if dispatcher := self._engine.transport_dispatcher:
            for kind in (self._api.UdpTransportTarget, self._api.Udp6TransportTarget):
                with suppress(CarrierError):
                    dispatcher.get_transport(kind.TRANSPORT_DOMAIN).close_transport()
            await asyncio.sleep(0)
        self._engine.close_dispatcher()

    async def get_many(self, oids: Sequence[str]) -> list[int | UnknownOutlet]:
        """One request. Under v1, one missing object fails it whole."""
        from pyasn1.type.univ import Integer, Null

        status, bindings = await self._ask(self._api.get_cmd, *map(self._binding, oids))
        # v1 reports a missing object as an error, v2c as a kind of null.
        if status == "noSuchName":
            raise _missing(oids[0])
        if status != "noError":
            raise _refusal(status, oids[0])
        if [str(name) for name, _ in bindings] != [oid.lstrip(".") for oid in oids] or not all(
            isinstance(value, Integer | Null) for _, value in bindings
        ):
            raise GarbledReply(f"the device gave no integer for {oids[0]}; check snmp.preset")
        return [_missing(str(name)) if isinstance(value, Null) else int(value) for name, value in bindings]

    async def walk(self, oid: str, between: Callable[[], Awaitable[None]]) -> dict[str, int | str]:
        """A whole column, by the index of each row. `between` is awaited after each request."""
        from pyasn1.type.univ import Integer, Null

        column = last = tuple(map(int, oid.split(".")))
        rows: dict[str, int | str] = {}
        while len(rows) <= MOST_ROWS:
            start = self._binding(".".join(map(str, last)))
            if self._settings.version == "v1":
                status, bindings = await self._ask(self._api.next_cmd, start)
            else:
                status, bindings = await self._ask(self._api.bulk_cmd, 0, _ROWS_A_REQUEST, start)
            await between()
            if status == "noSuchName":  # how v1 says that nothing follows
                return rows
            if status != "noError" or not bindings:
                raise Unreadable(f"the switch answered {status} and no rows for {oid}")
            for name, value in bindings:
                if isinstance(value, Null) or tuple(name)[: len(column)] > column:
                    return rows
                if tuple(name) <= last:
                    raise Unreadable(f"the switch lists {oid} out of order")
                last = tuple(name)
                index = ".".join(map(str, last[len(column) :]))
                rows[index] = int(value) if isinstance(value, Integer) else value.prettyPrint()
        raise Unreadable(f"the switch has more than {MOST_ROWS} rows in {oid}")

    async def set(self, oid: str, value: int) -> None:
        status, _ = await self._ask(self._api.set_cmd, self._binding(oid, self._api.Integer32(value)))
        if status != "noError":
            raise _refusal(status, oid)

    def _binding(self, oid: str, *value: Any) -> Any:
        return self._api.ObjectType(self._api.ObjectIdentity(oid.lstrip(".")), *value)

    async def _ask(self, command: Any, *request: Any) -> tuple[str, Any]:
        arguments = (self._engine, self._login, await self._target(), self._api.ContextData(), *request)
        fault, status, _, bindings = await command(*arguments, lookupMib=False)
        if suspect := _REFUSALS.get(type(fault).__name__):
            raise AccessDenied(f"{self._host} refused the SNMPv3 login; check {suspect}")
        if fault:
            secret = "privPassword" if self._settings.version == "v3" else "community"
            raise DeviceUnreachable(
                f"{self._host} gives no SNMP answer ({type(fault).__name__}); check address, snmp.version "
                f"and the Secret, because a wrong {secret} looks the same"
            )
        return status.prettyPrint() if status else "noError", bindings

    async def _target(self) -> Any:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(self._host, None, type=socket.SOCK_DGRAM)
        except OSError as error:
            raise NotDelivered(f"cannot resolve {self._host} ({error.strerror})") from None
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        kind = self._api.UdpTransportTarget if family == socket.AF_INET else self._api.Udp6TransportTarget
        # Time out before the caller does, so that the error can name the likely causes.
        return await kind.create((address[0], self._port), timeout=self._timeout / 2, retries=0)


def _missing(oid: str) -> UnknownOutlet:
    return UnknownOutlet(f"the device has no {oid}; check the outlet and snmp.preset")


def _refusal(status: str, oid: str) -> DeviceError:
    if status in ("noAccess", "authorizationError", "noSuchName", "notWritable", "readOnly"):
        return AccessDenied(f"the device answered {status} for {oid}; give the login write access to it")
    return GarbledReply(f"the device answered {status} for {oid}; check snmp.preset")
