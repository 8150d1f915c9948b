"""Kept connections: one to each host, and one to each bastion for all the hosts behind it."""

import asyncio
import contextlib
import random
from collections.abc import Callable, Hashable, Iterator

import asyncssh

from kpssh.api.values.address import is_loopback
from kpssh.api.values.clock import monotonic
from kpssh.ssh.dial import dial
from kpssh.ssh.errors import BadKey, SSHError, Unreachable
from kpssh.ssh.keys import trust
from kpssh.ssh.model import Login, Presence, Target
from kpssh.ssh.pacing import LOGINS_IN_WINDOW, WINDOW, DialFailure, Rate, Streak
from kpssh.ssh.reach import Addresses, DialAttempt
from kpssh.ssh.session import ProbeShell

# Connections expire, or a revoked login or a changed host key would never be noticed.
_LIFETIME = (600, 900)
# A probe extends that while the host's login files are unchanged. A directory such as LDAP shows in no file.
_LONGEST_LIFE = 24 * 3600
# The interval and the allowed misses of SSH's keepalive, for hops that TCP keepalive does not cover.
_KEEPALIVE = (5, 2)
# A login that is cancelled sooner than this does not count as stalled.
_STALL = 1.0
_DIAL_FAILURES = {
    Presence.LOGIN_FAILED: DialFailure.LOGIN_FAILED,
    Presence.PORT_CLOSED: DialFailure.REFUSED,
    Presence.SILENT: DialFailure.SILENT,
    Presence.UNKNOWN: DialFailure.UNKNOWN,
}


class Link:
    """One connection. Once retired it takes no new work, and closes when its last user is done."""

    connection: asyncssh.SSHClientConnection
    fingerprint: str

    def __init__(self, on_lost: Callable[[], None] | None = None) -> None:
        self.retired = False
        self.held = contextlib.ExitStack()  # its share of the bastion's link
        self._on_lost = on_lost
        self._users = 0
        self._open = False
        self._lifetime = random.uniform(*_LIFETIME)
        self._expires = monotonic() + self._lifetime
        self._last_renewal = monotonic() + _LONGEST_LIFE
        self.login_stamp: int | None = None
        self.shell: ProbeShell | None = None  # while it is idle

    def renew(self, login_stamp: int | None) -> None:
        """Takes a probe's stamp. If it has changed, only a new login shows whether we are still let in."""
        if self.login_stamp not in (None, login_stamp):
            self.retire()
        elif login_stamp is not None:
            self.login_stamp = login_stamp
            self._expires = min(monotonic(), self._last_renewal) + self._lifetime

    async def dial(
        self, login: Login, pin: str | None, way: "Link | Addresses", attempt: DialAttempt
    ) -> None:
        try:
            through = self.held.enter_context(way.use()) if isinstance(way, Link) else way
            self.connection = await dial(login, trust(login, pin), through, attempt, self._closed)
        except BaseException:
            self.held.close()
            raise
        key = self.connection.get_server_host_key()
        assert key is not None
        self.fingerprint = key.get_fingerprint()
        self._open = True
        if isinstance(way, Link):
            self.connection.set_keepalive(*_KEEPALIVE)

    @property
    def usable(self) -> bool:
        return not (self.retired or self.connection.is_closed() or monotonic() > self._expires)

    @contextlib.contextmanager
    def use(self) -> Iterator[asyncssh.SSHClientConnection]:
        self._users += 1
        try:
            yield self.connection
        finally:
            self._users -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        self.retired = True
        if not self._users:
            self.connection.close()

    def _closed(self) -> None:
        lost, self.retired = self._open and not self.retired, True
        self.held.close()
        if lost and self._on_lost:
            self._on_lost()


class _Slot:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.link: Link | None = None
        self.dropped = False

    def keep(self, link: Link | None) -> None:
        if self.link:
            self.link.retire()
        self.link = link
        if link and self.dropped:  # forgotten during the dial, so use it only once
            link.retired = True

    def drop(self) -> None:
        self.dropped = True
        self.keep(None)


class Links:
    def __init__(self, on_lost: Callable[[str], None] | None) -> None:
        self._on_lost = on_lost or (lambda name: None)
        self._hosts: dict[str, tuple[Login, Login | None, _Slot]] = {}
        self._bastions: dict[Login, _Slot] = {}
        self._addresses = Addresses()
        # These survive `forget`, because the server's rate limits do too.
        self._streaks: dict[Hashable, Streak] = {}
        self._logins: dict[Hashable, Rate] = {}

    def pause(self, target: Target) -> float:
        """The seconds until the host may be dialled. It is 0 while a kept connection will do."""
        if self.kept(target):
            return 0
        until = self._until(_route(target), target.login, target.jump)
        slot = self._bastions.get(target.jump) if target.jump else None
        if target.jump and not (slot and slot.link and slot.link.usable):
            until = max(until, self._until(target.jump, target.jump, None))
        return max(0, until - monotonic())

    def _until(self, route: Hashable, login: Login, jump: Login | None) -> float:
        limits = (self._streaks.get(route), self._logins.get(_server(login, jump)))
        return max((limit.until for limit in limits if limit), default=0)

    def kept(self, target: Target) -> Link | None:
        known = self._hosts.get(target.name)
        link = known[2].link if known and known[:2] == (target.login, target.jump) else None
        pinned = link and (target.login.known_host or target.pin in (None, link.fingerprint))
        return link if link and pinned and link.usable else None

    async def get(self, target: Target, attempt: DialAttempt) -> tuple[Link, bool]:
        """The link to a host, and whether it is new."""
        known = self._hosts.get(target.name)
        if known is None or known[:2] != (target.login, target.jump):
            self._hosts[target.name] = (target.login, target.jump, _Slot())
            self._release(known)
        slot, before = self._hosts[target.name][2], self._last_error(_route(target))
        async with slot.lock:
            if link := self.kept(target):
                return link, False
            # Share the error of a dial that failed while we waited for the lock. Silence is checked again.
            error = self._last_error(_route(target))
            if error and error is not before and error.presence is not Presence.SILENT:
                raise type(error)(str(error), presence=error.presence)
            slot.keep(None)
            link = await self._dial(target, attempt)
            slot.keep(link)
            return link, True

    async def _dial(self, target: Target, attempt: DialAttempt) -> Link:
        while True:
            bastion, new = await self._bastion(target.jump, attempt) if target.jump else (None, True)
            link = Link(lambda: self._on_lost(target.name))
            try:
                with self._counted(_route(target), target.login, target.jump, attempt):
                    await link.dial(target.login, target.pin, bastion or self._addresses, attempt)
            except Unreachable:
                # Retry only if a kept connection to the bastion had gone stale.
                if new or not (bastion and bastion.connection.is_closed()):
                    raise
                attempt.presence, attempt.abandoned = Presence.UNKNOWN, False
            else:
                return link

    async def _bastion(self, login: Login, behind: DialAttempt) -> tuple[Link, bool]:
        if not (login.known_host or "").strip():
            raise BadKey(f"the Secret of the bastion {login} has no knownHost: add the output of ssh-keyscan")
        slot, before = self._bastions.setdefault(login, _Slot()), self._last_error(login)
        async with slot.lock:
            if slot.link and slot.link.usable:
                return slot.link, False
            link, attempt = Link(), DialAttempt(behind.silence)
            try:
                # Every host behind the bastion shares its last error, until the back-off ends.
                error = self._last_error(login)
                if error and (error is not before or self._streaks[login].until > monotonic()):
                    raise type(error)(str(error))
                with self._counted(login, login, None, attempt):
                    await link.dial(login, None, self._addresses, attempt)
            except SSHError as error:
                raise type(error)(f"bastion: {error}", presence=Presence.UNKNOWN) from None
            # No probe runs on a bastion, so nothing else would notice that its sshd has frozen.
            link.connection.set_keepalive(*_KEEPALIVE)
            slot.keep(link)
            return link, True

    def _last_error(self, route: Hashable) -> SSHError | None:
        return self._streaks[route].error if route in self._streaks else None

    @contextlib.contextmanager
    def _counted(
        self, route: Hashable, login: Login, jump: Login | None, attempt: DialAttempt
    ) -> Iterator[None]:
        """Records how the dial inside it ends."""
        began, server = monotonic(), _server(login, jump)
        try:
            yield
        except SSHError as error:
            failure = DialFailure.ABANDONED if attempt.abandoned else _DIAL_FAILURES[error.presence]
            self._fail(route, failure, error, monotonic())
            if error.presence is Presence.SILENT:
                self._logins.pop(server, None)
            raise
        except asyncio.CancelledError:
            if attempt.presence is Presence.LOGIN_FAILED and monotonic() - began >= _STALL:
                stall = Unreachable(
                    f"{login} does not finish a login: check its sshd", presence=attempt.presence
                )
                self._fail(route, DialFailure.LOGIN_FAILED, stall, began)
            raise
        self._streaks.pop(route, None)
        # A firewall does not limit connections from its own machine, which is where a tunnel's come from.
        if not is_loopback(login.address):
            self._logins.setdefault(server, Rate(LOGINS_IN_WINDOW, WINDOW)).add(monotonic())

    def _fail(self, route: Hashable, failure: DialFailure, error: SSHError, now: float) -> None:
        if route not in self._streaks:
            # Drop old streaks, or those of deleted hosts and replaced keys would pile up.
            for old in [key for key, streak in self._streaks.items() if streak.until < now - _LIFETIME[1]]:
                del self._streaks[old]
        self._streaks.setdefault(route, Streak()).add(failure, error, now)

    def forget(self, name: str) -> None:
        self._release(self._hosts.pop(name, None))

    def _release(self, host: tuple[Login, Login | None, _Slot] | None) -> None:
        if host is None:
            return
        _, jump, slot = host
        slot.drop()
        if jump in self._bastions and all(other != jump for _, other, _ in self._hosts.values()):
            self._bastions.pop(jump).drop()

    async def close(self) -> None:
        slots = [*(slot for *_, slot in self._hosts.values()), *self._bastions.values()]
        connections = [slot.link.connection for slot in slots if slot.link]
        self._hosts.clear()
        self._bastions.clear()
        for slot in slots:
            slot.drop()
        for connection in connections:
            connection.abort()
        for connection in connections:
            await connection.wait_closed()


def _route(target: Target) -> Hashable:
    """The key of a dial's back-off. It holds all that a user can edit, so an edit ends the back-off."""
    return target.name, target.login, target.jump, target.pin, target.generation


def _server(login: Login, jump: Login | None) -> Hashable:
    return login.address, login.port, jump and jump.address
