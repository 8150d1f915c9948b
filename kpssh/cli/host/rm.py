"""`kpssh host rm`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.cli.common.options import AsManifests, DryRun, timeout_seconds, with_settings
from kpssh.cli.common.output import note, outcomes
from kpssh.cli.host._choice import Every, Hosts, Selector, Yes, chosen

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def rm(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    yes: Yes = False,
    force: Annotated[
        bool, typer.Option("--force", help="Forget a host even if it cannot leave, or is being switched.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait. 0s does not wait.")
    ] = "15m",
    dry_run: DryRun = False,
    output: AsManifests = None,
) -> None:
    """Drain hosts, make them leave the cluster, and delete their SSHHosts.

    What was installed stays on them; `kpssh host uninstall` removes it. An adopted worker is released, and
    not drained.
    """
    import asyncio

    from kpssh.api.manifests.writing import to_yaml
    from kpssh.console.removal import Removal
    from kpssh.console.snapshot import open_console

    wait = timeout_seconds(timeout)
    names = chosen(settings, hosts, every, selector, ask=None if yes or dry_run else "drain and remove")

    async def run() -> None:
        async with open_console(settings) as console:
            removal = Removal(console, names, outcomes(dry_run, aside=bool(output)), note)
            if output:
                typer.echo(to_yaml(removal.manifests()), nl=False)
            if dry_run:
                removal.rehearse()
            else:
                await removal.run(force, wait)

    asyncio.run(run())
