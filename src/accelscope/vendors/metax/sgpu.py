"""Reads a MetaX card's sGPU mode, its sGPU slices and their usage through MXSML."""

from __future__ import annotations

from ctypes import byref, c_int, c_uint, create_string_buffer

from accelscope.host.files import as_text
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import SliceUse
from accelscope.vendors.common.library import Calls
from accelscope.vendors.metax import abi


def is_on(calls: Calls, card: int) -> bool | Absent:
    toggle = calls.number(["mxSmlGetSgpuToggle"], card)
    return toggle if isinstance(toggle, Absent) else bool(toggle)


def infos(calls: Calls, card: int) -> dict[int, abi.SgpuInfo] | Absent:
    """Returns the card's sGPUs by id. For an unused id, the call returns `not supported`."""
    found = {}
    for number in range(abi.MAX_SGPU_COUNT):
        info = abi.SgpuInfo()
        failure = calls.call("mxSmlGetSgpuInfo", card, number, byref(info))
        if failure is None:
            found[number] = info
        elif failure.code != abi.NOT_SUPPORTED:
            return failure.why
    if found:
        calls.answers["mxSmlGetSgpuInfo"] = "ok"
    return found


def alias(calls: Calls, card: int, number: int) -> str | Absent:
    text, size = create_string_buffer(abi.SGPU_ALIAS_SIZE), c_uint(abi.SGPU_ALIAS_SIZE)
    refusal = calls.status(["mxSmlGetSgpuAlias"], card, number, text, byref(size))
    return refusal or as_text(text.value).strip()


def key_of(number: int, name: str | Absent | None) -> str:
    """Returns the key under which an sGPU's usage is reported: its alias, or else its id."""
    return name if isinstance(name, str) and name else f"sgpu{number}"


def slice_use(calls: Calls, card: int) -> dict[str, SliceUse] | None:
    """Reads each sGPU's usage, by key. Returns None if sGPU mode is off or the call fails."""
    found = infos(calls, card) if is_on(calls, card) is True else None
    if not isinstance(found, dict):
        return None
    return {key_of(n, alias(calls, card, n)): _use(calls, card, n) for n in found}


def _use(calls: Calls, card: int, number: int) -> SliceUse:
    info = calls.struct({"mxSmlGetSgpuMemory": abi.SgpuMemoryInfo}, card, number)
    memory = info if isinstance(info, Absent) else info.used
    if not isinstance(info, Absent) and (info.total <= 0 or info.used < 0):
        detail = f"mxSmlGetSgpuMemory gave {info.used} of {info.total} bytes"
        memory = Absent(Reason.INVALID_DATA, detail)
    usage = calls.number(["mxSmlGetSgpuUsage"], card, number, kind=c_int)
    if isinstance(usage, int) and not 0 <= usage <= 10_000:
        usage = Absent(Reason.INVALID_DATA, f"mxSmlGetSgpuUsage gave {usage / 100} percent")
    return SliceUse(memory, usage if isinstance(usage, Absent) else usage / 100)
