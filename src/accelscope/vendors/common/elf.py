"""Reads a shared object's dependencies and symbols from its ELF file, without loading it.

On failure the public functions return a phrase that follows the path in a message, such as "is cut
short".
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_HEADER = struct.Struct("<6s10xHH12xQ16xH6x")  # Of a 64-bit, little-endian file.
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_ENTRY = struct.Struct("<qQ")
_NEED = struct.Struct("<8xII")
_NEEDED_VERSION = struct.Struct("<4xH2xII")
_RELA = struct.Struct("<12xI8x")
_SYMBOL = struct.Struct("<IBxH16x")
_MAGIC = b"\x7fELF\x02\x01"
_ET_DYN = 3
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_FLAGS_1 = 1, 5, 0x6FFFFFFB
_DT_PLTRELSZ, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_JMPREL = 2, 6, 7, 8, 23
_DT_BIND_NOW, _DT_FLAGS, _DT_VERSYM, _DT_VERNEED = 24, 30, 0x6FFFFFF0, 0x6FFFFFFE
_DT_HASH, _DT_GNU_HASH = 4, 0x6FFFFEF5
_DF_BIND_NOW, _DF_1_NOW, _DF_1_PIE = 8, 1, 0x08000000
_STB_GLOBAL, _VER_FLG_WEAK = 1, 2
_STT_FUNC, _STT_GNU_IFUNC = 2, 10
_MAX_VERSIONS, _MAX_RELOCATIONS, _MAX_SYMBOLS = 128, 1 << 20, 1 << 20
_MAX_DYNAMIC_BYTES = 1 << 16
_MAX_NAME_BYTES = 256
_NOT_SHARED_OBJECT = "is not a 64-bit ELF shared object"


class SharedObject(NamedTuple):
    """A shared object that this machine can load, and the libraries that it links to."""

    needed: tuple[str, ...]


class Imports(NamedTuple):
    """What the loader must find in other libraries for a program to start."""

    versions: tuple[str, ...]  # Such as GLIBC_2.34.
    symbols: tuple[str, ...]  # Unversioned symbols that are bound at load time, not lazily.


def shared_object(path: str) -> SharedObject | str:
    """Parses a shared object, or says why this machine's loader would reject it."""
    return _with_file(path, _Dynamic.shared_object)


def imports_of(path: str) -> Imports | str:
    """Returns the symbols and versions that a shared object imports, or why it is unusable."""
    return _with_file(path, _Dynamic.imports)


def functions_of(path: str) -> frozenset[str] | str:
    """Returns the functions that a shared object exports, or why it is unusable."""
    return _with_file(path, _Dynamic.functions)


def _with_file(path: str, read: Callable[[_Dynamic], T]) -> T | str:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    try:
        parsed = _parse(descriptor)
        return parsed if isinstance(parsed, str) else read(parsed)
    except (OSError, LookupError, OverflowError, struct.error):
        return _NOT_SHARED_OBJECT
    finally:
        os.close(descriptor)


@cache
def own_machine() -> int:
    """Returns the ELF machine type of the running interpreter."""
    with open("/proc/self/exe", "rb") as program:
        return int(_HEADER.unpack(program.read(_HEADER.size))[2])


def _parse(file: int) -> _Dynamic | str:
    magic, kind, machine, table, count = _HEADER.unpack(os.pread(file, _HEADER.size, 0))
    if magic != _MAGIC or kind != _ET_DYN:
        return _NOT_SHARED_OBJECT
    if machine != own_machine():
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
    return _Dynamic(file, segments, entries)


class _Dynamic:
    """Reads an ELF file's dynamic section, and the tables that it points to."""

    def __init__(self, file: int, segments: list[Any], entries: list[Any]) -> None:
        self._file, self._segments, self._entries = file, segments, entries
        self._values = dict(entries)

    def shared_object(self) -> SharedObject:
        self._read(self._values[_DT_STRTAB], 1)
        return SharedObject(tuple(self._name(at) for tag, at in self._entries if tag == _DT_NEEDED))

    def imports(self) -> Imports:
        return Imports(tuple(self._versions()), tuple(dict.fromkeys(self._bound_at_start())))

    def functions(self) -> frozenset[str]:
        size = min(self._symbol_count(), _MAX_SYMBOLS) * _SYMBOL.size
        return frozenset(
            self._name(name)
            for name, info, section in _SYMBOL.iter_unpack(
                self._read(self._values[_DT_SYMTAB], size)
            )
            if section and info >> 4 and info & 15 in (_STT_FUNC, _STT_GNU_IFUNC)
        )

    def _symbol_count(self) -> int:
        """Counts the dynamic symbols, which only the hash table allows.

        In a GNU hash table, an odd word ends the last bucket's chain.
        """
        if _DT_GNU_HASH not in self._values:
            return self._words(self._values[_DT_HASH], 2)[1]
        count, first, filters, _ = self._words(self._values[_DT_GNU_HASH], 4)
        buckets = self._values[_DT_GNU_HASH] + 16 + 8 * filters
        last = max(self._words(buckets, count), default=0)
        if last < first:
            return first
        while not self._words(buckets + 4 * (count + last - first), 1)[0] & 1:
            last += 1
        return last + 1

    def _words(self, at: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self._read(at, 4 * min(count, _MAX_SYMBOLS)))

    def _versions(self) -> Iterator[str]:
        if _DT_VERNEED not in self._values:
            return
        for at, (first, _) in self._chain(self._values[_DT_VERNEED], _NEED):
            for _, (flags, name, _) in self._chain(at + first, _NEEDED_VERSION):
                if not flags & _VER_FLG_WEAK:
                    yield self._name(name)

    def _chain(self, at: int, entry: struct.Struct) -> Iterator[tuple[int, Any]]:
        """Walks a linked list in which each entry's last field is the offset of the next."""
        for _ in range(_MAX_VERSIONS):
            yield at, (fields := entry.unpack(self._read(at, entry.size)))
            if not fields[-1]:
                return
            at += fields[-1]

    def _bound_at_start(self) -> Iterator[str]:
        values, tables = self._values, [(_DT_RELA, _DT_RELASZ)]
        flags, more_flags = values.get(_DT_FLAGS, 0), values.get(_DT_FLAGS_1, 0)
        if _DT_BIND_NOW in values or flags & _DF_BIND_NOW or more_flags & _DF_1_NOW:
            tables.append((_DT_JMPREL, _DT_PLTRELSZ))
        for start, size in (table for table in tables if values.get(table[1])):
            table = self._read(values[start], min(values[size], _MAX_RELOCATIONS * _RELA.size))
            for index in sorted({index for (index,) in _RELA.iter_unpack(table)} - {0}):
                symbol = self._read(values[_DT_SYMTAB] + index * _SYMBOL.size, _SYMBOL.size)
                name, info, section = _SYMBOL.unpack(symbol)
                if not section and info >> 4 == _STB_GLOBAL and not self._has_version(index):
                    yield self._name(name)

    def _has_version(self, symbol: int) -> bool:
        table = self._values.get(_DT_VERSYM)
        return bool(table and int.from_bytes(self._read(table + 2 * symbol, 2), "little") > 1)

    def _name(self, at: int) -> str:
        text = self._read(self._values[_DT_STRTAB] + at, _MAX_NAME_BYTES)
        return os.fsdecode(text.partition(b"\0")[0])

    def _read(self, wanted: int, count: int) -> bytes:
        """Reads `count` bytes at the virtual address `wanted`."""
        for kind, offset, address, size in self._segments:
            if kind == _PT_LOAD and address <= wanted < address + size:
                return os.pread(self._file, count, offset + wanted - address)
        raise LookupError(wanted)
