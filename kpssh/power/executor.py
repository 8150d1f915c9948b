"""Carries out the state machine's decisions. The power process and the hooks differ only in their store."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Protocol

from kpssh.api import holds
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.pause import Pause
from kpssh.api.power import PowerStatus, PowerStep
from kpssh.api.transitions import Illegal
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import utcnow
from kpssh.fleet.observation import Observation, Presence, Verdict
from kpssh.kube.queue import soonest
from kpssh.power import metrics
from kpssh.power.device import Confirm, DeviceClient
from kpssh.power.drivers.base import Outlet
from kpssh.power.machine import gate, handoff, neighbours, policy, proof
from kpssh.power.machine.steps import Do, Wait
from kpssh.power.machine.view import Attempt, PowerView
from kpssh.power.memory import HostMemory
from kpssh.power.outlets import Fault, Plug
from kpssh.power.prober import Hosts, PowerProber
from kpssh.power.restorer import Restorer

log = logging.getLogger(__name__)

# Windows follow the wall clock, which NTP may set during a wait.
_LONGEST_WAIT = 60.0
_MOST_DECISIONS = 40
_NOT_OBSERVED = Observation(Presence.UNKNOWN, 0, 0)


class StatusStore(Protocol):
    """The cluster as the executor sees it. Each write fails unless the host is still as it was read."""

    @property
    def plugs(self) -> Mapping[str, Plug | Fault]: ...

    def host(self, name: str) -> SSHHost | None: ...

    def peers(self) -> list[SSHHost]: ...

    def client(self, host: SSHHost) -> DeviceClient: ...

    def judge(self, host: SSHHost, seen: Observation) -> Verdict: ...

    def is_draining(self, host: SSHHost) -> bool: ...

    def has_heartbeat(self, host: SSHHost) -> bool: ...

    def settings(self, host: SSHHost) -> str: ...

    def pause(self) -> Pause | None: ...

    async def confirm_pause(self) -> None:
        """Raises if there is a pause that `pause` does not show yet."""

    async def save(self, host: SSHHost, status: PowerStatus) -> None: ...

    async def annotate(self, host: SSHHost, changes: holds.Changes) -> None: ...

    async def note(self, host: SSHHost, seen: Observation) -> None:
        """Records which machine answered."""

    async def update_finalizer(self, host: SSHHost) -> None:
        """Holds the finalizer while a halt or a cycle is unfinished, so that the status is not deleted."""

    async def confirm(self, host: SSHHost) -> None:
        """Raises unless this process still leads, and the host and its device are unchanged."""

    async def drain(self, host: SSHHost) -> None: ...


class _CalledOff(Exception):
    """The gate has refused, right before the act."""


class Executor:
    def __init__(
        self,
        store: StatusStore,
        hosts: Hosts,
        again: Callable[[str], None],
        wall: Callable[[], datetime] = utcnow,
    ) -> None:
        """`again(name)` is called when a result has arrived, and that host should be advanced again."""
        self._store, self._hosts, self._wall = store, hosts, wall
        self._prober, self._restorer = PowerProber(hosts, again), Restorer()
        self._memories: dict[str, HostMemory] = defaultdict(HostMemory)
        self._turn = asyncio.Lock()

    async def __aenter__(self) -> "Executor":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._prober.close()
        await self._restorer.close()

    def forget_observation(self, name: str) -> None:
        """Discards the host's observation, and any in progress, because the host has changed since."""
        self._prober.cancel(name, "observe")
        if name in self._memories:
            self._memories[name].forget_observation()

    def forget(self, name: str) -> None:
        self._prober.cancel(name)
        self._memories.pop(name, None)
        self._hosts.disconnect(name)

    async def advance(self, name: str) -> float | None:
        """Carries out decisions until one is a `Wait`. Returns the seconds until the next call is due."""
        for _ in range(_MOST_DECISIONS):
            await self._catch_up(name)
            if (view := self._view(name)) is None:
                return None
            memory, decision = self._memories[name], handoff.decide(view)
            if decision in (Do.OBSERVE, Do.IDENTIFY, Do.READ):
                memory.deciding = view.now if memory.deciding is None else memory.deciding
                if decision is not Do.READ:
                    self._inquire(view, memory, decision is Do.IDENTIFY)
                    return view.poll
                await self._store.client(view.host).read(_outlet(view))
                continue
            memory.deciding = None
            if isinstance(decision, Wait):
                return self._rest(view, decision)
            await (
                self._save(view, decision) if isinstance(decision, PowerStatus) else self._do(view, decision)
            )
        raise KpsshError(f"the power state of host {name} does not settle; is something else changing it?")

    async def _catch_up(self, name: str) -> None:
        memory = self._memories.get(name)
        if memory and memory.observation and not memory.is_noted and (host := self._store.host(name)):
            memory.is_noted = True
            await self._store.note(host, memory.observation)
        if host := self._store.host(name):
            await self._store.update_finalizer(host)

    def _view(self, name: str) -> PowerView | None:
        store = self._store
        if (host := store.host(name)) is None or host.spec.power is None:
            return None
        memory, status = self._memories[name], host.status.power or PowerStatus()
        plug = store.plugs.get(name) or Fault("Gone", "the host has no outlet any more")
        if memory.changed("membership", host.status.membership is None):
            self.forget_observation(name)  # its kubelet has started or stopped since
        verdict = store.judge(host, memory.observation or _NOT_OBSERVED)
        machine = (host.status.identity, host.status.observed_boot_id, not verdict.conflict)
        subject = (plug, machine, status.request, host.spec.power.policy)
        if memory.changed("subject", subject):
            self._prober.cancel(name, "identify")
            memory.evidence, memory.was_loaded = None, False
        timers = memory.timers(host)
        sample = store.client(host).sample(plug.outlet) if isinstance(plug, Plug) else None
        view = PowerView(
            host=host,
            power=host.spec.power,
            plug=plug,
            timers=timers,
            now=monotonic(),
            wall=self._wall(),
            verdict=verdict,
            observation=memory.observation,
            sample=sample,
            evidence=memory.evidence,
            attempt=memory.attempt,
            resumed=memory.resumed,
            was_live=memory.was_live,
            draining=store.is_draining(host),
            heartbeat=store.has_heartbeat(host),
            pause=store.pause(),
            settings=lambda: store.settings(host),
            peers=store.peers,
            plugs=store.plugs,
        )
        memory.was_live |= bool(view.live)
        return handoff.with_sound_windows(view)

    def _inquire(self, view: PowerView, memory: HostMemory, of_device: bool) -> None:
        if not of_device:
            self._prober.observe(view.host, memory)
            return
        self._prober.identify(view, self._store.client(view.host), _outlet(view), memory)

    def _rest(self, view: PowerView, wait: Wait) -> float | None:
        name = view.host.name
        # Keep the connection if it is needed again soon, because a firewall may rate-limit new ones.
        is_soon = wait.seconds is not None and wait.seconds <= view.poll
        if view.status.step is PowerStep.RUNNING and not (is_soon or self._prober.is_busy(name)):
            self._hosts.disconnect(name)
        change = policy.next_window_change(view.power, view.wall)
        window = min((change - view.wall).total_seconds(), _LONGEST_WAIT) if change else None
        return soonest(wait.seconds, window)

    async def _save(self, view: PowerView, status: PowerStatus) -> None:
        old, name = view.status, view.host.name
        takes_a_turn = status.step is not old.step and (
            status.switched_outlet or status.step is PowerStep.SWITCHING
        )
        if takes_a_turn and (neighbours.limit(view) or not proof.is_proved(view.host, view.plug)):
            # Decide again under a lock, or two hosts could both take the last `maxPowered` place, or both
            # start to switch an unproved outlet.
            async with self._turn:
                decision = handoff.decide(replace(view, plugs=self._store.plugs))
                if decision != status:
                    return
                await self._store.save(view.host, status)
        else:
            await self._store.save(view.host, status)
        if status.step is PowerStep.OFF and not status.purpose:
            self._restorer.settle(view.key)
        if status.step is not old.step and status.step in (PowerStep.OFF, PowerStep.FOUND):
            self.forget_observation(name)
            self._hosts.disconnect(name)
        if old.step is PowerStep.SWITCHED and status.step is PowerStep.RUNNING:
            powered, seen = view.timers.powered, view.observation
            if powered is not None and seen and seen.facts:
                metrics.BOOT.observe(seen.ended - powered)

    async def _do(self, view: PowerView, action: Do) -> None:
        store, host = self._store, view.host
        match action:
            case Do.UNPARK:
                await store.annotate(host, holds.unparking(holds.POWER, host.annotations))
            case Do.END_REQUEST:
                ended = handoff.ended_cycle(view)
                assert ended
                await store.annotate(host, holds.lifting(ended.owner, host.annotations))
            case Do.DRAIN:
                await store.confirm(host)
                if store.pause() == view.pause:
                    await store.drain(host)
            case _:
                try:
                    await (self._halt(view) if action is Do.HALT else self._switch(view, action is Do.POWER))
                except _CalledOff:
                    log.info("the gate called an act off", extra={"host": host.name, "act": action.name})

    async def _pass_gate(self, view: PowerView) -> None:
        """Raises unless the act is safe at this very moment, and is still the one that was decided."""
        name, act = view.host.name, gate.act_of(view)
        for may_observe in (True, False):
            current = self._view(name)
            if current is None or current.plug != view.plug or current.status.step is not view.status.step:
                raise Illegal(f"host {name} or its outlet has changed")
            if (refusal := gate.refusal(act, current, policy.goal(current))) is None:
                return
            if refusal.then is not Do.OBSERVE or not may_observe:
                raise _CalledOff
            await self._prober.observe_now(current.host, self._memories[name])

    async def _halt(self, view: PowerView) -> None:
        memory = self._memories[view.host.name]
        await self._store.confirm_pause()
        memory.tried(await self._hosts.halt(view.host, lambda: self._pass_gate(view)))
        self.forget_observation(view.host.name)

    async def _switch(self, view: PowerView, on: bool) -> None:
        memory, sent = self._memories[view.host.name], False

        async def confirm() -> None:
            nonlocal sent
            await self._store.confirm(view.host)
            if self._store.plugs.get(view.host.name) != view.plug:
                raise Illegal(f"the outlet of host {view.host.name} has changed")
            if not on:
                await self._pass_gate(view)
                if view.status.purpose:
                    self._restorer.owe(view.key or "", self._store.client(view.host), _outlet(view))
            elif view.status.step is PowerStep.SWITCHING and not (sent or memory.attempt):
                memory.powered = None if view.resumed or view.live else monotonic()
            sent = True

        try:
            fault = await self._command(view, on, confirm)
        except (_CalledOff, KpsshError):
            if sent:
                lost = Fault("SwitchIgnored", "the device did not confirm the command; check that it answers")
                memory.tried(Attempt(monotonic(), fault=lost))
            raise
        memory.tried(Attempt(monotonic(), fault=fault))
        if on:
            self.forget_observation(view.host.name)
            if not fault:
                self._restorer.settle(view.key)

    async def _command(self, view: PowerView, on: bool, confirm: Confirm) -> Fault | None:
        fault = await self._store.client(view.host).switch(_outlet(view), on, confirm)
        action, outcome = "on" if on else "off", "error" if fault else "success"
        context = {"host": view.host.name, "outlet": view.power.outlet, "action": action, "outcome": outcome}
        log.info("switched an outlet", extra=context)
        metrics.SWITCHES.labels(view.power.device_ref.name, action, outcome).inc()
        return fault


def _outlet(view: PowerView) -> Outlet:
    assert isinstance(view.plug, Plug)
    return Outlet(view.plug.outlet, view.host.name)
