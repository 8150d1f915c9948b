"""The checks of what a join needs from the cluster. Each asks the API server, or the endpoint itself."""

import asyncio
import base64
import ssl
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import urlsplit

from kpssh.api import names
from kpssh.api.base import Json
from kpssh.api.buffer import CapacityBuffer
from kpssh.api.errors import KpsshError
from kpssh.api.manifests.crds import crd_name, crds
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.values.address import is_loopback
from kpssh.console.devices import needed_credentials
from kpssh.console.distribution import dns_variables, why_no_plain_kubelet
from kpssh.console.doctor.findings import Finding, error, from_message, warning
from kpssh.console.setup import public_key_of
from kpssh.console.signing import values_of
from kpssh.console.words import counted
from kpssh.console.writes import stored
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.client import Kube
from kpssh.kube.errors import ApiError
from kpssh.planner.state.snapshot import Snapshot
from kpssh.power.webapi.tokens import read_tokens
from kpssh.profiles import pins
from kpssh.profiles.errors import ProfileError
from kpssh.provider.host.cluster_info import cluster_info

# An approver answers within a second.
PATIENCE = timedelta(seconds=5)
_CERTIFICATES = "certificates.k8s.io"
_APPLY_RBAC = "run `kpssh init`, or apply examples/bootstrap-rbac.yaml"
_NEEDS = (
    (names.BOOTSTRAP_GROUP, "", "a bootstrap token may not ask for a node certificate"),
    (names.BOOTSTRAP_GROUP, "nodeclient", "a bootstrap token's request for a certificate is not approved"),
    ("system:nodes", "selfnodeclient", "a node may not renew its certificate"),
)


def _fields(schema: Json, path: str = "") -> set[str]:
    below = schema.get("properties", {}) | ({"[]": schema["items"]} if "items" in schema else {})
    return {path, *(found for key, each in below.items() for found in _fields(each, f"{path}.{key}"))}


async def definitions(kube: Kube) -> AsyncIterator[Finding]:
    for wanted in crds(karpenter=True):
        name, version = wanted["metadata"]["name"], wanted["spec"]["versions"][0]
        if name == crd_name(CapacityBuffer):
            continue  # kpssh works without it
        if (found := await stored(kube, wanted)) is None:
            yield error(f"the CRD {name} is missing", "run `kpssh init`, or `kpssh crds --karpenter --apply`")
            continue
        served = [
            each for each in found["spec"]["versions"] if each["name"] == version["name"] and each["served"]
        ]
        if not served:
            yield error(
                f"the CRD {name} does not serve {version['name']}", "upgrade it, or what installed it"
            )
        elif wanted["spec"]["group"] == names.GROUP and (
            lacking := _fields(version["schema"]["openAPIV3Schema"])
            - _fields(served[0]["schema"]["openAPIV3Schema"])
        ):
            problem = f"the CRD {name} is older than this kpssh, and drops {min(lacking).lstrip('.')}"
            yield error(problem, "run `kpssh crds --apply`")


def _bootstraps(snapshot: Snapshot) -> bool:
    """Whether any class needs the bootstrap RBAC. k3s checks the token itself, and nodeadm uses none."""
    used = {each.spec.join_profile_ref.name for each in snapshot.classes}
    joins = [each.spec.scripts.join for each in snapshot.profiles if each.name in used]
    return any(
        ("BOOTSTRAP_TOKEN" in join or "BootstrapToken" in join) and "/etc/rancher/k3s" not in join
        for join in joins
    )


async def bootstrap_rbac(kube: Kube, snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Asks the authorizer, so that bindings under any name count."""
    for group, subresource, problem in _NEEDS if _bootstraps(snapshot) else ():
        what = {"group": _CERTIFICATES, "resource": "certificatesigningrequests", "subresource": subresource}
        groups = [group, group.removesuffix(":kpssh"), "system:authenticated"]
        spec = {"user": "kpssh-doctor", "groups": groups, "resourceAttributes": {"verb": "create", **what}}
        review = {"spec": spec}
        reply = await kube.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        if not reply["status"]["allowed"]:
            yield error(problem, _APPLY_RBAC)


def stuck_requests(requests: Iterable[Json], snapshot: Snapshot) -> Iterator[Finding]:
    """Finds certificate requests from kpssh's tokens and Nodes that are still waiting."""
    nodes = {f"system:node:{each.status.node_name}" for each in snapshot.claims if each.ours}
    stuck: dict[str, list[str]] = {}
    for each in requests:
        spec, status = each["spec"], each.get("status", {})
        verdicts = {condition["type"] for condition in status.get("conditions", ())}
        age = snapshot.now - datetime.fromisoformat(each["metadata"]["creationTimestamp"])
        ours = names.BOOTSTRAP_GROUP in spec.get("groups", ()) or spec.get("username") in nodes
        if ours and age > PATIENCE and not status.get("certificate") and verdicts <= {"Approved"}:
            kind = (
                "unsigned" if verdicts else "serving" if spec["signerName"].endswith("serving") else "client"
            )
            stuck.setdefault(kind, []).append(each["metadata"]["name"])
    for kind, found in stuck.items():
        what = f"{counted(len(found), 'certificate request')}, such as {found[0]}"
        if kind == "unsigned":
            yield error(
                f"approved and not signed: {what}", "give kube-controller-manager --cluster-signing-key-file"
            )
        elif kind == "serving":
            fix = f"check it, then `kubectl certificate approve {found[0]}`; or run an approver"
            yield warning(f"not approved, so `kubectl logs` fails there: {what}", fix)
        else:
            yield error(f"not approved: {what}", f"{_APPLY_RBAC}; one left by an earlier join can be deleted")


async def certificate_requests(kube: Kube, snapshot: Snapshot) -> AsyncIterator[Finding]:
    listed = await kube.request("GET", f"/apis/{_CERTIFICATES}/v1/certificatesigningrequests")
    for finding in stuck_requests(listed["items"], snapshot):
        yield finding


async def _endpoint(manager: Manager, node_class: SSHNodeClass, snapshot: Snapshot) -> Finding | None:
    subject = f"SSHNodeClass {node_class.name}"
    fix = f"run `kpssh init --name {node_class.name} --endpoint https://HOST:PORT`"
    fix_ca = "correct or remove spec.cluster.caBundle, and use a name that the API server's certificate has"
    try:
        endpoint, ca = await cluster_info(manager, node_class)
        place = urlsplit(endpoint)
        name, port = place.hostname, place.port or 443
    except (KpsshError, ValueError) as failure:
        if isinstance(failure, ApiError) and failure.status == 403:
            raise
        return from_message(subject, str(failure), fix)
    if is_loopback(name) and any(
        node_class.selects(h) and not is_loopback(h.spec.address) for h in snapshot.hosts
    ):
        return error(f"{subject}: its endpoint {endpoint} would be each host's own loopback", fix)
    try:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=base64.b64decode(ca).decode("ascii"))
    except (ValueError, ssl.SSLError):
        return error(f"{subject}: its CA is not a PEM certificate in base64", fix_ca)
    try:
        async with asyncio.timeout(4):
            (await asyncio.open_connection(name, port, ssl=tls))[1].transport.abort()
    except ssl.SSLCertVerificationError as failure:
        return error(f"{subject}: hosts would not trust {endpoint} ({failure.verify_message})", fix_ca)
    except (OSError, UnicodeError):
        return warning(
            f"{subject}: {endpoint} does not answer from this machine",
            f"if hosts cannot reach it either, {fix}",
        )
    return None


async def endpoints(manager: Manager, snapshot: Snapshot) -> AsyncIterator[Finding]:
    for finding in await asyncio.gather(
        *(_endpoint(manager, each, snapshot) for each in snapshot.classes if not each.adopts)
    ):
        if finding:
            yield finding


async def dns(kube: Kube, snapshot: Snapshot) -> AsyncIterator[Finding]:
    """Checks only the defaults. A class may set another value on purpose, as for node-local-dns."""
    joins = {each.name: each.spec.scripts.join for each in snapshot.profiles}
    for key, value in (await dns_variables(kube)).items():
        for each in snapshot.classes:
            if (
                f"KPSSH_VAR_{key}" in joins.get(each.spec.join_profile_ref.name, "")
                and key not in each.spec.vars
            ):
                yield error(
                    f"SSHNodeClass {each.name} has the default {key}, and the cluster's is {value}",
                    f"run `kpssh init --name {each.name} --var {key}={value}`, which rolls its nodes",
                )


async def distribution(kube: Kube, snapshot: Snapshot) -> AsyncIterator[Finding]:
    plain = [each for each in snapshot.classes if each.spec.join_profile_ref.name in ("tls-bootstrap", "sbc")]
    version = (await kube.request("GET", "/version"))["gitVersion"]
    if plain and (why := await why_no_plain_kubelet(kube, version)):
        problem, _, fix = why.partition(". ")
        yield warning(f"SSHNodeClass {plain[0].name} joins plain kubelets, but {problem}", fix)


async def signed_profiles(manager: Manager, snapshot: Snapshot) -> AsyncIterator[Finding]:
    profiles = {each.name: each for each in snapshot.profiles}
    for each in snapshot.classes:
        if each.adopts or (profile := profiles.get(each.spec.join_profile_ref.name)) is None:
            continue
        if (free := pins.unpinned(profile)) and any(
            host.spec.exec_mode == "Verified" and each.selects(host) for host in snapshot.hosts
        ):
            yield error(
                f"profile {profile.name} does not pin {', '.join(free)}, so whoever edits SSHNodeClass "
                f"{each.name} chooses what its Verified hosts run",
                "sign the profile with this kpssh, and a new key",
            )
        if pins.trusts_first_use(profile):
            yield warning(
                f"profile {profile.name} pins no cluster, so a host trusts the first one that it is given",
                "sign it again with a kubeconfig, or with --pin for the endpoint and the CA",
            )
        scripts = [profile.script("install") or "", profile.spec.scripts.join]
        if pins.to_pin(profile) != free:
            with suppress(ProfileError):  # other checks report those
                env = await values_of(manager, each, pins.to_pin(profile))
                if changed := pins.refused(scripts, env):
                    yield from_message(f"SSHNodeClass {each.name}", pins.refusal(profile, changed), "")


async def secrets(manager: Manager, snapshot: Snapshot) -> AsyncIterator[Finding]:
    cache, namespace = manager.caches.secrets, manager.caches.namespace
    await manager.caches.sync(cache)
    keys = {name: f"host {host.name}" for host in snapshot.hosts for name in host.secret_names}
    others = {
        c.spec.join_secret_ref.name: f"SSHNodeClass {c.name}"
        for c in snapshot.classes
        if c.spec.join_secret_ref
    }
    devices = {d.spec.secret_ref.name: d for d in snapshot.power_devices if d.spec.secret_ref}
    others |= {name: f"PowerDevice {device.name}" for name, device in devices.items()}
    for fault in read_tokens(cache.get(manager.settings.webhook_secret))[1]:
        yield from_message(f"Secret {manager.settings.webhook_secret}", fault, "")
    for name, user in sorted((others | keys).items()):
        if (secret := cache.get(name)) is None:
            needed = needed_credentials(devices[name]) if name in devices else ()
            sources = (
                ["privateKey=KEY_FILE"] if name in keys else [f"{key}=FILE" for key in needed or ["KEY"]]
            )
            flags = " ".join(f"--from-file={source}" for source in sources)
            fix = f"kubectl -n {namespace} create secret generic {name} {flags}"
            yield error(f"Secret {namespace}/{name}, which {user} names, does not exist", fix)
        elif name in keys:
            try:
                await asyncio.to_thread(public_key_of, secret)
            except KpsshError as failure:
                yield from_message("SSH key", str(failure), "put the key under `privateKey`")
