"""`kpssh host sleep`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.cli.common.options import OPERATOR, Reason, with_settings
from kpssh.cli.host._choice import Every, Hosts, Selector, Yes, chosen
from kpssh.cli.host._request import USUAL_TIMEOUT, Timeout, request

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


Force = Annotated[
    bool,
    typer.Option(
        "--force", help="Wait for no drain and no inhibitor, and cut even a host that cannot be halted."
    ),
]


@with_settings(role=OPERATOR)
def sleep(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    yes: Yes = False,
    timeout: Timeout = USUAL_TIMEOUT,
    force: Force = False,
    reason: Reason = "",
) -> None:
    """Drain, halt and power off hosts. They stay off until `kpssh host auto` or `wake`."""
    names = chosen(
        settings,
        hosts,
        every,
        selector,
        lambda host: host.spec.power,
        None if yes else "cut the power of" if force else "drain and halt",
    )
    request(settings, "force-sleep" if force else "sleep", names, timeout, reason)
