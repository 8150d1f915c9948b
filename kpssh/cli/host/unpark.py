"""`kpssh host unpark`."""

from typing import TYPE_CHECKING

from kpssh.cli.common.options import OPERATOR, with_settings
from kpssh.cli.host._choice import Every, Hosts, Selector, chosen
from kpssh.cli.host._request import USUAL_TIMEOUT, Timeout, request

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings(role=OPERATOR)
def unpark(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    timeout: Timeout = USUAL_TIMEOUT,
) -> None:
    """Put parked hosts back in the pool, and wait for the probe to admit them.

    If no person has parked a named host, it lifts the park that a hook or an interrupted command has left.
    """
    # Only naming a host lifts somebody else's park.
    names = chosen(
        settings,
        hosts,
        every,
        selector,
        lambda host: any(hold.owner == "manual" for hold in host.holds.parks),
    )
    request(settings, "unpark", names, timeout)
