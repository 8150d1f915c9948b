"""`kpssh savings`."""

import csv
import json
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kpssh.cli.common.options import ADMINISTRATOR, VIEWER, flag, with_role, with_settings
from kpssh.cli.common.output import Cell, amount, note, say, table
from kpssh.kube.errors import ApiError

if TYPE_CHECKING:
    from kpssh.console.reports.savings import Report
    from kpssh.fleet.runtime.settings import Settings

_DAYS_SHOWN = 14


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


@with_settings(role=VIEWER)
def savings(
    settings: "Settings",
    since: Annotated[str, flag("WHEN", "An age such as 30d, or a date. Default: all 400 days.")] = "400d",
    price: Annotated[
        str | None, flag("PRICE", "Store the price of a kWh, for everyone.", "--set-price")
    ] = None,
    currency: Annotated[str | None, flag("CODE", "Store the currency. Default: USD.")] = None,
    output: Annotated[
        Format, typer.Option("--output", "-o", case_sensitive=False, help="The format.")
    ] = Format.TEXT,
) -> None:
    """Show the energy, vCPU-hours and money saved, by host and by day.

    It compares with keeping every host on and joined. Days are whole days in UTC.
    The CSV has a row for each host and day.
    """
    import asyncio

    from kpssh.api.values.duration import utcnow
    from kpssh.console.reports.prices import read_prices, set_prices
    from kpssh.console.reports.savings import Report
    from kpssh.console.reports.since import start_of
    from kpssh.fleet.history.records import each_stored
    from kpssh.kube.client import connect

    async def run() -> "Report":
        start, namespace = start_of(since, utcnow()), settings.pool_namespace
        async with connect(settings.kubeconfig, settings.kube_context) as kube:
            if price is not None or currency is not None:
                try:
                    await set_prices(kube, namespace, price, currency)
                except ApiError as error:
                    raise with_role(error, ADMINISTRATOR) from None
            records = [raw async for raw in each_stored(kube, namespace, "totals")]
            return Report(records, start, utcnow(), await read_prices(kube, namespace))

    report = asyncio.run(run())
    found = report.as_json()
    if output == Format.JSON:
        typer.echo(json.dumps(found, indent=2))
        return
    if output == Format.CSV:
        writer = csv.writer(sys.stdout)
        writer.writerow(report.columns())
        writer.writerows(row.values() for row in report.rows())
    else:
        _show(found, settings.pool_namespace)
    for text in found["warnings"]:
        note(f"warning: {text}")


def _show(found: dict[str, Any], namespace: str) -> None:
    if not found["days"]:
        say(f"No saving is recorded in namespace {namespace} for that time. The provider records them.")
        return

    def row(name: str, each: dict[str, Any]) -> list[Cell]:
        energy = each["meteredKWh"], each["estimatedKWh"]
        source = " and ".join(word for word, kwh in zip(("metered", "estimated"), energy, strict=True) if kwh)
        money = "" if each["money"] is None else amount(each["money"])
        figures = amount(each["vCPUHours"]), money, amount(each["hoursAsleep"]), str(each["powerCycles"])
        return [name, amount(each["kWh"]), source or "unknown" * bool(each["hoursOfUnknownDraw"]), *figures]

    header = ("KWH", "DRAW", "VCPU-HOURS", found["currency"], "HOURS ASLEEP", "POWER CYCLES")
    hosts = table(("HOST", *header), [row(each["name"], each) for each in found["hosts"]])
    days = table(("DAY (UTC)", *header), [row(each["date"], each) for each in found["days"][-_DAYS_SHOWN:]])
    earlier = ["`-o csv` has the earlier days."] if len(found["days"]) > _DAYS_SHOWN else []
    typer.echo("\n".join([*hosts, "", *days, *earlier, ""]))
    money = "" if found["money"] is None else f": {amount(found['money'])} {found['currency']}"
    say(
        f"Saved since {found['since']}: {amount(found['kWh'])} kWh ({amount(found['meteredKWh'])} metered, "
        f"{amount(found['estimatedKWh'])} estimated) and {amount(found['vCPUHours'])} vCPU-hours{money}. "
        f"Power cycles: {found['powerCycles']}."
    )
