"""The JSON Schema of a report file."""

from __future__ import annotations

from accelscope.reports import format
from accelscope.reports.format import Json, ListField, Shape, ValueField
from accelscope.reports.validation import KINDS

_EVIDENCE = {
    "description": "How the results were measured. Optional, and signed with the rest. "
    "docs/reports.md lists the keys that accelscope writes; a reader should ignore keys that it "
    "does not know",
}


def report_schema() -> Json:
    payloads = {
        f"{kind}-{version}": _payload(shape, version)
        for kind, shape in (("box", format.BOX), ("card", format.CARD))
        for version in (format.COMPLETE, format.PARTIAL)
    }
    signature: Json = _schema(format.SIGNATURE, is_partial=False)
    signature["additionalProperties"] = False
    signature["properties"]["alg"] = {"const": format.ALGORITHM}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "accelscope appraisal report",
        "description": "A box report or a card report. Only verification shows who signed it.",
        "type": "object",
        "properties": {
            "payload": {"anyOf": [{"$ref": f"#/$defs/{name}"} for name in payloads]},
            "signature": _or_null({"$ref": "#/$defs/signature"}),
        },
        "required": ["payload"],
        "additionalProperties": False,
        "$defs": payloads | {"signature": signature},
    }


def _payload(shape: Shape, version: str) -> Json:
    schema = _schema(shape, is_partial=version == format.PARTIAL)
    schema["properties"] |= {"report_version": {"const": version}, "evidence": _EVIDENCE}
    return schema


def _schema(shape: Shape, is_partial: bool) -> Json:
    if isinstance(shape, ValueField):
        schema, may_be_null = KINDS[shape.kind].schema, shape.is_optional
    elif isinstance(shape, ListField):
        schema, may_be_null = {"type": "array", "items": _schema(shape.item, is_partial)}, False
    else:
        return {
            "type": "object",
            "properties": {key: _schema(member, is_partial) for key, member in shape.items()},
            "required": [
                key
                for key, member in shape.items()
                if not (isinstance(member, ValueField) and member.is_optional)
            ],
        }
    if may_be_null or (shape.is_figure and is_partial):
        schema = schema | {"type": [schema["type"], "null"]}
    return {"description": shape.meaning} | schema


def _or_null(schema: Json) -> Json:
    return {"anyOf": [schema, {"type": "null"}]}
