"""Runs the processes as children, for one machine with a kubeconfig or one pod.

They are forked after the imports, so they share most of their memory. The supervisor has no thread and no
event loop, which a fork would copy in mid-step.
"""

import asyncio
import ctypes
import faulthandler
import logging
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from multiprocessing.process import BaseProcess

from prometheus_client import REGISTRY
from prometheus_client.metrics import MetricWrapperBase

from kpssh.api.errors import KpsshError
from kpssh.api.values.backoff import delay
from kpssh.fleet.runtime.allocator import prepare_to_fork, release_free_memory
from kpssh.fleet.runtime.logs import configure_logging
from kpssh.fleet.runtime.manager import Manager, Work, new_identity, serve
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.credentials import Credentials

log = logging.getLogger(__name__)

PROCESSES = ("probe", "provider", "reaper", "power")
LONGEST_PAUSE = 30
STOP_SECONDS = 10
# A restarted child has its predecessor's identity and waits for no Lease, so Leases can be renewed rarely.
LEASE_SECONDS = 45
HUNG_SECONDS = 120
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGCHLD, signal.SIGALRM}


@dataclass
class _Child:
    name: str
    run: Callable[[], None]
    process: BaseProcess | None = None
    starts: float = 0
    """When it last started, or will next."""
    failures: int = 1

    def keep_running(self) -> float | None:
        """Returns the seconds until it is due to start, or None while it runs."""
        now = time.monotonic()
        if self.process and (code := self.process.exitcode) is not None:
            self.failures = 1 if now - self.starts > LONGEST_PAUSE else self.failures + 1
            pause = delay(self.failures, 0.5, LONGEST_PAUSE)
            fields = {"child": self.name, "exit": code, "pause": pause}
            log.warning("a process ended, and is started again", extra=fields)
            self.process, self.starts = None, now + pause
        if self.process is None and now >= self.starts:
            self.process = multiprocessing.get_context("fork").Process(target=self.run, name=self.name)
            self.starts = now
            self.process.start()
        return None if self.process else self.starts - now


def supervise(settings: Settings, works: Mapping[str, Work]) -> None:
    """`works` has each process's `main`, by the name of its package."""
    configure_logging("run", settings.log_level)
    # No restart would mend a bad kubeconfig, and only here can a credential plugin ask its questions.
    asyncio.run(Credentials(settings.kubeconfig, settings.kube_context).current())
    # The imports have registered every process's metrics, and each child is to export only its own.
    metrics = {name: _metrics_of(name) for name in works}
    for metric in chain(*metrics.values()):
        REGISTRY.unregister(metric)
    prepare_to_fork()
    run = partial(_run_child, os.getpid(), new_identity(), metrics)
    children = [
        _Child(name, partial(run, name, child_settings(settings, position), work))
        for position, (name, work) in enumerate(works.items())
    ]
    # An ignored signal need not be queued, and a background job ignores SIGINT.
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        while True:
            pauses = [pause for child in children if (pause := child.keep_running()) is not None]
            signal.setitimer(signal.ITIMER_REAL, min(pauses, default=0))
            if signal.sigwait(_SIGNALS) in (signal.SIGTERM, signal.SIGINT):
                return
    finally:
        _stop([child.process for child in children if child.process])


def child_settings(settings: Settings, position: int) -> Settings:
    """Each child's ports are ten above the last one's, and on loopback unless an address is given."""
    values = {"bind_address": "127.0.0.1", "lease_duration": LEASE_SECONDS}
    values |= settings.model_dump(exclude_unset=True)
    for port in ("metrics_port", "health_probe_port"):
        values[port] = getattr(settings, port) and getattr(settings, port) + 10 * position
    return settings.model_copy(update=values)


def _stop(processes: Sequence[BaseProcess]) -> None:
    deadline = time.monotonic() + STOP_SECONDS
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()


def _run_child(
    parent: int,
    identity: str,
    metrics: Mapping[str, set[MetricWrapperBase]],
    name: str,
    settings: Settings,
    work: Work,
) -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    # Ctrl-C is for the supervisor alone, and so is the terminal.
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
    end_with_parent(parent)
    _prctl(_PR_SET_NAME, f"kpssh-{name}".encode())
    for metric in metrics[name]:
        REGISTRY.register(metric)
    try:
        serve(name, settings, partial(_watched, work), identity)
    except KpsshError as error:
        log.error("%s", error)
        sys.exit(1)


def _metrics_of(name: str) -> set[MetricWrapperBase]:
    modules = [module for path, module in sys.modules.items() if path.startswith(f"kpssh.{name}.")]
    return {
        each for module in modules for each in vars(module).values() if isinstance(each, MetricWrapperBase)
    }


async def _watched(work: Work, manager: Manager) -> None:
    """Ends the process if its event loop hangs, as a pod's liveness probe would, and keeps it small."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(work(manager))
        while True:
            faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
            await asyncio.sleep(HUNG_SECONDS / 4)
            release_free_memory()


def end_with_parent(parent: int) -> None:
    """A supervisor that is killed must not leave processes behind that cut power."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() != parent:  # it died before that call, so no signal will come
        os._exit(1)


def _prctl(option: int, value: int | bytes) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)
