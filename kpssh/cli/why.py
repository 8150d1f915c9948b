"""`kpssh why`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.cli.common.options import VIEWER, AsReport, Report, host_names, load_settings, with_settings
from kpssh.cli.common.output import Cell, paint, printable, table
from kpssh.kube.errors import ApiError

if TYPE_CHECKING:
    from kpssh.console.snapshot import FleetSnapshot
    from kpssh.console.why import Answer
    from kpssh.fleet.runtime.settings import Settings


_KINDS = {
    **dict.fromkeys(("pod", "pods", "po"), "pod"),
    **dict.fromkeys(("host", "hosts", "sshhost", "sshhosts", "node", "nodes", "nodeclaim"), "host"),
    **dict.fromkeys(("cronjob", "cronjobs", "cj"), "CronJob"),
    **dict.fromkeys(("capacitybuffer", "capacitybuffers", "buffer", "cb"), "CapacityBuffer"),
}


def _subjects(ctx: typer.Context) -> list[str]:
    return ["pod/", *(f"host/{name}" for name in host_names(ctx))]


@with_settings(role=VIEWER)
def why(
    settings: "Settings",
    subject: Annotated[
        list[str],
        typer.Argument(
            metavar="SUBJECT",
            help="pod/NAME, host/NAME, cronjob/NAME or buffer/NAME",
            autocompletion=_subjects,
        ),
    ],
    output: AsReport = Report.TEXT,
) -> None:
    """Explain what a pod is waiting for, host by host; or why a host is joined, powered or unhealthy.

    A pod is looked for in every namespace, unless you write pod/NAMESPACE/NAME or give its namespace
    with -n. If you can read only your own namespace, it shows what kpssh has told the pod.
    A host may also be named as node/NAME. cronjob/NAME and buffer/NAME show where room is kept for them.
    """
    import asyncio

    kind, _, name = "/".join(subject).partition("/")
    if kind.lower() not in _KINDS or not name:
        raise typer.BadParameter("write pod/NAME or host/NAME, or else cronjob/NAME or buffer/NAME")
    kind = _KINDS[kind.lower()]
    answer = asyncio.run(_pod(settings, name) if kind == "pod" else _other(settings, kind, name))
    typer.echo(json.dumps(_as_json(answer), indent=2) if output == Report.JSON else "\n".join(_lines(answer)))


async def _read(settings: "Settings") -> "FleetSnapshot":
    from kpssh.console.snapshot import open_console

    async with open_console(settings, measured=True) as console:
        return console.fleet_snapshot()


async def _read_for_workload(settings: "Settings") -> tuple["FleetSnapshot", str | None]:
    """If the namespace of -n has no hosts, it is the workload's, as it would be for kubectl."""
    usual, fleet = load_settings({}).pool_namespace, await _read(settings)
    if settings.pool_namespace == usual or fleet.snapshot.hosts:
        return fleet, None
    return await _read(settings.model_copy(update={"pool_namespace": usual})), settings.pool_namespace


async def _other(settings: "Settings", kind: str, name: str) -> "Answer":
    from kpssh.console.why import find_host, why_ahead_of, why_host

    if kind == "host":
        fleet = await _read(settings)
        return why_host(fleet, find_host(fleet.snapshot, name))
    fleet, namespace = await _read_for_workload(settings)
    return why_ahead_of(fleet, kind, f"{namespace}/{name}" if namespace and "/" not in name else name)


async def _pod(settings: "Settings", name: str) -> "Answer":
    from kpssh.console.why import find_pod, why_pod
    from kpssh.console.why_tenant import why_own_pod

    try:
        fleet, namespace = await _read_for_workload(settings)
    except ApiError as error:
        if not error.lacks_right:
            raise
        is_usual = settings.pool_namespace == load_settings({}).pool_namespace
        return await why_own_pod(settings, name, None if is_usual else settings.pool_namespace)
    return why_pod(fleet, find_pod(fleet.snapshot, name, namespace))


def _as_json(answer: "Answer") -> dict[str, object]:
    return {
        "subject": answer.subject,
        "summary": answer.summary,
        "details": [{"topic": topic, "text": text} for topic, text in answer.details],
        "hosts": [{"name": name, "fits": fits, "reason": text} for name, fits, text in answer.hosts],
        "warnings": answer.warnings,
    }


def _lines(answer: "Answer") -> list[str]:
    width = max((len(topic) for topic, _ in answer.details), default=0) + 1
    lines = [paint(f"{answer.subject} {answer.summary}", bold=True)]
    lines += [printable(f"  {topic + ':':{width}} {text}") for topic, text in answer.details]
    rows: list[list[Cell]] = [
        [name, ("yes", "green") if fits else ("no", "red"), text] for name, fits, text in answer.hosts
    ]
    if rows:
        lines += ["", *table(("HOST", "FITS", "WHY"), rows)]
    return lines + [paint(f"warning: {text}", "yellow") for text in answer.warnings]
