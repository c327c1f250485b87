"""The recording format: JSON Lines, a header and then snapshots, each line its own gzip member.

So `zcat` reads it, a cut file loses only its last reading, and any reading unpacks alone.
"""

from __future__ import annotations

import json
import os
import zlib
from array import array
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from accelscope.model.decode import decode_snapshot
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.settings import LONGEST_SECONDS, SHORTEST_SECONDS

FORMAT, VERSION = "accelscope-recording", 1
MAX_READING_BYTES = 64 * 1024 * 1024
_GZIP, _GZIP_MAGIC = 16 + zlib.MAX_WBITS, b"\x1f\x8b"
_MEMBER_START = _GZIP_MAGIC + b"\x08"
_CHUNK = 16_384
_HEADER_START = b'{"format":'
_BOM = "\ufeff".encode()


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
    """Holds no reading, only the places of those that it has passed.

    It also reads plain JSON Lines: an unpacked recording, or what `--count` printed.
    """

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self._name = name
        if not file.seekable():
            raise RecordingError(f"{name} is a pipe; save it to a file first")
        self._is_packed = file.read(2) == _GZIP_MAGIC
        self._starts = array("q")
        self._frontier = 0
        self.interval = 1.0
        self.is_simulated = False
        self.is_damaged = False  # Whether a part that is no whole reading has been passed over.
        self._read_header()
        if self.reading(0) is None:
            raise RecordingError(f"{name} holds no reading")

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Snapshot]:
        number = 0
        while (snapshot := self.reading(number)) is not None:
            yield snapshot
            number += 1

    def reading(self, number: int) -> Snapshot | None:
        """None past the end."""
        found = self._line_at(self._starts[number]) if number < len(self._starts) else None
        while len(self._starts) <= number:
            if (found := self._line_at(self._frontier)) is None:
                return None
            # Recordings that were joined with cat have a header in the middle.
            if found[0] and not found[0].startswith(_HEADER_START):
                self._starts.append(self._frontier)
            self._frontier = found[1]
        if found is None:
            return None
        try:
            return replace(decode_snapshot(json.loads(found[0])), source="recording")
        except (ValueError, RecursionError) as error:
            raise RecordingError(
                f"{self._name}: reading {number + 1} is damaged: {error}"
            ) from None

    def _read_header(self) -> None:
        found = self._line_at(0)
        try:
            header = json.loads(found[0]) if found else None
        except (ValueError, RecursionError):
            header = None
        if isinstance(header, dict) and "accelerators" in header:
            return
        if found is None or not isinstance(header, dict) or header.get("format") != FORMAT:
            raise RecordingError(f"{self._name} is not an accelscope recording")
        if header.get("version") != VERSION:
            raise RecordingError(
                f"{self._name} has format version {header.get('version')!r}, and this "
                f"accelscope reads version {VERSION}; upgrade it"
            )
        self._frontier = found[1]
        self.is_simulated = header.get("simulated") is True
        interval = header.get("intervalSeconds")
        if isinstance(interval, int | float) and SHORTEST_SECONDS <= interval <= LONGEST_SECONDS:
            self.interval = interval

    def _line_at(self, start: int) -> tuple[bytes, int] | None:
        """The line, and where the next one starts."""
        self._file.seek(start)
        found = self._unpack(start) if self._is_packed else self._plain_line()
        if found is None:
            self.is_damaged |= self._file.seek(0, os.SEEK_END) > start
            return None
        if len(found[0]) > MAX_READING_BYTES:
            raise RecordingError(f"{self._name}: a reading is over {MAX_READING_BYTES >> 20} MiB")
        return found[0].removeprefix(_BOM).strip(), found[1]

    def _plain_line(self) -> tuple[bytes, int] | None:
        line = self._file.readline(MAX_READING_BYTES + 1)
        if not line.endswith(b"\n") and len(line) <= MAX_READING_BYTES:
            try:
                json.loads(line)
            except (ValueError, RecursionError):
                return None
        return line, self._file.tell()

    def _unpack(self, start: int) -> tuple[bytes, int] | None:
        unpacker, line = zlib.decompressobj(_GZIP), bytearray()
        while not unpacker.eof and len(line) <= MAX_READING_BYTES:
            try:
                chunk = self._file.read(_CHUNK)
                line += unpacker.decompress(chunk, MAX_READING_BYTES + 1 - len(line))
            except zlib.error:
                chunk = b""
            if not chunk:
                return self._skip_damage(start) if start else None
        if line.count(b"\n") > 1:
            raise RecordingError(f"{self._name} was compressed anew; unpack it with gunzip first")
        return bytes(line), self._file.tell() - len(unpacker.unused_data)

    def _skip_damage(self, start: int) -> tuple[bytes, int] | None:
        """No line, and where the next member may start. Its checksum tells whether one does."""
        position = self._file.seek(start + 1)
        while len(chunk := self._file.read(_CHUNK)) >= len(_MEMBER_START):
            if (found := chunk.find(_MEMBER_START)) >= 0:
                self.is_damaged = True
                return b"", position + found
            position = self._file.seek(position + len(chunk) - len(_MEMBER_START) + 1)
        return None


def open_recording(path: str) -> Recording:
    file = open(path, "rb")  # noqa: SIM115 - the recording closes it.
    try:
        return Recording(file, path)
    except BaseException:
        file.close()
        raise


def demo() -> Recording:
    """Made from the simulator. Read through the loader, so that it is found in a zip as well."""
    import io
    import pkgutil

    content = pkgutil.get_data(__package__, "demo.recording")
    if content is None:
        raise RecordingError("this installation lacks the demo recording")
    return Recording(io.BytesIO(content), "the demo")
