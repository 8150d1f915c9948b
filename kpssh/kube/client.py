"""Typed reads and writes. Every change to an existing object carries a precondition."""

import base64
import copy
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self, TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from kpssh.api.base import Json, Metadata, Resource, describe
from kpssh.api.manifests.crds import crd_name
from kpssh.api.salvage import salvage
from kpssh.kube.credentials import Credentials
from kpssh.kube.errors import ApiError, Conflict, InvalidObject, NotFound
from kpssh.kube.stamps import Stamps
from kpssh.kube.transport import Transport

R = TypeVar("R", bound=Resource)
PAGE_SIZE = 500


def path(model: type[Resource], namespace: str = "", name: str = "") -> str:
    root = "/apis" if "/" in model.API_VERSION else "/api"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and model.NAMESPACED else ""
    return f"{root}/{model.API_VERSION}{scope}/{model.PLURAL}" + (f"/{quote(name, safe='')}" if name else "")


def path_of(obj: Resource) -> str:
    return path(type(obj), obj.namespace, obj.name)


def parse(model: type[R], raw: Json) -> R:
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        # kpssh acts on its own kinds, so it must have all of one or nothing. The others it only has to see.
        is_own = model.API_VERSION.startswith("karpenter.")
        if not is_own and (remains := model.salvaged(raw, describe(error)) or salvage(model, raw)):
            return remains
        raise InvalidObject(f"{model.KIND} {raw['metadata']['name']} is invalid: {describe(error)}") from None


class Kube:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        # Informers register here to receive each reply, so that a process sees its own writes at once.
        self.mirrors: dict[type[Resource], Callable[[Any], None]] = {}
        self.stamps: dict[type[Resource], Stamps] = {}
        self._guards: tuple[Callable[[], None], ...] = ()
        self._urgent = False
        self.on_refusal: Callable[[Resource, str], None] = lambda obj, message: None
        """Hears of each write that the server refused, for another reason than a change to the object."""

    def guarded(self, guard: Callable[[], None]) -> Self:
        """A client whose writes are sent only if `guard` does not raise."""
        other = copy.copy(self)
        other._guards = (*self._guards, guard)
        return other

    def urgent(self) -> Self:
        """A client whose requests never wait behind other work, for leases."""
        other = copy.copy(self)
        other._urgent = True
        return other

    async def request(
        self,
        method: str,
        url: str,
        body: object = None,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        guards = () if method == "GET" else self._guards
        reply = await self.transport.request(
            method, url, body, params=params, content_type=content_type, guards=guards, urgent=self._urgent
        )
        result: Json = json.loads(reply)
        return result

    async def whoami(self) -> str:
        """The user that the API server takes this client for. Empty where it will not say."""
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview", "metadata": {}}
        try:
            reply = await self.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return ""
        return str(reply["status"]["userInfo"].get("username", ""))

    async def get(self, model: type[R], name: str, namespace: str = "") -> R | None:
        """An uncached read."""
        try:
            return self._seen(model, await self.request("GET", path(model, namespace, name)))
        except NotFound:
            return None

    async def fresh(self, obj: R) -> R | None:
        """Reads the object again, uncached. Returns None if it is gone or has been replaced."""
        found = await self.get(type(obj), obj.name, obj.namespace)
        return found if found and found.uid == obj.uid else None

    async def pages(
        self, model: type[Resource], namespace: str = "", selectors: Mapping[str, str] | None = None
    ) -> AsyncIterator[Json]:
        params = {**(selectors or {}), "limit": str(PAGE_SIZE)}
        while True:
            try:
                page = await self.request("GET", path(model, namespace), params=params)
            except NotFound:
                advice = "`kpssh init` or `kpssh crds --karpenter --apply` installs it"
                raise NotFound(404, f"the cluster lacks the CRD {crd_name(model)}; {advice}") from None
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def list(
        self, model: type[R], namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> list[R]:
        """An uncached list."""
        selectors = {"labelSelector": labels, "fieldSelector": fields}
        return [
            self._read(model, raw)
            async for page in self.pages(model, namespace, selectors)
            for raw in page["items"]
        ]

    async def create(self, model: type[R], body: Json, namespace: str = "") -> R:
        body = {"apiVersion": model.API_VERSION, "kind": model.KIND, **body}
        # A generated name would make each refusal look new.
        subject = model.model_construct(metadata=Metadata(name=model.PLURAL, namespace=namespace))
        with self._reporting("create", subject, body.get("stringData", {}).get("token-secret")):
            return self._seen(model, await self.request("POST", path(model, namespace), body))

    async def patch(self, obj: R, changes: Json, *, unchanged: bool = True, subresource: str = "") -> R:
        """A merge patch, which fails with `Conflict` if the object has changed since it was read.

        With `unchanged=False` it need only be the same object. A patch replaces a list whole, so
        that is for maps and scalars alone.
        """
        precondition = {"resourceVersion": obj.metadata.resource_version} if unchanged else {"uid": obj.uid}
        body = {**changes, "metadata": {**changes.get("metadata", {}), **precondition}}
        url = path_of(obj) + (f"/{subresource}" if subresource else "")
        with self._reporting("update", obj):
            try:
                raw = await self.request("PATCH", url, body, content_type="application/merge-patch+json")
            except ApiError as error:
                if error.status == 422 and "metadata.uid" in str(error):
                    raise Conflict(409, f"{obj.KIND} {obj.name} has been replaced") from None
                raise
        return self._seen(type(obj), raw)

    async def delete(self, obj: Resource, *, unchanged: bool = False, grace: int | None = None) -> bool:
        """Deletes the object with this UID. Returns False if it was already gone."""
        version = {"resourceVersion": obj.metadata.resource_version} if unchanged else {}
        options = {"preconditions": {"uid": obj.uid, **version}, "gracePeriodSeconds": grace}
        try:
            with self._reporting("delete", obj):
                raw = await self.request("DELETE", path_of(obj), options)
        except NotFound:
            return False
        except Conflict:
            if unchanged:
                raise
            return False
        if raw.get("kind") == obj.KIND and raw["metadata"].get("deletionTimestamp"):
            self._seen(type(obj), raw)
        return True

    @contextmanager
    def _reporting(self, verb: str, obj: Resource, secret: str | None = None) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if secret:
                # An admission webhook may quote the object.
                words = str(error).replace(secret, "***")
                error.args = (words.replace(base64.b64encode(secret.encode()).decode(), "***"),)
            if not (isinstance(error, Conflict | NotFound) or error.is_outage):
                what = f"a {obj.KIND}" if verb == "create" else f"{obj.KIND} {obj.name}"
                self.on_refusal(obj, f"the API server refused to {verb} {what}: {error}")
            raise

    def _read(self, model: type[R], raw: Json) -> R:
        obj = parse(model, raw)
        return stamps.read(obj) if (stamps := self.stamps.get(model)) else obj

    def _seen(self, model: type[R], raw: Json) -> R:
        obj = self._read(model, raw)
        if mirror := self.mirrors.get(model):
            mirror(obj)
        return obj


@asynccontextmanager
async def connect(
    kubeconfig: str | None = None, context: str | None = None, agent: str = "cli"
) -> AsyncIterator[Kube]:
    credentials = Credentials(kubeconfig, context)
    await credentials.current()
    transport = Transport(credentials, f"kpssh-{agent}")
    try:
        yield Kube(transport)
    finally:
        await transport.close()
