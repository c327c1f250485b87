"""MTML's objects: a device, and the GPU, memory and video unit that are made from it."""

from __future__ import annotations

from ctypes import Structure, byref, c_uint, c_void_p
from typing import Any, NamedTuple, TypeVar

from accelscope.model.absent import Absent, Reason
from accelscope.vendors.common.library import Calls
from accelscope.vendors.mthreads import abi

S = TypeVar("S", bound=Structure)
Objects = dict[tuple[object, ...], c_void_p]


class Handle(NamedTuple):
    """One object, or why it could not be made. Every call on it then has that reason."""

    calls: Calls
    pointer: c_void_p | Absent
    # Nothing frees an object before the shutdown, so each is made once and kept here.
    made: Objects

    def child(self, symbol: str, *arguments: int) -> Handle:
        if isinstance(self.pointer, Absent):
            return self
        key = (symbol, self.pointer.value, *arguments)
        if key not in self.made:
            out = c_void_p()
            if failure := self.calls.call(symbol, self.pointer, *arguments, byref(out)):
                is_gone = failure.code == abi.NOT_FOUND and symbol.endswith("ByIndex")
                why = Absent(Reason.DEVICE_LOST, failure.why.detail) if is_gone else failure.why
                return self._replace(pointer=why)
            self.made[key] = out
        return self._replace(pointer=self.made[key])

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
