"""Opens the TCP connection to a host, directly or through a bastion, and tells what a failure shows."""

import asyncio
import errno
import functools
import os
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import asyncssh

from kpssh.api.values.address import is_loopback
from kpssh.ssh.errors import Unreachable
from kpssh.ssh.model import Login, Presence

# Linux gives up on ARP after 3 s. Waiting that long leaves no queued SYN to count against a rate limit.
SILENCE = 3.1
LOOPBACK_SILENCE = 0.25  # nothing is lost or late there
# "No route to host" that comes sooner than this is a firewall's or a router's answer, and not silence.
LEAST_SILENCE = 1.0
SLOW_LOOKUP = 1.0

# The kernel sends these keepalives, so a thousand idle connections cost this process nothing, and
# a host that lost power is noticed in ten seconds.
_TCP = {"TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 10_000}
# OpenSSH passes on its C library's words for a connection that failed.
_BASTION_SAYS = {
    "refused": errno.ECONNREFUSED,
    "timed out": errno.ETIMEDOUT,
    "no route to host": errno.EHOSTUNREACH,
    "host is unreachable": errno.EHOSTUNREACH,
}

# Threads of their own, so that a dead name server cannot hold up hosts that have an address.
_resolver = ThreadPoolExecutor(32, thread_name_prefix="resolver")

T = TypeVar("T")
Place = tuple[int, Any]  # an address family, and an address in it


@dataclass
class DialAttempt:
    """The progress of one dial, so that a timeout can still report what is known about the host."""

    silence: float | None = None  # how long a probe waits for an answer. A phase waits until its deadline
    presence: Presence = Presence.UNKNOWN
    abandoned: bool = False  # a bastion is still trying to connect


class Addresses:
    """Caches what each name resolved to, because a `.local` name stops resolving early in a shutdown."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, int], list[Place]] = {}
        self.answered: dict[tuple[str, int], Place] = {}

    async def resolve(self, login: Login) -> list[Place]:
        key = (login.address, login.port)

        def look_up(flags: int = 0) -> list[Place]:
            found = socket.getaddrinfo(*key, type=socket.SOCK_STREAM, flags=flags)
            # This also runs when the caller has stopped waiting, so the next dial has the new address.
            self._found[key] = [(family, address) for family, *_, address in found]
            return self._found[key]

        try:
            return look_up(socket.AI_NUMERICHOST)
        except socket.gaierror:
            pass
        try:
            async with asyncio.timeout(SLOW_LOOKUP if key in self._found else None):
                return await asyncio.get_running_loop().run_in_executor(_resolver, look_up)
        except OSError:
            if key not in self._found:
                raise
            return self._found[key]


async def open_socket(login: Login, addresses: Addresses, attempt: DialAttempt) -> socket.socket:
    key = (login.address, login.port)
    last = addresses.answered.get(key)
    places = sorted(await addresses.resolve(login), key=lambda place: place != last)
    failures: list[Unreachable] = []
    for place in places:
        local = is_loopback(place[1][0])
        wait = LOOPBACK_SILENCE if local else attempt.silence or (None if place == places[-1] else SILENCE)
        try:
            sock = await _classified(login, local, functools.partial(_connect, place, wait))
        except Unreachable as failure:
            failures.append(failure)
            if failure.presence is Presence.PORT_CLOSED or places[0] != last or place == last:
                attempt.presence = min(attempt.presence, failure.presence, key=_WEIGHT.index)
        else:
            addresses.answered[key] = place
            attempt.presence = Presence.LOGIN_FAILED
            return sock
    raise next((each for each in failures if each.presence is attempt.presence), failures[0])


# Ranks the results from a name's addresses: a refusal outweighs silence. `open_socket` ignores the silence
# of other addresses while the one that last answered cannot be tried.
_WEIGHT = (Presence.LOGIN_FAILED, Presence.PORT_CLOSED, Presence.SILENT, Presence.UNKNOWN)


async def _classified(login: Login, local: bool, connect: Callable[[], Awaitable[T]]) -> T:
    loop = asyncio.get_running_loop()
    retried = False
    while True:
        began = loop.time()
        try:
            return await connect()
        except OSError as error:
            presence = presence_of(error, local, loop.time() - began)
            # A quick EHOSTUNREACH may be the end of another connection's ARP wait, so retry once.
            if retried or error.errno != errno.EHOSTUNREACH or presence is Presence.SILENT:
                raise unreachable(login, error, presence) from None
            retried = True


def presence_of(error: OSError, local: bool, waited: float) -> Presence:
    match error.errno:
        case errno.ECONNREFUSED:
            # On loopback it is the near end of a tunnel that is down, which shows nothing about the host.
            return Presence.UNKNOWN if local else Presence.PORT_CLOSED
        case errno.ETIMEDOUT:
            return Presence.SILENT
        case errno.EHOSTUNREACH if waited >= LEAST_SILENCE:
            return Presence.SILENT
    return Presence.UNKNOWN


async def _connect(place: Place, wait: float | None) -> socket.socket:
    sock = socket.socket(place[0], socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        for name, value in _TCP.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        try:
            async with asyncio.timeout(wait) as limit:
                await asyncio.get_running_loop().sock_connect(sock, place[1])
        except TimeoutError:
            if not limit.expired():
                raise
            # A busy process may see its timer before it sees the answer.
            try:
                sock.getpeername()
            except OSError:
                code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) or errno.ETIMEDOUT
                raise OSError(code, os.strerror(code)) from None
    except BaseException:
        sock.close()
        raise
    return sock


class Tunnel:
    """A bastion's connection, in the shape that asyncssh takes as a `tunnel`."""

    def __init__(self, bastion: asyncssh.SSHClientConnection, login: Login, attempt: DialAttempt) -> None:
        self._bastion, self._login, self._attempt = bastion, login, attempt

    async def create_connection(self, factory: Callable[[], Any], host: str, port: int) -> Any:
        opened = await _classified(self._login, is_loopback(host), lambda: self._open(factory, host, port))
        self._attempt.presence = Presence.LOGIN_FAILED
        return opened

    async def _open(self, factory: Callable[[], Any], host: str, port: int) -> Any:
        wanted = True
        opening = asyncio.create_task(
            self._bastion.create_connection(
                lambda: factory() if wanted else asyncssh.SSHTCPSession(), host, port
            )
        )
        silence = asyncio.create_task(self._await_silence())
        try:
            await asyncio.wait([opening, silence], return_when=asyncio.FIRST_COMPLETED)
            if not opening.done():
                self._attempt.abandoned = True
                code = errno.ECONNRESET if self._bastion.is_closed() else errno.ETIMEDOUT
                raise OSError(code, os.strerror(code))
            return opening.result()
        except asyncssh.ChannelOpenError as error:
            said = error.reason.lower() if error.code == asyncssh.OPEN_CONNECT_FAILED else ""
            for words, code in _BASTION_SAYS.items():
                if words in said:
                    raise OSError(code, os.strerror(code)) from None
            raise OSError(f"its bastion says: {error.reason}") from None
        except asyncio.CancelledError:
            wanted = False
            raise
        finally:
            silence.cancel()
            if not (wanted and opening.done()):
                wanted = False
                opening.add_done_callback(_discard)

    async def _await_silence(self) -> None:
        """Returns once the host counts as silent. That needs the bastion to answer before and after the
        wait.

        sshd answers in order, so its first answer also shows that it has resolved the host's name.
        """
        if self._attempt.silence is None:
            await asyncio.Event().wait()
        # Most connections open at once, and need no ping.
        await asyncio.sleep(0.3)
        await self._ping()
        await asyncio.sleep(self._attempt.silence or 0)
        await self._ping()

    async def _ping(self) -> None:
        # asyncssh has no public call that waits for the answer to a keepalive.
        await self._bastion._make_global_request(b"keepalive@openssh.com")


def _discard(opening: asyncio.Task[Any]) -> None:
    if not opening.cancelled() and not opening.exception():
        opening.result()[0].abort()


def unreachable(login: Login, error: Exception, presence: Presence) -> Unreachable:
    message = f"cannot reach {login} ({describe(error)}): check its power, address and sshd"
    return Unreachable(message, presence=presence)


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error)[:200] or type(error).__name__
