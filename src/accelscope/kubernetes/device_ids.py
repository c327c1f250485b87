"""Resource names and device ids. An id says all that it stands for, so none is looked up."""

from __future__ import annotations

import re
from typing import NamedTuple

from accelscope.model.units import MIB

DOMAIN = "accelscope.io"
MAX_SLICES_PER_CARD = 100  # A compute cap is a whole percentage.


class Unit(NamedTuple):
    """A whole card, or one of its equal parts."""

    card_id: str
    number: int = 0  # From 1, for a part.
    # In the id, so that a running pod's units keep their size if the plugin's count changes.
    parts: int | None = None

    @property
    def id(self) -> str:
        return f"{self.card_id}::{self.number}of{self.parts}" if self.parts else self.card_id


def unit_of(device_id: str) -> Unit:
    found = re.fullmatch(r"(?s)(.+)::([1-9][0-9]{0,2})of([1-9][0-9]{0,2})", device_id)
    if found and int(found[2]) <= int(found[3]):
        return Unit(found[1], int(found[2]), int(found[3]))
    return Unit(device_id)


def units_of(card_id: str, parts: int | None) -> list[Unit]:
    return [Unit(card_id, n + 1, parts) for n in range(parts)] if parts else [Unit(card_id)]


def resource_name(manufacturer: str, is_sliced: bool) -> str:
    return f"{DOMAIN}/{manufacturer}{'.sliced' if is_sliced else ''}"


def caps_of(count: int, parts: int, memory_total_bytes: int) -> tuple[int, int]:
    """Bytes and percent, rounded down so that any split of the card fits."""
    return memory_total_bytes * count // parts // MIB * MIB, 100 * count // parts
