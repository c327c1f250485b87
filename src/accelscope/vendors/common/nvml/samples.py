"""Reads each process's utilization from the driver's ring buffer of samples.

The driver returns a process's mean since the time that is passed to it, and nothing for a process
that no sample names. A time of 0 gives a mean over an unknown period, so the window is always
explicit.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from ctypes import addressof, byref, c_uint, c_ulonglong
from typing import Any

from accelscope.model.absent import Absent, Reason
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.common.library import Failure, fill_rows
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Handle, NvmlCalls

Load = tuple[float | Absent, dict[str, float] | Absent]  # Percent for the cores, and by engine.

NO_SAMPLE_YET = "answers, but has given no sample for this card"
_SECOND = 1_000_000  # Timestamps are wall-clock microseconds.
_SHORTEST_WINDOW, _LONGEST_WINDOW = 3 * _SECOND, 60 * _SECOND
_FUTURE = 60 * _SECOND
_NEWER, _OLDER = "nvmlDeviceGetProcessesUtilizationInfo", "nvmlDeviceGetProcessUtilization"
_ENGINES = {"encoder": "encUtil", "decoder": "decUtil"}
_NO_ENGINES = Absent(Reason.UNSUPPORTED, "the driver's samples are not known to measure engines")
_IN_MIG_MODE = Absent(Reason.UNSUPPORTED, "the driver does not sample processes in MIG mode")


class Cursor(NamedTuple):
    """When the samples were last requested, and whether the card has ever given a valid one."""

    asked_at: int = 0
    has_sampled: bool = False


class Loads(NamedTuple):
    """The utilization of each process, and the cursor for the next reading."""

    by_pid: dict[int, Load]
    cursor: Cursor
    answer: bool | Absent  # True if sampling works, even if the card has no process now.


def process_loads(
    calls: NvmlCalls,
    card: Handle,
    pids: Collection[int],
    cursor: Cursor,
    card_percent: float | Absent,
    is_mig: bool,
) -> Loads:
    """Reads the utilization of the given processes since the previous reading.

    A process with no sample gets 0. sampling/idle.py checks those zeros against the card's own
    utilization.
    """
    dialect, now = calls.dialect, time.time_ns() // 1000
    window = now - cursor.asked_at if cursor.asked_at else 0
    window = min(max(window, _SHORTEST_WINDOW), _LONGEST_WINDOW)
    # In MIG mode the driver returns no samples, which would look like an idle card.
    loads = _IN_MIG_MODE if is_mig else _loads(calls, card, pids, now, window)
    ring = dialect.ring_seconds * _SECOND
    if isinstance(loads, dict) and len(loads) < len(pids) and card_percent != 0 and window < ring:
        # A busy process may be missing. Use the longer window for all, so that the shares add up.
        loads = _loads(calls, card, pids, now, ring)
    if isinstance(loads, Absent):
        return Loads(dict.fromkeys(pids, (loads, loads)), cursor, loads)

    has_sampled = cursor.has_sampled or any(not isinstance(v[0], Absent) for v in loads.values())
    answer: bool | Absent = True
    unsampled: Load = (0, dict.fromkeys(_ENGINES, 0) if dialect.has_engines else _NO_ENGINES)
    if not (dialect.samples_confirmed or has_sampled):
        calls.note(_OLDER, NO_SAMPLE_YET)
        answer = Absent(Reason.UNSUPPORTED, f"{calls.spelled(_OLDER)} {NO_SAMPLE_YET}")
        unsampled = (answer, answer)
    return Loads(dict.fromkeys(pids, unsampled) | loads, Cursor(now, has_sampled), answer)


def _loads(
    calls: NvmlCalls, card: Handle, pids: Collection[int], now: int, window: int
) -> dict[int, Load] | Absent:
    """Returns the newest valid sample of each listed process that has one in the window."""
    since = now - window
    samples = _samples(calls, card, since)
    if samples == [] and pids and calls.dialect.stale_sample_hides_all:
        samples = _samples(calls, card, 0)
    if isinstance(samples, Absent):
        return samples
    engines = _ENGINES if calls.dialect.has_engines else {}
    loads: dict[int, Load] = {}
    timestamps: dict[int, int] = {}
    for sample in samples:
        pid, timestamp = sample.pid, sample.timeStamp
        if pid not in pids or timestamp <= since:
            continue
        if invalid := _why_invalid(sample, now):
            if pid not in timestamps:
                loads[pid] = (invalid, invalid)
        elif pid not in timestamps or timestamp >= timestamps[pid]:
            timestamps[pid] = timestamp
            percents = {name: getattr(sample, field) for name, field in engines.items()}
            loads[pid] = (sample.smUtil, percents or _NO_ENGINES)
    return loads


def _why_invalid(sample: Any, now: int) -> Absent | None:
    """Returns the reason if a sample is invalid.

    Engine percentages are checked later, with every vendor's, and a bad one affects only `engines`.
    """
    if sample.smUtil > 100:
        return Absent(Reason.INVALID_DATA, f"the driver's sample says {sample.smUtil} percent")
    if sample.timeStamp > now + _FUTURE:
        return Absent(Reason.INVALID_DATA, "the driver's sample is stamped in the future")
    return None


def _samples(calls: NvmlCalls, card: Handle, last_seen: int) -> list[Any] | Absent:
    def fill_newer(rows: Any, count: c_uint) -> Failure | None:
        version = abi.version_word(abi.ProcessesUtilizationInfo, 1)
        query = abi.ProcessesUtilizationInfo(version, count.value, last_seen, addressof(rows))
        failure = calls.call(_NEWER, card, byref(query))
        count.value = query.processSamplesCount
        return failure

    def fill_older(rows: Any, count: c_uint) -> Failure | None:
        return calls.call(_OLDER, card, rows, byref(count), c_ulonglong(last_seen))

    def attempt(symbol: str) -> list[Any] | Absent | Failure:
        rows: list[Any] | Absent | Failure
        name = calls.spelled(symbol)
        if symbol == _NEWER:
            rows = fill_rows(name, abi.ProcessUtilizationInfo, abi.INSUFFICIENT_SIZE, fill_newer)
        else:
            rows = fill_rows(name, abi.ProcessUtilizationSample, abi.INSUFFICIENT_SIZE, fill_older)
        if isinstance(rows, Failure) and rows.code == abi.NOT_FOUND:
            calls.note(symbol, "ok, and no process was busy")
            return []
        return rows

    return calls.first((_NEWER, _OLDER), attempt)
