"""Places, lifts and follows the pause."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kpssh.api import names
from kpssh.api.core import Lease
from kpssh.api.pause import LEASE, Pause, pause_in
from kpssh.api.values.clock import CLOCK
from kpssh.api.values.duration import utcnow
from kpssh.fleet.runtime.caches import Caches
from kpssh.kube.client import Kube, parse, path


async def place(kube: Kube, namespace: str, pause: Pause) -> Lease:
    """Uses server-side apply, because RBAC can limit that to one name, and cannot limit a create."""
    metadata = {
        "name": LEASE,
        "labels": {names.ROLE: "pause"},
        "annotations": {names.PAUSE: pause.model_dump_json(exclude_defaults=True)},
    }
    body = {"apiVersion": Lease.API_VERSION, "kind": Lease.KIND, "metadata": metadata}
    params = {"fieldManager": "kpssh", "force": "true"}
    url = path(Lease, namespace, LEASE)
    return parse(Lease, await kube.request("PATCH", url, body, params, "application/apply-patch+yaml"))


async def fresh_pause(kube: Kube, namespace: str) -> Pause | None:
    """An uncached read, for the last moment before a step that cannot be taken back."""
    return pause_in(await kube.get(Lease, LEASE, namespace), utcnow())


@contextmanager
def on_pause_change(caches: Caches, callback: Callable[[], None]) -> Iterator[None]:
    """Calls back when a pause is placed, changed or lifted, and when its time runs out."""
    timer: asyncio.TimerHandle | None = None

    def changed(*_: object) -> None:
        nonlocal timer
        if timer:
            timer.cancel()
        if (pause := caches.pause) and pause.until:
            timer = asyncio.get_running_loop().call_later((pause.until - utcnow()).total_seconds(), changed)
        callback()

    def lease_changed(old: Lease | None, new: Lease | None) -> None:
        if (lease := new or old) and lease.name == LEASE:
            changed()

    try:
        with caches.leases.on_change(lease_changed), CLOCK.on_step(changed):
            yield
    finally:
        if timer:
            timer.cancel()
