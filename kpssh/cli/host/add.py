"""`kpssh host add`."""

from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import AsManifests, DryRun, flag, with_settings
from kpssh.cli.host import _enrol as shared

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings()
def add(
    settings: "Settings",
    logins: Annotated[
        list[str], typer.Argument(metavar="LOGIN", help="[USER@]ADDRESS[:PORT], or a registered name")
    ],
    name: Annotated[str | None, flag("NAME", "Default: made from the address.")] = None,
    fingerprint: Annotated[str | None, flag("SHA256:...", "Refuse any other host key.")] = None,
    copy_key: shared.CopyKey = False,
    host_class: shared.Class = None,
    label: Annotated[list[str] | None, flag("KEY=VALUE", "A label for its Node. May be repeated.")] = None,
    cpu: Annotated[str | None, flag("CPUS", "With --memory, what the host lends. Default: all.")] = None,
    memory: Annotated[str | None, flag("SIZE", "Such as 4Gi.")] = None,
    device: shared.Device = None,
    outlet: shared.Outlets = None,
    policy: shared.Policy = None,
    sleep: shared.Sleep = None,
    idle_after: shared.IdleAfter = None,
    idle_watts: shared.IdleWatts = None,
    window: shared.Windows = None,
    segment: shared.Segment = None,
    secret: shared.KeySecret = None,
    node_address: Annotated[str | None, flag("IP", "What its Node advertises. Default: the address.")] = None,
    jump: Annotated[str | None, flag("LOGIN", "A bastion, as [USER@]ADDRESS[:PORT].")] = None,
    jump_secret: Annotated[
        str | None, flag("NAME", "The bastion's Secret: privateKey and knownHost.")
    ] = None,
    signer: Annotated[
        list[str] | None, flag("FILE", "A public key. Run only scripts that it signed.")
    ] = None,
    probe: shared.Probe = True,
    dry_run: DryRun = False,
    output: AsManifests = None,
) -> None:
    """Connect to hosts, show what they have, pin their host keys and register them.

    If one fails, none is registered. For a host that is registered, it changes what you give.

    \b
    kpssh host add pi@pi-{1..6}.local --device poe --policy OnDemand
    """
    from kpssh.console.entry import Entry
    from kpssh.ssh.public_keys import public_keys

    if len(logins) > 1 and (name or fingerprint or node_address):
        raise KpsshError("--name, --fingerprint and --node-address are for one host")
    outlets = shared.outlets(outlet) if outlet else [""] * len(logins)
    if len(outlets) != len(logins):
        raise KpsshError(
            f"--outlet lists {len(outlets)}, and there are {len(logins)} hosts; give one for each"
        )
    common = {
        "name": name,
        "fingerprint": fingerprint,
        "class": host_class,
        "segment": segment,
        "secret": secret,
        "cpu": cpu,
        "memory": memory,
        "labels": ",".join(label or ()),
        "node_address": node_address,
        "jump": jump,
        "jump_secret": jump_secret,
        "signers": ";".join(public_keys(signer or ())),
        "device": device,
        "policy": policy,
        "window": ";".join(window or ()),
        "sleep": sleep,
        "idle_after": idle_after,
        "idle_watts": idle_watts,
    }
    entries = [
        Entry(login.rpartition("@")[2], shared.given(common | {"address": login, "outlet": own}), amends=True)
        for login, own in zip(logins, outlets, strict=True)
    ]
    shared.enrol(settings, entries, probe=probe, copy_key=copy_key, dry_run=dry_run, yaml=bool(output))
