"""How much memory can be had, and whether it holds what is written to it."""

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


def measure(trial: RunContext, space: MemoryBudget) -> Facts:
    """Memory shared with the host is never filled: a runtime may grant more than there is."""
    trial.rig.ask("begin_blocks")
    free = None if space.is_shared else space.free_bytes()
    room = space.room_bytes()
    goal = min(space.share_bytes(), _MOST_SHARED_BYTES) if free is None else free - _HEADROOM_BYTES
    before = trial.sensor(fresh=True)
    blocks = _take(trial, space, goal, is_hosts=free is None)
    wrong = _mismatches(trial, len(blocks))
    after = trial.sensor(fresh=True)
    corrected, uncorrected = _ecc_rises(before, after)
    if any(wrong):
        trial.fail(f"memory: {sum(wrong)} words did not hold what was written")
    usable: int | Absent
    if space.is_shared:
        usable = int(0.9 * min(room, trial.rig.device.total_bytes or room))
        trial.evidence["derived"] = ["memory.usable_bytes"]
    elif free is None:
        usable = Absent(Reason.UNSUPPORTED, "neither the runtime nor the driver says what is free")
    else:
        usable = int(0.98 * sum(size for size, bad in zip(blocks, wrong, strict=True) if not bad))
    trial.evidence["memory"] = {
        "shared_with_host": space.is_shared,
        "tested_bytes": sum(blocks),
        "mismatches": sum(wrong),
        "ecc_corrected": corrected,
        "ecc_uncorrected": uncorrected,
    }
    counted = sum(rise for rise in (corrected, uncorrected) if isinstance(rise, int))
    trial.attempt("memory", lambda: trial.look(after))
    return dict(zip(FIELDS, (usable, counted + sum(wrong)), strict=True))


def _take(trial: RunContext, space: MemoryBudget, goal: int, is_hosts: bool) -> list[int]:
    blocks: list[int] = []
    size = GIB // 4 if is_hosts else GIB
    while size >= _SMALLEST_BYTES:
        trial.look()
        room = space.room_bytes()
        if not is_hosts and room < _HOST_FLOOR_BYTES:  # A driver may spill into the host's memory.
            raise unsupported("the host's memory ran low")
        fits = sum(blocks) + size <= goal and not (is_hosts and size > room // 2)
        if fits and trial.rig.ask("take", size):
            trial.rig.ask("write", len(blocks), _key(len(blocks)))  # Now it counts against room.
            blocks.append(size)
        else:
            size //= 2
    if not blocks:
        raise unsupported("too little memory is free to test any")
    return blocks


def _mismatches(trial: RunContext, count: int) -> list[int]:
    """All are written before any is read, so that two addresses of one cell show."""
    wrong = [trial.rig.ask("mismatches", block, _key(block)) for block in range(count)]
    for block in range(count):
        trial.progress.tick()
        trial.rig.ask("write", block, _key(block) ^ _INVERTED)
    for block in range(count):
        trial.progress.tick()
        wrong[block] += trial.rig.ask("mismatches", block, _key(block) ^ _INVERTED)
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
