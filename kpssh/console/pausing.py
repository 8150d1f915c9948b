"""`kpssh pause` and `kpssh resume`."""

from datetime import timedelta

from kpssh.api.core import Lease
from kpssh.api.errors import KpsshError
from kpssh.api.holds import check_reason
from kpssh.api.host import HostState, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pause import LEASE, Pause, pause_in
from kpssh.api.values.duration import utcnow
from kpssh.console.words import some
from kpssh.fleet.pause import fresh_pause, place
from kpssh.fleet.runtime.manager import open_manager
from kpssh.fleet.runtime.settings import Settings

LONGEST = timedelta(days=365)


def _no_fleet(namespace: str) -> KpsshError:
    return KpsshError(f"namespace {namespace} has no hosts, so nothing was changed; name kpssh's with -n")


async def pause_fleet(
    settings: Settings, reason: str, length: timedelta | None, everything: bool
) -> list[str]:
    check_reason(reason)
    if length is not None and not timedelta() < length <= LONGEST:
        raise KpsshError(
            "--for takes more than 0s, and a year at most; leave it out to pause until `kpssh resume`"
        )
    async with open_manager("cli", settings) as manager:
        kube, namespace = manager.kube, settings.pool_namespace
        # A pause in the wrong namespace would look like success, and stop nothing.
        if not await kube.list(SSHHost, namespace):
            raise _no_fleet(namespace)
        earlier, now = await fresh_pause(kube, namespace), utcnow()
        until = now + length if length else None
        pause = Pause(actor=await kube.whoami(), reason=reason, since=now, until=until, all=everything)
        manager.events.normal(await place(kube, namespace, pause), "Paused", pause.notice)
        hosts = await kube.list(SSHHost, namespace)
        claims = {claim.uid for claim in await kube.list(NodeClaim) if claim.deleting}
    going = [
        host.name
        for host in hosts
        if host.halting
        or host.state == HostState.LEAVING
        or (host.status.claim_ref and host.status.claim_ref.uid in claims)
    ]
    return [
        pause.notice,
        *([f"This replaces an earlier pause: {earlier}"] if earlier else []),
        *([f"These had begun to drain or halt, and that goes on: {some(going)}"] if going else []),
    ]


async def resume_fleet(settings: Settings) -> str:
    async with open_manager("cli", settings) as manager:
        kube, namespace = manager.kube, settings.pool_namespace
        if lease := await kube.get(Lease, LEASE, namespace):
            await kube.delete(lease, unchanged=True)
        elif not await kube.list(SSHHost, namespace):
            raise _no_fleet(namespace)
        if not (lease and (pause := pause_in(lease, utcnow()))):
            return "kpssh was not paused."
        manager.events.normal(lease, "Resumed", f"{await kube.whoami()} ended the pause")
        return f"Resumed. It had been paused by {pause.actor or 'hand'}" + (
            f" ({pause.reason})." if pause.reason else "."
        )
