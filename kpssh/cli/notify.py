"""`kpssh notify`."""

from typing import TYPE_CHECKING

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import with_settings

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def notify(settings: "Settings") -> None:
    """Send a test message, from this machine, to each URL in the Secret kpssh-notifications."""
    import asyncio

    from kpssh.api.core import Secret
    from kpssh.fleet.notifications import KEY, MOST_URLS, SECRET, label, send, urls_in
    from kpssh.kube.client import connect

    namespace = settings.pool_namespace

    async def one(number: int, url: str) -> bool:
        why = f"it is not used, because kpssh takes {MOST_URLS} URLs at most"
        body = "This is a test. kpssh tells you here when a fault begins, and when it ends."
        fault = why if number > MOST_URLS else await send(url, f"kpssh in {namespace}", body, is_fault=False)
        typer.echo(f"{'error: ' * bool(fault)}{label(number, url)}: {fault or 'sent'}", err=bool(fault))
        return not fault

    async def run() -> bool:
        async with connect(settings.kubeconfig, settings.kube_context) as kube:
            urls = urls_in(await kube.get(Secret, SECRET, namespace))
        if not urls:
            raise KpsshError(
                f"Secret {namespace}/{SECRET} has no `{KEY}`; put Apprise URLs in a file, one a line, "
                f"and run `kubectl -n {namespace} create secret generic {SECRET} --from-file={KEY}=FILE`"
            )
        return all(await asyncio.gather(*(one(number, url) for number, url in enumerate(urls, 1))))

    raise typer.Exit(0 if asyncio.run(run()) else 1)
