"""Payloads from measurements: nulls with their reasons, rounded numbers and the version."""

from __future__ import annotations

import numbers
import time
from collections.abc import Mapping, Sequence
from typing import Any

from accelscope.model.absent import Absent, Reason
from accelscope.reports import format
from accelscope.reports.checking import check_payload
from accelscope.reports.errors import ReportError
from accelscope.reports.format import Json

MOST_CURVE_POINTS = 2000
_DIGITS = 6  # Readers in other languages misread some longer doubles, and then the signature fails.


def box_payload(box: Mapping[str, Any]) -> Json:
    absent: Json = {}
    payload: Json = _plain(box, "", absent)
    if isinstance(started := box.get("probed_at"), int | float):
        payload["probed_at"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(started))
    return _finished(payload, absent)


def card_payload(capability: Mapping[str, Any], evidence: Mapping[str, Any], box: Json) -> Json:
    absent: Json = {}
    vector: Json = _plain(capability, "", absent)
    for entry in vector.get("throughput") or ():
        path = f"throughput.{entry.get('precision')}"
        if f"{path}.tops" in absent:
            absent[path] = absent.pop(f"{path}.tops")
            absent.pop(f"{path}.matrix_engine", None)
    vector["throughput"] = [
        entry
        for entry in vector.get("throughput") or ()
        if f"throughput.{entry.get('precision')}" not in absent
    ]
    payload = {
        "probed_at": box["probed_at"],
        "box_report": None,
        "capability": vector,
        "evidence": _plain(evidence, "evidence", absent),
    }
    return _finished(payload, absent)


def _finished(payload: Json, absent: Json) -> Json:
    evidence = payload.setdefault("evidence", {})
    evidence["absent"] = evidence.get("absent", {}) | absent
    if format.THROTTLE_PATH not in evidence["absent"]:
        try:
            check_payload(complete := payload | {"report_version": format.COMPLETE})
            return complete
        except ReportError:
            pass  # A fault other than a null figure is raised again below.
    check_payload(partial := payload | {"report_version": format.PARTIAL})
    return partial


def _plain(value: Any, path: str, absent: Json) -> Any:
    if isinstance(value, Absent):
        why = {"reason": str(value.reason), "detail": _plain(value.detail, path, absent)}
        absent.setdefault(path, why)
        return None
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):  # A name that was not UTF-8 holds surrogates.
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, numbers.Real):
        return _number(value, path, absent)
    if isinstance(value, Mapping):
        return {
            _plain(str(key), path, absent): _plain(member, f"{path}.{key}".lstrip("."), absent)
            for key, member in value.items()
        }
    if isinstance(value, Sequence):
        items = _thinned(value) if path.endswith(".curve") else value
        return [_plain(item, _entry_path(path, item), absent) for item in items]
    raise ReportError(f"{path} is a {type(value).__name__}, which JSON cannot hold")


def _number(value: Any, path: str, absent: Json) -> Any:
    if isinstance(value, numbers.Integral):
        number: float = int(value)
    else:
        number = round(float(value), 1) if path.endswith("_c") else float(f"{value:.{_DIGITS}g}")
    if not abs(number) < format.NUMBER_LIMIT:
        return _plain(Absent(Reason.INVALID_DATA, f"the result was {value}"), path, absent)
    return number


def _entry_path(path: str, item: Any) -> str:
    """Entries with no name, such as a curve's samples, share one path and so one reason."""
    names = [item[key] for key in format.ENTRY_NAMES if isinstance(item, Mapping) and key in item]
    return f"{path}.{names[0]}" if names else path


def _thinned(curve: Sequence[Any]) -> Sequence[Any]:
    if len(curve) <= MOST_CURVE_POINTS:
        return curve
    last = MOST_CURVE_POINTS - 1
    return [curve[step * (len(curve) - 1) // last] for step in range(MOST_CURVE_POINTS)]
