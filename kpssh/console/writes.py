"""Writing manifests so that a second run, or a dry one, harms nothing."""

from typing import cast

from kpssh.api.base import Json
from kpssh.kube.client import Kube
from kpssh.kube.errors import NotFound


def collection(manifest: Json) -> str:
    version, kind, namespace = manifest["apiVersion"], manifest["kind"], manifest["metadata"].get("namespace")
    scope = f"/namespaces/{namespace}" if namespace else ""
    return (
        f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{kind.lower()}{'e' * kind.endswith('s')}s"
    )


def url(manifest: Json) -> str:
    return f"{collection(manifest)}/{manifest['metadata']['name']}"


def title(manifest: Json) -> str:
    return f"{manifest['kind'].lower()}/{manifest['metadata']['name']}"


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **body: object) -> Json:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def patched(base: object, changes: object) -> object:
    """What a merge patch would leave."""
    if not isinstance(changes, dict):
        return changes
    kept = base if isinstance(base, dict) else {}
    merged = kept | {key: patched(kept.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in merged.items() if value is not None or key not in changes}


def as_it_will_be(wanted: Json, held: Json | None, changes: Json) -> Json:
    """The manifest as `ensure` will leave it. Annotations are omitted, since they hold temporary requests."""
    if held is None:
        return wanted
    merged = cast(Json, patched(held, changes))
    metadata = {
        key: value for key in ("name", "namespace", "labels") if (value := merged["metadata"].get(key))
    }
    first = {key: wanted[key] for key in ("apiVersion", "kind")}
    return first | {key: value for key, value in merged.items() if key != "status"} | {"metadata": metadata}


async def stored(kube: Kube, wanted: Json) -> Json | None:
    try:
        return await kube.request("GET", url(wanted))
    except NotFound:
        return None


async def ensure(kube: Kube, wanted: Json, changes: Json | None = None, *, dry_run: bool = False) -> str:
    """Creates the object or, if it exists, makes only `changes`: the rest may have been edited since."""
    params = {"dryRun": "All"} if dry_run else None
    if (found := await stored(kube, wanted)) is None:
        await kube.request("POST", collection(wanted), wanted, params)
        return "created"
    if patched(found, changes or {}) == found:
        return "unchanged"
    body = patched(changes, {"metadata": {"uid": found["metadata"]["uid"]}})
    await kube.request("PATCH", url(wanted), body, params, "application/merge-patch+json")
    return "configured"
