"""What a field's annotation allows. The decoder and the schema both follow it."""

from __future__ import annotations

from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_type_hints

from accelscope.model.absent import Absent
from accelscope.model.encode import is_explanation


class Shape(NamedTuple):
    kind: Any  # The type of a value that is there.
    may_be_absent: bool
    may_not_apply: bool


@cache
def shapes(model: type) -> dict[str, Shape]:
    result = {}
    for name, hint in get_type_hints(model).items():
        options = get_args(hint) if isinstance(hint, UnionType) else (hint,)
        if is_explanation(name):
            result[name] = Shape(Absent, may_be_absent=False, may_not_apply=True)
        else:
            (kind,) = (option for option in options if option not in (Absent, NoneType))
            result[name] = Shape(kind, Absent in options, NoneType in options)
    return result
