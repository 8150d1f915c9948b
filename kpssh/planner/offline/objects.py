"""Parses documents into models, with errors that name the file, the object and the field."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from kpssh.api import names
from kpssh.api.base import Resource, describe
from kpssh.api.buffer import CapacityBuffer
from kpssh.api.host import SSHHost
from kpssh.api.manifests.reading import BadFile, Document
from kpssh.api.record import HostRecord
from kpssh.api.workloads import Workload
from kpssh.planner.offline.workloads import WORKLOADS, PriorityClass
from kpssh.planner.state.snapshot import FIELDS

R = TypeVar("R", bound=Resource)

_KINDS: list[type[Resource]] = [*FIELDS, PriorityClass]
_MODELS: dict[str, tuple[str, type[Resource]]] = {
    **{model.KIND: (model.API_VERSION.rpartition("/")[0], model) for model in _KINDS},
    **{kind: (group, Workload) for kind, group in WORKLOADS.items()},
}
_SPELLINGS = {kind.lower(): kind for kind in _MODELS}
_UNMODELLED = {
    "CronJob": "it counts only just before it fires, for a class with wakeAhead; plan a Job instead",
    "LimitRange": "its defaults are not applied to pods",
}


def _is_mistyped(kind: str, group: str) -> bool:
    return group in (names.GROUP, "karpenter.sh") and kind not in (HostRecord.KIND, "Provisioner", "Machine")


def _unknown_fields(raw: Any, parsed: Any, path: str) -> Iterator[str]:
    if isinstance(parsed, BaseModel) and isinstance(raw, dict):
        known = {info.alias or name: name for name, info in type(parsed).model_fields.items()}
        for key, value in raw.items():
            if key in known:
                yield from _unknown_fields(value, getattr(parsed, known[key]), f"{path}.{key}")
            else:
                yield f"{path}.{key}"
    elif isinstance(parsed, tuple) and isinstance(raw, list):
        for number, pair in enumerate(zip(raw, parsed, strict=True)):
            yield from _unknown_fields(pair[0], pair[1], f"{path}.{number}")


class Objects:
    """As with `kubectl apply`, a later object replaces an earlier one of its name."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self.notes: list[str] = []
        """Warnings about input that was read but ignored."""
        self._found: dict[type[Resource], dict[tuple[str, str], Any]] = {}
        for number, document in enumerate(documents):
            self._read(document, number)
        if not self._found:
            self.notes.append("the input holds no host, pool or workload")

    def __getitem__(self, model: type[R]) -> list[R]:
        return list(self._found.get(model, {}).values())

    def _read(self, document: Document, number: int) -> None:
        source, body = document
        kind, metadata = body["kind"], body.get("metadata")
        metadata = dict(metadata) if isinstance(metadata, dict) else {}
        if "name" not in metadata and "generateName" in metadata:
            metadata["name"] = f"{metadata['generateName']}{number}"
        where = f"{source}: {kind} {metadata.get('name', 'without a name')}"
        if kind in _UNMODELLED:
            self.notes.append(f"{where}: {_UNMODELLED[kind]}")
        if kind.lower() not in _SPELLINGS:
            group = str(body.get("apiVersion")).partition("/")[0]
            if (own := [name for name, (each, _) in _MODELS.items() if each == group]) and _is_mistyped(
                kind, group
            ):
                (nearest,) = difflib.get_close_matches(kind, own, 1, 0)
                raise BadFile(f"{where}: kind: {group} has no such kind; did you mean {nearest}?")
            return
        if kind not in _MODELS:
            raise BadFile(f"{where}: kind: write it {_SPELLINGS[kind.lower()]}")
        group, model = _MODELS[kind]
        version = str(body.get("apiVersion", f"{group}/"))
        if version.rpartition("/")[0] != group:
            self.notes.append(f"{where}: skipped, since {version} is not in the API group {group or 'of v1'}")
            return
        usual = names.DEFAULT_NAMESPACE if group == names.GROUP else "default"
        metadata["namespace"] = (metadata.get("namespace") or usual) if model.NAMESPACED else ""
        try:
            parsed = model.model_validate(body | {"metadata": metadata})
        except ValidationError as error:
            unquoted = any(each["type"] == "string_type" for each in error.errors())
            raise BadFile(f"{where}: {describe(error)}{'; put the value in quotes' * unquoted}") from None
        # Only our models and Karpenter's list every field, so only there is an unknown field a misspelling.
        if group in (names.GROUP, "karpenter.sh") or model is CapacityBuffer:
            for path in _unknown_fields(body.get("spec"), getattr(parsed, "spec", None), "spec"):
                self.notes.append(f"{where}: {path} is not a known field, and is ignored")
        found = self._found.setdefault(model, {})
        key = (kind, parsed.name if model is SSHHost else parsed.key)
        if key in found:
            self.notes.append(f"{where}: replaces an earlier {kind} of that name")
        found[key] = parsed
