"""`kpssh profile`: shows, checks and signs join profiles."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kpssh.api.errors import KpsshError
from kpssh.cli.common.options import with_settings

if TYPE_CHECKING:
    from kpssh.api.base import Json
    from kpssh.api.profile import SSHJoinProfile
    from kpssh.fleet.runtime.settings import Settings

app = typer.Typer(no_args_is_help=True, add_completion=False, help="Show, check and sign join profiles.")

Source = Annotated[
    str, typer.Argument(metavar="PROFILE", help="A YAML file, - for standard input, or a shipped profile.")
]


def _scripts(profile: "SSHJoinProfile") -> dict[str, str]:
    return {phase: script for phase, script in profile.spec.scripts.dump().items() if script}


def _profiles(source: str) -> list["SSHJoinProfile"]:
    from kpssh.profiles import files

    return [files.model(document) for document in files.profiles_in(files.load(source))]


@app.command()
def show(
    source: Annotated[
        str | None, typer.Argument(metavar="[PROFILE]", help="A shipped profile or a file.")
    ] = None,
    phase: Annotated[
        str | None, typer.Option(help="Print only this script, exactly as it is signed.")
    ] = None,
) -> None:
    """Print a profile, ready for kubectl apply. With no name, list the shipped ones."""
    from kpssh.api.manifests.writing import to_yaml
    from kpssh.profiles import files, shipped

    if source is None:
        for name in shipped.names():
            print(f"{name + '@' + shipped.version(name):20}{shipped.summary(name)}".rstrip())
    elif phase is None:
        sys.stdout.write(to_yaml(files.profiles_in(files.load(source))))
    else:
        profile, *others = _profiles(source)
        if others:
            raise KpsshError(f"{source} holds several profiles; --phase needs a file with one")
        if phase not in (scripts := _scripts(profile)):
            raise KpsshError(f"profile {profile.name} has no {phase} script; it has {', '.join(scripts)}")
        sys.stdout.buffer.write(scripts[phase].encode())


def _faults(profile: "SSHJoinProfile", verified: bool) -> Iterator[str]:
    """The faults that the controller would find, and those that only bash or a Verified host would."""
    from kpssh.profiles.lint import faults
    from kpssh.ssh.errors import Refused
    from kpssh.ssh.signatures import binding

    yield from faults(profile)
    for phase, script in _scripts(profile).items():
        if "{{" in script and verified:
            line = script.partition("{{")[0].count("\n") + 1
            yield f"{phase} line {line}: a signed script cannot be a template; read the KPSSH_ variables"
        elif "{{" not in script and shutil.which("bash"):
            command = ["bash", "-O", "extglob", "-n"]  # parses, and runs nothing
            parsed = subprocess.run(command, input=script.encode(), capture_output=True, check=False)
            if parsed.returncode:
                first = parsed.stderr.decode(errors="replace").partition("\n")[0]
                yield f"{phase} {first.removeprefix('bash: ')}"
        try:
            yield from (f"{phase}: it is bound to {name}" for name in binding(script).phases if name != phase)
        except Refused as error:
            yield f"{phase}: {error}"


@app.command()
def lint(
    sources: Annotated[list[str], typer.Argument(metavar="PROFILE...", help="Files or shipped profiles.")],
    verified: Annotated[bool, typer.Option("--verified", help="Also check that it can be signed.")] = False,
) -> None:
    """Check fields, templates and bash syntax, and that leave needs no more than it gets."""
    sound = True
    for profile in (profile for source in sources for profile in _profiles(source)):
        faults = list(_faults(profile, verified or bool(profile.spec.signatures.dump())))
        sound = sound and not faults
        for line in faults or ["ok"]:
            print(f"{profile.name}: {line}")
    raise typer.Exit(0 if sound else 1)


def _passphrase(key: Path) -> bytes | None:
    import getpass

    from kpssh.ssh.errors import BadKey, LockedKey
    from kpssh.ssh.keys import load_private_key

    try:
        load_private_key(key.read_bytes(), None, str(key))
    except LockedKey:
        try:
            return getpass.getpass(f"Passphrase for {key}: ").encode()
        except EOFError:
            raise KpsshError(f"{key} needs a passphrase; use a terminal, or ssh-agent") from None
    except (OSError, BadKey):
        pass  # It may be a public key. Signing reports any other fault.
    return None


def _bind(document: "Json", bind: bool, expires: str | None) -> None:
    from kpssh.profiles import files
    from kpssh.profiles.binding import with_line
    from kpssh.ssh.signatures import binding

    profile = files.model(document)
    if faults := list(_faults(profile, verified=True)):
        raise KpsshError(f"profile {profile.name} cannot be signed: {'; '.join(faults)}")
    scripts = _scripts(profile)
    unbound = [phase for phase, script in scripts.items() if not binding(script).phases]
    for phase in unbound if bind else ():
        scripts[phase] = with_line(scripts[phase], "phase", phase)
    if unbound and not bind:
        print(f"warning: {', '.join(unbound)} could be run as another phase; add --bind", file=sys.stderr)
    # An expired leave would strand every joined host.
    for phase in scripts.keys() - {"leave"} if expires else ():
        scripts[phase] = with_line(scripts[phase], "expires", str(expires))
    document["spec"] = document["spec"] | {"scripts": scripts}


def _pin(document: "Json", settings: "Settings", given: list[str]) -> None:
    import asyncio

    from kpssh.console.signing import described, values_to_pin
    from kpssh.profiles import files, pins

    profile = files.model(document)
    values = asyncio.run(values_to_pin(settings, profile, given))
    for name, each in values.items():
        print(f"{profile.name}: {name} is pinned to {described(name, each)}", file=sys.stderr)
    document["spec"]["scripts"] = {
        phase: pins.with_pins(script, values, may_lack_values=phase not in ("install", "join"))
        for phase, script in _scripts(profile).items()
    }


@app.command()
@with_settings()
def sign(
    settings: "Settings",
    source: Source,
    key: Annotated[
        Path, typer.Option("--key", "-k", help="A private key, or the public half of one in ssh-agent.")
    ],
    bind: Annotated[bool, typer.Option("--bind", help="Add the missing kpssh-phase lines.")] = False,
    expires: Annotated[
        str | None, typer.Option(help="Such as 90d or 2030-01-31T00:00:00Z. leave never expires.")
    ] = None,
    pin: Annotated[
        list[str] | None,
        typer.Option(metavar="VARIABLE=VALUE", help="Pin this, and do not ask the cluster. May be repeated."),
    ] = None,
) -> None:
    """Sign every script, and print the signed profile.

    The scripts are pinned to the cluster and the download sites that the profile's classes name now.
    """
    import asyncio

    from kpssh.api.manifests.writing import to_yaml
    from kpssh.api.values.duration import utcnow
    from kpssh.profiles import files
    from kpssh.profiles.binding import expiry
    from kpssh.ssh import signatures

    documents = files.load(source)
    until = expiry(expires, utcnow()) if expires is not None else None
    for document in files.profiles_in(documents):
        _bind(document, bind, until)
        _pin(document, settings, pin or [])
    passphrase = _passphrase(key)
    for document in files.profiles_in(documents):
        document["spec"]["signatures"] = {
            phase: asyncio.run(signatures.sign(script, key, passphrase=passphrase))
            for phase, script in document["spec"]["scripts"].items()
        }
    sys.stdout.write(to_yaml(documents))


@app.command()
def verify(
    source: Source,
    signers: Annotated[
        list[str], typer.Option("--signer", "-s", help="A public key or a file of them. May be repeated.")
    ],
) -> None:
    """Check every signature, phase binding and expiry, as the controller will."""
    from kpssh.api.values.duration import rfc3339, utcnow
    from kpssh.ssh.errors import Refused
    from kpssh.ssh.public_keys import public_keys
    from kpssh.ssh.signatures import binding, check_signature

    trusted, sound = public_keys(signers), True
    for profile in _profiles(source):
        for phase, script in _scripts(profile).items():
            try:
                check_signature(phase, script, profile.spec.signatures.dump().get(phase), trusted, utcnow())
                expires = binding(script).expires
                print(f"{profile.name}: {phase} ok" + (f" until {rfc3339(expires)}" if expires else ""))
            except Refused as error:
                print(f"{profile.name}: {error}")
                sound = False
    raise typer.Exit(0 if sound else 1)
