"""Declares the model's frozen dataclasses, at a fraction of the usual cost.

`dataclasses` compiles the source of six methods for each class, and every command pays for that
as it starts. The methods here behave the same, and are compiled once, with this module.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # Python 3.10 has no such marker, and only type checkers read it.

    def dataclass_transform(**_):
        return lambda decorator: decorator


T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def frozen(model: type[T]) -> type[T]:
    """Does what `@dataclass(frozen=True, slots=True)` does, for a class of two or more fields.

    A field may have a default, but no factory, and `__post_init__` is not called.
    """
    made: Any = dataclass(slots=True, init=False, repr=False, eq=False)(model)
    names = [declared.name for declared in fields(made)]
    defaults = {each.name: each.default for each in fields(made) if each.default is not MISSING}
    expected, in_order, values_of = set(names), itemgetter(*names), attrgetter(*names)
    setters = [getattr(made, name).__set__ for name in names]

    def __init__(self: Any, /, *values: Any, **named: Any) -> None:
        if not values and len(named) == len(names):
            try:
                values = in_order(named)
            except KeyError as missing:
                raise TypeError(f"{made.__name__}() needs {missing}") from None
        elif named or len(values) != len(names):
            given = defaults | dict(zip(names, values, strict=False), **named)
            is_repeated = not named.keys().isdisjoint(names[: len(values)])
            if is_repeated or len(values) > len(names) or given.keys() != expected:
                raise TypeError(f"{made.__name__}() takes each of these once: {', '.join(names)}")
            values = in_order(given)
        __setstate__(self, values)

    def __setattr__(self: Any, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __delattr__(self: Any, name: str) -> None:
        raise FrozenInstanceError(f"cannot delete field {name!r}")

    def __repr__(self: Any) -> str:
        pairs = (f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__qualname__}({', '.join(pairs)})"

    def __eq__(self: Any, other: Any) -> Any:
        return values_of(self) == values_of(other) if type(other) is type(self) else NotImplemented

    def __hash__(self: Any) -> int:
        return hash(values_of(self))

    def __getstate__(self: Any) -> list[Any]:
        return list(values_of(self))

    def __setstate__(self: Any, values: Iterable[Any]) -> None:
        for setter, value in zip(setters, values, strict=False):
            setter(self, value)

    changes = (__init__, __setattr__, __delattr__, __setstate__)
    for method in (*changes, __repr__, __eq__, __hash__, __getstate__):
        setattr(made, method.__name__, method)
    for option in ("frozen", "init", "repr", "eq"):  # A subclass's `dataclass` looks at these.
        setattr(made.__dataclass_params__, option, True)
    result: type[T] = made
    return result


def from_columns(model: type[T], columns: Sequence[Sequence[Any]]) -> list[T]:
    """Makes many objects of a `frozen` class quickly, from one column for each field."""
    items = list(map(object.__new__, [model] * len(columns[0])))
    for name, column in zip(vars(model)["__slots__"], columns, strict=True):
        deque(map(getattr(model, name).__set__, items, column), maxlen=0)
    return items


def from_rows(model: type[T], rows: Sequence[Sequence[Any]]) -> list[T]:
    """Does the same from one row for each object, with its fields in the order of declaration."""
    return from_columns(model, list(zip(*rows, strict=True))) if rows else []
