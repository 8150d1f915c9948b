"""Reads the workloads that CapacityBuffers name."""

import asyncio
from collections.abc import Iterable
from urllib.parse import quote

from pydantic import ValidationError

from kpssh.api.base import describe
from kpssh.api.buffer import CapacityBuffer
from kpssh.api.workloads import Workload
from kpssh.kube.client import Kube
from kpssh.kube.errors import ApiError, NotFound

_AT_ONCE = 8


async def read_workloads(
    kube: Kube, buffers: Iterable[CapacityBuffer]
) -> dict[tuple[str, str], Workload | str]:
    """Each workload that exists, or why it cannot be read. Raises during an outage of the API server."""
    found: dict[tuple[str, str], Workload | str] = {}

    async def read(kind: str, key: str) -> None:
        namespace, _, name = key.partition("/")
        url = f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s/{quote(name, safe='')}"
        try:
            if name not in (".", ".."):
                found[kind, key] = Workload.model_validate(await kube.request("GET", url) | {"kind": kind})
        except NotFound:
            return
        except ValidationError as error:
            found[kind, key] = describe(error)[:200]
        except ApiError as error:
            if error.is_outage:
                raise
            found[kind, key] = str(error)

    keys = sorted({key for each in buffers if (key := each.workload_key)})
    for start in range(0, len(keys), _AT_ONCE):
        await asyncio.gather(*(read(*key) for key in keys[start : start + _AT_ONCE]))
    return found
