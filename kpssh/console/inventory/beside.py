"""The `group_vars` and `host_vars` folders beside an Ansible inventory."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from kpssh.api.manifests.reading import BadFile, read_bytes
from kpssh.console.inventory import tree
from kpssh.console.inventory.groups import Filed, Note, Variables
from kpssh.console.inventory.text import MOST_BYTES, as_text

# Ansible takes the first that exists.
_SUFFIXES = ("", ".yml", ".yaml", ".json")


def _listed(folder: Path) -> list[str]:
    try:
        return sorted(each.name for each in folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise BadFile(f"{folder}: {error.strerror}") from None


def _files(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The variable files under a path; later ones override earlier. `above` guards against symlink loops."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in above:
        for name in _listed(path):
            inner = path / name
            is_hidden_or_backup = name[0] == "." or name[-1] == "~"
            if not is_hidden_or_backup and inner.suffix in (("",) if inner.is_dir() else _SUFFIXES):
                yield from _files(inner, above | {path.resolve()})


def _read(path: Path, note: Note) -> Variables:
    try:
        text = as_text(read_bytes(path, MOST_BYTES))
        if text.startswith("$ANSIBLE_VAULT"):
            note(f"{path} is left out: it is encrypted")
            return {}
        return tree.read_variables(text)
    except ValueError as error:
        raise BadFile(f"{path}: {error}") from None


def filed_in(folder: Path, note: Note) -> Filed:
    # Names are looked up and never made into paths, so that a group called `..` finds nothing.
    listed = cache(lambda kind: set(_listed(folder / kind)))

    @cache
    def filed(kind: str, name: str) -> Variables:
        first = next((name + suffix for suffix in _SUFFIXES if name + suffix in listed(kind)), None)
        found: Variables = {}
        for path in _files(folder / kind / first) if first else ():
            found |= _read(path, note)
        return found

    return filed
