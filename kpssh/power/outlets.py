"""What is known about an outlet: which one it is, what it last read, and whose it is."""

from dataclasses import dataclass

from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers.base import Reading


@dataclass(frozen=True)
class Fault:
    reason: str
    message: str


@dataclass(frozen=True)
class Plug:
    """A host's outlet, once it has passed the guards in `wiring`."""

    outlet: str
    key: str  # the same for every spelling of this device and outlet
    device: PowerDeviceSpec
    cuts: bool = True
    reports_machine: bool = False

    @property
    def why_no_suspend(self) -> str | None:
        if not self.cuts or self.reports_machine:
            return None
        fix = "use a wol, redfish or ipmi device, or set sleep to halt"
        return f"its device only switches the supply, which cannot end a suspend; {fix}"


@dataclass(frozen=True)
class Sample:
    """One read of an outlet. Its times are by the event loop's clock."""

    result: Reading | Fault
    began: float  # when the request was sent
    ended: float
    since: float  # when the result (on, off or a fault) last changed


@dataclass(frozen=True)
class Evidence:
    """What a device can tell about whether an outlet feeds a given host."""

    agrees: bool | None  # None if it cannot tell
    source: str = ""  # in CamelCase, such as ForwardingTable
    message: str = ""  # what it showed, or why it cannot tell, as a clause


def not_armed(mac: str) -> str:
    fix = "run `ethtool -s CARD wol g` there, and keep that with WakeOnLan=magic in a systemd link file"
    return f"Wake-on-LAN is off on its card {mac}; {fix}"
