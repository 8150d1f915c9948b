"""`kpssh host wake`."""

from typing import TYPE_CHECKING, Annotated

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import OPERATOR, Reason, flag, timeout_seconds, with_settings
from kpssh.cli.host._choice import Every, Hosts, Selector, chosen
from kpssh.cli.host._request import USUAL_TIMEOUT, Timeout, request

if TYPE_CHECKING:
    from kpssh.api.host import SSHHost
    from kpssh.fleet.runtime.settings import Settings


@with_settings(role=OPERATOR)
def wake(
    settings: "Settings",
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    timeout: Timeout = USUAL_TIMEOUT,
    reason: Reason = "",
    lasts: Annotated[str | None, flag("DURATION", "End the request after this long.", "--for")] = None,
) -> None:
    """Power hosts on, and wait until they are in the pool.

    They stay on until `kpssh host auto`, or for as long as --for says.
    """
    if lasts is not None and not timeout_seconds(lasts, "--for"):
        raise KpsshError("--for must be more than 0s")

    def applies(host: "SSHHost") -> bool:
        """A timed request would replace a person's standing one, which would then be lost."""
        standing = any(not hold.lasts for hold in host.holds.requests if hold.by_person)
        return bool(host.spec.power) and not host.holds.blocker and not (lasts and standing)

    names = chosen(settings, hosts, every, selector, applies)
    request(settings, "wake", names, timeout, reason, lasts)
