"""`kpssh assess`."""

import json
import math
import os
import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api import names
from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import AsReport, Report, flag, with_settings
from kpssh.cli.common.output import note, say, table
from kpssh.console.words import counted

if TYPE_CHECKING:
    from kpssh.api.base import Json
    from kpssh.fleet.runtime.settings import Settings

_SHOWN = {
    "now": ("could sleep now", "green"),
    "sometimes": ("could sleep sometimes", "yellow"),
    "stays": ("must stay", None),
}


@with_settings()
def assess(
    settings: "Settings",
    watts: Annotated[float | None, flag("WATTS", "What one idle worker draws, for an estimate.")] = None,
    price: Annotated[float | None, flag("PRICE", "What a kWh costs, in your currency.")] = None,
    output: AsReport = Report.TEXT,
) -> None:
    """Say which Nodes could sleep, and why the others could not.

    It only reads the cluster. It needs neither kpssh's CRDs nor SSH.
    """
    import asyncio
    import gc

    from kpssh.console.assess import read_cluster, report
    from kpssh.kube.client import connect
    from kpssh.planner import assessment

    if any(each is not None and not (math.isfinite(each) and each >= 0) for each in (watts, price)):
        raise KpsshError("--watts and --price take a number, 0 or more")
    if price is not None and watts is None:
        raise KpsshError("--price needs --watts too")

    async def run() -> "Json":
        async with connect(settings.kubeconfig, settings.kube_context) as kube:
            snapshot, warnings = await read_cluster(kube)
        found = report(assessment.assess(snapshot), snapshot, watts, price, _flags(settings))
        return found | {"warnings": warnings}

    gc.disable()  # nearly all that it allocates lives until it exits
    found = asyncio.run(run())
    if output is Report.JSON:
        typer.echo(json.dumps(found, indent=2))
    else:
        _print(found)


def _flags(settings: "Settings") -> str:
    """The flags of the suggested `host adopt`, which must reach the same cluster and namespace."""
    namespace = settings.pool_namespace if settings.pool_namespace != names.DEFAULT_NAMESPACE else None
    given = {
        "--kubeconfig": settings.kubeconfig if settings.kubeconfig != os.environ.get("KUBECONFIG") else None,
        "--context": settings.kube_context,
        "--namespace": namespace,
    }
    return shlex.join(
        ["--copy-key", *(word for key, value in given.items() if value for word in (key, value))]
    )


def _print(found: "Json") -> None:
    for warning in found["warnings"]:
        note(f"warning: {warning}")
    rows = [(each["name"], _SHOWN[each["verdict"]], each["reason"]) for each in found["nodes"]]
    typer.echo("\n".join(table(("NODE", "VERDICT", "WHY"), rows)) or "The cluster has no Node.")
    typer.echo()
    if estimate := found["estimate"]:
        money = "" if estimate["moneyPerYear"] is None else f", which cost {estimate['moneyPerYear']:,.2f}"
        energy = f"{estimate['kWhPerYear']:,.0f} kWh a year"
        say(f"With {counted(estimate['nodes'], 'Node')} asleep you would save about {energy}{money}.")
        say("That is an estimate from the present moment, as if the cluster stayed as busy as it is now.")
    else:
        say("For an estimate of the saving, add --watts (one idle worker's draw) and --price (of a kWh).")
    if not found["command"]:
        say("No further Node is worth adopting now.")
        return
    say("The command below adopts the Nodes that could sleep. Add `--user NAME` unless you log in as root,")
    say("and `--device NAME --policy OnDemand` to switch them off (see `kpssh device add`).")
    typer.echo(f"\n{found['command']}")
