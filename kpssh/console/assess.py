"""`kpssh assess`: reads a cluster that may have no trace of kpssh, and reports what could sleep."""

import asyncio
from collections.abc import Sequence
from typing import Any

from kpssh.api import names
from kpssh.api.adoption import why_not_adoptable
from kpssh.api.base import Json, Resource
from kpssh.api.core import DaemonSet, Namespace, Node, PodDisruptionBudget
from kpssh.api.pod import Pod
from kpssh.api.storage import CSINode, LonghornReplica, PersistentVolume, PersistentVolumeClaim, StorageClass
from kpssh.api.values.duration import rfc3339, utcnow
from kpssh.console.words import natural
from kpssh.fleet.usage import usage_now
from kpssh.kube.client import Kube
from kpssh.kube.errors import ApiError, NotFound
from kpssh.planner.assessment import Assessment, Verdict
from kpssh.planner.state.snapshot import FIELDS, Snapshot

HOURS_A_YEAR = 8760
_RUNNING = "status.phase!=Succeeded,status.phase!=Failed"
_ESSENTIAL = (Node, Pod)
_OTHERS = (
    *(DaemonSet, PodDisruptionBudget, PersistentVolume, PersistentVolumeClaim),
    *(StorageClass, CSINode, Namespace, LonghornReplica),
)


async def read_cluster(kube: Kube) -> tuple[Snapshot, list[str]]:
    """The snapshot, and a warning for each thing that could not be read."""
    warnings = []

    async def listed(model: type[Resource]) -> list[Any]:
        try:
            return await kube.list(model, fields=_RUNNING if model is Pod else "")
        except NotFound:
            return []
        except ApiError as error:
            if error.status != 403 or model in _ESSENTIAL:
                raise
            # The server answers 403 even for a kind that does not exist.
            if model is not LonghornReplica or await _is_served(kube, model):
                warnings.append(f"you may not list {model.PLURAL}, so some Nodes may be judged wrongly")
            return []

    models: tuple[type[Resource], ...] = (*_ESSENTIAL, *_OTHERS)
    usage, lists = await asyncio.gather(usage_now(kube), asyncio.gather(*map(listed, models)))
    if usage.trouble:
        warnings.append(
            "no pod's real use is known, so pods count for what they request; install metrics-server"
        )
    fields: dict[str, Any] = {FIELDS[model]: found for model, found in zip(models, lists, strict=True)}
    return Snapshot(utcnow(), usage=usage, **fields), sorted(warnings)


async def _is_served(kube: Kube, model: type[Resource]) -> bool:
    groups = (await kube.request("GET", "/apis"))["groups"]
    return any(model.API_VERSION.startswith(f"{each['name']}/") for each in groups)


def report(
    found: Sequence[Assessment], snapshot: Snapshot, watts: float | None, price: float | None, flags: str
) -> Json:
    """`flags` are appended to the suggested `host adopt` command."""
    found = sorted(found, key=lambda each: natural(each.node.name))
    worth_it = [
        each.node.name
        for each in found
        if each.verdict is not Verdict.STAYS
        and names.MANAGED not in each.node.labels
        and not why_not_adoptable(each.node, "")
    ]
    estimate = None
    if watts is not None:
        sleepers = sum(each.verdict is Verdict.NOW for each in found)
        energy = sleepers * watts * HOURS_A_YEAR / 1000
        money = None if price is None else round(energy * price, 2)
        estimate = {
            "nodes": sleepers,
            "watts": sleepers * watts,
            "kWhPerYear": round(energy, 1),
            "moneyPerYear": money,
        }
    return {
        "time": rfc3339(snapshot.now),
        "nodes": [{"name": each.node.name, "verdict": each.verdict, "reason": each.reason} for each in found],
        "estimate": estimate,
        "command": f"kpssh host adopt {' '.join(worth_it)} {flags}" if worth_it else None,
    }
