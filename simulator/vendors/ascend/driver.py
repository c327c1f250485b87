"""Ascend on a live machine: AscendCL, the share flag, and vCANN-RT's libvruntime.so."""

from __future__ import annotations

import re
from pathlib import Path

from simulator import compute
from simulator.live.books import Seat, Slice
from simulator.live.clients import Client
from simulator.live.driver import MIB, Answer, Driver, NoDevice
from simulator.schema import Json

_CONFIG = "/etc/enpu/vcann-rt/npu_info.config"
_NUMBERS = (
    "physical-npu-id",
    "virtual-npu-id",
    "aicore-quota",
    "memory-quota",
    "scheduling-policy",
)
_FIXED_SHARE, _ELASTIC = 1, 2


class AscendDriver(Driver):
    runtimes = (compute.runtime("libascendcl.so", Path(__file__).parent / "compute/runtime.c"),)
    preloads = (compute.preload("libvruntime.so"),)
    installed = {
        "/usr/local/dcmi": ("libdcmi.so",),
        "/usr/local/Ascend/driver/lib64/driver": ("libdcmi.so",),
        "/usr/local/Ascend/driver/include": (),
        "/usr/local/Ascend/ascend-toolkit/latest/lib64": ("libascendcl.so",),
    }
    variables = ("ASCEND_RT_VISIBLE_DEVICES",)
    reserve = "memory_idle_bytes"

    def needs(self, index: int) -> list[str]:
        own = f"/dev/davinci{self.cards[index]['physical_id']}"
        return ["/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc", own]

    def order(self, client: Client) -> list[int]:
        return sorted(super().order(client), key=lambda index: self.cards[index]["logic_id"])

    def slice_of(self, client: Client, index: int, ordinal: int) -> Slice | None:
        if not client.mapped("libvruntime.so"):
            return None
        lines = (client.text(_CONFIG) or "").splitlines()
        config = dict(line.split("=", 1) for line in lines if "=" in line)
        for key in (*_NUMBERS, "shm-id"):
            if not re.fullmatch(r"\d+" if key in _NUMBERS else r"\S+", config.get(key, "")):
                client.say(f"[eNPU] Failed to load config: {key}")
                raise NoDevice
            if client.getenv("ENPU_LOG_LEVEL") == "3":
                client.say(f"[eNPU] Success to load config: {key}, value: {config[key]}")
        physical, virtual, cores, memory, policy = (int(config[key]) for key in _NUMBERS)
        if physical != self.cards[index]["physical_id"] or not 0 < cores <= 100:
            raise NoDevice
        listed = f"{client.getenv('LD_PRELOAD') or ''} {client.text('/etc/ld.so.preload') or ''}"
        is_in_order = client.mapped("libdcmi.so") and re.search(r"(?s)libdcmi.*libvruntime", listed)
        return Slice(
            key=virtual,
            memory_bytes=memory * MIB,
            cores_percent=cores if policy == _FIXED_SHARE else None,
            weight=cores if policy == _ELASTIC else 1,
            by_preload=True,
            crashes=not is_in_order,
            refusal="[eNPU] Out of memory! Request:{wanted} B, used:{used} B, quota:{limit} B.",
        )

    def admits(self, seat: Seat) -> bool:
        """Without the share flag, a chip is one container's alone."""
        if self.section["api"] == "dcmiv2" or self.setting(seat.card, "share_enabled"):
            return True
        others = {other.container for other in self.users(seat.card)} - {None, seat.container}
        return not (seat.container and others)

    def figures(self, index: int) -> Json:
        return {"share_enabled": self.setting(index, "share_enabled")}

    def on_share(self, index: str, enabled: str) -> Answer:
        self.set(int(index), "share_enabled", enabled == "1")
        return (0,)


DRIVER = AscendDriver
