"""Asks a user's own URL to switch, with requests signed as Standard Webhooks specifies."""

import base64
import hmac
import json
import time
import uuid
from typing import Any

from kpssh.power.drivers.base import Misconfigured, Outlet, Reading
from kpssh.power.drivers.replies import truth, watts
from kpssh.power.drivers.web import WebDriver

_SHORTEST_KEY = 24


def signature(secret: str, message_id: str, timestamp: int, body: bytes) -> str:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise Misconfigured("signingSecret must be base64 of 24 bytes or more: `openssl rand -base64 32`")
    signed = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(signed).decode()}"


class Webhook(WebDriver):
    async def read(self, outlet: Outlet) -> Reading:
        reply = await self.fetch("POST", "", **self._message(outlet, "status"))
        return Reading(truth(reply, "powered"), watts(reply.get("watts")))

    async def switch(self, outlet: Outlet, on: bool) -> None:
        await self.request("POST", "", **self._message(outlet, "on" if on else "off"))

    def _message(self, outlet: Outlet, action: str) -> dict[str, Any]:
        body = json.dumps({"host": outlet.host, "outlet": outlet.id, "action": action}).encode()
        message_id, timestamp = f"msg_{uuid.uuid4().hex}", int(time.time())
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": signature(self.credential("signingSecret"), message_id, timestamp, body),
        }
        return {"data": body, "headers": headers}
