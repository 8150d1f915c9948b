"""Turns pending pods into claims: batch, plan in a thread, launch, and say why the rest must wait."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from kpssh.api import karpenter
from kpssh.api.core import Lease, Node
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Placeholder, Pod
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import utcnow
from kpssh.fleet.pause import on_pause_change
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.fleet.snapshots import planning_caches, take_snapshot
from kpssh.kube.queue import WorkQueue, soonest
from kpssh.kube.store import Handler
from kpssh.planner.ahead.forecast import Forecast, forecast
from kpssh.planner.plan import Launch, Plan
from kpssh.planner.state.usage import UsageSample
from kpssh.provider.disruption.changes import seconds_until
from kpssh.provider.metrics import PLANNING, UNSCHEDULABLE
from kpssh.provider.nodeclaim.launch import create_claim
from kpssh.provider.provisioning.batching import Batcher
from kpssh.provider.provisioning.buffers import Buffers
from kpssh.provider.provisioning.errands import (
    called_back,
    end_errands,
    running_errands,
    start_errands,
    until_next_renewal,
)
from kpssh.provider.provisioning.refusals import Refusals
from kpssh.provider.provisioning.relief import Reliever
from kpssh.provider.provisioning.static import resize_static_pools
from kpssh.provider.provisioning.topups import TopUps
from kpssh.provider.provisioning.waking import Waker
from kpssh.provider.usage import UsageMeter

log = logging.getLogger(__name__)

# While pods wait, time alone can change the answer: a back-off ends, or a Lease lapses.
RECHECK_SECONDS = 5
# The rest after a plan, as a multiple of the time that the plan took.
REST = 4
LEAST_REST = 0.05
_PASS = "pass"


async def _aside(work: Awaitable[list[Launch] | None]) -> list[Launch]:
    """Runs an errand or relief step. A failure is only logged, so that it never holds up pending pods."""
    try:
        return await work or []
    except KpsshError as error:
        log.warning("will retry: %s", error)
        return []


def _real(launch: Launch) -> list[Pod]:
    return [pod for pod in launch.pods if not isinstance(pod, Placeholder)]


class Provisioner:
    def __init__(self, manager: Manager, meter: UsageMeter) -> None:
        self._manager = manager
        self._reliever = Reliever(manager)
        meter.listeners.append(self._measured)
        self._queue = WorkQueue("provisioning", self._reconcile, settle=0.01)
        self._waker = Waker(manager)
        self._refusals = Refusals()
        self._top_ups = TopUps()
        self._pending: set[str] = set()
        self._batch: Batcher | None = None
        self._created = (-math.inf, -math.inf)
        self._rested_at = 0.0
        self._took = 0.0
        self._answered = asyncio.Event()
        self._answered.set()
        self._made: list[NodeClaim] = []
        self._replacements: Sequence[Launch] = ()
        self.forecast = Forecast()
        """The last plan, with its placeholders."""
        self._buffers = Buffers(manager, self._changed)
        self._changes = 0
        self._planned_at = -1
        self._planned = asyncio.Condition()
        self.listeners: list[Callable[[Plan], None]] = []
        """Each is called with every plan."""
        self.launching = asyncio.Lock()
        """Held from a snapshot to the claims made from it, so that limits hold whoever launches."""

    async def run(self) -> None:
        caches = self._manager.caches
        special: dict[str, Handler[Any]] = {
            "pods": self._pod_changed,
            "hosts": self._host_changed,
            "nodes": self._node_changed,
        }
        async with self._buffers.running(), self._queue:
            with ExitStack() as handlers:
                for name, cache in planning_caches(self._manager).items():
                    handlers.enter_context(cache.on_change(special.get(name, self._changed)))
                handlers.enter_context(caches.leases.on_change(self._lease_changed))
                handlers.enter_context(on_pause_change(caches, self._changed))
                self._changed()
                await forever()

    @property
    def _plan(self) -> Plan:
        return self.forecast.plan

    @property
    def awaited(self) -> set[str]:
        """The hosts that pods are waiting for."""
        return {*self.forecast.awaited, *self._reliever.hosts}

    def pods_for(self, host: str) -> list[str]:
        """What the last plan wants the host for: its real pods, or else the sources of its placeholders."""
        ahead = {each.key: each.source for each in self.forecast.seated.get(host, ())}
        real = [f"pod {key}" for key in self._plan.by_host.get(host, []) if key not in ahead]
        return real or sorted(set(ahead.values()))

    def keep_awake(self, replacements: Sequence[Launch]) -> None:
        """Sets the hosts that must be up in order to take over from a drifted node."""
        before, self._replacements = self._replacements, replacements
        if [each.offer.host.name for each in before] != [each.offer.host.name for each in replacements]:
            self._changed()

    async def caught_up(self) -> None:
        """Waits for a plan that has seen every change until now."""
        changes = self._changes
        async with self._planned:
            await self._planned.wait_for(lambda: self._planned_at >= changes)

    async def give_way(self, most: float) -> None:
        """Waits up to `most` seconds for new pods to get hosts. Call it before blocking the event loop."""
        caches = self._manager.caches
        with suppress(TimeoutError):
            async with asyncio.timeout(most):
                await self._answered.wait()
                while any(
                    caches.claims.get(each.name) and not caches.hosts_by_claim_uid[each.uid]
                    for each in self._made
                ):
                    await asyncio.sleep(0.01)
        self._made = []

    def _changed(self, *_: object) -> None:
        self._changes += 1
        self._queue.add(_PASS)

    def _measured(self, sample: UsageSample) -> None:
        if self._reliever.observe(sample):
            self._changed()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not old:
            self._created = (self._created[1], monotonic())
        if new and new.provisionable:
            if new.key in self._pending and old and old.spec == new.spec:
                return None
            self._pending.add(new.key)
            now, settings = monotonic(), self._manager.settings
            alone = Batcher(
                settings.batch_idle_duration, settings.batch_max_duration, now, now, is_alone=True
            )
            self._batch = self._batch.with_pod(now) if self._batch else alone
            self._answered.clear()
        elif old and old.key in self._pending:
            self._pending.remove(old.key)
        elif not (new and called_back(self._manager, self._manager.caches.nodes.get(new.spec.node_name))):
            return self._room_changed()
        return self._changed()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        is_uncordoned = new and new.adopted and old and old.spec.unschedulable and not new.spec.unschedulable
        if is_uncordoned or called_back(self._manager, new):
            self._changed()
        else:
            self._room_changed()

    def _room_changed(self, *_: object) -> None:
        """Pods and Nodes change all the time, and matter only while a pod or a placeholder needs room."""
        if self._pending or self._plan.hints or self._plan.unschedulable or self.forecast.placeholders:
            self._changed()

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        """Replans, unless the probe has only refreshed `lastProbeTime`."""
        same = old and new and old.status.but(last_probe_time=new.status.last_probe_time) == new.status
        if not (same and old and new and old.status.last_probe_time != new.status.last_probe_time):
            self._changed()

    def _lease_changed(self, old: Lease | None, new: Lease | None) -> None:
        if not (old and new and old.spec.holder_identity == new.spec.holder_identity):
            self._changed()

    async def _reconcile(self, _: str) -> float | None:
        if (left := self._due() - monotonic()) > 0:
            return left
        batch, self._batch, changes = self._batch, None, self._changes
        await self._waker.give_up_on_late_hosts()
        async with self.launching:
            # Static pools launch first, so that the plan for pending pods can use their room.
            static, short = await resize_static_pools(self._manager)
            await asyncio.gather(*(self._launch(launch) for launch in static if not launch.wake))
            errands = await _aside(start_errands(self._manager))
            now = monotonic()
            made = await self._make_plan()
            if batch and await self._goes_on(batch):
                return 0
            self.forecast = replace(made, plan=self._admit(made.plan, now))
            awake = [launch for launch in self._plan.launches if not launch.wake]
            launched = await asyncio.gather(*map(self._launch, awake))
            await _aside(end_errands(self._manager, set(self._plan.hints.values())))
            relief = await _aside(self._reliever.step(self._plan.launches))
            launched += [await self._launch(launch) for launch in relief if not launch.wake]
        if self._batch is None:
            self._answered.set()
        next_deadline = await self._waker.want(
            [*self._replacements, *errands, *relief, *static, *self._plan.launches]
        )
        self._report(self.forecast)
        self._buffers.report(self.forecast)
        self._rested_at = max(self._rested_at, monotonic() + LEAST_REST)
        for listener in self.listeners:
            listener(self._plan)
        async with self._planned:
            self._planned_at = changes
            self._planned.notify_all()
        waiting = (
            short
            or self.awaited
            or self._plan.unschedulable
            or self._plan.launches
            or running_errands(self._manager)
        )
        return soonest(
            next_deadline,
            until_next_renewal(self._manager),
            seconds_until(self.forecast.next_change),
            None if all(launched) and not self._top_ups.holding else 1,
            self._recheck() if waiting else None,
        )

    def _due(self) -> float:
        return (
            self._batch.given(self._created).planning_starts(self._took) if self._batch else self._rested_at
        )

    async def _goes_on(self, batch: Batcher) -> bool:
        """Waits until a batch that was planned early closes. If it has grown, reopens it and returns True."""
        await asyncio.sleep(max(0, batch.closes - monotonic()))
        await asyncio.sleep(max(0, batch.given(self._created).closes - monotonic()))
        if grown := batch.grown_by(self._batch):
            self._batch = grown
        return grown is not None

    def _recheck(self) -> float:
        now = utcnow()
        holders = (*self._manager.caches.hosts, *self._manager.caches.classes)
        ends = ((each.status.backoff.until - now).total_seconds() for each in holders if each.status.backoff)
        return min([RECHECK_SECONDS, *(end for end in ends if end > 0)])

    def _looks_ahead(self) -> bool:
        caches = self._manager.caches
        wakes_ahead = caches.cron_jobs.objects and any(each.spec.wake_ahead for each in caches.classes)
        return bool(wakes_ahead or caches.buffers.objects)

    async def _make_plan(self) -> Forecast:
        manager, now = self._manager, monotonic()
        result = Forecast()
        is_draining = any(claim.ours and claim.deleting for claim in manager.caches.claims)
        if self._pending or is_draining or self._looks_ahead():
            distrusted = self._refusals.distrusted(now)
            snapshot = take_snapshot(manager, hints=self._plan.hints, distrusted=distrusted)
            with PLANNING.labels("provisioner").time():
                result = await asyncio.to_thread(forecast, snapshot)
            # Only a new pod ends the rest early, so an unschedulable pod cannot cause constant planning.
            self._took = monotonic() - now
            self._rested_at = monotonic() + min(RECHECK_SECONDS, REST * self._took)
        return result

    def _admit(self, result: Plan, now: float) -> Plan:
        result = self._top_ups.admit(result, self._pending, now)
        settled = {target for target in set(result.placed.values()) if self._is_settled(target)}
        promised = {
            key for key, target in result.placed.items() if target in settled and key in self._pending
        }
        launched = {pod.key for launch in result.launches for pod in launch.pods}
        self._refusals.observe(self._pending, promised, launched, now)
        return result

    def _is_settled(self, target: str) -> bool:
        caches = self._manager.caches
        if (host := caches.hosts.get(target)) is None:
            return True
        claim = caches.claims.get(host.status.claim_ref.name) if host.status.claim_ref else None
        return claim is not None and claim.status.holds(karpenter.INITIALIZED)

    async def _launch(self, launch: Launch) -> bool:
        made = launch.offer
        assert made.pool
        try:
            claim = await create_claim(self._manager, made, launch.requests, "provisioned")
        except KpsshError as error:
            self._manager.events.warning(made.pool, "CreateFailed", f"cannot create a NodeClaim: {error}")
            return False
        self._made.append(claim)
        log.info(
            "made a claim", extra={"claim": claim.name, "host": made.host.name, "pods": len(launch.pods)}
        )
        for pod in _real(launch):
            message = f"host {made.host.name} is joining for it, as {claim.name}"
            self._manager.events.normal(pod, "Nominated", message)
        return True

    def _report(self, result: Forecast) -> None:
        events = self._manager.events
        UNSCHEDULABLE.labels("provisioner").set(len(result.unschedulable))
        for launch in result.plan.launches:
            for pod in _real(launch) if launch.wake else ():
                events.normal(pod, "Nominated", f"host {launch.offer.host.name} is waking for it")
        # With no pool of ours, every pending pod is some other autoscaler's business.
        if any(pool.ours for pool in self._manager.caches.pools):
            for each in result.unschedulable:
                events.warning(each.pod, "FailedScheduling", each.reason)
