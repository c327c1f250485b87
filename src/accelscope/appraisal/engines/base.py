"""What every engine offers. Its module also has `devices()` and `open_engine(device)`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accelscope.appraisal.protocol import Facts, WorkSpec, wrong_result
from accelscope.model.units import MIB

Array = NDArray[Any]

CALL_SECONDS = 0.02  # Work grows until one call takes this long.
TILE_BYTES = 4 * MIB
ODD = 0x9E3779B1  # Multiplying by it gives each word of a block a value of its own.


class Work(ABC):
    """Something to repeat and time. `spoil` and `check` lie outside the timed span."""

    amount: float
    facts: Facts

    @abstractmethod
    def poison_output(self, calls: int) -> None:
        """Makes sure that no earlier result can pass for one of the coming calls."""

    @abstractmethod
    def submit(self) -> None: ...

    @abstractmethod
    def check(self) -> float:
        """The error of the results since `spoil`. Raises `Unmeasured` if they are wrong."""

    def kernel_names(self) -> list[str]:
        return []


class Blocks(ABC):
    """The memory that the integrity test holds."""

    @abstractmethod
    def take(self, size_bytes: int) -> bool:
        """False if the runtime refuses."""

    @abstractmethod
    def write(self, block: int, key: int) -> None: ...

    @abstractmethod
    def mismatches(self, block: int, key: int) -> int: ...


class Engine(ABC):
    @abstractmethod
    def work(self, order: WorkSpec) -> Work: ...

    @abstractmethod
    def blocks(self) -> Blocks: ...

    def wait(self) -> None:  # noqa: B027
        """Until all that was submitted is done."""

    def timed(self, submit: Callable[[], None]) -> float | None:
        """Submits and waits. Gives the seconds on the device's own clock, if it has one."""
        submit()
        self.wait()
        return None

    def free_bytes(self) -> int | None:
        return None

    def release(self) -> None:  # noqa: B027
        """Gives freed memory back to the driver."""


def random_words(size_bytes: int) -> Array:
    return np.random.default_rng().integers(1 << 32, size=size_bytes // 4, dtype=np.uint32)


def require(is_right: object, otherwise: str) -> float:
    """For results that are exact."""
    if not is_right:
        raise wrong_result(otherwise)
    return 0.0
