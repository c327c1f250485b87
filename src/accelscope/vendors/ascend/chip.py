"""One chip, under either API: `dcmi_*` takes a card and a chip on it, `dcmiv2_*` one device id."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import Structure, byref, c_uint
from typing import Any, NamedTuple

from accelscope.model.absent import Absent, Reason, is_not_offered
from accelscope.native.library import Calls

# What follows `get_device_` in the flat API, where it differs. None: it has no such call.
_FLAT_NAMES = {
    "chip_info_v2": "chip_info",
    "chip_info": None,
    "die_v2": "die_id",
    "die": None,
    "pcie_info_v2": "pcie_info",
    "pcie_info": None,
    "memory_info_v3": None,
    "memory_info_v2": None,
    "errorcode_v2": "error_code_list",
    "errorcode_string": "error_info",
    "resource_info": "proc_mem_info",
}


class Chip(NamedTuple):
    """Calls are named by what follows `dcmi_get_device_`."""

    calls: Calls
    place: tuple[int, ...]  # The arguments that name the chip.

    @property
    def is_flat(self) -> bool:
        return len(self.place) == 1

    def status(self, name: str, *arguments: Any) -> Absent | None:
        return self.calls.status(self._chain(name), *self.place, *arguments)

    def number(self, name: str, *arguments: int, kind: Any = c_uint) -> int | Absent:
        return self.calls.number(self._chain(name), *self.place, *arguments, kind=kind)

    def struct(self, name: str, layout: Callable[[], Structure], *arguments: int) -> Any:
        """The struct, filled in, or an `Absent`."""
        out = layout()
        return self.status(name, *arguments, byref(out)) or out

    def text(self, name: str, *arguments: Any, size: int) -> str | Absent:
        return self.calls.text(self._chain(name), *self.place, *arguments, size=size)

    def _chain(self, name: str) -> list[str]:
        if not self.is_flat:
            return [f"dcmi_get_device_{name}"]
        flat_name = _FLAT_NAMES.get(name, name)
        return [f"dcmiv2_get_device_{flat_name}"] if flat_name else []


def or_older(newer: Any, older: Callable[[], Any]) -> Any:
    """For calls that say the same: any error of the newer one is worth a try of the older."""
    if not isinstance(newer, Absent) or newer.reason is Reason.DEVICE_LOST:
        return newer
    answer = older()
    return newer if is_not_offered(answer) else answer
