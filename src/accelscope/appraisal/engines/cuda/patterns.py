"""Fills device memory with an incompressible pattern, and counts the words that still hold it.

Each word is a hash of its offset, combined with a key by exclusive or. So the inverse key writes
the inverse pattern. The comparison counts right words, so a kernel that never ran cannot pass.
"""

from __future__ import annotations

import struct
from array import array
from ctypes import c_uint, c_uint64

from accelscope.appraisal.engines.base import ODD
from accelscope.appraisal.engines.cuda.driver import CudaContext, DeviceMemory, Kernel

_THREADS, _BLOCKS_PER_UNIT = 256, 4
_VECTORS = 4  # Each thread has this many 16-byte accesses in flight.
CHUNK_BYTES = 16 * _VECTORS * _THREADS  # Every buffer is a whole number of these.
_COUNTERS = 8192  # Threads share the counters. With only one, they would queue for it.
_FACTORS = (0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F, 0x165667B1)  # Odd, and one for each word.
_WORD = 0xFFFF_FFFF
_HEADER = ".version 6.0\n.target sm_50\n.address_size 64\n"
EMPTY_PTX = _HEADER + ".visible .entry empty()\n{\nret;\n}\n"


def expected(offset: int, size: int, key: int) -> bytes:
    """Computes a part of the pattern on the host."""
    words = []
    for vector in range(offset // 16, (offset + size) // 16):
        state = (vector + 1) * ODD & _WORD
        state = (state ^ state >> 15) * ODD & _WORD
        state ^= state >> 13
        words += [state * factor & _WORD ^ key for factor in _FACTORS]
    return struct.pack(f"<{len(words)}I", *words)


def write_kernel(entry: str) -> str:
    """Writes the PTX of `fill` or `compare`. The blocks take the buffer's chunks in turn."""
    accesses, pattern, counting = [], [], []
    for vector in range(_VECTORS):
        place, words = f"[%at+{16 * _THREADS * vector}]", range(4 * vector, 4 * vector + 4)
        if entry == "fill":
            accesses.append(f"st.global.v4.b32 {place}, {{{', '.join(f'%p{n}' for n in words)}}};")
        else:
            accesses.append(f"ld.global.v4.b32 {{{', '.join(f'%m{n}' for n in words)}}}, {place};")
        pattern += [
            f"add.u32 %state, %vector, {_THREADS * vector + 1};",
            f"mul.lo.u32 %state, %state, {ODD:#x};",
            "shr.u32 %part, %state, 15;",
            "xor.b32 %state, %state, %part;",
            f"mul.lo.u32 %state, %state, {ODD:#x};",
            "shr.u32 %part, %state, 13;",
            "xor.b32 %state, %state, %part;",
        ]
        for n, factor in zip(words, _FACTORS, strict=True):
            pattern += [f"mul.lo.u32 %p{n}, %state, {factor:#x};", f"xor.b32 %p{n}, %p{n}, %key;"]
            counting += [f"setp.eq.u32 %same, %m{n}, %p{n};", "@%same add.u32 %right, %right, 1;"]
    reporting = [
        "ld.param.u64 %at, [counters];",
        "cvta.to.global.u64 %at, %at;",
        "mov.u32 %part, %ctaid.x;",
        f"mad.lo.u32 %part, %part, {_THREADS}, %thread;",
        f"and.b32 %part, %part, {_COUNTERS - 1};",
        "mul.wide.u32 %wide, %part, 8;",
        "add.u64 %at, %at, %wide;",
        "cvt.u64.u32 %wide, %right;",
        "red.global.add.u64 [%at], %wide;",
    ]
    lines = [
        f".visible .entry {entry}(",
        ".param .u64 buffer, .param .u64 counters, .param .u32 chunks, .param .u32 key)",
        f".maxntid {_THREADS}, 1, 1",
        f".minnctapersm {_BLOCKS_PER_UNIT}",
        "{",
        f".reg .b32 %p<{4 * _VECTORS}>, %m<{4 * _VECTORS}>, %state, %part, %right, %key;",
        ".reg .b32 %thread, %blocks, %chunk, %chunks, %vector;",
        ".reg .b64 %buffer, %at, %wide;",
        ".reg .pred %same, %again;",
        "ld.param.u64 %buffer, [buffer];",
        "cvta.to.global.u64 %buffer, %buffer;",
        "ld.param.u32 %chunks, [chunks];",
        "ld.param.u32 %key, [key];",
        "mov.u32 %thread, %tid.x;",
        "mov.u32 %chunk, %ctaid.x;",
        "mov.u32 %blocks, %nctaid.x;",
        "mov.u32 %right, 0;",
        "CHUNK:",
        '.pragma "nounroll";',
        f"mad.lo.u32 %vector, %chunk, {_VECTORS * _THREADS}, %thread;",
        "mul.wide.u32 %wide, %vector, 16;",
        "add.u64 %at, %buffer, %wide;",
        *(pattern + accesses if entry == "fill" else accesses + pattern + counting),
        "add.u32 %chunk, %chunk, %blocks;",
        "setp.lt.u32 %again, %chunk, %chunks;",
        "@%again bra.uni CHUNK;",
        *(() if entry == "fill" else reporting),
        "ret;",
        "}",
    ]
    return _HEADER + "\n".join(lines) + "\n"


class PatternKernels:
    """The two kernels, compiled for one device. `fill` and `compare` only submit their work.

    They run in two blocks, which suits the first check, until `spread_over` is called.
    """

    def __init__(self, context: CudaContext) -> None:
        self._fill, self._compare = (Kernel(write_kernel(e), e) for e in ("fill", "compare"))
        self._context, self._blocks = context, 2
        self._counters = self.counters()

    def spread_over(self, units: int) -> None:
        self._blocks = units * _BLOCKS_PER_UNIT

    def counters(self) -> DeviceMemory:
        """Allocates the memory in which `compare` counts."""
        return DeviceMemory(self._context, 8 * _COUNTERS)

    def fill(self, buffer: DeviceMemory, key: int) -> None:
        self._launch(self._fill, buffer, self._counters, key)

    def compare(self, buffer: DeviceMemory, key: int, counters: DeviceMemory) -> None:
        self._launch(self._compare, buffer, counters, key)

    def mismatches(self, buffer: DeviceMemory, key: int) -> int:
        self._counters.clear()
        self.compare(buffer, key, self._counters)
        return abs(buffer.size // 4 - total(self._counters))

    def _launch(
        self, kernel: Kernel, buffer: DeviceMemory, counters: DeviceMemory, key: int
    ) -> None:
        chunks, rest = divmod(buffer.size, CHUNK_BYTES)
        if rest:
            raise ValueError(f"a buffer must be a multiple of {CHUNK_BYTES} bytes")
        addresses = c_uint64(buffer.address), c_uint64(counters.address)
        kernel.launch(min(self._blocks, chunks), _THREADS, *addresses, c_uint(chunks), c_uint(key))


def total(counters: DeviceMemory) -> int:
    return sum(array("Q", counters.read(0, counters.size)))
