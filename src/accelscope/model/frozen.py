"""Declares the model's frozen dataclasses, at a fraction of the usual cost.

`dataclasses` compiles the source of six methods for each class, and every command pays for that
as it starts. The methods here behave the same, and are compiled once, with this module.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # Python 3.10 has no such marker, and only type checkers read it.

    def dataclass_transform(**_):
        return lambda decorator: decorator


T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def frozen(model: type[T]) -> type[T]:
    """Does what `@dataclass(frozen=True, slots=True)` does, for a class of two or more fields."""
    made: Any = dataclass(frozen=True, slots=True, repr=False, eq=False)(model)
    names = [declared.name for declared in fields(made)]
    values_of = attrgetter(*names)
    setters = [getattr(made, name).__set__ for name in names]

    def __repr__(self: Any) -> str:
        pairs = (f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__qualname__}({', '.join(pairs)})"

    def __eq__(self: Any, other: Any) -> Any:
        return values_of(self) == values_of(other) if type(other) is type(self) else NotImplemented

    def __hash__(self: Any) -> int:
        return hash(values_of(self))

    def __getstate__(self: Any) -> list[Any]:
        return list(values_of(self))

    def __setstate__(self: Any, values: list[Any]) -> None:
        for setter, value in zip(setters, values, strict=False):
            setter(self, value)

    for method in (__repr__, __eq__, __hash__, __getstate__, __setstate__):
        setattr(made, method.__name__, method)
    result: type[T] = made
    return result
