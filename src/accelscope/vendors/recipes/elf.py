"""What a shared object says of itself, read without loading it."""

from __future__ import annotations

import os
import struct
from functools import cache
from typing import NamedTuple

_HEADER = struct.Struct("<6s10xHH12xQ16xH6x")  # Of a 64-bit, little-endian file.
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_ENTRY = struct.Struct("<qQ")
_MAGIC = b"\x7fELF\x02\x01"
_ET_DYN = 3
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_FLAGS_1 = 1, 5, 0x6FFFFFFB
_DF_1_PIE = 0x08000000
_MAX_DYNAMIC_BYTES = 1 << 16
_MAX_NAME_BYTES = 256
_NOT_ONE = "is not a 64-bit ELF shared object"


class SharedObject(NamedTuple):
    needed: tuple[str, ...]


def shared_object(path: str) -> SharedObject | str:
    """Or why this machine's loader would not take it, as words that follow the path."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    try:
        return _parse(descriptor)
    except (OSError, OverflowError, struct.error):
        return _NOT_ONE
    finally:
        os.close(descriptor)


@cache
def _own_machine() -> int:
    with open("/proc/self/exe", "rb") as program:
        return int(_HEADER.unpack(program.read(_HEADER.size))[2])


def _parse(file: int) -> SharedObject | str:
    magic, kind, machine, table, count = _HEADER.unpack(os.pread(file, _HEADER.size, 0))
    if magic != _MAGIC or kind != _ET_DYN:
        return _NOT_ONE
    if machine != _own_machine():
        return "is built for another kind of processor"
    segments = list(_SEGMENT.iter_unpack(os.pread(file, _SEGMENT.size * count, table)))
    if any(offset + size > os.fstat(file).st_size for _, offset, _, size in segments):
        return "is cut short"
    entries = []
    for kind, offset, _, size in segments:
        if kind == _PT_DYNAMIC:
            entries = list(
                _ENTRY.iter_unpack(os.pread(file, min(size, _MAX_DYNAMIC_BYTES), offset))
            )
    values = dict(entries)
    if values.get(_DT_FLAGS_1, 0) & _DF_1_PIE:
        return "is a program, not a shared object"
    for kind, offset, address, size in segments:
        if kind == _PT_LOAD and address <= values.get(_DT_STRTAB, -1) < address + size:
            strings = offset + values[_DT_STRTAB] - address
            starts = (strings + value for tag, value in entries if tag == _DT_NEEDED)
            names = (os.pread(file, _MAX_NAME_BYTES, at).partition(b"\0")[0] for at in starts)
            return SharedObject(tuple(map(os.fsdecode, names)))
    return _NOT_ONE
