"""`kpssh host uninstall`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.cli.common.options import with_settings
from kpssh.cli.host._choice import Every, Hosts, Selector
from kpssh.cli.host._each import ClassName, Parked, each_host

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def uninstall(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the one that is installed, or the class's.")
    ] = None,
    class_name: ClassName = None,
    parked: Parked = False,
) -> None:
    """Run the profile's uninstall on idle hosts.

    A host is parked meanwhile, and then returns to the pool, cold. To keep it out, park it first and
    add --parked. If this is interrupted, run it again.
    """
    each_host(
        settings,
        hosts,
        every,
        selector,
        class_name,
        parked,
        lambda upkeep, name: upkeep.uninstall(name, profile),
    )
