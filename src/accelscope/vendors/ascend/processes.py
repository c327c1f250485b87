"""Lists the processes that hold memory on an Ascend chip."""

from __future__ import annotations

from ctypes import byref, c_int

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.reading import MAX_PID, ProcessReading
from accelscope.vendors.ascend import abi
from accelscope.vendors.ascend.chip import Chip

# The call is never told the buffer's size, so the buffer must be far larger than any list.
_BUFFER_ROWS = 4096
NO_COMPUTE = Absent(Reason.UNSUPPORTED, "DCMI does not measure a process's utilization")
_MAY_BE_MORE = Absent(
    Reason.TRUNCATED,
    f"the driver stops at {abi.MAX_PROC_NUM_IN_DEVICE} processes, and gave that many",
)


def chip_processes(
    chip: Chip, partition: Absent | None
) -> tuple[list[ProcessReading] | Absent, Absent | None]:
    """Returns the processes, and why some may be missing."""
    rows, count = (abi.ProcMemInfo * _BUFFER_ROWS)(), c_int(-1)
    refusal = chip.status("resource_info", rows, byref(count))
    if refusal and refusal.reason not in (*NOT_OFFERED, Reason.PERMISSION):
        # A process that exits while the library reads it fails the whole call.
        refusal = chip.status("resource_info", rows, byref(count))
    if refusal:
        return refusal, None
    if not 0 <= count.value <= _BUFFER_ROWS:
        return Absent(Reason.INVALID_DATA, f"the driver counts {count.value} processes"), None

    processes = [
        ProcessReading(row.proc_id, row.proc_mem_usage, NO_COMPUTE, NO_COMPUTE, None, partition)
        for row in rows[: count.value]
        if 0 < row.proc_id <= MAX_PID
    ]
    if len(processes) < count.value:
        invalid = Absent(Reason.INVALID_DATA, "the driver's list has an impossible pid")
        return (processes, invalid) if processes else (invalid, None)
    return processes, _MAY_BE_MORE if count.value == abi.MAX_PROC_NUM_IN_DEVICE else None
