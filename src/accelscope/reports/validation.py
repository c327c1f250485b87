"""Checks that a report's parsed JSON has the shape that `format.py` declares.

Unknown keys in the payload are allowed, and kept.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

from accelscope.reports import format
from accelscope.reports.files import quoted
from accelscope.reports.format import Json, ListField, ReportError, Shape, ValueField

_TIME = (
    r"^([0-9]{4})-([0-9]{2})-([0-9]{2})[Tt ]([0-9]{2}):([0-9]{2}):([0-5][0-9]|60)(\.[0-9]+)?"
    r"(?:[Zz]|([+-])([0-9]{2}):([0-9]{2}))$"
)
_HASH = "^[0-9a-fA-F]{64}$"


class Kind(NamedTuple):
    """A type of value: its name in error messages, its check, and its JSON Schema."""

    name: str
    admits: Callable[[Any], object]
    schema: Json


def parse_time(text: str) -> datetime | None:
    """Parses an RFC 3339 time into UTC, or returns None.

    Before Python 3.11, `fromisoformat` accepts neither `Z` nor nanoseconds.
    """
    if not (found := re.fullmatch(_TIME, text)):
        return None
    year, month, day, hour, minute, second = map(int, found.groups()[:6])
    fraction, sign, hours, minutes = found.groups("0")[6:]
    offset = timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if sign == "-" else 1)
    try:
        start = datetime(year, month, day, hour, minute, tzinfo=timezone(offset))
        return (start + timedelta(seconds=second + float(fraction))).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        return None


def _one_of(words: tuple[str, ...]) -> Kind:
    return Kind(f"one of {', '.join(words)}", lambda value: value in words, {"enum": list(words)})


def _is_bytes32(value: Any) -> bool:
    is_list = isinstance(value, list) and len(value) == 32
    return is_list and all(type(byte) is int and 0 <= byte < 256 for byte in value)


_BELOW = {"exclusiveMaximum": format.NUMBER_LIMIT}
KINDS = {
    "text": Kind(
        f"text of at most {format.MOST_CHARACTERS} characters",
        lambda value: isinstance(value, str) and len(value) <= format.MOST_CHARACTERS,
        {"type": "string", "maxLength": format.MOST_CHARACTERS},
    ),
    "truth": Kind("true or false", lambda value: isinstance(value, bool), {"type": "boolean"}),
    "count": Kind(
        "a whole number from 0 up",
        lambda value: type(value) is int and value >= 0,
        {"type": "integer", "minimum": 0, **_BELOW},
    ),
    "amount": Kind(
        "a number from 0 up",
        lambda value: type(value) in (int, float) and value >= 0,
        {"type": "number", "minimum": 0, **_BELOW},
    ),
    "temperature": Kind("a number", lambda value: type(value) in (int, float), {"type": "number"}),
    "time": Kind(
        "an RFC 3339 time",
        lambda value: isinstance(value, str) and parse_time(value),
        {"type": "string", "pattern": _TIME},
    ),
    "hash": Kind(
        "64 hex digits",
        lambda value: isinstance(value, str) and re.fullmatch(_HASH, value),
        {"type": "string", "pattern": _HASH},
    ),
    "bytes32": Kind(
        "a list of 32 bytes",
        _is_bytes32,
        {
            "type": "array",
            "items": {"type": "integer", "minimum": 0, "maximum": 255},
            "minItems": 32,
            "maxItems": 32,
        },
    ),
    "precision": _one_of(format.PRECISIONS),
    "version": _one_of((format.COMPLETE, format.PARTIAL)),
}


def check_envelope(document: Any) -> None:
    """Raises `ReportError` unless the document is a valid payload with an optional signature."""
    if not isinstance(document, dict) or not isinstance(document.get("payload"), dict):
        raise ReportError("it is not a report: it has no payload")
    _refuse_unknown(document, ("payload", "signature"), "envelope")
    if (signature := document.get("signature")) is not None:
        check_shape(signature, format.SIGNATURE, "signature", is_partial=False)
        _refuse_unknown(signature, format.SIGNATURE, "signature")
    check_payload(document["payload"])


def check_payload(payload: Json) -> None:
    """Raises `ReportError` unless the payload is a valid card report or box report."""
    is_partial = payload.get("report_version") == format.PARTIAL
    check_shape(
        payload, format.CARD if format.is_card(payload) else format.BOX, "payload", is_partial
    )
    if format.is_card(payload):
        capability = payload["capability"]
        _refuse_repeats((entry["precision"] for entry in capability["throughput"]), "precision")
        peers = capability["interconnect"]["peers"] or ()
        _refuse_repeats((peer["peer_bus_address"].lower() for peer in peers), "peer")


def check_shape(value: Any, shape: Shape, path: str, is_partial: bool) -> None:
    """Raises `ReportError` unless the value has the shape. `path` names it in the message."""
    if value is None and isinstance(shape, ValueField | ListField):
        if (isinstance(shape, ValueField) and shape.is_optional) or (
            shape.is_figure and is_partial
        ):
            return
        if shape.is_figure:
            raise ReportError(f'{path} is null, which only version "{format.PARTIAL}" allows')
    if isinstance(shape, ValueField):
        if not KINDS[shape.kind].admits(value):
            raise ReportError(f"{path} is {quoted(value)}, not {KINDS[shape.kind].name}")
    elif isinstance(shape, ListField):
        if not isinstance(value, list):
            raise ReportError(f"{path} is {quoted(value)}, not a list")
        for position, item in enumerate(value):
            check_shape(item, shape.item, f"{path}[{position}]", is_partial)
    elif not isinstance(value, dict):
        raise ReportError(f"{path} is {quoted(value)}, not an object")
    else:
        for key, member in shape.items():
            if key not in value and not (isinstance(member, ValueField) and member.is_optional):
                raise ReportError(f"{path}.{key} is missing")
            check_shape(value.get(key), member, f"{path}.{key}", is_partial)


def _refuse_unknown(holder: Json, known: Mapping[str, Shape] | tuple[str, ...], name: str) -> None:
    for key in holder:
        if key not in known:
            raise ReportError(f"its {name} has the unknown key {quoted(key)}, which nothing signs")


def _refuse_repeats(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ReportError(f"it lists the {what} {quoted(name)} {count} times")
