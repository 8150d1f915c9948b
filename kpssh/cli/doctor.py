"""`kpssh doctor`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import AsReport, Report, flag, with_settings
from kpssh.cli.common.output import paint, say

if TYPE_CHECKING:
    from kpssh.console.doctor import Check
    from kpssh.fleet.runtime.settings import Settings


_MOST_SHOWN = 12
_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@with_settings()
def doctor(
    settings: "Settings",
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 for a warning too.")] = False,
    output: AsReport = Report.TEXT,
    bundle: Annotated[
        Path | None, flag("FILE", "Also write a zip archive for a bug report. It holds no secret.")
    ] = None,
) -> None:
    """Look for faults in the set-up, and say how to fix each. An error makes it exit with 1.

    It changes nothing. Where no probe process runs, it connects to the hosts from this machine.
    """
    import asyncio

    from kpssh.console.doctor import examine
    from kpssh.console.words import counted

    async def run() -> list["Check"]:
        checks = []
        async for check in examine(settings):
            checks.append(check)
            if output == Report.TEXT:
                _show(check)
        return checks

    if bundle and bundle.exists():
        raise KpsshError(f"{bundle} exists already; name another file")
    checks = asyncio.run(run())
    levels = [finding.level for check in checks for finding in check.findings]
    if output == Report.JSON:
        typer.echo(json.dumps({"checks": list(map(asdict, checks))}, indent=2))
    else:
        tally = (counted(sum(level == each for level in levels), each) for each in ("error", "warning"))
        typer.echo(f"\n{', '.join(tally)}." if levels else "\nNothing is wrong.")
    if bundle:
        _write_bundle(settings, checks, bundle)
    raise typer.Exit(1 if any(strict or level == "error" for level in levels) else 0)


def _write_bundle(settings: "Settings", checks: list["Check"], path: Path) -> None:
    import asyncio
    import io

    from kpssh.console.doctor.bundle import write_bundle

    missing = asyncio.run(
        write_bundle(settings, {"checks": list(map(asdict, checks))}, content := io.BytesIO())
    )
    try:
        path.write_bytes(content.getvalue())
    except OSError as error:
        raise KpsshError(f"cannot write {path}: {error.strerror}") from None
    lacking = f" It lacks {', '.join(missing)}, and its missing.json says why." if missing else ""
    typer.echo(f"Wrote {path}, which shows names and addresses but no secret.{lacking}", err=True)


def _show(check: "Check") -> None:
    word = str(check.level or "ok")
    typer.echo(f"{paint(word.ljust(8), _COLOURS[word])} {paint(check.name, bold=bool(check.findings))}")
    for finding in check.findings[:_MOST_SHOWN]:
        say(f"           {finding.problem}")
        say(f"             fix: {finding.fix}")
    if len(check.findings) > _MOST_SHOWN:
        say(f"           and {len(check.findings) - _MOST_SHOWN} more, which `-o json` lists")
