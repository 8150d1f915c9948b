"""Installing the CRDs. Other projects' own are never overwritten."""

import asyncio

from kpssh.api import names
from kpssh.api.base import Json
from kpssh.api.manifests.crds import crds
from kpssh.kube.client import Kube
from kpssh.kube.errors import ApiError, Conflict

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_ESTABLISH_SECONDS = 30


async def install_crds(kube: Kube, karpenter: bool) -> dict[str, str]:
    """Installs the CRDs and waits until they are served. Returns what was done to each."""
    done = {crd["metadata"]["name"]: await _install(kube, crd) for crd in crds(karpenter)}
    for name in done:
        await _established(kube, name)
    return done


async def _install(kube: Kube, crd: Json) -> str:
    if crd["spec"]["group"] == names.GROUP:
        # Apply as `helm`: Helm 4 applies these CRDs on each install, and fails on another manager's fields.
        params = {"fieldManager": "helm", "force": "true"}
        await kube.request(
            "PATCH", f"{CRDS}/{crd['metadata']['name']}", crd, params, "application/apply-patch+yaml"
        )
        return "applied"
    try:
        await kube.request("POST", CRDS, crd)
    except Conflict:
        return "kept as it is"
    return "created"


async def _established(kube: Kube, name: str) -> None:
    for _ in range(_ESTABLISH_SECONDS * 10):
        conditions = (await kube.request("GET", f"{CRDS}/{name}"))["status"].get("conditions") or ()
        if any(each["type"] == "Established" and each["status"] == "True" for each in conditions):
            return
        await asyncio.sleep(0.1)
    raise ApiError(0, f"the API server does not serve {name}; see `kubectl describe crd {name}`")
