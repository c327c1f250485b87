"""Tests how much memory can be allocated, and whether it holds what is written to it."""

from __future__ import annotations

import struct
import zlib

from accelscope.appraisal.context import RunContext
from accelscope.appraisal.memory_budget import MemoryBudget
from accelscope.appraisal.protocol import Facts, unsupported
from accelscope.appraisal.telemetry import SensorReading
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import GIB, MIB, counted
from accelscope.views.wording import duration_text

FIELDS = ("usable_bytes", "errors_observed")
_SMALLEST_BYTES = 16 * MIB
_HEADROOM_BYTES = 64 * MIB  # The runtime needs a little of its own to run the check.
_MOST_SHARED_BYTES = 2 * GIB
_HOST_FLOOR_BYTES = 256 * MIB
_INVERTED = 0xFFFF_FFFF
_KEPT_PARTS = 4


def measure(context: RunContext, budget: MemoryBudget) -> Facts:
    """Fills the free memory with patterns, and returns the usable bytes and the error count.

    Memory shared with the host is never filled, because a runtime may grant more than exists.
    """
    host_free = budget.host_free_bytes()
    before = context.sensor(fresh=True)
    blocks, free = _fill(context, budget, _HEADROOM_BYTES)
    wrong = _mismatches(context, len(blocks))
    after = context.sensor(fresh=True)
    corrected, uncorrected = _ecc_rises(before, after)
    if any(wrong):
        context.fail(f"memory: {sum(wrong)} words did not hold what was written")
    usable: int | Absent
    if budget.is_shared:
        usable = int(0.9 * min(host_free, context.client.device.total_bytes or host_free))
        context.evidence["derived"] = ["memory.usable_bytes"]
    elif free is None:
        usable = Absent(Reason.UNSUPPORTED, "neither the runtime nor the driver says what is free")
    else:
        usable = int(0.98 * sum(size for size, bad in zip(blocks, wrong, strict=True) if not bad))
    context.evidence["memory"] = {
        "shared_with_host": budget.is_shared,
        "tested_bytes": sum(blocks),
        "mismatches": sum(wrong),
        "ecc_corrected": corrected,
        "ecc_uncorrected": uncorrected,
    }
    by_ecc = sum(rise for rise in (corrected, uncorrected) if isinstance(rise, int))
    context.attempt("memory", lambda: context.check_safety(after))
    return dict(zip(FIELDS, (usable, by_ecc + sum(wrong)), strict=True))


class RepeatedPatterns:
    """Tests the free memory again and again, one block at a step, between turns of a load.

    A step reads a block and writes a new pattern to it. A quarter of the blocks, in turn, keep
    their data for a quarter of the run and are only read, which reveals cells that lose it slowly.
    """

    def __init__(self, context: RunContext, budget: MemoryBudget, headroom_bytes: int) -> None:
        self._context = context
        self.sizes, _ = _fill(context, budget, headroom_bytes, may_shrink=True)
        self._writes = [0] * len(self.sizes)
        self._written_at = [context.clock.monotonic()] * len(self.sizes)
        self._reads = self._mismatches = 0
        self._oldest_seconds = 0.0

    def step(self, share_done: float) -> None:
        """Tests the next block. `share_done` is how much of the run has passed, from 0 to 1."""
        block = self._reads % len(self.sizes)
        is_kept = block % _KEPT_PARTS == int(share_done * _KEPT_PARTS)
        # A wrong word is overwritten, or each later read would count it again.
        if self._read(block) or not is_kept:
            self._writes[block] += 1
            self._context.client.ask("write", block, _key(block, self._writes[block]))
            self._written_at[block] = self._context.clock.monotonic()

    def read_all(self) -> None:
        for block in range(len(self.sizes)):
            self._read(block)

    def evidence(self) -> Facts:
        return {
            "tested_bytes": sum(self.sizes),
            "passes": self._reads // len(self.sizes),
            "mismatches": self._mismatches,
            "oldest_data_s": self._oldest_seconds,
        }

    def _read(self, block: int) -> int:
        context = self._context
        wrong: int = context.client.ask("mismatches", block, _key(block, self._writes[block]))
        age = context.clock.monotonic() - self._written_at[block]
        if wrong and not self._mismatches:
            context.fail(
                f"burn-in: {counted(wrong, 'word')} of memory did not hold what was written "
                f"{duration_text(age)} before"
            )
        self._reads += 1
        self._mismatches += wrong
        self._oldest_seconds = max(self._oldest_seconds, age)
        return wrong


def _fill(
    context: RunContext, budget: MemoryBudget, headroom_bytes: int, may_shrink: bool = False
) -> tuple[list[int], int | None]:
    """Fills the memory that may be tested. Returns the blocks' sizes, and the bytes that were free.

    With `may_shrink`, the headroom is at most a quarter of what is free.
    """
    context.client.ask("begin_blocks")
    if (free := None if budget.is_shared else budget.free_bytes()) is None:
        goal = min(budget.share_bytes(), _MOST_SHARED_BYTES)
    else:
        goal = free - (min(headroom_bytes, free // 4) if may_shrink else headroom_bytes)
    return _allocate_blocks(context, budget, goal, is_host_memory=free is None), free


def _allocate_blocks(
    context: RunContext, budget: MemoryBudget, goal: int, is_host_memory: bool
) -> list[int]:
    """Allocates and writes blocks until `goal` bytes are held. Returns the blocks' sizes."""
    blocks: list[int] = []
    size = GIB // 4 if is_host_memory else GIB
    while size >= _SMALLEST_BYTES:
        context.check_safety()
        host_free = budget.host_free_bytes()
        # A driver may spill into the host's memory.
        if not is_host_memory and host_free < _HOST_FLOOR_BYTES:
            raise unsupported("the host's memory ran low")
        fits = sum(blocks) + size <= goal and not (is_host_memory and size > host_free // 2)
        if fits and context.client.ask("allocate", size):
            # Pages only count as used once they are written.
            context.client.ask("write", len(blocks), _key(len(blocks)))
            blocks.append(size)
        else:
            size //= 2
    if not blocks:
        raise unsupported("too little memory is free to test any")
    return blocks


def _mismatches(context: RunContext, count: int) -> list[int]:
    """Counts the wrong words in each block, with the pattern and then with its inverse.

    All blocks are written before any is read, which reveals two addresses that share one cell.
    """
    wrong = [context.client.ask("mismatches", block, _key(block)) for block in range(count)]
    for block in range(count):
        context.progress.tick()
        context.client.ask("write", block, _key(block, 1))
    for block in range(count):
        context.progress.tick()
        wrong[block] += context.client.ask("mismatches", block, _key(block, 1))
    return wrong


def _key(block: int, turn: int = 0) -> int:
    """Returns the key of a block's pattern.

    Every second turn inverts each bit of the one before.
    """
    return zlib.crc32(struct.pack("<II", block, turn // 2)) ^ (_INVERTED if turn % 2 else 0)


def _ecc_rises(before: SensorReading, after: SensorReading) -> tuple[int | Absent, int | Absent]:
    return (
        _rise(before.ecc_corrected, after.ecc_corrected),
        _rise(before.ecc_uncorrected, after.ecc_uncorrected),
    )


def _rise(before: int | Absent, after: int | Absent) -> int | Absent:
    if isinstance(before, Absent):
        return before
    if isinstance(after, Absent):
        return after
    return after - before if after >= before else Absent(Reason.INVALID_DATA, "the count fell")
