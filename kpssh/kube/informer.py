"""Keeps a Store current by list and watch.

Our own writes and uncached reads enter the store at once, ahead of the watch. Otherwise the planner
could answer a pod twice, not yet seeing the claim that it just made. Resource versions decide which
of two copies is the newer.
"""

import asyncio
import json
import logging
import math
import random
from collections.abc import Callable
from contextlib import aclosing
from datetime import datetime, timedelta

from kpssh.api.base import Json, Metadata, Resource
from kpssh.api.core import Lease
from kpssh.api.errors import KpsshError
from kpssh.api.manifests.crds import crd_name
from kpssh.api.values.clock import CLOCK, TOLERANCE, monotonic
from kpssh.api.values.duration import utcnow
from kpssh.kube.client import Kube, R, parse, path
from kpssh.kube.errors import ApiError, Interrupted, InvalidObject
from kpssh.kube.sharing import share
from kpssh.kube.stamps import Stamps
from kpssh.kube.store import Store
from kpssh.kube.transport import LONGEST_PAUSE

log = logging.getLogger(__name__)

WATCH_SECONDS = 45
WATCH_SLACK = 5
# A watch that has lasted this long ends the back-off. It exceeds the time that a request may take to fail.
_HEALTHY_SECONDS = 25
_OPTIONAL_RETRY = 30
# A watch that carried a change this recently was not cut for being idle. Nor ever was one of Leases.
_BUSY_SECONDS = 5
_WORTH_SHARING = 100


def _version(obj: Resource) -> int:
    return int(obj.metadata.resource_version)


class Informer(Store[R]):
    def __init__(
        self,
        kube: Kube,
        model: type[R],
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        empty_on: tuple[int, ...] = (),
        on_invalid: Callable[[Resource, str], None] | None = None,
    ) -> None:
        """The kind counts as synced, and empty, while the server answers with a status in `empty_on`."""
        super().__init__(namespace)
        self.model = model
        self.synced = asyncio.Event()
        self.trouble: str | None = None
        self.last_error: KpsshError | None = None
        self.watch_seconds: float = WATCH_SECONDS
        self._kube = kube
        self._selectors = {"labelSelector": labels, "fieldSelector": fields}
        self._empty_on = empty_on
        self._on_invalid = on_invalid
        self._logged = ""
        self._version = 0
        self._stamps = Stamps()
        self._next_clock_check = 0.0
        self._busy_until = 0.0
        if not labels and not fields:
            kube.mirrors[model] = self._mirror
            kube.stamps[model] = self._stamps

    async def run(self) -> None:
        with CLOCK.on_step(self._clock_stepped), self.on_change(self._stamps.forget):
            await self._follow()

    def _clock_stepped(self, step: timedelta) -> None:
        for obj in self:
            if (moved := self._stamps.step(obj, step)) is not obj:
                self.put(obj.key, moved)

    async def _follow(self) -> None:
        transport, failures, listed_after = self._kube.transport, 0, None
        while True:
            began = monotonic()
            try:
                # An outage can hide a restore of etcd, after which resource versions mean something else.
                if (outages := transport.outages) != listed_after or await self._has_gone_back():
                    await self._list()
                listed_after, self.trouble = outages, None
                self.synced.set()
                while (has_lasted := await self._watch()) and transport.outages == outages:
                    pass
                if not has_lasted:
                    self._suspect_restart()
            except KpsshError as error:
                status = error.status if isinstance(error, ApiError) else 0
                if isinstance(error, Interrupted):
                    self._suspect_restart()
                else:
                    listed_after = None
                if status in self._empty_on:
                    self.trouble = None
                    for key in list(self.objects):
                        self.put(key, None)
                    self.synced.set()
                    await asyncio.sleep(_OPTIONAL_RETRY)
                    continue
                self._report(error)
            failures = 1 if monotonic() - began > _HEALTHY_SECONDS else failures + 1
            await transport.back_off(failures, LONGEST_PAUSE if self.synced.is_set() else 2)

    def _suspect_restart(self) -> None:
        """A busy watch that breaks counts as an outage. A stalled process sees no other sign of one."""
        if monotonic() < self._busy_until:
            self._kube.transport.suspect_outage()
        self._busy_until = 0.0

    def _report(self, error: KpsshError) -> None:
        status = error.status if isinstance(error, ApiError) else 0
        if status == 410 or isinstance(error, Interrupted):
            return
        trouble = f"cannot watch {self.model.PLURAL}: {error}"
        if status == 404:
            trouble = (
                f"waiting for the CRD {crd_name(self.model)}; `kpssh crds --karpenter --apply` installs it"
            )
        if trouble != self._logged and not (isinstance(error, ApiError) and error.is_outage):
            log.warning(trouble)
        self.trouble = self._logged = trouble
        self.last_error = error

    async def _has_gone_back(self) -> bool:
        """Whether etcd has been restored. A watch from a version in its future would stay silent."""
        params = {**self._selectors, "limit": "1"}
        page = await self._kube.request("GET", path(self.model, self.namespace), params=params)
        return int(page["metadata"]["resourceVersion"]) < self._version

    async def _list(self) -> None:
        """The list replaces all that was cached when it began, whatever the versions say."""
        stale, version = {key: _version(obj) for key, obj in self.objects.items()}, 0
        async for page in self._kube.pages(self.model, self.namespace, self._selectors):
            version = int(page["metadata"]["resourceVersion"])
            for raw in page["items"]:
                key = self._key(raw)
                held, was = self.objects.get(key), stale.pop(key, None)
                self._take(raw, outranks=held is not None and _version(held) == was)
        for key, was in stale.items():
            if (held := self.objects.get(key)) and (_version(held) == was or _version(held) <= version):
                self.put(key, None)
        self._version = version

    async def _watch(self) -> bool:
        """Follows changes until the server ends the watch. False if it ended early."""
        seconds = max(1, round(self.watch_seconds * random.uniform(0.7, 1)))
        params = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(self._version),
            "timeoutSeconds": str(seconds),
        }
        url, began = path(self.model, self.namespace), monotonic()
        async with aclosing(self._kube.transport.lines(url, params, seconds + WATCH_SLACK)) as lines:
            async for line in lines:
                if not line.endswith(b"\n"):
                    break
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                if event["type"] == "ADDED":
                    await self._check_clock(event["object"]["metadata"]["creationTimestamp"])
                if event["type"] != "BOOKMARK":
                    self._take(event["object"], deleted=event["type"] == "DELETED")
                    self._busy_until = math.inf if self.model is Lease else monotonic() + _BUSY_SECONDS
                self._version = int(event["object"]["metadata"]["resourceVersion"])
                # A buffered backlog would otherwise hold the event loop until it is all read.
                await asyncio.sleep(0)
        return monotonic() - began > 0.9 * seconds

    async def _check_clock(self, created: str) -> None:
        """If a new object looks old, the server's clock may have stepped. A request then reads its Date."""
        looks_old = (utcnow() - datetime.fromisoformat(created)).total_seconds() > 2 * TOLERANCE
        if looks_old and monotonic() >= self._next_clock_check:
            await self._kube.request(
                "GET", path(self.model, self.namespace), params={**self._selectors, "limit": "1"}
            )
            self._next_clock_check = monotonic() + 1

    def _key(self, raw: Json) -> str:
        meta = raw["metadata"]
        return f"{meta['namespace']}/{meta['name']}" if self.model.NAMESPACED else str(meta["name"])

    def _take(self, raw: Json, *, deleted: bool = False, outranks: bool = False) -> None:
        meta, key = raw["metadata"], self._key(raw)
        held, version = self.objects.get(key), int(meta["resourceVersion"])
        if deleted:
            if held and (held.uid == meta["uid"] or _version(held) <= version):
                self.put(key, None)
        elif not held or _version(held) < version or (outranks and _version(held) != version):
            obj = self._parsed(raw)
            if obj and held and held.metadata.deletion_timestamp is None and obj.deleting:
                self._stamps.deletion_seen(obj, meta.get("deletionGracePeriodSeconds") or 0)
            self.put(key, self._thinned(obj and self._stamps.read(obj)))

    def _parsed(self, raw: Json) -> R | None:
        try:
            return parse(self.model, raw)
        except InvalidObject as error:
            log.warning("%s; it is ignored until it is corrected", error)
            if self._on_invalid:
                shell = self.model.model_construct(metadata=Metadata.model_validate(raw["metadata"]))
                self._on_invalid(shell, str(error))
            return None

    def _thinned(self, obj: R | None) -> R | None:
        return share(obj) if obj and len(self.objects) >= _WORTH_SHARING else obj

    def _mirror(self, obj: R) -> None:
        held = self.objects.get(obj.key)
        # The watch has already delivered everything up to its own version, perhaps including a deletion.
        ahead = _version(obj) > max(self._version, _version(held) if held else 0)
        if ahead and self.synced.is_set() and self.namespace in ("", obj.namespace):
            self.put(obj.key, self._thinned(obj))
