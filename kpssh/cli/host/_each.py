"""What `warm` and `uninstall` share: their options, and working through several hosts."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.output import if_interrupted
from kpssh.cli.host._choice import chosen

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings
    from kpssh.provider.upkeep import Upkeep

AT_ONCE = 8

ClassName = Annotated[
    str | None, typer.Option("--class", metavar="NAME", help="The SSHNodeClass, where several select a host.")
]
Parked = Annotated[
    bool, typer.Option("--parked", help="Also a host that someone else has parked. It stays parked.")
]


def each_host(
    settings: "Settings",
    hosts: list[str] | None,
    every: bool,
    selector: str | None,
    class_name: str | None,
    parked: bool,
    work: Callable[["Upkeep", str], Awaitable[str]],
) -> None:
    """One failure does not stop the rest. Unless it was named, a busy or classless host is skipped."""
    import asyncio

    from kpssh.provider.upkeep import Occupied, open_upkeep

    names = chosen(settings, hosts, every, selector)

    async def one(upkeep: "Upkeep", slots: asyncio.Semaphore, name: str) -> bool:
        try:
            async with slots:
                typer.echo(f"{name}: {await work(upkeep, name)}")
        except KpsshError as error:
            skipped = not hosts and isinstance(error, Occupied)
            typer.echo(f"{name}: skipped: {error}" if skipped else f"error: {name}: {error}", err=True)
            return skipped
        return True

    async def run() -> bool:
        async with open_upkeep(settings, class_name, parked) as upkeep:
            selected = set(hosts or await upkeep.selected())
            if not (found := [name for name in names if name in selected]):
                raise KpsshError(f"no SSHNodeClass selects a host in namespace {settings.pool_namespace}")
            slots = asyncio.Semaphore(AT_ONCE)
            return all(await asyncio.gather(*(one(upkeep, slots, name) for name in found)))

    with if_interrupted("a host that was begun stays parked until this is run again"):
        raise typer.Exit(0 if asyncio.run(run()) else 1)
