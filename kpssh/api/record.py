"""HostRecord: a part of the fleet's history. It has no owner, so it outlives its host."""

import base64
import zlib
from typing import Annotated, Literal, TypeVar

from pydantic import Field, TypeAdapter

from kpssh.api import names
from kpssh.api.base import Json, Model, Name, Resource
from kpssh.api.errors import KpsshError

T = TypeVar("T")
Part = Literal["states", "totals", "notified"]

MOST_PACKED = 96 * 1024
_MOST_UNPACKED = 8 * 2**20


class Damaged(KpsshError):
    """A record's content cannot be read."""


class RecordSpec(Model):
    host: Name
    """The SSHHost, which may have been removed since."""
    content: Annotated[str, Field(max_length=MOST_PACKED)]
    """JSON, compressed with zlib, in base64. `kpssh history` and `kpssh savings` read it."""


class HostRecord(Resource):
    """One host's states or daily totals, or the faults that have been notified. The provider writes it."""

    API_VERSION = names.API_VERSION
    KIND = "HostRecord"
    PLURAL = "hostrecords"
    NAMESPACED = True

    spec: RecordSpec


def record_name(host: str, part: Part) -> str:
    return f"{host}.{part}"


def pack(value: T, shape: TypeAdapter[T]) -> str:
    return base64.b64encode(zlib.compress(shape.dump_json(value))).decode()


def unpack(raw: Json, shape: TypeAdapter[T]) -> T:
    """`raw` is the object as the API server sends it."""
    try:
        packed = base64.b64decode(RecordSpec.model_validate(raw.get("spec")).content)
        return shape.validate_json(zlib.decompressobj().decompress(packed, _MOST_UNPACKED))
    except (ValueError, zlib.error):
        raise Damaged(f"HostRecord {raw['metadata']['name']} is damaged") from None
