"""Each process's load, from the driver's ring of samples."""

from __future__ import annotations

import time
from ctypes import addressof, byref, c_uint, c_ulonglong
from typing import Any, NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.native.library import Failure
from accelscope.native.lists import fill_rows
from accelscope.vendors.nvml import abi
from accelscope.vendors.nvml.dialect import Api, Handle

Load = tuple[float | Absent, dict[str, float] | Absent]  # The cores, and the other engines.

NO_SAMPLE_YET = "answers, but has given no sample for this card"
_SECOND = 1_000_000
# A busy process gets a sample at least once a second. A shorter look could miss it, and read idle.
_PERIOD = 1_100_000
# The ring keeps old samples, and a first reading has no earlier one to tell them by.
_TOO_OLD = 3 * _SECOND
# Stamps are microseconds of the wall clock. One further back than this is from another clock.
_OTHER_CLOCK = 30 * 86_400 * _SECOND
_FUTURE = 60 * _SECOND
_NEWER, _OLDER = "nvmlDeviceGetProcessesUtilizationInfo", "nvmlDeviceGetProcessUtilization"
_ENGINES = {"encoder": "encUtil", "decoder": "decUtil"}
_NO_ENGINES = Absent(Reason.UNSUPPORTED, "the driver's samples are not known to measure engines")
_IN_MIG_MODE = Absent(Reason.UNSUPPORTED, "the driver does not sample processes in MIG mode")


class Loads(NamedTuple):
    by_pid: dict[int, Load]
    newest_sample: int
    answer: bool | Absent  # True if the entry point measures, even with no process to show it.


def process_loads(calls: Api, card: Handle, pids: set[int], last_seen: int, is_mig: bool) -> Loads:
    now = time.time_ns() // 1000
    if last_seen > now + _FUTURE:  # The clock was set back.
        last_seen = 0
    since = min(last_seen, now - _PERIOD)
    # In MIG mode, "no samples" would pass for idle.
    samples = _IN_MIG_MODE if is_mig else _samples(calls, card, since)
    if samples == [] and since and pids and calls.dialect.stale_sample_hides_all:
        samples = _samples(calls, card, 0)
    if isinstance(samples, Absent):
        return Loads(dict.fromkeys(pids, (samples, samples)), last_seen, samples)

    engines = _ENGINES if calls.dialect.has_engines else {}
    loads: dict[int, Load] = {}
    stamps: dict[int, int] = {}
    for sample in samples:
        pid, stamp = sample.pid, sample.timeStamp
        is_old = stamp <= since if since else _TOO_OLD < now - stamp < _OTHER_CLOCK
        if pid not in pids or is_old:
            continue
        if flaw := _flaw(sample, now):
            if pid not in stamps:
                loads[pid] = (flaw, flaw)
        elif pid not in stamps or stamp >= stamps[pid]:
            stamps[pid] = stamp
            percents = {name: getattr(sample, field) for name, field in engines.items()}
            loads[pid] = (sample.smUtil, percents or _NO_ENGINES)

    # Only busy processes get a sample, so after a query that succeeded, no sample means idle.
    unsampled: Load = (0, dict.fromkeys(engines, 0) or _NO_ENGINES)
    if not (calls.dialect.samples_confirmed or last_seen or stamps):
        calls.note(_OLDER, NO_SAMPLE_YET)
        unproven = Absent(Reason.UNSUPPORTED, f"{calls.spelled(_OLDER)} {NO_SAMPLE_YET}")
        unsampled = (unproven, unproven)
    newest = max([last_seen, *stamps.values()])
    verdict = unsampled[0] if isinstance(unsampled[0], Absent) else True
    return Loads(dict.fromkeys(pids, unsampled) | loads, newest, verdict)


def _flaw(sample: Any, now: int) -> Absent | None:
    """A bad figure for an engine costs only `engines`, where every vendor's are checked."""
    if sample.smUtil > 100:
        return Absent(Reason.INVALID_DATA, f"the driver's sample says {sample.smUtil} percent")
    if sample.timeStamp > now + _FUTURE:
        return Absent(Reason.INVALID_DATA, "the driver's sample is stamped in the future")
    return None


def _samples(calls: Api, card: Handle, last_seen: int) -> list[Any] | Absent:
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
