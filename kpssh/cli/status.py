"""`kpssh status`."""

import json
import shutil
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kpssh.cli.common.options import VIEWER, AsReport, Report, with_settings
from kpssh.cli.common.output import STATE_COLOURS, Cell, amount, paint, printable, table

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


_HEADER = ("HOST", "STATE", "FOR", "POWER", "CLASS", "NODE", "PODS", "CPU", "MEMORY", "MAINTAINED", "MESSAGE")
_MOST_ROWS, _LONGEST_CELL = 20, 100


@with_settings(role=VIEWER)
def status(
    settings: "Settings",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show it again whenever it changes.")] = False,
    output: AsReport = Report.TEXT,
) -> None:
    """Show the hosts with their states, power and use, the pending pods, and what is being saved."""
    import asyncio

    from kpssh.console.snapshot import open_console
    from kpssh.console.view import current_view

    async def run() -> None:
        async with open_console(settings) as console:
            last = None
            while True:
                view = await current_view(console)
                redraws = watch and output == Report.TEXT and sys.stdout.isatty()
                if redraws or {**view, "time": None} != last:
                    _show(view, output, watch, redraws)
                if not watch:
                    return
                last = {**view, "time": None}
                await asyncio.sleep(max(0.5, len(view["hosts"]) / 250))

    asyncio.run(run())


def _show(view: dict[str, Any], output: Report, watch: bool, redraws: bool) -> None:
    if output == Report.JSON:
        typer.echo(json.dumps(view, indent=None if watch else 2))
    elif redraws:
        hosts, rest = _hosts(view), _rest(view)
        room = max(2, shutil.get_terminal_size().lines - len(rest) - 2)
        lines = [*hosts[:room], *([f"and {len(hosts) - room} more"] if len(hosts) > room else []), *rest]
        # Move the cursor home and overwrite each line, without wrapping. Clearing the screen would
        # flicker.
        typer.echo(
            "\x1b[H\x1b[?7l" + "".join(f"{line}\x1b[K\n" for line in lines) + "\x1b[?7h\x1b[J", nl=False
        )
    else:
        typer.echo("\n".join([*_hosts(view), *_rest(view)]) + "\n" * watch)


def _age(since: str | None, now: str) -> str:
    if since is None:
        return ""
    seconds = max(0, int((datetime.fromisoformat(now) - datetime.fromisoformat(since)).total_seconds()))
    size, unit = next(
        (each for each in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * each[0]), (1, "s")
    )
    return f"{seconds // size}{unit}"


def _row(host: dict[str, Any], now: str) -> list[Cell]:
    cpu, memory, joined = host["cpu"], host["memory"], bool(host["node"])
    return [
        host["name"],
        (host["phase"], STATE_COLOURS.get(host["phase"], "yellow")),
        _age(host["since"], now),
        host["power"] or "",
        "" if host["class"] == "default" else host["class"],
        host["node"] or "",
        str(host["pods"]) * joined,
        (f"{cpu['requested']:g}/" * joined + f"{cpu['available']:g}") * bool(cpu["available"]),
        (f"{memory['requested'] / 2**30:.1f}/" * joined + f"{memory['available'] / 2**30:.1f}Gi")
        * bool(memory["available"]),
        f"{_age(last, now)} ago" if (last := (host["maintenance"] or {}).get("lastTime")) else "",
        host["message"]
        if len(host["message"]) <= _LONGEST_CELL
        else f"{host['message'][: _LONGEST_CELL - 3]}...",
    ]


def _hosts(view: dict[str, Any]) -> list[str]:
    rows = [_row(host, view["time"]) for host in sorted(view["hosts"], key=lambda each: not each["fault"])]
    return table(_HEADER, rows) or [
        "There are no hosts here. Add one with `kpssh host add`, or look elsewhere with -n."
    ]


def _faults(view: dict[str, Any]) -> list[str]:
    """The messages that the table has cut short."""
    long = [host for host in view["hosts"] if host["fault"] and len(host["message"]) > _LONGEST_CELL]
    lines = [
        printable(line)
        for host in long[:_MOST_ROWS]
        for line in (f"{host['name']}: {host['fault']['cause']}", f"  fix: {host['fault']['fix']}")
    ]
    return ["", *lines] if lines else []


def _pods(title: str, pods: list[dict[str, Any]], now: str) -> list[str]:
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for pod in sorted(pods, key=lambda each: bool(each.get("host"))):
        groups.setdefault((pod["workload"], pod["reason"]), []).append(pod)
    rows: list[list[Cell]] = [
        [
            first["pod"] + (f" and {len(others)} more of its kind" if others else ""),
            _age(first["since"], now),
            (first["reason"], None if first.get("host", True) else "red"),
        ]
        for first, *others in list(groups.values())[:_MOST_ROWS]
    ]
    more = [f"and {len(groups) - _MOST_ROWS} more workloads, which `-o json` lists"] * (
        len(groups) > _MOST_ROWS
    )
    return ["", *table((title, "FOR", "WHY"), rows), *more] if rows else []


def _saving(saved: dict[str, Any]) -> str:
    from kpssh.console.words import counted

    parts = [f"{saved['cpus']:g} of {saved['totalCPUs']:g} CPUs are not joined"]
    if asleep := saved["hostsAsleep"]:
        shares = {
            "metered": saved["meteredWatts"],
            "estimated": round(saved["watts"] - saved["meteredWatts"], 3),
        }
        draw = [f"{watts:g} W {source}" for source, watts in shares.items() if watts]
        if unknown := saved["hostsOfUnknownDraw"]:
            draw.append(f"{unknown} with no meter and no idleWatts")
        parts.append(f"{counted(asleep, 'host')} switched off" + (f" ({', '.join(draw)})" if draw else ""))
    money = saved["moneyPerHour"]
    price = f" {amount(money)} {saved['currency']} an hour" if money else ""
    return printable(f"Saving{price}: {'; '.join(parts)}.")


def _rest(view: dict[str, Any]) -> list[str]:
    from kpssh.console.words import counted

    lines = [*_faults(view), *_pods("PENDING POD", view["pendingPods"], view["time"])]
    lines += _pods("PENDING, AND NOT KPSSH'S TO ANSWER", view["otherPendingPods"], view["time"])
    if view["hosts"]:
        phases = ", ".join(f"{count} {phase.lower()}" for phase, count in view["phases"].items())
        pending = counted(len(view["pendingPods"]), "pending pod")
        lines += [
            "",
            printable(f"{counted(len(view['hosts']), 'host')}: {phases}. {pending}."),
            _saving(view["savings"]),
        ]
    return lines + [paint(f"warning: {text}", "yellow") for text in view["warnings"]]
