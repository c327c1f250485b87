"""A field for each figure of the model, under the name that the Python API gives it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from operator import attrgetter

from accelscope.model.absent import Absent
from accelscope.model.annotations import shapes
from accelscope.model.snapshot import Activity
from accelscope.query.cells import CardRow, Field


def declared_fields(model: type, holder: str) -> Iterator[Field]:
    """`holder` is the row's attribute that is a `model`."""
    for declared in fields(model):
        if shapes(model)[declared.name].kind in (str, int, float, bool, tuple[str, ...]):
            meaning = declared.metadata["meaning"]
            read = attrgetter(f"{holder}.{declared.name}")
            yield Field(declared.name, meaning, read, _plain, is_slow=declared.metadata["slow"])
        elif declared.name == "activity":
            for part in fields(Activity):
                meaning = f"{part.metadata['meaning']}, in a loop"
                yield Field(f"activity.{part.name}", meaning, partial(_activity, part.name), _plain)
        elif declared.name == "health_issues":
            yield Field(declared.name, "The codes of its health issues", _health_codes, _plain)


def _activity(name: str, row: CardRow) -> object:
    activity = row.card.activity
    return activity if isinstance(activity, Absent) else getattr(activity, name)


def _health_codes(row: CardRow) -> tuple[str, ...] | Absent:
    issues = row.card.health_issues
    return issues if isinstance(issues, Absent) else tuple(issue.code for issue in issues)


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return " ".join(value) or "none"
    return str(round(value, 3) if isinstance(value, float) else value)
