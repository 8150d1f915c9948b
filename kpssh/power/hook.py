"""One hand-off, run to its end by a script with no `kpssh power` process.

It is the same machine and the same gate, with the settings and the status kept in memory. On the host it
leaves a hook's park, and what has been found out about the outlet.
"""

import asyncio
import math
import os
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import NoReturn

from pydantic import ValidationError

from kpssh.api import holds, names
from kpssh.api.base import Json, Metadata, NameRef, describe
from kpssh.api.errors import KpsshError
from kpssh.api.holds import CYCLE, FORCE_SLEEP, HOOK, SLEEP, WAKE, Hold
from kpssh.api.host import SSHHost
from kpssh.api.power import (
    HostPower,
    OutletProof,
    PowerDevice,
    PowerDeviceSpec,
    PowerState,
    PowerStatus,
    PowerStep,
)
from kpssh.api.transitions import Illegal
from kpssh.api.values.duration import seconds
from kpssh.fleet.runtime.manager import Manager, forever, open_manager
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.errors import Conflict
from kpssh.power import wiring
from kpssh.power.device import DeviceClient, credentials
from kpssh.power.drivers.base import Driver, Outlet, Reading
from kpssh.power.executor import Executor
from kpssh.power.hosts import SSHHosts
from kpssh.power.outlets import Fault, Plug
from kpssh.power.progress import Progress, Tracker
from kpssh.power.requests import Declined
from kpssh.power.store import ClusterStore

Say = Callable[[str], None]

_SYNC_SECONDS = 30
_DEVICE = NameRef(name="hook")
_REQUEST = names.HOLD + HOOK


class _NoOutlet(Driver):
    """A driver that does nothing, for a caller that switches the power itself."""

    cuts = False

    async def read(self, outlet: Outlet) -> Reading:
        return Reading(None)

    async def switch(self, outlet: Outlet, on: bool) -> None:
        """The caller does that."""


class HookStore(ClusterStore):
    """A StatusStore in memory. It presents one host as if it had these power settings and this request."""

    def __init__(
        self, manager: Manager, host: SSHHost, action: str, power: HostPower, plug: Plug, client: DeviceClient
    ) -> None:
        super().__init__(manager)
        self._name, self._action = host.name, action
        self._power, self._plug, self._client = power, plug, client
        self._request: str | None = Hold(request=action).model_dump_json()
        self._status = PowerStatus(**dict(_stored_proof(host))) if plug.cuts else PowerStatus()
        self._was_parked = host.holds.of(HOOK) is not None
        self.actor = ""
        self.saw_halt = False
        self.on_change: Callable[[], None] = lambda: None

    @property
    def plugs(self) -> dict[str, Plug | Fault]:
        return {self._name: self._plug}

    def host(self, name: str) -> SSHHost | None:
        if (host := self._caches.hosts.get(name)) is None:
            return None
        # The webhook API and the power-request annotation do not apply to a host without spec.power.
        kept = {
            key: value
            for key, value in host.annotations.items()
            if key not in (names.POWER_REQUEST, names.HOLD + holds.WEBHOOK)
        }
        status = self._status
        if not self._plug.cuts:
            # The caller is responsible for the outlet, so treat it as proved.
            status = status.but(
                proved_outlet=self._plug.key, proved_machine=host.status.identity, proved_by=HOOK
            )
        return host.but(
            metadata=host.metadata.but(
                annotations=kept | ({_REQUEST: self._request} if self._request else {})
            ),
            spec=host.spec.but(power=self._power),
            status=host.status.but(power=status),
        )

    def peers(self) -> list[SSHHost]:
        return []

    def client(self, host: SSHHost) -> DeviceClient:
        return self._client

    async def update_finalizer(self, host: SSHHost) -> None:
        """A hook keeps its status in memory, so it needs no finalizer."""

    def pause(self) -> None:
        """A pause does not apply to a request."""

    async def confirm_pause(self) -> None:
        """A hook ignores the pause, so it needs no right to read the pause's Lease."""

    async def confirm(self, host: SSHHost) -> None:
        await self._manager.kube.patch(host, {})

    async def annotate(self, host: SSHHost, changes: holds.Changes) -> None:
        if _REQUEST in changes:
            self._request = None
        else:
            await super().annotate(host, changes)

    async def save(self, host: SSHHost, status: PowerStatus) -> None:
        changes: holds.Changes = {}
        if status.parks and not holds.unparking(HOOK, host.annotations):
            changes = holds.placing(Hold(owner=HOOK, actor=self.actor, park=True), host.annotations)
        elif not status.parks and self._may_unpark(status):
            changes = holds.unparking(HOOK, host.annotations)
        proof = OutletProof(**{name: getattr(status, name) for name in OutletProof.model_fields})
        if self._plug.cuts and proof != _stored_proof(host):
            changes[names.HOOK_PROOF] = proof.model_dump_json(by_alias=True, exclude_none=True)
        if changes:
            await super().annotate(host, changes)
        self._status = status
        self.saw_halt |= status.step is PowerStep.CUTTING
        self.on_change()

    def _may_unpark(self, status: PowerStatus) -> bool:
        """A sleep that fails lifts only a park that this run has placed."""
        if self._action in (WAKE, CYCLE):
            return self._status.parks or (status.state is PowerState.ON and status.reason == "Requested")
        return not self._was_parked


def _stored_proof(host: SSHHost) -> OutletProof:
    try:
        return OutletProof.model_validate_json(host.annotations.get(names.HOOK_PROOF, "{}"))
    except ValidationError:
        return OutletProof()


async def sync_caches(manager: Manager) -> None:
    """Syncs every cache that a hand-off reads."""
    caches = manager.caches
    informers = (caches.hosts, caches.devices, caches.secrets, caches.nodes, caches.claims)
    await caches.sync(*informers, caches.classes, caches.profiles)


def check(host: SSHHost, action: str) -> None:
    if host.spec.power:
        raise Declined(f"host {host.name} has spec.power, so `kpssh power` halts it; ask for sleep or wake")
    if (blocker := host.holds.blocker) and blocker.by_person:
        raise Declined(f"{blocker} has parked host {host.name}, so no hook may {action} it")


async def _hand_off(
    manager: Manager, name: str, action: str, store: HookStore, timeout: float, say: Say
) -> Progress:
    host = store.host(name)
    assert host
    tracker, again = Tracker(action, host, stands=False), asyncio.Event()
    last = tracker.judge(host)

    def judge(*_: object) -> None:
        nonlocal last
        if last.result == "pending" and (progress := tracker.judge(store.host(name))) != last:
            say((last := progress).text)
        again.set()

    store.on_change = judge
    with manager.caches.hosts.on_change(judge), suppress(TimeoutError):
        async with aclosing(SSHHosts(manager)) as hosts, Executor(store, hosts, judge) as executor:
            async with asyncio.timeout(timeout):
                while last.result == "pending":
                    again.clear()
                    delay: float | None = 0.1
                    with suppress(Conflict, Illegal):
                        delay = await executor.advance(name)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(delay):
                            await again.wait()
    return last


async def halt(manager: Manager, host: SSHHost, grace: float, timeout: float) -> Progress:
    """Parks and halts a host, for a caller that then cuts the power itself."""
    device = PowerDeviceSpec(driver="none", address="none")
    plug, client = Plug("", "none", device, cuts=False), DeviceClient(device, {}, _NoOutlet)
    power = HostPower(device_ref=_DEVICE, outlet="", halt_grace=f"{math.ceil(grace)}s")
    store = HookStore(manager, host, SLEEP, power, plug, client)
    end = await _hand_off(manager, host.name, SLEEP, store, timeout, lambda text: None)
    if end.result != "done":
        return end
    if not store.saw_halt:
        return Progress("failed", "it does not answer, so it was not halted; it may be off already")
    return Progress("done", "parked and halted; its power may be cut")


def _guarded_plug(manager: Manager, host: SSHHost, device: PowerDeviceSpec, power: HostPower) -> Plug:
    """Builds the hook's plug. Raises if a PowerDevice protects the outlet, or another host names it."""
    own = PowerDevice(metadata=Metadata(name="(hook)", labels=host.labels), spec=device)
    as_if = host.but(spec=host.spec.but(power=power.but(device_ref=_DEVICE.but(name=own.name))))
    others = [each for each in manager.caches.hosts if each.uid != host.uid]
    devices = {each.name: each for each in (*manager.caches.devices, own)}
    plug = wiring.wire([*others, as_if], devices)[host.name]
    if isinstance(plug, Fault):
        raise Declined(f"{plug.reason}: {plug.message.replace('spec.power.outlet', 'the outlet')}")
    return plug


async def _alone(manager: Manager, work: Callable[[], Awaitable[Progress]], timeout: float) -> Progress:
    """Runs `work` under a Lease. Two swapped outlets that were cycled together would both seem proved."""
    elected = asyncio.Event()

    async def lead(_: Manager) -> None:
        elected.set()
        await forever()

    election = asyncio.create_task(manager.lead("hook-cycle", lead))
    try:
        try:
            async with asyncio.timeout(timeout):
                await elected.wait()
        except TimeoutError:
            return Progress("pending", "another hook is still cycling its outlet")
        return await work()
    finally:
        election.cancel()
        await asyncio.gather(election, return_exceptions=True)


async def _switch(args: Namespace, device: PowerDeviceSpec, secret: Mapping[str, str]) -> Progress:
    timing = {"halt_grace": args.halt_grace, "boot_timeout": args.boot_timeout}
    power = HostPower(device_ref=_DEVICE, outlet=args.outlet, **timing)
    device = PowerDeviceSpec(**dict(device) | {"min_off_time": args.min_off_time, "stagger": "0s"})
    async with (
        open_manager("hook", Settings.load()) as manager,
        aclosing(DeviceClient(device, secret)) as client,
    ):
        try:
            async with asyncio.timeout(_SYNC_SECONDS):
                await sync_caches(manager)
        except TimeoutError:
            raise KpsshError("; ".join(manager.caches.not_ready())) from None

        async def work() -> Progress:
            if (host := manager.caches.hosts.get(args.host)) is None:
                raise KpsshError(
                    f"there is no SSHHost {args.host!r} in namespace {manager.settings.pool_namespace}"
                )
            check(host, args.action)
            plug = _guarded_plug(manager, host, device, power)
            store = HookStore(manager, host, args.action, power, plug, client)
            store.actor = await manager.kube.whoami()
            say = partial(print, f"{args.host}:", flush=True)
            return await _hand_off(manager, args.host, args.action, store, seconds(args.timeout), say)

        return await (_alone(manager, work, seconds(args.timeout)) if args.action == CYCLE else work())


def parser(summary: str | None) -> ArgumentParser:
    common = ArgumentParser(description=summary, formatter_class=RawDescriptionHelpFormatter)
    common.add_argument("action", choices=(WAKE, SLEEP, FORCE_SLEEP, CYCLE))
    common.add_argument("host", help="the name of an SSHHost")
    common.add_argument("address", help="the device's address")
    common.add_argument("outlet")
    durations = {"halt-grace": "30s", "boot-timeout": "5m", "min-off-time": "10s", "timeout": "30m"}
    for flag, default in durations.items():
        common.add_argument(f"--{flag}", default=default, metavar="DURATION", help=f"default: {default}")
    return common


def run(args: Namespace, device: Json, variables: Mapping[str, str]) -> NoReturn:
    """`variables` names the environment variable for each key of the driver's Secret."""
    secret = credentials(
        {key: os.fsencode(os.environ[name]) for key, name in variables.items() if name in os.environ}
    )
    try:
        spec = PowerDeviceSpec.model_validate({"address": args.address, **device})
        end = asyncio.run(_switch(args, spec, secret))
    except (KpsshError, ValueError) as error:
        sys.exit(f"error: {describe(error) if isinstance(error, ValidationError) else error}")
    # The state machine recommends a command that works only with spec.power, so name the hook instead.
    text = end.text.replace(f"`kpssh host cycle {args.host}`", "this hook's `cycle`")
    failure = f"{args.action} of {args.host} {'failed' if end.result == 'failed' else 'timed out'}"
    sys.exit(0 if end.result == "done" else f"error: {failure}: {text}")
