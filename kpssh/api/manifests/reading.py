"""Reads manifests from files as people save them, and refuses quickly what is too large."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kpssh.api.base import Json
from kpssh.api.errors import KpsshError

MOST_BYTES = 64 * 2**20
MOST_DEPTH = 64
MOST_ITEMS = 500_000
"""Items in all the lists of one YAML file, or in one list of a JSON file."""
MOST_ALIASED = 1_000_000
"""Values that YAML aliases may add to one file."""
SUFFIXES = (".yaml", ".yml", ".json")

TEMPLATE_ADVICE = "render the template first"
_SLIPS = {
    "```": "remove the Markdown fence",
    "{{": TEMPLATE_ADVICE,
    "{%": TEMPLATE_ADVICE,
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break spaces with plain ones",
}
_TOO_DEEP = f"values are nested more than {MOST_DEPTH} deep"
_TOO_LONG = f"its lists have more than {MOST_ITEMS:,} items; split it"
_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class BadFile(KpsshError):
    """Names the file, and where it can, the line or the object and field."""


class Document(NamedTuple):
    source: str
    body: Json
    """Has a `kind`, and no nulls."""


class _Loader(_Base):  # type: ignore[misc]
    """Reads a date or a lone `=` as a string, as kubectl does."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)


def decode(data: bytes, errors: str = "strict") -> str:
    try:
        text = data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {error.encoding.upper()} text; save the file as UTF-8"
        ) from None
    # Files joined with `cat` each keep their byte order mark.
    return re.sub("(?m)^\ufeff+", "", text)


@dataclass
class _Open:
    """A mapping or sequence whose end the parser has not reached yet."""

    anchor: str | None
    size_before: int
    keys: set[str] | None
    children: int = 0


def _vet(text: str) -> None:
    """Rejects duplicate keys, deep nesting and alias bombs from parser events, before building values."""
    stack: list[_Open] = []
    sizes: dict[str | None, int] = {}
    size = aliased = items = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            sizes[closed.anchor] = size - closed.size_before
        if not isinstance(event, yaml.NodeEvent):
            continue
        where = f"line {event.start_mark.line + 1 if event.start_mark else 1}"
        if stack:
            parent = stack[-1]
            parent.children += 1
            items += parent.keys is None
            if items > MOST_ITEMS:
                raise ValueError(f"{where}: {_TOO_LONG}")
            if parent.keys is not None and parent.children % 2 and isinstance(event, yaml.ScalarEvent):
                if event.value in parent.keys and event.value != "<<":
                    advice = "put `---` between objects" if len(stack) == 1 else "keep one"
                    raise ValueError(f"{where}: the key {event.value!r} appears twice; {advice}")
                parent.keys.add(event.value)
        size += 1
        if isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
            aliased += sizes.get(event.anchor, 0)
            if aliased > MOST_ALIASED or any(each.anchor == event.anchor for each in stack):
                raise ValueError(f"{where}: aliases expand to more than {MOST_ALIASED:,} values")
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append(
                _Open(event.anchor, size, set() if isinstance(event, yaml.MappingStartEvent) else None)
            )
            if len(stack) > MOST_DEPTH:
                raise ValueError(f"{where}: {_TOO_DEEP}")


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} appears twice in one object; keep one")
            seen.add(key)
    return found


def _json_values(text: str) -> list[Any] | None:
    """Parses consecutive JSON values, as `jq` prints them. Returns None if the text is not JSON."""
    decoder, space = json.JSONDecoder(object_pairs_hook=_unique), re.compile(r"\s*")
    values, position = [], 0
    while (blank := space.match(text, position)) and blank.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, blank.end())
        except json.JSONDecodeError:
            return None
        values.append(value)
    return values


def _values(text: str) -> list[Any]:
    values = _json_values(text)
    return _read_yaml(text, yaml.load_all) if values is None else values


def yaml_nodes(text: str) -> list[yaml.Node]:
    """One YAML node per document. Nodes keep line numbers, and scalars as written: `1.10` is not `1.1`."""
    return _read_yaml(text, yaml.compose_all)


def _read_yaml(text: str, read: Callable[[str, Any], Iterable[Any]]) -> list[Any]:
    try:
        _vet(text)
        return list(read(text, _Loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        # A key that is not followed by a real space is noticed only on the next line.
        lines = "".join(text.splitlines()[max(0, mark.line - 1) : mark.line + 1]) if mark else ""
        advice = next((f"; {fix}" for sign, fix in _SLIPS.items() if sign in lines), "")
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise ValueError(f"{where}{error.problem} {error.context or ''}".rstrip() + advice) from None
    except yaml.YAMLError as error:
        raise ValueError(f"it is not YAML or JSON text: {str(error).splitlines()[0]}") from None


def _cleaned(value: Any, depth: int = 0, text_map: bool = False) -> Any:
    """Treats nulls as the API server does: a null field is absent, and a null label is empty."""
    if depth > MOST_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, list) and len(value) > MOST_ITEMS:
        raise ValueError(_TOO_LONG)
    if isinstance(value, list):
        return [_cleaned(each, depth + 1) for each in value]
    if not isinstance(value, dict):
        return "" if value is None and text_map else value
    return {
        str(key): _cleaned(each, depth + 1, key in ("labels", "annotations") or (text_map and each is None))
        for key, each in value.items()
        if each is not None or text_map
    }


def _objects(value: Any, where: str, inherited: Json) -> Iterator[Json]:
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _objects(item, f"{where}, item {number}", inherited)
    elif value not in (None, {}):
        body = inherited | value if isinstance(value, dict) else {}
        kind = body.get("kind")
        if not isinstance(kind, str) or not kind:
            raise ValueError(f"{where} is not a Kubernetes object: it has no `kind`")
        if kind.endswith("List") and isinstance(body.get("items"), list):
            # The API server leaves the kind out of the items of a typed list.
            typed = {"kind": kind.removesuffix("List"), "apiVersion": body.get("apiVersion", "")}
            yield from _objects(body["items"], where, typed)
        else:
            yield body


@contextmanager
def _naming(source: str, data: bytes) -> Iterator[str]:
    """Yields the text, and turns the errors of reading it into one that names the file."""
    if len(data) > MOST_BYTES:
        raise BadFile(f"{source}: it is larger than {MOST_BYTES // 2**20} MiB; split it")
    try:
        yield decode(data)
    except RecursionError:
        raise BadFile(f"{source}: {_TOO_DEEP}") from None
    except ValueError as error:
        raise BadFile(f"{source}: {error}") from None


def parse_documents(data: bytes, source: str) -> list[Document]:
    with _naming(source, data) as text:
        return [
            Document(source, body)
            for number, value in enumerate(_values(text), 1)
            for body in _objects(_cleaned(value), f"document {number}", {})
        ]


def read_bytes(path: Path, most: int = MOST_BYTES) -> bytes:
    """At most one byte more than `most`, so that the caller can tell a file that is too large."""
    try:
        with path.open("rb") as file:
            return file.read(most + 1)
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}") from None


def read_values(path: Path) -> list[Any]:
    """The documents of a YAML or JSON file that need not be a manifest."""
    with _naming(str(path), read_bytes(path)) as text:
        return _values(text)


def is_folder(path: str) -> bool:
    return path != "-" and os.path.isdir(path)  # noqa: PTH112 (`Path.is_dir` raises for a name that is too long)


def files_in(folder: Path) -> list[Path]:
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in files if name.lower().endswith(SUFFIXES) and name[0] != "."]
    if not found:
        raise BadFile(f"{folder}: it holds no file that ends in {', '.join(SUFFIXES)}")
    return sorted(found)


def read_documents(paths: Iterable[str]) -> Iterator[Document]:
    """Each path is a file, a directory to search, or `-` for standard input."""
    for given in paths:
        if given == "-":
            yield from parse_documents(sys.stdin.buffer.read(MOST_BYTES + 1), "standard input")
            continue
        for path in files_in(Path(given)) if is_folder(given) else [Path(given)]:
            yield from parse_documents(read_bytes(path), str(path))
