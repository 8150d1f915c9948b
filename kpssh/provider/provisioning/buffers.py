"""Reads the workloads that CapacityBuffers name, and writes each buffer's status from the last plan."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from kpssh.api.base import NameRef
from kpssh.api.buffer import PROVISIONING, RESOLVED, BufferStatus, CapacityBuffer
from kpssh.api.values.duration import utcnow
from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.workloads import read_workloads
from kpssh.kube.errors import NotFound
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import update_status
from kpssh.planner.ahead.buffers import Resolution
from kpssh.planner.ahead.forecast import Forecast

_READ_EVERY = 30
_PASS = "pass"


def buffer_status(found: Resolution, forecast: Forecast) -> BufferStatus:
    buffer, template, now = found.buffer, found.template, utcnow()
    status = buffer.status.but(
        replicas=found.count,
        provisioning_strategy=buffer.spec.provisioning_strategy,
        pod_template_ref=template and NameRef(name=template.name),
        pod_template_generation=template and template.metadata.generation,
    )
    generation, fits = buffer.metadata.generation, forecast.fit(found)
    status = status.with_condition(
        RESOLVED, not found.fault, now, *(found.fault or ("Resolved", "")), generation
    )
    return status.with_condition(PROVISIONING, fits[0] == "FitsExistingCapacity", now, *fits, generation)


class Buffers:
    def __init__(self, manager: Manager, replan: Callable[[], None]) -> None:
        self._manager, self._replan = manager, replan
        self._reads = WorkQueue("workloads", self._read, settle=0.1)
        self._writes = WorkQueue("buffers", self._write, settle=0.5)
        self._has_read = asyncio.Event()
        self._asked_for: set[tuple[str, str] | None] = {None}
        self._forecast = Forecast()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enters after a first read. A plan made before that would let the buffers' nodes go."""
        async with self._reads, self._writes:
            with self._manager.caches.buffers.on_change(self._changed):
                self._reads.add(_PASS)
                await self._has_read.wait()
                yield

    def report(self, forecast: Forecast) -> None:
        self._forecast = forecast
        if forecast.buffers:
            self._writes.add(_PASS)

    def _changed(self, _: CapacityBuffer | None, new: CapacityBuffer | None) -> None:
        if new and new.workload_key not in self._asked_for:
            self._reads.add(_PASS)

    async def _read(self, _: str) -> float | None:
        caches, before = self._manager.caches, self._asked_for
        buffers = list(caches.buffers)
        workloads = await read_workloads(self._manager.kube, buffers)
        self._asked_for = {None, *(each.workload_key for each in buffers)}
        if self._has_read.is_set() and (workloads, self._asked_for) != (caches.workloads, before):
            self._replan()
        caches.workloads = workloads
        self._has_read.set()
        return _READ_EVERY if buffers else None

    async def _write(self, _: str) -> None:
        caches, forecast = self._manager.caches, self._forecast
        # Karpenter serves the same buffers, and each would overwrite the other's status.
        if not all(pool.ours for pool in caches.pools):
            return
        for found in forecast.buffers:
            buffer, key = found.buffer, found.buffer.workload_key
            if key in self._asked_for and not buffer.is_shared and caches.buffers.get(buffer.key) is buffer:
                await self._set(buffer, buffer_status(found, forecast))

    async def _set(self, buffer: CapacityBuffer, status: BufferStatus) -> None:
        with suppress(NotFound):
            await update_status(self._manager.kube, buffer, lambda now: status if now is buffer else None)
