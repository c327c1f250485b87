"""Wraps MTML's opaque objects: the library, a device, and a device's GPU, memory and video unit."""

from __future__ import annotations

from ctypes import Structure, byref, c_uint, c_void_p
from typing import Any, NamedTuple, TypeVar

from accelscope.model.absent import Absent, Reason
from accelscope.vendors.common.library import Calls
from accelscope.vendors.mthreads import abi

S = TypeVar("S", bound=Structure)
Objects = dict[tuple[object, ...], c_void_p]


class Handle(NamedTuple):
    """One MTML object, or the reason why it could not be created.

    In that case, every call on the handle returns that reason.
    """

    calls: Calls
    pointer: c_void_p | Absent
    # MTML frees objects only at shutdown, so each is created once and cached here.
    cache: Objects

    def child(self, symbol: str, *arguments: int) -> Handle:
        """Returns the object that `symbol` creates from this object."""
        if isinstance(self.pointer, Absent):
            return self
        key = (symbol, self.pointer.value, *arguments)
        if key not in self.cache:
            out = c_void_p()
            if failure := self.calls.call(symbol, self.pointer, *arguments, byref(out)):
                is_gone = failure.code == abi.NOT_FOUND and symbol.endswith("ByIndex")
                why = Absent(Reason.DEVICE_LOST, failure.why.detail) if is_gone else failure.why
                return self._replace(pointer=why)
            self.cache[key] = out
        return self._replace(pointer=self.cache[key])

    def status(self, symbol: str, *arguments: Any) -> Absent | None:
        if isinstance(self.pointer, Absent):
            return self.pointer
        return self.calls.status([symbol], self.pointer, *arguments)

    def number(self, symbol: str, *arguments: int, kind: Any = c_uint) -> int | Absent:
        out = kind()
        return self.status(symbol, *arguments, byref(out)) or int(out.value)

    def struct(self, symbol: str, layout: type[S]) -> S | Absent:
        out = layout()
        return self.status(symbol, byref(out)) or out

    def text(self, symbol: str) -> str | Absent:
        if isinstance(self.pointer, Absent):
            return self.pointer
        return self.calls.text([symbol], self.pointer, size=abi.TEXT_SIZE)
