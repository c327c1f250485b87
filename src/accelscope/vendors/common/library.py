"""Loading a library, and walking a chain of its entry points.

Lists that the caller allocates and the driver fills.
"""

from __future__ import annotations

import ctypes
import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import LOADED_FROM, PENDING, CallLog, code_text
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.common.locate import candidates, is_stub, loader_paths

S = TypeVar("S", bound=ctypes.Structure)
T = TypeVar("T")
LOADING = "dlopen"
_PR_SET_PDEATHSIG = 1

# A process that calls a driver under a deadline wraps each call, given its name, in this.
around_call: Callable[[str], AbstractContextManager[object]] = nullcontext


class ReturnCodes(NamedTuple):
    """A vendor's status codes. 0 is success for all of them."""

    names: Mapping[int, str]
    reasons: Mapping[int, Reason]  # Any other code is a driver_error.
    try_older: frozenset[int]  # A symbol can resolve and refuse while the one before it works.
    grant: str = "run as root"  # What would lift a refusal.


class Failure(NamedTuple):
    """A call that did not succeed. `code` is None if no entry point was there to call."""

    code: int | None
    why: Absent


def load(
    sonames: Sequence[str],
    directories: Sequence[str],
    answers: CallLog,
    needs: Sequence[str] = (),
    host: Host | None = None,
) -> ctypes.CDLL | Absent:
    """The first of `candidates` that loads and is no stub.

    `needs` are libraries that lie beside it, where the loader would not look for them.
    """
    errors = []
    names = candidates(sonames, directories, host)
    while names:
        name = names.pop(0)
        if "/" in name and os.path.exists(name):
            for needed in needs:
                _open(os.path.join(os.path.dirname(name), needed), answers)
        library = _open(name, answers)
        if isinstance(library, str):
            errors.append(library)
        elif is_stub(path := _file_of(library)):
            answers[name] = f"{path} is a stub for linking, not the driver's library"
            errors.append(answers[name])
            if "/" not in name:  # The loader stops at the stub, and the driver's may come later.
                names[:0] = filter(os.path.exists, loader_paths(name))
        else:
            return library
    # A file that is there and broken says more than the names that were not found.
    broken = [e for e in errors if not any(f"{n}: cannot open shared" in e for n in sonames)]
    return Absent(Reason.NO_LIBRARY, f"{sonames[0]} does not load: {(broken or errors)[0]}")


def die_with_parent() -> None:
    """Has the kernel kill this process when the thread that started it ends, even in a driver."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _open(name: str, answers: CallLog) -> ctypes.CDLL | str:
    """The library, or the loader's complaint. RTLD_LOCAL: vendors export each other's names."""
    answers[name] = PENDING
    # CDLL holds the interpreter's lock while it loads. If a constructor hung under it, the worker
    # could not notice that its parent has gone.
    with around_call(LOADING):
        ctypes.CDLL(None).dlopen(os.fsencode(name), os.RTLD_NOW | os.RTLD_LOCAL)
    try:
        library = ctypes.CDLL(name, mode=os.RTLD_LOCAL)
    except OSError as error:
        answers[name] = str(error).removeprefix(f"{name}: ")
        return str(error)
    answers[name] = LOADED_FROM + _file_of(library)
    return library


def _file_of(library: ctypes.CDLL) -> str:
    """On Linux a handle is a `struct link_map`, whose second member is the file's name."""
    return os.fsdecode(ctypes.cast(library._handle, ctypes.POINTER(ctypes.c_char_p))[1] or b"?")


class Calls:
    """Calls into one library, and notes in `answers` what each entry point answered.

    A chain is a sequence of symbols, newest first. Pass 64-bit arguments as ctypes values.
    """

    def __init__(self, library: ctypes.CDLL, codes: ReturnCodes, answers: CallLog) -> None:
        self.library = library
        self.codes = codes
        self.answers = answers

    def spelled(self, symbol: str) -> str:
        """The name that the library exports. One that copies another's API may have its own."""
        return symbol

    def exports(self, symbol: str) -> bool:
        return hasattr(self.library, self.spelled(symbol))

    def call(self, symbol: str, *arguments: Any) -> Failure | None:
        symbol = self.spelled(symbol)
        function = getattr(self.library, symbol, None)
        if function is None:
            self.answers[symbol] = "not exported"
            return Failure(None, Absent(Reason.NO_SYMBOL, f"{symbol} is not exported"))
        self.answers[symbol] = PENDING
        if around_call is nullcontext:  # Entering even that costs as much as a quick call.
            code = function(*arguments)
        else:
            with around_call(symbol):
                code = function(*arguments)
        if code == 0:
            self.answers[symbol] = "ok"
            return None
        named = code_text(code, self.codes.names.get(code))
        self.answers[symbol] = f"returned {named}"
        reason = self.codes.reasons.get(code, Reason.DRIVER_ERROR)
        advice = f"; {self.codes.grant}" if reason is Reason.PERMISSION else ""
        return Failure(code, Absent(reason, f"{symbol} returned {named}{advice}"))

    def first(self, chain: Iterable[str], attempt: Callable[[str], T | Failure]) -> T | Absent:
        """The answer of the newest entry point that serves."""
        missing, refusal = [], None
        for symbol in chain:
            result = attempt(symbol)
            if not isinstance(result, Failure):
                return result
            if result.code is None:
                missing.append(self.spelled(symbol))
            elif result.code not in self.codes.try_older:
                return result.why
            elif refusal is None or refusal.reason is not Reason.UNSUPPORTED:
                refusal = result.why
        if refusal is not None:
            return refusal
        if not missing:
            return Absent(Reason.UNSUPPORTED, "the vendor's library has no such call")
        return Absent(Reason.NO_SYMBOL, f"the library does not export {' or '.join(missing)}")

    def status(self, chain: Iterable[str], *arguments: Any) -> Absent | None:
        return self.first(chain, lambda symbol: self.call(symbol, *arguments))

    def number(
        self, chain: Iterable[str], *arguments: Any, kind: Any = ctypes.c_uint
    ) -> int | Absent:
        """For calls whose last argument points at the result."""

        def attempt(symbol: str) -> int | Failure:
            out = kind()
            return self.call(symbol, *arguments, ctypes.byref(out)) or int(out.value)

        return self.first(chain, attempt)

    def struct(self, chain: Mapping[str, Callable[[], S]], *arguments: Any) -> S | Absent:
        """The same, where each symbol has a struct of its own."""

        def attempt(symbol: str) -> S | Failure:
            out = chain[symbol]()
            return self.call(symbol, *arguments, ctypes.byref(out)) or out

        return self.first(chain, attempt)

    def text(self, chain: Iterable[str], *arguments: Any, size: int) -> str | Absent:
        """For calls that end in a buffer and its size."""

        def attempt(symbol: str) -> str | Absent | Failure:
            out = ctypes.create_string_buffer(size)
            failure = self.call(symbol, *arguments, out, size)
            return failure or decoded(out.value, self.spelled(symbol))

        return self.first(chain, attempt)


def decoded(raw: bytes, source: str) -> str | Absent:
    text = raw.decode(errors="replace").strip()
    return text or Absent(Reason.UNSUPPORTED, f"{source} answered with empty text")


def scaled(value: int | Absent, divisor: float) -> float | Absent:
    return value if isinstance(value, Absent) else value / divisor


MAX_ROWS = 262_144
_FIRST_CAPACITY = 128
_ATTEMPTS = 6


def fill_rows(
    symbol: str,
    row: type[S],
    too_small: int,
    fill: Callable[[Any, ctypes.c_uint], Failure | None],
) -> list[S] | Absent | Failure:
    """Offer `fill` a buffer and its capacity, and grow both while it answers `too_small`.

    It starts with a real buffer: that saves a call, and not every vendor takes NULL.
    """
    capacity = _FIRST_CAPACITY
    for _ in range(_ATTEMPTS):
        # Twice the room, as drivers have grown their rows without a new symbol.
        rows = (row * (2 * capacity))()
        count = ctypes.c_uint(capacity)
        failure = fill(rows, count)
        if failure is None:
            if count.value > capacity:
                detail = f"{symbol} claims {count.value} rows in a buffer of {capacity}"
                return Absent(Reason.INVALID_DATA, detail)
            return list(rows[: count.value])
        if failure.code != too_small:
            return failure
        if count.value > MAX_ROWS or capacity == MAX_ROWS:
            return Absent(Reason.TRUNCATED, f"{symbol} asks for more than {MAX_ROWS} rows")
        capacity = min(max(count.value + count.value // 4 + 16, 2 * capacity), MAX_ROWS)
    return Absent(Reason.TRUNCATED, f"the list of {symbol} outgrew {_ATTEMPTS} buffers in a row")
