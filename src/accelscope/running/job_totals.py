"""Sums a series of readings of one card into a job's peak memory, utilization and energy."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import figure
from accelscope.model.frozen import frozen
from accelscope.model.instances import whole_sum
from accelscope.model.snapshot import Accelerator, Process, label_of
from accelscope.slicing.capacity import computes, why_programs_are_hidden

# A reading stands for the time since the previous one, unless that is longer than this.
MAX_GAP_SECONDS = 10.0
_TOO_SHORT = Absent(Reason.NO_BASELINE, "the job ended before the card was read while it ran")
_UNREAD = Absent(Reason.STALE, "the card was not read for much of the job's time")
_UNLISTED = Absent(Reason.DEVICE_LOST, "its driver stopped listing the card")

Membership = Callable[[Process], bool | Absent]


@frozen
class CardUsage:
    """What a job used of one card."""

    id: str = figure("The card's id")
    label: str = figure("The card's short name, such as nvidia:0")
    peak_memory_bytes: int | Absent = figure(
        "The most memory that the job's processes held together in any reading"
    )
    mean_cores_utilization_percent: float | Absent = figure(
        "The job's share of the card's time, averaged over the job's time"
    )
    energy_joules: float | Absent = figure("The energy that the whole card used during the job")
    energy_shared: bool | Absent = figure(
        "Whether other programs were on the card, so that the energy is not the job's alone"
    )


class _Meters(NamedTuple):
    """A card's energy counter and power at one moment."""

    at: float
    joules: float | Absent
    watts: float | Absent


class CardTally:
    """The running sums for one card. The first reading is from before the job starts."""

    def __init__(self, first: Accelerator, at: float) -> None:
        self.has_seen_job = False
        self.why_hidden: Absent | None = None  # Why some reading may have missed the job.
        self._card = first
        self._first = self._last = _Meters(at, first.energy_joules, first.power_usage_watts)
        self._readings = 0
        self._peak = 0
        self._why_no_peak: Absent | None = None
        self._busy_seconds = self._measured_seconds = 0.0
        self._why_no_load: Absent = _UNREAD
        self._integrated_joules: float | Absent = 0.0
        self._has_counter_fallen = False
        self._shared: bool | Absent = False

    def add(self, card: Accelerator, at: float, is_own: Membership, is_running: bool) -> None:
        """Adds a reading. One from after the job's end counts only for the energy."""
        now, seconds = _Meters(at, card.energy_joules, card.power_usage_watts), at - self._last.at
        self._card = card
        self._add_energy(now, seconds)
        if not is_running:
            return
        self._readings += 1
        rows = () if isinstance(card.processes, Absent) else card.processes
        classified = [(process, is_own(process)) for process in rows]
        own = [process for process, in_job in classified if in_job is True]
        has_others = any(in_job is False and computes(process) for process, in_job in classified)
        unknown_membership = [in_job for _, in_job in classified if isinstance(in_job, Absent)]
        hidden = why_programs_are_hidden(card) or next(iter(unknown_membership), None)
        # A process that ended during the reading is routine, and only spoils this reading.
        persistent = hidden if hidden and hidden.reason is not Reason.EXITED else None
        self.has_seen_job |= bool(own)
        self.why_hidden = self.why_hidden or persistent
        if self._shared is not True:
            self._shared = has_others or persistent or self._shared
        if isinstance(memory := whole_sum(each.memory_used_bytes for each in own), Absent):
            self._why_no_peak = memory
        else:
            self._peak = max(self._peak, int(memory))
        load = whole_sum(each.cores_utilization_percent for each in own) if own else hidden or 0.0
        if isinstance(load, Absent) and own and not (has_others or hidden):
            load = card.cores_utilization_percent  # All of the card's work is the job's.
        if isinstance(load, Absent):
            self._why_no_load = load
        elif seconds <= MAX_GAP_SECONDS:
            self._busy_seconds += min(load, 100) / 100 * seconds
            self._measured_seconds += seconds

    def miss(self, at: float) -> None:
        """Notes a reading that did not list the card."""
        self._add_energy(_Meters(at, _UNLISTED, _UNLISTED), at - self._last.at)
        self.why_hidden = self.why_hidden or _UNLISTED
        self._shared = self._shared or _UNLISTED

    def usage(self, seconds: float) -> CardUsage:
        """Returns the figures for a job that has run for this long."""
        name = (self._card.id, label_of(self._card))
        if not self._readings:
            return CardUsage(*name, _TOO_SHORT, _TOO_SHORT, _TOO_SHORT, _TOO_SHORT)
        peak: int | Absent = self._peak or self._why_no_peak or 0
        load: float | Absent = self._why_no_load
        if self._measured_seconds and self._measured_seconds >= seconds / 2:
            load = round(100 * self._busy_seconds / self._measured_seconds, 1)
        if not self.has_seen_job:  # It may have used the card between two readings.
            detail = "no reading found a process of the job on the card"
            peak = load = self.why_hidden or Absent(Reason.NO_BASELINE, detail)
        return CardUsage(*name, peak, load, self._energy(), self._shared)

    def _add_energy(self, now: _Meters, seconds: float) -> None:
        last, total = self._last, self._integrated_joules
        if not isinstance(now.joules, Absent) and not isinstance(last.joules, Absent):
            self._has_counter_fallen |= now.joules < last.joules
        watts = whole_sum((last.watts, now.watts))
        if isinstance(watts, Absent) or seconds > MAX_GAP_SECONDS:
            self._integrated_joules = watts if isinstance(watts, Absent) else _UNREAD
        elif not isinstance(total, Absent):
            self._integrated_joules = total + watts / 2 * seconds
        self._last = now

    def _energy(self) -> float | Absent:
        """Returns the rise of the card's counter, or else its power integrated over time."""
        first, last, integrated = self._first.joules, self._last.joules, self._integrated_joules
        rise = 0 if isinstance(first, Absent) or isinstance(last, Absent) else last - first
        if rise > 0 and not self._has_counter_fallen:
            return round(rise, 3)
        return integrated if isinstance(integrated, Absent) else round(integrated, 3)
