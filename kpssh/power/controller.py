"""The leader's work: a queue of hosts to advance, and a queue of devices to poll."""

from collections.abc import Callable
from contextlib import aclosing
from datetime import datetime

from kpssh.api import holds
from kpssh.api.conditions import IN_PERSONAL_USE, READY
from kpssh.api.core import Secret
from kpssh.api.host import SSHHost
from kpssh.api.power import PowerDevice, PowerStep
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import seconds, utcnow
from kpssh.fleet.leave import release_finalizer
from kpssh.fleet.pause import on_pause_change
from kpssh.fleet.phases import start_phase_series
from kpssh.fleet.runtime.endpoints import exporting
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import update_status
from kpssh.power import wiring
from kpssh.power.device import DeviceClient
from kpssh.power.drivers.base import Outlet, Reading
from kpssh.power.executor import Executor
from kpssh.power.hosts import SSHHosts
from kpssh.power.metrics import EnergyMeter, start_device_series
from kpssh.power.outlets import Fault, Plug, Sample
from kpssh.power.store import ClusterStore

_UNWELL_POLL = 10.0
_ORPHANED_HALT = 60.0


class Controller:
    def __init__(self, manager: Manager, wall: Callable[[], datetime] = utcnow) -> None:
        self._manager, self._caches = manager, manager.caches
        self._hosts = WorkQueue("power", self._advance)
        self._devices = WorkQueue("power-devices", self._poll)
        self._store = ClusterStore(manager)
        self._ssh = SSHHosts(manager)
        self._executor = Executor(self._store, self._ssh, self._hosts.add, wall)
        self._orphaned: dict[str, float] = {}
        self._meter = EnergyMeter(self._store.peers, self._own_devices)
        self._plugs: dict[str, Plug | Fault] = {}
        self._wiring = WorkQueue("power-wiring", self._follow_wiring)

    async def run(self) -> None:
        caches = self._caches
        start_phase_series("poweroff", "suspend")
        async with (
            aclosing(self._store),
            aclosing(self._ssh),
            self._executor,
            self._hosts,
            self._devices,
            self._wiring,
        ):
            with (
                exporting(self._meter.collect),
                caches.hosts.on_change(self._host_changed),
                caches.devices.on_change(self._device_changed),
                caches.secrets.on_change(self._secret_changed),
                caches.classes.on_change(self._settings_changed),
                caches.profiles.on_change(self._settings_changed),
                on_pause_change(caches, self._advance_all),
            ):
                await forever()

    def _advance_all(self) -> None:
        for host in self._store.peers():
            self._hosts.add(host.name)

    def _own_devices(self) -> list[PowerDevice]:
        return [device for device in self._caches.devices if device.segment == self._manager.settings.segment]

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        host = new or old
        assert host
        if not (old and new and (old.spec, old.segment) == (new.spec, new.segment)):
            self._executor.forget_observation(host.name)
            if host.spec.power or (old and old.spec.power):
                self._rewire(devices_changed=False)
            if not (new and new.spec.power):
                self._executor.forget(host.name)
        elif _probe_news(old) != _probe_news(new) and not new.parked:
            self._executor.forget_observation(host.name)
        self._hosts.add(host.name)
        is_off = host.status.power is not None and host.status.power.step is PowerStep.OFF
        if is_off and not new and self._manager.in_segment(host):
            message = (
                "its SSHHost was deleted while it slept, so its outlet stays off; add it again to wake it"
            )
            self._manager.events.warning(host, "LeftAsleep", message)
        if old and (new is None or _identity_news(old) != _identity_news(new)):
            for peer in (*self._caches.lookalikes(old), *self._caches.lookalikes(host)):
                self._hosts.add(peer.name)
        was, power = old and old.status.power, new and new.status.power
        if was and power and power.step is PowerStep.ASKING and was.step is not power.step:
            self._meter_before_halt(host)
        if host.spec.power and (was and (was.step, was.reason)) != (power and (power.step, power.reason)):
            device = self._caches.devices.get(host.spec.power.device_ref.name)
            for name in self._fed_by(device.name) if device and device.spec.max_powered else ():
                self._hosts.add(name)

    def _settings_changed(self, *_: object) -> None:
        for host in self._store.peers():
            if (power := host.status.power) and (power.sleep_failure or power.wake_failure):
                self._hosts.add(host.name)

    def _meter_before_halt(self, host: SSHHost) -> None:
        """Learns the idle draw from the reading before a halt, in case no poll saw the host idle."""
        if isinstance(plug := self._store.plugs.get(host.name), Plug):
            self._meter.learn_idle(host, self._store.client(host).sample(plug.outlet))

    def _device_changed(self, old: PowerDevice | None, new: PowerDevice | None) -> None:
        device = new or old
        if device and not (old and new and (old.spec, old.segment) == (new.spec, new.segment)):
            start_device_series(device.name)
            self._rewire(devices_changed=True)
            self._devices.add(device.name)

    def _secret_changed(self, old: Secret | None, new: Secret | None) -> None:
        secret = None if old and new and old.data == new.data else new or old
        for device in self._caches.devices:
            if secret and device.spec.secret_ref and device.spec.secret_ref.name == secret.name:
                self._devices.add(device.name)

    def _rewire(self, devices_changed: bool) -> None:
        self._store.rewire(devices_changed)
        self._wiring.add("all")

    async def _follow_wiring(self, _: str) -> None:
        """One host's outlet can put another's in conflict, or end a conflict."""
        old, self._plugs = self._plugs, self._store.plugs
        for name, plug in self._plugs.items():
            if plug != old.get(name) and (host := self._store.host(name)) and host.spec.power:
                self._hosts.add(name)
                self._devices.add(host.spec.power.device_ref.name)

    def _fed_by(self, device: str) -> list[str]:
        hosts = self._store.peers()
        return [host.name for host in hosts if host.spec.power and host.spec.power.device_ref.name == device]

    async def _advance(self, name: str) -> float | None:
        host = self._store.host(name)
        if host and host.spec.power is None:
            return await self._let_go(host)
        delay = await self._executor.advance(name)
        await self._store_draw(name)
        return delay

    async def _store_draw(self, name: str) -> None:
        """Call it between decisions: a write to the host would call off a halt that is beginning."""
        if (host := self._store.host(name)) and not host.halting and (draw := self._meter.news(host)):
            await update_status(self._manager.kube, host, lambda now: now.status.but(draw=draw))

    async def _let_go(self, host: SSHHost) -> float | None:
        """Clears the host's power status, park and finalizer after `spec.power` has been removed."""
        status = host.status.power
        if status is None:
            return None
        await release_finalizer(self._manager.kube, host)
        left = self._orphaned.setdefault(host.uid, monotonic()) + _ORPHANED_HALT - monotonic()
        if host.halting and left > 0:
            return left  # it may still answer, and must not be claimed as it goes down
        del self._orphaned[host.uid]
        if old_park := holds.unparking(holds.POWER, host.annotations):
            await self._store.annotate(host, old_park)
        await update_status(
            self._manager.kube,
            host,
            lambda current: None if current.spec.power else current.status.but(power=None, draw=None),
        )
        return None

    async def _poll(self, name: str) -> float | None:
        device = self._caches.devices.get(name)
        if device is None or device.segment != self._manager.settings.segment:
            self._store.retire(name)
            return None
        client = self._store.client_of(device)
        plugs = {host: self._store.plugs.get(host) for host in self._fed_by(name)}
        outlets = [Outlet(plug.outlet, host) for host, plug in plugs.items() if isinstance(plug, Plug)]
        await self._read(client, outlets)
        fault = wiring.device_fault(device.spec) or (client.fault.result if client.fault else None)
        await self._report(device, fault, bool(outlets))
        interval = max(1.0, seconds(device.spec.poll_interval))
        # Poll sooner only if the device is unreachable. Repeating a failed login could get kpssh banned.
        silent = isinstance(fault, Fault) and fault.reason == "DeviceUnreachable"
        return min(interval, _UNWELL_POLL) if silent else interval

    async def _read(self, client: DeviceClient, outlets: list[Outlet]) -> None:
        before = {outlet: _gist(client.sample(outlet.id)) for outlet in outlets}
        await client.poll(outlets)
        for outlet in outlets:
            sample = client.sample(outlet.id)
            self._meter.observe(host := self._store.host(outlet.host), sample)
            if _gist(sample) != before[outlet] or (host and self._meter.news(host)):
                self._hosts.add(outlet.host)

    async def _report(self, device: PowerDevice, fault: Reading | Fault | None, asked: bool) -> None:
        ready: bool | None
        if isinstance(fault, Fault):
            ready, reason, message = False, fault.reason, fault.message
            if not ((old := device.status.condition(READY)) and old.reason == reason):
                self._manager.events.warning(device, reason, message)
        elif asked:
            ready, reason, message = True, "Polled", ""
        else:
            ready, reason = None, "NoOutlets"
            message = "no host has a usable outlet on it, so it is not asked"
        generation = device.metadata.generation
        await update_status(
            self._manager.kube,
            device,
            lambda current: current.status.with_condition(
                READY, ready, utcnow(), reason, message, generation
            ),
        )


def _probe_news(host: SSHHost) -> object:
    return host.status.condition(READY), host.status.condition(IN_PERSONAL_USE)


def _identity_news(host: SSHHost) -> object:
    return host.status.identity, host.status.stranger, host.status.observed_boot_id


def _gist(sample: Sample | None) -> object:
    """The part of a sample that decisions depend on. It omits the watts, which change at every poll."""
    return sample and (sample.result.on if isinstance(sample.result, Reading) else sample.result)
