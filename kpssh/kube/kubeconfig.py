"""Reads and merges kubeconfigs by kubectl's rules, so that both reach the same cluster as the same user.

The `kubernetes` package lets the last file win, ignores impersonation, and leaves keys in `TMPDIR`.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

import yaml
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, ValidationError, model_validator

from kpssh.api.base import describe
from kpssh.api.errors import KpsshError
from kpssh.kube.errors import NoKubeconfig

_HINT = "(set KUBECONFIG or pass --kubeconfig)"
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        populate_by_name=True,
        frozen=True,
        defer_build=True,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, raw: Any) -> Any:
        return (
            {key: value for key, value in raw.items() if value is not None} if isinstance(raw, dict) else raw
        )


class Cluster(_Section):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: Base64Bytes = b""
    proxy_url: str = ""
    extensions: tuple[dict[str, Any], ...] = ()


class Exec(_Section):
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"] = Field(
        alias="apiVersion"
    )
    command: str
    args: tuple[str, ...] = ()
    env: tuple[dict[str, str], ...] = ()
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field(
        "IfAvailable", alias="interactiveMode"
    )


class AuthProvider(_Section):
    name: str
    config: dict[str, str] = Field(default_factory=dict)


class User(_Section):
    client_certificate: str = ""
    client_certificate_data: Base64Bytes = b""
    client_key: str = ""
    client_key_data: Base64Bytes = b""
    token: str = ""
    token_file: str = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None


class _Names(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = "default"


class _Entry(_Section):
    name: str = ""
    cluster: dict[str, Any] = Field(default_factory=dict)
    user: dict[str, Any] = Field(default_factory=dict)
    context: _Names = _Names.model_construct()


class _File(_Section):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


S = TypeVar("S", Cluster, User)


@dataclass(frozen=True)
class Context:
    """A context with the content of every file that it names, so that a renewed one compares unequal."""

    name: str
    cluster: Cluster
    user: User
    user_file: Path | None = None
    namespace: str = "default"


def read_context(kubeconfig: str | None, name: str | None) -> Context:
    """`kubeconfig` may list several files. With none that sets anything, a pod uses its service account."""
    given = kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    paths = [Path(each).expanduser().absolute() for each in given.split(os.pathsep) if each]
    try:
        files = {path: _read(path) for path in paths if path.exists()}
        unset = not (name or any(file.current_context for file in files.values()))
        if unset and os.environ.get("KUBERNETES_SERVICE_HOST") and (SERVICE_ACCOUNT / "token").exists():
            return _service_account()
        if not files:
            raise NoKubeconfig(f"cannot use kubeconfig {given}: no such file {_HINT}")
        return _selected(files, name)
    except ValidationError as error:
        cause = describe(error)
    except (OSError, ValueError) as error:
        cause = str(error)
    raise KpsshError(f"cannot use kubeconfig {given}: {cause} {_HINT}")


def _read(path: Path) -> _File:
    try:
        file = _File.model_validate(yaml.safe_load(path.read_bytes()) or {})
    except yaml.YAMLError:
        # The error quotes the file, which holds keys.
        raise ValueError(f"{path.name} is not valid YAML") from None
    for entries in (file.clusters, file.users, file.contexts):
        found = [entry.name for entry in entries]
        if len(set(found)) < len(found):
            raise ValueError(f"{path.name} has two entries named {max(found, key=found.count)!r}")
    return file


def _selected(files: dict[Path, _File], name: str | None) -> Context:
    def first(kind: str, wanted: str) -> tuple[Path, _Entry]:
        for path, file in files.items():
            for entry in getattr(file, f"{kind}s"):
                if entry.name == wanted:
                    return path, entry
        raise ValueError(f"it has no {kind} {wanted!r}")

    name = name or next((file.current_context for file in files.values() if file.current_context), None)
    if not name:
        raise ValueError("it has no current-context; pass --context")
    chosen = first("context", name)[1].context
    path, entry = first("cluster", chosen.cluster)
    cluster = _with_files(Cluster.model_validate(entry.cluster), path.parent, "certificate_authority")
    server = urlsplit(cluster.server)
    if server.scheme not in ("https", "http") or not server.hostname:
        raise ValueError(f"the server of cluster {chosen.cluster!r} must start with https://")
    if cluster.insecure_skip_tls_verify and cluster.certificate_authority_data:
        raise ValueError("insecure-skip-tls-verify cannot be set beside a certificate authority")
    cluster = cluster.model_copy(update={"server": cluster.server.rstrip("/")})
    if not chosen.user:
        return Context(name, cluster, User(), namespace=chosen.namespace)
    path, entry = first("user", chosen.user)
    return Context(name, cluster, _user(User.model_validate(entry.user), path.parent), path, chosen.namespace)


def _user(user: User, folder: Path) -> User:
    if user.token and (user.username or user.password):
        raise ValueError("its user has both a token and a password")
    if not user.as_user and (user.as_uid or user.as_groups or user.as_user_extra):
        raise ValueError("its user impersonates a uid, groups or extras, but has no `as`")
    user = _with_files(user, folder, "client_certificate", "client_key")
    if user.token_file and (not user.token or (folder / user.token_file).exists()):
        user = user.model_copy(update={"token": (folder / user.token_file).read_text().strip()})
    if user.exec and os.sep in user.exec.command:
        plugin = user.exec.model_copy(update={"command": str(folder / user.exec.command)})
        user = user.model_copy(update={"exec": plugin})
    return user


def _with_files(section: S, folder: Path, *fields: str) -> S:
    """Reads each named file into the field for its data. A path is relative to its own kubeconfig."""
    for field in fields:
        if name := getattr(section, field):
            if getattr(section, f"{field}_data"):
                raise ValueError("both {0} and {0}-data are set".format(field.replace("_", "-")))
            section = section.model_copy(update={f"{field}_data": (folder / name).read_bytes()})
    return section


def _service_account() -> Context:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server=server, certificate_authority="ca.crt")
    return Context(
        "",
        _with_files(cluster, SERVICE_ACCOUNT, "certificate_authority"),
        _user(User(token_file="token"), SERVICE_ACCOUNT),
    )
