"""From plain data back to the model, for recordings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, get_args, get_origin

from accelscope.model.absent import Absent, Reason
from accelscope.model.annotations import shapes
from accelscope.model.figure import json_keys
from accelscope.model.snapshot import SCHEMA_VERSION, Engines, Snapshot

_NEWER_FIGURE = Absent(Reason.UNSUPPORTED, "the recording is older than this figure")


def decode_snapshot(plain: Mapping[str, Any]) -> Snapshot:
    if plain.get("schema") != SCHEMA_VERSION:
        raise ValueError(f"snapshot schema {plain.get('schema')!r} is not {SCHEMA_VERSION}")
    snapshot: Snapshot = _decode_object(Snapshot, plain)
    return snapshot


def _decode_object(model: type, plain: Mapping[str, Any]) -> Any:
    values = {}
    for name, key in json_keys(model).items():
        shape = shapes(model)[name]
        if plain.get(key) is not None:
            values[name] = _decode_value(shape.kind, plain[key])
        elif shape.may_be_absent and key in plain.get("absent", ()):
            values[name] = _decode_object(Absent, plain["absent"][key])
        elif shape.may_be_absent and key not in plain:
            values[name] = _NEWER_FIGURE
        elif shape.may_not_apply:
            values[name] = None
        else:
            raise ValueError(f"{key} has neither a value nor a reason")
    return model(**values)


def _decode_value(kind: Any, value: Any) -> Any:
    if get_origin(kind) is tuple:
        return tuple(_decode_value(get_args(kind)[0], element) for element in value)
    if get_origin(kind) is Mapping:
        return Engines(value)
    if isinstance(kind, type) and is_dataclass(kind):
        return _decode_object(kind, value)
    return value if kind is float else kind(value)
