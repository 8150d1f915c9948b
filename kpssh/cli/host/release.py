"""`kpssh host release`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.cli.common.options import DryRun, timeout_seconds, with_settings
from kpssh.cli.common.output import if_interrupted, note, outcomes
from kpssh.cli.host._choice import Every, Hosts, Selector, chosen

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def release(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Only remove kpssh's marks, and neither wake nor start the worker."),
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait. 0s does not wait.")
    ] = "15m",
    dry_run: DryRun = False,
) -> None:
    """Give adopted workers back, joined and running, with no trace of kpssh.

    A worker that sleeps is woken and uncordoned first. No pod restarts.
    """
    import asyncio

    from kpssh.console import release as releasing
    from kpssh.console.snapshot import open_console

    wait, say = timeout_seconds(timeout), outcomes(dry_run, aside=False)
    names = chosen(settings, hosts, every, selector, lambda host: host.spec.adoption)

    async def run() -> None:
        async with open_console(settings) as console:
            await releasing.release(
                console, names, force=force, dry_run=dry_run, timeout=wait, say=say, progress=note
            )

    with if_interrupted("a release that has begun goes on"):
        asyncio.run(run())
