"""Loads a vendor's C library with ctypes, and calls its functions.

A failed call becomes an `Absent` with a reason. Where a function exists in several versions, the
newest version that works is used.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any, TypeVar, final

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import LOADED_FROM, PENDING, CallLog, code_text
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.common.locate import candidates, is_stub, loader_paths

S = TypeVar("S", bound=ctypes.Structure)
T = TypeVar("T")
LOADING = "dlopen"
_PR_SET_PDEATHSIG = 1
MAX_ROWS = 262_144
_FIRST_CAPACITY = 128
_ATTEMPTS = 6

# Each library call runs inside `around_call(symbol)`. A process that puts a timeout on driver calls
# replaces this hook.
around_call: Callable[[str], AbstractContextManager[object]] = nullcontext


class ReturnCodes(NamedTuple):
    """The meaning of a vendor's return codes. 0 means success for every vendor."""

    names: Mapping[int, str]
    reasons: Mapping[int, Reason]  # Any other code is a driver_error.
    # Codes after which to try a function's older version, which may work where the newer fails.
    try_older: frozenset[int]
    grant: str = "run as root"  # The advice that is added to a permission error.


@final
class Failure(NamedTuple):
    """A failed library call. `code` is None if the library does not export the function."""

    code: int | None
    why: Absent


_NO_SUCH_CALL = Failure(None, Absent(Reason.UNSUPPORTED, "the vendor's library has no such call"))


def load(
    sonames: Sequence[str],
    directories: Sequence[str],
    answers: CallLog,
    needs: Sequence[str] = (),
    host: Host | None = None,
) -> ctypes.CDLL | Absent:
    """Loads the first copy of a library that opens and is not a link-time stub.

    `needs` names dependencies in the library's own folder. They are loaded first, because the
    dynamic loader would not look there.
    """
    errors = []
    names = candidates(sonames, directories, host)
    while name := next(names, None):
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
                names = itertools.chain(filter(os.path.exists, loader_paths(name)), names)
        else:
            return library
    # Prefer the error of a file that exists but is broken to the "not found" errors.
    broken = [e for e in errors if not any(f"{n}: cannot open shared" in e for n in sonames)]
    return Absent(Reason.NO_LIBRARY, f"{sonames[0]} does not load: {(broken or errors)[0]}")


def die_with_parent() -> None:
    """Asks the kernel to kill this process when the thread that started it ends.

    This works even while the process is stuck in a driver call.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _open(name: str, answers: CallLog) -> ctypes.CDLL | str:
    """Opens one library, or returns the dynamic loader's error message.

    RTLD_LOCAL is needed because some vendors export the same symbol names as others.
    """
    answers[name] = PENDING
    # CDLL holds the GIL while it loads, so call dlopen first. If a library's constructor hung with
    # the GIL held, the worker could not notice that its parent had exited.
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
    """Returns the path that a library was loaded from.

    On Linux a handle is a `struct link_map`, whose second member is the file name.
    """
    return os.fsdecode(ctypes.cast(library._handle, ctypes.POINTER(ctypes.c_char_p))[1] or b"?")


class Calls:
    """Calls the functions of one library, and records each function's result in `answers`.

    A `chain` lists the versions of one function, newest first. Pass 64-bit arguments as ctypes
    values.
    """

    def __init__(self, library: ctypes.CDLL, codes: ReturnCodes, answers: CallLog) -> None:
        self.library = library
        self.codes = codes
        self.answers = answers
        self.failures: dict[int, str] = {}  # Each error code, and the first call that returned it.

    def spelled(self, symbol: str) -> str:
        """Returns the name under which the library exports `symbol`.

        A subclass overrides this and `call` for a library that copies an API under its own prefix.
        """
        return symbol

    def exports(self, symbol: str) -> bool:
        return hasattr(self.library, self.spelled(symbol))

    def call(self, symbol: str, *arguments: Any) -> Failure | None:
        """Calls one function. Returns None if it succeeds."""
        function = getattr(self.library, symbol, None)
        if function is None:
            self.answers[symbol] = "not exported"
            return Failure(None, Absent(Reason.NO_SYMBOL, f"{symbol} is not exported"))
        self.answers[symbol] = PENDING
        if around_call is nullcontext:  # Entering a nullcontext costs as much as a quick call.
            code = function(*arguments)
        else:
            with around_call(symbol):
                code = function(*arguments)
        if code == 0:
            self.answers[symbol] = "ok"
            return None
        self.failures.setdefault(code, symbol)
        names, reasons, _, grant = self.codes
        self.answers[symbol], failure = _failure(
            symbol, code, names.get(code), reasons.get(code, Reason.DRIVER_ERROR), grant
        )
        return failure

    def first(self, chain: Iterable[str], attempt: Callable[[str], T | Failure]) -> T | Absent:
        """Runs `attempt` on each symbol of the chain, and returns the first result.

        The next symbol is tried only if this one is not exported or returns a `try_older` code.
        """
        missing, refusal = [], None
        for symbol in chain:
            result = attempt(symbol)
            if type(result) is not Failure:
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
            return _NO_SUCH_CALL.why
        return Absent(Reason.NO_SYMBOL, f"the library does not export {' or '.join(missing)}")

    def status(self, chain: Sequence[str], *arguments: Any) -> Absent | None:
        """Calls a chain for its return code only. Returns None if it succeeds."""
        failure = self.call(chain[0], *arguments) if chain else _NO_SUCH_CALL
        return failure and self._after(failure, chain, arguments)

    def number(
        self, chain: Sequence[str], *arguments: Any, kind: Any = ctypes.c_uint
    ) -> int | Absent:
        """Reads an integer from a function whose last argument points to the result."""
        out = kind()
        arguments += (ctypes.byref(out),)
        failure = self.call(chain[0], *arguments) if chain else _NO_SUCH_CALL
        return (failure and self._after(failure, chain, arguments)) or int(out.value)

    def _after(
        self, failure: Failure, chain: Sequence[str], arguments: tuple[Any, ...]
    ) -> Absent | None:
        """Goes on with a chain whose newest function has failed.

        That function is called first, without `first`, because it nearly always works.
        """
        return self.first(
            chain, lambda symbol: failure if symbol == chain[0] else self.call(symbol, *arguments)
        )

    def struct(self, chain: Mapping[str, Callable[[], S]], *arguments: Any) -> S | Absent:
        """Reads a struct from a function whose last argument points to the result.

        `chain` maps each symbol to the constructor of the struct that this version fills.
        """

        def attempt(symbol: str) -> S | Failure:
            out = chain[symbol]()
            return self.call(symbol, *arguments, ctypes.byref(out)) or out

        return self.first(chain, attempt)

    def text(self, chain: Iterable[str], *arguments: Any, size: int) -> str | Absent:
        """Reads a string from a function whose last two arguments are a buffer and its size."""

        def attempt(symbol: str) -> str | Absent | Failure:
            out = ctypes.create_string_buffer(size)
            failure = self.call(symbol, *arguments, out, size)
            return failure or decoded(out.value, self.spelled(symbol))

        return self.first(chain, attempt)


@lru_cache(maxsize=256)  # A card refuses the same calls at every reading.
def _failure(
    symbol: str, code: int, name: str | None, reason: Reason, grant: str
) -> tuple[str, Failure]:
    """Returns the call log's entry for a failed call, and the failure."""
    answer = f"returned {code_text(code, name)}"
    advice = f"; {grant}" if reason is Reason.PERMISSION else ""
    return answer, Failure(code, Absent(reason, f"{symbol} {answer}{advice}"))


def decoded(raw: bytes, source: str) -> str | Absent:
    """Decodes a driver's string. An empty string counts as unsupported."""
    text = raw.decode(errors="replace").strip()
    return text or Absent(Reason.UNSUPPORTED, f"{source} answered with empty text")


def scaled(value: int | Absent, divisor: float) -> float | Absent:
    """Divides a value to convert its unit, and passes an `Absent` through."""
    return value if type(value) is Absent else value / divisor


def fill_rows(
    symbol: str,
    row: type[S],
    too_small: int,
    fill: Callable[[Any, ctypes.c_uint], Failure | None],
) -> list[S] | Absent | Failure:
    """Reads a list that the driver writes into a buffer of the caller's.

    Calls `fill(buffer, capacity)`, and retries with a larger buffer while the driver returns
    `too_small`. The first call already passes a real buffer: that saves a call, and not every
    vendor accepts NULL.
    """
    capacity = _FIRST_CAPACITY
    for _ in range(_ATTEMPTS):
        # Allocate double, because drivers have enlarged their rows without renaming the function.
        rows = (row * (2 * capacity))()
        count = ctypes.c_uint(capacity)
        failure = fill(rows, count)
        if failure is None:
            if count.value > capacity:
                detail = f"{symbol} claims {count.value} rows in a buffer of {capacity}"
                return Absent(Reason.INVALID_DATA, detail)
            filled: list[S] = rows[: count.value]
            return filled
        if failure.code != too_small:
            return failure
        if count.value > MAX_ROWS or capacity == MAX_ROWS:
            return Absent(Reason.TRUNCATED, f"{symbol} asks for more than {MAX_ROWS} rows")
        capacity = min(max(count.value + count.value // 4 + 16, 2 * capacity), MAX_ROWS)
    return Absent(Reason.TRUNCATED, f"the list of {symbol} outgrew {_ATTEMPTS} buffers in a row")
