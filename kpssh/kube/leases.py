"""Leader election and liveness, on Leases.

No wall clock is compared with another. A Lease is alive while *we* see it change, timed by our
monotonic clock. Its holder counts from before it sent the renewal and gives up earlier than anyone
takes over, so two holders never overlap, whatever a request or a frozen process does.
"""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from kpssh.api.base import Json
from kpssh.api.core import Lease
from kpssh.api.errors import KpsshError
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import utcnow
from kpssh.kube.client import Kube
from kpssh.kube.errors import ApiError, Conflict, NotFound, NotLeader
from kpssh.kube.store import Store

log = logging.getLogger(__name__)

# Fractions of the lease's duration.
RENEW_EVERY = 0.25
WORK_FOR = 0.8
# A Lease lasts at least so many times as long as its last write took, so a slow server loses nobody a Lease.
_STRETCH = 4
_LONGEST_RETRY = 2


class Liveness:
    """When each Lease was last seen to change."""

    def __init__(self, leases: Store[Lease]) -> None:
        self.leases = leases
        self._started = monotonic()
        self._changed: dict[str, float] = {}
        self._change = asyncio.Event()

    def observe(self, old: Lease | None, new: Lease | None) -> None:
        if new and (old is None or old.spec != new.spec):
            self._changed[new.name] = monotonic()
        elif old and not new:
            self._changed.pop(old.name, None)
        self._change.set()
        self._change = asyncio.Event()

    def silence(self, name: str) -> float:
        """Seconds since the Lease changed or, if there is none, since we began to look."""
        return monotonic() - self._changed.get(name, self._started)

    def remaining(self, name: str) -> float:
        lease = self.leases.get(name)
        if lease is None or not lease.spec.holder_identity:
            return 0
        return max(0, lease.spec.lease_duration_seconds - self.silence(name))

    def alive(self, name: str) -> bool:
        return self.remaining(name) > 0

    async def lapsed(self, name: str) -> None:
        while remaining := self.remaining(name):
            with suppress(TimeoutError):
                async with asyncio.timeout(remaining):
                    await self._change.wait()


class Election:
    """Holds one Lease whenever it can, and runs `work` for exactly that long."""

    def __init__(
        self,
        kube: Kube,
        liveness: Liveness,
        name: str,
        identity: str,
        duration: int,
        labels: Mapping[str, str],
    ) -> None:
        self._kube = kube.urgent()
        self._liveness = liveness
        self._name = name
        self._identity = identity
        self._shortest = self._duration = duration
        self._sent = 0.0
        self._complaint = ""
        self._labels = dict(labels)
        self._lease: Lease | None = None
        self._good_until = 0.0

    def check(self) -> None:
        """The guard for a leader's writes."""
        if monotonic() >= self._good_until:
            raise NotLeader(f"the lease {self._name} may have lapsed")

    async def run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            while True:
                await self._acquire()
                log.info("took the lease", extra={"lease": self._name})
                try:
                    async with asyncio.TaskGroup() as tasks:
                        tasks.create_task(work())
                        tasks.create_task(self._keep())
                except* NotLeader as lost:
                    log.warning("standing by: %s", lost.exceptions[0], extra={"lease": self._name})
                self._good_until = 0
        finally:
            self._good_until = 0
            await self._release()

    async def _acquire(self) -> None:
        for failures in itertools.count(1):
            lease = self._liveness.leases.get(self._name)
            if lease and lease.spec.holder_identity != self._identity and self._liveness.alive(self._name):
                await self._liveness.lapsed(self._name)
                continue
            try:
                await self._write(lease)
                if monotonic() < self._good_until - self._duration * WORK_FOR / 2:
                    return
            except KpsshError as error:
                expected = isinstance(error, Conflict) or (isinstance(error, ApiError) and error.is_outage)
                if not expected and str(error) != self._complaint:
                    log.warning("cannot take the lease: %s", error, extra={"lease": self._name})
                    self._complaint = str(error)
                await self._kube.transport.back_off(failures, _LONGEST_RETRY)

    async def _keep(self) -> None:
        failures = 0
        while True:
            try:
                async with asyncio.timeout_at(self._good_until):
                    if failures:
                        await self._kube.transport.back_off(failures, _LONGEST_RETRY / 2)
                    else:
                        await asyncio.sleep(self._sent + self._shortest * RENEW_EVERY - monotonic())
                    self.check()
                    await self._renew()
                failures = 0
            except TimeoutError:
                raise NotLeader(f"the lease {self._name} could not be renewed in time") from None
            except NotLeader:
                raise
            except KpsshError as error:
                log.debug("cannot renew the lease: %s", error, extra={"lease": self._name})
                failures += 1

    async def _renew(self) -> None:
        try:
            await self._write(self._lease)
        except (Conflict, NotFound):
            # An earlier renewal may have succeeded although its reply was lost.
            self._lease = await self._kube.get(Lease, self._name, self._liveness.leases.namespace)
            if self._lease is None or self._lease.spec.holder_identity != self._identity:
                raise NotLeader(f"the lease {self._name} was taken") from None
            raise

    async def _write(self, lease: Lease | None) -> None:
        sent, now, duration = monotonic(), utcnow(), self._duration
        spec: Json = {"holderIdentity": self._identity, "leaseDurationSeconds": duration, "renewTime": now}
        if lease is None:
            body = {"metadata": {"name": self._name, "labels": self._labels}, "spec": spec}
            self._lease = await self._kube.create(Lease, body, self._liveness.leases.namespace)
        else:
            if lease.spec.holder_identity != self._identity:
                spec |= {"acquireTime": now, "leaseTransitions": lease.spec.lease_transitions + 1}
            self._lease = await self._kube.patch(lease, {"metadata": {"labels": self._labels}, "spec": spec})
        self._sent, self._duration = sent, self._stretched(monotonic() - sent)
        # If the next write is shorter, it may land and lose its reply. So the shorter of the two counts.
        self._good_until = sent + min(duration, self._duration) * WORK_FOR

    def _stretched(self, took: float) -> int:
        """The duration for the next write. It grows at once, and shrinks by a second at a time."""
        duration = max(self._shortest, self._duration - 1, math.ceil(_STRETCH * took))
        if duration > self._duration == self._shortest:
            message = "the API server took %.1f s to write a Lease, so failover is slower for now"
            log.warning(message, took, extra={"lease": self._name})
        return duration

    async def _release(self) -> None:
        """Lets a standby take over at once. The work has stopped by now."""
        if self._lease is None:
            return
        with suppress(KpsshError, TimeoutError):
            async with asyncio.timeout(2):
                lease = await self._kube.fresh(self._lease)
                if lease and lease.spec.holder_identity == self._identity:
                    await self._kube.patch(lease, {"spec": {"holderIdentity": None}})
