"""Reads and writes HostRecords. No process caches them: in a large fleet they take tens of megabytes."""

import logging
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from pydantic import TypeAdapter

from kpssh.api import names
from kpssh.api.base import Json
from kpssh.api.record import Damaged, HostRecord, Part, pack, record_name, unpack
from kpssh.kube.client import Kube, path
from kpssh.kube.errors import NotFound

log = logging.getLogger(__name__)

T = TypeVar("T")


async def stored(kube: Kube, namespace: str, host: str, part: Part) -> Json | None:
    try:
        return await kube.request("GET", path(HostRecord, namespace, record_name(host, part)))
    except NotFound:
        return None


async def each_stored(kube: Kube, namespace: str, part: Part) -> AsyncIterator[Json]:
    async for page in kube.pages(HostRecord, namespace, {"labelSelector": f"{names.RECORD}={part}"}):
        for raw in page["items"]:
            yield raw


async def rewrite(
    kube: Kube, namespace: str, host: str, part: Part, shape: TypeAdapter[T], change: Callable[[T | None], T]
) -> None:
    """A compare-and-swap. `change` gets None for a record that is missing or damaged."""
    raw = await stored(kube, namespace, host, part)
    try:
        old = unpack(raw, shape) if raw else None
    except Damaged as error:
        log.warning("%s, so it starts afresh", error)
        old = None
    spec = {"host": host, "content": pack(change(old), shape)}
    metadata = {"name": record_name(host, part), "labels": {names.RECORD: part}}
    if raw is None:
        body = {"apiVersion": HostRecord.API_VERSION, "kind": HostRecord.KIND, "metadata": metadata}
        await kube.request("POST", path(HostRecord, namespace), body | {"spec": spec})
    elif spec != raw.get("spec"):
        body = {"metadata": metadata | {"resourceVersion": raw["metadata"]["resourceVersion"]}, "spec": spec}
        url = path(HostRecord, namespace, record_name(host, part))
        await kube.request("PATCH", url, body, content_type="application/merge-patch+json")
