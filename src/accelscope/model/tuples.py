"""Provides a `NamedTuple` that is faster to define, for the modules that every reading imports.

Type checkers see `typing.NamedTuple`. At run time, that class compiles each field's annotation only
to check its syntax, which is about a twentieth of a short command's time. This class skips that.
"""

from __future__ import annotations

from collections import namedtuple
from typing import TYPE_CHECKING

__all__ = ["NamedTuple"]

if TYPE_CHECKING:
    from typing import NamedTuple
else:

    class _Meta(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = list(body.get("__annotations__", ()))
            defaults = [body.pop(field) for field in fields if field in body]
            made = namedtuple(name, fields, defaults=defaults)
            for key, value in body.items():
                setattr(made, key, value)
            return made

    class NamedTuple(metaclass=_Meta):
        """A module that uses this class needs `from __future__ import annotations`."""
