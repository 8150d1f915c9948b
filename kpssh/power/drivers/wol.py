"""Wake-on-LAN. The outlet is a MAC address. Nothing answers, and there is no command for off."""

import asyncio
import socket

from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers.address import mac_bytes
from kpssh.power.drivers.base import (
    Driver,
    Misconfigured,
    NotDelivered,
    Outlet,
    Reading,
    UnknownOutlet,
    host_and_port,
    socket_address,
)
from kpssh.power.outlets import Evidence
from kpssh.ssh.model import Facts

_COPIES = 3  # a lost packet cannot be detected, so several are sent


class WakeOnLan(Driver):
    cuts = False

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        if not (mac := mac_bytes(text)):
            raise UnknownOutlet(f"outlet {text!r} is not a MAC address; quote it, like '02:00:5e:10:00:01'")
        return mac.hex(":")

    @classmethod
    def endpoint(cls, spec: PowerDeviceSpec) -> str:
        return socket_address(spec.address, 9)

    async def open(self) -> None:
        password = self.secret.get("password")
        if (secure_on := mac_bytes(password) if password else b"") is None:
            raise Misconfigured("the Secret's password must be six bytes, written like a MAC address")
        self._secure_on = secure_on

    async def read(self, outlet: Outlet) -> Reading:
        return Reading(None)

    async def identify(self, outlet: Outlet, facts: Facts) -> Evidence:
        if outlet.id in (facts.link_mac, facts.identity and facts.identity.mac):
            return Evidence(True, "MacAddress", f"{outlet.id} is the host's own MAC address")
        # The host may well wake on another of its interfaces.
        return Evidence(None, message=f"{outlet.id} is not the MAC address that kpssh reaches the host on")

    async def locate(self, facts: Facts) -> str | Evidence:
        # A card that is asleep listens for its permanent address.
        mac = (facts.identity and facts.identity.mac) or facts.link_mac
        return mac or Evidence(None, message="the host does not report its MAC address")

    async def switch(self, outlet: Outlet, on: bool) -> None:
        if not on:
            return
        packet = b"\xff" * 6 + bytes.fromhex(outlet.id.replace(":", "")) * 16 + self._secure_on
        host, port = host_and_port(self.spec.address, 9)
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_DGRAM)
            with socket.socket(found[0][0], socket.SOCK_DGRAM) as sender:
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                for _ in range(_COPIES):
                    sender.sendto(packet, found[0][4])
                    await asyncio.sleep(0.1)
        except OSError as error:
            raise NotDelivered(f"cannot send to {host} ({error.strerror}); check address") from None
