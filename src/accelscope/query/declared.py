"""A field for each figure of the model, under the name that the Python API gives it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from operator import attrgetter

from accelscope.model.annotations import shapes
from accelscope.query.cells import Field


def declared_fields(model: type, holder: str) -> Iterator[Field]:
    """`holder` is the row's attribute that is a `model`."""
    for declared in fields(model):
        if shapes(model)[declared.name].kind in (str, int, float, bool, tuple[str, ...]):
            meaning = declared.metadata["meaning"]
            read = attrgetter(f"{holder}.{declared.name}")
            yield Field(declared.name, meaning, read, _plain, is_slow=meaning.endswith("(slow)"))


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return " ".join(value) or "none"
    return str(round(value, 3) if isinstance(value, float) else value)
