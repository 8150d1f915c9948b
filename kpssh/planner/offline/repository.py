"""Finds the manifests in a Git repository, among its charts, patches and applications' own files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kpssh.api.manifests.reading import (
    TEMPLATE_ADVICE,
    BadFile,
    Document,
    files_in,
    is_folder,
    read_bytes,
    read_documents,
    read_values,
)

Say = Callable[[str], None]
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")
_PATCH_LISTS = ("patches", "patchesStrategicMerge", "patchesJson6902")


def read_repository(paths: Iterable[str], note: Say) -> Iterator[Document]:
    """A file that is named must be a manifest. In a directory, other files are skipped with a note."""
    for given in paths:
        if is_folder(given):
            yield from _read_folder(files_in(Path(given)), note)
        else:
            yield from read_documents([given])


def _read_folder(files: list[Path], note: Say) -> Iterator[Document]:
    charts = {each.parent for each in files if each.name == "Chart.yaml"}
    for chart in sorted(charts):
        note(f"{chart}: skipped, since it is a Helm chart; add `-f -`, and pipe `helm template` in")
    files = [each for each in files if charts.isdisjoint(each.parents)]
    kustomizations = [each for each in files if each.name in _KUSTOMIZATIONS]
    if kustomizations:
        note(
            f"{kustomizations[0]}: Kustomize is not run; for its changes, pipe `kubectl kustomize` to `-f -`"
        )
    skipped = {patch for each in kustomizations for patch in (os.path.realpath(each), *_patches(each))}
    for path in (each for each in files if os.path.realpath(each) not in skipped):
        try:
            yield from read_documents([str(path)])
        except BadFile as error:
            if not (what := _what_else(path, error)):
                raise
            note(f"{path}: skipped, since it is {what}")


def _patches(kustomization: Path) -> Iterator[str]:
    """A patch looks like a manifest, and would replace the object that it only amends."""
    try:
        bodies = read_values(kustomization)
    except BadFile:
        return
    for body in bodies:
        for key in _PATCH_LISTS if isinstance(body, dict) else ():
            for each in listed if isinstance(listed := body.get(key), list) else ():
                name = each.get("path") if isinstance(each, dict) else each
                if isinstance(name, str) and name.isprintable():
                    yield os.path.realpath(kustomization.parent / name)


def _what_else(path: Path, error: BadFile) -> str | None:
    """What a file that cannot be read is. None if it is a manifest with a mistake in it."""
    start = read_bytes(path).replace(b"\0", b"")
    if not re.search(rb"""\bapiVersion["']?\s*:""", start):
        return "no Kubernetes manifest"
    return "a template" if str(error).endswith(TEMPLATE_ADVICE) else None
