"""Running one phase of a profile on a host, behind the epoch fence."""

import logging
from collections.abc import Awaitable, Callable

from prometheus_client import Histogram

from kpssh.api import transitions
from kpssh.api.host import SHIM_OUTDATED, HostState, HostStatus, SSHHost
from kpssh.api.profile import PhaseName, SSHJoinProfile
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import utcnow
from kpssh.fleet.access import Access
from kpssh.kube.client import Kube
from kpssh.kube.writes import update_status
from kpssh.profiles.environment import Inputs, Prepared, prepare
from kpssh.ssh import Phase, Refused, StaleEpoch, check_signature

log = logging.getLogger(__name__)

DURATION = Histogram(
    "kpssh_instance_phase_duration_seconds",
    "How long a phase took on a host.",
    ["phase", "outcome"],
    buckets=(0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600),
)

Change = Callable[[SSHHost], HostStatus]


def start_phase_series(*phases: str) -> None:
    for phase in phases:
        for outcome in ("success", "error"):
            DURATION.labels(phase, outcome)


def addresses(host: SSHHost) -> Inputs:
    """The host's addresses, which are the only inputs of `leave` and of the phases that stop it."""
    return Inputs(host_address=host.spec.address, node_address=host.node_address)


def ready_phase(host: SSHHost, profile: SSHJoinProfile, phase: PhaseName, inputs: Inputs) -> Prepared:
    """Prepares a phase. Raises `ProfileError` or `Refused` for faults that show without touching the host."""
    verified = host.spec.exec_mode == "Verified"
    prepared = prepare(profile, phase, inputs, verified)
    if verified:
        check_signature(phase, prepared.script, prepared.signature, host.spec.trusted_signers, utcnow())
    return prepared


def why_cannot_run(host: SSHHost, profile: SSHJoinProfile, phase: PhaseName) -> str | None:
    """Why the host has to go without `fetch` or `maintain`, and the fix."""
    if (script := profile.script(phase)) is None:
        return f"profile {profile.name} has no `{phase}` script; add one, or apply the shipped profile again"
    if (outdated := host.status.condition(SHIM_OUTDATED)) and host.spec.exec_mode == "Verified":
        return outdated.message
    try:
        if host.spec.exec_mode == "Verified":
            check_signature(phase, script, profile.signature(phase), host.spec.trusted_signers, utcnow())
    except Refused:
        return (
            f"it would refuse the `{phase}` script of profile {profile.name}; run `kpssh profile sign` again"
        )
    return None


class PhaseRunner:
    """Runs phases on one host, until anyone else starts a phase there or the host's claim changes.

    From then on every write through it raises `Illegal`, because each is a compare-and-swap. So a
    deposed leader records nothing, and the host itself refuses its phases by their epoch.
    """

    def __init__(self, kube: Kube, access: Access, host: SSHHost) -> None:
        self.host = host
        self.access = access
        self._kube = kube

    def check(self, host: SSHHost | None) -> SSHHost:
        held = self.host.status
        if host is None or (host.status.epoch, host.status.claim_ref) != (held.epoch, held.claim_ref):
            raise transitions.Illegal(f"someone else is working on host {self.host.name}")
        return host

    async def refresh(self) -> SSHHost:
        """Reads the host again, uncached. Call it before a destructive step."""
        self.host = self.check(await self._kube.fresh(self.host))
        return self.host

    async def write(self, change: Change) -> SSHHost:
        self.host = await update_status(self._kube, self.host, lambda host: change(self.check(host)))
        return self.host

    async def record(self, **fields: object) -> SSHHost:
        return await self.write(lambda host: host.status.but(**fields))

    async def run(
        self,
        profile: SSHJoinProfile,
        phase: PhaseName,
        intent: Change,
        inputs: Inputs | None = None,
        confirm: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Writes `intent` with the next epoch, and then runs the phase.

        `intent` sees the host as the API holds it, and raises `Illegal` if the phase is no longer called for.
        `confirm` runs after that write, right before the phase, and raises to call it off.
        """
        prepared = ready_phase(self.host, profile, phase, inputs or addresses(self.host))
        try:
            await self._run(prepared, phase, intent, confirm)
        except StaleEpoch as stale:
            # This write fails if anyone else has raised the epoch. If it lands, the API had lost count.
            await self.record(epoch=max(stale.seen, self.host.status.epoch + 1))
            await self._run(prepared, phase, intent, confirm)

    async def _run(
        self,
        prepared: Prepared,
        phase: PhaseName,
        intent: Change,
        confirm: Callable[[], Awaitable[None]] | None,
    ) -> None:
        host = await self.write(lambda host: transitions.fence(host.but(status=intent(host))))
        if confirm:
            await confirm()
        request = Phase(
            name=phase,
            script=prepared.script,
            env=prepared.env,
            timeout=prepared.timeout,
            fence=host.uid,
            epoch=host.status.epoch,
            signature=prepared.signature,
            secrets=prepared.secrets,
        )
        started, outcome = monotonic(), "error"
        try:
            await self.access.connections.run(self.access.target(host), request)
            outcome = "success"
        finally:
            took = monotonic() - started
            DURATION.labels(phase, outcome).observe(took)
            context = {"host": host.name, "phase": phase, "outcome": outcome, "seconds": round(took, 2)}
            log.info("ran a phase", extra=context)


def while_in(*states: HostState) -> Change:
    """The intent of a phase that changes nothing in status, and applies only in these states."""

    def intent(host: SSHHost) -> HostStatus:
        if host.state not in states:
            raise transitions.Illegal(f"host {host.name} is {host.state} now")
        return host.status

    return intent
