"""The power process's `StatusStore`, backed by the PowerDevices and SSHHosts in the API server."""

import asyncio

from kpssh.api import names
from kpssh.api.base import digest
from kpssh.api.holds import Changes
from kpssh.api.host import SSHHost
from kpssh.api.pause import Pause
from kpssh.api.power import CHECKING, PowerDevice, PowerState, PowerStatus
from kpssh.api.transitions import Illegal
from kpssh.fleet.leave import release_finalizer
from kpssh.fleet.observation import Observation, Verdict, with_identity
from kpssh.fleet.pause import fresh_pause
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.writes import add_finalizer, difference, update_status
from kpssh.power import requests, wiring
from kpssh.power.device import DeviceClient, secret_of
from kpssh.power.hosts import poweroff_profile
from kpssh.power.outlets import Fault, Plug

_WORRYING = (
    *("ForeignKubelet", "Unreachable", "LoginRefused", "AuthFailed", "HostKeyMismatch", "BadRequest"),
    *("Outage", "Recovery", "Restarted", "HaltFailed", "HaltTimeout", "Unproved", "Unidentified"),
)
_NOTABLE = ("Draining", "LoggedIn", "Inhibited", "PackageManager", "MaxPowered")


class ClusterStore:
    def __init__(self, manager: Manager) -> None:
        self._manager, self._caches = manager, manager.caches
        self._plugs: dict[str, Plug | Fault] | None = None
        self._known: wiring.Known = {}
        self._clients: dict[str, DeviceClient] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def rewire(self, devices_changed: bool) -> None:
        self._plugs = None
        if devices_changed:
            self._known.clear()

    @property
    def plugs(self) -> dict[str, Plug | Fault]:
        if self._plugs is None:
            devices = {device.name: device for device in self._caches.devices}
            self._plugs = wiring.wire(self.peers(), devices, self._known)
        return self._plugs

    def host(self, name: str) -> SSHHost | None:
        host = self._caches.hosts.get(name)
        return host if host and self._manager.in_segment(host) else None

    def peers(self) -> list[SSHHost]:
        return [host for host in self._caches.hosts if self._manager.in_segment(host)]

    def judge(self, host: SSHHost, seen: Observation) -> Verdict:
        return self._caches.judge(host, seen)

    def is_draining(self, host: SSHHost) -> bool:
        claim = self._caches.claims.get(host.status.claim_ref.name) if host.status.claim_ref else None
        return claim is None or claim.deleting

    def has_heartbeat(self, host: SSHHost) -> bool:
        return any(node.ready for node in self._caches.nodes_like(host))

    def settings(self, host: SSHHost) -> str:
        device = self._caches.devices.get(host.spec.power.device_ref.name) if host.spec.power else None
        classes = sorted(
            (each for each in self._caches.classes if each.selects(host)), key=lambda each: each.name
        )
        editable = (host, device, poweroff_profile(self._caches, host), *classes)
        return digest([each and each.metadata.generation for each in editable])

    def client(self, host: SSHHost) -> DeviceClient:
        assert host.spec.power
        device = self._caches.devices.get(host.spec.power.device_ref.name)
        assert device
        return self.client_of(device)

    def client_of(self, device: PowerDevice) -> DeviceClient:
        client, secret = self._clients.get(device.name), self._secret(device)
        if client is None or (client.spec, client.secret) != (device.spec, secret):
            self.retire(device.name)
            client = self._clients[device.name] = DeviceClient(device.spec, secret)
        return client

    def _secret(self, device: PowerDevice) -> dict[str, str] | None:
        ref = device.spec.secret_ref
        return secret_of(device, self._caches.secrets.get(ref.name) if ref else None)

    def retire(self, name: str) -> None:
        if client := self._clients.pop(name, None):
            self._closing.add(task := asyncio.create_task(client.aclose()))
            task.add_done_callback(self._closing.discard)

    async def aclose(self) -> None:
        for name in list(self._clients):
            self.retire(name)
        await asyncio.gather(*self._closing)

    async def update_finalizer(self, host: SSHHost) -> None:
        # With no usable outlet the switching could never finish, and the finalizer would stay for ever.
        switchable = isinstance(self.plugs.get(host.name), Plug)
        if switchable and host.owed_switching:
            await add_finalizer(self._manager.kube, host, names.FINALIZER)
        else:
            await release_finalizer(self._manager.kube, host, switchable=switchable)

    def pause(self) -> Pause | None:
        return self._caches.pause

    async def confirm_pause(self) -> None:
        if await fresh_pause(self._manager.kube, self._caches.namespace) and not self.pause():
            raise Illegal("kpssh has just been paused")

    async def confirm(self, host: SSHHost) -> None:
        assert host.spec.power
        await self.confirm_pause()
        if not await self._manager.kube.get(PowerDevice, host.spec.power.device_ref.name, host.namespace):
            raise Illegal(f"the PowerDevice of host {host.name} has gone")
        # An empty patch changes nothing, but fails if the host has changed or the Lease has lapsed.
        await self._manager.kube.patch(host, {})

    async def annotate(self, host: SSHHost, changes: Changes) -> None:
        await self._manager.kube.patch(host, {"metadata": {"annotations": changes}})

    async def drain(self, host: SSHHost) -> None:
        if not await requests.drain(self._manager.kube, host):
            raise Illegal(f"the NodeClaim of host {host.name} has gone")

    async def note(self, host: SSHHost, seen: Observation) -> None:
        await update_status(self._manager.kube, host, lambda current: with_identity(current, seen))

    async def save(self, host: SSHHost, status: PowerStatus) -> None:
        changes = difference(host.status.dump(), host.status.but(power=status).dump())
        await self._manager.kube.patch(host, {"status": changes}, subresource="status")
        self._announce(host, host.status.power or PowerStatus(), status)

    def _announce(self, host: SSHHost, old: PowerStatus, new: PowerStatus) -> None:
        events = self._manager.events
        if new.proved_by and (new.proved_outlet, new.proved_by) != (old.proved_outlet, old.proved_by):
            events.normal(host, "OutletProved", f"its outlet is known to feed it ({new.proved_by})")
        if (old.state, old.reason) == (new.state, new.reason) or new.reason == CHECKING:
            return
        if new.state in (PowerState.FAILED, PowerState.UNKNOWN) or new.reason in _WORRYING:
            events.warning(host, new.reason, f"power is {new.state}: {new.message}")
        elif old.state not in (new.state, PowerState.UNKNOWN) or new.reason in _NOTABLE:
            events.normal(host, f"Power{new.state}", new.message)
