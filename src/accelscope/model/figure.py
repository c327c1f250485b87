"""Declares a model field with its description and valid range, and checks values against it.

The JSON keys, the JSON Schema and the range checks all follow from that one declaration.
"""

from __future__ import annotations

from dataclasses import MISSING, field, fields
from functools import cache
from typing import Any, TypeVar

from accelscope.model.absent import Absent, Reason

Range = tuple[float, float]
Number = TypeVar("Number", bound=float)

# The limits of what is physically possible, wide enough for cards to come.
PERCENT: Range = (0, 100)
BYTES: Range = (0, 2**50)
SIZE: Range = (1, 2**50)
CELSIUS: Range = (-100, 200)
WATTS: Range = (0, 20_000)
MEGAHERTZ: Range = (0, 100_000)
COUNT: Range = (0, 2**63 - 1)  # It only grows, so its metric is a counter.
_SPELLED = {"mib": "MiB"}


def figure(
    meaning: str, possible: Range | None = None, default: Any = MISSING, slow: bool = False
) -> Any:
    """Declares a field of the model. A `slow` figure is read only when it is asked for."""
    meaning += " (slow to measure, so read only on request)" if slow else ""
    return field(default=default, metadata={"meaning": meaning, "possible": possible, "slow": slow})


@cache
def json_keys(model: type) -> dict[str, str]:
    """Maps each field's name to its camelCase key, in the order of declaration."""
    keys = {}
    for declared in fields(model):
        first, *others = declared.name.split("_")
        keys[declared.name] = first + "".join(_SPELLED.get(w, w.capitalize()) for w in others)
    return keys


@cache
def _ranges(model: type) -> list[tuple[str, float, float]]:
    ranges: dict[str, Range | None] = {f.name: f.metadata.get("possible") for f in fields(model)}
    return [(name, *possible) for name, possible in ranges.items() if possible]


def checked(model: type, values: dict[str, Any]) -> dict[str, Any]:
    """Makes each value outside its field's range absent. Clamping would hide a driver's fault."""
    result = values.copy()
    for name, low, high in _ranges(model):
        value = result.get(name, low)
        if (type(value) is int or type(value) is float) and not low <= value <= high:
            result[name] = within((low, high), value)
    return result


def within(possible: Range, value: Number) -> Number | Absent:
    """Returns the value if it is in the range, and otherwise `invalid_data`."""
    low, high = possible
    if low <= value <= high:
        return value
    return Absent(Reason.INVALID_DATA, f"the driver gave {value}, outside {low} to {high}")
