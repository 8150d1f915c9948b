"""Sends a message through Apprise, to the URLs in a Secret.

Each is sent by a short process of its own. That keeps Apprise out of the provider's memory, lets a dead
service be cut off, and keeps the URL out of every log, whatever Apprise or its libraries print.
"""

import asyncio
import json
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress

from kpssh.api.core import Secret
from kpssh.api.manifests.reading import decode

SECRET, KEY = "kpssh-notifications", "urls"
MOST_URLS = 10
_LONGEST_SEND = 60
_UNKNOWN_URL, _NOT_SENT = 3, 4
# Chat services would take these for mentions.
_MENTION = re.compile(r"(?<!\w)@|<(?=[!@#])")


def urls_in(secret: Secret | None) -> list[str]:
    """The Secret has one URL on each line. Blank lines and comments are skipped."""
    lines = decode((secret and secret.value(KEY)) or b"", "replace").splitlines()
    return list(dict.fromkeys(url for line in lines if (url := line.strip()) and not url.startswith("#")))


def label(number: int, url: str) -> str:
    """Names a URL with none of its credentials."""
    scheme = re.match(r"[a-z0-9]{1,16}(?=://)", url)
    return f"URL {number}" + (f" ({scheme[0]})" if scheme else "")


async def send(url: str, title: str, body: str, *, is_fault: bool) -> str | None:
    """Returns why it was not sent, or None."""
    message = {"url": url, "title": title, "body": _MENTION.sub("\\g<0>\u200b", body), "isFault": is_fault}
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL
    )
    try:
        async with asyncio.timeout(_LONGEST_SEND):
            await child.communicate(json.dumps(message).encode())
    except TimeoutError:
        return f"the service did not answer within {_LONGEST_SEND} s"
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    faults = {0: None, _UNKNOWN_URL: "Apprise cannot read that URL, or lacks a library for its service"}
    return faults.get(child.returncode or 0, "the service cannot be reached, or has refused the message")


def _main() -> int:
    from apprise import Apprise, NotifyFormat, NotifyType

    message, services = json.load(sys.stdin), Apprise()
    if not services.add(Apprise.instantiate(message["url"]) or []) or not len(services):
        return _UNKNOWN_URL
    kind = NotifyType.FAILURE if message["isFault"] else NotifyType.SUCCESS
    sent = services.notify(message["body"], message["title"], kind, body_format=NotifyFormat.TEXT)
    return 0 if sent else _NOT_SENT


if __name__ == "__main__":
    sys.exit(_main())
