"""Turns a run's measurements into report files, and writes each card's file as it finishes.

Absent figures become nulls with their reasons in the evidence, and numbers are rounded. Writing
unsigned reports needs only the standard library.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import numbers
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelscope.host.atomic import create_file
from accelscope.model.absent import Absent, Reason
from accelscope.reports import format
from accelscope.reports.failures import withhold_if_failed
from accelscope.reports.files import MOST_BYTES, parse, read_text
from accelscope.reports.format import EARLIER_FOLDER, Json, ReportError
from accelscope.reports.validation import check_payload, parse_time
from accelscope.reports.verification import file_stem, unlisted_devices

if TYPE_CHECKING:
    from accelscope.reports.signatures import Signer


MOST_CURVE_POINTS = 2000
_DIGITS = 6  # Readers in other languages misread some longer doubles, and then the signature fails.


class RunWriter:
    """Locks a folder and writes one run's reports there.

    Nothing in the folder changes until the first card has finished.
    """

    def __init__(
        self, folder: str | os.PathLike[str], box: Mapping[str, Any], signer: Signer | None
    ) -> None:
        self._folder = Path(folder)
        self._signer = signer
        self._box = self._envelope(box_payload(box), None)
        self._has_begun = False
        self.box_path = self._folder / "box.json"
        self.earlier: Path | None = None  # Where the folder's previous run went.

    def __enter__(self) -> RunWriter:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()
            self._lock = os.open(self._folder, os.O_RDONLY)
        except OSError as error:
            why = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise ReportError(f"cannot write reports to {self._folder}: {why}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise ReportError(f"another run is writing to {self._folder}") from None
        except OSError:
            pass  # NFS cannot lock a folder. Nothing is lost, since no file is ever overwritten.
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def add(self, capability: Mapping[str, Any], evidence: Mapping[str, Any]) -> Path:
        """Writes a card's report.

        Before the first, move the earlier run aside and write box.json.
        """
        box = self._box["payload"]
        payload = card_payload(capability, evidence, box)
        if problems := unlisted_devices(payload, box):
            raise ReportError(problems[0])
        content = self._encoded(self._envelope(payload, box))
        address = payload["capability"]["identity"]["bus_address"]
        path = self._folder / file_stem(address)
        try:
            if not self._has_begun:
                self._set_earlier_run_aside()
                create_file(self.box_path, self._encoded(self._box))
                self._has_begun = True
            path = _unused(path, ".json")  # Partitions of a card share its address.
            create_file(path, content)
        except OSError as error:
            raise ReportError(f"cannot write {error.filename}: {error.strerror}") from None
        return path

    def _envelope(self, payload: Json, box: Json | None) -> Json:
        if self._signer is None:
            return {"payload": payload, "signature": None}
        return self._signer.envelope(payload, box)

    def _encoded(self, envelope: Json) -> bytes:
        if self._signer is None:
            content = f"{json.dumps(envelope, sort_keys=True, separators=(',', ':'))}\n".encode()
        else:
            from accelscope.reports.signatures import file_bytes

            content = file_bytes(envelope)
        if len(content) > MOST_BYTES:
            raise ReportError(f"the report would be larger than {MOST_BYTES >> 20} MiB")
        return content

    def _set_earlier_run_aside(self) -> None:
        files = [*self._folder.glob("card-*.json")]
        files += [self.box_path] if os.path.lexists(self.box_path) else []
        if not files:
            return
        name = "undated"
        with contextlib.suppress(ReportError, LookupError, TypeError):
            if started := parse_time(parse(read_text(files[-1]))["payload"]["probed_at"]):
                name = f"{started:%Y%m%dT%H%M%SZ}"
        self.earlier = _unused(self._folder / EARLIER_FOLDER / name, "")
        self.earlier.mkdir(parents=True)
        for file in files:
            file.rename(self.earlier / file.name)


def _unused(stem: Path, suffix: str) -> Path:
    names = (f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


def box_payload(box: Mapping[str, Any]) -> Json:
    """Builds and validate the payload of the machine's report."""
    absent: Json = {}
    payload: Json = _to_json(box, "", absent)
    if isinstance(started := box.get("probed_at"), int | float):
        payload["probed_at"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(started))
    return _finished(payload, absent)


def card_payload(capability: Mapping[str, Any], evidence: Mapping[str, Any], box: Json) -> Json:
    """Builds and validate a card's payload. A precision with no rate is left out of the list."""
    absent: Json = {}
    vector: Json = _to_json(capability, "", absent)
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
    details: Json = _to_json(evidence, "evidence", absent)
    withhold_if_failed(vector, details, absent)
    payload = {
        "probed_at": box["probed_at"],
        "box_report": None,
        "capability": vector,
        "evidence": details,
    }
    return _finished(payload, absent)


def _finished(payload: Json, absent: Json) -> Json:
    """Adds the reasons for absent figures, and marks the payload as complete or partial."""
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


def _to_json(value: Any, path: str, absent: Json) -> Any:
    """Converts a value to JSON types, and records each `Absent` in `absent` under its path."""
    if isinstance(value, Absent):
        why = {"reason": str(value.reason), "detail": _to_json(value.detail, path, absent)}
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
            _to_json(str(key), path, absent): _to_json(member, f"{path}.{key}".lstrip("."), absent)
            for key, member in value.items()
        }
    if isinstance(value, Sequence):
        items = _thinned(value) if path.endswith(".curve") else value
        return [_to_json(item, _entry_path(path, item), absent) for item in items]
    raise ReportError(f"{path} is a {type(value).__name__}, which JSON cannot hold")


def _number(value: Any, path: str, absent: Json) -> Any:
    if isinstance(value, numbers.Integral):
        number: float = int(value)
    else:
        number = round(float(value), 1) if path.endswith("_c") else float(f"{value:.{_DIGITS}g}")
    if not abs(number) < format.NUMBER_LIMIT:
        return _to_json(Absent(Reason.INVALID_DATA, f"the result was {value}"), path, absent)
    return number


def _entry_path(path: str, item: Any) -> str:
    """Returns the path of a list's entry. Unnamed entries, such as a curve's samples, share one."""
    names = [item[key] for key in format.ENTRY_NAMES if isinstance(item, Mapping) and key in item]
    return f"{path}.{names[0]}" if names else path


def _thinned(curve: Sequence[Any]) -> Sequence[Any]:
    if len(curve) <= MOST_CURVE_POINTS:
        return curve
    last = MOST_CURVE_POINTS - 1
    return [curve[step * (len(curve) - 1) // last] for step in range(MOST_CURVE_POINTS)]
