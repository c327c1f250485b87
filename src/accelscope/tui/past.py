"""Supplies the screen's snapshots from one or more histories, for `top --at`."""

from __future__ import annotations

import copy
import time
from collections import deque
from collections.abc import Callable, Mapping
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from accelscope.history.answers import History, HistoryError
from accelscope.history.fan_out import ask_all, snapshots_at
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Snapshot
from accelscope.model.units import epoch_seconds
from accelscope.tui.history import LENGTH
from accelscope.tui.sources import SnapshotFilter, Update

# The charts start with the readings before the chosen time: this many, if they come this fast.
_LEAD_READINGS, _LEAD_SECONDS = 120, 0.3
# Nodes are not read at the same instant. Readings this close together are one step.
_SAME_STEP_SECONDS = 9.0
_ROUNDING_SECONDS = 0.0005  # A snapshot gives its time in whole milliseconds.
_GAP = Absent(Reason.NO_BASELINE, "the history has no reading at this time")


class Moment(NamedTuple):
    """Every node's snapshot at one time."""

    time: float
    nodes: Mapping[str, Snapshot | Absent]


class Past:
    """Moves through histories, from one kept reading to the next or by any length of time.

    A node that fails is not asked again, since each step would wait for its timeout.
    """

    def __init__(
        self,
        histories: Mapping[str, History],
        start: Moment,
        interval: float | None,
        apply_filter: SnapshotFilter,
        is_simulated: bool = False,
    ) -> None:
        self.names = tuple(histories)
        self.interval = interval or 1.0
        self.is_simulated = is_simulated
        self._working = dict(histories)
        self._failed: dict[str, Absent] = {}
        self._gaps: dict[float, list[str]] = {}
        self._filters = {name: copy.deepcopy(apply_filter) for name in histories}
        self._trail: deque[Moment] = deque(maxlen=max(LENGTH // len(histories), 2))
        self._start_at(self._kept(start))

    @property
    def time(self) -> float:
        return self._trail[-1].time

    @property
    def recorded_interval(self) -> float:
        """The usual time between the readings in the charts."""
        steps = [later.time - earlier.time for earlier, later in pairwise(self._trail)]
        return max(round(median(steps)), 1) if steps else 1.0

    def updates(self, is_whole: bool) -> list[Update]:
        """Returns the current moment, or with `is_whole` all that the charts show up to it."""
        moments = list(self._trail)[0 if is_whole else -2 :]
        updates, longest = [], 1.5 * self.recorded_interval
        for number, moment in enumerate(moments):
            if number and moment.time - moments[number - 1].time > longest:
                between = (moment.time + moments[number - 1].time) / 2
                updates += [Update(name, _GAP) for name in self._unread_at(between)]
            if number or is_whole:
                updates += [Update(*node) for node in moment.nodes.items()]
        return updates

    def step(self, step: int) -> bool:
        """Moves to the next reading, or for -1 to the previous. Returns False at either end."""
        if step < 0 and len(self._trail) > 1:
            self._trail.pop()
            if len(self._trail) == 1:
                self._start_at(self._trail[0])
            return True
        if (moment := self._beside(self._trail[-1], step)) is None:
            return False
        if step < 0:
            self._start_at(moment)
        else:
            self._trail.append(moment)
        return True

    def jump(self, seconds: float) -> bool:
        """Moves by a length of time, and on past a gap. Returns False if it is at that end."""
        step = 1 if seconds > 0 else -1
        target = self._read(max(self.time + seconds, 0))
        moment: Moment | None = target
        if not _has_a_snapshot(target):
            moment = self._beside(target, step) or self._beside(target, -step)
        if moment is None or (_reading_time(moment) - _reading_time(self._trail[-1])) * step <= 0:
            return False
        self._start_at(moment)
        return True

    def _unread_at(self, when: float) -> list[str]:
        """Names the nodes with a gap at this time. Old readings are far apart without one."""
        if when not in self._gaps:
            if len(self._gaps) > LENGTH:
                self._gaps.clear()
            nodes = snapshots_at(self._working, when)
            self._gaps[when] = [name for name, node in nodes.items() if isinstance(node, Absent)]
        return self._gaps[when]

    def _start_at(self, moment: Moment) -> None:
        moments, deadline = [moment], time.monotonic() + _LEAD_SECONDS
        most = min(_LEAD_READINGS, self._trail.maxlen or LENGTH)
        while len(moments) < most and (len(moments) == 1 or time.monotonic() < deadline):
            if (earlier := self._beside(moments[-1], -1)) is None:
                break
            moments.append(earlier)
        self._trail.clear()
        self._trail.extend(reversed(moments))

    def _beside(self, moment: Moment, step: int) -> Moment | None:
        """Reads the moment after this one, or before it."""
        if step > 0:
            found = self._ask(lambda history: history.reading_after(moment.time))
            times = [each for each in found if each <= min(found) + _SAME_STEP_SECONDS]
        else:
            shown = _reading_time(moment)
            edge = shown - (_SAME_STEP_SECONDS if len(self.names) > 1 else _ROUNDING_SECONDS)
            times = self._ask(lambda history: history.reading_before(edge))
        return self._read(max(times)) if times else None

    def _ask(self, ask: Callable[[History], float | None]) -> list[float]:
        answers = ask_all(self._working, ask)
        self._drop_failed(answers)
        return [each for each in answers.values() if isinstance(each, int | float)]

    def _read(self, when: float) -> Moment:
        return self._kept(Moment(when, snapshots_at(self._working, when)))

    def _kept(self, moment: Moment) -> Moment:
        """Applies the filters, and adds the nodes that are no longer asked."""
        self._drop_failed(moment.nodes)
        nodes = {
            name: node if isinstance(node, Absent) else self._filters[name](node)
            for name, node in moment.nodes.items()
        }
        return Moment(moment.time, {**nodes, **self._failed})

    def _drop_failed(self, answers: Mapping[str, object]) -> None:
        """Raises HistoryError if no node is left. They are then all asked again the next time."""
        failed = {
            name: why
            for name, why in answers.items()
            if isinstance(why, Absent) and why.reason is not Reason.NO_BASELINE
        }
        if failed and failed.keys() >= self._working.keys():
            raise HistoryError(f"The history cannot be read: {next(iter(failed.values())).detail}")
        self._failed |= failed
        self._working = {name: each for name, each in self._working.items() if name not in failed}


def _has_a_snapshot(moment: Moment) -> bool:
    return any(isinstance(node, Snapshot) for node in moment.nodes.values())


def _reading_time(moment: Moment) -> float:
    """Returns when the moment's newest snapshot was taken, which is up to its time."""
    stamps = (node.timestamp for node in moment.nodes.values() if isinstance(node, Snapshot))
    return min(epoch_seconds(max(stamps, default="")) or moment.time, moment.time)
