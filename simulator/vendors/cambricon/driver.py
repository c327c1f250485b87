"""Cambricon on a live machine: Neuware's runtime, and the sMLU slices that the driver holds."""

from __future__ import annotations

import itertools
import uuid
from collections import defaultdict
from pathlib import Path

from simulator import compute
from simulator.live.books import FAULTS, NO_RECLAIM, Slice
from simulator.live.clients import Client
from simulator.live.driver import MIB, Answer, Driver
from simulator.schema import Json

_OK, _INVALID, _NO_ROOM, _NOT_FOUND, _IN_USE, _DUPLICATE = 0, 5, 9, 14, 15, 16
_MOST_PROFILES = 128


class CambriconDriver(Driver):
    runtimes = (compute.runtime("libcnrt.so", Path(__file__).parent / "compute/runtime.c"),)
    installed = {"/usr/local/neuware/lib64": ("libcnrt.so",)}
    variables = ("MLU_VISIBLE_DEVICES",)
    faults = (*FAULTS, NO_RECLAIM)

    def __init__(self) -> None:
        super().__init__()
        # By card and id. A profile is a percentage and a size.
        self._profiles: dict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
        self._instances: dict[int, dict[int, Json]] = defaultdict(dict)

    def needs(self, index: int) -> list[str]:
        return ["/dev/cambricon_ctl", f"/dev/cambricon_dev{index}"]

    def other_nodes(self) -> list[str]:
        channels = [f"/dev/cambricon_ipcm{index}" for index in range(len(self.cards))]
        return ["/dev/cambricon_gdr", *channels, *(each["node"] for each in self.slices())]

    def slices(self) -> list[Json]:
        return [dict(each) for card in self._instances.values() for each in card.values()]

    def slice_of(self, client: Client, index: int, ordinal: int) -> Slice | None:
        for each in list(self._instances[index].values()) if client.container() else ():
            if self.can_open(client, each["node"]):
                return Slice(each["id"], each["memory_bytes"], each["cores_percent"])
        return None

    def figures(self, index: int) -> Json:
        profiles = {
            number: {"name": _name(*quota), "numbers": [*self._capacity(index, *quota), *quota]}
            for number, quota in self._profiles[index].items()
        }
        instances = {number: self._shown(each) for number, each in self._instances[index].items()}
        smlu = {"profiles": profiles, "instances": instances}
        ids = {"profile_ids": list(profiles), "instance_ids": list(instances)}
        return {"smlu_mode": self.setting(index, "smlu_mode"), "smlu": smlu | ids}

    def on_mode(self, card: str, mode: str) -> Answer:
        if mode == "0" and self._instances[int(card)]:
            return (_IN_USE,)
        self.set(int(card), "smlu_mode", mode == "1")
        return (_OK,)

    def on_profile(self, card: str, percent: str, size: str) -> Answer:
        profiles, quota = self._profiles[int(card)], (int(percent), int(size))
        if not all(quota) or not self._capacity(int(card), *quota)[0]:
            return (_INVALID,)
        if quota in profiles.values():
            return (_DUPLICATE,)
        if (number := _lowest_free(profiles, 0)) >= _MOST_PROFILES:
            return (_NO_ROOM,)
        profiles[number] = quota
        return _OK, number

    def on_destroy_profile(self, card: str, profile: str) -> Answer:
        if any(each["profile"] == int(profile) for each in self._instances[int(card)].values()):
            return (_IN_USE,)
        return (_OK if self._profiles[int(card)].pop(int(profile), None) else _NOT_FOUND,)

    def on_instance(self, card: str, profile: str, *words: str) -> Answer:
        index, name = int(card), " ".join(words)
        instances = self._instances[index]
        if not (quota := self._profiles[index].get(int(profile))):
            return (_NOT_FOUND,)
        if name and any(each["name"] == name for each in instances.values()):
            return (_DUPLICATE,)
        if not self._capacity(index, *quota)[1]:
            return (_NO_ROOM,)
        number = _lowest_free(instances, 1)
        instances[number] = {
            "card": index,
            "id": number,
            "profile": int(profile),
            "cores_percent": quota[0],
            "memory_bytes": quota[1],
            "node": f"/dev/cambricon-caps/cap_dev{index}_mi{number}",
            "name": name,
            "uuid": str(uuid.uuid4()),
        }
        return _OK, number

    def on_destroy(self, card: str, number: str) -> Answer:
        if int(number) not in self._instances[int(card)]:
            return (_NOT_FOUND,)
        if self.users(int(card), int(number)):
            return (_IN_USE,)
        if not self.has(NO_RECLAIM):
            del self._instances[int(card)][int(number)]
        return (_OK,)

    def on_destroy_named(self, card: str, *words: str) -> Answer:
        for number, each in self._instances[int(card)].items():
            if each["name"] == " ".join(words):
                return self.on_destroy(card, str(number))
        return (_NOT_FOUND,)

    def _capacity(self, index: int, percent: int, size: int) -> list[int]:
        """How many such instances an empty card would take, and how many more this one does."""
        total, made = self.cards[index]["memory_total_bytes"] or 0, self._instances[index].values()
        cores = 100 - sum(each["cores_percent"] for each in made)
        memory = total - sum(each["memory_bytes"] for each in made)
        return [min(100 // percent, total // size), max(0, min(cores // percent, memory // size))]

    def _shown(self, made: Json) -> Json:
        users = self.users(made["card"], made["id"])
        cores = [made["cores_percent"], sum(seat.busy_percent for seat in users)]
        memory = [made["memory_bytes"], sum(seat.held for seat in users)]
        texts = {key: made[key] for key in ("uuid", "name", "node")}
        numbers = [made["profile"], *cores, *memory]
        return texts | {"profile": _name(cores[0], memory[0]), "numbers": numbers}


def _name(percent: int, size: int) -> str:
    return f"{percent}m.{size // MIB}mb"


def _lowest_free(taken: dict[int, object], first: int) -> int:
    return next(number for number in itertools.count(first) if number not in taken)


DRIVER = CambriconDriver
