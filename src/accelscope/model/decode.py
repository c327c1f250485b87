"""From plain data back to the model, for recordings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, get_args, get_origin

from accelscope.model.absent import Absent
from accelscope.model.annotations import shapes
from accelscope.model.figure import PERCENT, checked, json_keys, within
from accelscope.model.snapshot import SCHEMA_VERSION, STORED_EARLIER, Engines, Owner, Snapshot


def decode_snapshot(plain: Any) -> Snapshot:
    """Files and other nodes are not trusted: whatever does not fit the model is a ValueError."""
    _expect(plain, dict)
    if plain.get("schema") != SCHEMA_VERSION:
        raise ValueError(f"snapshot schema {plain.get('schema')!r} is not {SCHEMA_VERSION}")
    snapshot: Snapshot = _decode_object(Snapshot, plain)
    return snapshot


def _decode_object(model: type, plain: dict[str, Any]) -> Any:
    values = {}
    reasons = _expect(plain.get("absent", {}), dict)
    for name, key in json_keys(model).items():
        shape = shapes(model)[name]
        if plain.get(key) is not None:
            values[name] = _decode_value(shape.kind, plain[key])
        elif shape.may_be_absent and key in reasons:
            values[name] = _decode_value(Absent, reasons[key])
        elif shape.may_be_absent and key not in plain:
            values[name] = STORED_EARLIER
        elif shape.may_not_apply:
            values[name] = None
        else:
            raise ValueError(f"{key} has neither a value nor a reason")
    if model is Owner and "job" not in plain:  # Stored when Slurm was the only scheduler.
        values["job"] = values["slurm_job"]
        values["scheduler"] = "slurm" if values["slurm_job"] or values["slurm_sluid"] else None
    return model(**checked(model, values))


def _decode_value(kind: Any, value: Any) -> Any:
    if kind is float:
        return _expect(value, int, float)
    if kind in (str, int, bool):
        return _expect(value, kind)
    if get_origin(kind) is tuple:
        return tuple(_decode_value(get_args(kind)[0], element) for element in _expect(value, list))
    if get_origin(kind) is Mapping:
        percents = (_expect(percent, int, float) for percent in _expect(value, dict).values())
        flaws = (within(PERCENT, percent) for percent in percents)
        return next((flaw for flaw in flaws if isinstance(flaw, Absent)), Engines(value))
    if isinstance(kind, type) and is_dataclass(kind):
        return _decode_object(kind, _expect(value, dict))
    return kind(_expect(value, str))


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"{str(value)[:40]!r} is not of the type {kinds[-1].__name__}")
    return value
