"""The interface of a power driver, which reads and switches outlets. `DeviceClient` adds the retries."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import urlsplit

from kpssh.api.errors import KpsshError
from kpssh.api.power import PowerDeviceSpec
from kpssh.api.values.duration import seconds

if TYPE_CHECKING:
    from kpssh.power.outlets import Evidence
    from kpssh.ssh.model import Facts


class DeviceError(KpsshError):
    """Its message goes into a status, so it holds no credential and nothing that the device sent."""

    @property
    def reason(self) -> str:
        return type(self).__name__


class DeviceUnreachable(DeviceError):
    """No answer, or a request to come back later. It is tried again."""


class NotDelivered(DeviceUnreachable):
    """The device certainly did not act on the request, so a command is sent again without a read-back."""

    @property
    def reason(self) -> str:
        return DeviceUnreachable.__name__


class AccessDenied(DeviceError):
    """The device refused the credentials."""


class LoginRefused(AccessDenied):
    """The login itself was refused. Devices ban those who repeat that, so the device is left alone."""

    @property
    def reason(self) -> str:
        return AccessDenied.__name__


class Misconfigured(DeviceError):
    """The PowerDevice or its Secret cannot be used as it is."""


class GarbledReply(DeviceError):
    """The answer is not what this kind of device gives."""


class OutletError(DeviceError):
    """The fault is one outlet's. The device itself works."""


class UnknownOutlet(OutletError):
    """The device has no such outlet."""


class UnknownState(OutletError):
    """The outlet is reported as neither on nor off."""


class OutletMisconfigured(OutletError):
    """The device's options do not suit this outlet."""


class SwitchIgnored(OutletError):
    """The device took the command, and the outlet stayed as it was."""


@dataclass(frozen=True)
class Outlet:
    id: str  # as `Driver.outlet` spells it
    host: str


@dataclass(frozen=True)
class Reading:
    on: bool | None  # None only from a driver that does not cut
    watts: float | None = None
    trouble: str = ""  # why a live outlet may be delivering nothing


class Driver(ABC):
    cuts: ClassVar[bool] = True
    """False if it can only wake: it cannot be read, and halting is its off."""
    reports_machine: ClassVar[bool] = False
    """True if a reading is of the machine and not of its supply, as a BMC's is. A halt then turns it off."""
    least_timeout: ClassVar[float] = 1.0
    least_settle_timeout: ClassVar[float] = 0.0
    """In seconds, for a kind of device that is slower than the defaults allow for."""
    batch: ClassVar[int] = 1
    """The most outlets that `read_many` is given at once."""
    give_way: Callable[[], Awaitable[None]]
    """Await this between the requests of `identify`, to let other callers in and restart the timeout."""

    def __init__(self, spec: PowerDeviceSpec, secret: Mapping[str, str]) -> None:
        self.spec = spec
        self.secret = secret
        self.timeout = max(self.least_timeout, seconds(spec.timeout))

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        """The canonical name of an outlet, so that two hosts cannot share it under different spellings."""
        return text

    @classmethod
    def endpoint(cls, spec: PowerDeviceSpec) -> str:
        """The canonical address of the device, so that two spellings of it count as one device."""
        return spec.address

    @classmethod
    def target(cls, spec: PowerDeviceSpec, outlet: str) -> str:
        """What a command for this outlet acts on, where that depends on the device's settings too."""
        return outlet

    @abstractmethod
    async def read(self, outlet: Outlet) -> Reading:
        """Raises a DeviceError rather than guess."""

    @abstractmethod
    async def switch(self, outlet: Outlet, on: bool) -> None:
        """Sets the outlet's state. It must be safe to repeat, so it must not toggle."""

    async def read_many(self, outlets: Sequence[Outlet]) -> Mapping[str, Reading | OutletError]:
        """The readings by outlet id. If it raises, each outlet is read by itself."""
        return {outlet.id: await self.read(outlet) for outlet in outlets}

    async def identify(self, outlet: Outlet, facts: "Facts") -> "Evidence | None":
        """Whether this outlet feeds the running host with these facts. None means that it cannot tell."""
        return None

    async def locate(self, facts: "Facts") -> "str | Evidence | None":
        """The outlet for which `identify` agrees, or else why there is none."""
        return None

    async def outlets(self) -> Mapping[str, str]:
        """The label of each outlet that the device lists, by outlet id."""
        return {}

    async def open(self) -> None:  # noqa: B027
        """Does slow set-up, once. It has its own timeout of 30 seconds."""

    async def close(self) -> None:  # noqa: B027
        """Frees what the driver holds."""

    def credential(self, key: str) -> str:
        if not self.secret.get(key):
            raise Misconfigured(f"driver {self.spec.driver} needs the key {key!r} in the Secret of secretRef")
        return self.secret[key]

    def on_mode(self, outlet_id: str, current: object, usual: str, others: Collection[str]) -> str:
        """The PoE mode that switches a port on. A port forgets its mode while off, so an unusual one must
        be declared."""
        option = f"mode.{outlet_id}"
        mode = self.spec.options.get(option, usual)
        if mode not in (usual, *others):
            raise OutletMisconfigured(f"the option {option} must be one of {usual}, {', '.join(others)}")
        if current not in ("off", usual, *others):
            raise UnknownState(f"port {outlet_id} has no PoE mode that kpssh knows")
        if current not in ("off", mode):
            fix = f"set the device's option {option}={current}"
            raise OutletMisconfigured(
                f"port {outlet_id} is in mode {current}, and would return as {mode}; {fix}"
            )
        return mode

    async def count_outlets(self, first: int) -> dict[str, str]:
        """Finds the outlets of a device that has no list of them, by reading one number after another."""
        found = {}
        with suppress(UnknownOutlet):
            for number in map(str, range(first, first + 32)):
                await self.read(Outlet(number, ""))
                found[number] = ""
                await self.give_way()
        return found


class Batched(Driver):
    """A driver that reads many outlets as cheaply as one."""

    batch = 64

    @abstractmethod
    async def read_many(self, outlets: Sequence[Outlet]) -> Mapping[str, Reading | OutletError]: ...

    async def read(self, outlet: Outlet) -> Reading:
        answer = (await self.read_many([outlet]))[outlet.id]
        if isinstance(answer, OutletError):
            raise answer
        return answer


def each_reading(
    outlets: Sequence[Outlet], read: Callable[[str], Reading]
) -> dict[str, Reading | OutletError]:
    """Keeps one outlet's fault from the others."""
    found: dict[str, Reading | OutletError] = {}
    for outlet in outlets:
        try:
            found[outlet.id] = read(outlet.id)
        except OutletError as error:
            found[outlet.id] = error
    return found


def numbered(text: str, first: int) -> str:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < first:
        raise UnknownOutlet(f"outlet {text!r} is not a number from {first} up")
    return str(int(text))


def socket_address(address: str, default_port: int) -> str:
    host, port = host_and_port(address, default_port)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_and_port(address: str, default_port: int) -> tuple[str, int]:
    if re.fullmatch(r"[0-9A-Fa-f.]*(:[0-9A-Fa-f.]*){2,}", address):
        address = f"[{address}]"
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.netloc == address and "@" not in address:
            parts.hostname.encode("idna")
            return parts.hostname, parts.port or default_port
    except ValueError:
        pass
    raise Misconfigured("address must be a host, or host:port")
