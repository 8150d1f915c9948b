"""`kpssh key`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.lazy import Group
from kpssh.cli.common.options import Parallel, WakeTimeout, flag, timeout_seconds, with_settings
from kpssh.cli.common.output import if_interrupted, note, say

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings

app = typer.Typer(cls=Group, add_completion=False, no_args_is_help=True)
app.callback(help="Replace the SSH key that kpssh logs in with.")(lambda: None)


class OldKey(StrEnum):
    KEEP = "keep"
    REMOVE = "remove"


@app.command()
@with_settings()
def rotate(
    settings: "Settings",
    secret: Annotated[str, flag("NAME", "The Secret with the key. Default: pool-ssh-key.")] = "pool-ssh-key",
    old_key: Annotated[
        OldKey | None, typer.Option(help="What to do with lines for the old key that kpssh did not write.")
    ] = None,
    parallel: Parallel = 8,
    timeout: WakeTimeout = "15m",
) -> None:
    """Replace the key on every host that uses it, asleep or not.

    It adds a new key, proves it, switches the Secret, and removes the old key. It locks nobody out if it is
    interrupted, and running it again finishes it.
    """
    import asyncio

    from kpssh.api.core import Secret
    from kpssh.console.borrowing import open_borrower
    from kpssh.console.rotation import Rotation

    async def run() -> None:
        async with open_borrower(settings, "key rotation", timeout_seconds(timeout), note) as borrower:
            if (held := await borrower.manager.kube.get(Secret, secret, settings.pool_namespace)) is None:
                raise KpsshError(f"namespace {settings.pool_namespace} has no Secret {secret}")
            await Rotation(borrower, held, old_key, parallel, say).run()

    with if_interrupted("kpssh can still log in to every host; run this again to finish"):
        asyncio.run(run())
