"""What a class gives each of its hosts: the API address and CA, its vars and its join Secret."""

import base64
import re
from dataclasses import replace

import yaml

from kpssh.api.base import digest
from kpssh.api.core import ConfigMap, Secret
from kpssh.api.host import SSHHost
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.client import Kube
from kpssh.kube.writes import update_status
from kpssh.profiles.environment import Inputs
from kpssh.profiles.errors import ProfileError


async def class_inputs(manager: Manager, node_class: SSHNodeClass, host: SSHHost) -> Inputs:
    """The inputs of a script that do not depend on a claim."""
    shared = await shared_inputs(manager, node_class)
    return replace(shared, host_address=host.spec.address, node_address=host.node_address)


async def shared_inputs(manager: Manager, node_class: SSHNodeClass, with_secrets: bool = True) -> Inputs:
    """The inputs that are the same for every host of a class."""
    endpoint, ca = await cluster_info(manager, node_class)
    secrets = await _secrets(manager, node_class) if with_secrets else {}
    return Inputs(
        "", "", cluster_endpoint=endpoint, cluster_ca=ca, vars=node_class.spec.vars, secrets=secrets
    )


async def _secrets(manager: Manager, node_class: SSHNodeClass) -> dict[str, bytes]:
    if (ref := node_class.spec.join_secret_ref) is None:
        return {}
    namespace = manager.caches.namespace
    if (secret := await manager.kube.get(Secret, ref.name, namespace)) is None:
        raise ProfileError(
            f"Secret {namespace}/{ref.name}, the joinSecretRef of {node_class.name}, does not exist; "
            "create it",
            "SecretNotFound",
        )
    return {key: secret.value(key) or b"" for key in secret.data}


async def cluster_info(manager: Manager, node_class: SSHNodeClass) -> tuple[str, str]:
    """The endpoint, and the CA as base64: from the class, else from what the cluster publishes."""
    endpoint, ca = node_class.spec.cluster.endpoint, node_class.spec.cluster.ca_bundle
    published = {} if endpoint else await published_cluster(manager.kube)
    if (endpoint := endpoint or published.get("server")) and not ca:
        ca = published.get("certificate-authority-data", "")
        root = await manager.kube.get(ConfigMap, "kube-root-ca.crt", manager.caches.namespace)
        bundle = base64.b64encode(root.data.get("ca.crt", "").encode()).decode() if root else ""
        # A rotation adds the new CA to this bundle first, and to cluster-info only near its end.
        ca = bundle if _certificates(ca) < _certificates(bundle) else ca
    if not endpoint or not ca:
        field = "caBundle" if endpoint else "endpoint"
        raise ProfileError(
            f"the cluster publishes no kube-public/cluster-info; set spec.cluster.{field} of SSHNodeClass "
            f"{node_class.name}",
            "ClusterInfoNotFound",
        )
    return endpoint, ca


def _certificates(ca: str) -> set[str]:
    """The certificates of a base64 bundle, whatever their order and line ends."""
    try:
        pem = "".join(base64.b64decode(ca).decode("ascii", "ignore").split())
    except ValueError:
        return set()
    return set(re.findall("BEGINCERTIFICATE-+([^-]+)", pem))


async def record_ca(manager: Manager, node_class: SSHNodeClass, ca: str) -> SSHNodeClass:
    """Notes the CA that joins use now, so that Nodes which joined with another drift."""
    found = digest(sorted(_certificates(ca)))
    written = await update_status(manager.kube, node_class, lambda now: now.status.but(ca_digest=found))
    return node_class.but(status=written.status)


async def published_cluster(kube: Kube) -> dict[str, str]:
    info = await kube.get(ConfigMap, "cluster-info", "kube-public")
    try:
        return dict(yaml.safe_load(info.data["kubeconfig"])["clusters"][0]["cluster"]) if info else {}
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        return {}
