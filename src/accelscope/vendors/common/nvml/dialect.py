"""Describes how a vendor's copy of NVML differs from NVML, and makes calls accordingly."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from accelscope.model.absent import NOT_OFFERED, Absent, Reason, is_not_offered
from accelscope.model.reading import CallLog, Figures
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.catalog import Vendor
from accelscope.vendors.common.library import Calls, Failure, fill_rows
from accelscope.vendors.common.nvml import abi

T = TypeVar("T")
Handle = ctypes.c_void_p | ctypes.Structure
Constants = dict[object, tuple[Figures, CallLog]]  # Keyed by the function that read them.

_NVML = "nvml"


class Dialect(NamedTuple):
    """The differences between one vendor's library and NVML. The defaults describe NVML itself.

    Symbols are written with NVML's names, here and throughout this folder.
    """

    vendor: Vendor
    prefix: str = _NVML
    needs: tuple[str, ...] = ()  # Libraries to load first, from the same folder.
    # The only symbols that may be called, or None for all. A copy of NVML exports more than these,
    # but nothing shows that the others behave as NVML's do.
    symbols: frozenset[str] | None = None
    # Symbols whose older version is tried after any error, not only after a `try_older` code.
    unreliable: frozenset[str] = frozenset()

    handle: Callable[[], Handle] = ctypes.c_void_p
    pci_info: Callable[[], ctypes.Structure] = abi.PciInfo
    throttle_reasons: Mapping[int, str] = abi.THROTTLE_REASONS

    # Other vendors ship a library under this name, so a card with any other PCI vendor id is
    # skipped.
    is_imitated: bool = True
    has_unified_parts: bool = True
    has_engines: bool = True  # The samples include each process's encoder and decoder use.
    # Each sample in NVIDIA's ring buffer names one process, so on a shared card a busy process may
    # be missing from the samples for this long. 0 if every sample lists every busy process.
    ring_seconds: int = 12
    # False if the sampling function may be a stub. A process with no sample then counts as idle
    # only after the card has given at least one sample.
    samples_confirmed: bool = True
    # The library returns no samples at all if any one process has none since the given time.
    stale_sample_hides_all: bool = False
    empty_slot_may_refuse: bool = False  # An empty MIG slot may answer NOT_SUPPORTED.
    link_from_sysfs: bool = False  # Use sysfs for PCIe link figures that the library lacks.
    negative_temperature_is_absent: bool = False
    # Figures that read 0 where there is no sensor.
    absent_at_zero: tuple[str, ...] = ("temperature_celsius",)
    watts_below: int = 0  # A smaller power figure is in watts, and any other in milliwatts.

    # Hooks for differences that need code. `health` replaces NVML's ECC and health calls, and
    # `fill_processes` replaces `fill_rows` for the process lists.
    health: Callable[[NvmlCalls, Handle], Figures] | None = None
    details: Callable[[NvmlCalls, Handle], Figures] | None = (
        None  # Figures that only this vendor has.
    )
    extra_figures: Callable[[NvmlCalls, Handle, tuple[str, ...]], Figures] | None = None
    fill_processes: Callable[..., list[Any] | Absent | Failure] = fill_rows


def nvml_names(stems: str) -> frozenset[str]:
    """Builds a set of symbols from whitespace-separated names that lack the `nvml` prefix."""
    return frozenset(_NVML + stem for stem in stems.split())


class NvmlCalls(Calls):
    """Calls a dialect's library by NVML's function names. Create it with `api_for`."""

    def __init__(self, library: ctypes.CDLL, dialect: Dialect, answers: CallLog) -> None:
        super().__init__(library, abi.CODES, answers)
        self.dialect = dialect
        self.constants: Constants = {}

    def constant(self, read: Callable[[NvmlCalls, Handle], Figures], card: Handle) -> Figures:
        """Reads figures that cannot change while the driver is loaded, or returns the cached ones.

        The cache is `constants`, which the caller may carry over to the card's next reading.
        Nothing is cached after a failure that may be temporary.
        """
        if read in self.constants:
            return self._cached(read)
        before = dict(self.answers)
        figures = read(self, card)
        if all(v.reason in NOT_OFFERED for v in figures.values() if isinstance(v, Absent)):
            answers = {key: new for key, new in self.answers.items() if before.get(key) != new}
            self.constants[read] = (figures, answers)
        return figures

    def if_offered(
        self, read: Callable[[NvmlCalls, Handle], T | Absent], card: Handle
    ) -> T | Absent:
        """Reads a figure, unless the cache says that the card lacks the part, such as a fan."""
        if read in self.constants:
            why: Absent = self._cached(read)["why"]
            return why
        before = len(self.answers)
        value = read(self, card)
        if is_not_offered(value):
            self.constants[read] = ({"why": value}, dict(list(self.answers.items())[before:]))
        return value

    def has(self, symbol: str) -> bool:
        """Whether the dialect allows calls to `symbol`. The library may still not export it."""
        return self.dialect.symbols is None or symbol in self.dialect.symbols

    def _cached(self, read: object) -> Figures:
        """Returns cached figures, and logs the calls that they came from."""
        figures, answers = self.constants[read]
        self.answers.update(answers)
        return figures

    def note(self, symbol: str, answer: str) -> None:
        """Replaces the recorded result of a call with a more exact description."""
        self.answers[self.spelled(symbol)] = answer

    def not_offered(self) -> Absent:
        detail = f"{self.dialect.vendor.title}'s library has no call that is known to give this"
        return Absent(Reason.UNSUPPORTED, detail)


class _CopyCalls(NvmlCalls):
    """Calls a library that has its own prefix, or some of whose functions cannot be relied on.

    It is a class of its own so that NVML's many calls do not pay for these checks.
    """

    def spelled(self, symbol: str) -> str:
        return symbol.replace(_NVML, self.dialect.prefix, 1)

    def exports(self, symbol: str) -> bool:
        return self.has(symbol) and super().exports(symbol)

    def call(self, symbol: str, *arguments: Any) -> Failure | None:
        if not self.has(symbol):
            return Failure(None, self.not_offered())
        return super().call(self.spelled(symbol), *arguments)

    def first(self, chain: Iterable[str], attempt: Callable[[str], T | Failure]) -> T | Absent:
        offered = [symbol for symbol in chain if self.has(symbol)]
        if not offered:
            return self.not_offered()
        if offered[0] not in self.dialect.unreliable:
            return super().first(offered, attempt)
        newer = attempt(offered[0])
        if not isinstance(newer, Failure):
            return newer
        older = super().first(offered[1:], attempt)
        has_no_older = isinstance(older, Absent) and older.reason is Reason.NO_SYMBOL
        return newer.why if has_no_older else older


def api_for(library: ctypes.CDLL, dialect: Dialect, answers: CallLog) -> NvmlCalls:
    """Returns the `NvmlCalls` that suits the dialect."""
    is_nvml = dialect.prefix == _NVML and dialect.symbols is None and not dialect.unreliable
    return (NvmlCalls if is_nvml else _CopyCalls)(library, dialect, answers)
