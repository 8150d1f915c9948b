"""`kpssh drain`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.cli.common.options import Reason, timeout_seconds, with_settings
from kpssh.cli.common.output import if_interrupted

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def drain(
    settings: "Settings",
    wake: Annotated[bool, typer.Option(help="Wake sleeping hosts, since nothing will afterwards.")] = True,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long to wait.")] = "15m",
    undo: Annotated[bool, typer.Option("--undo", help="Give the hosts back to the pool.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    reason: Reason = "",
) -> None:
    """Take every host out of the cluster, and leave it awake and parked.

    Pods are evicted, within their disruption budgets. An adopted worker is released instead, and keeps its
    pods. Afterwards no finalizer is left, and kpssh can be uninstalled. Its processes must be running.
    """
    import asyncio

    wait = timeout_seconds(timeout)
    if not (undo or yes):
        typer.confirm(
            f"Drain the hosts of namespace {settings.pool_namespace}, and release its adopted workers?",
            abort=True,
        )
    with if_interrupted("run this again, or `kpssh drain --undo`"):
        asyncio.run(_run(settings, wake, wait, undo, reason))


async def _run(settings: "Settings", wake: bool, wait: float, undo: bool, reason: str) -> None:
    from kpssh.fleet import decommission
    from kpssh.kube.client import connect

    namespace = settings.pool_namespace
    async with connect(settings.kubeconfig, settings.kube_context) as kube:
        if undo:
            typer.echo(f"hosts given back to the pool: {await decommission.undo(kube, namespace)}")
            return
        hosts = await decommission.drain(kube, namespace, wait, wake, typer.echo, reason=reason)
        typer.echo(f"hosts: {decommission.summary(hosts)}. `kpssh drain --undo` gives them back")
