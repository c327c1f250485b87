"""Whether somebody else uses a card. Containers hide processes, so three signs are read."""

from __future__ import annotations

import statistics
import time
from collections.abc import Collection, Sequence

from accelscope.appraisal.telemetry import Watch, computing_pids
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.views.wording import size_text

_IDLE_PERCENT = 5
_LOOKS, _BETWEEN_SECONDS = 5, 0.5


def busy_cards(watch: Watch, ids: Collection[str]) -> dict[str, str]:
    """Watches for 2 s, and says why of each that is busy."""
    seen: dict[str, list[Accelerator]] = {each: [] for each in ids}
    for look in range(_LOOKS if ids else 0):
        time.sleep(_BETWEEN_SECONDS if look else 0)
        for card in watch.fresh().accelerators:
            seen.get(card.id, []).append(card)
    return {each: why for each, looks in seen.items() if (why := why_busy(looks))}


def why_busy(looks: Sequence[Accelerator]) -> str | None:
    """What is unknown counts as busy."""
    if not looks:
        return "the driver no longer lists it"
    card = looks[-1]
    pids = computing_pids(card)
    if pids and not isinstance(pids, Absent):
        return f"it is used by pid {', '.join(map(str, pids))}"
    if isinstance(card.slices, tuple) and card.slices:  # Their containers may start at any time.
        return f"it has the slice {card.slices[0].name}"
    if doubt := pids if isinstance(pids, Absent) else card.processes_incomplete:
        return _unknown("who uses it", doubt)
    if isinstance(card.cores_utilization_percent, Absent):
        return _unknown("its utilization", card.cores_utilization_percent)
    loads = (each.cores_utilization_percent for each in looks)
    load = statistics.median(each for each in loads if not isinstance(each, Absent))
    if load > _IDLE_PERCENT:
        return f"it is {load:g}% busy"
    if card.memory_kind == "unified":  # What is in use there is the host's.
        return None
    used, total = card.memory_used_bytes, card.memory_total_bytes
    if isinstance(used, Absent):
        return _unknown("its memory in use", used)
    if isinstance(total, Absent):
        return _unknown("its memory", total)
    return f"{size_text(used)} of its memory is in use" if used > total * 0.05 else None


def _unknown(what: str, why: Absent) -> str:
    return f"{what} is unknown ({why.reason}: {why.detail})"
