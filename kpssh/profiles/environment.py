"""Turns a profile and the facts of a claim into the script and environment of one phase."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kpssh.api import names
from kpssh.api.base import Taint
from kpssh.api.nodeclass import IDENTIFIER
from kpssh.api.profile import PhaseName, SSHJoinProfile
from kpssh.profiles import pins, shipped, template
from kpssh.profiles.errors import ProfileError
from kpssh.profiles.template.functions import quoted

__all__ = ["BARE_PHASES", "Inputs", "Prepared", "ProfileError", "prepare", "variables"]

# These must still work once the claim, the class and its Secret are gone.
BARE_PHASES: tuple[PhaseName, ...] = ("leave", "reboot", "poweroff", "suspend")

# Template field: environment variable.
FIELDS = {
    "ClusterEndpoint": "KPSSH_CLUSTER_ENDPOINT",
    "ClusterCACert": "KPSSH_CLUSTER_CA_B64",
    "BootstrapToken": "KPSSH_BOOTSTRAP_TOKEN",
    "NodeName": "KPSSH_NODE_NAME",
    "ProviderID": "KPSSH_PROVIDER_ID",
    "HostAddress": "KPSSH_HOST_ADDRESS",
    "NodeAddress": "KPSSH_NODE_ADDRESS",
    "NodeLabels": "KPSSH_NODE_LABELS",
    "RegisterWithTaints": "KPSSH_TAINTS",
    "AllocatableCPU": "KPSSH_ALLOCATABLE_CPU",
    "AllocatableMemory": "KPSSH_ALLOCATABLE_MEMORY",
    "MaxPods": "KPSSH_MAX_PODS",
}

# Linux refuses to start a program with a longer `NAME=value` (MAX_ARG_STRLEN).
_LONGEST_VARIABLE = 128 * 1024 - 1

_KUBELET_LABELS = frozenset(
    {
        names.HOSTNAME,
        names.ARCH,
        names.OS,
        names.ZONE,
        "topology.kubernetes.io/region",
        "beta.kubernetes.io/arch",
        "beta.kubernetes.io/os",
        "beta.kubernetes.io/instance-type",
        "failure-domain.beta.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone",
    }
)


@dataclass(frozen=True)
class Inputs:
    """Every value that a script could get. `prepare` decides which of them each phase sees."""

    host_address: str
    node_address: str
    cluster_endpoint: str = ""
    cluster_ca: str = ""  # base64
    bootstrap_token: str = field(default="", repr=False)
    node_name: str = ""
    provider_id: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)  # all of the Node's
    taints: Sequence[Taint] = ()  # the claim's
    vars: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    allocatable: Mapping[str, int] = field(default_factory=dict)  # cpu, memory and pods


@dataclass(frozen=True)
class Prepared:
    script: str = field(repr=False)  # a rendered template can hold secrets
    env: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)  # to keep out of errors
    signature: str | None
    timeout: float


def kubelet_may_set(label: str) -> bool:
    """Whether `--node-labels` accepts this label. A kubelet exits at start-up if it does not."""
    domain = "." + label.rpartition("/")[0]
    return (
        not domain.endswith((".kubernetes.io", ".k8s.io"))
        or domain.endswith((".kubelet.kubernetes.io", ".node.kubernetes.io"))
        or label in _KUBELET_LABELS
    )


def secret_variable(key: str) -> str:
    return "KPSSH_SECRET_" + re.sub(r"[-.]", "_", key).upper()


def _taints(taints: Sequence[Taint]) -> str:
    kept = [Taint(key=names.UNREGISTERED, effect="NoExecute")]
    for taint in taints:
        if not any(taint.same(other) for other in kept):  # the API server refuses such a Node
            kept.append(taint)
    return ",".join(map(str, kept))


def _fields(phase: PhaseName, inputs: Inputs) -> dict[str, str]:
    labels = (f"{key}={value}" for key, value in sorted(inputs.labels.items()) if kubelet_may_set(key))
    return {
        "ClusterEndpoint": inputs.cluster_endpoint,
        "ClusterCACert": "".join(inputs.cluster_ca.split()),
        "BootstrapToken": inputs.bootstrap_token,
        "NodeName": inputs.node_name,
        "ProviderID": inputs.provider_id,
        "HostAddress": inputs.host_address,
        "NodeAddress": inputs.node_address,
        "NodeLabels": ",".join(labels),
        "RegisterWithTaints": "" if phase in BARE_PHASES else _taints(inputs.taints),
        "AllocatableCPU": str(inputs.allocatable.get("cpu", "")),
        "AllocatableMemory": str(inputs.allocatable.get("memory", "")),
        "MaxPods": str(inputs.allocatable.get("pods", "")),
    }


def _refuse(what: str, why: str) -> ProfileError:
    return ProfileError(f"{what} {why}", "ParameterInvalid")


def _check(what: str, variable: str, value: str, verified: bool) -> None:
    """Raises unless the value would reach the script byte for byte."""
    if not re.fullmatch(IDENTIFIER, variable):
        raise _refuse(what, "cannot be named in the environment; use letters, digits and _")
    try:
        size = len(f"{variable}={value}".encode())
    except UnicodeEncodeError:
        raise _refuse(
            what, "is not UTF-8 text; save it as that, or store it as base64 for a script to decode"
        ) from None
    if "\0" in value:
        raise _refuse(what, "holds a NUL byte; store it as base64 and decode it in the script")
    if size > _LONGEST_VARIABLE:
        raise _refuse(what, "is longer than the 128 KiB that an environment variable holds")
    if verified and "\n" in value:
        stray = "\n" not in value.rstrip("\n")
        fix = "remove the one at its end" if stray else "store it as base64 and decode it in the script"
        raise _refuse(what, f"holds a newline, which Verified mode cannot carry; {fix}")


def _environment(
    fields: Mapping[str, str], variables: Mapping[str, str], secrets: Mapping[str, str], verified: bool
) -> dict[str, str]:
    env: dict[str, str] = {}
    sources: dict[str, str] = {}
    for what, variable, value in (
        *((FIELDS[name], FIELDS[name], value) for name, value in fields.items()),
        *((f"var {key!r}", f"KPSSH_VAR_{key}", value) for key, value in variables.items()),
        *((f"secret key {key!r}", secret_variable(key), value) for key, value in secrets.items()),
    ):
        _check(what, variable, value, verified)
        if variable in env:
            raise _refuse(sources[variable], f"and {what} both become {variable}; rename one")
        env[variable], sources[variable] = value, what
    return env


def _script(profile: SSHJoinProfile, phase: PhaseName, verified: bool) -> str:
    if script := profile.script(phase):
        return script
    if phase in ("poweroff", "reboot", "suspend") and not verified:
        return shipped.script("common", phase)
    fix = "add one and sign it" if verified else "add one"
    raise ProfileError(f"profile {profile.name} has no {phase} script; {fix}", "PhaseMissing")


def _texts(secrets: Mapping[str, bytes]) -> dict[str, str]:
    return {key: value.decode(errors="surrogateescape") for key, value in sorted(secrets.items())}


def variables(inputs: Inputs) -> dict[str, str]:
    """The environment that `join` gets from these inputs."""
    return _environment(_fields("join", inputs), inputs.vars, _texts(inputs.secrets), verified=False)


def prepare(profile: SSHJoinProfile, phase: PhaseName, inputs: Inputs, verified: bool) -> Prepared:
    if phase in BARE_PHASES:
        inputs = Inputs(inputs.host_address, inputs.node_address)
    elif phase != "join":
        inputs = replace(inputs, bootstrap_token="")
    script = _script(profile, phase, verified)
    fields = _fields(phase, inputs)
    secrets = _texts(inputs.secrets)
    env = _environment(fields, inputs.vars, secrets, verified)
    if changed := pins.refused([script], env):
        raise ProfileError(pins.refusal(profile, changed), "PinMismatch")
    if verified and "{{" in script:
        raise ProfileError(
            f"the {phase} script of profile {profile.name} is a template, and a Verified host runs only "
            "the signed bytes; read the KPSSH_ variables instead"
        )
    if "{{" in script:
        try:
            script = template.render(script, {**fields, "Vars": inputs.vars, "Secrets": secrets})
        except template.TemplateError as error:
            raise ProfileError(f"profile {profile.name}, {phase} {error}") from None
    token = inputs.bootstrap_token
    hidden = [token, token.partition(".")[2]]
    for value in secrets.values():
        # The last is what `printf "%q"` makes.
        hidden += value, value.strip().lstrip("\ufeff"), quoted(value)[1:-1]
    return Prepared(
        script=script,
        env=env,
        secrets=tuple(dict.fromkeys(filter(None, hidden))),
        signature=profile.signature(phase),
        timeout=profile.timeout(phase),
    )
