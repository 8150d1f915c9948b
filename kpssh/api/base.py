"""What every model shares.

Models are slim: they hold only the fields that kpssh reads, so one is never written back whole.
They are frozen, so a cache can hand them to the planner's thread without copying.
"""

import hashlib
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

Json = dict[str, Any]

_ACRONYMS = {"id": "ID", "uid": "UID", "ip": "IP", "cpu": "CPU", "url": "URL", "oid": "OID"}
_DNS = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_SEGMENT = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY_PATTERN = f"^({_DNS}/)?{_SEGMENT}$"

Name = Annotated[str, Field(pattern=f"^{_DNS}$", max_length=253)]
LabelKey = Annotated[str, Field(pattern=LABEL_KEY_PATTERN, max_length=316)]
LabelValue = Annotated[str, Field(pattern=f"^({_SEGMENT})?$", max_length=63)]


def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(_ACRONYMS.get(word, word.capitalize()) for word in rest)


def rules(*pairs: tuple[str, str]) -> Json:
    """Schema extras for CEL rules, each given as (rule, message)."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in pairs]}


def keys_match(pattern: str, message: str) -> Json:
    """Schema extras that constrain the keys of a map, which OpenAPI cannot."""
    return rules((f"self.all(key, key.matches(r'{pattern}'))", message))


def digest(value: object) -> str:
    """A short, stable hash of JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def describe(error: ValidationError) -> str:
    """Names each bad field and its fault on one line."""
    faults = (
        f"{'.'.join(map(str, fault['loc'])) or 'object'}: {fault['msg'].removeprefix('Value error, ')}"
        for fault in error.errors(include_input=False)
    )
    return "; ".join(faults)


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=camel, populate_by_name=True, frozen=True, defer_build=True, hide_input_in_errors=True
    )

    def but(self, **changes: Any) -> Self:
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(unknown)}")
        return self.model_copy(update=changes)

    def dump(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class NameRef(Model):
    name: Name


class OwnerReference(Model):
    api_version: str = ""
    kind: str
    name: str
    uid: str = ""
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class Metadata(Model):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()


class Resource(Model):
    """An object of the API server."""

    API_VERSION: ClassVar[str]
    KIND: ClassVar[str]
    PLURAL: ClassVar[str]
    NAMESPACED: ClassVar[bool] = False

    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone for a cluster-scoped kind."""
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @classmethod
    def salvaged(cls, raw: Json, fault: str) -> Self | None:
        """A stand-in for a `raw` that fails validation. A kind that cannot drop bad fields overrides it."""
        return None

    def as_owner(self) -> OwnerReference:
        return OwnerReference(
            api_version=self.API_VERSION,
            kind=self.KIND,
            name=self.name,
            uid=self.uid,
            block_owner_deletion=True,
        )


class SelectorRequirement(Model):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("Exists", "DoesNotExist"):
            return (self.key in labels) == (self.operator == "Exists")
        return (labels.get(self.key) in self.values) == (self.operator == "In")


class LabelSelector(Model):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: tuple[SelectorRequirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            expression.matches(labels) for expression in self.match_expressions
        )

    @property
    def fault(self) -> str | None:
        """Why Kubernetes would reject this selector, or None if it is valid."""
        for expression in self.match_expressions:
            if (expression.operator in ("In", "NotIn")) != bool(expression.values):
                need = "takes no values" if expression.values else "needs values"
                return f"operator {expression.operator} on {expression.key!r} {need}"
        return None


class Taint(Model):
    key: LabelKey
    value: str = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    time_added: datetime | None = None

    def same(self, other: "Taint") -> bool:
        """A Node holds one taint for each key and effect."""
        return (self.key, self.effect) == (other.key, other.effect)

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"
