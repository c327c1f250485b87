"""Formats a slice's usage against its caps as table cells."""

from __future__ import annotations

from accelscope.model.absent import Absent
from accelscope.model.plan import NONE, WEIGHT
from accelscope.model.snapshot import Accelerator, Slice
from accelscope.views.cells import Cells
from accelscope.views.layout import Cell, Column
from accelscope.views.wording import owner_text, percent_text, share_text, size_text

_UNPROVEN = "compute unproven"
SLICE_COLUMNS = (
    Column("SLICE", least=12),
    Column("MEMORY", least=5, drop=3, bar=10),
    Column("USED/CAP", right=True),
    Column("BUSY/CAP", right=True),
    Column("ENFORCED BY", drop=1),
    Column("OWNER", least=12, drop=2),
)


def slices_of(card: Accelerator) -> tuple[Slice, ...]:
    return () if isinstance(card.slices, Absent) else card.slices


def slice_cells(show: Cells, share: Slice) -> list[Cell]:
    """Returns one cell for each of `SLICE_COLUMNS`."""
    used, bar = share.memory_used_bytes, Cell()
    if not isinstance(used, Absent):
        style = "red" if share.memory_over_limit is True else "green"
        bar = Cell(style=style, fraction=used / share.memory_limit_bytes)
    figures = (memory_cell(show, share), cores_cell(show, share))
    return [Cell(share.name), bar, *figures, _enforcement(share), _owner(show, share)]


def memory_cell(show: Cells, share: Slice) -> Cell:
    used, cap = share.memory_used_bytes, share.memory_limit_bytes
    if isinstance(used, Absent):
        return Cell(f"?/{size_text(cap)}", "dim", show.mark(used))
    return Cell(share_text(used, cap), "red" if share.memory_over_limit is True else None)


def cores_cell(show: Cells, share: Slice) -> Cell:
    load, limit = share.cores_utilization_percent, share.cores_limit_percent
    cap = "" if limit is None or share.enforcement.cores == WEIGHT else f"/{limit}%"
    if isinstance(load, Absent):
        return Cell(f"?{cap}" if cap else "n/a", "dim", show.mark(load))
    return Cell(percent_text(load) + cap, "red" if share.cores_over_limit is True else None)


def _enforcement(share: Slice) -> Cell:
    """Names how the memory cap is enforced, and the compute cap if that differs.

    A compute cap can be in place and have no effect, so it is named only once it was measured.
    """
    kinds = [share.enforcement.memory]
    if share.enforcement.cores == WEIGHT:
        kinds.append(f"weight {share.cores_limit_percent}")
    elif share.cores_limit_percent not in (None, 100):
        is_proven = not isinstance(share.proven, Absent) and share.proven.cores
        is_known = is_proven or share.enforcement.cores == NONE
        kinds.append(share.enforcement.cores if is_known else _UNPROVEN)
    is_doubtful = NONE in kinds or _UNPROVEN in kinds
    return Cell(", ".join(dict.fromkeys(kinds)), "yellow" if is_doubtful else None)


def _owner(show: Cells, share: Slice) -> Cell:
    if isinstance(share.owner, Absent):
        return show.absent(share.owner)
    return Cell("-", "dim") if share.owner is None else Cell(owner_text(share.owner))
