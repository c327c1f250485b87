"""Tracks the processes that the user has tagged, so that one signal can go to all of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Process
from accelscope.tui.state import ScreenCard

_Key = tuple[int, str | Absent]


def _key(process: Process) -> _Key:
    """Identifies a process by pid and start time, so that a reused pid inherits no tag."""
    return process.pid, process.start_time


class Tags:
    """The set of tagged processes, all of which are on this machine.

    A process that uses several cards is tagged once.
    """

    def __init__(self) -> None:
        self._tagged: dict[_Key, Process] = {}

    def __len__(self) -> int:
        return len(self._tagged)

    def __contains__(self, process: Process) -> bool:
        return _key(process) in self._tagged

    @property
    def processes(self) -> list[Process]:
        return sorted(self._tagged.values(), key=lambda process: process.pid)

    def add(self, processes: Iterable[Process]) -> None:
        self._tagged.update((_key(process), process) for process in processes)

    def toggle(self, processes: Sequence[Process]) -> None:
        """Tags the processes, or untags them if all are tagged already."""
        if all(process in self for process in processes):
            for process in processes:
                self._tagged.pop(_key(process), None)
        else:
            self.add(processes)

    def clear(self) -> None:
        self._tagged.clear()

    def follow(self, cards: Sequence[ScreenCard]) -> None:
        """Untags processes that have left the cards, unless a card's list could not be read."""
        if not self._tagged or not cards:
            return
        lists = [card.figures.processes for card in cards]
        listed = [p for rows in lists if not isinstance(rows, Absent) for p in rows if p in self]
        if not any(isinstance(rows, Absent) for rows in lists):
            self.clear()
        self.add(listed)
