"""What a cluster shows of how it was made: its DNS, and whether a plain kubelet could work in it."""

import re
from contextlib import suppress

from kpssh.api.core import ConfigMap
from kpssh.kube.client import Kube
from kpssh.kube.errors import ApiError

_DEFAULT_DNS = {"clusterDNS": "10.96.0.10", "clusterDomain": "cluster.local"}
_ZONE = re.compile(r"^\s*kubernetes\s+([a-z0-9][a-z0-9.-]*?)\.?\s", re.MULTILINE)
_ADOPT = "Join the machines with its own installer; then run `kpssh assess` and `kpssh host adopt`"
_OWN_PROFILE = "Blank hosts need a profile of your own"


async def dns_variables(kube: Kube) -> dict[str, str]:
    """The vars of tls-bootstrap whose defaults are wrong for this cluster, with the right values."""
    found = {}
    with suppress(ApiError):
        path, selector = "/api/v1/namespaces/kube-system/services", {"labelSelector": "k8s-app=kube-dns"}
        for service in (await kube.request("GET", path, params=selector))["items"]:
            spec = service["spec"]
            # node-local-dns adds a second Service with this label, for its own use.
            if spec.get("clusterIP", "None") != "None" and "upstream" not in service["metadata"]["name"]:
                found["clusterDNS"] = spec["clusterIP"]
        settings = await kube.get(ConfigMap, "coredns", "kube-system")
        if settings and (zone := _ZONE.search(settings.data.get("Corefile", ""))):
            found["clusterDomain"] = zone[1]
    return {key: value for key, value in found.items() if value != _DEFAULT_DNS[key]}


async def why_no_plain_kubelet(kube: Kube, version: str) -> str | None:
    """Why a host that tls-bootstrap joins would not work in this cluster, and what to do instead."""
    if "+rke2" in version:
        return f"this is RKE2, whose agent starts each node's kube-proxy. {_ADOPT}"
    if "+k0s" in version:
        return f"this is k0s, whose API server would not trust a plain kubelet's certificate. {_ADOPT}"
    with suppress(ApiError):
        for node in (await kube.request("GET", "/api/v1/nodes", params={"limit": "50"}))["items"]:
            if "microk8s.io/cluster" in node["metadata"].get("labels", {}):
                return f"this is MicroK8s, which joins nodes in a way of its own. {_OWN_PROFILE}"
            if node.get("status", {}).get("nodeInfo", {}).get("osImage", "").startswith("Talos"):
                return (
                    f"this is Talos, whose add-ons expect a proxy that only Talos hosts run. {_OWN_PROFILE}"
                )
    return None
