"""`kpssh history`."""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kpssh.cli.common.options import VIEWER, AsReport, Report, flag, host_names, with_settings
from kpssh.cli.common.output import STATE_COLOURS, Cell, note, table

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings(role=VIEWER)
def history(
    settings: "Settings",
    host: Annotated[str | None, typer.Argument(metavar="[HOST]", autocompletion=host_names)] = None,
    since: Annotated[
        str | None, flag("WHEN", "An age such as 12h or 7d, or a date. Default: 24h, or 30d for one host.")
    ] = None,
    output: AsReport = Report.TEXT,
) -> None:
    """Show each change of a host's state, with its time and its cause. Removed hosts are included."""
    import asyncio

    from kpssh.api.values.duration import utcnow
    from kpssh.console.reports.history import history
    from kpssh.console.reports.since import start_of
    from kpssh.kube.client import connect

    age = since or ("30d" if host else "24h")

    async def run() -> dict[str, Any]:
        start = start_of(age, utcnow())
        async with connect(settings.kubeconfig, settings.kube_context) as kube:
            return await history(kube, settings.pool_namespace, host and host.removeprefix("host/"), start)

    found = asyncio.run(run())
    if output == Report.JSON:
        typer.echo(json.dumps(found, indent=2))
        return
    rows: list[list[Cell]] = [
        [
            f"{datetime.fromisoformat(each['time']).astimezone():%Y-%m-%d %H:%M:%S %Z}",
            "" if host else each["host"],
            (each["state"], STATE_COLOURS.get(each["state"], "yellow")),
            each["cause"],
        ]
        for each in found["entries"]
    ]
    nothing = f"The provider has recorded no change in namespace {settings.pool_namespace} (--since {age})."
    typer.echo("\n".join(table(("TIME", "HOST", "STATE", "WHY"), rows)) or nothing)
    for text in found["warnings"]:
        note(f"warning: {text}")
