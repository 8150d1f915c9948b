"""`kpssh pause`."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.cli.common.options import OPERATOR, Reason, flag, timeout_seconds, with_settings
from kpssh.cli.common.output import say

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings(role=OPERATOR)
def pause(
    settings: "Settings",
    reason: Reason = "",
    duration: Annotated[str | None, flag("DURATION", "Resume by itself after this long.", "--for")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Wake and join no host either.")] = False,
) -> None:
    """Stop kpssh from removing, halting, rebooting or cutting anything by itself, until `kpssh resume`.

    Hosts still wake and join for pods. A drain or a halt that has begun is finished. Your own commands, and
    the webhook API, still work. Run it again to change the pause.
    """
    import asyncio

    from kpssh.console.pausing import pause_fleet

    length = None if duration is None else timedelta(seconds=timeout_seconds(duration, "--for"))
    for line in asyncio.run(pause_fleet(settings, reason, length, everything)):
        say(line)
