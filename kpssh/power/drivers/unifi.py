"""PoE ports of a UniFi switch, or the outlets of a UniFi PDU, through their Network application."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from kpssh.api.base import Json
from kpssh.api.power import PowerDeviceSpec
from kpssh.api.values.clock import monotonic
from kpssh.power.drivers import forwarding
from kpssh.power.drivers.address import mac_bytes
from kpssh.power.drivers.base import (
    AccessDenied,
    Batched,
    DeviceUnreachable,
    GarbledReply,
    LoginRefused,
    Misconfigured,
    NotDelivered,
    Outlet,
    OutletError,
    Reading,
    UnknownOutlet,
    each_reading,
    numbered,
)
from kpssh.power.drivers.replies import dig, parsed, rows, truth, watts
from kpssh.power.drivers.web import Reply, WebDriver
from kpssh.power.outlets import Evidence
from kpssh.ssh.model import Facts

_CONNECTED, _PROVISIONING = 1, 5
_ONLY_PASSES_THROUGH = 8
_SECOND_FACTOR = 499
# The key of the overrides, then those of an entry: its number, its power, and what a new one must copy.
_POE_KEYS = ("port_overrides", "port_idx", "poe_mode", "portconf_id")
_OUTLET_KEYS = ("outlet_overrides", "index", "relay_state", "name")
_LAG = 75.0  # how long the controller may take to show a write
# A write replaces the settings of every port, so it must repeat the recent ones that a read may not show yet.
# This holds a lock and each port's last write. Its key is the MAC, as two PowerDevices may name one switch.
_WRITES: defaultdict[str, tuple[asyncio.Lock, dict[str, tuple[object, float]]]] = defaultdict(
    lambda: (asyncio.Lock(), {})
)


def _mac(spec: PowerDeviceSpec) -> str:
    if not (mac := mac_bytes(spec.options.get("device", ""))):
        raise Misconfigured("driver unifi needs the option device, with the MAC address of the switch or PDU")
    return mac.hex(":")


def _ports(device: Json) -> dict[str, Json]:
    """Its PoE ports, or else its outlets."""
    ports = {
        str(each.get("port_idx")): each for each in rows(device.get("port_table", [])) if each.get("port_poe")
    }
    return ports or {str(each.get("index")): each for each in rows(device.get("outlet_table", []))}


def _port(device: Json, number: str) -> Json:
    if (port := _ports(device).get(number)) is None:
        raise UnknownOutlet(
            f"the device has no PoE port or outlet {number}; `kpssh device outlets` lists them"
        )
    return port


def _has(device: Json, port: Json, value: object) -> bool:
    table, index, field, _ = _POE_KEYS if "port_idx" in port else _OUTLET_KEYS
    entries = [each for each in rows(device.get(table, [])) if each.get(index) == port[index]]
    return all(each.get(field, value) == value for each in (port, *entries))


def _overrides(device: Json, changes: Mapping[str, object]) -> Json:
    """The device's whole list of overrides, with only the power of these ports changed."""
    ports = _ports(device)
    is_poe = any("port_idx" in port for port in ports.values())
    table, index, field, kept = _POE_KEYS if is_poe else _OUTLET_KEYS
    overrides = rows(device.get(table, []))
    for number, value in changes.items():
        port = _port(device, number)
        entry = next((each for each in overrides if each.get(index) == port[index]), None)
        if entry:
            entry[field] = value
        else:
            overrides.append({key: port[key] for key in (index, kept) if key in port} | {field: value})
    return {table: overrides}


class UniFi(Batched, WebDriver):
    scheme, least_timeout, least_settle_timeout, longest_reply = "https", 15.0, _LAG, 16 * 2**20
    _prefix: str | None = None  # of the API's paths, once logged in
    _csrf = ""

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        return numbered(text, 1)

    @classmethod
    def endpoint(cls, spec: PowerDeviceSpec) -> str:
        """The MAC address names the switch, however its controller is reached."""
        cls.url(spec)
        if not re.fullmatch(r"[\w-]+", spec.options.get("site", "default")):
            raise Misconfigured(
                "the option site is the word after /network/ or /site/ in the controller's URL"
            )
        return _mac(spec)

    async def read_many(self, outlets: Sequence[Outlet]) -> dict[str, Reading | OutletError]:
        device = await self._device()

        def read(number: str) -> Reading:
            if "port_idx" not in (port := _port(device, number)):
                return Reading(truth(port, "relay_state"), watts(port.get("outlet_power")))
            self._on_mode(port)
            # The mode can say off while power still flows.
            draw = watts(port.get("poe_power"))
            return Reading(port["poe_mode"] != "off" or bool(draw), draw)

        return each_reading(outlets, read)

    async def switch(self, outlet: Outlet, on: bool) -> None:
        lock, recent = _WRITES[_mac(self.spec)]
        async with lock:
            device = await self._device()
            is_poe = "port_idx" in (port := _port(device, outlet.id))
            mode = self._on_mode(port) if is_poe else True
            value = mode if on else "off" if is_poe else False
            changes = {number: old for number, (old, at) in recent.items() if monotonic() - at < _LAG}
            before = dict(recent)
            # A port that has the value already gets no override, as any change can restart a small switch.
            if outlet.id in changes or not _has(device, port, value):
                changes[outlet.id], recent[outlet.id] = value, (value, monotonic())
            overrides = _overrides(device, changes)
            try:
                await self._api("PUT", f"rest/device/{device['_id']}", overrides)
            except (AccessDenied, NotDelivered, GarbledReply):
                recent.clear()
                recent.update(before)
                raise

    async def outlets(self) -> dict[str, str]:
        return {number: str(port.get("name", "")) for number, port in _ports(await self._device()).items()}

    async def identify(self, outlet: Outlet, facts: Facts) -> Evidence:
        return forwarding.identify(await self._tables(), outlet.id, facts)

    async def locate(self, facts: Facts) -> str | Evidence:
        return forwarding.locate(await self._tables(), facts)

    def _on_mode(self, port: Json) -> str:
        usual = "passthrough" if port.get("poe_caps") == _ONLY_PASSES_THROUGH else "auto"
        others = [each for each in ("auto", "passthrough", "pasv24") if each != usual]
        return self.on_mode(str(port["port_idx"]), port.get("poe_mode"), usual, others)

    async def _tables(self) -> forwarding.Tables:
        delivers = {
            number: bool(watts(port.get("poe_power")))
            for number, port in _ports(await self._device()).items()
            if "port_idx" in port and not (port.get("is_uplink") or port.get("aggregated_by"))
        }
        entries = [
            (str(each.get("mac")), str(each.get("sw_port")), True)
            for each in await self._api("GET", "stat/sta")
            if each.get("is_wired") and each.get("sw_mac") == _mac(self.spec)
        ]
        # The list of clients lags, so a host that is missing from it refutes nothing.
        return forwarding.by_port_name(entries, delivers, all_vlans=False)

    async def _device(self) -> Json:
        mac = _mac(self.spec)
        device = next(
            (each for each in await self._api("GET", f"stat/device/{mac}") if each.get("mac") == mac), None
        )
        if device is None or not re.fullmatch(r"\w+", str(device.get("_id", ""))):
            raise Misconfigured(f"the controller knows no device {mac}; check the options device and site")
        if device.get("state") not in (_CONNECTED, _PROVISIONING):
            raise DeviceUnreachable(
                f"the controller has lost device {mac}, so it cannot say what its ports do"
            )
        return device

    async def _api(self, method: str, path: str, body: Json | None = None) -> list[Json]:
        async def send() -> Reply:
            url = f"{self._prefix}api/s/{self.spec.options.get('site', 'default')}/{path}"
            reply = await self.exchange(method, url, json=body, headers={"X-CSRF-Token": self._csrf})
            self._csrf = reply.headers.get("X-Updated-CSRF-Token", self._csrf)
            return reply

        if self._prefix is None or (reply := await send()).status == 401:
            await self._log_in()
            reply = await send()
        if dig(parsed(reply.body), "meta", "msg") in ("api.err.UnknownDevice", "api.err.NoSiteContext"):
            raise Misconfigured(
                "the controller knows no such device or site; check the options device and site"
            )
        if dig(answer := parsed(self.body_of(reply)), "meta", "rc") != "ok":
            raise GarbledReply("the controller did not answer as UniFi does; check address and driver")
        return rows(dig(answer, "data"))

    async def _log_in(self) -> None:
        login = {"username": self.credential("username"), "password": self.credential("password")}
        # A console serves a page here. The application that runs by itself redirects.
        self._prefix, front = None, await self.exchange("GET", "")
        if front.status >= 500:
            self.body_of(front)
        is_console = front.status == 200
        reply = await self.exchange("POST", "api/auth/login" if is_console else "api/login", json=login)
        if reply.status in (400, 401, 403, 429, _SECOND_FACTOR):
            fix = "check the password, and that the account is local and has no second factor"
            raise LoginRefused(f"the controller refused the login (HTTP {reply.status}); {fix}")
        self.body_of(reply)
        self._prefix, self._csrf = (
            "proxy/network/" if is_console else "",
            reply.headers.get("X-CSRF-Token", ""),
        )
