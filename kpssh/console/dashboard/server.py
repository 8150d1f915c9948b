"""Serves the page and the fleet's view on loopback. It has no route that changes anything."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib import resources

from aiohttp import web

from kpssh.api.base import Json
from kpssh.api.errors import KpsshError
from kpssh.console.dashboard.feed import Feed
from kpssh.console.snapshot import Console

_FILES = {
    "index.html": "text/html",
    **dict.fromkeys(("app.js", "dom.js", "charts.js", "detail.js"), "text/javascript"),
    "style.css": "text/css",
    "icon.svg": "image/svg+xml",
}
# Checking Host blocks DNS rebinding. Any port is allowed, so that a tunnel works.
_LOCAL = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _application(feed: Callable[[str | None], Awaitable[Json]]) -> web.Application:
    async def answer(request: web.Request) -> web.Response:
        name = request.match_info["name"] or "index.html"
        if not _LOCAL.fullmatch(request.headers.get("Host", "")):
            return web.Response(status=403, text="open this page as http://localhost\n", headers=_HEADERS)
        if name == "fleet.json":
            text = json.dumps(await feed(request.query.get("host")))
            return web.Response(text=text, content_type="application/json", headers=_HEADERS)
        if name not in _FILES:
            return web.Response(status=404, text="there is no such page\n", headers=_HEADERS)
        text = (resources.files(__package__) / "page" / name).read_text(encoding="utf-8")
        return web.Response(text=text, content_type=_FILES[name], headers=_HEADERS)

    application = web.Application()
    application.router.add_get("/{name:.*}", answer)
    return application


@asynccontextmanager
async def listening(feed: Callable[[str | None], Awaitable[Json]], port: int) -> AsyncIterator[str]:
    """Serves the page, and yields its URL."""
    runner = web.AppRunner(_application(feed), access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError:
            raise KpsshError(
                f"cannot listen on port {port}; choose another with --port, or 0 for any"
            ) from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


async def serve(console: Console, port: int, ready: Callable[[str], None]) -> None:
    async with listening(Feed(console), port) as url:
        ready(url)
        await console.manager.caches.supervise()
