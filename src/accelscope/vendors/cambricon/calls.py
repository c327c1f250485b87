"""CNDev's conventions: the result comes first, the device last, and most structs have a version."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from ctypes import Structure, byref, c_char_p, c_uint
from typing import Any

from accelscope.model.absent import Absent
from accelscope.model.reading import PENDING
from accelscope.vendors.cambricon import abi
from accelscope.vendors.common.library import Calls, Failure, decoded, fill_rows


class CndevCalls(Calls):
    """The calls of one reading."""

    met_a_faulty_device = False

    def call(self, symbol: str, *arguments: Any) -> Failure | None:
        failure = super().call(symbol, *arguments)
        if failure and failure.code == abi.IN_PROBLEM:
            self.met_a_faulty_device = True
        return failure

    def query(self, chain: Mapping[str, Callable[[], Structure]], *device: int) -> Any:
        """The struct that the newest serving symbol filled in, or an `Absent`."""

        def attempt(symbol: str) -> Structure | Failure:
            out = chain[symbol]()
            return self._in_each_version(symbol, [out], lambda: (byref(out), *device)) or out

        return self.first(chain, attempt)

    def send(self, symbol: str, struct: Structure, *rest: Any) -> Failure | None:
        """For a call whose first argument is a struct that we filled in."""
        return self._in_each_version(symbol, [struct], lambda: (byref(struct), *rest))

    def rows(self, symbol: str, row: type[Structure], device: int) -> list[Any] | Absent | Failure:
        def fill(rows: Any, count: c_uint) -> Failure | None:
            capacity = count.value

            def arguments() -> tuple[Any, ...]:
                count.value = capacity  # A refused version may have changed it.
                return byref(count), rows, device

            return self._in_each_version(symbol, rows[:capacity], arguments)

        return fill_rows(symbol, row, abi.INSUFFICIENT_SPACE, fill)

    def name(self, device: int) -> str | Absent | None:
        """The one call that returns its text instead of a code. None if it gives none."""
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

    def _in_each_version(
        self, symbol: str, structs: list[Any], arguments: Callable[[], tuple[Any, ...]]
    ) -> Failure | None:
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
