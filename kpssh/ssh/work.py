"""Parses what people are doing on a host from the probe's output. Any user there can influence the text."""

import re
from collections.abc import Iterator

from kpssh.ssh.model import Work

MOST = 8
_STRING = r'"((?:[^"\\]|\\.)*)"'
# What, who, why, mode, uid and pid, as `busctl call` prints each lock.
_INHIBITOR = re.compile(rf" {_STRING} {_STRING} {_STRING} {_STRING} \d+ \d+")
_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2})|(.))")
_UNKNOWN = Work("Inhibited", "systemd-logind does not say whether anything inhibits a shutdown")
# The most deliberate kind comes first, because the first becomes the condition's reason.
_ORDER = ("Inhibited", "PackageManager", "LoggedIn")


def read_work(lines: list[tuple[str, str]]) -> tuple[Work, ...]:
    found: list[Work] = []
    terminals = {value.partition(" ")[0] for key, value in lines if key == "login"}
    for key, value in lines:
        place, user, name, *_ = map(_clean, [*value.split(" ", 2), "", ""])
        match key:
            case "inhibitors":
                found += _inhibitors(value)
            case "packages":
                found.append(Work("PackageManager", f"the package manager {name} is running"))
            case "login":
                found.append(Work("LoggedIn", f"{user} is logged in on {place}"))
            case "job" if place not in terminals:
                terminals.add(place)
                found.append(Work("LoggedIn", f"{user} runs {name} on {place}"))
            case "command":
                found.append(Work("LoggedIn", f"{user} runs {name} over SSH"))
            case "exec":
                found.append(Work("Inhibited", "a command of `kpssh host exec` is running"))
            case "phase":
                found.append(Work("PackageManager", f"kpssh is running `{place}` on it", is_phase=True))
            case "work":
                found.append(Work("Inhibited", "the probe cannot tell whether anyone is using the host"))
            case "logins" if value != "0":  # an older shim only counts them
                found.append(Work("LoggedIn", "someone is logged in"))
    return tuple(sorted(set(found), key=lambda work: (_ORDER.index(work.kind), work.holder))[:MOST])


def _inhibitors(reply: str) -> Iterator[Work]:
    locks = _INHIBITOR.findall(reply)
    if _INHIBITOR.sub("", reply) != f"a(ssssuu) {len(locks)}":
        yield _UNKNOWN
    for what, who, why, mode in locks:
        if "shutdown" in what.split(":") and mode.startswith("block"):
            reason = f" ({_clean(_unescape(why))})" if why else ""
            yield Work("Inhibited", f"{_clean(_unescape(who)) or 'a program'} inhibits shutdown{reason}")


def _unescape(text: str) -> str:
    def plain(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if match[1] else b" " if match[2].isalpha() else match[2]

    return _ESCAPE.sub(plain, text.encode()).decode(errors="replace")


def _clean(text: str) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text[:400]).split())
    return text if len(text) <= 80 else text[:79] + "…"
