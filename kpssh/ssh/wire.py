"""What is sent to a host: a fixed command, and everything else on its stdin.

Verified execution sends an envelope to the shim. Raw execution sends parts of that same shim to
bash, so the probe, the lock and the epoch fence exist once.
"""

import base64
import functools
import math
import re
from collections.abc import Sequence
from importlib import resources

from kpssh.ssh.errors import Refused
from kpssh.ssh.model import Phase, Target
from kpssh.ssh.signatures import armored

_NAME = re.compile(r"KPSSH_[A-Za-z0-9_]+")
_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_SETTINGS = {"KPSSH_ALLOWED_SIGNERS", "KPSSH_HOST_ROOT"}
_LONGEST = 128 * 1024 - 1  # Linux starts no program with a longer NAME=value
_UNSAFE = re.compile(rb"[^ -&(-\[\]-~]")


def shim_source() -> str:
    return resources.files("kpssh").joinpath("profiles/shim.sh").read_text()


def command(target: Target) -> str:
    if target.verified:
        return target.shim_command
    return "bash -s" if target.login.user == "root" else "sudo -n bash -s"


def probe_input(target: Target) -> bytes:
    if target.verified:
        return b"kpssh-envelope: 1\nphase: probe\n"
    # The newline ends whatever a login script printed.
    return _program("probe", [b"probe $'\\n'"])


def probe_shell_input(target: Target) -> bytes:
    """After this, each line asks for one probe."""
    if target.verified:
        return b"kpssh-probes: 1\n"
    return _program("probe", [b"probe_on_request"], redirection=b"")


def load_input(target: Target, seconds: int) -> bytes:
    if target.verified:
        return b"kpssh-envelope: 1\nphase: load\ntimeout: %d\n" % seconds
    return _program("load", [b"load %d" % seconds])


def command_input(words: Sequence[str]) -> bytes:
    """The command goes on if the connection is lost, and the probe sees it by its shell's name."""
    quoted = b" ".join(_quote(_encode(word, "the command")) for word in words)
    lines = [
        b"{ echo kpssh-exec >/proc/$$/comm; trap '' HUP; set -o pipefail; echo 'kpssh: started' >&2",
        b"drain() { cat 2>/dev/null || cat >/dev/null; }",
        b"{ env -- %s 2>&1 >&3 3>&- | drain >&2 3>&-; } 3>&1 | drain" % quoted,
        b"exit; } </dev/null\n",
    ]
    return b"\n".join(lines)


def phase_input(target: Target, phase: Phase, seconds: float) -> bytes:
    """`seconds` is what is left of the phase's timeout."""
    if not (_WORD.fullmatch(phase.name) and _WORD.fullmatch(phase.fence or "none") and phase.epoch >= 0):
        raise Refused(f"phase {phase.name!r} with fence {phase.fence!r} and epoch {phase.epoch} is malformed")
    script = _encode(phase.script, f"the {phase.name} script")
    params = [_param(name, value, target.verified) for name, value in phase.env.items()]
    fields = {
        b"phase": phase.name.encode(),
        b"fence": phase.fence.encode(),
        b"epoch": b"%d" % phase.epoch,
        b"timeout": b"%d" % max(1, math.ceil(seconds)),
    }
    if target.verified:
        # The script goes last: an envelope that was cut short then fails its signature.
        fields[b"params-b64"] = base64.b64encode(b"".join(b"%s=%s\n" % param for param in params))
        fields[b"sig-b64"] = base64.b64encode(armored(phase.signature or ""))
        fields[b"script-b64"] = base64.b64encode(script)
        return b"kpssh-envelope: 1\n" + b"".join(b"%s: %s\n" % field for field in fields.items())
    lines = [b"%s=%s" % (name, _quote(value)) for name, value in {**fields, b"script": script}.items()]
    exports = [b"export %s=%s" % (name, _quote(value)) for name, value in params]
    return _program("phase", [*lines, b"export_params() { :", *exports, b"}", b"run_phase -euo pipefail"])


def _param(name: str, value: str, verified: bool) -> tuple[bytes, bytes]:
    if not _NAME.fullmatch(name) or name in _SETTINGS:
        raise Refused(f"{name!r} cannot be passed to a script: use a name of letters, digits and _")
    data = _encode(value, name)
    if verified and b"\n" in data:
        raise Refused(f"{name} holds a newline, which Verified execution cannot pass: encode it as base64")
    if len(name) + 1 + len(data) > _LONGEST:
        raise Refused(f"{name} is longer than the 128 KiB that a variable can hold: shorten it")
    return name.encode(), data


def _encode(text: str, what: str) -> bytes:
    if "\0" in text:
        raise Refused(f"{what} holds a NUL byte, which a shell cannot: encode it as base64")
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError:
        raise Refused(f"{what} is not valid Unicode: encode it as base64") from None


def _quote(value: bytes) -> bytes:
    """Quotes a value for bash as one line of printable ASCII, which is safe in any locale."""
    return b"$'%s'" % _UNSAFE.sub(lambda match: b"\\x%02x" % match[0][0], value)


def _program(section: str, lines: list[bytes], redirection: bytes = b"</dev/null") -> bytes:
    # bash reads up to the closing brace before it runs anything, so half a program does nothing.
    return b"\n".join([b"{", _section("common"), _section(section), *lines, b"exit\n} %s\n" % redirection])


@functools.cache
def _section(name: str) -> bytes:
    text = shim_source().split(f"\n# --- {name} ---\n")[1].split("\n# --- ")[0]
    lines = (line.strip() for line in text.splitlines())
    return "\n".join(line for line in lines if not line.startswith("#")).encode()
