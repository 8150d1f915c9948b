"""Reads values from a device's JSON, which may have any shape."""

import json
from contextlib import suppress

from kpssh.api.base import Json
from kpssh.power.drivers.base import GarbledReply, UnknownState


def parsed(body: bytes) -> object:
    """None if it is not JSON."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def as_object(body: bytes) -> Json:
    if isinstance(reply := parsed(body), dict):
        return reply
    raise GarbledReply("the device's reply is not a JSON object; check address and driver")


def rows(value: object) -> list[Json]:
    if isinstance(value, list) and all(isinstance(each, dict) for each in value):
        return value
    raise GarbledReply("the device's reply is not a list of objects; check address and driver")


def dig(value: object, *path: str | int) -> object:
    """A nested value, or None if the reply has another shape."""
    for key in path:
        if isinstance(value, list) and isinstance(key, int):
            value = value[key] if key < len(value) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def truth(reply: Json, key: str) -> bool:
    if not isinstance(value := reply.get(key), bool):
        raise UnknownState(f"the device's reply has no true or false {key!r}; check the outlet and driver")
    return value


def watts(value: object) -> float | None:
    """Some devices send numbers as text."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return number if 0 <= (number := float(value)) < 1e6 else None
    return None
