"""HTTP to the API server: deadlines, throttling, and errors that say what failed."""

import asyncio
import json
import logging
import random
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

import aiohttp

from kpssh.api.base import Model
from kpssh.api.values.backoff import delay
from kpssh.api.values.clock import CLOCK, monotonic
from kpssh.kube.credentials import Credentials
from kpssh.kube.errors import ApiError, Conflict, Interrupted, NotFound
from kpssh.kube.proxy import proxy_for

log = logging.getLogger(__name__)

REQUEST_SECONDS = 20
CONCURRENT_REQUESTS = 32
# How often a request is sent again after a reply with Retry-After, as in client-go.
MOST_RETRIES = 10
LONGEST_PAUSE = 15
_LONGEST_LINE = 8 * 2**20


class Transport:
    def __init__(self, credentials: Credentials, user_agent: str) -> None:
        self.credentials = credentials
        self._slots = asyncio.Semaphore(CONCURRENT_REQUESTS)
        self.outages = 0
        self._is_down = False
        self._recovery = asyncio.Event()
        self._proxy = proxy_for(credentials.context.cluster)
        self._failures: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)
        self._session = self._new_session(user_agent)

    def _new_session(self, user_agent: str) -> aiohttp.ClientSession:
        if self._proxy and self._proxy.startswith("socks5:"):
            import aiohttp_socks as socks

            connector: aiohttp.TCPConnector = socks.ProxyConnector.from_url(self._proxy, rdns=True, limit=0)
            self._proxy = None
            self._failures += (
                socks.ProxyError,
                socks.ProxyConnectionError,
                socks.ProxyTimeoutError,
                EOFError,
            )
        else:
            connector = aiohttp.TCPConnector(limit=0)
        return aiohttp.ClientSession(connector=connector, headers={"User-Agent": user_agent})

    async def close(self) -> None:
        await self._session.close()

    async def back_off(self, failures: int, longest: float = LONGEST_PAUSE) -> None:
        """Pauses after so many failures in a row. The end of an outage ends the pause."""
        with suppress(TimeoutError):
            async with asyncio.timeout(delay(failures, 0.1, longest) * random.uniform(0.5, 1)):
                await self._recovery.wait()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        guards: Sequence[Callable[[], None]] = (),
        urgent: bool = False,
    ) -> bytes:
        """`guards` run at the last moment before sending. An `urgent` request queues behind no other."""
        data = None if body is None else json.dumps(body, default=_encode).encode()
        async with (
            nullcontext() if urgent else self._slots,
            self._open(method, path, params, REQUEST_SECONDS, data, content_type, guards) as reply,
        ):
            return await reply.read()

    async def lines(
        self, path: str, params: Mapping[str, str], deadline: float
    ) -> AsyncGenerator[bytes, None]:
        """The lines of a watch. `deadline` ends one that went silent without closing."""
        async with self._open("GET", path, params, deadline) as reply:
            while line := await reply.content.readline(max_line_length=_LONGEST_LINE):
                yield line

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        deadline: float,
        data: bytes | None = None,
        content_type: str = "application/json",
        guards: Sequence[Callable[[], None]] = (),
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async def send(refused: bool) -> aiohttp.ClientResponse:
            headers, tls = await self.credentials.current(refused=refused)
            for guard in guards:
                guard()
            sent = monotonic()
            reply = await self._session.request(
                method,
                self.credentials.server + path,
                params=params,
                data=data,
                headers=[*headers, ("Content-Type", content_type)],
                timeout=aiohttp.ClientTimeout(total=deadline, sock_connect=5),
                ssl=tls,
                proxy=self._proxy,
                server_hostname=self.credentials.context.cluster.tls_server_name or None,
            )
            _follow_clock(reply, sent)
            return reply

        try:
            # A PodDisruptionBudget also answers 429, and a drain paces its own evictions.
            reply = await self._accepted(send, 0 if path.endswith("/eviction") else MOST_RETRIES)
        except ApiError as error:
            self._note(error)
            raise
        self._note(None)
        try:
            async with reply:
                yield reply
        except self._failures as error:
            raise Interrupted(0, str(self._no_answer(error))) from None

    async def _accepted(
        self, send: Callable[[bool], Awaitable[aiohttp.ClientResponse]], retries: int
    ) -> aiohttp.ClientResponse:
        """Sends until the server accepts: once more with renewed credentials, and whenever it says when."""
        refused = False
        while True:
            try:
                if (reply := await send(refused)).status < 400:
                    return reply
                async with reply:
                    body = await reply.read()
            except self._failures as failure:
                if refused or not isinstance(failure, ssl.SSLCertVerificationError):
                    raise self._no_answer(failure) from None
                refused = True
                continue
            if reply.status == 401 and not refused:
                refused = True
            elif (
                reply.status == 429 and retries and (wait := reply.headers.get("Retry-After", "")).isdecimal()
            ):
                retries -= 1
                await asyncio.sleep(min(int(wait), LONGEST_PAUSE))
            else:
                # In a variable, the error would form a cycle that keeps its callers' objects in memory.
                raise _error(reply.status, body)

    def _no_answer(self, error: Exception) -> ApiError:
        # Avoid the error's repr, which lists the request's headers, and a proxy's URL with its password.
        by_proxy = isinstance(error, aiohttp.ClientResponseError) and f"{error.status} {error.message}"
        # The text of a connection error has the repr of the TLS context.
        cause = by_proxy or re.sub(r" ssl:(<[^>]*>|\S+)", "", str(error)) or "timed out"
        return ApiError(0, f"no answer from the API server at {self.credentials.server}: {cause}")

    def suspect_outage(self) -> None:
        """Counts an outage that no request has seen, so that every informer lists again."""
        self.outages += 1

    def _note(self, error: ApiError | None) -> None:
        """Logs the start and the end of an outage, once for all who suffer from it."""
        is_down = error is not None and error.is_outage
        if is_down and not self._is_down:
            log.warning("%s; waiting for it", error)
            self.outages += 1
        elif self._is_down and not is_down:
            log.info("the API server answers again")
            self._recovery.set()
            self._recovery.clear()
        self._is_down = is_down


def _follow_clock(reply: aiohttp.ClientResponse, sent: float) -> None:
    date = None
    with suppress(ValueError):
        date = parsedate_to_datetime(reply.headers.get("Date", ""))
    # A server error may come from a load balancer, which has a clock of its own.
    if date and reply.status < 500:
        CLOCK.follow(date, sent)


def _encode(value: object) -> object:
    if isinstance(value, Model):
        return value.dump()
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds").replace("+00:00", "Z")
    raise TypeError(f"cannot send a {type(value).__name__}")


def _error(status: int, body: bytes) -> ApiError:
    try:
        message = str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        message = f"HTTP {status}: {body[:200].decode(errors='replace').strip()}"
    return {404: NotFound, 409: Conflict}.get(status, ApiError)(status, message)
