"""Pins: lines in a signed script that make it refuse any other cluster or download site than its signer's.

A signature covers a script and not its values, and some values decide which code runs as root. So `sign`
writes their digests into the script. The script checks them itself, which works behind any shim.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from kpssh.api.profile import SSHJoinProfile

CLUSTER = ("KPSSH_CLUSTER_ENDPOINT", "KPSSH_CLUSTER_CA_B64")
FIRST_USE = "first-use"

_ASKED = re.compile(r"^[ \t]*#[ \t]*kpssh-(pin|free):(.*)$", re.MULTILINE)
_NAME = re.compile(r"\bKPSSH_\w*[A-Za-z0-9]\b", re.ASCII)
_BLOCK = re.compile(r"^# kpssh-pins begin\n.*?^# kpssh-pins end\n", re.MULTILINE | re.DOTALL)
_PIN = re.compile(r"^kpssh_pin (KPSSH_\w+) ([\w -]+)$", re.MULTILINE)
_CHECK = f"""\
kpssh_pin() {{
  local digest first=/etc/kpssh/pins/$1 fix='sign the profile again'
  digest=$(printf %s "${{!1:-}}" | sha256sum) && digest=${{digest%% *}} || exit 1
  if [[ $2 == {FIRST_USE} ]]; then
    [[ -n ${{!1:-}} ]] || return 0
    [[ -s $first ]] || {{ mkdir -p "${{first%/*}}" && echo "$digest" >"$first" && sync "$first"; }} || exit 1
    set -- "$1" "$(<"$first")"
    fix="delete $first"
  fi
  [[ " ${{*:2}} " != *" $digest "* ]] || return 0
  echo "this script is pinned to another $1: if the change is yours, $fix" >&2
  exit 1
}}
"""


def digest(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()


def _named_in(script: str) -> set[str]:
    """The variables that a script's code names."""
    return set(_NAME.findall(_ASKED.sub("", _BLOCK.sub("", script))))


def _scripts(profile: SSHJoinProfile) -> list[str]:
    return [script for script in profile.spec.scripts.dump().values() if script]


def to_pin(profile: SSHJoinProfile) -> list[str]:
    """The cluster, each var that no `# kpssh-free:` line lists, and what `# kpssh-pin:` lines list."""
    named = {name for script in _scripts(profile) for name in _named_in(script)}
    lines = [found for script in _scripts(profile) for found in _ASKED.findall(script)]
    pinned, free = (
        {n for kind, line in lines if kind == each for n in line.split()} for each in ("pin", "free")
    )
    pinned |= {name for name in named if name.startswith("KPSSH_VAR_")} - free
    return [name for name in (*CLUSTER, *sorted(pinned - set(CLUSTER))) if name in named]


def is_required(profile: SSHJoinProfile, name: str) -> bool:
    return any(f"${{{name}:?" in script for script in _scripts(profile))


def with_pins(script: str, pins: Mapping[str, Collection[str] | None], may_lack_values: bool) -> str:
    """`pins` has the values that each variable may have, or None for the first one that each host gets."""
    lines, named = [], _named_in(script)
    for name, values in pins.items():
        if name in named:
            # A Secret may be deleted once it has been used.
            empty = [""] if may_lack_values or name.startswith("KPSSH_SECRET_") else []
            digests = [FIRST_USE] if values is None else sorted(set(map(digest, (*values, *empty))))
            lines.append(f"kpssh_pin {name} {' '.join(digests)}\n")
    script = _BLOCK.sub("", script)
    if not lines:
        return script
    head = re.match(r"(#.*\n)*", script)
    at = head.end() if head else 0
    return f"{script[:at]}# kpssh-pins begin\n{_CHECK}{''.join(lines)}# kpssh-pins end\n{script[at:]}"


def _pins_in(script: str) -> Iterator[tuple[str, list[str]]]:
    for block in _BLOCK.findall(script):
        yield from ((name, digests.split()) for name, digests in _PIN.findall(block))


def unpinned(profile: SSHJoinProfile) -> list[str]:
    """The variables that `sign` would pin, and that this profile has no pin for."""
    pinned = {name for script in _scripts(profile) for name, _ in _pins_in(script)}
    return [name for name in to_pin(profile) if name not in pinned]


def trusts_first_use(profile: SSHJoinProfile) -> bool:
    return any(digests == [FIRST_USE] for script in _scripts(profile) for _, digests in _pins_in(script))


def refused(scripts: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """The variables whose values these scripts would refuse."""
    found = (
        name
        for script in scripts
        for name, digests in _pins_in(script)
        if digests != [FIRST_USE] and digest(env.get(name, "")) not in digests
    )
    return list(dict.fromkeys(found))


def refusal(profile: SSHJoinProfile, names: Iterable[str]) -> str:
    return (
        f"profile {profile.name} was signed for another {' and '.join(names)}; "
        "if the change is yours, sign it again with `kpssh profile sign`"
    )
