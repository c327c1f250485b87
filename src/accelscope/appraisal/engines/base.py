"""Defines the interface that every benchmark engine implements.

An engine's module also has the functions `devices()` and `open_engine(device)`. This file
and the server use the standard library only, so that the zipapp can appraise.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from accelscope.appraisal.protocol import (
    Facts,
    FirstCheckFailed,
    Unmeasured,
    WorkSpec,
    wrong_result,
)
from accelscope.model.absent import Reason
from accelscope.model.units import MIB

CALL_SECONDS = 0.02  # A workload is enlarged until one call takes this long.
TILE_BYTES = 4 * MIB
ODD = 0x9E3779B1  # Multiplying by it gives each word of a block a value of its own.


class Work(ABC):
    """A workload that is repeated and timed. `poison_output` and `check` are not timed.

    `amount` is the operations or bytes of one call. `facts` go into the report's evidence. An
    engine that knows which units ran a precision sets `matrix_engine` and `matrix_engine_grounds`.
    """

    amount: float
    facts: Facts

    @abstractmethod
    def poison_output(self, calls: int) -> None:
        """Overwrites earlier results, so that calls that never run cannot pass `check`."""

    @abstractmethod
    def submit(self) -> None: ...

    @abstractmethod
    def check(self) -> float:
        """Returns the relative error of the results since `poison_output`.

        Raises `Unmeasured` if the results are wrong.
        """

    def kernel_names(self) -> list[str]:
        """Returns the names of the kernels that one call runs, if the engine can tell."""
        return []


class Blocks(ABC):
    """The blocks of device memory that the integrity test fills with patterns and reads back."""

    @abstractmethod
    def allocate(self, size_bytes: int) -> bool:
        """Allocates one more block. Returns False if the runtime refuses."""

    @abstractmethod
    def write(self, block: int, key: int) -> None: ...

    @abstractmethod
    def mismatches(self, block: int, key: int) -> int: ...


class Engine(ABC):
    """A compute runtime, opened on one device."""

    @abstractmethod
    def work(self, spec: WorkSpec) -> Work: ...

    @abstractmethod
    def blocks(self) -> Blocks: ...

    def wait(self) -> None:  # noqa: B027
        """Blocks until all submitted work is done."""

    def timed(self, submit: Callable[[], None]) -> float | None:
        """Submits work and waits. Returns the seconds by the device's own clock, if it has one."""
        submit()
        self.wait()
        return None

    def free_bytes(self) -> int | None:
        return None

    def release(self) -> None:  # noqa: B027
        """Returns freed memory to the driver."""


def first_check(work: Work, engine: Engine) -> None:
    """Runs a small workload once, before any load, and gives the figure up if its result is wrong.

    A kernel of ours that is wrong from the start is far likelier than a card that is. So the
    figure is absent, and the card is not failed.
    """
    work.poison_output(1)
    engine.timed(work.submit)
    try:
        work.check()
    except Unmeasured as problem:
        if problem.absent.reason is not Reason.INVALID_DATA:
            raise
        raise FirstCheckFailed(problem.absent.detail) from None


def require(is_right: object, otherwise: str) -> float:
    """Checks a result that must be exact: raise if it is wrong, else return an error of 0."""
    if not is_right:
        raise wrong_result(otherwise)
    return 0.0
