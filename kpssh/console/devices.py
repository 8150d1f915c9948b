"""Registering a PowerDevice and the Secret with its credentials."""

import base64
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

from pydantic import ValidationError

from kpssh.api import names
from kpssh.api.base import Json, NameRef, describe
from kpssh.api.core import Secret
from kpssh.api.errors import KpsshError
from kpssh.api.power import PowerDevice
from kpssh.api.values.duration import seconds
from kpssh.console.writes import as_it_will_be, ensure, manifest, patched, stored, title
from kpssh.kube.client import Kube
from kpssh.power.device import DeviceClient, credentials
from kpssh.power.drivers import driver_for
from kpssh.power.drivers.base import Outlet
from kpssh.power.drivers.tls import fingerprint_of, is_untrusted
from kpssh.power.drivers.web import WebDriver
from kpssh.power.outlets import Fault
from kpssh.power.wiring import device_fault, plug

_NEEDED = {
    "snmp": ("community",),
    "homeassistant": ("token",),
    "webhook": ("signingSecret",),
} | dict.fromkeys(("unifi", "mikrotik", "turingpi", "redfish", "ipmi"), ("username", "password"))


def needed_credentials(device: PowerDevice) -> tuple[str, ...]:
    spec = device.spec
    v3 = spec.driver == "snmp" and spec.snmp and spec.snmp.version == "v3"
    return ("username", "authPassword") if v3 else _NEEDED.get(spec.driver, ())


def device_manifest(name: str, namespace: str, segment: str | None, spec: Json) -> Json:
    wanted = manifest(names.API_VERSION, PowerDevice.KIND, name, namespace, spec=spec)
    if segment:
        wanted["metadata"]["labels"] = {names.SEGMENT: segment}
    if "@" in spec["address"]:
        raise KpsshError("--address must hold no login; use --ask username --ask password")
    try:
        NameRef(name=name)
        driver_for(PowerDevice.model_validate(wanted).spec.driver)
    except ValidationError as error:
        raise KpsshError(describe(error)) from None
    return wanted


@dataclass
class Registration:
    kube: Kube
    wanted: Json
    device: PowerDevice
    """The device as it will be after the write."""
    credentials: dict[str, bytes]
    changed: bool = False

    @classmethod
    async def begin(cls, kube: Kube, wanted: Json) -> Self:
        await kube.list(PowerDevice, wanted["metadata"]["namespace"])  # fails clearly if the CRD is missing
        device = PowerDevice.model_validate(patched(await stored(kube, wanted), wanted))
        if fault := device_fault(device.spec):
            raise KpsshError(fault.message)
        ref = device.spec.secret_ref
        held = await kube.get(Secret, ref.name, device.namespace) if ref else None
        return cls(kube, wanted, device, {key: held.value(key) or b"" for key in held.data} if held else {})

    @property
    def _secret_name(self) -> str:
        ref = self.device.spec.secret_ref
        return ref.name if ref else f"{self.device.name}-credentials"

    def missing_credentials(self) -> list[str]:
        return [key for key in needed_credentials(self.device) if key not in self.credentials]

    def unpinned_certificate(self) -> str | None:
        """The fingerprint of a certificate that the device would not be trusted with as it is."""
        spec, driver = self.device.spec, driver_for(self.device.spec.driver)
        if not issubclass(driver, WebDriver) or ("ca.crt" in self.credentials and not spec.fingerprint):
            return None
        if (url := driver.url(spec)).scheme != "https" or not (url.host and url.port):
            return None
        place = url.host, url.port, seconds(spec.timeout)
        found = fingerprint_of(*place) if spec.fingerprint or is_untrusted(*place) else None
        pinned = (spec.fingerprint or "").replace(":", "").upper()
        return found if found and found.replace(":", "") != pinned else None

    def give(self, credentials: Mapping[str, bytes], expected: Collection[str]) -> None:
        if not all(re.fullmatch(r"[\w.-]{1,253}", key, re.ASCII) for key in credentials):
            raise KpsshError("the KEY of a credential is a word, such as community or password")
        self.credentials |= credentials
        self.changed = bool(credentials)
        if self.credentials or expected:
            self.wanted["spec"]["secretRef"] = {"name": self._secret_name}

    async def read(self, outlet: str) -> str:
        async with aclosing(DeviceClient(self.device.spec, credentials(self.credentials))) as client:
            result = await client.read(Outlet(plug(self.device.spec, outlet).outlet, "no_host"))
        if isinstance(result, Fault):
            raise KpsshError(f"{result.message}\nNothing was changed.")
        state = {True: "is on", False: "is off", None: "cannot be read with this driver"}[result.on]
        return f"outlet {outlet} {state}" + (f", and draws {result.watts:g} W" if result.watts else "")

    async def write(self, dry_run: bool, say: Callable[[str], None]) -> Json:
        """Writes the Secret and the device, and returns the device's manifest."""
        held = await stored(self.kube, self.wanted)
        await ensure(self.kube, self.wanted, self.wanted, dry_run=True)
        data = {key: base64.b64encode(value).decode() for key, value in self.credentials.items()}
        secret = manifest("v1", "Secret", self._secret_name, self.device.namespace, data=data)
        for each in (secret, self.wanted) if self.changed else (self.wanted,):
            say(f"{title(each)} {await ensure(self.kube, each, each, dry_run=dry_run)}")
        return as_it_will_be(self.wanted, held, self.wanted)
