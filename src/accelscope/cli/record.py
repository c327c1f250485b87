"""Writes readings to a file, for status, top and serve to replay."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
from collections.abc import Iterator
from itertools import islice

from accelscope.cli.errors import Failed, WrongUsage, warn
from accelscope.cli.filters import Filter, declare_filters
from accelscope.cli.options import Options, Parser, positive_integer, settings_of
from accelscope.sampling.recording import packed, packed_header
from accelscope.sampling.redaction import Redactor
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import checked_seconds

OPERANDS = "FILE"
EXAMPLES = """\
  accelscope record night.rec                     until Ctrl-C
  accelscope record bug.rec --count 30 --redact   for a bug report
  accelscope top --replay night.rec
"""


def declare(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="where to write")
    parser.value("--count", "N", positive_integer, None, "stop after N readings")
    parser.value("--interval", "S", checked_seconds, 1.0, "between readings (1)")
    parser.switch("--all", "read the slow figures too (PCIe throughput)")
    parser.switch("--redact", "leave out names, command lines and serial numbers")
    parser.switch("--force", "replace FILE if it exists", has_variable=False)
    declare_filters(parser)


def run(options: Options) -> int:
    narrow = Filter(options, can_wait=options.count != 1)
    settings = settings_of(options)._replace(
        slow_figures=options.all, long_running=True, manufacturers=narrow.manufacturers
    )
    _refuse_to_overwrite(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    writer = _Writer(options.file, packed_header(options.interval))
    with contextlib.suppress(KeyboardInterrupt), writer.closing(), Sampler(settings) as sampler:
        snapshots = map(narrow, islice(sampler.series(options.interval), options.count))
        for snapshot in map(Redactor(), snapshots) if options.redact else snapshots:
            writer.add(packed(snapshot.to_dict()))
    warn(f"recorded {writer.summary()}")
    return 0


def _refuse_to_overwrite(options: Options) -> None:
    if options.file == "-":
        raise WrongUsage("FILE cannot be -; for a pipe, give /dev/stdout")
    if not options.force and os.path.isfile(options.file) and os.path.getsize(options.file):
        raise Failed(f"{options.file} exists; --force replaces it")


class _Writer:
    """Opens the file at the first reading, so that a mistyped flag costs no earlier recording."""

    def __init__(self, path: str, header: bytes) -> None:
        self._path = path
        self._header = header
        self._descriptor: int | None = None
        self._count = self._size = 0

    def summary(self) -> str:
        return f"{self._count} reading{'' if self._count == 1 else 's'} in {self._path}"

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._descriptor is not None:
                with contextlib.suppress(OSError):
                    if stat.S_ISREG(os.fstat(self._descriptor).st_mode):
                        os.ftruncate(self._descriptor, self._size)  # Drops half a reading.
                        os.fsync(self._descriptor)
                os.close(self._descriptor)

    def add(self, reading: bytes) -> None:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
            reading = self._header + reading
        unwritten = memoryview(reading)
        try:
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
        except OSError as error:
            raise Failed(f"{error.strerror}; kept {self.summary()}") from None
        self._count, self._size = self._count + 1, self._size + len(reading)
