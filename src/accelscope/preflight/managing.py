"""Can a slice be managed: seen from outside, and taken away again?"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from accelscope.model.absent import Absent
from accelscope.model.plan import SliceError
from accelscope.model.snapshot import Accelerator, Owner
from accelscope.preflight.reading import failure
from accelscope.preflight.rows import OK, UNAVAILABLE, Finding, mib, verdict
from accelscope.slicing.ledger import Record
from accelscope.slicing.slicer import InUse, Slicer

_PAUSE_SECONDS = 0.5
_DRIVER_SECONDS = 3  # For a driver to let go of a process that has ended.
_CONTEXT_BYTES = 2 << 30  # The most that a context and a workload's leftovers may add.


def visibility(card: Accelerator | None, name: str, held_bytes: int) -> Finding:
    if card is None:
        return verdict(False, "the card left the driver's list while the probe ran", {})
    if isinstance(card.slices, Absent):
        return failure(card.slices)
    if not (own := next((each for each in card.slices if each.name == name), None)):
        return verdict(False, f"the card's snapshot does not list the slice {name}", {})
    if isinstance(used := own.memory_used_bytes, Absent):
        finding = failure(used)
        return verdict(False, *finding[2:]) if finding.state == UNAVAILABLE else finding
    listed = () if isinstance(card.processes, Absent) else card.processes
    evidence = {
        "heldBytes": held_bytes,
        "memoryUsedBytes": used,
        "pids": [process.pid for process in listed if process.slice == name],
        "containerId": own.owner.container_id if isinstance(own.owner, Owner) else None,
    }
    detail = f"the probe holds {mib(held_bytes)}, and from outside its slice shows {mib(used)}"
    return verdict(held_bytes <= used <= held_bytes + _CONTEXT_BYTES, detail, evidence)


def reclaim(slicer: Slicer, records: Sequence[Record], depth: str, patience: float) -> Finding:
    """As `slice release` does it, without force. Then the driver and the disk are asked again."""
    left = [why for each in reversed(records) if (why := _left_of(slicer, each, patience))]
    evidence = {"slices": [record.name for record in records], "left": left}
    if left:
        return Finding(UNAVAILABLE, depth, left[0], evidence)
    asked = any(record.plan.driver_key for record in records)
    places = "the driver, the ledger and the disk" if asked else "the ledger and the disk"
    what = "both slices are" if len(records) > 1 else "the slice is"
    return Finding(OK, depth, f"{what} gone from {places}", evidence)


def _left_of(slicer: Slicer, record: Record, patience: float) -> str | None:
    give_up, has_ended = time.monotonic() + patience, False
    while True:
        try:
            slicer.release(record.name)
            break
        except SliceError as error:
            if not (has_ended or isinstance(error, InUse)):
                give_up, has_ended = time.monotonic() + _DRIVER_SECONDS, True
            if time.monotonic() >= give_up:
                return str(error)
            time.sleep(_PAUSE_SECONDS)
    try:
        if record.plan.driver_key and slicer.stands(record):
            return f"the driver still has {record.plan.driver_key}"
    except SliceError as error:
        return str(error)
    paths = (slicer.cdi_file(record), slicer.places.folder(record.tag))
    return next((f"{path} is still there" for path in paths if os.path.lexists(path)), None)
