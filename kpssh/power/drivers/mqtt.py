"""Plugs behind an MQTT broker. The topics and payloads default to Zigbee2MQTT's."""

import asyncio
import json
import re
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import aiomqtt

from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers.base import (
    Batched,
    DeviceUnreachable,
    LoginRefused,
    Misconfigured,
    NotDelivered,
    Outlet,
    OutletError,
    Reading,
    UnknownOutlet,
    UnknownState,
    host_and_port,
    socket_address,
)
from kpssh.power.drivers.replies import dig, parsed, rows, watts
from kpssh.power.drivers.tls import tls_context

_SUFFIXES = {"stateTopic": "", "commandTopic": "/set", "queryTopic": "/get"}
_BAD_LOGIN = (4, 5, 134, 135)
_STATES = {"ON": True, "OFF": False}


def _base(spec: PowerDeviceSpec) -> str:
    return spec.options.get("baseTopic", "zigbee2mqtt")


def _topic(spec: PowerDeviceSpec, option: str, outlet: str) -> str:
    pattern = spec.options.get(option, f"{_base(spec)}/{{outlet}}{_SUFFIXES[option]}")
    if "{outlet}" not in pattern or re.search(r"[+#\0]", pattern):
        raise Misconfigured(f"the {option} must contain {{outlet}}, and neither + nor #")
    return pattern.replace("{outlet}", outlet.partition("#")[0])


def _field(name: str, outlet: str) -> str:
    """Socket l2 of a strip is written `strip#l2`, and its state is `state_l2`."""
    return "_".join([name, *outlet.split("#")[1:]])


def _place(spec: PowerDeviceSpec) -> tuple[str, int]:
    """The address with no scheme, and its usual port."""
    scheme, _, place = spec.address.rpartition("://")
    if scheme not in ("", "mqtt", "mqtts"):
        raise Misconfigured("address must be a host or host:port, with mqtts:// in front for TLS")
    return place, 8883 if scheme == "mqtts" else 1883


class Mqtt(Batched):
    batch, least_timeout = 8, 8.0
    answer_timeout = 4.0  # a plug that is silent for this long has a fault of its own

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        is_request = re.search(r"^bridge(/|$)|/(set|get)(/|#|$)", text)
        if is_request or not re.fullmatch(r"[^+#/\0]+(/[^+#/\0]+)*(#\w+)?", text):
            raise UnknownOutlet(f"outlet {text!r} is not the name of a plug, such as rack-1 or strip#l2")
        return text

    @classmethod
    def endpoint(cls, spec: PowerDeviceSpec) -> str:
        if spec.options.get("payload", "json") not in ("json", "text"):
            raise Misconfigured("the option payload must be json or text")
        if spec.fingerprint:
            raise Misconfigured(
                "driver mqtt takes no fingerprint; put the broker's CA in the Secret as ca.crt"
            )
        for option in _SUFFIXES:
            _topic(spec, option, "")
        return socket_address(*_place(spec))

    @classmethod
    def target(cls, spec: PowerDeviceSpec, outlet: str) -> str:
        return f"{_topic(spec, 'commandTopic', outlet)}#{_field('state', outlet)}"

    async def open(self) -> None:
        is_secure = self.spec.address.startswith("mqtts:")
        self._tls = (tls_context(self.secret) or ssl.create_default_context()) if is_secure else None

    async def read_many(self, outlets: Sequence[Outlet]) -> dict[str, Reading | OutletError]:
        """Asks each plug, and takes only a later message. What the broker has retained may be old."""
        topics = {each.id: _topic(self.spec, "stateTopic", each.id) for each in outlets}
        found: dict[str, Reading] = {}
        async with self._connected() as client:
            await client.subscribe([(topic, 0) for topic in set(topics.values())])
            for name in topics:
                await client.publish(_topic(self.spec, "queryTopic", name), self._payload(name, ""))
            with suppress(TimeoutError):
                async with asyncio.timeout(self.answer_timeout):
                    async for message in client.messages:
                        for name in (name for name, topic in topics.items() if topic == message.topic.value):
                            if not message.retain and (reading := self._reading(name, message.payload)):
                                found[name] = reading
                        if len(found) == len(topics):
                            break
        return {
            name: found.get(name)
            or UnknownState(f"no state of {name} came on {topic}; check the plug and its name")
            for name, topic in topics.items()
        }

    async def switch(self, outlet: Outlet, on: bool) -> None:
        topic, payload = (
            _topic(self.spec, "commandTopic", outlet.id),
            self._payload(outlet.id, "ON" if on else "OFF"),
        )
        async with self._connected() as client:
            # At QoS 0, the broker keeps no command for a bridge that returns hours later.
            await client.publish(topic, payload, qos=0)

    async def outlets(self) -> dict[str, str]:
        devices: object = []
        async with self._connected() as client:
            await client.subscribe(f"{_base(self.spec)}/bridge/devices")
            with suppress(TimeoutError):
                async with asyncio.timeout(self.answer_timeout):
                    devices = parsed((await anext(client.messages)).payload)
        return {
            "#".join(str(part) for part in (device.get("friendly_name"), each.get("endpoint")) if part): str(
                device.get("description") or dig(device, "definition", "model") or ""
            )
            for device in rows(devices)
            for each in rows(dig(device, "definition", "exposes") or [])
            if each.get("type") == "switch"
        }

    def _payload(self, outlet: str, word: str) -> str:
        is_text = self.spec.options.get("payload") == "text"
        return word if is_text else json.dumps({_field("state", outlet): word})

    def _reading(self, outlet: str, payload: bytes) -> Reading | None:
        if self.spec.options.get("payload") == "text":
            word, draw = payload.decode(errors="replace"), None
        else:
            state = parsed(payload)
            word, draw = str(dig(state, _field("state", outlet))), watts(dig(state, _field("power", outlet)))
        return Reading(_STATES[word], draw) if word in _STATES else None

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[aiomqtt.Client]:
        host, port = host_and_port(*_place(self.spec))
        user, password = self.secret.get("username"), self.secret.get("password")
        is_connected = False
        try:
            async with aiomqtt.Client(
                host, port, username=user, password=password, tls_context=self._tls
            ) as client:
                is_connected = True
                yield client
        except aiomqtt.MqttError as error:
            if is_connected:
                raise DeviceUnreachable(f"the broker at {host} dropped the connection") from None
            if getattr(error, "rc", None) in _BAD_LOGIN:
                raise LoginRefused(
                    "the broker refused the login; check username and password in the Secret"
                ) from None
            fix = "check its address, and ca.crt in the Secret" if self._tls else "check its address"
            raise NotDelivered(f"cannot connect to the broker at {host}; {fix}") from None
