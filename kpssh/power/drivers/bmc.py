"""Decides from what a BMC says of its machine whether that is the host. Pure."""

from contextlib import suppress
from uuid import UUID

from kpssh.api.values.identity import Identity
from kpssh.power.outlets import Evidence

SOURCE = "MachineIdentity"


def _spellings(text: str) -> set[UUID]:
    """Firmware disagrees about the order of a UUID's bytes. All zeros or all ones means that it has none."""
    with suppress(ValueError):
        raw = UUID(text).bytes
        if len(set(raw)) > 1:
            return {UUID(bytes=raw), UUID(bytes_le=raw), UUID(bytes=raw[::-1])}
    return set()


def identify(host: Identity | None, uuid: str, serial: str = "") -> Evidence:
    """The nodes of one chassis can share a serial number, so the UUID goes first."""
    ours, theirs = _spellings((host and host.uuid) or ""), _spellings(uuid)
    serials = [each.strip().lower() for each in ((host and host.serial) or "", serial) if each.strip()]
    is_same_serial = len(serials) == 2 and serials[0] == serials[1]
    if ours & theirs:
        return Evidence(True, SOURCE, "the BMC reports the host's own UUID")
    if is_same_serial and not theirs:
        return Evidence(True, SOURCE, "the BMC reports the host's own serial number")
    # Some boards give their BMC a UUID of its own, so that alone refutes nothing.
    if ours and theirs and len(serials) == 2 and not is_same_serial:
        return Evidence(False, SOURCE, "the BMC reports another UUID and serial number than the host's")
    return Evidence(None, SOURCE, "the BMC reports no UUID or serial number that the host has")
