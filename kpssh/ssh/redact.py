"""Turns the end of a script's stderr into text that is safe in a status, an event or a log.

Any run of bytes that also occurs in some spelling of a secret is hidden, not only whole secrets.
So a secret is still hidden when it is wrapped, split, or cut by the start of the tail.
"""

import base64
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from urllib.parse import quote_from_bytes

TAIL = 1500
HIDDEN = "[redacted]"
_RUN, _SHORTEST = 10, 4
_NAMED = dict(zip(b"\a\b\x1b\f\n\r\t\v\\'", (b"\\%c" % c for c in b"abEfnrtv\\'"), strict=True))
_CONTROL = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")


def tail(output: bytes, secrets: Iterable[str] = ()) -> str:
    # Colours and control characters go first, or taking them out could put a secret back together.
    output = _CONTROL.sub(b"", output)
    spellings = {_CONTROL.sub(b"", form) for secret in secrets if secret for form in _spellings(secret)}
    spellings.discard(b"")
    window = output[-TAIL - _RUN :]
    hidden = bytearray(len(window))
    long = b"\0".join(form for form in spellings if len(form) >= _RUN)
    runs = {window[at : at + _RUN] for at in range(len(window) - _RUN + 1)}
    for needle in {run for run in runs if run in long} | {form for form in spellings if len(form) < _RUN}:
        at = window.find(needle)
        while at >= 0:
            hidden[at : at + len(needle)] = b"\1" * len(needle)
            at = window.find(needle, at + 1)
    pairs = zip(hidden[-TAIL:], window[-TAIL:], strict=True)
    shown = b"".join(
        HIDDEN.encode() if secret else bytes(byte for _, byte in group)
        for secret, group in itertools.groupby(pairs, key=lambda pair: pair[0])
    )
    text = shown.decode(errors="replace").strip()
    return "…" + text[-TAIL:] if len(output) > TAIL or len(text) > TAIL else text


def redactor(secrets: Iterable[str]) -> Callable[[str], str]:
    """For text of any length. It hides whole spellings, and none so short that it would match everywhere."""
    forms = {form for secret in secrets for form in _spellings(secret) if len(form) >= _SHORTEST}
    longest_first = [form.decode(errors="replace") for form in sorted(forms, key=len, reverse=True)]

    @cache
    def redact(text: str) -> str:
        for form in longest_first:
            text = text.replace(form, HIDDEN)
        return text

    return redact


def _spellings(secret: str) -> Iterator[bytes]:
    whole = secret.encode(errors="surrogateescape")
    # A script may print it line by line, or unquoted and so word by word.
    pieces = {
        piece for piece in (*map(bytes.strip, whole.splitlines()), *whole.split()) if len(piece) >= _SHORTEST
    }
    for raw in {whole, whole.strip(), *pieces}:
        yield raw
        # As `set -x`, `printf %q` and `declare -p` quote it, in the C locale and in UTF-8.
        yield raw.replace(b"'", b"'\\''")
        yield re.sub(rb"[^\w./:=@%+#~\x80-\xff-]", rb"\\\g<0>", raw)
        yield re.sub(rb'["$`\\]', rb"\\\g<0>", raw)
        yield _ansi_c(raw)
        yield b"".join(
            c.encode() if c > "\x7f" and c.isprintable() else _ansi_c(c.encode(errors="surrogateescape"))
            for c in raw.decode(errors="surrogateescape")
        )
        yield json.dumps(raw.decode(errors="replace"))[1:-1].encode()
        yield quote_from_bytes(raw, safe="").encode()
        yield base64.b64encode(raw)
        yield base64.b64encode(raw + b"\n")
        # Inside a longer text, base64 depends on where the secret starts.
        for skip in range(3):
            inner = raw[skip:]
            if len(inner) >= 6:
                yield base64.b64encode(inner[: len(inner) // 3 * 3])


def _ansi_c(raw: bytes) -> bytes:
    return b"".join(_NAMED.get(c) or (b"%c" % c if 32 <= c < 127 else b"\\%03o" % c) for c in raw)
