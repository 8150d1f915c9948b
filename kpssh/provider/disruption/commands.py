"""Carries out one disruption command: mark, taint, launch, wait, validate and delete, or else roll back.

Each step is recorded in the API, as `DisruptionReason`, the taint, and an annotation on each new claim.
So a leader that finds a marked claim with no running command can resume it at the wait.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import TypeVar

from kpssh.api import karpenter, names
from kpssh.api.attribution import is_node_of
from kpssh.api.karpenter import NodeClaim, Reason
from kpssh.api.pod import Pod
from kpssh.api.transitions import is_claimable
from kpssh.fleet.access import Access
from kpssh.fleet.cordon import tainting, untainting
from kpssh.fleet.pause import fresh_pause
from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.snapshots import take_snapshot
from kpssh.kube.errors import NotFound
from kpssh.kube.writes import update, update_status
from kpssh.planner.disruption.budgets import ceiling
from kpssh.planner.disruption.candidates import Candidate, predecessors
from kpssh.planner.disruption.moving import Moving
from kpssh.planner.disruption.view import Command, DisruptionView
from kpssh.provider.disruption.changes import seconds_until
from kpssh.provider.disruption.flapping import FlapDetector
from kpssh.provider.metrics import DECISIONS
from kpssh.provider.nodeclaim.conditions import record_progress
from kpssh.provider.nodeclaim.launch import create_claim
from kpssh.provider.nodeclaim.retire import pass_over, retire

log = logging.getLogger(__name__)

T = TypeVar("T")

# How long a replacement may take to initialize once registered. Before that, its join's deadlines apply.
INITIALIZATION = timedelta(minutes=10)


class CalledOff(Exception):
    """The command is no longer valid, and must be rolled back."""


def unfinished(view: DisruptionView) -> list[Command]:
    """The commands that the API records but nobody is running. Claims that share a replacement form one."""
    marked = {
        name: candidate
        for name, candidate in view.candidates.items()
        if candidate.marked and not candidate.claim.deleting and name not in view.memory.underway
    }
    groups = [predecessors(each.claim) for each in view.candidates.values()] if marked else []
    commands = []
    for group in (*groups, *([name] for name in marked)):
        if candidates := [marked.pop(name) for name in group if name in marked]:
            condition = candidates[0].claim.status.condition(karpenter.DISRUPTION_REASON)
            known: dict[str, Reason] = {"Empty": "Empty", "Drifted": "Drifted"}
            reason = known.get(condition.reason if condition else "", "Underutilized")
            commands.append(Command(reason, candidates))
    return commands


class Execution:
    def __init__(
        self, manager: Manager, command: Command, flapping: FlapDetector, view: Callable[[], DisruptionView]
    ) -> None:
        self._manager = manager
        self._command = command
        self._flapping = flapping
        self._view = view
        self._names = [candidate.name for candidate in command.candidates]
        self.launched = asyncio.Event()
        """Set once the caches show every host that the command takes."""

    async def silent_hosts(self, access: Access) -> list[str]:
        """The candidates' hosts that fail an SSH check. Hosts in other segments are left to the probe."""
        silent = []

        async def ask(candidate: Candidate) -> None:
            if candidate.host and self._manager.in_segment(candidate.host):
                try:
                    seen = await access.observe(candidate.host)
                    if seen.error or self._manager.caches.judge(candidate.host, seen).conflict:
                        silent.append(candidate.host.name)
                finally:
                    access.connections.forget(candidate.host.name)

        await asyncio.gather(*map(ask, self._command.candidates))
        return silent

    async def start(self, launching: asyncio.Lock) -> None:
        command = self._command
        try:
            await _all(map(self._mark, command.candidates))
            if command.launches:
                await self._look_again(replaced=False)
                async with launching:
                    made = await self._launch()
                    if command.in_place:
                        # Delete under the lock: until then the pool has both claims, and is over its limits.
                        return await self._delete()
            self.launched.set()
            await self._finish(made if command.launches else [])
        except CalledOff as why:
            await self._roll_back(why)
        return None

    async def resume(self) -> None:
        """Continues after a change of leader or an error, and validates the decision again."""
        self.launched.set()
        claims = self._manager.caches.claims
        made = [
            each
            for each in claims
            if each.ours and not each.deleting and {*predecessors(each)} & {*self._names}
        ]
        try:
            await _all(map(self._mark, self._command.candidates))
            if any(names.SUCCEEDS in each.annotations for each in made):
                await self._look_again(replaced=True)
                await self._delete()
            elif not made and any(candidate.static for candidate in self._command.candidates):
                raise CalledOff("its replacement was never made")
            else:
                await self._finish(made)
        except CalledOff as why:
            await self._roll_back(why)

    async def _finish(self, made: Sequence[NodeClaim]) -> None:
        await self._await_replacements(made)
        try:
            candidates = await self._look_again(replaced=bool(made))
            await self._confirm_room(candidates)
        except CalledOff:
            if made and self._command.reason == "Underutilized":
                self._flapping.undone(self._command)
            raise
        if self._command.reason == "Underutilized":
            self._flapping.watch(replace(self._command, candidates=candidates))
        await self._delete()

    async def _mark(self, candidate: Candidate) -> None:
        kube, reason = self._manager.kube, self._command.reason
        claim = self._manager.caches.claims.get(candidate.name)
        if claim is None or candidate.node is None:
            raise CalledOff(f"the node of {candidate.name} has gone")
        try:
            await record_progress(kube, claim, (karpenter.DISRUPTION_REASON, True, reason, ""))
            # An adopted worker may have been released since, and nothing would lift the taint.
            await update(kube, candidate.node, lambda now: tainting(now) if is_node_of(now, claim) else None)
        except NotFound:
            raise CalledOff(f"the node of {candidate.name} has gone") from None

    async def _launch(self) -> list[NodeClaim]:
        command, view = self._command, self._view()
        own = {candidate.host_name for candidate in command.candidates if command.in_place}
        named = {claim.host_name for claim in view.snapshot.claims if claim.ours}
        for name in {launch.offer.host.name for launch in command.launches} - own:
            host = self._manager.caches.hosts.get(name)
            if host is None or name in named or not is_claimable(host, view.now):
                raise CalledOff(f"host {name} is no longer free")
        offers = [launch.offer for launch in command.launches]
        if not view.within_limits(offers, self._names if command.in_place else ()):
            raise CalledOff("the limits leave no room for its replacement")
        tie = {names.SUCCEEDS if command.in_place else names.REPLACES: ",".join(self._names)}
        made = []
        for launch in command.launches:
            claim = await create_claim(
                self._manager, launch.offer, launch.requests, command.reason.lower(), tie
            )
            message = f"host {claim.host_name} takes over from {', '.join(self._names)} ({command.reason})"
            self._manager.events.normal(claim, "DisruptionLaunching", message)
            made.append(claim)
        return made

    async def _await_replacements(self, made: Sequence[NodeClaim]) -> None:
        claims, changed = self._manager.caches.claims, asyncio.Event()
        for each in made:
            message = "nothing is drained until it is Ready"
            self._manager.events.normal(each, "DisruptionWaitingReadiness", message)
            with claims.on_change(lambda *_: changed.set()):
                while True:
                    changed.clear()
                    if (claim := claims.get(each.name)) is None or claim.deleting:
                        raise CalledOff(f"its replacement, on host {each.host_name}, has failed")
                    if claim.status.holds(karpenter.INITIALIZED):
                        break
                    registered = claim.status.holds(karpenter.REGISTERED)
                    since = registered and claim.status.since(karpenter.REGISTERED)
                    left = seconds_until(since + INITIALIZATION if since else None)
                    if left is not None and left <= 0:
                        message = "its Node did not become Ready"
                        await pass_over(self._manager, claim, "NotInitialized", message)
                        await retire(self._manager, claim, "registration_timeout")
                        raise CalledOff(f"its replacement, on host {each.host_name}, did not become Ready")
                    with suppress(TimeoutError):
                        async with asyncio.timeout(left):
                            await changed.wait()

    async def _look_again(self, replaced: bool) -> list[Candidate]:
        """Validates the command with uncached reads, since a pod may have landed just before the taint."""
        candidates = await _all(map(self._fresh, self._command.candidates))
        if pause := await fresh_pause(self._manager.kube, self._manager.caches.namespace):
            raise CalledOff(str(pause))
        reason, snapshot = self._command.reason, take_snapshot(self._manager)
        # An exhausted PodDisruptionBudget is no reason to waste a finished join. The drain honours it.
        moving, now = Moving(replace(snapshot, budgets=()) if replaced else snapshot), snapshot.now
        for candidate in candidates:
            if blocked := candidate.why_it_stays(moving, now, reason):
                raise CalledOff(blocked)
            if not (candidate.node and candidate.node.has_taint(names.DISRUPTED)):
                raise CalledOff("its taint has been removed")
            if reason == "Empty" and not candidate.empty:
                raise CalledOff(f"pod {candidate.movable[0].key} has landed on it")
            if reason == "Drifted" and not candidate.claim.status.holds(karpenter.DRIFTED):
                raise CalledOff("it is no longer drifted")
            if not ceiling(candidate.pool, reason, 1, now):
                message = f"the budgets of NodePool {candidate.pool.name} now allow no {reason} disruption"
                raise CalledOff(message)
        return candidates

    async def _fresh(self, candidate: Candidate) -> Candidate:
        kube, caches = self._manager.kube, self._manager.caches
        assert candidate.node
        claim, node, pods = await asyncio.gather(
            kube.fresh(candidate.claim),
            kube.fresh(candidate.node),
            kube.list(Pod, fields=f"spec.nodeName={candidate.node.name}"),
        )
        pool = caches.pools.get(candidate.pool.name)
        if claim is None or node is None or claim.deleting or pool is None:
            raise CalledOff(f"{candidate.name} is going already")
        return replace(candidate, claim=claim, node=node, pool=pool, pods=pods)

    async def _confirm_room(self, candidates: Sequence[Candidate]) -> None:
        command = self._command
        # A drifted node must go in any case, and its replacements were sized for its pods.
        if all(each.empty or each.static for each in candidates) or (
            command.reason == "Drifted" and command.launches
        ):
            return
        snapshot, nodes = take_snapshot(self._manager), {each.node.name for each in candidates if each.node}
        pods = [pod for pod in snapshot.pods if pod.spec.node_name not in nodes]
        snapshot = replace(snapshot, pods=pods + [pod for each in candidates for pod in each.pods])
        margin = command.reason != "Drifted"
        if (
            await asyncio.to_thread(lambda: DisruptionView(snapshot, margin=margin).launches_for(candidates))
            is None
        ):
            raise CalledOff("its pods no longer fit on the other nodes")

    async def _delete(self) -> None:
        command, events = self._command, self._manager.events
        size = "multi" if len(self._names) > 1 else "single"
        kind = {"Empty": "empty", "Drifted": ""}.get(command.reason, size)
        DECISIONS.labels("replace" if command.launches else "delete", command.reason.lower(), kind).inc()
        for candidate in command.candidates:
            for subject in filter(None, (candidate.claim, candidate.node)):
                if kind and candidate.pool.spec.disruption.consolidation_policy == "Balanced":
                    events.normal(subject, "ConsolidationApproved", "the saving is worth what it disturbs")
                events.normal(subject, "DisruptionTerminating", f"{command.reason}: {command}")
        await _all(retire(self._manager, each.claim, command.reason.lower()) for each in command.candidates)

    async def _roll_back(self, why: CalledOff) -> None:
        """Unmarks and untaints the candidates. A replacement stays, as an ordinary node."""
        kube = self._manager.kube
        log.info("called a disruption off", extra={"claims": self._names, "why": str(why)})
        for candidate in self._command.candidates:
            if (claim := await kube.fresh(candidate.claim)) is None or claim.deleting:
                continue
            self._manager.events.normal(claim, "DisruptionBlocked", f"it stays after all: {why}")
            with suppress(NotFound):
                if candidate.node and (node := await kube.fresh(candidate.node)):
                    await update(kube, node, untainting)
                await update_status(
                    kube, claim, lambda now: now.status.without_condition(karpenter.DISRUPTION_REASON)
                )


async def _all(steps: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but it raises only once every step has ended, so that none lands after a roll-back."""
    done = []
    for result in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        done.append(result)
    return done
