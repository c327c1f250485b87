"""Reads the values that NVML offers by field id instead of through a function of their own."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_int, c_longlong, c_uint

from accelscope.model.absent import Absent, Reason
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Handle, NvmlCalls

_SYMBOL = "nvmlDeviceGetFieldValues"


class Value(ctypes.Union):
    """A field's value. The members are in the order of nvmlValueType_t, which selects one."""

    _fields_ = [
        ("dVal", ctypes.c_double),
        ("uiVal", c_uint),
        ("ulVal", ctypes.c_ulong),
        ("ullVal", ctypes.c_ulonglong),
        ("sllVal", c_longlong),
        ("siVal", c_int),
        ("usVal", ctypes.c_ushort),
    ]


class FieldValue(ctypes.Structure):
    _fields_ = [
        ("fieldId", c_uint),
        ("scopeId", c_uint),
        ("timestamp", c_longlong),
        ("latencyUsec", c_longlong),
        ("valueType", c_uint),
        ("nvmlReturn", c_uint),
        ("value", Value),
    ]


def field_value(
    calls: NvmlCalls, card: Handle, field_id: int, what: str, scope: int = 0
) -> float | Absent:
    """Reads one field. `what` names the field in the error message."""
    field = FieldValue(field_id, scope)
    if failure := calls.call(_SYMBOL, card, 1, byref(field)):
        return failure.why
    if code := field.nvmlReturn:  # The call succeeds as a whole, and each field has its own code.
        calls.failures.setdefault(code, _SYMBOL)
        # A driver that predates the field returns INVALID_ARGUMENT for its id.
        is_newer = code == abi.INVALID_ARGUMENT
        reason = abi.CODES.reasons.get(abi.NOT_SUPPORTED if is_newer else code, Reason.DRIVER_ERROR)
        named = f"{code} ({abi.CODES.names[code]})" if code in abi.CODES.names else code
        return Absent(reason, f"{_SYMBOL} gave the code {named} for {what}")
    if field.valueType >= len(Value._fields_):
        return Absent(Reason.INVALID_DATA, f"{_SYMBOL} gave the unknown type {field.valueType}")
    value: float = getattr(field.value, Value._fields_[field.valueType][0])
    return value
