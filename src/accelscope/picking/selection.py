"""What picking gives, or raises."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from accelscope.model.encode import encode
from accelscope.model.snapshot import SCHEMA_VERSION, Accelerator, Partition


class TooFewAccelerators(RuntimeError):
    """Fewer cards qualify than were asked for. The message says why, card by card."""


@dataclass(frozen=True, slots=True)
class Selection:
    """Cards of one maker, and the variables that hand them to a program."""

    manufacturer: str
    accelerators: tuple[Accelerator, ...]  # In the order in which the program will count them.
    partition: Partition | None  # Set if what was picked is one MIG instance of the card.
    variable: str
    value: str
    environment: Mapping[str, str]  # That variable, and any that it needs beside it.
    _release: Callable[[], None] = field(repr=False, compare=False)

    def __enter__(self) -> Selection:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Ends the claim, if there is one."""
        self._release()

    def to_dict(self) -> dict[str, Any]:
        """The selection as `accelscope select --json` prints it."""
        return {
            "schema": SCHEMA_VERSION,
            "manufacturer": self.manufacturer,
            "variable": self.variable,
            "value": self.value,
            "environment": dict(self.environment),
            "partition": self.partition and self.partition.id,
            "accelerators": [encode(card) for card in self.accelerators],
        }
