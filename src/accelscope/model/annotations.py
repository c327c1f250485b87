"""Reads the type annotations of the model's fields, for the decoder and the JSON Schema."""

from __future__ import annotations

from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_type_hints

from accelscope.model.absent import Absent
from accelscope.model.encode import is_explanation


class Shape(NamedTuple):
    """A field's type, and whether the field may also be `Absent` or None."""

    kind: Any  # The type of the value when it is present.
    may_be_absent: bool
    may_not_apply: bool


@cache
def shapes(model: type) -> dict[str, Shape]:
    """Returns the shape of each field of a model class."""
    result = {}
    for name, hint in get_type_hints(model).items():
        options = get_args(hint) if isinstance(hint, UnionType) else (hint,)
        if is_explanation(name):
            result[name] = Shape(Absent, may_be_absent=False, may_not_apply=True)
        else:
            (kind,) = (option for option in options if option not in (Absent, NoneType))
            result[name] = Shape(kind, Absent in options, NoneType in options)
    return result
