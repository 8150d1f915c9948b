"""Models of smart plugs that give their documented replies over real HTTP.

`python -m tests.support.plugs HOST PORT` serves a Shelly inside the lab, wired to that host.
"""

import base64
import hashlib
import secrets
import sys
from urllib.request import parse_http_list, parse_keqv_list

from aiohttp import web

PASSWORD = "pässword & more"


class Plug:
    """`script` holds replies to give first, whatever is asked."""

    def __init__(self, relays=1, password=PASSWORD):
        self.relays, self.password = [True] * relays, password
        self.script, self.urls, self.obeys = [], [], True

    def application(self):
        async def handle(request):
            self.urls.append(str(request.rel_url))
            reply = self.script.pop(0) if self.script else await self.answer(request)
            return reply if isinstance(reply, web.StreamResponse) else web.json_response(reply)

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handle)
        return app

    def turn(self, index, on):
        if self.obeys:
            self.relays[index] = on

    def has_basic_login(self, request):
        login = base64.b64encode(f"admin:{self.password}".encode()).decode()
        return request.headers.get("Authorization") == f"Basic {login}"


class ShellyGen1(Plug):
    async def answer(self, request):
        if request.path == "/shelly":
            return {"type": "SHPLG-S", "mac": "020000000001", "auth": True}
        if not self.has_basic_login(request):
            raise web.HTTPUnauthorized
        if request.path == "/status":
            return {"meters": [{"power": 4.5 * on} for on in self.relays]}
        if (index := int(request.path.removeprefix("/relay/"))) >= len(self.relays):
            raise web.HTTPNotFound
        if "turn" in request.query:
            self.turn(index, request.query["turn"] == "on")
        return {"ison": self.relays[index], "has_timer": False}


class ShellyGen2(Plug):
    realm = "shellyplusplugs-020000000001"

    def __init__(self, **options):
        super().__init__(**options)
        self.nonces = {}

    def is_logged_in(self, request):
        given = parse_keqv_list(
            parse_http_list(request.headers.get("Authorization", "").removeprefix("Digest "))
        )
        if given.get("nonce") not in self.nonces or int(given["nc"], 16) != self.nonces[given["nonce"]] + 1:
            return False
        self.nonces[given["nonce"]] += 1

        def sha(*parts):
            return hashlib.sha256(":".join(parts).encode()).hexdigest()

        login, asked = sha("admin", self.realm, self.password), sha(request.method, request.path)
        return given["response"] == sha(login, given["nonce"], given["nc"], given["cnonce"], "auth", asked)

    async def answer(self, request):
        if request.path == "/shelly":
            return {"id": self.realm, "mac": "020000000001", "gen": 2, "auth_en": True}
        if not self.is_logged_in(request):
            self.nonces[nonce := base64.b64encode(secrets.token_bytes(16)).decode()] = 0
            challenge = f'Digest qop="auth", realm="{self.realm}", nonce="{nonce}", algorithm=SHA-256'
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": challenge})
        call = await request.json()
        if (index := call["params"]["id"]) >= len(self.relays):
            return {"id": call["id"], "error": {"code": -105, "message": "Argument 'id', value not found!"}}
        was_on = self.relays[index]
        if call["method"] == "Switch.Set":
            self.turn(index, call["params"]["on"])
            return {"id": call["id"], "result": {"was_on": was_on}}
        return {"id": call["id"], "result": {"id": index, "output": was_on, "apower": 4.5 * was_on}}


class Tasmota(Plug):
    words, old = ("OFF", "ON"), False

    async def answer(self, request):
        if request.headers.get("Referer") != f"http://{request.url.host}/":  # as with SetOption128 0
            request.transport.close()
            return web.Response()
        arguments = {**request.query, **await request.post()}
        if arguments.get("password") != self.password and (self.old or not self.has_basic_login(request)):
            warning = {"WARNING": "Need user=<username>&password=<password>"}
            return web.json_response(warning, status=200 if self.old else 401)
        command, _, value = arguments["cmnd"].partition(" ")
        if command == "Status":
            power = [4.5 * on for on in self.relays]
            return {"StatusSNS": {"ENERGY": {"Total": 1.25, "Power": power if power[1:] else power[0]}}}
        if command.startswith("StateText"):
            return {command: self.words[int(command[-1]) - 1]}
        if (number := int(command.removeprefix("Power"))) > len(self.relays):
            return {"Command": "Unknown"}
        if value:
            self.turn(number - 1, value.lower() in ("1", "on"))
        return {f"POWER{number}" if self.relays[1:] else "POWER": self.words[self.relays[number - 1]]}


class OldTasmota(Tasmota):
    words, old = ("AUS", "AN"), True


class HomeAssistant(Plug):
    async def answer(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.password}":
            raise web.HTTPUnauthorized
        entities = [f"switch.rack_{index}" for index in range(len(self.relays))]
        if request.path.startswith("/api/services/switch/turn_") and request.method == "POST":
            if (entity := (await request.json())["entity_id"]) in entities:
                self.turn(entities.index(entity), request.path.endswith("_on"))
            return []
        states = {}
        for entity, on in zip(entities, self.relays, strict=True):
            sensor = f"{entity.replace('switch', 'sensor')}_power"
            states[entity] = {"entity_id": entity, "state": "on" if on else "off"}
            unit = {"unit_of_measurement": "kW"}
            states[sensor] = {"entity_id": sensor, "state": str(0.0045 * on), "attributes": unit}
        if request.path == "/api/states":
            return list(states.values())
        if (entity := request.path.removeprefix("/api/states/")) not in states:
            raise web.HTTPNotFound
        return states[entity]


if __name__ == "__main__":
    from kpssh.lab import Lab
    from kpssh.lab.site import default_directory
    from kpssh.lab.switch import Switch

    class Wired(ShellyGen2):
        def turn(self, index, on):
            super().turn(index, on)
            Switch(Lab(default_directory())).press(sys.argv[1], on)

    web.run_app(Wired().application(), host="127.0.0.1", port=int(sys.argv[2]))
