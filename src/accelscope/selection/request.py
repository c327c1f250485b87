"""Defines the criteria and the result of `select`, for the command line and the Python API."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from accelscope.model.encode import encode
from accelscope.model.snapshot import SCHEMA_VERSION, Accelerator, Partition

if TYPE_CHECKING:
    from fractions import Fraction

# Packages that call int() on each entry of CUDA_VISIBLE_DEVICES, and so fail on a UUID.
NEED_NUMBERS = ("vllm", "sglang")


class Caps(NamedTuple):
    """The share of each card that a capped run asks for."""

    memory: int | Fraction  # Bytes, or a part of the card's memory.
    cores_percent: int | None = None

    def bytes_of(self, total_bytes: int) -> int:
        return self.memory if isinstance(self.memory, int) else int(self.memory * total_bytes)


class Criteria(NamedTuple):
    """How many cards to pick, which ones qualify, and how to name them."""

    cards: int = 1
    min_free_bytes: int | None = None
    max_utilization_percent: float | None = None
    manufacturers: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    for_container: bool = False
    numbers: bool = False  # Name cards by number where that is safe, even if they have ids.
    free: bool = False  # Only cards that nobody is using.
    caps: Caps | None = None  # Claim only this share of each card.


class TooFewAccelerators(RuntimeError):
    """Fewer cards qualify than were asked for. The message says why, card by card."""


@dataclass(frozen=True, slots=True)
class Selection:
    """The picked cards, all of one vendor, and the variables that give them to a program."""

    manufacturer: str
    accelerators: tuple[Accelerator, ...]  # In the order in which the program will count them.
    partition: Partition | None  # Set if what was picked is one MIG instance of the card.
    variable: str
    value: str
    environment: Mapping[str, str]  # `variable`, and any others that must be set with it.
    _release: Callable[[], None] = field(repr=False, compare=False)

    def __enter__(self) -> Selection:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Releases the claim on the cards, if there is one."""
        self._release()

    def to_dict(self) -> dict[str, Any]:
        """Returns the selection as `accelscope select --json` prints it."""
        return {
            "schema": SCHEMA_VERSION,
            "manufacturer": self.manufacturer,
            "variable": self.variable,
            "value": self.value,
            "environment": dict(self.environment),
            "partition": self.partition and self.partition.id,
            "accelerators": [encode(card) for card in self.accelerators],
        }


def checked_percent(value: float | str) -> float:
    """Parses a percentage from 0 to 100, with or without "%", or raises ValueError."""
    try:
        percent = float(value.strip().removesuffix("%") if isinstance(value, str) else value)
    except (ValueError, TypeError):
        raise ValueError(f"{value!r} is not a percentage") from None
    if not 0 <= percent <= 100:
        raise ValueError(f"{value} is not from 0 to 100 percent")
    return percent
