"""The inward webhook API. It only writes requests and watches them, so any replica can serve it."""

import asyncio
import hmac
import logging
from importlib import resources

import yaml
from aiohttp import web
from aiohttp.typedefs import Handler

from kpssh.api.base import Json
from kpssh.api.errors import KpsshError
from kpssh.api.holds import FORCE_SLEEP, SLEEP
from kpssh.api.host import SSHHost
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import seconds
from kpssh.fleet.runtime.manager import Manager
from kpssh.power import hook, requests
from kpssh.power.progress import Progress, follow
from kpssh.power.webapi.limits import Bucket

log = logging.getLogger(__name__)

# Each action, with the flag that it takes beside `wait`.
ACTIONS = {"wake": None, "sleep": "force", "cycle": None, "auto": None, "park": "halt", "unpark": None}
LONGEST_BODY = 4096
LONGEST_WAIT = 1800
USUAL_WAIT = 600
MOST_WAITING = 256
_STATUS = {"done": 200, "failed": 409, "pending": 504}


def description() -> Json:
    return dict(yaml.safe_load((resources.files(__package__) / "openapi.yaml").read_text()))


def summary(host: SSHHost) -> Json:
    power, claim = host.status.power, host.status.claim_ref
    parks, asked = host.holds.parks, host.holds.request
    return {
        "name": host.name,
        "state": host.state,
        "claim": claim and claim.name,
        "parkedBy": parks[0].mark if parks else None,
        "request": asked and asked.request,
        "policy": host.spec.power and host.spec.power.policy,
        "power": power and {"state": power.state, "reason": power.reason, "message": power.message},
    }


def _error(status: int, message: str) -> web.Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    return web.json_response({"error": message}, status=status, headers=headers)


def _seconds(name: str, text: str) -> float:
    try:
        wait = USUAL_WAIT if text in ("", "true") else float(text) if text.isdecimal() else seconds(text)
    except ValueError:
        wait = -1
    if not 0 <= wait <= LONGEST_WAIT:
        raise web.HTTPBadRequest(reason=f"{name} takes a duration of 30m at most, such as 90s")
    return wait


def _options(request: web.Request, flag: str | None) -> tuple[float, bool, float]:
    """The wait, the flag, and the grace after a halt."""
    query = request.query
    known = ["wait", *([flag] if flag else []), *(["grace"] if flag == "halt" else [])]
    if query.keys() - known:
        raise web.HTTPBadRequest(reason=f"this action takes only {', '.join(known)}")
    if (given := query.get(flag or "", "false")) not in ("true", "false"):
        raise web.HTTPBadRequest(reason=f"{flag} takes true or false")
    wait = _seconds("wait", query.get("wait", "0"))
    if flag == "halt" and given == "true" and not wait:
        raise web.HTTPBadRequest(reason="halt needs wait, because only the reply says that power may be cut")
    return wait, given == "true", _seconds("grace", query.get("grace", "30s"))


class WebApi:
    def __init__(self, manager: Manager, token: bytes) -> None:
        self._manager, self._token = manager, token
        # Separate buckets, so that unauthenticated callers cannot starve a UPS whose battery is running
        # out.
        self._friends, self._strangers = Bucket(20, 200), Bucket(1, 10)
        self._waiting = asyncio.Semaphore(MOST_WAITING)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=LONGEST_BODY)
        app.router.add_get("/openapi.json", self._describe)
        app.router.add_get("/v1/hosts", self._list)
        app.router.add_get("/v1/hosts/{name}", self._get)
        app.router.add_post(f"/v1/hosts/{{name}}/{{action:{'|'.join(ACTIONS)}}}", self._act)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        known = hmac.compare_digest(token.strip().encode(errors="surrogateescape"), self._token)
        known = known and scheme.lower() == "bearer"
        if not (self._friends if known else self._strangers).take():
            return _error(429, "too many requests")
        if not known:
            return _error(401, "send the header `Authorization: Bearer <token>`")
        try:
            async with asyncio.timeout(10):
                await request.read()
            return await handler(request)
        except web.HTTPException as error:
            return _error(error.status, error.reason)
        except TimeoutError:
            return _error(408, "the body did not arrive; none is needed")
        except requests.Declined as error:
            return _error(409, str(error))
        except KpsshError as error:
            return _error(503, f"the cluster did not take the request: {error}")
        except Exception:
            log.exception("the webhook API failed")
            return _error(500, "see the log of kpssh power")

    def _host(self, request: web.Request) -> SSHHost:
        host = self._manager.caches.hosts.get(request.match_info["name"])
        if host is None or not self._manager.in_segment(host):
            raise web.HTTPNotFound(reason="this segment has no such host; GET /v1/hosts lists them")
        return host

    async def _describe(self, _: web.Request) -> web.Response:
        return web.json_response(description())

    async def _list(self, _: web.Request) -> web.Response:
        hosts = sorted(
            filter(self._manager.in_segment, self._manager.caches.hosts), key=lambda host: host.name
        )
        return web.json_response({"hosts": [summary(host) for host in hosts]})

    async def _get(self, request: web.Request) -> web.Response:
        return web.json_response(summary(self._host(request)))

    async def _act(self, request: web.Request) -> web.Response:
        action, host = request.match_info["action"], self._host(request)
        wait, flagged, grace = _options(request, ACTIONS[action])
        if wait and self._waiting.locked():
            return _error(429, "too many requests are waiting")
        action = FORCE_SLEEP if action == "sleep" and flagged else action
        # Read uncached: a stale cache could make the action look like a no-op, and nothing would be
        # written.
        host = await self._manager.kube.fresh(host) or host
        if halt := action == "park" and flagged:
            hook.check(host, SLEEP)
        host = await requests.submit(self._manager.kube, host, action, by_person=False)
        self._manager.events.normal(host, "PowerRequested", f"{action}, through the webhook API")
        if not wait:
            return web.json_response(
                {"result": "pending", "message": "accepted", "host": summary(host)}, status=202
            )
        async with self._waiting:
            end = await self._finish(action, host, wait, grace if halt else None)
        host = self._manager.caches.hosts.get(host.name) or host
        reply = {"result": end.result, "message": end.text, "host": summary(host)}
        return web.json_response(reply, status=_STATUS[end.result])

    async def _finish(self, action: str, host: SSHHost, wait: float, grace: float | None) -> Progress:
        began = monotonic()
        end = await follow(self._manager.caches.hosts, action, host, wait)
        if grace is not None and end.result == "done":
            return await hook.halt(self._manager, host, grace, wait - (monotonic() - began))
        return end
