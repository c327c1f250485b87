"""Lists a process's ancestors from a snapshot, and drops those that a filter left unused."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, Ancestor, Process

MAX_GENERATIONS = 64


def by_pid(ancestors: tuple[Ancestor, ...] | Absent) -> dict[int, Ancestor]:
    return {} if isinstance(ancestors, Absent) else {each.pid: each for each in ancestors}


def ancestors_of(process: Process, known: Mapping[int, Ancestor]) -> list[Ancestor]:
    """Returns a process's ancestors, parent first. It stops at a loop in untrusted data."""
    line: dict[int, Ancestor] = {}
    pid = process.parent_pid
    while isinstance(pid, int) and pid in known and pid not in line and pid != process.pid:
        line[pid] = known[pid]
        if len(line) == MAX_GENERATIONS:
            break
        pid = known[pid].parent_pid
    return list(line.values())


def ancestors_for_cards(
    cards: Iterable[Accelerator], ancestors: tuple[Ancestor, ...] | Absent
) -> tuple[Ancestor, ...] | Absent:
    """Keeps the ancestors of these cards' processes, for a snapshot that has been filtered."""
    if isinstance(ancestors, Absent):
        return ancestors
    known = by_pid(ancestors)
    lists = (card.processes for card in cards if not isinstance(card.processes, Absent))
    kept = {each.pid for rows in lists for row in rows for each in ancestors_of(row, known)}
    return tuple(each for each in ancestors if each.pid in kept)
