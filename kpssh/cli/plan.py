"""`kpssh plan`: a dry run of the planner."""

import json
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kpssh.cli.common.options import AsReport, Report, with_settings
from kpssh.cli.common.output import note, printable, table
from kpssh.console.words import counted, some

if TYPE_CHECKING:
    from kpssh.api.pod import Pod
    from kpssh.fleet.runtime.settings import Settings
    from kpssh.planner.plan import Launch, Plan
    from kpssh.planner.state.snapshot import Snapshot

    Staying = list[tuple[Pod, str]]


@with_settings()
def plan(
    settings: "Settings",
    filename: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE|DIR|-",
            help="Plan for these manifests, with no cluster. May be repeated.",
        ),
    ] = None,
    output: AsReport = Report.TEXT,
) -> None:
    """Show which hosts would join for the pending pods, and which pods are not moved. Nothing is changed."""
    import asyncio

    from kpssh.planner.ahead.forecast import forecast
    from kpssh.planner.disruption.moving import staying_pods

    snapshot = _from_files(filename) if filename else asyncio.run(_from_cluster(settings))
    started = time.perf_counter()
    found = forecast(snapshot)
    result, seconds = found.plan, time.perf_counter() - started
    for fault in found.faults:
        note(f"note: {fault}")
    staying = staying_pods(snapshot)
    if output == Report.JSON:
        typer.echo(json.dumps(_as_json(result, staying, seconds), indent=2))
    else:
        typer.echo("\n".join([_as_text(result), *_staying_lines(staying)]))


def _from_files(paths: list[str]) -> "Snapshot":
    from kpssh.api.values.duration import utcnow
    from kpssh.planner.offline.assemble import assemble
    from kpssh.planner.offline.objects import Objects
    from kpssh.planner.offline.repository import read_repository

    objects = Objects(read_repository(paths, lambda text: note(f"note: {text}")))
    snapshot = assemble(objects, utcnow())
    for each in objects.notes:
        note(f"note: {each}")
    return snapshot


async def _from_cluster(settings: "Settings") -> "Snapshot":
    import asyncio

    from kpssh.api import names
    from kpssh.api.base import Resource
    from kpssh.api.errors import KpsshError
    from kpssh.api.manifests.crds import crd_name
    from kpssh.api.values.duration import utcnow
    from kpssh.fleet.usage import usage_now
    from kpssh.fleet.workloads import read_workloads
    from kpssh.kube.client import Kube, connect, parse
    from kpssh.kube.errors import ApiError, InvalidObject
    from kpssh.planner.state.snapshot import FIELDS, OPTIONAL, Snapshot

    async def listed(kube: Kube, model: type[Resource]) -> list[Resource]:
        namespace = settings.pool_namespace if model.API_VERSION == names.API_VERSION else ""
        found = []
        try:
            async for page in kube.pages(model, namespace):
                for raw in page["items"]:
                    try:
                        found.append(parse(model, raw))
                    except InvalidObject as error:
                        note(f"note: {error}; it is ignored")
        except ApiError as error:
            if model in OPTIONAL and error.status in (403, 404):
                return []
            if error.status != 404 and (FIELDS[model], error.status) != ("replicas", 403):
                raise
            if FIELDS[model] not in ("overlays", "power_devices", "replicas"):
                advice = "`kpssh crds --karpenter --apply` installs it, and `-f` plans without a cluster"
                raise KpsshError(f"the cluster lacks the CRD {crd_name(model)}; {advice}") from None
        return found

    async with connect(settings.kubeconfig, settings.kube_context) as kube:
        lists = await asyncio.gather(*(listed(kube, model) for model in FIELDS), return_exceptions=True)
        for each in lists:
            if isinstance(each, BaseException):
                raise each
        fields: dict[str, Any] = dict(zip(FIELDS.values(), lists, strict=True))
        workloads = await read_workloads(kube, fields["buffers"])
        return Snapshot(utcnow(), usage=await usage_now(kube), workloads=workloads, **fields)


def _pool(launch: "Launch") -> str:
    return launch.offer.pool.name if launch.offer.pool else ""


def _as_json(result: "Plan", staying: "Staying", seconds: float) -> dict[str, Any]:
    return {
        "launch": [
            {
                "host": each.offer.host.name,
                "nodePool": _pool(each),
                "wake": each.wake,
                "pods": [pod.key for pod in each.pods],
            }
            for each in result.launches
        ],
        "unschedulable": [{"pod": each.pod.key, "reason": each.reason} for each in result.unschedulable],
        "staying": [{"pod": pod.key, "node": pod.spec.node_name, "reason": why} for pod, why in staying],
        "pricePerHour": result.price_per_hour,
        "planSeconds": round(seconds, 4),
    }


def _row(launch: "Launch") -> list[str]:
    made, asked = launch.offer, launch.requests
    cpu = [each.get("cpu", 0) / 1000 for each in (asked, made.allocatable)]
    memory = [each.get("memory", 0) / 2**30 for each in (asked, made.allocatable)]
    return [
        made.host.name,
        _pool(launch),
        "wake" if launch.wake else "join",
        "{:g}/{:g}".format(*cpu),
        "{:.1f}/{:.1f}Gi".format(*memory),
        f"{made.price:g}",
        some([pod.key for pod in launch.pods]),
    ]


def _as_text(result: "Plan") -> str:
    lines = []
    if result.launches:
        header = ("HOST", "NODEPOOL", "ACTION", "CPU", "MEMORY", "PRICE", "PODS")
        lines += table(header, [_row(each) for each in result.launches])
        hosts = counted(len(result.launches), "host")
        pods = counted(sum(len(each.pods) for each in result.launches), "pod")
        lines += ["", f"{hosts} would join for {pods}, at {result.price_per_hour:g} an hour."]
    if result.placed:
        lines.append(f"Nodes that exist or are joining have room for {counted(len(result.placed), 'pod')}.")
    by_reason: dict[str, list[str]] = {}
    for each in result.unschedulable:
        by_reason.setdefault(each.reason, []).append(each.pod.key)
    for reason, keys in by_reason.items():
        lines += ["", printable(f"No place for {some(keys)}:"), printable(f"  {reason}")]
    return "\n".join(lines).lstrip("\n") or "No pod is pending."


def _staying_lines(staying: "Staying") -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for pod, why in staying:
        by_reason.setdefault(why, []).append(pod.key)
    lines = [printable(f"  {some(keys)}: {why}") for why, keys in by_reason.items()]
    return ["", "Not moved to save a host:", *lines] if lines else []
