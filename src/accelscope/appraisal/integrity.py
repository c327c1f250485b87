"""Tests how much memory can be allocated, and whether it holds what is written to it."""

from __future__ import annotations

import zlib

from accelscope.appraisal.context import RunContext
from accelscope.appraisal.memory_budget import MemoryBudget
from accelscope.appraisal.protocol import Facts, unsupported
from accelscope.appraisal.telemetry import Reading
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import GIB, MIB

FIELDS = ("usable_bytes", "errors_observed")
_SMALLEST_BYTES = 16 * MIB
_HEADROOM_BYTES = 64 * MIB  # The runtime needs a little of its own to run the check.
_MOST_SHARED_BYTES = 2 * GIB
_HOST_FLOOR_BYTES = 256 * MIB
_INVERTED = 0xFFFF_FFFF


def measure(context: RunContext, budget: MemoryBudget) -> Facts:
    """Fill the free memory with patterns, and return the usable bytes and the error count.

    Memory shared with the host is never filled, because a runtime may grant more than exists.
    """
    context.client.ask("begin_blocks")
    free = None if budget.is_shared else budget.free_bytes()
    host_free = budget.host_free_bytes()
    goal = min(budget.share_bytes(), _MOST_SHARED_BYTES) if free is None else free - _HEADROOM_BYTES
    before = context.sensor(fresh=True)
    blocks = _allocate_blocks(context, budget, goal, is_host_memory=free is None)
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
    counted = sum(rise for rise in (corrected, uncorrected) if isinstance(rise, int))
    context.attempt("memory", lambda: context.check_safety(after))
    return dict(zip(FIELDS, (usable, counted + sum(wrong)), strict=True))


def _allocate_blocks(
    context: RunContext, budget: MemoryBudget, goal: int, is_host_memory: bool
) -> list[int]:
    """Allocate and write blocks until `goal` bytes are held. Return the blocks' sizes."""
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
    """Count the wrong words in each block, with the pattern and then with its inverse.

    All blocks are written before any is read, which reveals two addresses that share one cell.
    """
    wrong = [context.client.ask("mismatches", block, _key(block)) for block in range(count)]
    for block in range(count):
        context.progress.tick()
        context.client.ask("write", block, _key(block) ^ _INVERTED)
    for block in range(count):
        context.progress.tick()
        wrong[block] += context.client.ask("mismatches", block, _key(block) ^ _INVERTED)
    return wrong


def _key(block: int) -> int:
    return zlib.crc32(block.to_bytes(4, "little"))


def _ecc_rises(before: Reading, after: Reading) -> tuple[int | Absent, int | Absent]:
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
