"""The faults of a scenario, as core/faults.c plays them."""

from __future__ import annotations

from simulator.schema import Json, ScenarioError, choose, fill_each

LOAD = "load"

_ACTIONS = ("return", "hang", "crash", "delay", "grow", "print")
_FAULT: Json = {
    "symbol": "*",
    "card": int,
    "action": "return",
    "code": int,
    "seconds": 1.0,
    "lock": False,
    "until_cleared": False,
    "rows": 1,
    "text": "a message from the driver",
    "after": 0,
    "times": int,
}


def complete(given: list[object], cards: int, where: str) -> list[Json]:
    faults = fill_each(given, _FAULT, where, _FAULT.keys() - {"card", "code", "times"})
    for position, fault in enumerate(faults):
        here = f"{where}[{position}]"
        choose(fault["action"], _ACTIONS, f"{here}.action")
        choose(fault["card"], [None, *range(cards)], f"{here}.card")
        if fault["action"] == "return" and fault["code"] is None:
            raise ScenarioError(f"{here}: the action 'return' needs a code")
        if fault["action"] == "return" and fault["symbol"] == LOAD:
            raise ScenarioError(f'{here}: loading returns no code; use "library": "broken"')
        if fault["seconds"] < 0:
            raise ScenarioError(f"{here}.seconds: {fault['seconds']} is negative")
    return faults


class Identities:
    """Numbers faults, so that one keeps its count and its hung calls while it stays listed."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str, str], int] = {}
        self._last = 0

    def state(self, vendor: str, faults: list[Json]) -> list[Json]:
        listed = {repr(fault) for fault in faults}
        self._ids = {k: v for k, v in self._ids.items() if k[0] != vendor or k[1] in listed}
        return [
            {**fault, "id": self._id(vendor, fault), "microseconds": round(fault["seconds"] * 1e6)}
            for fault in faults
        ]

    def _id(self, vendor: str, fault: Json) -> int:
        self._last += (vendor, repr(fault)) not in self._ids
        return self._ids.setdefault((vendor, repr(fault)), self._last)
