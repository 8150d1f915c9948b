"""Label selectors as kubectl's `-l` takes them."""

import re

from kpssh.api.base import LabelSelector, SelectorRequirement
from kpssh.api.errors import KpsshError

_KEY, _VALUE = r"[A-Za-z0-9][\w./-]*", r"[\w.-]*"
_CLAUSE = re.compile(
    rf"!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==?|!=)\s*(?P<value>{_VALUE})|\s+(?P<word>in|notin)\s*\((?P<values>[\w\s.,-]*)\))?",
    re.ASCII,
)


def parse_selector(text: str) -> LabelSelector:
    clauses = re.split(r",(?![^(]*\))", text) if text else []
    return LabelSelector(match_expressions=tuple(_requirement(each.strip()) for each in clauses))


def _requirement(clause: str) -> SelectorRequirement:
    if (found := _CLAUSE.fullmatch(clause)) is None:
        raise KpsshError(f"{clause!r} is not a selector such as rack=2, rack!=2, `rack in (1,2)` or !gpu")
    if found["absent"]:
        return SelectorRequirement(key=found["absent"], operator="DoesNotExist")
    if (operator := found["sign"] or found["word"]) is None:
        return SelectorRequirement(key=found["key"], operator="Exists")
    values = tuple(map(str.strip, (found["value"] or found["values"] or "").split(",")))
    return SelectorRequirement(
        key=found["key"], operator="NotIn" if operator in ("!=", "notin") else "In", values=values
    )
