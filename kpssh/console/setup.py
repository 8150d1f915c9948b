"""`kpssh init`: what a cluster needs before its first host, fitted to the kind of cluster that it is."""

import base64
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from pydantic import ValidationError

from kpssh.api import names
from kpssh.api.base import Json, describe
from kpssh.api.core import Secret
from kpssh.api.errors import KpsshError
from kpssh.api.karpenter import NodePool
from kpssh.api.manifests.crds import crds
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.values.address import is_loopback
from kpssh.console.distribution import dns_variables, why_no_plain_kubelet
from kpssh.console.entry import KEY_SECRET
from kpssh.console.writes import as_it_will_be, ensure, manifest, stored, title
from kpssh.kube.client import Kube
from kpssh.kube.definitions import install_crds
from kpssh.kube.errors import NotFound
from kpssh.profiles import shipped
from kpssh.profiles.lint import misspelt_vars
from kpssh.profiles.rbac import bootstrap_rbac
from kpssh.provider.host.cluster_info import published_cluster
from kpssh.ssh.keys import load_certificate, load_private_key, new_private_key

ACTIVATION_SECRET = "ssm-activation"
CONSOLIDATE_AFTER = "2m"


@dataclass(frozen=True)
class Wishes:
    """The user's flags. A second run changes only what these set."""

    namespace: str
    name: str = "default"
    profile: str | None = None
    endpoint: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    taint: bool | None = None
    private_key: bytes | None = field(default=None, repr=False)
    passphrase: bytes | None = field(default=None, repr=False)
    adopting: bool = False
    """The hosts have joined before, so they need no bootstrap token and no activation."""
    has_pool: bool = False
    """Another class and pool serve them, so none is made."""
    certificate: bytes | None = None


@dataclass(frozen=True)
class Survey:
    """What was detected about the cluster."""

    version: str
    endpoint: str | None = None
    """The best guess at how hosts reach the API server. None if the cluster publishes that."""
    shared: bool = False
    """Another provider has NodePools here, or its own karpenter.sh CRDs."""
    dns: Mapping[str, str] = field(default_factory=dict)
    """The vars that tls-bootstrap needs for this cluster's DNS."""


async def _endpoint(kube: Kube) -> str | None:
    if (await published_cluster(kube)).get("server"):
        return None
    server = kube.transport.credentials.server
    if not is_loopback(urlsplit(server).hostname):
        return server
    # k3s's kubeconfig says 127.0.0.1. The `kubernetes` Service knows the address that others use.
    try:
        found = await kube.request(
            "GET", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
        )
        address, port = found["endpoints"][0]["addresses"][0], found["ports"][0]["port"]
    except (NotFound, LookupError, TypeError):
        return server
    return f"https://[{address}]:{port}" if ":" in address else f"https://{address}:{port}"


async def survey(kube: Kube) -> Survey:
    version = (await kube.request("GET", "/version"))["gitVersion"]
    own = crds(karpenter=True)[-1]
    found = await stored(kube, own)
    labels = own["metadata"]["labels"].items()
    foreign = found is not None and not labels <= found["metadata"].get("labels", {}).items()
    pools = await kube.list(NodePool) if found else []
    shared = foreign or not all(pool.ours for pool in pools)
    return Survey(version, await _endpoint(kube), shared, await dns_variables(kube))


def profile_for(wishes: Wishes, found: Survey) -> str:
    usual = "k3s-agent" if "+k3s" in found.version else names.NODEADM if "-eks-" in found.version else None
    return wishes.profile or usual or "tls-bootstrap"


def _class_spec(wishes: Wishes, found: Survey) -> Json:
    profile, endpoint = profile_for(wishes, found), wishes.endpoint or found.endpoint
    if profile == names.EXISTING:
        return {"joinProfileRef": {"name": profile}}
    cluster = {"cluster": {"endpoint": endpoint}} if endpoint else {}
    spec: Json = {"joinProfileRef": {"name": profile}, **cluster}
    variables = dict(found.dns) if profile in ("tls-bootstrap", "sbc") else {}
    if profile != names.NODEADM:  # there the Node is named after its SSM instance
        spec["nodeNaming"] = "Host"
    if profile == "k3s-agent" and "+k3s" in found.version:
        variables["k3sVersion"] = found.version
    if profile == names.NODEADM:
        spec["providerIDSource"] = "Adopt"
        spec |= {} if wishes.adopting else {"joinSecretRef": {"name": ACTIVATION_SECRET}}
        variables["k8sVersion"] = ".".join(found.version.lstrip("v").split(".")[:2])
        if region := re.search(r"\.([a-z0-9-]+)\.eks\.amazonaws\.com", endpoint or ""):
            variables["region"] = region[1]
    return spec | ({"vars": variables} if (variables := variables | dict(wishes.variables)) else {})


def missing_variables(node_class: Json) -> list[str]:
    needed = {"k3s-agent": ("k3sVersion",), names.NODEADM: ("clusterName", "region")}
    spec = node_class["spec"]
    return [key for key in needed.get(spec["joinProfileRef"]["name"], ()) if key not in spec.get("vars", {})]


def _taints(tainted: bool) -> Json:
    return {"taints": [{"key": names.POOL_TAINT, "effect": "NoSchedule"}] if tainted else []}


def _class_changes(wishes: Wishes, spec: Json, held: Json) -> Json:
    """The patch for an existing class. Detected values only fill gaps: a new version would replace every
    Node."""
    changes: Json = {"cluster": spec["cluster"]} if wishes.endpoint and "cluster" in spec else {}
    detected = spec.get("vars", {}) if wishes.profile else {}
    gaps = {key: value for key, value in detected.items() if key not in held.get("vars", {})}
    if variables := gaps | dict(wishes.variables):
        changes["vars"] = variables
    if wishes.profile and spec["joinProfileRef"] != held.get("joinProfileRef"):
        changes["joinProfileRef"] = spec["joinProfileRef"]
        changes["providerIDSource"] = spec.get("providerIDSource", "Static")
        if "joinSecretRef" in spec or held.get("joinSecretRef") == {"name": ACTIVATION_SECRET}:
            changes["joinSecretRef"] = spec.get("joinSecretRef")
    return changes


def objects(wishes: Wishes, found: Survey, held: Json | None = None) -> list[tuple[Json, Json]]:
    """Each manifest but the CRDs and the key, with the changes to make if it exists.

    `held` is the spec of the class, if that exists.
    """
    profile = wishes.profile or (held["joinProfileRef"]["name"] if held else profile_for(wishes, found))
    spec = _class_spec(replace(wishes, profile=profile), found)
    # The class may name a profile of the user's own.
    profiles = [shipped.manifest(profile)] if wishes.profile or profile in shipped.names() else []
    for each in profiles:
        if slips := misspelt_vars(SSHJoinProfile.model_validate(each), wishes.variables):
            raise KpsshError(f"--var: {slips[0]}")
    node_class = manifest(names.API_VERSION, SSHNodeClass.KIND, wishes.name, spec=spec)
    # Beside another autoscaler, or where a Node costs money, taint the pool so that pods must opt in.
    careful = (found.shared and profile != names.EXISTING) or profile == names.NODEADM
    template = {
        "nodeClassRef": {"group": names.GROUP, "kind": SSHNodeClass.KIND, "name": wishes.name},
        "requirements": [{"key": names.OS, "operator": "In", "values": ["linux"]}],
        **_taints(careful if wishes.taint is None else wishes.taint),
        "expireAfter": "Never",
    }
    disruption = {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": CONSOLIDATE_AFTER}
    pool_spec = {"template": {"spec": template}, "disruption": disruption}
    pool = manifest(NodePool.API_VERSION, NodePool.KIND, wishes.name, spec=pool_spec)
    try:
        SSHNodeClass.model_validate(node_class)
    except ValidationError as error:
        raise KpsshError(f"check --endpoint (https://HOST:PORT) and --var: {describe(error)}") from None
    return [
        (manifest("v1", "Namespace", wishes.namespace), {}),
        *((binding, {}) for binding in bootstrap_rbac() if not wishes.adopting),
        *((each, {}) for each in profiles),
        (node_class, {"spec": _class_changes(wishes, spec, held or {})}),
        (pool, {} if wishes.taint is None else {"spec": {"template": {"spec": _taints(wishes.taint)}}}),
    ]


def public_key(private_key: bytes, passphrase: bytes | None, what: str) -> str:
    kind, data, *_ = load_private_key(private_key, passphrase, what).export_public_key().decode().split()
    return f"{kind} {data} kpssh"


def public_key_of(secret: Secret) -> str:
    return public_key(secret.value("privateKey") or b"", secret.value("passphrase"), f"Secret {secret.key}")


async def _key_secret(kube: Kube, wishes: Wishes) -> tuple[Json, str]:
    """The key Secret and its public key. An existing key is kept, because hosts would refuse a new one."""
    key = wishes.private_key or new_private_key()
    public = public_key(key, wishes.passphrase, "the file of --key")
    if wishes.certificate:
        load_certificate(wishes.certificate, load_private_key(key, wishes.passphrase, "the file of --key"))
    if held := await kube.get(Secret, KEY_SECRET, wishes.namespace):
        if wishes.private_key and public != public_key_of(held):
            raise KpsshError(
                f"Secret {held.key} holds another key; leave --key out, or run `kpssh key rotate`"
            )
        public = public_key_of(held)
    return key_manifest(wishes.namespace, key, wishes.passphrase, wishes.certificate), public


def key_manifest(
    namespace: str, key: bytes, passphrase: bytes | None, certificate: bytes | None = None
) -> Json:
    values = {"privateKey": key, "passphrase": passphrase, "certificate": certificate}
    data = {name: base64.b64encode(value).decode() for name, value in values.items() if value}
    return manifest("v1", "Secret", KEY_SECRET, namespace, data=data)


async def initialize(
    kube: Kube, wishes: Wishes, dry_run: bool, say: Callable[[str], None]
) -> tuple[list[Json], str | None]:
    """Returns the manifests without the Secret, and the pool's public key if it has one by now."""
    for each in (manifest("v1", "Namespace", wishes.namespace), *crds(karpenter=True)):
        if (old := await stored(kube, each)) and "deletionTimestamp" in old["metadata"]:
            raise KpsshError(
                f"{title(each)} is being deleted, perhaps once its hosts have left; `kpssh run` makes them "
                "leave, and `kpssh host rm --force HOST` gives one up. Then run this again"
            )
    found = await survey(kube)
    held = await stored(kube, manifest(names.API_VERSION, SSHNodeClass.KIND, wishes.name))
    if not (held or wishes.profile) and (why := await why_no_plain_kubelet(kube, found.version)):
        raise KpsshError(f"no default profile fits: {why}. `--profile` overrides this")
    steps = objects(wishes, found, held and held["spec"])
    (node_class, changes), (pool, _) = steps[-2:]
    secret, public = await _key_secret(kube, wishes)
    if missing := missing_variables(node_class := as_it_will_be(node_class, held, changes)):
        flags = " ".join(f"--var {key}=VALUE" for key in missing)
        raise KpsshError(f"profile {node_class['spec']['joinProfileRef']['name']} needs {flags}")
    if (taken := await stored(kube, pool)) and not NodePool.model_validate(taken).ours:
        raise KpsshError(f"NodePool {wishes.name} is another provider's; choose another name with --name")
    if (
        wishes.adopting
        and held
        and not wishes.has_pool
        and held["spec"]["joinProfileRef"]["name"] != wishes.profile
    ):
        raise KpsshError(f"SSHNodeClass {wishes.name} exists, and has another profile than {wishes.profile}")
    steps = steps[:-2] if wishes.has_pool else steps
    definitions = crds(karpenter=not found.shared)
    if not dry_run:
        await install_crds(kube, karpenter=True)
    say(f"{len(definitions)} CustomResourceDefinitions applied")
    manifests = list(definitions)
    renewal = {"data": {"certificate": secret["data"]["certificate"]}} if wishes.certificate else {}
    for wanted, changes in (steps[0], (secret, renewal), *steps[1:]):
        # A server-side dry run would fail if the namespace or the CRD has not really been created.
        held = await stored(kube, wanted)
        outcome = "created" if dry_run and not held else await ensure(kube, wanted, changes, dry_run=dry_run)
        is_profile = wanted["kind"] == SSHJoinProfile.KIND
        if is_profile and held and held["spec"]["scripts"] != wanted["spec"]["scripts"]:
            outcome = "kept, though it differs from what `kpssh profile show` prints"
        say(f"{title(wanted)} {outcome}")
        if wanted is not secret:
            manifests.append(as_it_will_be(wanted, held, changes))
    has_key = not dry_run or await stored(kube, secret)
    return manifests, public if has_key else None
