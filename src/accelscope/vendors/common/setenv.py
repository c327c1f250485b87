"""Builds a shared object that sets environment variables as it loads.

Enforcing libraries read their caps from the environment, and a CDI device's variables reach only a
container's first process and its children. `podman exec`, `docker exec`, `sudo` and `ssh` start
programs without them. /etc/ld.so.preload reaches every program, so this object is listed there.
HAMi-core's own /overrideEnv cannot serve: it is read after the limits have been fixed.

A host need have no compiler, so the file is assembled here. It is the equivalent of:

    __attribute__((constructor)) static void set(void) { setenv("NAME", "value", 1); ... }
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from accelscope.vendors.common.elf import own_machine

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELA = struct.Struct("<QIIq")
_ENTRY = struct.Struct("<qQ")
_ET_DYN, _PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 3, 1, 2, 0x6474E551
_DT_NULL, _DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA = 0, 1, 4, 5, 6, 7
_DT_RELASZ, _DT_RELAENT, _DT_STRSZ, _DT_SYMENT, _DT_INIT = 8, 9, 10, 11, 12
_READ_EXECUTE, _READ_WRITE, _GLOBAL_FUNCTION = 5, 6, 0x12
_SEGMENTS = 4
_PAGE = 1 << 16  # The largest that an aarch64 kernel has.


class Variable(NamedTuple):
    name: str
    value: str
    overwrites: bool = True


class _Call(NamedTuple):
    """The arguments of one setenv, with the strings as addresses."""

    name: int
    value: int
    overwrites: bool


def _x86_64(start: int, calls: Sequence[_Call], setenv: int) -> bytes:
    code = bytearray(b"\x50")  # push %rax, which aligns the stack

    def relative(opcode: bytes, address: int) -> None:
        code.extend(opcode + struct.pack("<i", address - (start + len(code) + len(opcode) + 4)))

    for call in calls:
        relative(b"\x48\x8d\x3d", call.name)  # lea name(%rip), %rdi
        relative(b"\x48\x8d\x35", call.value)  # lea value(%rip), %rsi
        code.extend(b"\xba" + struct.pack("<i", call.overwrites))  # mov $overwrites, %edx
        relative(b"\xff\x15", setenv)  # call *setenv(%rip)
    return bytes(code + b"\x58\xc3")  # pop %rax; ret


def _aarch64(start: int, calls: Sequence[_Call], setenv: int) -> bytes:
    words = [0xA9BF7BFD]  # stp x29, x30, [sp, #-16]!

    def relative(opcode: int, address: int) -> None:
        distance = address - (start + 4 * len(words))
        words.append(opcode | (distance & 3) << 29 | (distance >> 2 & 0x7FFFF) << 5)

    for call in calls:
        relative(0x10000000, call.name)  # adr x0, name
        relative(0x10000001, call.value)  # adr x1, value
        words.append(0x52800002 | call.overwrites << 5)  # mov w2, #overwrites
        relative(0x58000010, setenv)  # ldr x16, setenv
        words.append(0xD63F0200)  # blr x16
    words += [0xA8C17BFD, 0xD65F03C0]  # ldp x29, x30, [sp], #16; ret
    return struct.pack(f"<{len(words)}I", *words)


class _Processor(NamedTuple):
    assemble: Callable[[int, Sequence[_Call], int], bytes]
    glob_dat: int  # The relocation that stores a symbol's address.


X86_64, AARCH64 = 62, 183  # As ELF numbers them.
_PROCESSORS = {X86_64: _Processor(_x86_64, 6), AARCH64: _Processor(_aarch64, 1025)}


def is_available() -> bool:
    return own_machine() in _PROCESSORS


def shared_object(variables: Sequence[Variable], machine: int | None = None) -> bytes:
    """The file's content, for our own processor unless `machine` names another."""
    machine = machine or own_machine()
    processor = _PROCESSORS[machine]
    image = bytearray(_HEADER.size + _SEGMENTS * _SEGMENT.size)

    def add(content: bytes) -> int:
        image.extend(bytes(-len(image) % 8))
        image.extend(content)
        return len(image) - len(content)

    # The file is mapped twice: to be run, and one page higher to be written by the loader.
    slot = _PAGE + add(bytes(8))
    names = b"\0libc.so.6\0setenv\0"
    symbols = bytes(_SYMBOL.size) + _SYMBOL.pack(names.index(b"setenv"), _GLOBAL_FUNCTION, *[0] * 4)
    calls = [
        _Call(add(f"{name}\0".encode()), add(f"{value}\0".encode()), overwrites)
        for name, value, overwrites in variables
    ]
    entries = {
        _DT_INIT: add(processor.assemble(add(b""), calls, slot)),
        _DT_NEEDED: names.index(b"libc"),
        _DT_HASH: add(struct.pack("<5I", 1, 2, 0, 0, 0)),  # One empty bucket: it exports nothing.
        _DT_STRTAB: add(names),
        _DT_STRSZ: len(names),
        _DT_SYMTAB: add(symbols),
        _DT_SYMENT: _SYMBOL.size,
        _DT_RELA: add(_RELA.pack(slot, processor.glob_dat, 1, 0)),
        _DT_RELASZ: _RELA.size,
        _DT_RELAENT: _RELA.size,
        _DT_NULL: 0,
    }
    dynamic = add(b"".join(_ENTRY.pack(*entry) for entry in entries.items()))
    if len(image) > _PAGE:
        raise ValueError("the variables do not fit in one page")

    def segment(kind: int, flags: int, offset: int, base: int, alignment: int) -> bytes:
        address, size = base + offset, len(image) - offset
        return _SEGMENT.pack(kind, flags, offset, address, address, size, size, alignment)

    table = (0, _HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, _SEGMENTS, 0, 0, 0)
    headers = (
        _HEADER.pack(b"\x7fELF\x02\x01\x01", _ET_DYN, machine, 1, *table)
        + segment(_PT_LOAD, _READ_EXECUTE, 0, 0, _PAGE)
        + segment(_PT_LOAD, _READ_WRITE, 0, _PAGE, _PAGE)
        + segment(_PT_DYNAMIC, _READ_WRITE, dynamic, _PAGE, 8)
        + _SEGMENT.pack(_PT_GNU_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16)
    )
    return headers + image[len(headers) :]
