"""What every process is made of: a client, caches, endpoints, leases and a clean stop."""

import asyncio
import logging
import resource
import secrets
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from prometheus_client import Gauge

from kpssh.api import names
from kpssh.api.core import Secret
from kpssh.api.host import SSHHost
from kpssh.api.values.clock import monotonic
from kpssh.fleet.access import Access
from kpssh.fleet.runtime.allocator import tune_memory
from kpssh.fleet.runtime.caches import Caches
from kpssh.fleet.runtime.endpoints import endpoints
from kpssh.fleet.runtime.logs import configure_logging
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.client import Kube, connect
from kpssh.kube.events import Events
from kpssh.kube.leases import Election, Liveness

log = logging.getLogger(__name__)

LEADER = Gauge("kpssh_leader", "1 while this process holds the lease of a role.", ["role", "segment"])

Work = Callable[["Manager"], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Manager:
    """The client, caches and leader election of a process or a command."""

    settings: Settings
    kube: Kube
    caches: Caches
    events: Events
    liveness: Liveness
    identity: str
    since: float = field(default_factory=monotonic)
    """When this manager's term as leader began, by the monotonic clock."""

    def in_segment(self, host: SSHHost) -> bool:
        return host.segment == self.settings.segment

    async def sync_for_logins(self) -> None:
        """Loads what a command needs in order to log in to hosts, and to judge what it finds there."""
        # A watch would retry a permission error for ever, so test the permission with one list first.
        await self.kube.list(Secret, self.settings.pool_namespace, fields="metadata.name=kpssh")
        await self.caches.sync(self.caches.secrets, self.caches.hosts, self.caches.nodes)

    def access(self, on_lost: Callable[[str], None] | None = None) -> Access:
        """Use it with `async with`, once `caches.secrets` has synced."""
        return Access(self.caches.secrets, self.settings.probe_timeout, on_lost)

    async def lead(self, role: str, work: Work, *, segment: str = "", name: str = "") -> None:
        """Runs `work` whenever this process holds the role's Lease, and cancels it before that can lapse.

        The Manager passed to `work` refuses to write after that moment, even if the process was frozen.
        """
        await self.caches.sync(self.caches.leases)
        election = Election(
            self.kube,
            self.liveness,
            name or self.settings.lease_name(role, segment),
            self.identity,
            round(self.settings.lease_duration),
            {names.ROLE: role, names.SEGMENT: segment},
        )
        leading = LEADER.labels(role, segment)

        async def term() -> None:
            with leading.track_inprogress():
                await work(replace(self, kube=self.kube.guarded(election.check), since=monotonic()))

        await election.run(term)


def new_identity() -> str:
    return f"{socket.gethostname().lower()[:60].strip('.-')}-{secrets.token_hex(4)}"


@asynccontextmanager
async def open_manager(
    name: str, settings: Settings, kube: Kube | None = None, identity: str | None = None
) -> AsyncIterator[Manager]:
    """Connects as the settings say, unless it is given a client."""
    async with AsyncExitStack() as stack:
        kube = kube or await stack.enter_async_context(
            connect(settings.kubeconfig, settings.kube_context, name)
        )
        events = Events(kube, f"kpssh-{name}")
        if name != "cli":
            kube.on_refusal = events.refusal
        sender = asyncio.create_task(events.run())
        stack.push_async_callback(_last_events, events, sender)
        caches = Caches(kube, settings.pool_namespace, events, patient=name != "cli")
        await stack.enter_async_context(caches)
        liveness = Liveness(caches.leases)
        stack.enter_context(caches.leases.on_change(liveness.observe))
        yield Manager(settings, kube, caches, events, liveness, identity or new_identity())


async def _last_events(events: Events, sender: asyncio.Task[None]) -> None:
    sender.cancel()
    with suppress(TimeoutError):
        async with asyncio.timeout(1):
            await events.flush()


def serve(name: str, settings: Settings, work: Work, identity: str | None = None) -> None:
    """Runs a process until SIGTERM or SIGINT. No other live process of this name may have its `identity`."""
    configure_logging(name, settings.log_level)
    # A connection is kept to each host, and the usual soft limit is 1,024 files.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    tune_memory()
    asyncio.run(_serve(name, settings, work, identity))


async def _serve(name: str, settings: Settings, work: Work, identity: str | None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with (
        open_manager(name, settings, identity=identity) as manager,
        endpoints(settings, manager.caches.not_ready),
        asyncio.TaskGroup() as tasks,
    ):
        log.info("started", extra={"identity": manager.identity, "segment": settings.segment})
        running = [tasks.create_task(work(manager)), tasks.create_task(manager.caches.supervise())]
        await stop.wait()
        for task in running:
            task.cancel()
    log.info("stopped")


async def forever() -> None:
    await asyncio.Event().wait()
