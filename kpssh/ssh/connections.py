"""Probes hosts and runs phases on them. One deadline covers the dial, the command and the close."""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

import asyncssh

from kpssh.api.values.clock import monotonic
from kpssh.ssh import wire
from kpssh.ssh.errors import PhaseTimeout, ProbeFailed, Unreachable, Unsupported
from kpssh.ssh.facts import parse_facts
from kpssh.ssh.links import Link, Links
from kpssh.ssh.model import Facts, Phase, Presence, Target
from kpssh.ssh.outcome import FINAL_PHASES, LOGIN_SCRIPT_FIX, phase_error, probe_error
from kpssh.ssh.reach import LEAST_SILENCE, SILENCE, DialAttempt, describe
from kpssh.ssh.session import ProbeShell, Session, Sink
from kpssh.ssh.signatures import check_signature

DIAL_TIMEOUT = 20.0  # so that a silent host does not use up the ten minutes of an install
STALE_AFTER = 2.0  # a kept connection that opens no channel in this time is dialled again
KILL_GRACE = 6.0  # for the host to kill a phase at its timeout, and say so
LONGEST_LOAD = 20  # the shim has the same bound


class Connections:
    """`on_lost(name)` is called when a host's kept connection ends unexpectedly."""

    def __init__(self, on_lost: Callable[[str], None] | None = None) -> None:
        self._links = Links(on_lost)

    def pause(self, target: Target) -> float:
        """The seconds that a probe would have to wait before it may dial."""
        return self._links.pause(target)

    async def probe(self, target: Target, timeout: float) -> Facts:
        """Probes a host. The timeout starts after `pause`. An error's `presence` says whether the host
        runs."""
        await asyncio.sleep(self.pause(target))
        attempt = DialAttempt(silence=min(SILENCE, max(LEAST_SILENCE, timeout * 0.8)))
        try:
            async with asyncio.timeout(timeout):
                link = self._links.kept(target)
                output = link and await _ask_shell(link, target, timeout, attempt)
                if not (link and output):
                    link, output = await self._probe_once(target, timeout, attempt)
        except TimeoutError:
            raise _late(target, timeout, attempt) from None
        facts = parse_facts(output, link.fingerprint)
        link.renew(facts.login_stamp)
        return facts

    async def _probe_once(self, target: Target, timeout: float, attempt: DialAttempt) -> tuple[Link, bytes]:
        while True:
            with ExitStack() as stack:
                link, new, session = await self._open(target, timeout, stack, attempt)
                await session.exchange(wire.probe_input(target))
            if new or session.status is not None:
                break
        if error := probe_error(target, session):
            raise error
        return link, session.stdout

    async def run(self, target: Target, phase: Phase) -> None:
        """Runs a phase. If this is cancelled, or the connection is lost, the phase still finishes on the
        host.

        It skips `pause`, so that the probe on which the caller based its decision stays fresh.
        """
        if target.verified:
            check_signature(
                phase.name, phase.script, phase.signature, target.trusted_signers, datetime.now(UTC)
            )
        wire.phase_input(target, phase, phase.timeout)  # refuses a bad value before any dial
        deadline = monotonic() + phase.timeout
        patience = min(DIAL_TIMEOUT, phase.timeout)
        attempt = DialAttempt()
        with ExitStack() as stack:
            try:
                async with asyncio.timeout(patience):
                    *_, session = await self._open(target, patience, stack, attempt)
            except TimeoutError:
                raise _late(target, patience, attempt) from None
            left = deadline - monotonic()
            try:
                async with asyncio.timeout(left + KILL_GRACE):
                    await session.exchange(wire.phase_input(target, phase, left))
            except TimeoutError:
                if not (session.started and phase.name in FINAL_PHASES):
                    raise PhaseTimeout(
                        f"{target.login} did not report the end of {phase.name} within {phase.timeout:g}s: "
                        "check the host, and the profile's timeouts",
                        started=True,
                    ) from None
        if error := phase_error(target, phase, session):
            raise error

    async def execute(self, target: Target, words: Sequence[str], stdout: Sink, stderr: Sink) -> int:
        """Runs a person's command as root, for as long as it takes, and returns its exit status."""
        program, attempt = wire.command_input(words), DialAttempt()
        with ExitStack() as stack:
            try:
                async with asyncio.timeout(DIAL_TIMEOUT):
                    *_, session = await self._open(target, DIAL_TIMEOUT, stack, attempt)
            except TimeoutError:
                raise _late(target, DIAL_TIMEOUT, attempt) from None
            session.sinks = stdout, stderr
            await session.exchange(program)
        if session.status is None:
            raise Unreachable(
                f"the connection to {target.login} dropped, and the command may still be running",
                started=True,
            )
        if not session.started:
            raise probe_error(target, session) or ProbeFailed(f"the command did not run: {LOGIN_SCRIPT_FIX}")
        return session.status

    async def load(self, target: Target, seconds: float) -> None:
        """Keeps all of the host's CPUs busy, and returns when they are idle again."""
        whole = min(max(1, math.ceil(seconds)), LONGEST_LOAD)
        attempt = DialAttempt()
        try:
            async with asyncio.timeout(DIAL_TIMEOUT + whole):
                with ExitStack() as stack:
                    *_, session = await self._open(target, DIAL_TIMEOUT, stack, attempt)
                    await session.exchange(wire.load_input(target, whole))
        except TimeoutError:
            raise _late(target, DIAL_TIMEOUT + whole, attempt) from None
        # An older shim asks for a script or a signature, or does not know the phase.
        if target.verified and session.status in (2, 4, 5):
            raise Unsupported(f"the shim of {target.login} cannot make a load: run `kpssh host harden` again")
        if error := probe_error(target, session):
            raise error

    def forget(self, name: str) -> None:
        """Closes a host's connection, once whatever is running on it has ended."""
        self._links.forget(name)

    async def close(self) -> None:
        await self._links.close()

    async def _open(
        self, target: Target, patience: float, stack: ExitStack, attempt: DialAttempt
    ) -> tuple[Link, bool, Session]:
        """Starts the command. It has no input yet, so trying again cannot run anything twice."""
        while True:
            # A dead kept connection says nothing about the host. Only a new dial does.
            attempt.presence = Presence.UNKNOWN
            link, new = await self._links.get(target, attempt)
            session = Session()
            with ExitStack() as held:
                connection = held.enter_context(link.use())
                held.callback(_finish, link, session)
                try:
                    async with asyncio.timeout(None if new else min(STALE_AFTER, patience / 2)):
                        await session.open(connection, wire.command(target))
                except (OSError, asyncssh.Error) as error:
                    if new:
                        raise Unreachable(
                            f"{target.login} opens no session ({describe(error)}): check its sshd",
                            presence=Presence.LOGIN_FAILED,
                        ) from None
                else:
                    attempt.presence = Presence.LOGIN_FAILED
                    stack.push(held.pop_all())
                    return link, new, session


async def _ask_shell(link: Link, target: Target, patience: float, attempt: DialAttempt) -> bytes | None:
    """Probes through the link's shell, opening one if need be. None leaves the verdict to a new command."""
    if link.login_stamp is None:  # the first probe shows whether the host's shim can do this
        return None
    # Taken off the link meanwhile, so that no other probe can read this one's answer.
    shell, link.shell, output = link.shell, None, None
    with link.use() as connection, suppress(OSError, asyncssh.Error):
        try:
            async with asyncio.timeout(min(STALE_AFTER, patience / 2)) as limit:
                if shell is None:
                    await (shell := ProbeShell()).open(connection, wire.command(target))
                    limit.reschedule(None)  # sudo may be slow, and the host has answered
                    attempt.presence = Presence.LOGIN_FAILED
                    shell.send(wire.probe_shell_input(target))
                await shell.ask()
            attempt.presence = Presence.LOGIN_FAILED
            output = await shell.answer()
        finally:
            if output and link.shell is None:
                link.shell = shell
            elif shell and output:
                shell.abort()
            elif shell:
                _finish(link, shell)
    return output


def _finish(link: Link, session: Session) -> None:
    session.abort()
    if session.status is None and not link.connection.is_closed():
        link.retire()


def _late(target: Target, seconds: float, attempt: DialAttempt) -> Unreachable:
    way = f" through {target.jump}" if target.jump else ""
    return Unreachable(
        f"{target.login} did not answer{way} within {seconds:g}s: check its power and network",
        presence=attempt.presence,
    )
