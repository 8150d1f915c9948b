"""`kpssh device`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common import secrets
from kpssh.cli.common.lazy import Group
from kpssh.cli.common.options import AsManifests, AsReport, DryRun, Report, flag, with_settings
from kpssh.cli.common.output import note, outcomes, table

if TYPE_CHECKING:
    from kpssh.api.base import Json
    from kpssh.fleet.runtime.settings import Settings

app = typer.Typer(cls=Group, add_completion=False, no_args_is_help=True)
app.callback(help="Register the switches, PDUs and plugs that power hosts.")(lambda: None)


@app.command()
@with_settings()
def add(
    settings: "Settings",
    name: Annotated[str, typer.Argument(metavar="NAME")],
    driver: Annotated[
        str,
        flag(
            "NAME",
            "snmp, unifi, mikrotik, turingpi, redfish, ipmi, shelly, tasmota, mqtt, homeassistant, "
            "webhook or wol.",
        ),
    ],
    address: Annotated[str, flag("ADDRESS", "host[:port], a URL, or for wol the broadcast address.")],
    preset: Annotated[
        str | None, flag("NAME", "For snmp: poe (default), cisco, netgear, apc and others.")
    ] = None,
    snmp_version: Annotated[str | None, flag("VERSION", "v1, v2c (default) or v3.")] = None,
    option: Annotated[
        list[str] | None, flag("KEY=VALUE", "A setting of the driver, such as device=MAC.")
    ] = None,
    fingerprint: Annotated[
        str | None, flag("SHA256", "Trust the HTTPS certificate with this fingerprint; `none` ends a pin.")
    ] = None,
    protect: Annotated[str | None, flag("OUTLETS", "Never switch these, such as the router's: 7,8.")] = None,
    max_powered: Annotated[int | None, flag("COUNT", "The most hosts to power at once.")] = None,
    segment: Annotated[str | None, flag("NAME", "The segment of its hosts.")] = None,
    ask: Annotated[list[str] | None, flag("KEY", "Also ask for this credential, such as password.")] = None,
    from_file: Annotated[list[str] | None, flag("KEY=FILE", "Take a credential from a file.")] = None,
    read: Annotated[
        str | None, flag("OUTLET", "First read this outlet from here. Nothing is switched.")
    ] = None,
    dry_run: DryRun = False,
    output: AsManifests = None,
) -> None:
    """Register a power device, or change one.

    Its credentials go into the Secret NAME-credentials. Those that the driver needs are asked for, or
    read from standard input, one a line. A self-signed certificate is shown, and pinned if you agree.
    """
    import asyncio

    from kpssh.api.manifests.writing import to_yaml
    from kpssh.cli.host import _enrol
    from kpssh.console import devices
    from kpssh.kube.client import connect

    snmp = {key: value for key, value in (("preset", preset), ("version", snmp_version)) if value}
    given = {
        "snmp": snmp or None,
        "protectedOutlets": protect and _enrol.outlets(protect),
        "maxPowered": max_powered,
        "options": dict(map(_option, option)) if option else None,
        "fingerprint": fingerprint,
    }
    spec: Json = {"driver": driver, "address": address, **{k: v for k, v in given.items() if v is not None}}
    if fingerprint == "none":
        spec["fingerprint"] = None
    wanted = devices.device_manifest(name, settings.pool_namespace, segment, spec)
    files = dict(_credential(each) for each in from_file or ())

    async def begin() -> devices.Registration:
        async with connect(settings.kubeconfig, settings.kube_context) as kube:
            return await devices.Registration.begin(kube, wanted)

    # Asked outside the event loop, where Ctrl-C would only cancel a task that is blocked in the prompt.
    first = asyncio.run(begin())
    may_look = (read or not dry_run) and "ca.crt" not in files and fingerprint != "none"
    if may_look and (seen := first.unpinned_certificate()):
        _offer_pin(wanted["spec"], seen)
    keys = dict.fromkeys([*first.missing_credentials(), *(ask or ())])
    # A dry run that only prints manifests needs no secret.
    asked = {
        key: secrets.ask(f"{key} of {name}") for key in keys if key not in files and (read or not dry_run)
    }

    async def run() -> "Json":
        async with connect(settings.kubeconfig, settings.kube_context) as kube:
            registration = await devices.Registration.begin(kube, wanted)
            registration.give(files | asked, keys)
            if read:
                note(await registration.read(read))
            return await registration.write(dry_run, outcomes(dry_run, aside=bool(output)))

    manifest = asyncio.run(run())
    if output:
        typer.echo(to_yaml([manifest]), nl=False)


@app.command()
@with_settings()
def outlets(
    settings: "Settings", name: Annotated[str, typer.Argument(metavar="NAME")], output: AsReport = Report.TEXT
) -> None:
    """List a device's outlets, with their labels, states, watts and hosts.

    The device is read from this machine, with its Secret. Nothing is switched.
    """
    import asyncio

    from kpssh.console.outlets import outlets_of
    from kpssh.kube.client import connect

    async def run() -> "list[Json]":
        async with connect(settings.kubeconfig, settings.kube_context) as kube:
            return await outlets_of(kube, settings.pool_namespace, name)

    found = asyncio.run(run())
    if output == Report.JSON:
        typer.echo(json.dumps({"outlets": found}, indent=2))
        return
    rows = [
        [
            *(each[key] for key in ("outlet", "label", "state")),
            "" if each["watts"] is None else f"{each['watts']:.1f}",
            ", ".join([*each["hosts"], *["(protected)"] * each["protected"]]),
            each["message"],
        ]
        for each in found
    ]
    header = ("OUTLET", "LABEL", "STATE", "WATTS", "HOST", "NOTE")
    typer.echo("\n".join(table(header, rows)) or f"{name} lists no outlets, and no host names one.")


def _offer_pin(spec: "Json", seen: str) -> None:
    if "fingerprint" in spec:
        raise KpsshError(f"the device's certificate has another fingerprint: {seen}\nNothing was changed.")
    note(f"kpssh does not trust the device's certificate yet. Its SHA-256 fingerprint is {seen}")
    if not sys.stdin.isatty():
        note(
            "warning: kpssh cannot use the device until you give that with --fingerprint, or its CA as ca.crt"
        )
        return
    typer.confirm("Is that what the device itself shows? Trust it?", abort=True, err=True)
    spec["fingerprint"] = seen


def _option(text: str) -> tuple[str, str]:
    key, sign, value = text.partition("=")
    if not (key and sign):
        raise KpsshError("--option takes KEY=VALUE, such as site=default")
    return key, value


def _credential(text: str) -> tuple[str, bytes]:
    from kpssh.power.device import credentials

    key, sign, file = text.partition("=")
    if not sign:
        raise KpsshError("--from-file takes KEY=FILE, such as community=./community.txt")
    data = secrets.read_file(Path(file), f"--from-file {key}")
    return key, credentials({key: data})[key].encode()
