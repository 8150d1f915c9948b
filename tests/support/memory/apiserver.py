"""The storage rules of an API server: versions, preconditions, finalizers, status and watches.

It validates nothing, applies no defaults and knows no PodDisruptionBudget. A test that depends on any of
those belongs in the lab.
"""

import asyncio
import copy
import itertools
import json
import re
from collections import defaultdict
from datetime import timedelta

from kpssh.api.values.duration import rfc3339
from tests.support.api import Refused
from tests.support.cluster import merged

_PATH = re.compile(r"/apis?/(?:[\w.-]+/)?v1\w*(?:/namespaces/([^/]+)(?=/))?/(\w+)(?:/([^/]+))?(?:/(\w+))?")


def _field(obj, path):
    for key in path.split("."):
        obj = obj.get(key) or {}
    return obj or ""


def _selects(obj, params):
    for term in filter(None, params.get("labelSelector", "").split(",")):
        key, sign, value = term.partition("=")
        if (found := obj["metadata"].get("labels", {}).get(key)) is None or (sign and found != value):
            return False
    terms = (
        re.fullmatch(r"(.*?)(!?)=(.*)", each) for each in params.get("fieldSelector", "").split(",") if each
    )
    return all((_field(obj, term[1]) == term[3]) != bool(term[2]) for term in terms)


class ApiServer:
    def __init__(self, now):
        self.now = now
        self.objects = {}  # by plural, and then by namespace and name
        self.changes = []  # the plural, the old object and the new one; a version is a position in this list
        self.oldest = 0  # a watch from before this version gets a 410
        self.absent = {"nodeoverlays", "replicas", "selfsubjectreviews"}
        self.on_change = lambda: None
        self.is_down = False
        self.restarts = 0
        self._serial = itertools.count(1)
        self._changed = defaultdict(asyncio.Event)

    def all(self, plural):
        return list(self.objects.get(plural, {}).values())

    def put(self, plural, new, old=None):
        """Stores `new`, or removes `old`."""
        meta, stored = (new or old)["metadata"], self.objects.setdefault(plural, {})
        key = meta.get("namespace", ""), meta["name"]
        old = stored.pop(key, None)
        if new and not ("deletionTimestamp" in meta and not meta.get("finalizers") and not meta.get("grace")):
            new = stored[key] = {**new, "metadata": {**meta, "resourceVersion": str(len(self.changes) + 1)}}
        self.changes.append((plural, old, stored.get(key)))
        self._changed.pop(plural, asyncio.Event()).set()
        if plural not in ("leases", "events"):
            self.on_change()
        return new

    def end_watches(self):
        self.restarts += 1
        while self._changed:
            self._changed.popitem()[1].set()

    def backup(self):
        return copy.deepcopy(self.objects), list(self.changes)

    def restore(self, backup):
        """As a restore of etcd, which takes the versions back too."""
        self.objects, self.changes = backup
        self.end_watches()
        self.on_change()

    async def admit(self, method, path, body):
        """It sees each request of kpssh. Replace it to delay some, or to raise `Refused`."""

    def require_kind(self, path):
        if "metrics.k8s.io" in path or _PATH.fullmatch(path)[2] in self.absent:
            raise Refused(404, "the server could not find the requested resource")

    def handle(self, method, path, body=None, params=None):
        self.require_kind(path)
        namespace, plural, name, part = (each or "" for each in _PATH.fullmatch(path).groups())
        if not name:
            if method == "POST":
                return self._create(plural, namespace, body)
            items = [each for each in self.all(plural) if self._is_listed(each, namespace, params or {})]
            return {"metadata": {"resourceVersion": str(len(self.changes))}, "items": items}
        if (old := self.objects.get(plural, {}).get((namespace, name))) is None:
            raise Refused(404, f"{plural} {name} not found")
        if method == "GET":
            return old
        if method == "PATCH":
            return self._patch(plural, old, body, part)
        return self._delete(plural, old, (body or {}).get("deleteOptions", body or {}))

    def _is_listed(self, obj, namespace, params):
        return bool(obj) and namespace in ("", obj["metadata"].get("namespace")) and _selects(obj, params)

    def _create(self, plural, namespace, body):
        serial = next(self._serial)
        name = body["metadata"].get("name") or f"{body['metadata']['generateName']}{serial}"
        if (namespace, name) in self.objects.get(plural, {}):
            raise Refused(409, f"{plural} {name} already exists")
        meta = {
            "name": name,
            "uid": f"uid-{serial}",
            "generation": 1,
            "creationTimestamp": rfc3339(self.now()),
        }
        return self.put(
            plural, merged(merged({}, body), {"metadata": meta | {"namespace": namespace or None}})
        )

    def _check(self, old, preconditions):
        for key in ("uid", "resourceVersion"):
            if preconditions.get(key, old["metadata"][key]) != old["metadata"][key]:
                raise Refused(409, f"the {key} of {old['metadata']['name']} has changed")

    def _patch(self, plural, old, body, part):
        self._check(old, body.get("metadata", {}))
        new = merged(
            copy.deepcopy(old), {key: body[key] for key in body if (key == "status") == (part == "status")}
        )
        if new.get("spec") != old.get("spec"):
            new["metadata"]["generation"] += 1
        return old if new == old else self.put(plural, new)

    def _delete(self, plural, old, options):
        self._check(old, options.get("preconditions", {}))
        grace = options.get("gracePeriodSeconds")
        is_running = plural == "pods" and old["spec"].get("nodeName")
        grace = (30 if grace is None else grace) if is_running else 0
        if "deletionTimestamp" in old["metadata"] and grace >= old["metadata"]["grace"]:
            return old
        ends = {"deletionTimestamp": rfc3339(self.now() + timedelta(seconds=grace)), "grace": grace}
        return self.put(plural, merged(old, {"metadata": ends}))

    async def watch(self, path, params):
        """Ends after `timeoutSeconds`, as a real watch does."""
        namespace, plural, *_ = (each or "" for each in _PATH.fullmatch(path).groups())
        version, loop = int(params["resourceVersion"]), asyncio.get_running_loop()
        ends = loop.time() + int(params.get("timeoutSeconds", 60))
        if version < self.oldest:
            yield {"type": "ERROR", "object": {"code": 410, "message": "too old"}}
            return
        restarts = self.restarts
        while restarts == self.restarts:
            while restarts == self.restarts and version < len(self.changes):
                (kind, old, new), version = self.changes[version], version + 1
                if kind != plural:
                    continue
                was, now = (self._is_listed(each, namespace, params) for each in (old, new))
                if was or now:
                    obj = merged(new if now else old, {"metadata": {"resourceVersion": str(version)}})
                    yield {"type": "DELETED" if not now else "MODIFIED" if was else "ADDED", "object": obj}
            try:
                async with asyncio.timeout_at(ends if restarts == self.restarts else 0):
                    await self._changed[plural].wait()
            except TimeoutError:
                if restarts == self.restarts and "allowWatchBookmarks" in params:
                    unseen = (at for at in range(version, len(self.changes)) if self.changes[at][0] == plural)
                    reached = next(unseen, max(version, len(self.changes)))
                    yield {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(reached)}}}
                return


def as_json(value):
    """A copy that shares nothing with the store."""
    return json.loads(json.dumps(value, default=str))
