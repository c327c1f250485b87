"""MetaX on a live machine: MACA, and the sGPU slices that the driver holds."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

from simulator import compute
from simulator.live.books import FAULTS, NO_RECLAIM, Seat, Slice
from simulator.live.clients import Client
from simulator.live.driver import MIB, Answer, Driver
from simulator.schema import Json
from simulator.tree import Folder, Tree
from simulator.vendors.amd import kfd
from simulator.vendors.metax import inside

_OK, _NOT_SUPPORTED, _INVALID, _BUSY = 0, 3, 9, 23
_MOST, _STEP_MIB, _FIXED_SHARE = 16, 128, 1
_HIDDEN_BYTES = 415 * MIB  # By which the runtime's total falls short of the quota.
_FIRST_MINOR = 80  # Clear of the other vendors' DRM nodes.


class MetaxDriver(Driver):
    runtimes = (compute.runtime("libmcruntime.so", Path(__file__).parent / "compute/runtime.c"),)
    installed = {"/opt/maca/lib": ("libmcruntime.so",)}
    variables = ("CUDA_VISIBLE_DEVICES",)
    id_prefix = "GPU-"
    faults = (*FAULTS, NO_RECLAIM)
    tool_name = "mx-smi"

    def __init__(self) -> None:
        super().__init__()
        self._slices: list[Json] = []

    def needs(self, index: int) -> list[str]:
        control = "/dev/mxnd" if self.cards[index]["brand"] == "N" else "/dev/mxcd"
        minor = _FIRST_MINOR + index
        return [control, f"/dev/dri/card{minor}", f"/dev/dri/renderD{128 + minor}"]

    def other_nodes(self) -> list[str]:
        return [each["node"] for each in self._slices]

    def slices(self) -> list[Json]:
        return [dict(each) for each in self._slices]

    def slice_of(self, client: Client, index: int, ordinal: int) -> Slice | None:
        is_capped = self.setting(index, "sched_class") == _FIXED_SHARE
        for each in self._on(index).values() if client.container() else ():
            if self.can_open(client, each["node"]):
                cores = each["cores_percent"] or None
                total = max(0, each["memory_bytes"] - _HIDDEN_BYTES)
                return Slice(each["id"], total, cores if is_capped else None, weight=cores or 1)
        return None

    def row(self, seat: Seat) -> Json:
        return {"sgpu_id": seat.key if seat.slice else -1}

    def figures(self, index: int) -> Json:
        sgpus = {
            number: {"numbers": self._numbers(each), "alias": each["name"]}
            for number, each in self._on(index).items()
        }
        settings = {key: self.setting(index, key) for key in ("sgpu_mode", "sched_class")}
        room = {"quota": self._room(index)}
        return settings | {"sgpus": sgpus, "sgpu_count": len(sgpus), "sgpu_room": room}

    def tool(self, seats: list[Seat]) -> str | None:
        found = [self._on(seat.card)[seat.key] for seat in seats if seat.slice]
        return inside.table([(each, self._numbers(each)) for each in found]) if found else None

    def files(self) -> Tree:
        tree: Tree = {}
        for index, folder in self._folders():
            tree |= kfd.drm_nodes(folder, _FIRST_MINOR + index)
            if self.cards[index]["sgpu_mode"] is None:
                continue
            total, memory, cores = self._room(index)
            figures = {
                "sched_class": self.setting(index, "sched_class"),
                "sched_timeslice": 2,
                "available_devcnt": _MOST - len(self._on(index)),
                "available_vram_quota": memory,
                "available_sched_quota": cores,
                "total_vram_quota": total,
            }
            tree[f"{folder}/model"] = "sgpu\n" if self.setting(index, "sgpu_mode") else "native\n"
            tree |= kfd.lines(f"{folder}/sgpu", figures)
            tree |= {f"{folder}/sgpu/{name}": "" for name in ("create", "remove")}
            tree |= {f"{folder}/sgpu/sgpu{number}": Folder() for number in self._on(index)}
        return tree

    def knobs(self) -> dict[str, Callable[[str], object]]:
        verbs = {
            "model": self._model,
            "sgpu/sched_class": self.on_sched_class,
            "sgpu/remove": self.on_remove,
            "sgpu/create": self.on_create,
        }
        return {
            f"{folder}/{name}": partial(verb, str(index))
            for index, folder in self._folders()
            for name, verb in verbs.items()
            if self.cards[index]["sgpu_mode"] is not None
        }

    def on_toggle(self, card: str, value: str) -> Answer:
        return self._change(int(card), "sgpu_mode", value, ("0", "1"))

    def on_sched_class(self, card: str, value: str) -> Answer:
        if not self.setting(int(card), "sgpu_mode"):
            return (_NOT_SUPPORTED,)
        return self._change(int(card), "sched_class", value, ("0", "1", "2"))

    def on_create(self, card: str, mebibytes: str, percent: str = "0") -> Answer:
        """sysfs takes only a size, so its slices have no compute quota."""
        index, size = int(card), int(mebibytes) if mebibytes.isdecimal() else 0
        if not self.setting(index, "sgpu_mode"):
            return (_NOT_SUPPORTED,)
        _, memory, cores = self._room(index)
        number = next(n for n in itertools.count() if n not in self._on(index))
        if not 0 < size <= memory or size % _STEP_MIB or int(percent) > cores or number >= _MOST:
            return (_INVALID,)
        taken = {each["minor"] for each in self._slices}
        # From 3, so that a minor is not mistaken for an id unnoticed.
        minor = next(n for n in itertools.count(3) if n not in taken)
        made = {"card": index, "id": number, "minor": minor, "node": f"/dev/sgpu{minor:03}"}
        quota = {"memory_bytes": size * MIB, "cores_percent": int(percent), "name": ""}
        self._slices.append(made | quota)
        return _OK, number

    def on_remove(self, card: str, number: str) -> Answer:
        if not number.isdecimal() or not (found := self._on(int(card)).get(int(number))):
            return (_NOT_SUPPORTED,)
        if self.users(int(card), found["id"]):
            return (_BUSY,)
        if not self.has(NO_RECLAIM):
            self._slices.remove(found)
        return (_OK,)

    def on_alias(self, card: str, number: str, *words: str) -> Answer:
        if not (found := self._on(int(card)).get(int(number))):
            return (_NOT_SUPPORTED,)
        found["name"] = " ".join(words)
        return (_OK,)

    def _model(self, card: str, word: str) -> Answer:
        return self.on_toggle(card, {"native": "0", "sgpu": "1"}.get(word, ""))

    def _change(self, index: int, key: str, value: str, choices: tuple[str, ...]) -> Answer:
        if value not in choices:
            return (_INVALID,)
        if self._on(index) and int(value) != self.setting(index, key):
            return (_BUSY,)
        self.set(index, key, int(value))
        return (_OK,)

    def _folders(self) -> list[tuple[int, str]]:
        shown = [(index, card) for index, card in enumerate(self.cards) if card["in_sysfs"]]
        return [(index, f"/sys/bus/pci/devices/{card['address']}") for index, card in shown]

    def _on(self, index: int) -> dict[object, Json]:
        return {each["id"]: each for each in self._slices if each["card"] == index}

    def _room(self, index: int) -> list[int]:
        """All the card's quota in MiB, what is left of it, and the percent that is left."""
        total, made = (
            (self.cards[index]["memory_total_bytes"] or 0) // MIB,
            self._on(index).values(),
        )
        memory = sum(each["memory_bytes"] for each in made) // MIB
        return [total, total - memory, 100 - sum(each["cores_percent"] for each in made)]

    def _numbers(self, made: Json) -> list[int]:
        users, size = self.users(made["card"], made["id"]), made["memory_bytes"]
        use = [sum(seat.held for seat in users), sum(seat.busy_percent for seat in users)]
        return [size // MIB, made["cores_percent"], made["minor"], size, *use]


DRIVER = MetaxDriver
