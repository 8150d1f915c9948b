"""`kpssh host auto`."""

from typing import TYPE_CHECKING

from kpssh.cli.common.options import OPERATOR, with_settings
from kpssh.cli.host._choice import Every, Hosts, Selector, chosen
from kpssh.cli.host._request import USUAL_TIMEOUT, Timeout, request

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings(role=OPERATOR)
def auto(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    timeout: Timeout = USUAL_TIMEOUT,
) -> None:
    """End a held `wake` or `sleep`, so that spec.power.policy decides again."""
    names = chosen(settings, hosts, every, selector, lambda host: host.spec.power)
    request(settings, "auto", names, timeout)
