"""docs/reference/api.md, from the schemas of the CRDs."""

import json
from collections.abc import Iterator

from kpssh.api.base import Json
from kpssh.api.manifests.crds import BUFFER, KARPENTER, OURS, CrdSpec, schema

INTRO = """\
# API reference

Generated from the models by `make generate`. The API server refuses a bad value when it is written,
by schema and CEL; there is no admission webhook. Durations look like `30s`, `10m` or `1h30m`.
[Concepts](../design/concepts.md) explains how the kinds fit together. See also [labels](labels.md).
"""


def reference() -> str:
    return "\n".join([INTRO, *map(_section, (*OURS, *KARPENTER, BUFFER))])


def _section(kind: CrdSpec) -> str:
    model, whole = kind.model, schema(kind.model)
    facts = [f"`{model.API_VERSION}`", "namespaced" if model.NAMESPACED else "cluster-scoped"]
    facts += [f"short name `{name}`" for name in kind.short_names]
    lines = [f"## {model.KIND}\n", f"{whole['description']} {', '.join(facts)}.\n"]
    for part in ("spec", "status"):
        if part in whole["properties"]:
            lines += [f"| `{part}` | Type | Default | Meaning |", "|---|---|---|---|"]
            lines += [*_rows(whole["properties"][part], ""), ""]
    return "\n".join(lines)


def _rows(parent: Json, prefix: str) -> Iterator[str]:
    for name, field in parent["properties"].items():
        inner = field.get("items", field)
        if name in parent.get("required", ()):
            default = "required"
        elif "default" in field and "properties" not in field:
            default = "`" + json.dumps(field["default"]).strip('"') + "`"
        else:
            default = ""
        meaning = " ".join(field.get("description", "").split()).replace("|", r"\|")
        yield f"| `{prefix}{name}` | {_type(field)} | {default} | {meaning} |"
        if "properties" in inner and _type(inner) == "object" and name != "conditions":
            yield from _rows(inner, f"{prefix}{name}{'[]' if 'items' in field else ''}.")


def _type(field: Json) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if "additionalProperties" in field:
        return f"map of {_type(field['additionalProperties'])}"
    if "matchLabels" in field.get("properties", ()):
        return "label selector"
    if field.get("x-kubernetes-int-or-string"):
        return "quantity" if "minimum" in field else "integer or string"
    if "(s|m|h)" in field.get("pattern", ""):
        return "duration"
    return "time" if field.get("format") == "date-time" else str(field["type"])
