"""Reads what it can of an object that the API server accepted and our model does not."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from kpssh.api.base import Json, Resource, describe

R = TypeVar("R", bound=Resource)

# Each round removes every bad field. The next may remove what needed them, and so on up to the root.
_ROUNDS = 12
_GONE = object()


def salvage(model: type[R], raw: Json) -> R | None:
    """The object without its bad fields. `unreadable`, if the model has it, notes a fault outside status."""
    rest, fault = copy.deepcopy(raw), ""
    for _ in range(_ROUNDS):
        try:
            found = model.model_validate(rest)
            return found.but(unreadable=fault) if "unreadable" in model.model_fields else found
        except ValidationError as error:
            places = [each["loc"] for each in error.errors(include_input=False)]
            if not fault and any(place[:1] != ("status",) for place in places):
                fault = describe(error)[:200]
            _remove(rest, places)
    return None


def _remove(raw: Json, places: Sequence[Sequence[int | str]]) -> None:
    """Removes the value at each place or, if it is missing, the value that should have held it."""
    holders = []
    for place in places:
        holder: Any = None
        value: Any = raw
        for key in place:
            if isinstance(value, list) != isinstance(key, int) or not isinstance(value, dict | list):
                break
            if isinstance(value, dict) and key not in value:
                break
            holder, last, value = value, key, value[key]  # type: ignore[index]
        if holder is not None:
            holders.append((holder, last))
    for holder, key in holders:
        holder[key] = _GONE
    for holder in {id(holder): holder for holder, _ in holders}.values():
        if isinstance(holder, list):
            holder[:] = [each for each in holder if each is not _GONE]
        else:
            for key in [key for key, each in holder.items() if each is _GONE]:
                del holder[key]
