"""Network addresses."""

import ipaddress


def is_loopback(host: str | None) -> bool:
    """Whether a connection to this name or address stays on the machine that makes it."""
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
