"""`kpssh host wake`."""

from typing import TYPE_CHECKING

from kpssh.cli.common.options import OPERATOR, Hosts, Reason, with_settings
from kpssh.cli.host._request import USUAL_TIMEOUT, Timeout, request

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings(role=OPERATOR)
def wake(settings: "Settings", hosts: Hosts, timeout: Timeout = USUAL_TIMEOUT, reason: Reason = "") -> None:
    """Power hosts on, and wait until they are in the pool. They stay on until `kpssh host auto`."""
    request(settings, "wake", hosts, timeout, reason)
