"""Taking a secret from a file, the terminal or standard input: never from the command line."""

import getpass
import sys
from pathlib import Path

from kpssh.api.errors import KpsshError

_MOST_BYTES = 2**18


def read_file(path: Path, what: str) -> bytes:
    """An error does not name the file, in case the secret itself was typed in its place."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise KpsshError(f"cannot read the file of {what}: {error.strerror}") from None
    if not 0 < len(data) <= _MOST_BYTES:
        raise KpsshError(f"the file of {what} is empty, or larger than {_MOST_BYTES // 1024} KiB")
    return data.removeprefix(b"\xef\xbb\xbf")


def ask(what: str) -> bytes:
    """Prompts without echo on a terminal, and otherwise reads the next line of standard input."""
    value = getpass.getpass(f"The {what}: ").encode() if sys.stdin.isatty() else sys.stdin.buffer.readline()
    if not (value := value.rstrip(b"\r\n")):
        raise KpsshError(f"the {what} is needed; type it, or give it on standard input")
    return value


def offer_sudo(logins: str) -> str:
    """Returns the sudo password, or nothing if the user declines or there is no terminal to ask at."""
    if not sys.stdin.isatty():
        return ""
    offer = f"sudo wants a password for {logins}.\nType it to give them passwordless sudo"
    try:
        return getpass.getpass(f"{offer}, or press Enter to change nothing: ")
    except EOFError:
        return ""
