"""What a vendor's code is asked, and what it answers. It runs in a worker."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from accelscope.model.absent import Absent
from accelscope.model.tuples import NamedTuple

# Keyed by the field names of Accelerator. A figure that is left out is `unsupported`.
Figures = dict[str, Any]
# Each entry point or file that was tried, and what it answered.
CallLog = dict[str, str]
Answers = CallLog
# Noted before a call, so that a hang or a crash can be put down to it.
PENDING = "did not return"
LOADED_FROM = "loaded from "  # A library's answer, followed by its path.

# The timeout bounds each call, and this many of them a whole reading.
TIMEOUTS_PER_JOB = 10
MAX_PID = 4_194_304  # The kernel's PID_MAX_LIMIT.


def is_success(answer: str) -> bool:
    """Whether an entry of `CallLog` says that the call, the read or the load worked."""
    return answer.startswith(("ok", LOADED_FROM))


def code_text(code: int, name: str | None) -> str:
    """Writes a library's return code for a detail, in the form that `names_code` finds."""
    return f"{code} ({name})" if name else str(code)


def names_code(why: Absent, name: str) -> bool:
    """Whether the detail holds the return code that the vendor's header calls `name`."""
    return f"({name})" in why.detail


class ProcessReading(NamedTuple):
    pid: int
    memory_used_bytes: int | Absent
    cores_utilization_percent: float | Absent
    engines: Mapping[str, float] | Absent
    kinds: tuple[str, ...] | None = None
    partition: str | Absent | None = None
    # True if the pid was found in /proc. A driver's pid is in the initial pid namespace.
    pid_is_local: bool = False


class SliceUse(NamedTuple):
    memory_used_bytes: int | Absent
    cores_utilization_percent: float | Absent  # Of the whole card.


class CardReading(NamedTuple):
    figures: Figures
    processes: list[ProcessReading] | Absent
    processes_incomplete: Absent | None = None
    # The card as a whole could not be read. Figures that are left out take this reason.
    fault: Absent | None = None
    # Counters and cursors for the next request. The parent keeps them, so they outlive a worker.
    baseline: Any = None
    # Set if a rate lacks its baseline: the least number of seconds before another reading helps.
    baseline_wait: float | None = None
    # The library lists a card of another maker, which is not this backend's to report.
    foreign: bool = False
    # For the capability gauge of a card with no process: True if the entry point for a process's
    # memory, or its use of the cores, answered; else its refusal. None if nothing can be known.
    memory_answer: bool | Absent | None = None
    cores_answer: bool | Absent | None = None
    # What a driver that holds slices itself says of each, by the plan's `driver_key`.
    slice_use: Mapping[str, SliceUse] | None = None
    extra_figures: Figures | None = None  # The answers to the round's, where the driver has any.
    # The driver has narrowed the PCIe link on purpose, so that is no health issue.
    link_saves_power: bool = False


def unread(why: Absent) -> CardReading:
    return CardReading({}, why, fault=why)


class Round(NamedTuple):
    """The cards that a worker reads side by side, and may share work between."""

    number: int
    cards: tuple[str, ...]
    slow_figures: bool
    long_running: bool
    timeout: float = 5.0  # The seconds that the parent gives each call.
    extra_figures: tuple[str, ...] = ()  # What a query asks for beyond the snapshot, by name.


class CardRequest(NamedTuple):
    card: str
    round: Round
    baseline: Any
    answers: CallLog
    # Call this with id, index, name and bus address as soon as any is known: if the card then
    # hangs, it is still listed under them. They need not be repeated in the reading.
    identify: Callable[[Figures], None]


class Driver(Protocol):
    """What `open_driver(host, answers)` of a backend's module returns, unless it is `Absent`."""

    def cards(self) -> list[str] | Absent:
        """A key for each card, in the vendor's order. It touches no card: one may hang."""

    def read(self, request: CardRequest) -> CardReading:
        """Called for several cards at once, each in its own thread."""

    def close(self) -> None: ...
