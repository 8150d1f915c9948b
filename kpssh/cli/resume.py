"""`kpssh resume`."""

from typing import TYPE_CHECKING

from kpssh.cli.common.options import OPERATOR, with_settings
from kpssh.cli.common.output import say

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings(role=OPERATOR)
def resume(settings: "Settings") -> None:
    """End the pause. Whatever has become due meanwhile then goes ahead, within its pool's budgets."""
    import asyncio

    from kpssh.console.pausing import resume_fleet

    say(asyncio.run(resume_fleet(settings)))
