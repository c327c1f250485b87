"""Defines `Driver`, the interface of the code that reads a vendor's cards, and its raw reading.

Drivers run in a worker process, and `sampling` turns their readings into a snapshot.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from accelscope.model.absent import Absent
from accelscope.model.tuples import NamedTuple

# Keyed by the field names of Accelerator. A figure that is left out is `unsupported`.
Figures = dict[str, Any]
# Maps each library function or file that was tried to its outcome. `doctor` prints it.
CallLog = dict[str, str]
# Logged before each call, so that a hang or a crash can be traced to that call.
PENDING = "did not return"
LOADED_FROM = "loaded from "  # A library's answer, followed by its path.

# The timeout limits each call, and a whole reading may take this many timeouts.
TIMEOUTS_PER_JOB = 10
MAX_PID = 4_194_304  # The kernel's PID_MAX_LIMIT.


def is_success(answer: str) -> bool:
    """Whether an entry of a `CallLog` says that the call, the read or the load worked."""
    return answer.startswith(("ok", LOADED_FROM))


def code_text(code: int, name: str | None) -> str:
    """Formats a library's return code for a message, in the form that `names_code` finds."""
    return f"{code} ({name})" if name else str(code)


def names_code(why: Absent, name: str) -> bool:
    """Whether the detail holds the return code that the vendor's header calls `name`."""
    return f"({name})" in why.detail


class ProcessReading(NamedTuple):
    """One process's use of a card as the driver reports it, before its owner is looked up."""

    pid: int
    memory_used_bytes: int | Absent
    cores_utilization_percent: float | Absent
    engines: Mapping[str, float] | Absent
    kinds: tuple[str, ...] | None = None
    partition: str | Absent | None = None
    # True if the pid was found in /proc. A driver's pid is in the initial pid namespace.
    pid_is_local: bool = False


class SliceUse(NamedTuple):
    """A slice's usage, as reported by a driver that enforces the slice itself."""

    memory_used_bytes: int | Absent
    cores_utilization_percent: float | Absent  # Of the whole card.


class CardReading(NamedTuple):
    """All that a driver read from one card in one round, before any range check."""

    figures: Figures
    processes: list[ProcessReading] | Absent
    processes_incomplete: Absent | None = None
    # The card as a whole could not be read. Figures that are left out take this reason.
    fault: Absent | None = None
    # Counters and cursors for the next request. The parent keeps them, so they outlive a worker.
    baseline: Any = None
    # Set if a rate lacks its baseline: the least number of seconds before another reading helps.
    baseline_wait: float | None = None
    # The library lists another vendor's card, which this backend must not report.
    foreign: bool = False
    # For the capability metric of a card with no process: True if the call for per-process memory
    # (or utilization) worked, its error if not, and None if that is unknown.
    memory_answer: bool | Absent | None = None
    cores_answer: bool | Absent | None = None
    # Each slice's usage by its plan's `driver_key`, if the driver enforces slices itself.
    slice_use: Mapping[str, SliceUse] | None = None
    extra_figures: Figures | None = None  # The values of the round's `extra_figures`, if any.
    # The driver has narrowed the PCIe link on purpose, so that is no health issue.
    link_saves_power: bool = False
    # Makes calls that are known to sleep, and returns more figures. The worker runs it once the
    # round's other work is done, for all cards at the same time.
    sleeping_calls: Callable[[], Figures] | None = None


def unread(why: Absent) -> CardReading:
    """Returns the reading of a card that could not be read at all."""
    return CardReading({}, why, fault=why)


class Round(NamedTuple):
    """The cards that a worker reads for one snapshot. A driver may share work among them."""

    number: int
    cards: tuple[str, ...]
    slow_figures: bool
    long_running: bool
    timeout: float = 5.0  # The seconds that the parent gives each call.
    extra_figures: tuple[str, ...] = ()  # What a query asks for beyond the snapshot, by name.
    keeps_call_logs: bool = True  # Whether the parent wants the log of a reading that has finished.


class CardRequest(NamedTuple):
    """The argument of `Driver.read`: which card to read, and what the last reading left for it."""

    card: str
    round: Round
    baseline: Any
    answers: CallLog
    # Call this with id, index, name and bus address as soon as any is known: if the card then
    # hangs, it is still listed under them. They need not be repeated in the reading.
    identify: Callable[[Figures], None]


class Driver(Protocol):
    """An open driver. Each backend's `open_driver(host, answers)` returns this, or `Absent`."""

    def cards(self) -> list[str] | Absent:
        """Returns a key for each card, in the vendor's order.

        It must not touch any card, because a card may hang.
        """

    def read(self, request: CardRequest) -> CardReading:
        """Reads one card. It may be called for several cards at once, from different threads."""

    def close(self) -> None: ...
