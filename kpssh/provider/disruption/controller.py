"""Looks for nodes to disrupt whenever the cluster changes, and runs a command for each that it finds.

Empty nodes are found on the event loop, in a pass that takes milliseconds. Drift and consolidation
need simulations, so that search runs in a thread, one simulation at a time.
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta

from kpssh.api import karpenter, names
from kpssh.api.base import Resource
from kpssh.api.core import Lease
from kpssh.api.karpenter import NodeClaim
from kpssh.api.values.clock import CLOCK
from kpssh.api.values.duration import utcnow
from kpssh.fleet.cordon import untainting
from kpssh.fleet.pause import on_pause_change
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.fleet.snapshots import HOST_WORK, planning_caches, take_snapshot
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import update
from kpssh.planner.disruption.consolidation import Consolidation
from kpssh.planner.disruption.emptiness import empty_nodes, needed_elsewhere
from kpssh.planner.disruption.rollout import drifted_nodes
from kpssh.planner.disruption.view import Command, DisruptionView, Finding, LeaderMemory, Note
from kpssh.planner.plan import Launch, Plan
from kpssh.provider.disruption.changes import is_news, seconds_until
from kpssh.provider.disruption.commands import Execution, unfinished
from kpssh.provider.disruption.conditions import ClaimConditions
from kpssh.provider.disruption.do_not_disrupt import DoNotDisrupt
from kpssh.provider.disruption.flapping import FlapDetector
from kpssh.provider.provisioning.controller import Provisioner
from kpssh.provider.usage import UsageMeter

log = logging.getLogger(__name__)

ASK_AGAIN = timedelta(seconds=30)
# After a pass that found nothing, rest for this many times its duration, however busy the cluster is.
REST = 9
_REMEMBERED = 8
_PASS = "pass"


def _findings(view: DisruptionView) -> Iterator[Finding]:
    yield from needed_elsewhere(view)
    yield from drifted_nodes(view)
    yield from Consolidation(view).search()


class DisruptionController:
    def __init__(self, manager: Manager, provisioner: Provisioner, meter: UsageMeter) -> None:
        self._manager = manager
        self._meter = meter
        self._provisioner = provisioner
        self._access = manager.access()
        self._conditions = ClaimConditions(manager)
        self._flapping = FlapDetector(manager.caches)
        self._sweeps = WorkQueue("emptiness", self._sweep, settle=0.05)
        self._searches = WorkQueue("consolidation", self._search, settle=0.1)
        self._commands = WorkQueue("disruption", self._execute)
        self._running: dict[str, tuple[Command, Execution, bool]] = {}
        self._awaited: set[str] = set()
        self._held: set[str] = set()
        self._silent: dict[str, datetime] = {}
        self._dead_leases: set[str] = set()
        self._said: dict[str, set[str]] = {}
        self._sweep_took = 0.0

    async def run(self) -> None:
        caches = self._manager.caches
        self._provisioner.listeners.append(self._planned)
        self._meter.listeners.append(lambda _: self._searches.add(_PASS))
        async with self._access, self._commands, self._sweeps, self._searches, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._conditions.run())
            tasks.create_task(DoNotDisrupt(self._manager, self._wake).run())
            with ExitStack() as handlers:
                for cache in planning_caches(self._manager).values():
                    handlers.enter_context(cache.on_change(self._changed))
                handlers.enter_context(caches.leases.on_change(self._lease_changed))
                handlers.enter_context(on_pause_change(caches, self._wake))
                handlers.enter_context(CLOCK.on_step(self._clock_stepped))
                await forever()

    def _clock_stepped(self, step: timedelta) -> None:
        self._silent = {name: until + step for name, until in self._silent.items()}
        self._conditions.clock_stepped(step)
        self._flapping.clock_stepped(step)
        self._wake()

    def _wake(self) -> None:
        self._sweeps.add(_PASS)
        self._searches.add(_PASS)

    def _changed(self, old: Resource | None, new: Resource | None) -> None:
        if isinstance(old, NodeClaim) and new is None:
            self._flapping.claim_gone()
            self._said.pop(old.name, None)
        if is_news(old, new):
            self._wake()

    def _lease_changed(self, _: Lease | None, new: Lease | None) -> None:
        if new and new.name in self._dead_leases:
            self._wake()

    def _planned(self, plan: Plan) -> None:
        self._flapping.planned(plan)
        needed = self._provisioner.awaited, set(self._provisioner.forecast.seated)
        if needed != (self._awaited, self._held):
            self._awaited, self._held = needed
            self._wake()

    def _view(self) -> DisruptionView:
        snapshot = take_snapshot(self._manager)
        self._dead_leases = {
            self._manager.settings.lease_name(HOST_WORK, each) for each in snapshot.dead_segments
        }
        self._silent = {name: until for name, until in self._silent.items() if until > snapshot.now}
        underway = {each.name for command, _, _ in self._running.values() for each in command.candidates}
        memory = LeaderMemory(
            pod_events=dict(self._conditions.pod_events),
            awaited=self._awaited,
            underway=underway,
            silent=dict(self._silent),
            flap_backoffs=self._flapping.flap_backoffs,
            placeholders=self._provisioner.forecast.seated,
        )
        return DisruptionView(snapshot, memory, self._manager.caches.pods_by_node.copy())

    async def planned_view(self) -> DisruptionView:
        """A view taken after the provisioner has planned. A new node looks empty until its pods land."""
        await self._provisioner.caught_up()
        return self._view()

    async def _give_way(self) -> None:
        """Lets provisioning go first: in a large cluster, building a view would delay a pod's claim."""
        await self._provisioner.give_way(min(1, 30 * self._sweep_took))

    async def _sweep(self, _: str) -> float | None:
        await self._give_way()
        began = time.thread_time()
        view = self._view()
        for command in unfinished(view):
            self._begin(command, resumed=True)
        findings = list(empty_nodes(view))
        took = self._sweep_took = time.thread_time() - began
        if any(isinstance(each, Command) for each in findings):
            view, took = await self.planned_view(), 0
            findings = list(empty_nodes(view))
        for finding in findings:
            if isinstance(finding, Command):
                self._begin(finding)
            else:
                self._say(finding)
        await self._remove_stale_taints(view)
        return await self._rest(view, took)

    async def _rest(self, view: DisruptionView, took: float) -> float | None:
        """Rests in proportion to the work done. Returns the seconds until time alone calls for a new pass."""
        await asyncio.sleep(REST * took)
        await self._give_way()
        began = time.thread_time()
        moment = view.next_change()
        await asyncio.sleep(REST * (time.thread_time() - began))
        return seconds_until(moment)

    async def _remove_stale_taints(self, view: DisruptionView) -> None:
        for candidate in view.candidates.values():
            if candidate.node and candidate.node.has_taint(names.DISRUPTED) and not view.is_going(candidate):
                claim = await self._manager.kube.fresh(candidate.claim)
                busy = claim is None or claim.deleting or claim.status.holds(karpenter.REBOOTING)
                if not busy and candidate.name not in self._view().memory.underway:
                    await update(self._manager.kube, candidate.node, untainting)

    async def _search(self, _: str) -> float | None:
        await self._meter.sampled.wait()
        await self._provisioner.caught_up()
        await self._give_way()
        started = time.thread_time()
        view = self._view()
        findings, took = _findings(view), time.thread_time() - started
        wakes: Sequence[Launch] = ()

        def advance() -> tuple[list[Finding], float]:
            """Runs the search briefly, so that provisioning never waits long for the GIL."""
            began, found = time.thread_time(), []
            for finding in findings:
                found.append(finding)
                if isinstance(finding, Command) or time.thread_time() - began > 0.02:
                    break
            return found, time.thread_time() - began

        while True:
            async with self._provisioner.launching:
                pass
            found, spent = await asyncio.to_thread(advance)
            took += spent
            for finding in found:
                if isinstance(finding, Command):
                    return await self._act_on(finding)
                if finding:
                    wakes = finding.wakes or wakes
                    self._say(finding)
                    await self._record(finding)
            if wakes or not found:
                self._provisioner.keep_awake(wakes)
            if not found:
                return await self._rest(view, took)

    async def _record(self, note: Note) -> None:
        claim = note.candidate.claim
        if note.remembered and claim.annotations.get(names.SPARED) != note.message:
            patch = {"metadata": {"annotations": {names.SPARED: note.message}}}
            await self._manager.kube.patch(claim, patch, unchanged=False)

    async def _act_on(self, command: Command) -> float:
        if (await self.planned_view()).permits(command):
            # The next search must see the hosts that this command takes.
            await self._begin(command).launched.wait()
        return 0

    def _begin(self, command: Command, resumed: bool = False) -> Execution:
        execution = Execution(self._manager, command, self._flapping, self._view)
        key = command.candidates[0].name
        self._running[key] = command, execution, resumed
        self._commands.add(key)
        return execution

    async def _execute(self, key: str) -> None:
        """Runs a command. After an error, the queue's retry starts a pass that resumes what was left."""
        if key not in self._running:
            self._wake()
            return
        command, execution, resumed = self._running[key]
        try:
            if resumed:
                await execution.resume()
            elif silent := await execution.silent_hosts(self._access):
                self._silent |= dict.fromkeys(silent, utcnow() + ASK_AGAIN)
            else:
                self._announce(command)
                await execution.start(self._provisioner.launching)
        except Exception:
            # Pause first, or the same cause, such as a refused NodeClaim, would fail it again at once.
            await asyncio.sleep(1)
            raise
        finally:
            del self._running[key]
            execution.launched.set()
        self._wake()

    def _announce(self, command: Command) -> None:
        claims = [candidate.name for candidate in command.candidates]
        log.info("disrupting", extra={"reason": command.reason, "claims": claims, "how": str(command)})
        for candidate in command.candidates:
            self._said.pop(candidate.name, None)
            for subject in (
                filter(None, (candidate.claim, candidate.node)) if command.reason == "Underutilized" else ()
            ):
                self._manager.events.normal(subject, "ConsolidationCandidate", str(command))

    def _say(self, note: Note) -> None:
        """Emits each reason once, so that an idle cluster writes no events."""
        candidate = note.candidate
        said = self._said.setdefault(candidate.name, set())
        if note.event and note.message not in said:
            if len(said) >= _REMEMBERED:
                said.clear()
            said.add(note.message)
            subjects = (candidate.pool,) if note.about_pool else (candidate.claim, candidate.node)
            for subject in filter(None, subjects):
                self._manager.events.normal(subject, note.event, note.message)
