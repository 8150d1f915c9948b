"""`kpssh host release`. Deleting the SSHHost is what releases a worker, and the provider does the work."""

import asyncio
from collections.abc import Sequence

from kpssh.api import holds, karpenter, names
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.transitions import is_claimable
from kpssh.api.values.duration import utcnow
from kpssh.console.keys import revoke_key
from kpssh.console.removal import Removal
from kpssh.console.rotation import CURRENT, NEXT, PREVIOUS
from kpssh.console.setup import public_key
from kpssh.console.snapshot import Console
from kpssh.console.words import Say
from kpssh.fleet.runtime.manager import Manager
from kpssh.planner.state.offers import offer
from kpssh.power import requests
from kpssh.provider.adoption.claiming import pool_of
from kpssh.provider.nodeclaim.launch import create_claim
from kpssh.ssh import SSHError


async def release(
    console: Console,
    hosts: Sequence[str],
    *,
    force: bool,
    dry_run: bool,
    timeout: float,
    say: Say,
    progress: Say,
) -> None:
    manager, removal = console.manager, Removal(console, hosts, say, progress)
    if others := [host.name for host in removal.hosts if not host.spec.adoption]:
        raise KpsshError(
            f"{', '.join(others)} was not adopted; `kpssh host rm` drains and removes such a host"
        )
    if dry_run:
        return removal.rehearse()
    try:
        async with asyncio.timeout(timeout or None):
            for host in removal.hosts if timeout and not force else ():
                if not (host.adopted or host.released) and host.status.last_membership:
                    await _join_again(manager, host.name, progress)
    except TimeoutError:
        raise KpsshError(
            "nothing was released, because a host did not join in time; see `kpssh status`"
        ) from None
    await manager.caches.sync(manager.caches.secrets)
    try:
        await removal.run(force, timeout)
    finally:
        for host in (each for each in removal.hosts if names.COPIED_KEY in each.annotations):
            current = await manager.kube.fresh(host)
            if current and not current.deleting:
                continue
            if failure := "its release has not ended" if current else await _revoke(manager, host):
                line = f"the line that ends in `kpssh` from ~{host.spec.user}/.ssh/authorized_keys"
                progress(f"warning: {host.name}: the pool's key is still there ({failure}); remove {line}")
    return None


async def _join_again(manager: Manager, name: str, progress: Say) -> None:
    """An EKS Hybrid Node that is out has no Node to give back, so it first gets one."""
    caches, asked = manager.caches, False
    while host := caches.hosts.get(name):
        claim = next((each for each in caches.claims if each.ours and each.host_name == name), None)
        if claim and claim.status.holds(karpenter.INITIALIZED) and not claim.deleting:
            return
        if not asked:
            progress(f"{name}: joining the cluster again")
            asked = True
            if host.spec.power:
                await requests.submit(manager, host, holds.WAKE, await manager.kube.whoami(), "its release")
        if (found := pool_of(caches, host)) is None:
            raise KpsshError(f"{name} is out of the cluster, and no NodePool could join it; use --force")
        if claim is None and is_claimable(host, utcnow()):
            await create_claim(manager, offer(host, found[1], found[0]), {}, "adopted")
        await asyncio.sleep(0.2)


async def _revoke(manager: Manager, host: SSHHost) -> str | None:
    """Returns why the key could not be removed."""
    if (secret := manager.caches.secrets.get(host.spec.ssh_key_secret_ref.name)) is None:
        return "its Secret is gone"
    try:
        async with manager.access() as access:
            # During a rotation the host may have any of these keys. The open connection needs none.
            for key in filter(None, map(secret.value, (NEXT, PREVIOUS, CURRENT))):
                await revoke_key(
                    access, host, public_key(key, secret.value("passphrase"), f"Secret {secret.key}")
                )
    except SSHError as error:
        return str(error)
    return None
