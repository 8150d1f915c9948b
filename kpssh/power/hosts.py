"""What the power process does over SSH: it observes hosts, gives them a test load, and halts them."""

from collections.abc import Awaitable, Callable

from kpssh.api import attribution, transitions
from kpssh.api.base import Metadata
from kpssh.api.host import HostStatus, SSHHost
from kpssh.api.profile import PhaseName, ProfileSpec, Scripts, SSHJoinProfile
from kpssh.api.values.clock import monotonic
from kpssh.fleet.observation import Observation
from kpssh.fleet.phases import PhaseRunner
from kpssh.fleet.runtime.caches import Caches
from kpssh.fleet.runtime.manager import Manager
from kpssh.power.machine.view import Attempt
from kpssh.power.outlets import Fault
from kpssh.profiles.environment import ProfileError
from kpssh.ssh import SSHError


def poweroff_profile(caches: Caches, host: SSHHost) -> SSHJoinProfile:
    installed = (host.status.installed_profile or "").partition("@")[0]
    selecting = sorted(each.spec.join_profile_ref.name for each in caches.classes if each.selects(host))
    for name in (installed, attribution.membership_of(host).profile, *selecting):
        if profile := caches.profiles.get(name):
            return profile
    # No profile applies. One without a `poweroff` script gets Raw mode's default.
    spec = ProfileSpec(scripts=Scripts(join="false", leave="false"))
    return SSHJoinProfile(metadata=Metadata(name="(none)"), spec=spec)


class SSHHosts:
    def __init__(self, manager: Manager) -> None:
        self._manager, self._access = manager, manager.access()

    async def aclose(self) -> None:
        await self._access.connections.close()

    async def observe(self, host: SSHHost) -> Observation:
        return await self._access.observe(host)

    async def load(self, host: SSHHost, seconds: float) -> None:
        await self._access.load(host, seconds)

    def disconnect(self, name: str) -> None:
        self._access.connections.forget(name)

    async def halt(self, host: SSHHost, confirm: Callable[[], Awaitable[None]]) -> Attempt:
        def unchanged(current: SSHHost) -> HostStatus:
            if current.metadata.resource_version != host.metadata.resource_version:
                raise transitions.Illegal(f"host {host.name} has changed since its halt was decided")
            return current.status

        runner = PhaseRunner(self._manager.kube, self._access, host)
        suspends = host.status.power and host.status.power.suspended
        phase: PhaseName = "suspend" if suspends else "poweroff"
        try:
            await runner.run(poweroff_profile(self._manager.caches, host), phase, unchanged, confirm=confirm)
        except (SSHError, ProfileError) as error:
            untouched = not (isinstance(error, SSHError) and error.started)
            fault = Fault("HaltFailed", f"it could not be {'suspended' if suspends else 'halted'}: {error}")
            return Attempt(monotonic(), fault=fault, untouched=untouched)
        return Attempt(monotonic())
