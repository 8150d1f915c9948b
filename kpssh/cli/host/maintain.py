"""`kpssh host maintain`."""

from typing import TYPE_CHECKING

import typer

from kpssh.cli.common.options import timeout_seconds, with_settings
from kpssh.cli.common.output import if_interrupted, printable
from kpssh.cli.host._choice import Every, Hosts, Selector, Yes, chosen
from kpssh.cli.host._request import Timeout

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def maintain(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    yes: Yes = False,
    timeout: Timeout = "2h",
) -> None:
    """Wake or drain each host in turn, run the profile's maintain, and reboot it if its system asks.

    It follows the rules of a maintenance window, and needs none. The request stands for a day.
    """
    import asyncio

    from kpssh.console.maintenance import request

    wait = timeout_seconds(timeout)
    names = chosen(settings, hosts, every, selector, ask=None if yes else "drain and update")
    with if_interrupted("a request that was made still stands"):
        failures = asyncio.run(request(settings, names, wait, lambda line: typer.echo(printable(line))))
    for name, why in failures.items():
        typer.echo(printable(f"error: {name}: {why}"), err=True)
    raise typer.Exit(bool(failures))
