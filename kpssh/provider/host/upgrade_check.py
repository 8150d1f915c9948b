"""Checks a new profile or new vars on a host that is still serving pods, and runs `fetch` there."""

from kpssh.api.attribution import membership_of
from kpssh.api.host import HostState, HostStatus, SSHHost, UpgradeCheck
from kpssh.api.karpenter import NodeClaim
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.profile import PHASES, SSHJoinProfile
from kpssh.api.values.backoff import back_off
from kpssh.api.values.duration import utcnow
from kpssh.fleet.access import Access
from kpssh.fleet.phases import PhaseRunner, ready_phase, while_in, why_cannot_run
from kpssh.fleet.runtime.manager import Manager
from kpssh.planner.disruption.drift import is_upgrade
from kpssh.profiles.errors import ProfileError
from kpssh.provider.disruption.changes import seconds_until
from kpssh.provider.host.cluster_info import class_inputs
from kpssh.ssh import SSHError

FAILED = "UpgradeCheckFailed"
# Downloads share the site's uplink with the pods.
_AT_ONCE = 4


class UpgradeChecks:
    def __init__(self, manager: Manager, access: Access) -> None:
        self._manager, self._access = manager, access
        self._running = 0

    async def check(self, host: SSHHost, claim: NodeClaim) -> float | None:
        caches, runner = self._manager.caches, PhaseRunner(self._manager.kube, self._access, host)
        node_class, last = caches.classes.get(claim.class_name), membership_of(host).upgrade
        profile = caches.profiles.get(node_class.spec.join_profile_ref.name) if node_class else None
        if host.state != HostState.IN_USE or claim.deleting or caches.pause:
            return None
        if not (node_class and profile and is_upgrade(claim, node_class, profile)):
            await runner.write(lambda now: _with_check(now, None))
            return None
        check = UpgradeCheck(edition=profile.edition(node_class))
        failure = last.failure if last and last.edition == check.edition else None
        if last == check or (failure and failure.until > utcnow()):
            return seconds_until(failure.until if failure else None)
        if self._running >= _AT_ONCE:
            return 1
        self._running += 1
        try:
            await self._try(runner, node_class, profile)
        except (SSHError, ProfileError) as error:
            check = check.but(failure=back_off(failure, FAILED, str(error), utcnow(), 0))
            self._manager.events.warning(host, FAILED, f"it is not drained for the upgrade: {error}")
        finally:
            self._running -= 1
            self._access.connections.forget(host.name)
        await runner.write(lambda now: _with_check(now, check))
        return None

    async def _try(self, runner: PhaseRunner, node_class: SSHNodeClass, profile: SSHJoinProfile) -> None:
        host = runner.host
        inputs = await class_inputs(self._manager, node_class, host)
        for phase in (
            each for each in PHASES if each in ("install", "join", "leave") and profile.script(each)
        ):
            ready_phase(host, profile, phase, inputs)
        if why_cannot_run(host, profile, "fetch"):
            return
        seen = await self._access.observe(host)
        facts = seen.require_facts()
        if conflict := self._manager.caches.judge(host, seen).conflict:
            raise conflict
        if facts.reboot_required is not None:
            await runner.run(profile, "fetch", while_in(HostState.IN_USE), inputs)


def _with_check(host: SSHHost, check: UpgradeCheck | None) -> HostStatus:
    membership = host.status.membership
    return host.status.but(membership=membership and membership.but(upgrade=check))
