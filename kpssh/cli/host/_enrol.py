"""What `add`, `import` and `adopt` share: a flag for each field of a host, and the registering itself."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import flag
from kpssh.cli.common.output import note, outcomes
from kpssh.cli.common.secrets import offer_sudo

if TYPE_CHECKING:
    from kpssh.api.base import Json
    from kpssh.console.entry import Entry
    from kpssh.fleet.runtime.settings import Settings


User = Annotated[str | None, flag("NAME", "The login, where none is given. Default: root.", "--user")]
Class = Annotated[str | None, flag("NAME", "The host class, which is the Node's instance type.", "--class")]
Segment = Annotated[str | None, flag("NAME", "The network segment.", "--segment")]
KeySecret = Annotated[
    str | None, flag("NAME", "The Secret with the SSH key. Default: pool-ssh-key.", "--secret")
]
Device = Annotated[str | None, flag("NAME", "The PowerDevice; see `kpssh device add`.", "--device")]
Outlets = Annotated[
    str | None, flag("OUTLETS", "One for each host, in order: 3, or 1-4,7. Default: ask the device.")
]
Windows = Annotated[list[str] | None, flag("WINDOW", "When to be on: '0 8 * * 1-5 for 10h in Europe/Paris'.")]
Policy = Annotated[str | None, flag("POLICY", "Manual (default), OnDemand or Scheduled.", "--policy")]
Sleep = Annotated[str | None, flag("HOW", "halt (default), or suspend to RAM.", "--sleep")]
IdleAfter = Annotated[str | None, flag("DURATION", "Under OnDemand, sleep after this. Default: 10m.")]
IdleWatts = Annotated[str | None, flag("WATTS", "The idle draw, for the savings figure.")]
Probe = Annotated[
    bool, typer.Option("--probe/--no-probe", help="Connect to each new host first, from this machine.")
]
CopyKey = Annotated[
    bool, typer.Option("--copy-key", help="Where the pool's key is refused, install it with your own ssh.")
]


def outlets(text: str) -> list[str]:
    """Expands a list such as `1-4,7`. An item that is not a range of numbers is one outlet, even with
    dashes."""
    found: list[str] = []
    for part in map(str.strip, text.split(",")):
        match = re.fullmatch(r"([0-9]{1,3})-([0-9]{1,3})", part)
        if not part or (match and int(match[1]) > int(match[2])):
            raise KpsshError(f"{text!r} is not a list of outlets, such as 1-4,7")
        found += map(str, range(int(match[1]), int(match[2]) + 1)) if match else [part]
    return found


def given(values: Mapping[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in values.items() if value}


def enrol(
    settings: "Settings",
    entries: Sequence["Entry"],
    *,
    probe: bool,
    copy_key: bool,
    dry_run: bool,
    yaml: bool,
) -> None:
    import asyncio

    from kpssh.api.manifests.writing import to_yaml
    from kpssh.console.entry import complete, drafts, refuse, shortfall

    if copy_key and (dry_run or not probe):
        raise KpsshError("--copy-key changes the hosts, so it goes with neither --dry-run nor --no-probe")
    checked, say = drafts(entries, settings.pool_namespace), outcomes(dry_run, aside=yaml)

    async def run() -> list["Json"]:
        from kpssh.console.enrol import Enrolment
        from kpssh.fleet.runtime.manager import open_manager

        async with open_manager("cli", settings) as manager:
            enrolment = Enrolment(manager, say, note, offer_sudo)
            await enrolment.check(checked, probe=probe, copy_key=copy_key, dry_run=dry_run)
            return await enrolment.write(dry_run=dry_run)

    if probe or not dry_run:
        manifests = asyncio.run(run())
    else:
        manifests = [complete(each.manifest) for each in checked]
        faults = ((each.where, shortfall(complete(each.manifest))) for each in checked)
        aside = "with both --dry-run and --no-probe, what is registered is not read"
        refuse([f"{where}: {fault} ({aside})" for where, fault in faults if fault])
        for each in () if yaml else checked:
            say(f"sshhost/{each.host.name} is {each.host.spec.user}@{each.host.spec.address}")
    if yaml:
        typer.echo(to_yaml(manifests), nl=False)
