"""Records snapshots to a file that status, top and serve can replay."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import stat
from itertools import islice

from accelscope.cli.filters import Filter, declare_filters
from accelscope.cli.options import Options, Parser, positive_integer, settings_of
from accelscope.cli.output import Failed, WrongUsage, warn
from accelscope.model.absent import Absent, Reason
from accelscope.sampling.recording import packed, packed_header
from accelscope.sampling.redaction import Redactor, without_commands
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import checked_seconds

OPERANDS = "FILE"
EXAMPLES = """\
  accelscope record night.rec                     until Ctrl-C
  accelscope record bug.rec --count 30 --redact   for a bug report
  accelscope top --replay night.rec
"""
_NO_COMMAND = Absent(Reason.NOT_REQUESTED, "recorded without --show-commands")
_PRIVATE = 0o600


def declare(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="the file to record to")
    parser.value(
        "--count", "N", positive_integer, None, "stop after N snapshots (default: run until Ctrl-C)"
    )
    parser.value(
        "--interval", "SECONDS", checked_seconds, 1.0, "the time between snapshots (default: 1)"
    )
    parser.switch("--all", "also read PCIe throughput, which is slow to measure")
    parser.switch(
        "--show-commands",
        "record command lines and working directories, which often contain secrets",
    )
    parser.switch("--redact", "leave out names, command lines and serial numbers")
    parser.switch("--force", "replace FILE if it exists", has_variable=False)
    declare_filters(parser)


def run(options: Options) -> int:
    snapshot_filter = Filter(options, can_wait=options.count != 1)
    settings = settings_of(options)._replace(
        slow_figures=options.all, long_running=True, manufacturers=snapshot_filter.manufacturers
    )
    if options.file == "-":
        raise WrongUsage("FILE cannot be -; for a pipe, give /dev/stdout")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    redact = Redactor() if options.redact else None
    writer = _Writer(options.file, packed_header(options.interval))
    with contextlib.closing(writer), contextlib.suppress(KeyboardInterrupt):
        writer.open(options.force, holds_secrets=options.show_commands and not redact)
        with Sampler(settings) as sampler:
            for snapshot in map(
                snapshot_filter, islice(sampler.series(options.interval), options.count)
            ):
                if redact:
                    snapshot = redact(snapshot)
                elif not options.show_commands:
                    snapshot = without_commands(snapshot, _NO_COMMAND)
                writer.add(packed(snapshot.to_dict()))
    warn(f"recorded {writer.summary()}")
    return 0


class _Writer:
    """Appends readings to a locked file, or to a pipe.

    The file is truncated only at the first reading, so a mistyped flag does not erase an earlier
    recording.
    """

    def __init__(self, path: str, header: bytes) -> None:
        self._path = path
        self._header = header
        self._descriptor = -1
        self._is_file = self._is_new = self._holds_secrets = False
        self._count = 0
        self._complete_size = 0  # Up to the end of the last whole reading.
        self._is_writing = False

    def summary(self) -> str:
        return f"{self._count} reading{'' if self._count == 1 else 's'} in {self._path}"

    def open(self, may_replace: bool, holds_secrets: bool) -> None:
        is_new = not os.path.lexists(self._path)
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, _PRIVATE)
        if not stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            return
        with contextlib.suppress(OSError):  # Without locks, `_check_is_ours` notices a second run.
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Failed(f"another run is recording to {self._path}") from None
        status = os.fstat(self._descriptor)
        if status.st_size and not may_replace:
            raise Failed(f"{self._path} exists; --force replaces it")
        # Under sudo, the caller's shell may have made the file behind /dev/stdout.
        is_foreign = status.st_uid != os.geteuid() and not (is_new or self._path == "/dev/stdout")
        if holds_secrets and is_foreign:
            raise Failed(f"{self._path} belongs to another user, who could read the command lines")
        self._is_file, self._is_new, self._holds_secrets = True, is_new, holds_secrets
        self._complete_size = status.st_size

    def add(self, reading: bytes) -> None:
        if self._is_file:
            self._check_is_ours()
        try:
            if self._is_file and not self._count:
                self._start_file()
            content = reading if self._count else self._header + reading
            unwritten, self._is_writing = memoryview(content), True
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
        except OSError as error:
            raise Failed(f"{error.strerror}; kept {self.summary()}") from None
        self._count, self._complete_size = self._count + 1, self._complete_size + len(content)
        self._is_writing = False

    def close(self) -> None:
        """Raises Failed if the readings have not reached the disk."""
        if self._descriptor < 0:
            return
        try:
            if self._is_file and self._is_writing:
                os.ftruncate(self._descriptor, self._complete_size)  # Drops half a reading.
            if self._is_file and self._count:
                self._check_is_ours()
                os.fsync(self._descriptor)
            elif self._is_new and not os.fstat(self._descriptor).st_size:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._path)
        except OSError as error:
            raise Failed(f"{self._path} may lack readings: {error.strerror}") from None
        finally:
            os.close(self._descriptor)

    def _start_file(self) -> None:
        """Makes the file private, even if it already existed, and then truncates it."""
        with contextlib.suppress(OSError):  # Another user's file, or a file system without modes.
            os.fchmod(self._descriptor, _PRIVATE)
        if self._holds_secrets and os.fstat(self._descriptor).st_mode & 0o077:
            raise Failed(f"{self._path} cannot be made private, so it gets no command lines")
        self._complete_size, self._is_writing = 0, True
        os.ftruncate(self._descriptor, 0)

    def _check_is_ours(self) -> None:
        """Fails if another program has deleted the file or changed its size."""
        status = os.fstat(self._descriptor)
        # A caller may pass a temporary file that never had a name.
        is_deleted = not status.st_nlink and not self._path.startswith(("/dev/fd/", "/dev/std"))
        if is_deleted or status.st_size != self._complete_size:
            raise Failed(f"another program has deleted or changed {self._path}")
