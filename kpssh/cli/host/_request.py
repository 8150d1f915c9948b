"""What the commands that park and power hosts share: they make a request, and follow it."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import OPERATOR, timeout_seconds, with_role
from kpssh.cli.common.output import if_interrupted

if TYPE_CHECKING:
    from kpssh.api.host import SSHHost
    from kpssh.fleet.runtime.manager import Manager
    from kpssh.fleet.runtime.settings import Settings

Timeout = Annotated[
    str, typer.Option(metavar="DURATION", help="How long to follow the request. 0s does not wait.")
]
USUAL_TIMEOUT = "15m"


def request(
    settings: "Settings",
    action: str,
    names: Sequence[str],
    timeout: str,
    reason: str = "",
    lasts: str | None = None,
) -> None:
    import asyncio

    wait = timeout_seconds(timeout)
    with if_interrupted("a request that was made still stands"):
        raise typer.Exit(0 if asyncio.run(_all(settings, action, names, wait, reason, lasts)) else 1)


async def _all(
    settings: "Settings", action: str, names: Sequence[str], wait: float, reason: str, lasts: str | None
) -> bool:
    import asyncio

    from kpssh.api.host import SSHHost
    from kpssh.fleet.runtime.manager import open_manager
    from kpssh.power import requests

    async with open_manager("cli", settings) as manager:
        # Every name is checked first, so that a typing mistake leaves the whole fleet as it is.
        known = {host.name: host for host in await manager.kube.list(SSHHost, settings.pool_namespace)}
        if missing := [name for name in names if name not in known]:
            raise KpsshError(f"namespace {settings.pool_namespace} has no SSHHost {', '.join(missing)}")
        hosts = [known[name] for name in names]
        for host in hosts:
            requests.changes(host, action, by_person=True, reason=reason)
        if wait:
            await manager.caches.sync(manager.caches.hosts)
        actor = await manager.kube.whoami()
        return all(
            await asyncio.gather(*(_one(manager, action, host, wait, actor, reason, lasts) for host in hosts))
        )


async def _one(
    manager: "Manager", action: str, host: "SSHHost", wait: float, actor: str, reason: str, lasts: str | None
) -> bool:
    from kpssh.power import progress, requests

    began = time.monotonic()

    def say(text: str) -> None:
        typer.echo(f"{time.monotonic() - began:6.1f}s  {host.name}: {text}")

    try:
        host = await requests.submit(manager, host, action, actor, reason, lasts=lasts)
    except KpsshError as error:
        typer.echo(f"error: {host.name}: {with_role(error, OPERATOR)}", err=True)
        return False
    if not wait:
        typer.echo(f"{host.name}: {action} requested")
        return True
    end = await progress.follow(manager.caches.hosts, action, host, wait, say)
    if end.result != "done":
        late = "not done yet, and the request stands: " if end.result == "pending" else ""
        typer.echo(f"error: {host.name}: {late}{end.text}", err=True)
    return end.result == "done"
