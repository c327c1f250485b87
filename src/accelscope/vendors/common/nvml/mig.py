"""Lists a card's MIG instances.

The handles are requested again for every reading, because instances come and go.
"""

from __future__ import annotations

from ctypes import byref, c_uint

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.reading import Figures
from accelscope.model.snapshot import Partition
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.common.nvml import abi
from accelscope.vendors.common.nvml.dialect import Handle, NvmlCalls
from accelscope.vendors.common.nvml.figures import MEMORY_FIGURES, memory_figures

_MAX_SLOTS = 256


class MigInstance(NamedTuple):
    """A MIG instance's NVML handle and its figures."""

    handle: Handle
    partition: Partition


def mig_mode(calls: NvmlCalls, card: Handle) -> bool | Absent:
    current, pending = c_uint(), c_uint()
    failure = calls.call("nvmlDeviceGetMigMode", card, byref(current), byref(pending))
    return failure.why if failure else current.value == abi.MIG_ENABLE


def mig_instances(
    calls: NvmlCalls, card: Handle, card_id: str, is_on: bool | Absent
) -> list[MigInstance] | Absent:
    """Lists the MIG instances that this process can see. `is_on` is the result of `mig_mode`."""
    if isinstance(is_on, Absent):
        return [] if is_on.reason in NOT_OFFERED else is_on
    if not is_on:
        return []
    slots = calls.number(["nvmlDeviceGetMaxMigDeviceCount"], card)
    if isinstance(slots, Absent):
        return slots
    if slots > _MAX_SLOTS:
        return Absent(Reason.INVALID_DATA, f"the driver counts {slots} MIG slots")
    instances, refusals = [], []
    for slot in range(slots):
        handle = calls.dialect.handle()
        failure = calls.call("nvmlDeviceGetMigDeviceHandleByIndex", card, slot, byref(handle))
        if failure is None:
            instances.append(_instance(calls, handle, f"{card_id}-mig{slot}"))
        elif failure.code == abi.NOT_SUPPORTED and calls.dialect.empty_slot_may_refuse:
            refusals.append(failure.why)
        elif failure.code not in (abi.NOT_FOUND, abi.INVALID_ARGUMENT):  # Those mean an empty slot.
            return failure.why
    # If every slot is refused, the function itself may be unsupported.
    return refusals[0] if refusals and len(refusals) == slots else instances


def explain_refused_memory(figures: Figures) -> Figures:
    """Points the user to the partitions if the whole card's memory needs privilege in MIG mode.

    The instances are not summed for the card, because this user may see only some of them.
    """
    refusal = figures["memory_total_bytes"]
    if not (isinstance(refusal, Absent) and refusal.reason is Reason.PERMISSION):
        return {}
    why = Absent(refusal.reason, f"in MIG mode, see the partitions: {refusal.detail}")
    return {**dict.fromkeys(MEMORY_FIGURES, why), "memory_kind": "dedicated"}


def _instance(calls: NvmlCalls, handle: Handle, fallback_id: str) -> MigInstance:
    uuid = calls.text(["nvmlDeviceGetUUID"], handle, size=abi.TEXT_SIZE)
    memory = memory_figures(calls, handle)
    partition = Partition(
        id=uuid if isinstance(uuid, str) else fallback_id,
        profile=_profile(calls.text(["nvmlDeviceGetName"], handle, size=abi.TEXT_SIZE)),
        memory_total_bytes=memory["memory_total_bytes"],
        memory_used_bytes=memory["memory_used_bytes"],
        gpu_instance_id=calls.number(["nvmlDeviceGetGpuInstanceId"], handle),
        compute_instance_id=calls.number(["nvmlDeviceGetComputeInstanceId"], handle),
    )
    return MigInstance(handle, partition)


def _profile(name: str | Absent) -> str | Absent:
    """Extracts the profile from an instance name such as `NVIDIA H100 80GB HBM3 MIG 1g.10gb`."""
    if isinstance(name, Absent):
        return name
    _, marker, profile = name.rpartition("MIG ")
    return profile if marker else Absent(Reason.UNSUPPORTED, f"{name!r} names no MIG profile")
