"""Measures a precision's peak rate with an instruction loop, and checks every launch on the host.

The operands are random whole numbers, so every sum is exact in whatever order a card adds it. To
keep the sums small, the second half of each row cancels the first half but for 1 or -1. The result
thus counts the products. The second half is shuffled, so that a faulty multiplier does not cancel
its own error.
"""

from __future__ import annotations

import os
import random
import struct
from array import array
from ctypes import c_uint, c_uint64
from operator import mul

from accelscope.appraisal.engines.base import TILE_BYTES, Engine, Work, first_check, require
from accelscope.appraisal.engines.cuda import loops
from accelscope.appraisal.engines.cuda.driver import CudaContext, DeviceMemory, Kernel
from accelscope.appraisal.engines.cuda.instructions import Element, Instruction

_LAUNCH_SECONDS = 0.005  # A launch takes up to twice this, far below any display's watchdog.
_FIRST_ROUNDS = 2
_VECTOR_SUM = 0x6A09E667  # What each four words of a streamed buffer add up to.
Rows = list[list[int]]


def operands(element: Element, tile: loops.Tile) -> tuple[Rows, Rows]:
    """Makes the rows of A and of B, so that each element of A·Bᵀ is 1 or -1."""
    half = tile.row_bytes * 8 // element.bits // 2
    values = [value for value in range(-element.largest, element.largest + 1) if value]
    order = random.sample(range(half), half)
    a, b = [], []
    for _ in range(tile.a_rows):
        row = random.choices(values, k=half)
        opposite = [-value for value in row]
        opposite[0] += 1 if row[0] > 0 else -1
        a.append(row + [opposite[k] for k in order])
    for _ in range(tile.b_rows):
        row = [random.choice((-1, 1)), *random.choices(values, k=half - 1)]
        b.append(row + [row[k] for k in order])
    return a, b


def most_rounds(element: Element, tile: loops.Tile) -> int:
    """Returns how many rounds keep every partial sum exact, whatever the operands are."""
    half = tile.row_bytes * 8 // element.bits // 2
    return (element.largest_sum - half * element.largest**2) // tile.products_per_round


def encode(element: Element, values: list[int]) -> bytes:
    """Packs whole numbers that the type holds exactly, with the first in the lowest bits."""
    if element.name == "s4":
        pairs = zip(values[::2], values[1::2], strict=True)
        return bytes(low & 15 | (high & 15) << 4 for low, high in pairs)
    if element.name == "s8":
        return struct.pack(f"{len(values)}b", *values)
    if element.name == "e4m3":  # Scaled down, an Fp16 has E4M3's bias and a leading exponent bit 0.
        halves = array("H", struct.pack(f"{len(values)}e", *(value / 256 for value in values)))
        return bytes(half >> 8 & 0x80 | half >> 7 & 0x7F for half in halves)
    # E5M2 is the upper half of an Fp16, and Bf16 is the upper half of an Fp32.
    code = "e" if element.name in ("f16", "e5m2") else "f"
    packed = struct.pack(f"<{len(values)}{code}", *values)
    if element.name == "e5m2":
        return packed[1::2]
    return array("H", packed)[1::2].tobytes() if element.name == "bf16" else packed


def streamed_buffer(context: CudaContext, size: int) -> DeviceMemory:
    """Allocates a buffer of random words, whose sums a kernel can be checked against."""
    words = array("I", os.urandom(min(size, TILE_BYTES)))
    triples = zip(words[::4], words[1::4], words[2::4], strict=True)
    words[3::4] = array("I", ((_VECTOR_SUM - sum(three)) % (1 << 32) for three in triples))
    buffer, tile = DeviceMemory(context, size), words.tobytes()
    for at in range(0, size, len(tile)):
        buffer.write(at, tile)
    return buffer


class InstructionProduct(Work):
    """Runs one instruction's loop on every multiprocessor, and reads `buffer` meanwhile if given.

    It first runs on a single one, with more and more rounds. Those runs are the first check, and
    they cover the whole range of sums that the measurement reaches.
    """

    def __init__(
        self,
        engine: Engine,
        context: CudaContext,
        instruction: Instruction,
        units: int,
        buffer: DeviceMemory | None = None,
    ) -> None:
        self._element, self._buffer = instruction.element, buffer
        self._loop = loops.write(instruction, streams=buffer is not None)
        tile = self._loop.tile
        self._kernel = Kernel(self._loop.ptx, "product")
        a, b = operands(self._element, tile)
        self._once = [[sum(map(mul, row, column)) for column in b] for row in a]
        data = encode(self._element, [value for row in a + b for value in row])
        self._operands = DeviceMemory(context, len(data))
        self._operands.write(0, data)
        self._sums = DeviceMemory(context, 8 * units * tile.block_threads)
        self._blocks, self._calls = 1, 0
        seconds = self._lengthen(engine)
        self._blocks = units
        products = self._rounds * tile.products_per_round * tile.block_threads // tile.group_threads
        per_block = 2 * tile.a_rows * tile.b_rows * len(a[0]) * products
        self.amount = per_block * units
        self.rate_of_one_unit = per_block / seconds
        self.facts = {"call": str(instruction), "blocks": units, "rounds": self._rounds}

    def poison_output(self, calls: int) -> None:
        self._sums.clear()
        self._calls = calls

    def submit(self) -> None:
        buffer = self._buffer or self._operands  # A kernel that does not stream ignores it.
        addresses = (c_uint64(each.address) for each in (self._operands, self._sums, buffer))
        numbers = c_uint(buffer.size - 1), c_uint(self._rounds)
        self._kernel.launch(self._blocks, self._loop.tile.block_threads, *addresses, *numbers)

    def check(self) -> float:
        threads = self._blocks * self._loop.tile.block_threads
        found = array("Q", self._sums.read(0, 8 * threads))
        expected = array("Q", (self._calls * each for each in self._digests))
        expected *= threads // len(expected)
        wrong = 0 if found == expected else sum(map(int.__ne__, found, expected))
        return require(not wrong, f"{wrong} of {threads} threads computed other sums than the host")

    def _lengthen(self, engine: Engine) -> float:
        """Doubles the rounds until a launch is long enough, and returns that launch's seconds."""
        most, rounds = most_rounds(self._element, self._loop.tile), _FIRST_ROUNDS
        while True:
            self._set_rounds(rounds)
            first_check(self, engine)
            seconds = min(engine.timed(self.submit) or 1e-6 for _ in range(2))
            if seconds >= _LAUNCH_SECONDS or rounds == most:
                return seconds
            rounds = min(2 * rounds, most)

    def _set_rounds(self, rounds: int) -> None:
        self._rounds = rounds
        times = rounds * self._loop.tile.products_per_round
        code = "i" if self._element.accumulator == "s32" else "f"
        sums = ([times * self._once[r][c] for r, c in cells] for cells in self._loop.cells)
        vectors = rounds * loops.STREAMED_BYTES // 16 // self._loop.tile.block_threads
        seen = [vectors * _VECTOR_SUM % (1 << 32)] if self._buffer else []
        self._digests = [
            loops.digest([*array("I", array(code, each).tobytes()), *seen]) for each in sums
        ]
