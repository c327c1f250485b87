"""Reads and writes the ledger, the JSON file that lists every slice.

The file is replaced atomically, so a reader needs no lock.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from accelscope.host.atomic import is_disk_full, remove_file, replace_state_file
from accelscope.model.plan import CardRef, Plan, SliceError
from accelscope.model.snapshot import Accelerator
from accelscope.slicing.request import checked_name
from accelscope.vendors.catalog import MANUFACTURERS

VERSION = 1
MAX_BYTES = 16 << 20
CDI_KIND = "accelscope.io/slice"
# The variable in a CDI file's hook that holds the record's `summary`.
RECORD_VARIABLE = "ACCELSCOPE_RECORD"
TAG = r"[a-z0-9]{1,24}"

# A record is written before its slice is created, and removed after the slice is destroyed.
MAKING, READY, RELEASING = "making", "ready", "releasing"
# A reboot removed the slice from the host. Its capacity stays reserved.
LOST, RESTORING = "lost", "restoring"
_STATES = (MAKING, READY, RELEASING, LOST, RESTORING)
UNLISTED = "unlisted"  # Never stored. The slice has a CDI file, but this ledger does not list it.

# Suffixes of files beside the ledger. The spare file reserves disk space for one rewrite. An empty
# `.released-TAG` file marks a record that was released when even that space was not enough.
_SPARE, _RELEASED = ".spare", ".released-"
_SPARE_MARGIN_BYTES = 4096
_INVALID = (ValueError, LookupError, TypeError, RecursionError, SliceError)


class Unreadable(SliceError):
    """The ledger cannot be read. It is left as it is, and no slice changes until it can be."""


class _Newer(ValueError):
    """The ledger holds something that a later version of accelscope added."""


class Record(NamedTuple):
    """One slice in the ledger. The field names are the stored keys."""

    name: str
    tag: str  # Unique to this slice, whereas a name may be reused.
    card: CardRef
    plan: Plan
    state: str
    holder: str
    notes: Mapping[str, str]
    created: str
    preload_library: str | None = None
    cdi_dir: str | None = None  # None for the default.
    boot: str | None = None  # The kernel's boot id when the slice was created.
    is_whole: bool = False  # Not a slice: it reserves a card that a pod holds whole.

    @property
    def cdi_device(self) -> str:
        return f"{CDI_KIND}={self.name}"

    def is_on(self, card: CardRef | Accelerator) -> bool:
        """Whether the slice is on this card.

        While a card's UUID cannot be read, its id is built from its position, and its slices must
        still count. So such an id is compared by bus address or index.
        """
        own, by_place = self.card, f"{card.manufacturer}-"
        if own.id == card.id:
            return True
        if own.manufacturer != card.manufacturer:
            return False
        if not (own.id.startswith(by_place) or card.id.startswith(by_place)):
            return False
        if own.bus_address and isinstance(card.bus_address, str):
            return own.bus_address == card.bus_address
        return own.index == card.index


def read(path: str) -> list[Record]:
    """Returns the ledger's records, or none if there is no ledger. Raises Unreadable on a fault."""
    released = _released(path)  # First, because a rewrite removes these files last.
    try:
        with open(path, "rb") as file:
            content = file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES) + 1)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Unreadable(f"the ledger {path} cannot be read: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise Unreadable(f"the ledger {path} is larger than {MAX_BYTES >> 20} MiB")
    try:
        return [record for record in _parsed(content) if record.tag not in released]
    except _Newer as error:
        raise Unreadable(
            f"the ledger {path} is from a newer accelscope ({error}); it is left as it is, so "
            "upgrade accelscope"
        ) from None
    except _INVALID as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise Unreadable(f"the ledger {path} is damaged ({cause}); it is left as it is") from None


def write(path: str, records: Iterable[Record], may_use_spare: bool = False) -> None:
    """Replaces the ledger. The caller holds the ledger's lock.

    Only a step towards a release sets `may_use_spare`, which frees the spare file on a full disk.
    """
    entries = [_plain(record) for record in records]
    content = (json.dumps({"version": VERSION, "slices": entries}, indent=1) + "\n").encode()
    if len(content) > MAX_BYTES:
        raise SliceError(f"the ledger {path} would grow past {MAX_BYTES >> 20} MiB")
    try:
        _parsed(content)  # A ledger that cannot be read back would block every command.
    except _INVALID as error:
        raise SliceError(f"the ledger cannot hold this slice: {error}") from None
    try:
        replace_state_file(path, content)
    except OSError as error:
        if not (may_use_spare and is_disk_full(error)):
            raise
        remove_file(f"{path}{_SPARE}")
        replace_state_file(path, content)
    for tag in _released(path):
        remove_file(f"{path}{_RELEASED}{tag}")
    with contextlib.suppress(OSError), open(f"{path}{_SPARE}", "ab") as spare:
        size = len(content) + _SPARE_MARGIN_BYTES
        os.posix_fallocate(spare.fileno(), 0, size)
        spare.truncate(size)


def mark_released(path: str, tag: str) -> None:
    """Removes a record without needing a free disk block.

    The next `write` completes the removal.
    """
    os.close(os.open(f"{path}{_RELEASED}{tag}", os.O_WRONLY | os.O_CREAT, 0o644))


def summary(record: Record) -> str:
    """Encodes what is needed to count and release a slice without its ledger.

    The text stays the same for the life of the slice.
    """
    plan = record.plan._replace(env={}, nodes=(), mounts=(), files=(), steps=(), undo_steps=())
    notes = {key: value for key, value in record.notes.items() if key == "devices"}
    short = record._replace(plan=plan, state=READY, notes=notes, cdi_dir=None, boot=None)
    return json.dumps(_plain(short), separators=(",", ":"))


def from_summary(text: str) -> Record | None:
    """Decodes a `summary`, or returns None if the text is not valid."""
    try:
        return _record(json.loads(text))
    except _INVALID:
        return None


def _released(path: str) -> set[str]:
    """Returns the tags that `mark_released` has marked."""
    folder, name = os.path.split(path)
    try:
        names, start = os.listdir(folder), name + _RELEASED
    except OSError:
        return set()
    return {each.removeprefix(start) for each in names if each.startswith(start)}


@lru_cache(maxsize=2)
def _parsed(content: bytes) -> tuple[Record, ...]:
    """Parses and validate a ledger. Cached, because comparing bytes costs far less than parsing."""
    document = _typed(json.loads(content), dict)
    if (version := _typed(document["version"], int)) > VERSION:
        raise _Newer(f"it has version {version}")
    if version != VERSION:
        raise ValueError(f"there is no version {version}")
    _check_known(document, ("version", "slices"))
    records = tuple(_record(entry) for entry in _typed(document["slices"], list))
    if any(len({getattr(r, key) for r in records}) < len(records) for key in ("name", "tag")):
        raise ValueError("a slice is in it twice")
    return records


def _check_known(entry: dict[str, Any], keys: Iterable[str]) -> None:
    if unknown := entry.keys() - keys:
        raise _Newer(f"this one does not know the key {min(unknown)[:40]!r}")


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(inner) for name, inner in value._asdict().items()}
    if isinstance(value, tuple | list):
        return [_plain(inner) for inner in value]
    return dict(value) if isinstance(value, Mapping) else value


def _record(entry: Any) -> Record:
    record: Record = _decoded(Record, entry)
    checked_name(record.name)
    if record.state not in _STATES and re.fullmatch("[a-z_-]{1,40}", record.state):
        raise _Newer(f"this one does not know the state {record.state!r}")
    if not re.fullmatch(TAG, record.tag) or record.state not in _STATES:
        raise ValueError(f"the tag or state of {record.name} is not valid")
    if (vendor := record.card.manufacturer) not in MANUFACTURERS:
        raise _Newer(f"this one does not know the vendor {vendor[:40]!r}")
    size, share = record.plan.memory_limit_bytes, record.plan.cores_limit_percent
    if not (size and size > 0 and (share is None or 1 <= share <= 100)):
        raise ValueError(f"a cap of {record.name} is out of range")
    return record


def _decoded(kind: Any, value: Any) -> Any:
    """Converts a JSON value to `kind` by its annotations, so a new field needs only a default."""
    if type(value) is kind:
        return value
    origin, inner = _parts(kind)
    if kind is Any or (value is None and NoneType in inner):
        return value
    if origin is UnionType:
        return _decoded(inner[0], value)
    if origin is tuple:
        return tuple(_decoded(inner[0], each) for each in _typed(value, list))
    if origin is Mapping:
        return {key: _decoded(inner[1], each) for key, each in _typed(value, dict).items()}
    if hasattr(kind, "_fields"):
        _check_known(_typed(value, dict), kind._fields)
        return kind(**{key: _decoded(_hints(kind)[key], each) for key, each in value.items()})
    return _typed(value, kind)


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{str(value)[:40]!r} is not of the type {kind.__name__}")
    return value


@cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind), get_args(kind)


_hints = cache(get_type_hints)
