"""The tokens of the webhook API, and what each may do.

In the Secret, `token` may do anything. `token.NAME` is limited by `token.NAME.hosts` and
`token.NAME.actions`. Both are required, so that a misspelt key disables a token instead of freeing it.
"""

import hmac
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from kpssh.api.core import Secret
from kpssh.api.holds import FORCE_SLEEP, HOOK, REQUESTS, SLEEP, WAKE, WEBHOOK
from kpssh.api.host import SSHHost
from kpssh.api.manifests.reading import decode
from kpssh.power.requests import Declined

SHORTEST = 16
ACTIONS = (*REQUESTS, "auto", "park", "unpark")
UNLIMITED = "token"


@dataclass(frozen=True)
class Token:
    name: str
    value: bytes = field(repr=False)
    hosts: tuple[str, ...] = ("*",)
    actions: tuple[str, ...] = ACTIONS

    def covers(self, host: str) -> bool:
        return any(fnmatchcase(host, pattern) for pattern in self.hosts)

    def require_rank(self, action: str, host: SSHHost) -> None:
        """A token ends another's hold only if it could have placed it, so CI cannot undo a UPS's `sleep`."""
        held = host.holds.of(HOOK if action in ("park", "unpark") else WEBHOOK)
        if held is None or (held.request == WAKE and action in (SLEEP, FORCE_SLEEP)):
            return  # any token's sleep replaces a wake, so that CI cannot block a UPS either
        if held.actor != self.name and (what := held.request or "park") not in self.actions:
            raise Declined(
                f"{held} has asked for {what} of host {host.name}; token {self.name} cannot end that"
            )


def read_tokens(secret: Secret | None) -> tuple[list[Token], list[str]]:
    """The usable tokens, and why each other is disabled. No message quotes a value."""
    values = {key: _plain(secret.value(key) or b"") for key in secret.data} if secret else {}
    named = sorted({key.split(".")[1] for key in values if key.startswith("token.")})
    tokens, faults = [], []
    for key in (*({UNLIMITED} & values.keys()), *(f"token.{name}" for name in named)):
        try:
            tokens.append(_token(key, values))
        except ValueError as fault:
            faults.append(f"the webhook token `{key}` is disabled; {fault}")
    return tokens, faults


def _plain(data: bytes) -> bytes:
    """A caller's header is often made from the same file as the Secret, so both are read alike."""
    try:
        return decode(data).encode().strip()
    except ValueError:  # not text, so every byte must match
        return data.strip()


def _token(key: str, values: dict[str, bytes]) -> Token:
    if len(value := values.get(key, b"")) < SHORTEST:
        raise ValueError(f"put {SHORTEST} characters or more under that key")
    if key == UNLIMITED:
        return Token(key, value)
    if (name := key.removeprefix("token.")) in ("", UNLIMITED):
        raise ValueError("give it another name")
    others = (
        each for each in values if each != key and each.split(".")[0] == "token" and each.count(".") < 2
    )
    if twin := next((each for each in others if values[each] == value), None):
        raise ValueError(f"give it a value of its own, not that of `{twin}`")
    hosts, actions = (_words(values.get(f"{key}.{limit}", b"")) for limit in ("hosts", "actions"))
    if not hosts or not all(re.fullmatch(r"[-a-z0-9.*?]+", each) for each in hosts):
        raise ValueError(f"list its hosts under `{key}.hosts`, as names or patterns such as ci-*")
    if not actions or not set(actions) <= {*ACTIONS, "read", "*"}:
        raise ValueError(f"put * under `{key}.actions`, or some of read, {', '.join(ACTIONS)}")
    return Token(name, value, hosts, ACTIONS if "*" in actions else actions)


def _words(text: bytes) -> tuple[str, ...]:
    return tuple(text.decode(errors="replace").replace(",", " ").split())


def bearer(header: str, tokens: Iterable[Token]) -> Token | None:
    scheme, _, given = header.partition(" ")
    value = _plain(given.strip().encode(errors="surrogateescape"))
    matching = [token for token in tokens if hmac.compare_digest(value, token.value)]
    return matching[0] if matching and scheme.lower() == "bearer" else None
