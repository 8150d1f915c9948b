"""`kpssh host warm`."""

from typing import TYPE_CHECKING

from kpssh.cli.common.options import with_settings
from kpssh.cli.host._choice import Every, Hosts, Selector
from kpssh.cli.host._each import ClassName, Parked, each_host

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def warm(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    class_name: ClassName = None,
    parked: Parked = False,
) -> None:
    """Run the profile's install now, ahead of demand. It makes no Node.

    With nodeadm-ssm this also registers the host with SSM, so it can join after the activation has
    expired. The host is parked meanwhile. If this is interrupted, run it again.
    """
    each_host(settings, hosts, every, selector, class_name, parked, lambda upkeep, name: upkeep.warm(name))
