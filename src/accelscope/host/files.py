"""Reads files under the host root, and turns each failure into an `Absent` with its reason."""

from __future__ import annotations

import errno
import os

from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, CallLog

MAX_FILE_BYTES = 32 * 1024 * 1024
_CHUNK = 16_384
_MAX_STEPS = 256
_REASONS = {
    errno.ENOENT: Reason.UNSUPPORTED,
    errno.ENOTDIR: Reason.UNSUPPORTED,
    errno.EINVAL: Reason.UNSUPPORTED,
    errno.ENODATA: Reason.UNSUPPORTED,
    errno.ENOTTY: Reason.UNSUPPORTED,
    errno.EOPNOTSUPP: Reason.UNSUPPORTED,
    errno.EACCES: Reason.PERMISSION,
    errno.EPERM: Reason.PERMISSION,
    errno.ENODEV: Reason.DEVICE_LOST,
    errno.EFBIG: Reason.INVALID_DATA,
}


def read_bytes(path: str, dir_fd: int | None = None, cut_at: int | None = None) -> bytes:
    """Returns the whole file, or its first `cut_at` bytes. Twice as fast as open() on procfs."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOCTTY, dir_fd=dir_fd)
    try:
        if cut_at is not None:
            return os.read(descriptor, cut_at)
        content = bytearray()
        while chunk := os.read(descriptor, _CHUNK):
            content += chunk
            if len(content) > MAX_FILE_BYTES:
                raise OSError(errno.EFBIG, f"larger than {MAX_FILE_BYTES >> 20} MiB")
        return bytes(content)
    finally:
        os.close(descriptor)


def read_saved_text(path: str, kind: str, max_bytes: int, max_text: str) -> str:
    """Reads a file that a user wrote, in whatever Unicode encoding the editor saved it.

    Raises ValueError, which names the `kind` of file and gives its limit as `max_text`.
    """
    import json  # A plain reading does not need it.

    try:
        with open(path, "rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise ValueError(f"the {kind} file {path}: {error.strerror}") from None
    if len(content) > max_bytes:
        raise ValueError(f"the {kind} file {path} is over {max_text}")
    return content.decode(json.detect_encoding(content), errors="replace")


def as_text(content: bytes) -> str:
    return content.decode(errors="replace")


def why_failed(what: str, error: OSError, fix: str = "run as root") -> Absent:
    """Turns an OSError into an `Absent`. `fix` is appended if permission was denied."""
    reason = _REASONS.get(error.errno or errno.EIO, Reason.DRIVER_ERROR)
    advice = f"; {fix}" if reason is Reason.PERMISSION else ""
    return Absent(reason, f"{what}: {error.strerror}{advice}")


def parse_integer(text: str, what: str) -> int | Absent:
    """Parses a decimal number, or a hexadecimal number after 0x.

    int() alone would also accept underscores and non-ASCII digits.
    """
    if text.isascii() and "_" not in text and len(text) < 32:
        try:
            return int(text, 16 if text.startswith("0x") else 10)
        except ValueError:
            pass
    return Absent(Reason.INVALID_DATA, f"{what} holds {text[:40]!r}, which is not a number")


class Host:
    """Reads the machine's /proc, /sys, /dev, /etc, /run and /var, which may be under a root folder.

    Methods take paths as the host itself sees them, such as /proc/stat.
    """

    def __init__(self, root: str = "/", wakes_cards: bool = False) -> None:
        self.root = os.path.realpath(root).rstrip("/")
        self.wakes_cards = wakes_cards  # A sleeping card is read like any other, which wakes it.

    def path(self, path: str) -> str:
        """Returns the path at which this process can open the host's file."""
        return self.root + path

    def exists(self, path: str) -> bool:
        return os.path.exists(self.root + path)

    def text(self, path: str) -> str | Absent:
        try:
            # An archiver pads a copy of a sysfs file with NULs, to the size that sysfs claims.
            content = read_bytes(self.root + path).rstrip(b"\0")
            # Nearly every file is ASCII, which spares a reading the import of the other codec.
            return content.decode("utf-8" if content.isascii() else "utf-8-sig", "replace").strip()
        except OSError as error:
            return why_failed(path, error)

    def integer(self, path: str) -> int | Absent:
        text = self.text(path)
        return text if isinstance(text, Absent) else parse_integer(text, path)

    def listing(self, path: str) -> list[str] | Absent:
        try:
            return sorted(os.listdir(self.root + path))
        except OSError as error:
            return why_failed(path, error)

    def names(self, path: str) -> list[str]:
        """Lists a folder, and returns an empty list if it cannot be read. `listing` says why."""
        listing = self.listing(path)
        return [] if isinstance(listing, Absent) else listing

    def link(self, path: str) -> str | None:
        try:
            return os.readlink(self.root + path)
        except OSError:
            return None

    def resolve(self, path: str) -> str:
        """Returns the real path, with the root in front, so that two paths can be compared."""
        return os.path.realpath(self.root + path)

    def within_root(self, path: str) -> str:
        """Resolves links as the host would, so that an absolute link stays under the host root."""
        done, rest = "", path.split("/")[::-1]
        for _ in range(_MAX_STEPS if self.root else 0):
            if not rest:
                return done if self.exists(done) else path
            step = os.path.normpath(f"{done}/{rest.pop()}").rstrip("/")
            try:
                target = os.readlink(self.root + step) if step else None
            except FileNotFoundError:
                return path
            except OSError:  # Not a link.
                target = None
            if target is None:
                done = step
            else:
                done = "" if target.startswith("/") else done
                rest += target.split("/")[::-1]
        return path

    def boot_id(self) -> str | None:
        """The kernel's random id of this boot, which containers share with their host."""
        text = self.text("/proc/sys/kernel/random/boot_id")
        return text if isinstance(text, str) else None

    def node_name(self) -> str:
        """Returns the machine's host name."""
        # /etc/hostname comes first, because in a container the kernel's file has the container's
        # name.
        if self.root:
            for path in ("/etc/hostname", "/proc/sys/kernel/hostname"):
                text = self.text(path)
                for line in () if isinstance(text, Absent) else text.splitlines():
                    if line.strip() and not line.startswith("#"):
                        return line.strip()
        return os.uname().nodename


class LoggingHost(Host):
    """A Host that records each file that it reads in a call log, as `Calls` does for a library."""

    def __init__(self, host: Host, answers: CallLog) -> None:
        self.root = host.root
        self.wakes_cards = host.wakes_cards
        self.answers = answers

    def text(self, path: str) -> str | Absent:
        self.answers[path] = PENDING
        text = super().text(path)
        failed = isinstance(text, Absent) and text.detail.removeprefix(f"{path}: ")
        self.answers[path] = failed or "ok"
        return text
