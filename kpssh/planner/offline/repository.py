"""Finds the manifests in a Git repository, among its charts, patches and applications' own files."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kpssh.api.manifests.reading import (
    BadFile,
    Document,
    files_in,
    is_folder,
    read_bytes,
    read_documents,
    read_values,
)

Note = Callable[[str], None]
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")


def read_repository(paths: Iterable[str], note: Note) -> Iterator[Document]:
    """A file that is named must be a manifest. In a directory, other files are skipped with a note."""
    for given in paths:
        if is_folder(given):
            yield from _read_folder(files_in(Path(given)), note)
        else:
            yield from read_documents([given])


def _read_folder(files: list[Path], note: Note) -> Iterator[Document]:
    charts = {each.parent for each in files if each.name == "Chart.yaml"}
    for chart in sorted(charts):
        note(f"{chart}: skipped, since it is a Helm chart; add `-f -`, and pipe `helm template` in")
    files = [each for each in files if charts.isdisjoint(each.parents)]
    kustomizations = [each for each in files if each.name in _KUSTOMIZATIONS]
    if kustomizations:
        note(
            f"{kustomizations[0]}: Kustomize is not run; for its changes, pipe `kubectl kustomize` to `-f -`"
        )
    skipped = {patch for each in kustomizations for patch in (each.resolve(), *_patches(each))}
    for path in (each for each in files if each.resolve() not in skipped):
        try:
            yield from read_documents([str(path)])
        except BadFile:
            if not (what := _what_else(path)):
                raise
            note(f"{path}: skipped, since it is {what}")


def _patches(kustomization: Path) -> Iterator[Path]:
    """A patch looks like a manifest, and would replace the object that it only amends."""
    for body in read_values(kustomization):
        for key in ("patches", "patchesStrategicMerge") if isinstance(body, dict) else ():
            for each in listed if isinstance(listed := body.get(key), list) else ():
                name = each.get("path") if isinstance(each, dict) else each
                if isinstance(name, str) and name.isprintable():
                    yield (kustomization.parent / name).resolve()


def _what_else(path: Path) -> str | None:
    """What a file that cannot be read is. None if it is a manifest with a mistake in it."""
    start = read_bytes(path).replace(b"\0", b"")
    if not re.search(rb"""\bapiVersion["']?\s*:""", start):
        return "no Kubernetes manifest"
    return "a template" if re.search(rb"(?m)^ *\{[{%]|: \{\{", start) else None
