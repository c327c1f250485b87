"""Lists a Moore Threads card's MPC instances, which are its hardware partitions.

MTML lists the parent card and each of its instances as separate devices.
"""

from __future__ import annotations

from ctypes import c_void_p
from typing import NamedTuple

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.snapshot import Partition
from accelscope.vendors.common.library import decoded
from accelscope.vendors.mthreads import abi
from accelscope.vendors.mthreads.device import Handle
from accelscope.vendors.mthreads.figures import memory_figures

_MAX_INSTANCES = 256
_PROFILE = "mtmlDeviceGetMpcProfileInfo"


class MpcInstance(NamedTuple):
    """One MPC instance, and the partition that it is reported as."""

    device: Handle
    number: int | Absent  # Its index among all devices of the library.
    partition: Partition


def mpc_type(card: Handle) -> int | Absent:
    """Tells whether a device is a plain card, an MPC parent or an MPC instance."""
    found = card.struct("mtmlDeviceGetProperty", abi.DeviceProperty)
    if isinstance(found, Absent):
        return abi.MPC_NONE if found.reason in NOT_OFFERED else found
    return int(found.bits & abi.MPC_TYPE_MASK) >> abi.MPC_TYPE_SHIFT


def has_visible_parent(instance: Handle) -> bool:
    """Tells whether an instance's parent is visible.

    A container may be given only the instance, which is then reported as a card.
    """
    return not isinstance(instance.child("mtmlDeviceGetMpcParentDevice").pointer, Absent)


def mpc_instances(card: Handle, kind: int | Absent, card_id: str) -> list[MpcInstance] | Absent:
    if kind != abi.MPC_PARENT:
        return kind if isinstance(kind, Absent) else []
    count = card.number("mtmlDeviceCountMpcInstances")
    if isinstance(count, Absent):
        return count
    if count > _MAX_INSTANCES:
        return Absent(Reason.INVALID_DATA, f"the driver counts {count} MPC instances")
    pointers = (c_void_p * count)()
    if count and (refusal := card.status("mtmlDeviceGetMpcInstances", count, pointers)):
        return refusal
    return [
        _instance(card._replace(pointer=c_void_p(pointer)), f"{card_id}-mpc{position}")
        for position, pointer in enumerate(pointers)
        if pointer
    ]


def _instance(device: Handle, fallback_id: str) -> MpcInstance:
    uuid = device.text("mtmlDeviceGetUUID")
    profile = device.struct(_PROFILE, abi.MpcProfile)
    memory = memory_figures(device.child("mtmlDeviceInitMemory"))
    partition = Partition(
        id=uuid if isinstance(uuid, str) else fallback_id,
        profile=profile if isinstance(profile, Absent) else decoded(profile.name, _PROFILE),
        memory_total_bytes=memory["memory_total_bytes"],
        memory_used_bytes=memory["memory_used_bytes"],
    )
    return MpcInstance(device, device.number("mtmlDeviceGetIndex"), partition)
