"""Kubernetes quantities, and the whole numbers that kpssh counts in."""

import math
import re
from collections.abc import Mapping
from decimal import Context
from fractions import Fraction
from functools import lru_cache
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

# Millicores for `cpu`; bytes or pieces for everything else.
Amounts = dict[str, int]

_NUMBER = r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
_SUFFIX = r"[KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2}"
# Our schemas bound the digits. Kubernetes' own kinds do not.
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,19})?"
)
_MOST_DIGITS = 40
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_MILLICORES, _BYTES = {"m": 1, "": 1000}, {"": 1, **_BINARY}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a quantity; {_advice(text)}")
    number, suffix = Context(prec=2 * _MOST_DIGITS).create_decimal(match[1]), match[2] or ""
    if suffix in _BINARY:
        return Fraction(number) * int(_BINARY[suffix])
    power = _DECIMAL[suffix] if suffix in _DECIMAL else int(suffix[1:])
    # No machine tells amounts beyond this range apart, and 1e999999999 would take minutes to work out.
    power = max(-_MOST_DIGITS, min(power + number.adjusted(), _MOST_DIGITS)) - number.adjusted()
    return Fraction(number) * Fraction(10) ** power


def _advice(text: str) -> str:
    match = re.fullmatch(r"\s*([0-9.]+)\s*([KMGTP])i?B?\s*", text, re.IGNORECASE)
    if not match:
        return "write it like 500m, 2 or 4Gi"
    number, letter = match[1], match[2].upper()
    return f"write {number}{letter}i (powers of 1024) or {number}{letter.replace('K', 'k')} (powers of 1000)"


@lru_cache(maxsize=4096)
def amount(resource: str, text: str) -> int:
    """Rounds up, as the scheduler does."""
    digits = text.rstrip("mKMGi")
    scale = (_MILLICORES if resource == "cpu" else _BYTES).get(text[len(digits) :])
    if scale and digits.isascii() and digits.isdigit() and len(digits) < 20:
        return int(digits) * scale  # nearly every request is like this, and fractions are slow
    return math.ceil(parse_quantity(text) * (1000 if resource == "cpu" else 1))


def amounts(quantities: Mapping[str, str]) -> Amounts:
    return {resource: amount(resource, text) for resource, text in quantities.items()}


def format_amount(resource: str, value: int) -> str:
    if resource == "cpu":
        return f"{value}m" if value % 1000 else str(value // 1000)
    if value and (resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")):
        for suffix, size in reversed(_BINARY.items()):
            if value % size == 0:
                return f"{value // size}{suffix}"
    return str(value)


def quantities(values: Mapping[str, int]) -> dict[str, str]:
    return {resource: format_amount(resource, value) for resource, value in values.items()}


def _checked(value: object) -> str:
    text = str(value)  # YAML gives `cpu: 2` and `cpu: 0.5` as numbers.
    if parse_quantity(text) < 0:
        raise ValueError(f"{text!r} is negative")
    return text


Quantity = Annotated[
    str,
    BeforeValidator(_checked),
    WithJsonSchema(
        {
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "pattern": f"^{_NUMBER.replace('[+-]', '[+]')}(?:{_SUFFIX})?$",
            "minimum": 0,
            "x-kubernetes-int-or-string": True,
        }
    ),
]
Quantities = dict[str, Quantity]
