"""The inward webhook API. It only writes requests and watches them, so any replica can serve it."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib import resources

import yaml
from aiohttp import web
from aiohttp.typedefs import Handler

from kpssh.api.base import Json
from kpssh.api.errors import KpsshError
from kpssh.api.holds import FORCE_SLEEP, SLEEP, check_reason
from kpssh.api.host import SSHHost
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import seconds
from kpssh.fleet.runtime.manager import Manager
from kpssh.power import hook, requests
from kpssh.power.progress import Progress, follow
from kpssh.power.webapi.limits import Bucket
from kpssh.power.webapi.tokens import Token, bearer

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
        "requestedBy": asked and (asked.actor or None),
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
    known = ["wait", "reason", *([flag] if flag else []), *(["grace"] if flag == "halt" else [])]
    if query.keys() - known:
        raise web.HTTPBadRequest(reason=f"this action takes only {', '.join(known)}")
    if (given := query.get(flag or "", "false")) not in ("true", "false"):
        raise web.HTTPBadRequest(reason=f"{flag} takes true or false")
    try:
        check_reason(query.get("reason", ""))
    except KpsshError as error:
        raise web.HTTPBadRequest(reason=str(error)) from None
    wait = _seconds("wait", query.get("wait", "0"))
    if flag == "halt" and given == "true" and not wait:
        raise web.HTTPBadRequest(reason="halt needs wait, because only the reply says that power may be cut")
    return wait, given == "true", _seconds("grace", query.get("grace", "30s"))


class WebApi:
    def __init__(self, manager: Manager, tokens: Callable[[], list[Token]]) -> None:
        self._manager, self._tokens = manager, tokens
        # A bucket for each token, so that no other caller can starve a UPS whose battery is running out.
        self._friends: dict[str, Bucket] = defaultdict(partial(Bucket, 20, 200))
        self._strangers = Bucket(1, 10)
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
        token = bearer(request.headers.get("Authorization", ""), self._tokens())
        if not (self._friends[token.name] if token else self._strangers).take():
            return _error(429, "too many requests")
        if token is None:
            # Nothing that the caller has sent is logged, because any of it may be a token.
            log.warning("refused a call with no valid token", extra={"from": request.remote})
            return _error(401, "send the header `Authorization: Bearer <token>`")
        response = await self._answer(request, handler)
        if response.status in (403, 409):
            context = {"token": token.name, "from": request.remote, "status": response.status}
            log.warning("refused a call", extra=context | {"call": f"{request.method} {request.path[:200]}"})
        return response

    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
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

    def _token(self, request: web.Request) -> Token:
        if token := bearer(request.headers.get("Authorization", ""), self._tokens()):
            return token
        raise web.HTTPUnauthorized(reason="the token has just been removed")

    def _host(self, request: web.Request) -> SSHHost:
        token, name = self._token(request), request.match_info["name"]
        if not token.covers(name):
            raise web.HTTPForbidden(reason=f"token {token.name} is only for {', '.join(token.hosts)}")
        host = self._manager.caches.hosts.get(name)
        if host is None or not self._manager.in_segment(host):
            raise web.HTTPNotFound(reason="this segment has no such host; GET /v1/hosts lists them")
        return host

    async def _describe(self, _: web.Request) -> web.Response:
        return web.json_response(description())

    async def _list(self, request: web.Request) -> web.Response:
        token = self._token(request)
        own = (host for host in self._manager.caches.hosts if token.covers(host.name))
        hosts = sorted(filter(self._manager.in_segment, own), key=lambda host: host.name)
        return web.json_response({"hosts": [summary(host) for host in hosts]})

    async def _get(self, request: web.Request) -> web.Response:
        return web.json_response(summary(self._host(request)))

    async def _act(self, request: web.Request) -> web.Response:
        action, host = request.match_info["action"], self._host(request)
        wait, flagged, grace = _options(request, ACTIONS[action])
        if wait and self._waiting.locked():
            return _error(429, "too many requests are waiting")
        action = FORCE_SLEEP if action == "sleep" and flagged else action
        token, halt = self._token(request), action == "park" and flagged
        for needed in (action, SLEEP) if halt else (action,):
            if needed not in token.actions:
                raise web.HTTPForbidden(reason=f"token {token.name} may not {needed}")
        # Read uncached: in a stale cache the action could look done already, and nothing would be written.
        host = await self._manager.kube.fresh(host) or host
        if halt:
            hook.check(host, SLEEP)
        reason, check = request.query.get("reason", ""), partial(token.require_rank, action)
        host = await requests.submit(self._manager, host, action, token.name, reason, by_token=check)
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
