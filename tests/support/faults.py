"""Starts kpssh's processes so that they die, freeze or fall behind at exact steps.

A step is a write to the API, just after it has landed, or the start, middle or end of a phase. The
product knows nothing of this: the two calls that have side effects are wrapped from outside.

    python -m tests.support.faults crash STEPS_FILE    the three processes; all die at each step once.
                                                       A further word `power` adds that one, and the
                                                       pattern ONLY_STEPS picks some steps
    python -m tests.support.faults freeze PHASE        a provider that stops itself just before PHASE
    python -m tests.support.faults slow PROCESS WORD   writes that hold WORD, and its watch, are late
"""

import asyncio
import json
import logging
import multiprocessing
import os
import re
import signal
import sys
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar
from pathlib import Path

from kpssh.api.core import Lease
from kpssh.fleet.runtime.manager import serve
from kpssh.fleet.runtime.settings import Settings
from kpssh.fleet.runtime.supervisor import end_with_parent
from kpssh.kube.transport import Transport
from kpssh.power.main import main as power
from kpssh.probe.main import main as probe
from kpssh.provider.main import main as provider
from kpssh.reaper.main import main as reaper
from kpssh.ssh import Connections, SSHError
from kpssh.ssh.session import Session
from tests.support.api import Api

PROCESSES = {"probe": probe, "provider": provider, "reaper": reaper, "power": power}
LATE = 2.0
RUNNING = ContextVar("the step in the middle of the running phase", default=None)
RESOURCES = {
    "sshhosts",
    "sshnodeclasses",
    "nodepools",
    "nodeclaims",
    "nodes",
    "secrets",
    "pods",
    "status",
    "eviction",
}


def shape(body, depth=3):
    """What a write changes, without the values that differ from run to run."""
    if not isinstance(body, dict) or not depth:
        return body if isinstance(body, str) and body.isalpha() else body is not None
    return {key: shape(value, depth - 1) for key, value in sorted(body.items()) if key != "stringData"}


class Steps:
    """The steps that a process has died at. Make one for each generation, before it forks."""

    def __init__(self, record):
        self._record = Path(record)
        self._turn = multiprocessing.Lock()  # It stays locked when its holder dies.

    def __contains__(self, line):
        is_spared = not re.search(os.environ.get("ONLY_STEPS", ""), line)
        return is_spared or line in self._record.read_text().splitlines()

    @asynccontextmanager
    async def alone(self, *lines):
        """One new step at a time, or a death at one could hide another that has landed and never recurs."""
        if all(line in self for line in lines):
            yield
            return
        while not self._turn.acquire(block=False):
            await asyncio.sleep(0.01)
        try:
            yield
        finally:
            self._turn.release()

    def die_if_new(self, line):
        if line not in self:
            with self._record.open("a") as file:
                print(line, file=file)
            os.kill(os.getpid(), signal.SIGKILL)


def die_at_new_steps(process, steps):
    request, run, init, received = Transport.request, Connections.run, Session.__init__, Session.data_received

    async def dying_request(self, method, path, body=None, **options):
        kinds = [part for part in path.split("/") if part in RESOURCES]
        if method == "GET" or not kinds:
            return await request(self, method, path, body, **options)
        line = f"{process}: {method} {'/'.join(kinds)} {json.dumps(shape(body) if method == 'PATCH' else '')}"
        async with steps.alone(line):
            reply = await request(self, method, path, body, **options)
            steps.die_if_new(line)
        return reply

    async def dying_run(self, target, phase):
        before, during, after = (f"{process}: {when} {phase.name}" for when in ("before", "during", "after"))
        async with steps.alone(before, during, after):
            steps.die_if_new(before)
            RUNNING.set(during)
            await run(self, target, phase)
            steps.die_if_new(after)

    def dying_init(self):
        init(self)
        self.step = RUNNING.get()

    def dying_received(self, data, datatype):
        """The host says when a script has begun, so even the quickest has a middle."""
        received(self, data, datatype)
        if self.started and self.step:
            steps.die_if_new(self.step)

    Transport.request, Connections.run = dying_request, dying_run
    Session.__init__, Session.data_received = dying_init, dying_received


def crash(record, *more):
    """Forks each generation from this process, which spares it the imports."""
    api, parent = Api(Path(os.environ["KUBECONFIG"])), os.getpid()
    while True:
        children, steps = [], Steps(record)
        for name in ("probe", "provider", "reaper", *more):
            if not (pid := os.fork()):
                end_with_parent(parent)
                die_at_new_steps(name, steps)
                serve(name, Settings.load(), PROCESSES[name])
                os._exit(0)
            children.append(pid)
        children.remove(os.wait()[0])
        for pid in children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        # Their holders are dead, so waiting for the Leases to lapse would only take time.
        for lease in api.list(Lease):
            api.delete(Lease, lease.name, force=True)


def freeze(phase_name):
    run = Connections.run

    async def late(target, phase):
        try:
            await run(Connections(), target, phase)
            outcome = "ran"
        except SSHError as error:
            outcome = error.reason
        logging.getLogger("kpssh").warning("the late phase ended", extra={"outcome": outcome})

    async def freezing_run(self, target, phase):
        if phase.name != phase_name:
            return await run(self, target, phase)
        logging.getLogger("kpssh").warning("freezing")
        os.kill(os.getpid(), signal.SIGSTOP)
        Connections.run = run
        # The worst case: the phase is sent before the process notices that it has lost its lease.
        return await asyncio.shield(late(target, phase))

    Connections.run = freezing_run
    serve("provider", Settings.load(), provider)


def slow(process, word):
    request, lines = Transport.request, Transport.lines

    async def slow_request(self, method, path, body=None, **options):
        await asyncio.sleep(LATE if repr(word) in repr(body) else 0)
        return await request(self, method, path, body, **options)

    async def slow_lines(self, path, *args):
        async with aclosing(lines(self, path, *args)) as watch:
            async for line in watch:
                await asyncio.sleep(LATE / 4 if path.endswith(f"/{word}") else 0)  # a backlog adds up
                yield line

    Transport.request, Transport.lines = slow_request, slow_lines
    serve(process, Settings.load(), PROCESSES[process])


if __name__ == "__main__":
    {"crash": crash, "freeze": freeze, "slow": slow}[sys.argv[1]](*sys.argv[2:])
