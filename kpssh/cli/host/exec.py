"""`kpssh host exec`."""

import json
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperCommand

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import (
    AsReport,
    Parallel,
    Reason,
    Report,
    WakeTimeout,
    timeout_seconds,
    with_settings,
)
from kpssh.cli.common.output import if_interrupted, note, printable
from kpssh.cli.host._choice import Every, Hosts, Selector, chosen

if TYPE_CHECKING:
    from kpssh.api.base import Json
    from kpssh.fleet.runtime.settings import Settings

app = typer.Typer(add_completion=False)


class _WithCommand(TyperCommand):
    """Keeps what follows `--` apart from the hosts' names."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


def _show(name: str, line: str, is_error: bool) -> None:
    text = "\t".join(map(printable, line.split("\t")))
    typer.echo(f"{name}: {text}", err=is_error)


@app.command(cls=_WithCommand)
@with_settings()
def execute(
    settings: "Settings",
    ctx: typer.Context,
    hosts: Hosts = None,
    every: Every = False,
    selector: Selector = None,
    parallel: Parallel = 8,
    timeout: WakeTimeout = "15m",
    reason: Reason = "",
    output: AsReport = Report.TEXT,
) -> None:
    """Run a command as root on hosts. A sleeper is woken for it, and then follows its policy again.

    The command comes after `--`. It gets no shell, no terminal and no input.

    \b
    kpssh host exec --all -- uptime
    kpssh host exec -l rack=2 -- sh -c 'df -h / | tail -1'
    """
    import asyncio

    from kpssh.console import executing
    from kpssh.console.borrowing import open_borrower

    if not (command := ctx.meta["command"]):
        raise KpsshError("give the command after `--`, as in `kpssh host exec --all -- uptime`")
    wait, names = timeout_seconds(timeout), chosen(settings, hosts, every, selector)
    show = _show if output == Report.TEXT else lambda *_: None

    async def run() -> list["Json"]:
        async with open_borrower(settings, reason, wait, note) as borrower:
            return await executing.execute(borrower, names, command, parallel, show)

    with if_interrupted("a command that has begun goes on, and its host stays on until it ends"):
        results = asyncio.run(run())
    if output == Report.JSON:
        typer.echo(json.dumps({"hosts": results}, indent=2))
    failed = [each for each in results if each["error"]]
    for each in failed:
        note(f"error: {each['name']}: {each['error']}")
    if any(each["exitStatus"] == 127 for each in failed) and " " in command[0]:
        note("The command gets no shell. For one, use: -- sh -c 'COMMAND'")
    raise typer.Exit(1 if failed else 0)
