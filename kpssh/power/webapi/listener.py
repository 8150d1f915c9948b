"""Serves the webhook API for as long as its Secret holds a token, and holds no port otherwise."""

import asyncio
import gc
import logging
from collections.abc import Callable

from aiohttp import web

from kpssh.api.core import Secret
from kpssh.fleet.runtime.manager import Manager
from kpssh.power.webapi.routes import WebApi
from kpssh.power.webapi.tokens import Token, read_tokens

log = logging.getLogger(__name__)

_RETRY_SECONDS = 30


async def listen(manager: Manager) -> None:
    changed = asyncio.Event()
    tokens: list[Token] = []

    def secret_changed(old: Secret | None, new: Secret | None) -> None:
        if (secret := new or old) and secret.name == manager.settings.webhook_secret:
            tokens[:], faults = read_tokens(new)
            for fault in faults:
                manager.events.warning(secret, "TokenDisabled", fault)
            changed.set()

    async def until(*, has_tokens: bool) -> None:
        while bool(tokens) != has_tokens:
            await changed.wait()
            changed.clear()

    with manager.caches.secrets.on_change(secret_changed):
        while True:
            await until(has_tokens=True)
            runner = _runner(manager, lambda: tokens)
            await runner.setup()
            try:
                await web.TCPSite(
                    runner, manager.settings.bind_address, manager.settings.webhook_port
                ).start()
                log.info("serving the webhook API", extra={"port": runner.addresses[0][1]})
                await until(has_tokens=False)
            except OSError as error:
                # Switching matters more than the API, so the process goes on.
                log.error("the webhook API cannot listen: %s; choose another --webhook-port", error.strerror)
                await asyncio.sleep(_RETRY_SECONDS)
            finally:
                await close(runner)


async def close(runner: web.AppRunner) -> None:
    await runner.cleanup()
    # A connection accepted just as the port closed stays open until its socket is garbage-collected.
    await asyncio.sleep(0)
    gc.collect()


def _runner(manager: Manager, tokens: Callable[[], list[Token]]) -> web.AppRunner:
    # aiohttp logs the text of a request that it cannot parse, and that can hold the token.
    silent = logging.Logger("webhook", logging.CRITICAL)
    app = WebApi(manager, tokens).application()
    return web.AppRunner(app, access_log=None, logger=silent, shutdown_timeout=0.2, keepalive_timeout=30)
