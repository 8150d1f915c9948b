"""Which hosts a command is for: those that are named, all of them, or those that a selector matches."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import flag, host_names
from kpssh.cli.common.output import note

if TYPE_CHECKING:
    from kpssh.api.host import SSHHost
    from kpssh.fleet.runtime.settings import Settings

Hosts = Annotated[
    list[str] | None, typer.Argument(metavar="HOST", show_default=False, autocompletion=host_names)
]
Every = Annotated[bool, typer.Option("--all", help="Every host that this command applies to.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="With --all or -l, ask no question.")]
Selector = Annotated[
    str | None, flag("SELECTOR", "As --all, but only the hosts with these labels.", "--selector", "-l")
]


def chosen(
    settings: "Settings",
    names: list[str] | None,
    every: bool,
    selector: str | None,
    applies: Callable[["SSHHost"], object] = bool,
    ask: str | None = None,
) -> list[str]:
    """Given names are returned unchecked. With --all or -l, the user must confirm the action in `ask`."""
    import asyncio

    from kpssh.api.host import SSHHost
    from kpssh.api.values.selector import parse_selector
    from kpssh.console.words import natural, some
    from kpssh.kube.client import connect

    if bool(names) + every + bool(selector) != 1:
        raise KpsshError("name some hosts, or give one of --all and -l")
    if names:
        return list(dict.fromkeys(names))
    wanted, namespace = parse_selector(selector or ""), settings.pool_namespace

    async def listed() -> list[SSHHost]:
        async with connect(settings.kubeconfig, settings.kube_context) as kube:
            return await kube.list(SSHHost, namespace)

    hosts = asyncio.run(listed())
    matching = [host for host in hosts if wanted.matches({**host.spec.node_labels, **host.labels})]
    if not matching:
        raise KpsshError(f"namespace {namespace} has no SSHHost" + (f" with {selector}" if selector else ""))
    if not (found := sorted((host.name for host in matching if applies(host)), key=natural)):
        raise KpsshError("this command applies to none of those hosts; name one to see why")
    if skipped := sorted({host.name for host in matching} - set(found), key=natural):
        note(f"note: this does not apply to {some(skipped)}")
    if ask and not sys.stdin.isatty():
        raise KpsshError(f"this would {ask} {some(found)}; add --yes to go ahead")
    if ask:
        typer.confirm(f"This will {ask} {some(found)}. Go ahead?", abort=True, err=True)
    return found
