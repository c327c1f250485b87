"""Asks several histories one question at the same time, and turns failures into reasons."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from accelscope.history.answers import History, HistoryError, NoReading
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Snapshot

T = TypeVar("T")


def ask_all(histories: Mapping[str, History], ask: Callable[[History], T]) -> dict[str, T | Absent]:
    """Asks each history at the same time. One that fails gives its reason."""

    def guarded(history: History) -> T | Absent:
        try:
            return ask(history)
        except HistoryError as error:
            return why_unread(error)

    if len(histories) <= 1:
        return {name: guarded(history) for name, history in histories.items()}
    from accelscope.sampling.nodes import ask_each

    return dict(zip(histories, ask_each(list(histories.values()), guarded), strict=True))


def snapshots_at(histories: Mapping[str, History], time: float) -> dict[str, Snapshot | Absent]:
    """Returns each node as it was. A gap in a node's history is `no_baseline`."""
    return ask_all(histories, lambda history: history.snapshot_at(time))


def why_unread(error: HistoryError) -> Absent:
    """Returns an error as a reason. An agent's failure carries its own."""
    reason = Reason.NO_BASELINE if isinstance(error, NoReading) else Reason.INVALID_DATA
    why: Absent = getattr(error, "why", None) or Absent(reason, str(error))
    return why
