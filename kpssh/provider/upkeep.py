"""Running `install` or `uninstall` on an idle host, because a person asked.

A hold keeps the host awake and out of the pool meanwhile. It is lifted only when the script is known to
have ended. So a command that is killed leaves the host parked, and the next one takes over by raising
the epoch.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from kpssh.api import holds, transitions
from kpssh.api.base import Json
from kpssh.api.errors import KpsshError
from kpssh.api.host import ZOMBIE, HostStatus, SSHHost
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.profile import PhaseName, SSHJoinProfile
from kpssh.fleet.access import Access
from kpssh.fleet.phases import PhaseRunner, addresses, ready_phase
from kpssh.fleet.runtime.manager import Manager, open_manager
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.writes import update, update_status
from kpssh.profiles.environment import Inputs
from kpssh.provider.host.cluster_info import class_inputs
from kpssh.ssh import ScriptFailed, SSHError


class Occupied(KpsshError):
    """The host is busy, asleep or parked by someone else, so no script may run on it."""


def require_idle(host: SSHHost, parked_too: bool) -> None:
    status, held = host.status, host.holds
    if host.deleting:
        raise Occupied("it is being deleted")
    if status.claim_ref:
        raise Occupied(f"it serves NodeClaim {status.claim_ref.name}; wait until it has left")
    if host.state not in transitions.UNCLAIMED or status.membership or status.holds(ZOMBIE):
        raise Occupied("it has not finished leaving the cluster")
    if held.of(holds.POWER) or (held.request and held.request.request != holds.WAKE):
        raise Occupied(f"it is asleep or being switched; run `kpssh host wake {host.name}` first")
    if host.turn:
        raise Occupied("it is being maintained; wait until that has ended")
    if not parked_too and (other := next((each for each in held.parks if each.owner != holds.UPKEEP), None)):
        raise Occupied(f"{other} has parked it; add --parked to go ahead regardless")


def class_of(host: SSHHost, classes: Sequence[SSHNodeClass]) -> SSHNodeClass:
    selecting = [node_class for node_class in classes if node_class.selects(host)]
    if not selecting:
        among = ", ".join(node_class.name for node_class in classes) or "there is none"
        raise KpsshError(f"no SSHNodeClass selects it ({among}); check its labels")
    if len(selecting) > 1:
        raise KpsshError(f"{' and '.join(each.name for each in selecting)} select it; choose with --class")
    return selecting[0]


class Upkeep:
    def __init__(
        self, manager: Manager, access: Access, classes: list[SSHNodeClass], parked_too: bool, actor: str
    ) -> None:
        self._manager = manager
        self._access = access
        self._classes = classes
        self._parked_too = parked_too
        self._hold = holds.Hold(owner=holds.UPKEEP, actor=actor, park=True, request=holds.WAKE)

    async def host(self, name: str) -> SSHHost:
        namespace = self._manager.caches.namespace
        if (host := await self._manager.kube.get(SSHHost, name, namespace)) is None:
            raise KpsshError(f"there is no such SSHHost in namespace {namespace}")
        return host

    async def selected(self) -> list[str]:
        hosts = await self._manager.kube.list(SSHHost, self._manager.caches.namespace)
        return [host.name for host in hosts if any(each.selects(host) for each in self._classes)]

    async def warm(self, name: str) -> str:
        host = await self.host(name)
        require_idle(host, self._parked_too)
        node_class = class_of(host, self._classes)
        profile = await self._profile(node_class.spec.join_profile_ref.name)
        if not profile.script("install"):
            await update_status(self._manager.kube, host, lambda now: now.status.but(backoff=None))
            return f"{profile.name} has nothing to install"
        inputs = await class_inputs(self._manager, node_class, host)
        # A host that is warm already stays so, even if this fails: `install` is idempotent.
        half = host.status.installed_profile if profile.is_installed(host, node_class) else f"{profile.name}@"
        await self._run(host, profile, "install", inputs, half, (profile.release, node_class.vars_digest))
        return f"installed {profile.release}"

    async def uninstall(self, name: str, profile_name: str | None) -> str:
        host = await self.host(name)
        require_idle(host, self._parked_too)
        recorded = (host.status.installed_profile or "").partition("@")[0]
        # An install that failed has left no record, and may well have left files.
        profile_name = profile_name or recorded or class_of(host, self._classes).spec.join_profile_ref.name
        profile = await self._profile(profile_name)
        users = [each for each in self._classes if each.spec.join_profile_ref.name == profile.name]
        inputs = addresses(host)
        if any(each.selects(host) for each in users):
            inputs = await class_inputs(self._manager, class_of(host, users), host)
        await self._run(host, profile, "uninstall", inputs, f"{profile.name}@", (None, None))
        return f"uninstalled {profile.name}"

    async def _profile(self, name: str) -> SSHJoinProfile:
        if (profile := await self._manager.kube.get(SSHJoinProfile, name)) is None:
            raise KpsshError(f"SSHJoinProfile {name} does not exist; apply it")
        return profile

    async def _run(
        self,
        host: SSHHost,
        profile: SSHJoinProfile,
        phase: PhaseName,
        inputs: Inputs,
        meanwhile: str | None,
        after: tuple[str | None, str | None],
    ) -> None:
        """`meanwhile` is installedProfile during the script. `after` is it and installedVars on success."""
        ready_phase(host, profile, phase, inputs)
        seen = await self._access.observe(host)
        verdict = self._manager.caches.judge(host, seen)
        facts = seen.require_facts()
        if verdict.conflict:
            raise verdict.conflict
        if verdict.kubelets:
            raise Occupied(f"{' and '.join(verdict.kubelets)} runs on it")

        def intent(now: SSHHost) -> HostStatus:
            require_idle(now, self._parked_too)
            if not now.holds.of(holds.UPKEEP):
                raise Occupied("someone has just unparked it")
            pin = now.status.host_key_fingerprint or facts.fingerprint
            return now.status.but(installed_profile=meanwhile, kubelet_version=None, host_key_fingerprint=pin)

        parked = await update(self._manager.kube, host, self._park)
        runner = PhaseRunner(self._manager.kube, self._access, parked)
        try:
            await runner.run(profile, phase, intent, inputs)
        except SSHError as error:
            # If our script never started, the script of an earlier, killed command may still be running.
            resumed = host.holds.of(holds.UPKEEP) is not None
            if not isinstance(error, ScriptFailed) and (error.started or resumed):
                raise KpsshError(f"{error}. The host stays parked; run this again to finish") from None
            await self._unpark(runner)
            raise
        finally:
            self._access.connections.forget(host.name)
        await runner.record(installed_profile=after[0], installed_vars=after[1], backoff=None)
        await self._unpark(runner)

    def _park(self, host: SSHHost) -> Json | None:
        """The patch that parks the host. It is a compare-and-swap, so it cannot race with a claim."""
        require_idle(host, self._parked_too)
        return {"metadata": {"annotations": holds.placing(self._hold, host.annotations)}}

    async def _unpark(self, runner: PhaseRunner) -> None:
        def unparked(host: SSHHost) -> Json | None:
            changes = holds.lifting(holds.UPKEEP, runner.check(host).annotations)
            return {"metadata": {"annotations": changes}} if changes else None

        await update(self._manager.kube, runner.host, unparked)


@asynccontextmanager
async def open_upkeep(settings: Settings, class_name: str | None, parked_too: bool) -> AsyncIterator[Upkeep]:
    async with open_manager("cli", settings) as manager:
        classes = [each for each in await manager.kube.list(SSHNodeClass) if class_name in (None, each.name)]
        if class_name and not classes:
            raise KpsshError(f"SSHNodeClass {class_name} does not exist")
        await manager.sync_for_logins()
        async with manager.access() as access:
            yield Upkeep(manager, access, classes, parked_too, await manager.kube.whoami())
