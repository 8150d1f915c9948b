"""Runs the processes as children, for one machine with a kubeconfig."""

import asyncio
import ctypes
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from kpssh.api.values.backoff import delay
from kpssh.api.values.clock import monotonic
from kpssh.fleet.runtime.logs import configure_logging
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.credentials import Credentials

log = logging.getLogger(__name__)

PROCESSES = ("probe", "provider", "reaper", "power")
LONGEST_PAUSE = 30
STOP_SECONDS = 10
_PR_SET_PDEATHSIG = 1


def supervise(settings: Settings, processes: Sequence[str] = PROCESSES) -> None:
    configure_logging("run", settings.log_level)
    asyncio.run(_supervise(settings, processes))


def child_environment(settings: Settings, position: int) -> dict[str, str]:
    """Each child's ports are ten above the last one's, and on loopback unless an address is given."""
    values = settings.model_dump(exclude_none=True, exclude_unset=True)
    values.setdefault("bind_address", "127.0.0.1")
    for port in ("metrics_port", "health_probe_port"):
        values[port] = getattr(settings, port) and getattr(settings, port) + 10 * position
    return {
        name.upper(): f"{value:f}s" if isinstance(value, float) else str(value)
        for name, value in values.items()
    }


async def _supervise(settings: Settings, processes: Sequence[str]) -> None:
    # No restart would mend a bad kubeconfig, and only here can a credential plugin ask its questions.
    await Credentials(settings.kubeconfig, settings.kube_context).current()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with asyncio.TaskGroup() as tasks:
        keepers = [
            tasks.create_task(_keep(name, {**os.environ, **child_environment(settings, position)}))
            for position, name in enumerate(processes)
        ]
        await stop.wait()
        for keeper in keepers:
            keeper.cancel()


async def _keep(name: str, environment: dict[str, str]) -> None:
    failures = 1
    while True:
        started = monotonic()
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "kpssh", name),
            stdin=asyncio.subprocess.DEVNULL,
            env=environment,
            preexec_fn=partial(end_with_parent, os.getpid()),
            process_group=0,
        )
        try:
            code = await child.wait()
        finally:
            await _stop(child)
        failures = 1 if monotonic() - started > LONGEST_PAUSE else failures + 1
        pause = delay(failures, 0.5, LONGEST_PAUSE)
        log.warning(
            "a process ended, and is started again", extra={"child": name, "exit": code, "pause": pause}
        )
        await asyncio.sleep(pause)


async def _stop(child: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        child.terminate()
        try:
            async with asyncio.timeout(STOP_SECONDS):
                await child.wait()
        except TimeoutError:
            child.kill()
            await child.wait()


def end_with_parent(parent: int) -> None:
    """A supervisor that is killed must not leave processes behind that cut power."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() != parent:  # it died before that call, so no signal will come
        os._exit(1)
