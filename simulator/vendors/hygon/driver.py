"""Hygon on a live machine: the DTK's HIP, whose HSA runtime reads a slice from a vdev file."""

from __future__ import annotations

import re

from simulator import compute
from simulator.live.books import Seat, Slice
from simulator.live.clients import Client
from simulator.live.driver import MIB, NoDevice
from simulator.tree import Folder, Tree
from simulator.vendors.amd import kfd
from simulator.vendors.amd.driver import KfdDriver

_ENTRIES = "/sys/devices/virtual/kfd/kfd/vgpu"
_PIPES = 20
_VDEV = re.compile(
    r"PciBusId: (?P<address>\S+)\n"
    r"cu_mask: 0x(?P<low>[0-9a-f]{16})\n"
    r"cu_mask: 0x(?P<high>[0-9a-f]{16})\n"
    r"cu_count: (?P<count>\d+)\n"
    r"mem: (?P<memory>\d+) MiB\n"
    r"device_id: (?P<device>\d+)\n"
    r"vdev_id: (?P<vdev>\d+)\n"
    r"pipe_id: (?P<pipe>\d+)\n"
    r"enable: 1\n?"
)


class HygonDriver(KfdDriver):
    runtimes = (compute.runtime("libgalaxyhip.so", compute.HIP),)
    installed = {
        "/opt/hyhal/lib": ("librocm_smi64.so.2", "libhsa-runtime64.so.1"),
        "/opt/dtk/lib": ("libgalaxyhip.so",),
        "/opt/dtk/hip/lib": ("libgalaxyhip.so",),
    }
    variables = ("HIP_VISIBLE_DEVICES",)
    control_nodes = ("/dev/kfd", "/dev/mkfd")

    def slice_of(self, client: Client, index: int, ordinal: int) -> Slice | None:
        if client.container() and not client.exists("/opt/hyhal/lib"):
            raise NoDevice
        if (text := client.text("/etc/vdev/docker/vdev0.conf")) is None:
            return None
        card = self.cards[index]
        if not (record := _VDEV.fullmatch(text)) or record["address"] != card["address"]:
            raise NoDevice
        mask, units = int(record["high"] + record["low"], 16), card["compute_units"]
        count, device, vdev, pipe = (int(record[k]) for k in ("count", "device", "vdev", "pipe"))
        is_sound = 0 < count == mask.bit_count() and not mask >> units and pipe < _PIPES
        if not is_sound or (device, vdev) != (ordinal, 0):
            raise NoDevice
        return Slice(pipe, int(record["memory"]) * MIB, 100 * count / units, units=count)

    def admits(self, seat: Seat) -> bool:
        """Of two containers with one pipe id, the second has no device."""
        return all(other.container == seat.container for other in self.users(seat.card, seat.key))

    def files(self) -> Tree:
        tree: Tree = {_ENTRIES: Folder()}
        for seat in reversed(self.seats):
            if seat.slice and seat.has_context:
                name = f"{kfd.gpu_id(self.cards[seat.card]):#x}@{seat.key}"
                tree[f"{_ENTRIES}/{name}/entry"] = (
                    f"Vgpu device:{seat.key}\n"
                    f"Vram limit:{seat.slice.memory_bytes}\n"
                    f"Indentifier:{seat.client.pid}\n"
                )
        return tree


DRIVER = HygonDriver
