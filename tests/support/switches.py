"""Models of UniFi, MikroTik, Turing Pi and Redfish devices, which give their documented replies over HTTP."""

import asyncio
import base64
import copy
import secrets

from aiohttp import web

from tests.support.plugs import Plug

SWITCH, HOST = "f0:9f:c2:00:00:01", "02:00:00:00:00:07"


class Device(Plug):
    """The host is on the first outlet."""

    bad_logins = 0

    def require_login(self, request):
        login = base64.b64encode(f"admin:{self.password}".encode()).decode()
        if request.headers.get("Authorization") != f"Basic {login}":
            self.bad_logins += 1
            raise web.HTTPUnauthorized


class TuringPi(Device):
    async def answer(self, request):
        self.require_login(request)
        slots = [f"node{index + 1}" for index in range(len(self.relays))]
        for index, slot in enumerate(slots if request.query["opt"] == "set" else ()):
            if slot in request.query:
                self.turn(index, request.query[slot] == "1")
        states = {slot: str(int(on)) for slot, on in zip(slots, self.relays, strict=True)}
        return {"response": [{"result": "ok" if request.query["opt"] == "set" else [states]}]}


class MikroTik(Device):
    mode = "auto-on"

    def _port(self, index):
        mode = self.mode if self.relays[index] else "off"
        return {".id": f"*{index + 10:X}", "name": f"ether{index + 1}", "poe-out": mode, "comment": "rack"}

    async def answer(self, request):
        self.require_login(request)
        ports = [self._port(index) for index in range(len(self.relays))]
        ids, path = [each[".id"] for each in ports], request.path.removeprefix("/rest/interface/")
        if path == "ethernet/poe/set":
            change = await request.json()
            self.turn(ids.index(change[".id"]), change["poe-out"] != "off")
            self.mode = self.mode if change["poe-out"] == "off" else change["poe-out"]
            ports = []
        elif path == "ethernet/poe/monitor":
            live = {"poe-out-status": "powered-on", "poe-out-power": "4.5"}
            asked = [ids.index(each) for each in (await request.json())["numbers"].split(",")]
            ports = [
                ports[at] | (live if self.relays[at] else {"poe-out-status": "disabled"}) for at in asked
            ]
        elif path == "bridge/host":
            entry = {"on-interface": "ether1", "dynamic": "true", "local": "false"}
            own = {"mac-address": SWITCH.upper(), "local": "true"}
            ports = [entry | {"mac-address": HOST.upper()}, entry | own]
        return ports


class UniFi(Device):
    """A console. Its list of devices shows a write only after `lag` reads."""

    prefix, login, refusal = "/proxy/network", "/api/auth/login", 403
    table, index, field = "port_overrides", "port_idx", "poe_mode"
    mode, state, lag = "auto", 1, 0

    def __init__(self, **options):
        super().__init__(**options)
        self.sessions, self.overrides, self._stale = {}, [], []

    def ports(self):
        return [
            {
                "port_idx": at + 1,
                "name": f"Port {at + 1}",
                "port_poe": True,
                "poe_caps": 7,
                "portconf_id": "all",
            }
            | {"poe_mode": self.mode if on else "off", "poe_power": "4.50" if on else "0.00"}
            for at, on in enumerate(self.relays)
        ]

    def device(self):
        return {"port_table": [*self.ports(), {"port_idx": 9, "port_poe": False, "is_uplink": True}]}

    async def _log_in(self, request):
        if await request.json() != {"username": "admin", "password": self.password}:
            self.bad_logins += 1
            return web.json_response({}, status=self.refusal)
        token = secrets.token_hex(8)
        self.sessions[token] = secrets.token_hex(8)
        cookie = f"TOKEN={token}; path=/; samesite=none; httponly; Partitioned"
        return web.json_response({}, headers={"Set-Cookie": cookie, "X-CSRF-Token": self.sessions[token]})

    async def answer(self, request):
        if request.path == "/":
            return web.Response(status=200 if self.prefix else 302)
        if request.path == self.login:
            return await self._log_in(request)
        if (csrf := self.sessions.get(request.cookies.get("TOKEN"))) is None:
            raise web.HTTPUnauthorized
        path, data = request.path.removeprefix(f"{self.prefix}/api/s/default/"), []
        await asyncio.sleep(0.01)
        if path == f"stat/device/{SWITCH}":
            overrides = self._stale.pop() if self._stale else self.overrides
            data = [
                {"_id": "abc", "mac": SWITCH, "state": self.state, self.table: overrides, **self.device()}
            ]
        elif path == "stat/sta":
            data = [{"mac": HOST, "is_wired": True, "sw_mac": SWITCH, "sw_port": 1}]
        elif (path, request.headers.get("X-CSRF-Token")) == ("rest/device/abc", csrf):
            self._stale, self.overrides = (
                [copy.deepcopy(self.overrides)] * self.lag,
                (await request.json())[self.table],
            )
            wishes = {each[self.index]: each.get(self.field) for each in self.overrides}
            for at in range(len(self.relays)):
                self.turn(at, wishes.get(at + 1) not in ("off", False))
        else:
            return web.json_response({"meta": {"rc": "error", "msg": "api.err.UnknownDevice"}}, status=400)
        return {"meta": {"rc": "ok"}, "data": data}


class UniFiPdu(UniFi):
    """Behind the application that runs by itself."""

    prefix, login, refusal = "", "/api/login", 400
    table, index, field = "outlet_overrides", "index", "relay_state"

    def device(self):
        outlets = [
            {"index": at + 1, "name": f"Outlet {at + 1}", "relay_state": on, "outlet_power": str(4.5 * on)}
            for at, on in enumerate(self.relays)
        ]
        return {"port_table": [{"port_idx": 1}], "outlet_table": outlets}


class Redfish(Device):
    """It refuses a command that would change nothing, as several vendors' do."""

    async def answer(self, request):
        self.require_login(request)
        kind, name, *rest = [*request.path.removeprefix("/redfish/v1/").split("/"), None]
        if name is None:
            return {
                "Members": [{"@odata.id": f"/redfish/v1/Systems/Node.{at}"} for at in range(len(self.relays))]
            }
        at, chassis = int(name.removeprefix("Node.")), f"/redfish/v1/Chassis/{name}"
        if kind == "Chassis":
            draw = {"PowerControl": [{"PowerConsumedWatts": 4.5 * self.relays[at]}]}
            return draw if rest[0] else {"Power": {"@odata.id": f"{chassis}/Power"}}
        if request.method == "POST":
            if (on := {"On": True, "ForceOff": False}[(await request.json())["ResetType"]]) == self.relays[
                at
            ]:
                raise web.HTTPConflict
            self.turn(at, on)
            return web.Response(status=204)
        return {
            "PowerState": "On" if self.relays[at] else "Off",
            "UUID": f"00112233-4455-6677-8899-aabbccddee0{at}",
            "SerialNumber": f"serial-{at}",
            "Links": {"Chassis": [{"@odata.id": chassis}]},
            "Actions": {"#ComputerSystem.Reset": {"target": f"{request.path}/Actions/ComputerSystem.Reset"}},
        }
