"""`kpssh host park`."""

from typing import TYPE_CHECKING

from kpssh.cli.common.options import OPERATOR, Reason, with_settings
from kpssh.cli.host._choice import Every, Hosts, Selector, Yes, chosen
from kpssh.cli.host._request import USUAL_TIMEOUT, Timeout, request

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings(role=OPERATOR)
def park(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    yes: Yes = False,
    timeout: Timeout = USUAL_TIMEOUT,
    reason: Reason = "",
) -> None:
    """Drain hosts and take them out of the pool. No policy, hook or webhook switches them until `unpark`."""
    request(
        settings,
        "park",
        chosen(settings, hosts, every, selector, ask=None if yes else "drain"),
        timeout,
        reason,
    )
