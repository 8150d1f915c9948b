"""Writing to a terminal. Names and errors come from hosts and files, so escape codes in them are defused."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import typer

# Text, or text and its colour.
Cell = str | tuple[str, str | None]
STATE_COLOURS = {"Joined": "green", "Joining": "cyan", "Idle": "blue", "Asleep": "magenta", "Faulty": "red"}


def amount(value: float) -> str:
    """Three significant digits or more, and never an exponent."""
    digits = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{min(digits, 9)}f}"


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c in "\n\t" else ascii(c)[1:-1] for c in text)


def paint(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not sys.stdout.isatty()
    if plain or not (colour or bold):
        return printable(text)
    return typer.style(printable(text), fg=colour, bold=bold or None)


def say(text: str) -> None:
    typer.echo(printable(text))


def note(text: str) -> None:
    """Prints to standard error, so that standard output can be piped to kubectl or jq."""
    typer.echo(printable(text), err=True)


@contextmanager
def if_interrupted(advice: str) -> Iterator[None]:
    """Says what Ctrl-C leaves behind. The exit code stays that of Ctrl-C."""
    try:
        yield
    except KeyboardInterrupt:
        note(f"interrupted; {advice}")
        raise


def outcomes(dry_run: bool, *, aside: bool) -> Callable[[str], None]:
    """A printer for what was written. With `aside` it uses standard error, leaving stdout for manifests."""
    return lambda text: (note if aside else say)(f"{text} (dry run)" if dry_run else text)


def table(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> list[str]:
    """Lays out a table as kubectl does. Empty columns are omitted."""
    cells = [[(cell, None) if isinstance(cell, str) else cell for cell in row] for row in (header, *rows)]
    columns = [column for column in zip(*cells, strict=True) if any(text for text, _ in column[1:])]
    widths = [max(len(printable(text)) for text, _ in column) for column in columns]
    return [
        "   ".join(
            paint(text, colour, bold=not number) + " " * (width - len(printable(text)))
            for (text, colour), width in zip(row, widths, strict=True)
        ).rstrip()
        for number, row in enumerate(zip(*columns, strict=True))
    ]
