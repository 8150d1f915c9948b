"""Carries out a host's turn: waits until it is drained and up, updates it, reboots it and awaits its probe.

The step in the status also holds the host awake and out of the pool. A new leader repeats that step.
"""

from dataclasses import dataclass, replace

from kpssh.api import holds, transitions
from kpssh.api.conditions import READY
from kpssh.api.core import Node
from kpssh.api.errors import KpsshError
from kpssh.api.host import ZOMBIE, HostState, HostStatus, SSHHost
from kpssh.api.maintenance import (
    INSTALL_FAILED,
    NOT_BACK,
    NOT_STARTED,
    UPDATE_FAILED,
    MaintenanceFailure,
    Turn,
)
from kpssh.api.maintenance import MaintenanceStep as Step
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.power import CHECKING, MAX_POWERED, PowerState
from kpssh.api.profile import PhaseName, SSHJoinProfile
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import seconds, utcnow
from kpssh.fleet.access import Access
from kpssh.fleet.observation import MOST_SKEW, Verdict
from kpssh.fleet.pause import fresh_pause
from kpssh.fleet.phases import PhaseRunner, addresses
from kpssh.fleet.runtime.manager import Manager
from kpssh.planner.maintenance.eligibility import held, held_down
from kpssh.planner.state.adopted import has_workload
from kpssh.profiles.errors import ProfileError
from kpssh.provider.host.cluster_info import class_inputs
from kpssh.ssh import Facts, ScriptFailed, SSHError, Unreachable

# The seconds that a step may wait, beyond the host's bootTimeout. A shutdown can take over three minutes.
_PATIENCE = 300
_USUAL_BOOT_TIMEOUT = "10m"
_MOST_DROPS = 3
_LOOK_AGAIN = 1.0
# The exit status with which `maintain` says that it has not touched the system: EX_TEMPFAIL.
_NOTHING_CHANGED = 75


class _Failed(Exception):
    """The turn ends, and stops the round."""


class _Postponed(Exception):
    """The turn ends, and the host is still due."""


@dataclass
class _NotYet(Exception):
    then: _Failed | _Postponed
    """What happens if the wait lasts."""


@dataclass
class _Memory:
    turn: Turn
    waiting_since: float | None = None
    drops: int = 0
    installing: bool = False
    has_updated: bool = False
    has_asked_for_reboot: bool = False

    def reason_for(self, failure: Exception) -> str:
        if self.installing or (self.turn.trial and isinstance(failure, KpsshError)):
            return INSTALL_FAILED
        is_unchanged = isinstance(failure, ScriptFailed) and failure.exit_status == _NOTHING_CHANGED
        if self.turn.step is Step.PREPARING or (is_unchanged and not self.has_updated):
            return NOT_STARTED
        return UPDATE_FAILED if self.turn.step is Step.UPDATING and not self.has_updated else NOT_BACK


class Turns:
    def __init__(self, manager: Manager, access: Access) -> None:
        self._manager, self._access = manager, access
        self._memories: dict[str, _Memory] = {}

    async def advance(self, host: SSHHost) -> float | None:
        if (turn := host.turn) is None or (host.status.claim_ref and turn.step is Step.PREPARING):
            self._memories.pop(host.name, None)
            return None
        if host.name not in self._memories or self._memories[host.name].turn != turn:
            self._memories[host.name] = _Memory(turn)
        return await _Attempt(self._manager, self._access, host, self._memories[host.name]).run()


class _Attempt:
    def __init__(self, manager: Manager, access: Access, host: SSHHost, memory: _Memory) -> None:
        self._manager, self._memory = manager, memory
        self._runner = PhaseRunner(manager.kube, access, host)
        self._class = manager.caches.classes.get(memory.turn.node_class)
        self._profile = manager.caches.profiles.get(
            self._class.spec.join_profile_ref.name if self._class else None
        )

    async def run(self) -> float | None:
        memory, power = self._memory, self._runner.host.spec.power
        try:
            await self._step()
        except _NotYet as wait:
            memory.waiting_since = memory.waiting_since or monotonic()
            patience = _PATIENCE + seconds(power.boot_timeout if power else _USUAL_BOOT_TIMEOUT)
            if monotonic() - memory.waiting_since < patience:
                return _LOOK_AGAIN
            await self._end(wait.then)
        except (_Failed, _Postponed, SSHError, ProfileError) as why:
            await self._end(why)
        return None

    async def _step(self) -> None:
        host, turn = self._runner.host, self._memory.turn
        if turn.step is Step.PROBING and (host.status.claim_ref or host.state == HostState.AVAILABLE):
            return await self._end(None)
        if why := held_down(host) or (host.status.claim_ref and "it is back in service"):
            raise _Postponed(why)
        if turn.step is Step.PROBING:
            ready = host.status.condition(READY)
            raise _NotYet(
                _Failed(f"it is not fit to join: {(ready and ready.message) or 'no probe has run'}")
            )
        if self._class is None or self._profile is None:
            raise _Postponed(f"SSHNodeClass {turn.node_class} or its profile has gone")
        facts, verdict = await self._look()
        if turn.step is Step.REBOOTING:
            if facts.boot_id != turn.boot_id:
                return await self._enter(Step.PROBING)
            if self._memory.has_asked_for_reboot:
                raise _NotYet(_Failed("it still runs long after `reboot`"))
            return await self._reboot(self._profile, facts, verdict)
        if turn.step is Step.PREPARING:
            await self._require_unused(verdict)
            if facts.clock is not None and abs(facts.clock - utcnow().timestamp()) > MOST_SKEW:
                raise _NotYet(_Failed("its clock is wrong, so no download would be trusted"))
            if facts.reboot_required is None and not turn.trial:
                raise _Postponed("its shim cannot run `maintain`")
            if facts.memory_cgroup is False:
                raise _Failed("it has no memory cgroup, so it could not join afterwards")
        if not self._memory.has_updated:
            await self._update(self._class, self._profile)
            facts, verdict = await self._look()
        if facts.reboot_required and not turn.trial:
            return await self._reboot(self._profile, facts, verdict)
        return await self._enter(Step.PROBING)

    async def _look(self) -> tuple[Facts, Verdict]:
        """Observes the host, once it is out of the cluster and has power."""
        host = self._runner.host
        if host.status.membership or host.status.holds(ZOMBIE) or host.state not in transitions.UNCLAIMED:
            raise _NotYet(_Failed("it has not finished leaving the cluster"))
        if host.spec.power and (power := host.status.power):
            own = host.holds.of(holds.MAINTAINER)
            is_taken_up = own and power.request == own.ticket and power.reason != CHECKING
            if is_taken_up and power.state is PowerState.FAILED and (power.parks or power.wake_failure):
                raise _Failed(f"it cannot be woken: {power.message}")
            if power.parks:
                late = _Postponed if power.reason == MAX_POWERED else _Failed
                raise _NotYet(late(f"it has not woken: {power.message}"))
        seen = await self._runner.access.observe(host)
        verdict = self._manager.caches.judge(host, seen)
        if fault := seen.error or verdict.conflict or verdict.foreign:
            raise _NotYet(_Failed(fault))
        if (facts := seen.require_facts()).stopping:
            raise _NotYet(_Failed("it is shutting down"))
        return facts, verdict

    async def _require_unused(self, verdict: Verdict) -> None:
        kube, host = self._manager.kube, await self._runner.refresh()
        if why := held(host, utcnow()) or await fresh_pause(kube, self._manager.caches.namespace):
            raise _Postponed(why)
        if verdict.work:
            postponed = _Postponed(verdict.work[0].holder)
            # A host that has just woken often runs its own daily updates.
            raise _NotYet(postponed) if verdict.work[0].kind == "PackageManager" else postponed
        if host.adopted:
            node, pods = (
                await kube.get(Node, host.name),
                await kube.list(Pod, fields=f"spec.nodeName={host.name}"),
            )
            if not (node and node.spec.unschedulable) or has_workload(pods, self._class):
                raise _Postponed("its Node is back in service")
        elif verdict.kubelets:
            raise _NotYet(_Failed(f"{verdict.kubelets[0]} still runs on it"))

    async def _update(self, node_class: SSHNodeClass, profile: SSHJoinProfile) -> None:
        host, memory = self._runner.host, self._memory
        if host.adopted:
            inputs = replace(addresses(host), vars=node_class.spec.vars)
        else:
            inputs = await class_inputs(self._manager, node_class, host)

        async def run(phase: PhaseName, **fields: object) -> None:
            memory.installing, memory.waiting_since = phase == "install", None
            try:
                await self._runner.run(
                    profile, phase, lambda now: self._moved(now, Step.UPDATING).but(**fields), inputs
                )
            except Unreachable as error:
                # An update may restart the network. The script goes on, and the next run waits for it.
                memory.drops += 1
                raise _NotYet(_Failed(error)) if memory.drops < _MOST_DROPS else error from None
            finally:
                memory.turn = self._runner.host.turn or memory.turn

        if not memory.turn.trial:
            await run("maintain")
        if profile.script("install") and (memory.turn.trial or self._lacks_install(host)):
            await run("install", installed_profile=f"{profile.name}@", kubelet_version=None)
            await self._runner.record(
                installed_profile=profile.release, installed_vars=node_class.vars_digest
            )
        memory.installing, memory.has_updated = False, True

    def _lacks_install(self, host: SSHHost) -> bool:
        """False for a host that has never had an install, or has that of another of its classes."""
        caches = self._manager.caches
        return bool(host.status.installed_profile) and not any(
            each.selects(host) and profile.is_installed(host, each)
            for each in caches.classes
            if (profile := caches.profiles.get(each.spec.join_profile_ref.name))
        )

    async def _reboot(self, profile: SSHJoinProfile, facts: Facts, verdict: Verdict) -> None:
        await self._require_unused(verdict)
        try:
            await self._runner.run(
                profile, "reboot", lambda now: self._moved(now, Step.REBOOTING, facts.boot_id)
            )
        finally:
            self._memory.turn = self._runner.host.turn or self._memory.turn
            self._runner.access.connections.forget(self._runner.host.name)
        self._memory.has_asked_for_reboot, self._memory.waiting_since = True, None

    async def _enter(self, step: Step) -> None:
        self._runner.access.connections.forget(self._runner.host.name)
        await self._runner.write(
            lambda now: self._own(now).status.maintained(turn=self._memory.turn.but(step=step))
        )

    def _own(self, host: SSHHost) -> SSHHost:
        if host.turn is None or host.turn.step is not self._memory.turn.step:
            raise transitions.Illegal(f"the turn of host {host.name} has moved on")
        return host

    def _moved(self, host: SSHHost, step: Step, boot_id: str | None = None) -> HostStatus:
        """The intent of a phase. It is a compare-and-swap, so the phase cannot race with a halt or a hold."""
        is_repeated = host.turn and host.turn.step is step
        if held_down(host) or (host.status.power and host.status.power.parks):
            raise transitions.Illegal(f"host {host.name} is wanted for something else")
        status = (host if is_repeated else self._own(host)).status
        return status.maintained(turn=self._memory.turn.but(step=step, boot_id=boot_id))

    async def _end(self, why: _Failed | _Postponed | KpsshError | None) -> None:
        host, memory, events = self._runner.host, self._memory, self._manager.events
        changes: dict[str, object] = {}
        if why is None and not memory.turn.trial:
            changes = {"last_time": utcnow(), "failure": None}
        elif why and not isinstance(why, _Postponed):
            reason = memory.reason_for(why)
            edition = self._profile.edition(self._class) if self._profile and self._class else ""
            failure = MaintenanceFailure(reason=reason, message=str(why), time=utcnow(), edition=edition)
            # A turn that never began keeps the earlier failure's reason, because it has mended nothing.
            earlier = host.maintenance_failure
            changes = {
                "failure": failure.but(reason=earlier.reason)
                if earlier and reason == NOT_STARTED
                else failure
            }
        self._runner.access.connections.forget(host.name)
        await self._runner.write(lambda now: self._own(now).status.maintained(turn=None, **changes))
        if isinstance(why, _Postponed):
            events.normal(host, "MaintenancePostponed", str(why))
        elif why:
            events.warning(host, "MaintenanceFailed", str(why))
        else:
            events.normal(
                host, "Maintained", "the upgrade installs" if memory.turn.trial else "it is up to date"
            )
