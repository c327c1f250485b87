"""The snapshot's JSON Schema, made from the model's declarations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any, get_args, get_origin

from accelscope.model.absent import Absent
from accelscope.model.annotations import shapes
from accelscope.model.encode import TERSE
from accelscope.model.figure import json_keys
from accelscope.model.instances import Instance
from accelscope.model.snapshot import SCHEMA_VERSION, Backend, Snapshot
from accelscope.model.usage import Summary

Schema = dict[str, Any]
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


def snapshot_schema() -> Schema:
    definitions: dict[str, Schema] = {}
    root = _object(Snapshot, definitions)
    root["properties"] = {
        "schema": {"const": SCHEMA_VERSION},
        **root["properties"],
        **_object(Summary, definitions)["properties"],  # Only with --by.
        "instances": {
            "description": "Only from the agent",
            **_value(tuple[Instance, ...], definitions),
        },
        "instancesIncomplete": {
            "description": "Only from the agent: why the list may lack some pods",
            "anyOf": [_value(Absent, definitions), {"type": "null"}],
        },
    }
    root["required"].insert(0, "schema")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "accelscope snapshot",
        **root,
        "$defs": definitions,
    }


def _object(model: type, definitions: dict[str, Schema]) -> Schema:
    properties, required, explained, may_be_absent = {}, [], [], []
    for declared in fields(model):
        key, shape = json_keys(model)[declared.name], shapes(model)[declared.name]
        value = _value(shape.kind, definitions)
        if possible := declared.metadata.get("possible"):
            value["minimum"], value["maximum"] = possible
        if shape.may_be_absent or shape.may_not_apply:
            value = {"anyOf": [value, {"type": "null"}]}
        if "meaning" in declared.metadata:
            value = {"description": declared.metadata["meaning"], **value}
        properties[key] = value
        if not (model is Backend and shape.may_not_apply):
            required.append(key)
        if shape.may_be_absent:
            may_be_absent.append(key)
            explained.append(_null_goes_with_a_reason(key, shape.may_not_apply))
    schema: Schema = {"type": "object", "properties": properties, "required": required}
    if may_be_absent:
        properties["absent"] = {
            "type": "object",
            "additionalProperties": _value(Absent, definitions),
        }
        if model not in TERSE:
            required.append("absent")
        schema["allOf"] = explained
    return schema


def _null_goes_with_a_reason(key: str, may_not_apply: bool) -> Schema:
    has_reason = {"required": ["absent"], "properties": {"absent": {"required": [key]}}}
    is_null = {"properties": {key: {"type": "null"}}}
    rule: Schema = {"if": has_reason, "then": is_null}
    if not may_not_apply:
        rule["else"] = {"not": is_null}
    return rule


def _value(kind: Any, definitions: dict[str, Schema]) -> Schema:
    if get_origin(kind) is tuple:
        return {"type": "array", "items": _value(get_args(kind)[0], definitions)}
    if get_origin(kind) is Mapping:
        percent = {"type": "number", "minimum": 0, "maximum": 100}
        return {"type": "object", "additionalProperties": percent}
    if isinstance(kind, type) and is_dataclass(kind):
        if kind.__name__ not in definitions:
            definitions[kind.__name__] = _object(kind, definitions)
        return {"$ref": f"#/$defs/{kind.__name__}"}
    if issubclass(kind, Enum):
        return {"enum": [member.value for member in kind]}
    return {"type": "string", "minLength": 1} if kind is str else {"type": _SCALARS[kind]}
