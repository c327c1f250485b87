"""A run's files, written card by card. Unsigned, this needs the standard library alone."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelscope.host.atomic import create_file
from accelscope.reports.checking import moment
from accelscope.reports.composing import box_payload, card_payload
from accelscope.reports.errors import ReportError
from accelscope.reports.format import EARLIER_FOLDER, Json
from accelscope.reports.links import file_stem, strangers
from accelscope.reports.parsing import MOST_BYTES, parse, read_text

if TYPE_CHECKING:
    from accelscope.reports.signatures import Signer


class RunWriter:
    """Holds the folder for one run. It changes nothing there until a card has finished."""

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
            pass  # NFS locks no folder. No file is ever overwritten, so nothing can be lost.
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def add(self, capability: Mapping[str, Any], evidence: Mapping[str, Any]) -> Path:
        box = self._box["payload"]
        payload = card_payload(capability, evidence, box)
        if problems := strangers(payload, box):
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
            if started := moment(parse(read_text(files[-1]))["payload"]["probed_at"]):
                name = f"{started:%Y%m%dT%H%M%SZ}"
        self.earlier = _unused(self._folder / EARLIER_FOLDER / name, "")
        self.earlier.mkdir(parents=True)
        for file in files:
            file.rename(self.earlier / file.name)


def _unused(stem: Path, suffix: str) -> Path:
    names = (f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))
