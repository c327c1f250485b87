"""Writes the PTX of the kernels that repeat one multiply-add instruction.

Each kernel is `product(operands, sums, buffer, last_byte, rounds)`. `operands` holds the rows of A
and then the rows of B. Every group of threads adds A·Bᵀ to its accumulators in each round. Each
thread then hashes its accumulators, and adds the hash to its own 64-bit word in `sums`. Only a
kernel that streams memory uses `buffer`, whose size must be a power of two.

The layouts of the fragments and the shared-memory descriptor are those of the PTX ISA. CUTLASS
states them too, in cute/atom/mma_traits_sm*.hpp and cute/arch/mma_sm90_desc.hpp.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from accelscope.appraisal.engines.base import ODD
from accelscope.appraisal.engines.cuda.instructions import Instruction

STREAMED_BYTES = 8192  # For each block and round. It should take about half of a card's bandwidth.
_ROUNDS_AHEAD = 4
_ROTATION = 15
_WORD = 0xFFFF_FFFF
_CHUNK_BYTES = 16  # Four neighboring threads hold this much of a row, one register each.
_SWIZZLE_BYTES = 1024  # The 128-byte swizzle repeats after 8 rows.
# From the top: the 128-byte swizzle, the distance between groups of 8 rows, and an unused offset.
_DESCRIPTOR = 1 << 62 | _SWIZZLE_BYTES // 16 << 32 | 1 << 16


class Tile(NamedTuple):
    """The product that one group of threads computes, and how a block is made of such groups."""

    a_rows: int
    b_rows: int
    row_bytes: int
    group_threads: int
    block_threads: int  # A block takes over half of a multiprocessor's registers.
    products_per_round: int


class Loop(NamedTuple):
    """A kernel. `cells[t]` has the row and column of each accumulator of a group's thread t."""

    ptx: str
    tile: Tile
    cells: list[list[tuple[int, int]]]


class _Parts(NamedTuple):
    """The lines before, inside and after a kernel's loop."""

    tile: Tile
    cells: list[list[tuple[int, int]]]
    setup: list[str]
    body: list[str]
    after: tuple[str, ...] = ()


def write(instruction: Instruction, streams: bool = False) -> Loop:
    """Writes a kernel. If it `streams`, it hashes the sum of the words that it read as well."""
    parts = {"fma": _fma, "mma": _mma, "wgmma": _wgmma}[instruction.family](instruction)
    hashed = [f"%c{number}" for number in range(len(parts.cells[0]))]
    if streams:
        parts, hashed = _streaming(parts), [*hashed, "%seen"]
    return Loop(_kernel(instruction, parts, hashed), parts.tile, parts.cells)


def digest(words: Iterable[int]) -> int:
    """Hashes a thread's accumulators as the kernels do. Any change to one word changes the hash."""
    state = ODD
    for word in words:
        state = (state ^ word) * ODD & _WORD
        state = (state << _ROTATION | state >> 32 - _ROTATION) & _WORD
    return state


def _fma(instruction: Instruction) -> _Parts:
    """Gives each thread 4 by 4 sums of 8 terms. One branch serves 512 instructions."""
    tile = Tile(32, 16, 32, 32, 512, 4)
    setup = [
        *_LANE,
        *_address("%from_a", "%quad", tile.row_bytes),
        *_address("%from_b", "%in_quad", tile.row_bytes),
    ]
    for i, k in product(range(4), range(8)):
        a_at, b_at = 8 * i * tile.row_bytes, (tile.a_rows + 4 * i) * tile.row_bytes
        setup.append(f"ld.global.b32 %a{8 * i + k}, [%from_a+{a_at + 4 * k}];")
        setup.append(f"ld.global.b32 %b{8 * i + k}, [%from_b+{b_at + 4 * k}];")
    body = [
        f"{instruction} %c{4 * i + j}, %a{8 * i + k}, %b{8 * j + k}, %c{4 * i + j};"
        for _, k, i, j in product(range(tile.products_per_round), range(8), range(4), range(4))
    ]
    cells = [
        [(8 * i + lane // 4, 4 * j + lane % 4) for i, j in product(range(4), range(4))]
        for lane in range(32)
    ]
    return _Parts(tile, cells, setup, body)


def _mma(instruction: Instruction) -> _Parts:
    """Gives each warp a 32 by 32 product, as 8 or 16 independent chains of instructions.

    The layout is the same in bytes for every type. Of each 8 rows and each 16 bytes along K, a
    thread holds word `lane % 4` of row `lane // 4`. Of each 8 by 8 sums it holds two.
    """
    tile = Tile(32, 32, 128, 32, 512, 1)
    setup = [
        *_LANE,
        *_address("%from_a", "%quad", tile.row_bytes),
        "mul.wide.u32 %wide, %in_quad, 4;",
        "add.u64 %from_a, %from_a, %wide;",
    ]
    for i, chunk in product(range(4), range(8)):
        at = 8 * i * tile.row_bytes + chunk * _CHUNK_BYTES
        setup.append(f"ld.global.b32 %a{8 * i + chunk}, [%from_a+{at}];")
        at += tile.a_rows * tile.row_bytes
        setup.append(f"ld.global.b32 %b{8 * i + chunk}, [%from_a+{at}];")
    high, deep = instruction.m // 8, instruction.k * instruction.element.bits // 8 // _CHUNK_BYTES
    body = []
    for first, top, j in product(range(0, 8, deep), range(0, 4, high), range(4)):
        rows, chunks = range(top, top + high), range(first, first + deep)
        a = _vector("a", (8 * i + chunk for chunk in chunks for i in rows))
        b = _vector("b", (8 * j + chunk for chunk in chunks))
        c = _vector("c", (8 * i + 2 * j + side for i in rows for side in range(2)))
        body.append(f"{instruction} {c}, {a}, {b}, {c};")
    cells = [
        [
            (8 * i + lane // 4, 8 * j + 2 * (lane % 4) + side)
            for i, j, side in product(range(4), range(4), range(2))
        ]
        for lane in range(32)
    ]
    return _Parts(tile, cells, setup, body)


def _wgmma(instruction: Instruction) -> _Parts:
    """Gives each of two warpgroups a 64 by 256 product, with both operands in shared memory.

    A warpgroup issues its next four instructions while the last four still run.
    """
    tile = Tile(64, 256, 128, 128, 256, 1)
    size = (tile.a_rows + tile.b_rows) * tile.row_bytes
    setup = [
        f".shared .align 16 .b8 tiles[{size + _SWIZZLE_BYTES}];",
        ".reg .b32 %base, %to, %word<4>;",
        ".reg .b64 %of_a<4>, %of_b<4>;",
        ".reg .pred %adds;",
        "mov.u32 %base, tiles;",
        f"add.u32 %base, %base, {_SWIZZLE_BYTES - 1};",
        f"and.b32 %base, %base, {-_SWIZZLE_BYTES & _WORD:#x};",
        *_address("%from_a", "%thread", _CHUNK_BYTES),
        # The swizzle exchanges a row's 16-byte chunks: bits 7 to 9 of an offset flip bits 4 to 6.
        "shr.u32 %to, %thread, 3;",
        "and.b32 %to, %to, 7;",
        "xor.b32 %to, %to, %thread;",
        f"mad.lo.u32 %to, %to, {_CHUNK_BYTES}, %base;",
    ]
    words = _vector("word", range(4))
    for at in range(0, size, tile.block_threads * _CHUNK_BYTES):
        setup.append(f"ld.global.v4.b32 {words}, [%from_a+{at}];")
        setup.append(f"st.shared.v4.b32 [%to+{at}], {words};")
    setup += [
        "fence.proxy.async;",  # Without it, wgmma need not see those stores.
        "bar.sync 0;",
        "and.b32 %base, %base, 0x3ffff;",
        "shr.u32 %base, %base, 4;",
        "cvt.u64.u32 %wide, %base;",
        f"or.b64 %wide, %wide, {_DESCRIPTOR:#x};",
        "setp.eq.u32 %adds, 0, 0;",
    ]
    # After whether to add come the signs of A and B for floats, and whether to transpose them
    # for 16-bit types.
    options = ", 1, 1" * (instruction.element.accumulator == "f32")
    options += ", 0, 0" * (instruction.element.bits == 16)
    sums, body = _vector("c", range(128)), ["wgmma.fence.sync.aligned;"]
    for step in range(4):
        a_at, b_at = 32 * step, 32 * step + tile.a_rows * tile.row_bytes
        setup.append(f"add.u64 %of_a{step}, %wide, {a_at // 16};")
        setup.append(f"add.u64 %of_b{step}, %wide, {b_at // 16};")
        body.append(f"{instruction} {sums}, %of_a{step}, %of_b{step}, %adds{options};")
    body += ["wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 1;"]
    cells = [
        [
            (16 * warp + 8 * half + lane // 4, 8 * j + 2 * (lane % 4) + side)
            for j, half, side in product(range(32), range(2), range(2))
        ]
        for warp, lane in product(range(4), range(32))
    ]
    return _Parts(tile, cells, setup, body, ("wgmma.wait_group.sync.aligned 0;",))


def _streaming(parts: _Parts) -> _Parts:
    """Makes each round also read memory, and adds up its words.

    The memory is fetched into the L2 cache some rounds ahead, so that the multipliers do not wait
    for it. Otherwise the rate would follow the memory's latency, and hide a falling clock.
    """
    threads = parts.tile.block_threads
    vectors = STREAMED_BYTES // 16 // threads
    setup = [
        f".reg .b32 %read<{4 * vectors}>, %seen, %offset, %stride, %ahead, %last_byte;",
        ".reg .b64 %buffer, %next;",
        "ld.param.u64 %buffer, [buffer];",
        "cvta.to.global.u64 %buffer, %buffer;",
        "ld.param.u32 %last_byte, [last_byte];",
        "mov.u32 %stride, %nctaid.x;",
        f"mul.lo.u32 %stride, %stride, {STREAMED_BYTES};",
        "mov.u32 %offset, %ctaid.x;",
        f"mul.lo.u32 %offset, %offset, {STREAMED_BYTES};",
        "mad.lo.u32 %offset, %thread, 16, %offset;",
        "mov.u32 %seen, 0;",
    ]
    reading = [
        "and.b32 %offset, %offset, %last_byte;",
        "cvt.u64.u32 %wide, %offset;",
        "add.u64 %next, %buffer, %wide;",
        *(
            f"ld.global.v4.b32 {_vector('read', range(4 * n, 4 * n + 4))}, "
            f"[%next+{16 * threads * n}];"
            for n in range(vectors)
        ),
        f"mad.lo.u32 %ahead, %stride, {_ROUNDS_AHEAD}, %offset;",
        "and.b32 %ahead, %ahead, %last_byte;",
        "cvt.u64.u32 %wide, %ahead;",
        "add.u64 %next, %buffer, %wide;",
        *(f"prefetch.global.L2 [%next+{16 * threads * n}];" for n in range(vectors)),
        "add.u32 %offset, %offset, %stride;",
    ]
    adding = [f"add.u32 %seen, %seen, %read{n};" for n in range(4 * vectors)]
    return parts._replace(setup=parts.setup + setup, body=reading + parts.body + adding)


_LANE = ("shr.u32 %quad, %thread, 2;", "and.b32 %quad, %quad, 7;", "and.b32 %in_quad, %thread, 3;")


def _address(register: str, index: str, stride: int) -> list[str]:
    return [f"mul.wide.u32 %wide, {index}, {stride};", f"add.u64 {register}, %operands, %wide;"]


def _vector(name: str, numbers: Iterable[int]) -> str:
    return "{" + ", ".join(f"%{name}{number}" for number in numbers) + "}"


def _kernel(instruction: Instruction, parts: _Parts, hashed: list[str]) -> str:
    tile, cells, setup, body, after = parts
    count = len(cells[0])
    hashing = (
        f"xor.b32 %hash, %hash, {register};\n"
        f"mul.lo.u32 %hash, %hash, {ODD:#x};\n"
        f"shf.l.wrap.b32 %hash, %hash, %hash, {_ROTATION};"
        for register in hashed
    )
    lines = [
        f".version {instruction.version}",
        f".target {instruction.target}",
        ".address_size 64",
        ".visible .entry product(.param .u64 operands, .param .u64 sums, .param .u64 buffer,",
        ".param .u32 last_byte, .param .u32 rounds)",
        f".maxntid {tile.block_threads}, 1, 1",
        ".minnctapersm 1",
        "{",
        f".reg .b32 %a<32>, %b<32>, %c<{count}>, %thread, %block, %quad, %in_quad, %left, %hash;",
        ".reg .b64 %operands, %sums, %from_a, %from_b, %wide;",
        ".reg .pred %again;",
        "ld.param.u64 %operands, [operands];",
        "cvta.to.global.u64 %operands, %operands;",
        "ld.param.u32 %left, [rounds];",
        "mov.u32 %thread, %tid.x;",
        *setup,
        *(f"mov.b32 %c{number}, 0;" for number in range(count)),
        "ROUND:",
        '.pragma "nounroll";',
        *body,
        "sub.u32 %left, %left, 1;",
        "setp.ne.u32 %again, %left, 0;",
        "@%again bra.uni ROUND;",
        *after,
        f"mov.b32 %hash, {ODD:#x};",
        *hashing,
        "ld.param.u64 %sums, [sums];",
        "cvta.to.global.u64 %sums, %sums;",
        "mov.u32 %block, %ctaid.x;",
        f"mad.lo.u32 %thread, %block, {tile.block_threads}, %thread;",
        "mul.wide.u32 %wide, %thread, 8;",
        "add.u64 %sums, %sums, %wide;",
        "cvt.u64.u32 %wide, %hash;",
        "red.global.add.u64 [%sums], %wide;",
        "ret;",
        "}",
    ]
    return "\n".join(lines) + "\n"
