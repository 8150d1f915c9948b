"""Options that many commands share, spelled as kubectl spells them."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kpssh.api.errors import KpsshError
from kpssh.kube.errors import ApiError

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


def flag(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def _option(kind: Any, *names: str, text: str, metavar: str) -> Any:
    return Annotated[kind | None, flag(metavar, text, *names)]


CLUSTER = {
    "kubeconfig": _option(
        str, "--kubeconfig", metavar="FILE", text="Default: $KUBECONFIG, or ~/.kube/config."
    ),
    "kube_context": _option(str, "--context", metavar="NAME", text="The kubeconfig context."),
    "pool_namespace": _option(
        str,
        "--namespace",
        "-n",
        metavar="NAME",
        text="Where the hosts are. Default: $POOL_NAMESPACE, or kpssh-system.",
    ),
}


def _duration(text: str) -> Any:
    return _option(str, metavar="DURATION", text=text)


PROCESS = CLUSTER | {
    "segment": _option(str, metavar="NAME", text="Touch only hosts and devices labelled with this segment."),
    "log_level": _option(str, metavar="LEVEL", text="debug, info (default), warning or error."),
    "bind_address": _option(
        str, metavar="ADDRESS", text="Where to serve metrics and health checks. * is everywhere."
    ),
    "metrics_port": _option(int, metavar="PORT", text="Default: 8080. 0 picks a free one."),
    "health_probe_port": _option(int, metavar="PORT", text="For /healthz and /readyz. Default: 8081."),
    "leader_election_name": _option(str, metavar="NAME", text="The prefix of the Leases. Default: kpssh."),
    "lease_duration": _duration("How long a crashed leader's Lease lasts. Default: 10s, and 45s for `run`."),
    "probe_timeout": _duration("How long a host may take to answer. Default: 10s."),
}
PROBE = {"probe_interval": _duration("Default: 30s.")}
PROVIDER = {
    "batch_idle_duration": _duration("Plan once no new pod has come for this long. Default: 150ms."),
    "batch_max_duration": _duration("Plan after this long at the latest. Default: 5s."),
    "registration_timeout": _duration("How long after `join` a Node may take to appear. Default: 4m."),
    "repair_after": _duration("How long a Node may be not Ready before it is repaired. Default: 10m."),
    "usage_window": _duration("How long the peak use of a pod or Node counts. Default: 5m."),
}
POWER = {
    "webhook_port": _option(int, metavar="PORT", text="For the webhook API. Default: 8082."),
    "webhook_secret": _option(
        str, metavar="NAME", text="The Secret with that API's `token`. Default: kpssh-webhook."
    ),
}
# The only settings that other commands read from the environment. A LOG_LEVEL there is another program's.
_FOR_COMMANDS = {*CLUSTER, "probe_timeout", "leader_election_name", "lease_duration"}


class Manifests(StrEnum):
    YAML = "yaml"


class Report(StrEnum):
    TEXT = "text"
    JSON = "json"


Reason = Annotated[str, flag("TEXT", "Why. `status` and `why` show it.")]
Parallel = Annotated[int, typer.Option(min=1, metavar="COUNT", help="How many hosts at once.")]
WakeTimeout = Annotated[str, typer.Option(metavar="DURATION", help="How long a host may take to wake.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check everything, and change nothing.")]
AsManifests = Annotated[
    Manifests | None,
    typer.Option("--output", "-o", case_sensitive=False, help="Print the manifests, without any Secret."),
]
AsReport = Annotated[Report, typer.Option("--output", "-o", case_sensitive=False, help="The format.")]


def timeout_seconds(text: str, option: str = "--timeout") -> float:
    from kpssh.api.values.duration import seconds

    try:
        return seconds(text)
    except ValueError as error:
        raise KpsshError(f"{option}: {error}") from None


def host_names(ctx: typer.Context) -> list[str]:
    """Host names for shell completion. It must be quick, and stay silent if the cluster is unreachable."""
    import asyncio

    from kpssh.api.host import SSHHost
    from kpssh.kube.client import connect

    async def listed() -> list[str]:
        settings = load_settings({name: ctx.params.get(name) for name in CLUSTER})
        async with asyncio.timeout(2), connect(settings.kubeconfig, settings.kube_context) as kube:
            return [host.name for host in await kube.list(SSHHost, settings.pool_namespace)]

    try:
        return asyncio.run(listed())
    except (KpsshError, TimeoutError):
        return []


VIEWER, OPERATOR = (f"the chart's ClusterRole kpssh-{name}" for name in ("viewer", "operator"))
ADMINISTRATOR = "cluster-admin, and not kpssh-viewer or kpssh-operator,"


def with_role(error: KpsshError, role: str) -> KpsshError:
    """If the API server has refused for want of a right, adds which role has it."""
    lacks_right = isinstance(error, ApiError) and error.lacks_right
    return KpsshError(f"{error}; {role} has the rights for this command") if lacks_right else error


def with_settings(
    options: dict[str, Any] = CLUSTER, role: str = ADMINISTRATOR
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds `options` to a command, and passes them to it as its first argument, a `Settings`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            try:
                command(load_settings({name: given.pop(name) for name in options}), **given)
            except ApiError as error:
                raise with_role(error, role) from None

        own = list(inspect.signature(command).parameters.values())[1:]
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in options.items()
        ]
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
        del run.__wrapped__
        return run

    return decorate


def load_settings(flags: dict[str, Any]) -> "Settings":
    """`flags` has each option of the command, with None for one that was not given."""
    from kpssh.fleet.runtime.settings import Settings

    fields = Settings.model_fields
    unused = () if flags.keys() >= PROCESS.keys() else fields.keys() - _FOR_COMMANDS
    values = {name: fields[name].default for name in unused} | flags
    try:
        return Settings.load(**values)
    except KpsshError as error:
        blamed = [name.upper() for name in fields if values.get(name) is None and f" {name}: " in str(error)]
        source = f" (from {', '.join(blamed)} in the environment)" if blamed else ""
        raise KpsshError(f"{error}{source}") from None
