"""The objects that make a lab's cluster a kpssh fleet."""

import base64
import json
from pathlib import Path
from typing import Any

from kpssh.api import names
from kpssh.lab.cache import MINOR
from kpssh.lab.errors import LabError
from kpssh.lab.pause import IMAGE
from kpssh.lab.site import GATEWAY, Site

Manifest = dict[str, Any]

NAMESPACE = names.DEFAULT_NAMESPACE
KEY_SECRET = "pool-ssh-key"
PROFILE = "tls-bootstrap"
VARS = {"k8sMinor": MINOR, "releaseURL": f"http://{GATEWAY}"}


def manifest(api_version: str, kind: str, name: str, namespace: str | None = None, **body: Any) -> Manifest:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def crds(karpenter_from: Path | None) -> list[Manifest]:
    """Ours, with the karpenter.sh kinds either from our own schemas or from a directory of YAML files."""
    import yaml

    from kpssh.api.manifests.crds import crds as own

    if karpenter_from is None:
        return own(karpenter=True)
    if not (files := sorted(karpenter_from.glob("*.yaml"))):
        raise LabError(f"{karpenter_from} holds no .yaml file to take the karpenter.sh CRDs from")
    others = [each for each in own(karpenter=True) if each["spec"]["group"] != "karpenter.sh"]
    return others + [crd for f in files for crd in yaml.safe_load_all(f.read_text()) if crd]


def ca_bundle(site: Site) -> str:
    return base64.b64encode(site.ca.read_bytes()).decode()


def cluster_info(site: Site) -> Manifest:
    """A kubeconfig with no user."""
    info = {"server": site.endpoint, "certificate-authority-data": ca_bundle(site)}
    return {"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": info}]}


def cluster(site: Site) -> list[Manifest]:
    """What any cluster needs before a host can join it."""
    from kpssh.profiles.rbac import bootstrap_rbac

    kubeconfig = cluster_info(site)
    key = {"privateKey": base64.b64encode(site.ssh_key.read_bytes()).decode()}
    return [
        manifest("v1", "Namespace", NAMESPACE),
        manifest("v1", "Secret", KEY_SECRET, NAMESPACE, data=key),
        manifest(
            "v1", "ConfigMap", "cluster-info", "kube-public", data={"kubeconfig": json.dumps(kubeconfig)}
        ),
        *bootstrap_rbac(),
    ]


def profile() -> Manifest:
    from kpssh.profiles import shipped

    return shipped.manifest(PROFILE)


def node_class() -> Manifest:
    spec = {"joinProfileRef": {"name": PROFILE}, "vars": dict(VARS)}
    return manifest(names.API_VERSION, "SSHNodeClass", "lab", spec=spec)


def node_pool() -> Manifest:
    template = {
        "nodeClassRef": {"group": names.GROUP, "kind": "SSHNodeClass", "name": "lab"},
        "requirements": [{"key": names.CAPACITY_TYPE, "operator": "In", "values": ["on-demand"]}],
        "taints": [{"key": names.POOL_TAINT, "effect": "NoSchedule"}],
        "expireAfter": "Never",
    }
    disruption = {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "10s"}
    spec = {"template": {"spec": template}, "disruption": disruption}
    return manifest("karpenter.sh/v1", "NodePool", "lab", spec=spec)


def host(name: str, address: str, port: int) -> Manifest:
    spec = {
        "address": address,
        "port": port,
        "user": "kpssh",
        "sshKeySecretRef": {"name": KEY_SECRET},
        "capacity": {"cpu": "1", "memory": "2Gi"},
    }
    return manifest(names.API_VERSION, "SSHHost", name, NAMESPACE, spec=spec)


def pod(name: str, cpu: str = "500m") -> Manifest:
    """A pod that the lab's pool can run."""
    container = {"name": "main", "image": IMAGE, "resources": {"requests": {"cpu": cpu, "memory": "64Mi"}}}
    spec = {"containers": [container], "tolerations": [{"key": names.POOL_TAINT, "operator": "Exists"}]}
    return manifest("v1", "Pod", name, "default", spec=spec)
