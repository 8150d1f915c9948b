"""One command on a connection: its input goes in whole, and only the end of its output is kept."""

import asyncio
import contextlib
from collections.abc import Callable

import asyncssh

KEPT = 65536
STARTED = b"kpssh: started\n"
PROBED = b"kpssh: probed\n"
Sink = Callable[[bytes], None]


class Session(asyncssh.SSHClientSession[bytes]):
    """Uses callbacks instead of asyncssh's streams, because they cost less and keep memory bounded."""

    def __init__(self) -> None:
        self.stdout = b""
        self.stderr = b""
        self.status: int | None = None  # 128 for a signal; None if the connection dropped first
        self.started = False  # the host said that the script began
        self.sinks: tuple[Sink, Sink] | None = None  # they get all of stdout, and stderr from the start on
        self._closed = asyncio.Event()
        self._channel: asyncssh.SSHClientChannel[bytes] | None = None

    async def open(self, connection: asyncssh.SSHClientConnection, command: str) -> None:
        self._channel, _ = await connection.create_session(lambda: self, command, encoding=None)

    async def exchange(self, data: bytes) -> None:
        assert self._channel is not None
        # The command may have ended already, as sudo does when it wants a password.
        with contextlib.suppress(BrokenPipeError):
            self._channel.write(data)
            self._channel.write_eof()
        await self._closed.wait()

    def abort(self) -> None:
        if self._channel:
            self._channel.abort()

    def data_received(self, data: bytes, datatype: int | None) -> None:
        if self.sinks and (datatype is None or self.started):
            self.sinks[datatype is not None](data)
        elif self.sinks and (after := (self.stderr + data).partition(STARTED)[2]):
            self.sinks[1](after)
        if datatype is None:
            self.stdout = (self.stdout + data)[-KEPT:]
        else:
            data = self.stderr + data
            self.started = self.started or STARTED in data
            self.stderr = data[-KEPT:]

    def exit_status_received(self, status: int) -> None:
        self.status = status
        # Something that a login script or an older shim left running may hold the channel open.
        self._linger = asyncio.get_running_loop().call_later(2, self._closed.set)

    def exit_signal_received(self, signal: str, core_dumped: bool, msg: str, lang: str) -> None:
        self.exit_status_received(128)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.status is not None:
            self._linger.cancel()
        self._closed.set()


class ProbeShell(Session):
    """A root shell that stays open and probes on request, so that a probe adds nothing to the host's log."""

    def __init__(self) -> None:
        super().__init__()
        self._heard = asyncio.Event()

    def send(self, data: bytes) -> None:
        assert self._channel is not None
        with contextlib.suppress(BrokenPipeError):
            self._channel.write(data)

    async def ask(self) -> None:
        """Returns once the host has begun to probe, or the shell has ended."""
        self.stdout, self.stderr, self.started = b"", b"", False
        self.send(b"\n")
        await self._until(lambda: self.started)

    async def answer(self) -> bytes | None:
        """What the probe printed, or None if the shell has ended instead."""
        await self._until(lambda: self.stdout.endswith(PROBED))
        return self.stdout if self.stdout.endswith(PROBED) else None

    async def _until(self, reached: Callable[[], bool]) -> None:
        while not (reached() or self.status is not None or self._closed.is_set()):
            self._heard.clear()
            await self._heard.wait()

    def data_received(self, data: bytes, datatype: int | None) -> None:
        super().data_received(data, datatype)
        self._heard.set()

    def exit_status_received(self, status: int) -> None:
        super().exit_status_received(status)
        self._heard.set()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._heard.set()
