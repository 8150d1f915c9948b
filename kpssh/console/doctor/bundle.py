"""`kpssh doctor --bundle`: what a bug report needs, with no secret.

Text that users write freely is left out: vars, scripts, options and other tools' annotations. Then each value
of the namespace's Secrets, and each value that was left out, is struck from what remains.
"""

import hashlib
import json
import platform
import re
import zipfile
from collections.abc import Awaitable
from importlib import metadata
from typing import IO, Any

from kpssh.api import names
from kpssh.api.base import Json, Resource
from kpssh.api.core import DaemonSet, Lease, Node, PodDisruptionBudget, Secret
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodeOverlay, NodePool
from kpssh.api.manifests.reading import decode
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from kpssh.api.profile import SSHJoinProfile
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.client import Kube, connect, parse, path
from kpssh.ssh.redact import HIDDEN, redactor

_WHOLE = (SSHHost, PowerDevice, SSHNodeClass, SSHJoinProfile, NodePool, NodeClaim, NodeOverlay, Lease)
# Of these the bundle holds what kpssh reads, which includes no environment, argument or image.
_AS_READ = (Node, Pod, DaemonSet, PodDisruptionBudget)
_OWN_ANNOTATION = re.compile(
    rf"((hold\.)?{re.escape(names.GROUP)}|karpenter\.sh|cluster-autoscaler\.kubernetes\.io)/"
)
_PLAIN_VARS = {"k8sMinor", "k8sVersion", "k3sVersion", "nodeadmVersion", "containerdVersion", "clusterDNS"}
_PLAIN_VARS |= {"clusterDomain", "clusterName", "region"}
_TOKEN_LIMIT = re.compile(r"token\.[^.]+\.(hosts|actions)")
_LOG_LINES = 5000
_LIBRARIES = ("kpssh", "kubernetes", "asyncssh", "pydantic", "aiohttp", "pysnmp")


class _Bundle:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube, self._namespace = kube, namespace
        self.files: dict[str, Any] = {"missing.json": {}}
        self.secrets: set[str] = set()

    async def add(self, name: str, content: Awaitable[Any]) -> None:
        try:
            self.files[name] = await content
        except KpsshError as error:
            self.files["missing.json"][name] = str(error)

    async def collect(self) -> None:
        # Fail if the Secrets cannot be read: any message could quote one of their values.
        self.files["objects/secrets.json"] = await self._secret_keys()
        await self.add("versions.json", self._versions())
        for model in (*_WHOLE, *_AS_READ):
            await self.add(f"objects/{model.PLURAL}.json", self._objects(model))
        await self.add("events.json", self._events())
        pods = [
            each["metadata"]["name"]
            for each in self.files.get("objects/pods.json", ())
            if each["metadata"].get("namespace") == self._namespace
            and each["metadata"].get("labels", {}).get("app.kubernetes.io/name") == "kpssh"
        ]
        for name in pods:
            await self.add(f"logs/{name}.log", self._log(name, "false"))
            await self.add(f"logs/{name}.previous.log", self._log(name, "true"))
        if not pods:
            self.files["missing.json"]["logs"] = "kpssh runs in no pod here"

    async def _versions(self) -> Json:
        nodes = await self._kube.request("GET", path(Node))
        wanted = ("kubeletVersion", "containerRuntimeVersion", "osImage", "kernelVersion", "architecture")
        pods = await self._kube.request(
            "GET", path(Pod, self._namespace), params={"labelSelector": "app.kubernetes.io/name=kpssh"}
        )
        return {
            **{name: metadata.version(name) for name in _LIBRARIES},
            "python": platform.python_version(),
            "apiServer": (await self._kube.request("GET", "/version"))["gitVersion"],
            "images": sorted({each["image"] for pod in pods["items"] for each in pod["spec"]["containers"]}),
            "nodes": {
                node["metadata"]["name"]: {key: node["status"].get("nodeInfo", {}).get(key) for key in wanted}
                for node in nodes["items"]
            },
        }

    async def _secret_keys(self) -> Json:
        found = await self._kube.list(Secret, self._namespace, fields="type!=helm.sh/release.v1")
        for secret in found:
            values = [secret.value(key) or b"" for key in secret.data if not _TOKEN_LIMIT.fullmatch(key)]
            self.secrets |= {value.decode(errors="surrogateescape") for value in values}
            self.secrets |= {decode(value, "replace") for value in values}
        return {secret.name: sorted(secret.data) for secret in found}

    async def _objects(self, model: type[Resource]) -> list[Json]:
        namespace = self._namespace if model in _WHOLE else ""
        found = [raw async for page in self._kube.pages(model, namespace) for raw in page["items"]]
        return [
            self._without_free_text(parse(model, raw).dump() if model in _AS_READ else raw) for raw in found
        ]

    def _without_free_text(self, obj: Json) -> Json:
        spec = obj.get("spec", {})
        obj["metadata"].pop("managedFields", None)
        for meta in (obj["metadata"], spec.get("template", {}).get("metadata", {})):
            notes = meta.get("annotations", {})
            notes |= {key: HIDDEN for key in notes if not _OWN_ANNOTATION.match(key)}
        for values in (spec.get("vars", {}), spec.get("options", {})):
            for key in values.keys() - _PLAIN_VARS:
                self.secrets.add(values[key])
                values[key] = HIDDEN
        scripts = spec.get("scripts", {})
        scripts |= {
            phase: f"sha256:{hashlib.sha256(text.encode()).hexdigest()}" for phase, text in scripts.items()
        }
        # The path of a webhook is often its only credential.
        if "driver" in spec and (rest := re.search(r"(?<=[^/:])[/?].{8,}", spec["address"])):
            self.secrets.add(rest[0])
        return obj

    async def _events(self) -> list[Json]:
        found = []
        for source in ("probe", "provider", "reaper", "power", "cli", "hook"):
            params = {"fieldSelector": f"source=kpssh-{source}"}
            found += (await self._kube.request("GET", "/api/v1/events", params=params))["items"]
        fields = ("lastTimestamp", "source", "type", "reason", "involvedObject", "message")
        return sorted(
            ({key: each.get(key) for key in fields} for each in found),
            key=lambda each: str(each["lastTimestamp"]),
        )

    async def _log(self, pod: str, previous: str) -> str:
        params = {"tailLines": str(_LOG_LINES), "previous": previous}
        url = f"{path(Pod, self._namespace, pod)}/log"
        return (await self._kube.transport.request("GET", url, None, params=params)).decode(errors="replace")


async def write_bundle(settings: Settings, report: Json, file: IO[bytes]) -> list[str]:
    """Writes a zip archive, and returns the names of what could not be read."""
    async with connect(settings.kubeconfig, settings.kube_context) as kube:
        await (bundle := _Bundle(kube, settings.pool_namespace)).collect()
    redact = redactor(bundle.secrets)

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(clean, value))
        return redact(value) if isinstance(value, str) else value

    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in clean(bundle.files | {"doctor.json": report}).items():
            archive.writestr(name, content if isinstance(content, str) else json.dumps(content, indent=1))
    return [
        name for name in bundle.files["missing.json"] if "previous" not in name and "overlays" not in name
    ]
