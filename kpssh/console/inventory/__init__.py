"""Reads lists of hosts as people keep them: Ansible inventories, spreadsheets and plain lists."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kpssh.api.manifests.reading import BadFile, read_bytes
from kpssh.console.entry import Entry
from kpssh.console.inventory import ini, table, tree
from kpssh.console.inventory.beside import filed_in
from kpssh.console.inventory.groups import Filed, Note
from kpssh.console.inventory.other_tools import other_tool
from kpssh.console.inventory.text import MOST_BYTES, as_text

_YAML = re.compile(r"""---|%YAML|- |\[\s*["{]|["']?[\w.-]+["']?\s*:(\s|$)""")


def _format(text: str, suffix: str) -> str:
    lines = (line.strip() for line in text.split("\n"))
    first = next((line for line in lines if line and line[0] not in "#;"), "")
    if suffix in (".yaml", ".yml", ".json") or first.startswith("{") or first == "[":
        return "yaml"
    if re.fullmatch(r"\[[\w.:-]+\]", first):
        return "ini"
    header = table.find_header(text) if suffix != ".ini" else None
    if header and (len(header.fields) > 1 or suffix == ".csv"):
        return "csv"
    if _YAML.match(first):
        return "yaml"
    return "csv" if suffix in (".csv", ".tsv") and re.search("[,;\t]", first) else "ini"


def parse_inventory(
    data: bytes, source: str, groups: Sequence[str], note: Note, filed: Filed = lambda *_: {}
) -> list[Entry]:
    """`groups` selects hosts of an Ansible inventory. `note` is called for whatever is left out."""
    text = ""
    try:
        text = as_text(data)
        kind = _format(text, Path(source).suffix.lower())
        # Some files of other tools would be read as /etc/hosts without an error.
        if kind == "ini" and (other := other_tool(text)):
            raise ValueError(other)
        if kind != "csv":
            inventory = tree.read(text) if kind == "yaml" else ini.read(text, note)
            entries = inventory.entries(groups, note, filed)
        elif groups:
            raise ValueError("a table has no groups; leave --group out")
        else:
            entries = table.read(text, note)
        if not entries:
            raise ValueError("it lists no host")
    except ValueError as error:
        raise BadFile(f"{source}: {other_tool(text) or error}") from None
    return [replace(each, where=f"{source}: {each.where}") for each in entries]


def read_inventory(path: str, groups: Sequence[str], note: Note) -> list[Entry]:
    if path == "-":
        return parse_inventory(sys.stdin.buffer.read(MOST_BYTES + 1), "standard input", groups, note)
    return parse_inventory(
        read_bytes(Path(path), MOST_BYTES), path, groups, note, filed_in(Path(path).parent, note)
    )
