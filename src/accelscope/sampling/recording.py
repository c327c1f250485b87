"""The recording format: JSON Lines, a header and then snapshots, each line its own gzip member.

So `zcat` reads it, a cut file loses only its last reading, and any reading unpacks alone.
"""

from __future__ import annotations

import json
import zlib
from array import array
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from accelscope.model.decode import decode_snapshot
from accelscope.model.snapshot import Snapshot

FORMAT, VERSION = "accelscope-recording", 1
MAX_READING_BYTES = 64 * 1024 * 1024
_GZIP = 16 + zlib.MAX_WBITS
_CHUNK = 16_384


class RecordingError(ValueError):
    """The file is no recording that we can read. The message says why."""


def packed_header(interval: float, simulated: bool = False) -> bytes:
    return packed(
        {"format": FORMAT, "version": VERSION, "intervalSeconds": interval, "simulated": simulated}
    )


def packed(document: dict[str, Any]) -> bytes:
    packer = zlib.compressobj(wbits=_GZIP)
    line = json.dumps(document, separators=(",", ":")) + "\n"
    return packer.compress(line.encode()) + packer.flush()


class Recording:
    """Holds one reading at a time, and the places of those that it has passed."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self._name = name
        self._starts = array("q", [0])
        header = self._document(0)
        if header is None or header.get("format") != FORMAT:
            raise RecordingError(f"{name} is not an accelscope recording")
        if header.get("version") != VERSION:
            raise RecordingError(
                f"{name} has format version {header.get('version')!r}, and this accelscope "
                f"reads version {VERSION}; upgrade it"
            )
        self.is_simulated = header.get("simulated") is True

    def __iter__(self) -> Iterator[Snapshot]:
        number = 0
        while (snapshot := self.reading(number)) is not None:
            yield snapshot
            number += 1

    def reading(self, number: int) -> Snapshot | None:
        """None past the end."""
        while len(self._starts) <= number + 1:
            if self._line(len(self._starts) - 1) is None:
                return None
        document = self._document(number + 1)
        if document is None:
            return None
        try:
            return replace(decode_snapshot(document), source="recording")
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            raise RecordingError(
                f"{self._name}: reading {number + 1} is damaged: {error}"
            ) from None

    def _document(self, member: int) -> dict[str, Any] | None:
        line = self._line(member)
        try:
            document = None if line is None else json.loads(line)
        except (ValueError, RecursionError):
            raise self._damaged(member) from None
        if line is not None and not isinstance(document, dict):
            raise self._damaged(member)
        return document

    def _line(self, member: int) -> bytes | None:
        self._file.seek(self._starts[member])
        unpacker, line = zlib.decompressobj(_GZIP), bytearray()
        while not unpacker.eof:
            if not (chunk := self._file.read(_CHUNK)):
                return None
            try:
                line += unpacker.decompress(chunk, MAX_READING_BYTES + 1 - len(line))
            except zlib.error:
                raise self._damaged(member) from None
            if len(line) > MAX_READING_BYTES:
                limit = f"{MAX_READING_BYTES >> 20} MiB"
                raise RecordingError(f"{self._name}: reading {member} is larger than {limit}")
        if member + 1 == len(self._starts):
            self._starts.append(self._file.tell() - len(unpacker.unused_data))
        return bytes(line)

    def _damaged(self, member: int) -> RecordingError:
        if member == 0:
            return RecordingError(f"{self._name} is not an accelscope recording")
        return RecordingError(f"{self._name}: reading {member} is damaged")


def demo() -> Recording:
    """Made from the simulator. Read through the loader, so that it is found in a zip as well."""
    import io
    import pkgutil

    content = pkgutil.get_data(__package__, "demo.recording")
    if content is None:
        raise RecordingError("this installation lacks the demo recording")
    return Recording(io.BytesIO(content), "the demo")
