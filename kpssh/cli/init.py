"""`kpssh init`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import AsManifests, DryRun, with_settings
from kpssh.cli.common.output import note, outcomes, say
from kpssh.cli.common.secrets import ask, read_file

if TYPE_CHECKING:
    from kpssh.api.base import Json
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def init(
    settings: "Settings",
    name: Annotated[
        str, typer.Option(metavar="NAME", help="The name of the class and of the pool.")
    ] = "default",
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="A shipped profile. Default: the one for this cluster.")
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The API server, as the hosts reach it. Default: detected."),
    ] = None,
    var: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A value for the profile. May be repeated.")
    ] = None,
    taint: Annotated[
        bool | None,
        typer.Option(
            "--taint/--no-taint",
            show_default=False,
            help="Take only pods that tolerate the pool. Default: on EKS, and beside Karpenter.",
        ),
    ] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An SSH private key for the pool. Default: a new one.")
    ] = None,
    dry_run: DryRun = False,
    output: AsManifests = None,
) -> None:
    """Make the namespace, CRDs, pool key, bootstrap RBAC, profile, class and pool.

    It is safe to repeat: what exists is kept, apart from what you give a flag for.
    """
    import asyncio
    import re
    from dataclasses import replace

    from kpssh.api import names
    from kpssh.api.manifests.writing import to_yaml
    from kpssh.console.entry import KEY_SECRET
    from kpssh.console.setup import ACTIVATION_SECRET, Wishes, initialize
    from kpssh.kube.client import connect

    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?", name):
        raise KpsshError("--name takes at most 50 small letters, digits and dashes")
    if not all("=" in each for each in var or ()):
        raise KpsshError("--var takes KEY=VALUE")
    variables = dict(each.split("=", 1) for each in var or ())
    private_key, passphrase = _key(key) if key else (None, None)
    namespace = settings.pool_namespace
    adopting = profile == names.EXISTING
    wishes = Wishes(namespace, name, profile, endpoint, variables, taint, private_key, passphrase, adopting)
    if key and (beside := Path(f"{key}-cert.pub")).exists():
        wishes = replace(wishes, certificate=read_file(beside, "the certificate of --key"))

    async def run() -> tuple[list["Json"], str | None]:
        async with connect(settings.kubeconfig, settings.kube_context) as kube:
            return await initialize(kube, wishes, dry_run, outcomes(dry_run, aside=bool(output)))

    manifests, public_key = asyncio.run(run())
    if output:
        typer.echo(to_yaml(manifests), nl=False)
        note(
            f"Secret {namespace}/{KEY_SECRET} is not printed. It needs an SSH private key under `privateKey`."
        )
    tell = note if output else say
    node_class, pool = manifests[-2:]
    if node_class["spec"].get("joinSecretRef") == {"name": ACTIVATION_SECRET}:
        tell(f"Put activationId and activationCode in Secret {namespace}/{ACTIVATION_SECRET}.")
    for each in pool["spec"]["template"]["spec"].get("taints", ()):
        tell(f"The pool takes only pods that tolerate {each['key']}; --no-taint takes all.")
    if public_key and not output:
        typer.echo(
            f"\nHosts must accept this key, for root or a user with passwordless sudo:\n\n  {public_key}\n"
        )
        command = "host adopt NODE" if adopting else "host add USER@ADDRESS"
        say(f"Next: `kpssh {command}` (--copy-key installs the key), then `kpssh run`.")


def _key(file: Path) -> tuple[bytes, bytes | None]:
    from kpssh.ssh.errors import LockedKey
    from kpssh.ssh.keys import load_private_key

    data = read_file(file, "--key")
    try:
        load_private_key(data, None, "the file of --key")
    except LockedKey:
        return data, ask("passphrase of the key")
    return data, None
