"""Calls CNDev by its conventions: the output first, the device last, and versioned structs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from ctypes import Structure, byref, c_char_p, c_uint
from typing import Any

from accelscope.model.absent import Absent
from accelscope.model.reading import PENDING
from accelscope.vendors.cambricon import abi
from accelscope.vendors.common.library import Calls, Failure, decoded, fill_rows


class CndevCalls(Calls):
    """Makes the CNDev calls of one reading, and notes if any of them reports a faulty device."""

    saw_faulty_device = False

    def call(self, symbol: str, *arguments: Any) -> Failure | None:
        failure = super().call(symbol, *arguments)
        if failure and failure.code == abi.IN_PROBLEM:
            self.saw_faulty_device = True
        return failure

    def query(self, chain: Mapping[str, Callable[[], Structure]], *device: int) -> Any:
        """Tries the symbols in order. Returns the first filled struct, or an `Absent`."""

        def attempt(symbol: str) -> Structure | Failure:
            out = chain[symbol]()
            return self._try_versions(symbol, [out], lambda: (byref(out), *device)) or out

        return self.first(chain, attempt)

    def send(self, symbol: str, struct: Structure, *rest: Any) -> Failure | None:
        """Makes a call whose first argument is a struct that the caller provides."""
        return self._try_versions(symbol, [struct], lambda: (byref(struct), *rest))

    def rows(self, symbol: str, row: type[Structure], device: int) -> list[Any] | Absent | Failure:
        """Makes a call that fills an array of structs, growing the array as needed."""

        def fill(rows: Any, count: c_uint) -> Failure | None:
            capacity = count.value

            def arguments() -> tuple[Any, ...]:
                count.value = capacity  # A refused version may have changed it.
                return byref(count), rows, device

            return self._try_versions(symbol, rows[:capacity], arguments)

        return fill_rows(symbol, row, abi.INSUFFICIENT_SPACE, fill)

    def name(self, device: int) -> str | Absent | None:
        """Returns the card's name, or None. Unlike other calls, this returns text and no status."""
        symbol = "cndevGetCardNameStringByDevId"
        if not self.exports(symbol):
            self.answers[symbol] = "not exported"
            return None
        function = self.library[symbol]
        function.restype = c_char_p
        self.answers[symbol] = PENDING
        raw = function(device)
        self.answers[symbol] = "ok" if raw else "returned no text"
        return decoded(raw, symbol) if raw else None

    def _try_versions(
        self, symbol: str, structs: list[Any], arguments: Callable[[], tuple[Any, ...]]
    ) -> Failure | None:
        """Repeats a call with each struct version, newest first, until the library accepts one."""
        if not hasattr(structs[0], "version"):
            return self.call(symbol, *arguments())
        for version in abi.VERSIONS:
            for struct in structs:
                struct.version = version
            failure = self.call(symbol, *arguments())
            if failure is None and version != abi.VERSIONS[0]:
                self.answers[symbol] = f"ok, with struct version {version}"
            if failure is None or failure.code != abi.UNSUPPORTED_API_VERSION:
                break
        return failure
