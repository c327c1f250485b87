"""T-Head on a live machine: HGGC, sliced by two preloaded libraries that fail closed."""

from __future__ import annotations

import contextlib
import os
import struct
from pathlib import Path

from simulator import compute
from simulator.live.books import Slice
from simulator.live.clients import Client
from simulator.live.driver import MIB, Driver
from simulator.schema import Json
from simulator.tree import STAND_IN, device_number, may_make_nodes

_SOURCES = Path(__file__).parent / "compute"
_HEADER_BYTES, _CARD_BYTES = 96, 576


class TheadDriver(Driver):
    runtimes = (
        compute.runtime(
            "libhggcrt.13.0.so", _SOURCES / "runtime.c", "libhggcrt.so", without="hg[A-Z]*"
        ),
        compute.runtime("libhggc.so", _SOURCES / "runtime.c", without="hggc*"),
    )
    preloads = (
        compute.preload("hggc_quota.so", _SOURCES / "quota.c"),
        compute.preload("hgml_dlsym_hook.so"),
    )
    installed = {"/usr/local/PPU_SDK/lib64": ("libhggcrt.13.0.so", "libhggc.so")}
    variables = ("CUDA_VISIBLE_DEVICES",)
    id_prefix = "GPU-"

    def needs(self, index: int) -> list[str]:
        return ["/dev/alixpu", "/dev/alixpu_ctl", f"/dev/alixpu_ppu{self.cards[index]['node']}"]

    def number(self, node: str) -> int:
        minors = {f"/dev/alixpu_ppu{card['node']}": card["minor"] for card in self.cards}
        return device_number(node, minors.get(node))

    def figures(self, index: int) -> Json:
        """The library gives the node's minor, and so that of whatever stands in for it."""
        return {} if may_make_nodes() else {"minor": os.minor(os.stat(STAND_IN).st_rdev)}

    def slice_of(self, client: Client, index: int, ordinal: int) -> Slice | None:
        if not client.mapped("hggc_quota.so"):
            return None
        memory, cores = (_figure(client, kind, ordinal) for kind in ("MEMORY", "SM"))
        limits = Slice(client.pid, by_preload=True, refuses_all=True)
        limits.in_monitor = bool(client.mapped("hgml_dlsym_hook.so"))
        if client.getenv("LIBHGGC_LOG_LEVEL") != "0":
            figures = "request={wanted} accounted={used} quota={limit}"
            limits.refusal = f"[vppu] DENIED hgMemAlloc_v2 device={ordinal} {figures}"
        if not memory or not 0 < cores <= 100:
            return limits
        path = client.getenv("HGGC_LEDGER_PATH") or "/dev/shm/vppu-ledger"
        with contextlib.suppress(OSError):
            ledger = client.open(path, os.O_RDWR | os.O_CREAT)
            limits.key, limits.refuses_all = os.fstat(ledger)[1:3], False
            limits.memory_bytes, limits.cores_percent = memory * MIB, cores
            limits.on_use = lambda used: _write(ledger, ordinal, memory * MIB, used, cores)
        return limits


def _figure(client: Client, kind: str, ordinal: int) -> int:
    """0 for anything but a bare number."""
    if (text := client.getenv(f"HGGC_DEVICE_{kind}_LIMIT_{ordinal}")) is None:
        text = client.getenv(f"HGGC_DEVICE_{kind}_LIMIT") or ""
    return int(text) if text.isdecimal() else 0


def _write(ledger: int, ordinal: int, quota: int, used: int, cores: int) -> None:
    os.pwrite(ledger, struct.pack("=8sII", b"VPPUREGN", 1, _HEADER_BYTES), 0)
    card = struct.pack("=QQII", quota, used, cores, 0).ljust(_CARD_BYTES, b"\0")
    os.pwrite(ledger, card, _HEADER_BYTES + _CARD_BYTES * ordinal)


DRIVER = TheadDriver
