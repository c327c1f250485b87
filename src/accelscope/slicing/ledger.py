"""The file that remembers every slice. It is replaced whole, so a reader needs no lock."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from accelscope.model.plan import Card, Plan, SliceError
from accelscope.model.snapshot import Accelerator
from accelscope.slicing.disk import replace_file
from accelscope.slicing.orders import checked_name

VERSION = 1
MAX_BYTES = 16 << 20
CDI_KIND = "accelscope.io/slice"
TAG = r"[a-z0-9]{1,24}"

# A record is written before the steps that it stands for, and removed after they are undone.
MAKING, READY, RELEASING = "making", "ready", "releasing"
LOST, RESTORING = "lost", "restoring"  # A reboot took it from the host, and its room is kept.
_STATES = (MAKING, READY, RELEASING, LOST, RESTORING)


class Unreadable(SliceError):
    """The ledger is left as it is, and nothing is changed until it can be read."""


class Record(NamedTuple):
    name: str
    tag: str  # Never used twice, as a name may be.
    card: Card
    plan: Plan
    state: str
    holder: str
    notes: Mapping[str, str]
    created: str
    preload_library: str | None = None
    cdi_dir: str | None = None  # None for the default.
    boot: str | None = None  # The kernel's boot id when it was made.
    is_whole: bool = False  # It only keeps slices off a card that a pod holds whole.

    @property
    def cdi_device(self) -> str:
        return f"{CDI_KIND}={self.name}"

    def is_on(self, card: Card | Accelerator) -> bool:
        """While its UUID cannot be read, a card's id is built from its place. It is still full."""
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
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Unreadable(f"the ledger {path} cannot be read: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise Unreadable(f"the ledger {path} is larger than {MAX_BYTES >> 20} MiB")
    try:
        document = json.loads(content)
        if (version := document["version"]) != VERSION:
            raise Unreadable(f"the ledger {path} has version {version!r}; upgrade accelscope")
        records = [_record(entry) for entry in _typed(document["slices"], list)]
        if any(len({getattr(r, key) for r in records}) < len(records) for key in ("name", "tag")):
            raise ValueError("a slice is in it twice")
    except Unreadable:
        raise
    except (ValueError, LookupError, TypeError, RecursionError, SliceError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise Unreadable(f"the ledger {path} is damaged ({cause}); it is left as it is") from None
    return records


def write(path: str, records: Iterable[Record]) -> None:
    entries = [_plain(record) for record in records]
    try:
        for entry in entries:
            _record(entry)  # One that could not be read again would shut everybody out.
    except (ValueError, TypeError) as error:
        raise SliceError(f"the ledger cannot hold this slice: {error}") from None
    document = {"version": VERSION, "slices": entries}
    content = (json.dumps(document, indent=1) + "\n").encode()
    if len(content) > MAX_BYTES:
        raise SliceError(f"the ledger {path} would grow past {MAX_BYTES >> 20} MiB")
    replace_file(path, content)


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(inner) for name, inner in value._asdict().items()}
    if isinstance(value, tuple | list):
        return [_plain(inner) for inner in value]
    return dict(value) if isinstance(value, Mapping) else value


def _record(entry: Any) -> Record:
    record: Record = _decoded(Record, entry)
    checked_name(record.name)
    if not re.fullmatch(TAG, record.tag) or record.state not in _STATES:
        raise ValueError(f"the tag or state of {record.name} is not valid")
    size, share = record.plan.memory_limit_bytes, record.plan.cores_limit_percent
    if not (size and size > 0 and (share is None or 1 <= share <= 100)):
        raise ValueError(f"a cap of {record.name} is out of range")
    return record


def _decoded(kind: Any, value: Any) -> Any:
    """By the annotations, so that a new field needs only a default."""
    origin, inner = get_origin(kind), get_args(kind)
    if kind is Any or (value is None and NoneType in inner):
        return value
    if origin is UnionType:
        return _decoded(inner[0], value)
    if origin is tuple:
        return tuple(_decoded(inner[0], each) for each in _typed(value, list))
    if origin is Mapping:
        return {key: _decoded(inner[1], each) for key, each in _typed(value, dict).items()}
    if hasattr(kind, "_fields"):
        if unknown := _typed(value, dict).keys() - kind._fields:
            raise ValueError(f"the key {min(unknown)[:40]!r} is unknown")
        return kind(**{key: _decoded(_hints(kind)[key], each) for key, each in value.items()})
    return _typed(value, kind)


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{str(value)[:40]!r} is not of the type {kind.__name__}")
    return value


_hints = cache(get_type_hints)
