"""`kpssh host adopt`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import AsManifests, DryRun, flag, with_settings
from kpssh.cli.common.output import note, outcomes, say
from kpssh.cli.host import _enrol as shared

if TYPE_CHECKING:
    from kpssh.api.base import Json
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def adopt(
    settings: "Settings",
    nodes: Annotated[list[str] | None, typer.Argument(metavar="NODE...", show_default=False)] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Every worker. The control plane is left out.")
    ] = False,
    selector: Annotated[
        str | None, flag("SELECTOR", "The Nodes with these labels.", "--selector", "-l")
    ] = None,
    user: shared.User = None,
    port: Annotated[str | None, flag("PORT", "The port of sshd. Default: 22.", "--port")] = None,
    address: Annotated[
        str | None, flag("ADDRESS", "For one Node. Default: the Node's own.", "--address")
    ] = None,
    copy_key: shared.CopyKey = False,
    secret: shared.KeySecret = None,
    device: shared.Device = None,
    outlet: shared.Outlets = None,
    policy: shared.Policy = None,
    sleep: shared.Sleep = None,
    idle_after: shared.IdleAfter = None,
    idle_watts: shared.IdleWatts = None,
    window: shared.Windows = None,
    segment: shared.Segment = None,
    dry_run: DryRun = False,
    output: AsManifests = None,
) -> None:
    """Take over workers that are already in the cluster, so that they can sleep. No pod restarts.

    It makes whatever is missing of the CRDs, the key, the profile, the class and the pool. If one Node is
    refused, none is adopted. For a worker that is adopted, it changes what you give.

    \b
    kpssh host adopt --all --user pi --copy-key --device poe --policy OnDemand
    """
    import asyncio

    from kpssh.api.manifests.writing import to_yaml
    from kpssh.console.adopt import Adopter, Request
    from kpssh.fleet.runtime.manager import open_manager

    if bool(nodes) + every + bool(selector) != 1:
        raise KpsshError(
            "name the Nodes, or give one of --all and -l; `kpssh assess` shows which could sleep"
        )
    values = {
        "user": user,
        "port": port,
        "address": address,
        "secret": secret,
        "segment": segment,
        "device": device,
        "policy": policy,
        "sleep": sleep,
        "idle_after": idle_after,
        "idle_watts": idle_watts,
        "window": ";".join(window or ()),
    }
    outlets = shared.outlets(outlet) if outlet else ()
    request = Request(nodes or (), selector or None, shared.given(values), outlets, copy_key, dry_run)

    async def run() -> tuple[list["Json"], list[str]]:
        async with open_manager("cli", settings) as manager:
            return await Adopter(manager, request, outcomes(dry_run, aside=bool(output)), note).run()

    manifests, outlook = asyncio.run(run())
    if output:
        typer.echo(to_yaml(manifests), nl=False)
    for line in ("", *(["Nothing was changed. Without --dry-run:"] if dry_run else []), *outlook):
        (note if output else say)(line)
