"""One spelling for a device's address, so that the guards see two names for one device as one."""

import ipaddress
import re
import socket
from contextlib import suppress

_PARTS = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]*://)?(?P<host>\[[^]]+\]|[^:/?#\[]+)(?::(?P<port>[0-9]{1,9}))?(?P<rest>[/?#].*)?"
)


def normal_address(address: str) -> str:
    """Takes a host, `host:port` or a URL. Anything else, such as a serial port, stays as it is."""
    with suppress(ValueError):
        return _normal_host(str(ipaddress.IPv6Address(address)))
    if not (parts := _PARTS.fullmatch(address)):
        return address
    port = f":{int(parts['port'])}" if parts["port"] else ""
    return f"{(parts['scheme'] or '').lower()}{_normal_host(parts['host'])}{port}{parts['rest'] or ''}"


def mac_bytes(text: str) -> bytes | None:
    """The six bytes of a MAC address in any usual spelling, or None if it is not one."""
    digits = re.sub(r"[-:.]", "", text)
    return bytes.fromhex(digits) if re.fullmatch(r"[0-9A-Fa-f]{12}", digits) else None


def _normal_host(host: str) -> str:
    host = host.strip("[]").rstrip(".")
    with suppress(ValueError):
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or f"[{address}]")
    # The resolver also takes 127.1, and parts in octal or hexadecimal.
    with suppress(OSError, ValueError):
        return socket.inet_ntoa(socket.inet_aton(host))
    with suppress(UnicodeError):
        return host.encode("idna").decode().lower()
    return host.lower()
