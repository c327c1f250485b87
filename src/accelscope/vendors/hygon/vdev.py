"""Formats the vdev record by which Hygon's runtime caps a slice, and finds existing slices."""

from __future__ import annotations

import re
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import normal_address
from accelscope.model.units import MIB

MAX_UNITS = 128  # Two masks of 64 bits.
_LIVE = "/sys/devices/virtual/kfd/kfd/vgpu"
_HAMI_RECORDS = "/etc/vdev"


class Vdev(NamedTuple):
    """A slice's pipe id, memory cap and mask of compute units."""

    pipe: int
    memory_mib: int
    mask: str = "0"  # In hex.


def record(address: str, vdev: Vdev) -> str:
    """Formats vdev0.conf. Its `vdev_id` must be 0, or the container has no device."""
    mask = int(vdev.mask, 16)
    return (
        f"PciBusId: {address}\n"
        f"cu_mask: 0x{mask % 2**64:016x}\n"
        f"cu_mask: 0x{mask >> 64:016x}\n"
        f"cu_count: {mask.bit_count()}\n"
        f"mem: {vdev.memory_mib} MiB\n"
        "device_id: 0\n"
        "vdev_id: 0\n"
        f"pipe_id: {vdev.pipe}\n"
        "enable: 1\n"
    )


def recorded_by_others(host: Host, address: str) -> list[Vdev]:
    """Lists the card's slices that HAMi's plugin made, from its copies of their records."""
    found = []
    for name in filter(re.compile(r"vdev[0-9]+\.conf").fullmatch, host.names(_HAMI_RECORDS)):
        text = host.text(f"{_HAMI_RECORDS}/{name}")
        pairs = re.findall(r"(?m)^(\w+): *(\S+)", text) if isinstance(text, str) else []
        keys, masks = dict(pairs), [value for key, value in pairs if key == "cu_mask"]
        if normal_address(keys.get("PciBusId", "")) == address:
            try:
                mask = sum(int(half, 16) << 64 * place for place, half in enumerate(masks[:2]))
                found.append(Vdev(int(keys["pipe_id"]), int(keys["mem"]), f"{abs(mask):x}"))
            except (KeyError, ValueError):
                continue  # The runtime rejects it too.
    return found


def live(host: Host, gpu_id: int | None) -> list[Vdev]:
    """Lists the card's slices that the driver shows, which are those with a running process.

    The driver does not show their masks.
    """
    found = []
    for name in host.names(_LIVE):
        named = re.fullmatch("0x([0-9a-f]+)@([0-9]+)", name, re.IGNORECASE)
        if named and int(named[1], 16) == gpu_id:
            text = host.text(f"{_LIVE}/{name}/entry")
            limit = re.search(r"Vram limit: *([0-9]+)", text) if isinstance(text, str) else None
            found.append(Vdev(int(named[2]), int(limit[1]) // MIB if limit else 0))
    return found
