"""`kpssh crds`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.cli.common.options import with_settings

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def crds(
    settings: "Settings",
    karpenter: Annotated[
        bool,
        typer.Option(
            "--karpenter", help="Add NodePool, NodeClaim and CapacityBuffer, for a cluster without them."
        ),
    ] = False,
    apply: Annotated[
        bool, typer.Option("--apply", help="Install them. Other projects' CRDs are never overwritten.")
    ] = False,
) -> None:
    """Print the CustomResourceDefinitions, or install them."""
    import asyncio

    from kpssh.api.manifests.crds import crds
    from kpssh.api.manifests.writing import to_yaml

    if apply:
        asyncio.run(_apply(settings, karpenter))
        return
    if karpenter:
        warning = "note: `kubectl apply` of this would replace Karpenter's own CRDs; `--apply` keeps them"
        typer.echo(warning, err=True)
    typer.echo(to_yaml(crds(karpenter)), nl=False)


async def _apply(settings: "Settings", karpenter: bool) -> None:
    from kpssh.kube.client import connect
    from kpssh.kube.definitions import install_crds

    async with connect(settings.kubeconfig, settings.kube_context) as kube:
        for name, outcome in (await install_crds(kube, karpenter)).items():
            typer.echo(f"{name} {outcome}")
