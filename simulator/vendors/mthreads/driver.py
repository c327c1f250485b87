"""Moore Threads on a live machine: MUSA, and sgpu_km, which only its OCI runtime sets up."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from simulator import compute
from simulator.live.books import Seat, Slice
from simulator.live.clients import Client
from simulator.live.driver import MIB, Driver, NoDevice
from simulator.schema import Json
from simulator.tree import Program, Tree, device_number
from simulator.vendors.mthreads import gmi, oci

_SOURCE = Path(__file__).parent / "compute/runtime.c"
_TIERS = [512 * MIB, *(size << 30 for size in (1, 2, 4, 8, 16, 32, 48, 64, 80))]
_BY_WEIGHT, _EQUAL_SHARES = 1, 2
# Each file of a card in /proc/sgpu_km: its key in the scenario, and its values.
_FILES = {
    "max_inst": ("sgpu_max_instances", range(1, 17)),
    "policy": ("sgpu_policy", range(3)),
    "time_slice": ("sgpu_time_slice", range(1, 1 << 16)),
    "overcommit_ratio": ("sgpu_overcommit_percent", range(100, 201)),
}


class MthreadsDriver(Driver):
    runtimes = (
        compute.runtime("libmusa.so.1", _SOURCE, "libmusa.so", without="musa*"),
        compute.runtime("libmusart.so", _SOURCE, without="mu[A-Z]*"),
    )
    installed = {"/usr/local/musa/lib": ("libmusa.so.1", "libmusart.so")}
    runtime_is_injected = True
    variables = ("MUSA_VISIBLE_DEVICES",)
    tool_name = "mthreads-gmi"

    def needs(self, index: int) -> list[str]:
        minor = self.cards[index]["minor"]
        return [f"/dev/mtgpu.{minor}", f"/dev/dri/renderD{224 + minor}"]

    def other_nodes(self) -> list[str]:
        return [f"/dev/dri/card{96 + card['minor']}" for card in self.cards]

    def slice_of(self, client: Client, index: int, ordinal: int) -> Slice | None:
        asked = json.loads(client.text(oci.RECORD) or "{}")
        size = asked.get("MTHREADS_QOS_MEMORY_LIMIT")
        if size is None or not self.cards[index]["sgpu_bound"]:
            return None
        weight = asked.get("MTHREADS_QOS_COMPUTING_POWER_WEIGHT", "1")
        tiers = [tier for tier in _TIERS if size.isdecimal() and tier >= int(size) > 0]
        if not tiers or not weight.isdecimal() or not 0 < int(weight) < 100_000:
            raise NoDevice
        policy, most = (self.setting(index, f"sgpu_{key}") for key in ("policy", "max_instances"))
        cores = 100 / most if policy == _EQUAL_SHARES else None
        return Slice(
            client.container(), tiers[0], cores, int(weight) if policy == _BY_WEIGHT else 1
        )

    def admits(self, seat: Seat) -> bool:
        slices = {each.key for each in (*self.users(seat.card), seat) if each.slice}
        return not seat.slice or len(slices) <= self.setting(seat.card, "sgpu_max_instances")

    def figures(self, index: int) -> Json:
        return {key: self.setting(index, key) for key, _ in _FILES.values()}

    def tool(self, seats: list[Seat]) -> str | None:
        cards = []
        for seat in seats:
            users = self.users(seat.card, seat.key if seat.slice else None)
            own = {"processes": [], "memory_used_bytes": sum(each.held for each in users)}
            cap = {"memory_total_bytes": seat.slice.memory_bytes} if seat.slice else {}
            cards.append(self.cards[seat.card] | own | cap)
        return gmi.table(self.section | {"cards": cards}) if cards else None

    def files(self) -> Tree:
        return {path: f"{self.setting(index, key)}\n" for path, index, key, _ in self._files()}

    def knobs(self) -> dict[str, Callable[[str], object]]:
        return {path: partial(self._turn, *rest) for path, *rest in self._files()}

    def programs(self, folder: Path) -> Tree:
        mounts = {
            f"/usr/lib/{each.soname}": f"{folder}/lib/{each.soname}" for each in self.runtimes
        }
        if self.section["tool"] != "absent":
            mounts["/usr/bin/mthreads-gmi"] = f"{folder}/tools/mthreads-gmi.inside"
        cards = {
            str(index): [(node, *_numbers(node)) for node in self.needs(index)]
            for index in range(len(self.cards))
        }
        runtime = shutil.which("crun") or shutil.which("runc")
        machine = {"cards": cards, "mounts": mounts, "runtime": runtime}
        source = Path(oci.__file__).read_text().replace("MACHINE = {}", f"MACHINE = {machine!r}")
        return {
            "bin/mthreads": Program(f"#!{sys.executable} -IS\n{source}".encode()),
            "containers.conf": f'[engine.runtimes]\nmthreads = ["{folder}/bin/mthreads"]\n',
        }

    def _files(self) -> list[tuple[str, int, str, range]]:
        return [
            (f"/proc/sgpu_km/{index}/{name}", index, key, values)
            for index, card in enumerate(self.cards)
            for name, (key, values) in _FILES.items()
            if card["sgpu_bound"]
        ]

    def _turn(self, index: int, key: str, values: range, text: str) -> None:
        is_fixed = key != "sgpu_overcommit_percent" and any(s.slice for s in self.users(index))
        if text.isdecimal() and int(text) in values and not is_fixed:
            self.set(index, key, int(text))


def _numbers(node: str) -> tuple[int, int]:
    return os.major(device_number(node)), os.minor(device_number(node))


DRIVER = MthreadsDriver
