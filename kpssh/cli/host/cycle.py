"""`kpssh host cycle`."""

from typing import TYPE_CHECKING

from kpssh.cli.common.options import OPERATOR, Reason, with_settings
from kpssh.cli.host._choice import Every, Hosts, Selector, Yes, chosen
from kpssh.cli.host._request import USUAL_TIMEOUT, Timeout, request

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings(role=OPERATOR)
def cycle(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    yes: Yes = False,
    timeout: Timeout = USUAL_TIMEOUT,
    reason: Reason = "",
) -> None:
    """Drain and halt hosts, switch them off and on, and give them back to their policy.

    A host that does not answer is cycled once it has been silent for its bootTimeout. A cycle also proves
    that the outlet is the host's own.
    """
    names = chosen(
        settings,
        hosts,
        every,
        selector,
        lambda host: host.spec.power and not host.holds.personal,
        None if yes else "drain and restart",
    )
    request(settings, "cycle", names, timeout, reason)
