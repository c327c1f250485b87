"""AMD on a live machine: HIP, with ROCm's CU mask for compute and libvrocm.so for memory."""

from __future__ import annotations

import os
import re
from pathlib import Path

from simulator import compute
from simulator.live.books import Slice
from simulator.live.clients import Client
from simulator.live.driver import MIB, Driver
from simulator.schema import Json

_RANGES = re.compile(r"\d+(-\d+)?(,\d+(-\d+)?)*")


class KfdDriver(Driver):
    """What Hygon's fork shares."""

    id_prefix = "GPU-"
    control_nodes = ("/dev/kfd",)

    def needs(self, index: int) -> list[str]:
        return [*self.control_nodes, f"/dev/dri/renderD{128 + self.cards[index]['minor']}"]

    def other_nodes(self) -> list[str]:
        """Each partition has DRM nodes of its own."""
        minors = [c["minor"] + n for c in self.cards for n in range(c.get("partition_count", 1))]
        return [f"/dev/dri/{name}" for n in minors for name in (f"card{n}", f"renderD{128 + n}")]

    def order(self, client: Client) -> list[int]:
        return super().order(client)[::-1]  # As KFD's topology has them.


class AmdDriver(KfdDriver):
    runtimes = (compute.runtime("libamdhip64.so", compute.HIP),)
    preloads = (compute.preload("libvrocm.so", Path(__file__).parent / "compute/vrocm.c"),)
    installed = {"/opt/rocm/lib": ("libamdhip64.so",)}
    variables = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")

    def slice_of(self, client: Client, index: int, ordinal: int) -> Slice | None:
        card = self.cards[index]
        limits = Slice(key=client.container() or client.pid, by_preload=True)
        skipped = client.getenv("HSA_CU_MASK_SKIP_INIT") == "1"
        if not skipped and (bits := mask_of(client.getenv("HSA_CU_MASK") or "", ordinal, card)):
            limits.cores_percent = 100 * len(bits) / card["compute_units"]
            # An XCC that the mask misses runs on all its CUs, and the throughput does not show it.
            dies = card["xcc_count"] or 1
            missed = dies - len({bit % dies for bit in bits})
            limits.reach_percent = missed and limits.cores_percent + 100 * missed / dies
        if client.mapped("libvrocm.so"):
            _cap_memory(limits, client, ordinal)
        return limits if limits.cores_percent or limits.memory_bytes else None


def mask_of(text: str, ordinal: int, card: Json) -> set[int]:
    """The CUs that HSA_CU_MASK leaves a card. None at all where ROCm drops the mask."""
    units, bits = card["compute_units"] or 0, set()
    for entry in text.split(";"):
        cards, _, mask = entry.partition(":")
        if ordinal not in _listed(cards, ordinal + 1):
            continue
        if re.fullmatch("0x[0-9a-fA-F]+", mask):
            bits = {bit for bit in range(units) if int(mask, 16) >> bit & 1}
        else:
            bits = _listed(mask, units)
    splits_a_pair = card["gfx_target_version"] >= 100_000 and any(b ^ 1 not in bits for b in bits)
    return set() if splits_a_pair else bits


def _listed(text: str, below: int) -> set[int]:
    parts = [part.split("-") for part in text.split(",")] if _RANGES.fullmatch(text) else []
    return {n for ends in parts for n in range(int(ends[0]), min(below, int(ends[-1]) + 1))}


def _cap_memory(limits: Slice, client: Client, ordinal: int) -> None:
    name = f"VROCM_DEVICE_MEMORY_LIMIT_{ordinal}"
    if not (size := client.getenv(name) or "").isdecimal() or not int(size):
        return
    try:
        ledger = client.open(client.getenv("VROCM_LEDGER_PATH") or "", os.O_RDWR | os.O_CREAT)
    except OSError as error:
        client.say(f"[vrocm] cannot open the ledger: {error.strerror}")
        return
    limits.key, limits.memory_bytes = os.fstat(ledger)[1:3], int(size) * MIB
    if client.getenv("LIBVROCM_LOG_LEVEL") == "2":
        client.say(f"[vrocm] {name} = {size} MiB")


DRIVER = AmdDriver
