"""`kpssh dashboard`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.cli.common.options import VIEWER, with_settings
from kpssh.cli.common.output import say

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings(role=VIEWER)
def dashboard(
    settings: "Settings",
    port: Annotated[
        int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 picks a free one.")
    ] = 8780,
    browse: Annotated[bool, typer.Option("--open", help="Open it in the browser.")] = False,
) -> None:
    """Serve a live, read-only page of the fleet on 127.0.0.1, until Ctrl-C."""
    import asyncio
    import threading
    import webbrowser

    from kpssh.console.dashboard.server import serve
    from kpssh.console.snapshot import open_console

    def ready(url: str) -> None:
        say(f"The dashboard is at {url}")
        if browse:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    async def run() -> None:
        async with open_console(settings) as console:
            await serve(console, port, ready)

    asyncio.run(run())
