"""Each process's load, from the driver's ring of samples."""

from __future__ import annotations

import time
from ctypes import addressof, byref, c_uint, c_ulonglong, c_void_p
from typing import Any, NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.native.library import Calls, Failure
from accelscope.native.lists import fill_rows
from accelscope.vendors.nvml import abi

Load = tuple[float | Absent, dict[str, float] | Absent]  # The cores, and the other engines.

_SECOND = 1_000_000
# The ring keeps old samples. A busy process gets a new one at least once a second.
_TOO_OLD = 3 * _SECOND
# Stamps are microseconds of the wall clock. One further back than this is from another clock.
_OTHER_CLOCK = 30 * 86_400 * _SECOND
_FUTURE = 60 * _SECOND
_IDLE: Load = (0, {"encoder": 0, "decoder": 0})


class Loads(NamedTuple):
    by_pid: dict[int, Load]
    newest_sample: int


def process_loads(calls: Calls, card: c_void_p, pids: set[int], last_seen: int) -> Loads:
    now = time.time_ns() // 1000
    if last_seen > now + _FUTURE:  # The clock was set back.
        last_seen = 0
    samples = _samples(calls, card, last_seen)
    if isinstance(samples, Absent):
        return Loads(dict.fromkeys(pids, (samples, samples)), last_seen)

    # Only busy processes get a sample, so after a query that succeeded, no sample means idle.
    loads = dict.fromkeys(pids, _IDLE)
    stamps: dict[int, int] = {}
    for sample in samples:
        pid, stamp = sample.pid, sample.timeStamp
        is_old = (last_seen and stamp <= last_seen) or _TOO_OLD < now - stamp < _OTHER_CLOCK
        if pid not in pids or is_old:
            continue
        if flaw := _flaw(sample, now):
            if pid not in stamps:
                loads[pid] = (flaw, flaw)
        elif pid not in stamps or stamp >= stamps[pid]:
            stamps[pid] = stamp
            loads[pid] = (sample.smUtil, {"encoder": sample.encUtil, "decoder": sample.decUtil})
    return Loads(loads, max([last_seen, *stamps.values()]))


def _flaw(sample: Any, now: int) -> Absent | None:
    if (highest := max(sample.smUtil, sample.encUtil, sample.decUtil)) > 100:
        return Absent(Reason.INVALID_DATA, f"the driver's sample says {highest} percent")
    if sample.timeStamp > now + _FUTURE:
        return Absent(Reason.INVALID_DATA, "the driver's sample is stamped in the future")
    return None


def _samples(calls: Calls, card: c_void_p, last_seen: int) -> list[Any] | Absent:
    newer, older = "nvmlDeviceGetProcessesUtilizationInfo", "nvmlDeviceGetProcessUtilization"

    def fill_newer(rows: Any, count: c_uint) -> Failure | None:
        version = abi.version_word(abi.ProcessesUtilizationInfo, 1)
        query = abi.ProcessesUtilizationInfo(version, count.value, last_seen, addressof(rows))
        failure = calls.call(newer, card, byref(query))
        count.value = query.processSamplesCount
        return failure

    def fill_older(rows: Any, count: c_uint) -> Failure | None:
        return calls.call(older, card, rows, byref(count), c_ulonglong(last_seen))

    def attempt(symbol: str) -> list[Any] | Absent | Failure:
        rows: list[Any] | Absent | Failure
        if symbol == newer:
            rows = fill_rows(symbol, abi.ProcessUtilizationInfo, abi.INSUFFICIENT_SIZE, fill_newer)
        else:
            rows = fill_rows(
                symbol, abi.ProcessUtilizationSample, abi.INSUFFICIENT_SIZE, fill_older
            )
        if isinstance(rows, Failure) and rows.code == abi.NOT_FOUND:
            calls.answers[symbol] = "ok, and no process was busy"
            return []
        return rows

    return calls.first((newer, older), attempt)
