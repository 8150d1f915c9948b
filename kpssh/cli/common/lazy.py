"""Command groups that import a command's module only when that command runs.

The processes run on small boards, and `--help` should be instant. So the one-line summaries live
in the group's table.
"""

import difflib
import importlib
import os
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

_CLUSTER_FLAGS = ("--kubeconfig", "--context", "--namespace", "-n")
_CLOSED_PIPE = 141


def after_the_command(args: list[str]) -> list[str]:
    """Moves cluster flags behind the command's name, so that `--context X status` works as in kubectl."""
    end = 0
    while end < len(args):
        if args[end] in _CLUSTER_FLAGS:
            end += 2
        elif args[end].partition("=")[0] in _CLUSTER_FLAGS or args[end].startswith("-n"):
            end += 1
        elif args[end].startswith("-"):
            return args[end:]
        else:
            # pflag drops the `=` of `-n=x`, and click would keep it.
            rest = args[:end] + args[end + 1 :]
            return [args[end], *(f"-n{arg[3:]}" if arg.startswith("-n=") else arg for arg in rest)]
    return []


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, after_the_command(args))


def lazy_app(package: str, sections: dict[str, dict[str, str]], summary: str) -> typer.Typer:
    """`sections` has the headings of `--help`, each with its commands and their summaries.

    A command is a module of `package` with a function of the same name, or with a Typer `app`.
    """
    commands = {name: text for section in sections.values() for name, text in section.items()}

    class Lazy(Group):
        def list_commands(self, ctx: Any) -> list[str]:
            return list(commands)

        def format_commands(self, ctx: Any, formatter: Any) -> None:
            width = max(map(len, commands))
            for heading, section in sections.items():
                with formatter.section(heading):
                    formatter.write_dl([(name.ljust(width), text) for name, text in section.items()])

        def resolve_command(self, ctx: Any, args: list[str]) -> Any:
            if args[0] not in commands and not ctx.resilient_parsing:
                near = difflib.get_close_matches(args[0], commands, 1)
                ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {near[0]!r}?" if near else ""))
            name, _, rest = super().resolve_command(ctx, args)
            return name, name and _load(package, name), rest

        def get_command(self, ctx: Any, cmd_name: str) -> Any:
            """A stub for listing and completion. `resolve_command` loads the real command."""
            return TyperCommand(cmd_name, help=commands[cmd_name]) if cmd_name in commands else None

        def invoke(self, ctx: Any) -> Any:
            try:
                try:
                    return super().invoke(ctx)
                finally:
                    sys.stdout.flush()
            except BrokenPipeError:
                # Python flushes once more as it exits.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                raise typer.Exit(_CLOSED_PIPE) from None

    app = typer.Typer(
        cls=Lazy,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback(help=summary)(lambda: None)
    return app


def _load(package: str, name: str) -> Any:
    module = importlib.import_module(f"{package}.{name}")
    if (app := getattr(module, "app", None)) is None:
        app = typer.Typer(add_completion=False)
        app.command()(getattr(module, name))
    app.rich_markup_mode = None
    command = typer.main.get_command(app)
    command.name = name
    return command
