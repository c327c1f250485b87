"""Sets up the limiter, our preload library that caps CUDA and HIP programs, and reads its account.

A caps folder holds a copy of the library, the caps and the account that all capped processes share.
The library reads the files beside itself, so a process needs nothing but the library's path.
docs/limiter.md describes both formats, and limiter/ has the library's source.
"""

from __future__ import annotations

import fcntl
import os
import pkgutil
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.model.plan import SliceError
from accelscope.model.units import MIB

LIBRARY = "libaccelscope-limiter.so"
# The libraries in the package. The second sets a slice's variables in each of its programs.
LIMITER, VARIABLES = "limiter", "limiter-variables"
CAPS = "caps"
ACCOUNT = "account"
CONTAINER_FOLDER = "/usr/local/accelscope/limiter"
MANUFACTURERS = ("nvidia", "iluvatar", "amd")
MACHINES = ("x86_64", "aarch64")
CONTEXT_BYTES = 500 * MIB  # No driver call gives a context's size, so each is charged this much.
MAX_CARDS = 16

# These follow `struct account_file` in limiter/account.h.
_MAGIC, _VERSION, _ROWS = b"ACSLACCT", 1, 1024
_HEADER = struct.Struct("<8sII48x")  # The magic, the version and the number of rows ever taken.
_CARD = struct.Struct("<QQQ40x")  # The peak, the refusals and the busy time.
_ROW = struct.Struct(f"<Q{MAX_CARDS}Q56x")  # The owner's number, and its use of each card.
_ROWS_AT = _HEADER.size + MAX_CARDS * _CARD.size
_ACCOUNT_BYTES = _ROWS_AT + _ROWS * _ROW.size
_FLOCK = struct.Struct("hhqqi4x")


class Cap(NamedTuple):
    """The caps on one card. The card is recognized by its UUID or by its bus address."""

    uuid: str | None
    bus_address: str | None
    memory_bytes: int | None
    cores_percent: int | None = None
    context_bytes: int = CONTEXT_BYTES


class AccountedUse(NamedTuple):
    """What the account says of one card. Both sizes include the charge for each context."""

    used_bytes: int
    peak_bytes: int
    refusals: int
    busy_seconds: float  # Measured only under a cap on the cores.


def library(name: str = LIMITER) -> bytes:
    """Returns a library for this processor, or raises `SliceError` with the reason."""
    machine = os.uname().machine
    if machine not in MACHINES:
        raise SliceError(
            f"accelscope's limiter library exists for x86-64 and aarch64, and this is {machine}"
        )
    try:
        content = pkgutil.get_data(__name__, f"{name}-{machine}.so")  # It may be in a zipapp.
    except OSError:
        content = None
    if not content:
        raise SliceError(
            "this copy of accelscope was built without its limiter library; install it with pip, "
            "or run `make limiter` in its source folder"
        )
    _check_glibc(content)
    return content


def _check_glibc(content: bytes) -> None:
    """Refuses a library that another machine's own compiler built: it would stop every program."""
    needed = max(map(int, re.findall(rb"\0GLIBC_2\.([0-9]+)", content)), default=0)
    try:
        ours = re.match(r"glibc 2\.([0-9]+)", os.confstr("CS_GNU_LIBC_VERSION") or "")
    except (OSError, ValueError):  # musl has no such setting.
        return
    if ours and int(ours[1]) < needed:
        raise SliceError(
            f"accelscope's limiter library was built for glibc 2.{needed}, and this machine has "
            f"2.{ours[1]}; install accelscope with pip, or build it again with ziglang installed"
        )


def packaged_path() -> str:
    """Returns the limiter's path in the package. No such file exists in a zipapp."""
    return os.path.join(os.path.dirname(__file__), f"{LIMITER}-{os.uname().machine}.so")


def why_missing(name: str = LIMITER) -> str | None:
    """Returns the reason why there is no library, or None if there is one."""
    try:
        library(name)
    except SliceError as error:
        return str(error)
    return None


def caps_text(caps: Sequence[Cap]) -> str:
    """Returns the content of a caps file. A card that it does not name gets no memory."""
    if not 0 < len(caps) <= MAX_CARDS:
        raise SliceError(f"the limiter caps 1 to {MAX_CARDS} cards at once, not {len(caps)}")
    return "".join(("accelscope-caps 1\n", *map(_card_line, caps), "end\n"))


def _card_line(cap: Cap) -> str:
    uuid = (cap.uuid or "").lower().removeprefix("gpu-").replace("-", "")
    bus = re.fullmatch(
        r"0*([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", (cap.bus_address or "").lower()
    )
    is_uuid = re.fullmatch("[0-9a-f]{32}", uuid)
    if not (is_uuid or bus):
        raise SliceError("the limiter needs the card's UUID or bus address, and it has neither")
    if cap.cores_percent is not None and not 1 <= cap.cores_percent <= 100:
        raise SliceError(f"a cap on the cores must be 1 to 100%, not {cap.cores_percent}%")
    for size in (cap.memory_bytes or 0, cap.context_bytes):
        if not 0 <= size < 1 << 52:
            raise SliceError(f"the limiter cannot count {size} bytes")
    fields = {
        "uuid": uuid if is_uuid else None,
        "bus": bus[1] if bus else None,
        "memory": cap.memory_bytes,
        "cores": cap.cores_percent,
        "context": cap.context_bytes,
    }
    words = (f"{key}={'-' if value is None else value}" for key, value in fields.items())
    return f"card {' '.join(words)}\n"


def empty_account() -> bytes:
    """Returns the content of a new account."""
    return _HEADER.pack(_MAGIC, _VERSION, 0).ljust(_ACCOUNT_BYTES, b"\0")


def is_account(path: str) -> bool:
    """Whether a file has the size and the header of an account. Raises OSError if it is unread."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size != _ACCOUNT_BYTES:
            return False
        magic, version, taken = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
    return (magic, version) == (_MAGIC, _VERSION) and taken <= _ROWS


def write_folder(folder: str, caps: Sequence[Cap]) -> str:
    """Fills a new caps folder, and returns the path of the library to preload."""
    folder = os.path.abspath(folder)
    files = (
        (ACCOUNT, empty_account(), 0o644),
        (CAPS, caps_text(caps).encode(), 0o444),
        (LIBRARY, library(), 0o555),
    )
    os.makedirs(folder, exist_ok=True)
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        raise SliceError(f"no library can be loaded from {folder}, which is mounted noexec")
    for name, content, mode in files:
        with open(os.path.join(folder, name), "xb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(content)
    return os.path.join(folder, LIBRARY)


def preload_value(path: str, inherited: str | None) -> str:
    """Returns LD_PRELOAD with the library added. An outer cap in `inherited` still holds."""
    if re.search(r"[\s:$]", path):
        raise SliceError(f"LD_PRELOAD cannot name {path!r}, which has a space, a colon or a $")
    return f"{inherited}:{path}" if inherited else path


def read_account(folder: str) -> tuple[AccountedUse, ...]:
    """Returns the use of each card, in the order of the caps. Raises `SliceError` if it cannot."""
    try:
        with open(os.path.join(folder, CAPS), "rb") as file:
            count = file.read(4096).count(b"\ncard ")
        with open(os.path.join(folder, ACCOUNT), "rb") as file:
            content = file.read(_ACCOUNT_BYTES + 1)
            is_whole = len(content) == _ACCOUNT_BYTES and 0 < count <= MAX_CARDS
            magic, version, taken = _HEADER.unpack_from(content) if is_whole else (b"", 0, 0)
            if (magic, version) != (_MAGIC, _VERSION) or taken > _ROWS:
                raise SliceError(f"the account in {folder} is damaged, or of a later version")
            starts = (_ROWS_AT + row * _ROW.size for row in range(taken))
            rows = [
                _ROW.unpack_from(content, at)[1:] for at in starts if _is_held(file.fileno(), at)
            ]
    except OSError as error:
        raise SliceError(f"cannot read the account in {folder}: {error.strerror}") from error
    cards = _CARD.iter_unpack(content[_HEADER.size : _HEADER.size + count * _CARD.size])
    return tuple(
        AccountedUse(sum(row[card] for row in rows), peak, refusals, busy / 1e9)
        for card, (peak, refusals, busy) in enumerate(cards)
    )


def _is_held(file: int, at: int) -> bool:
    """Whether a live process holds the lock on the row that starts at this offset."""
    answer = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, at, 1, 0))
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)
