"""Defines the messages and errors that pass between the benchmarks and an engine's process."""

from __future__ import annotations

from typing import Any, NamedTuple

from accelscope.model.absent import Absent, Reason

# For each precision, the largest relative error that a correct matrix product has in any row.
ERROR_LIMITS = {
    "Fp32": 5e-5,
    "Tf32": 5e-3,
    "Fp16": 2e-3,
    "Bf16": 1e-2,
    "Fp8E4M3": 1e-2,
    "Fp8E5M2": 1e-2,
    "Int8": 0.0,
}

# After a precision's name, it asks the CUDA engine to read memory in the same kernel.
WITH_MEMORY = "+memory"

# This is a result, not a failed measurement: the other card is left out of the list of peers.
NO_LINK = Absent(Reason.UNSUPPORTED, "the cards have no direct access to each other")

Facts = dict[str, Any]


class Unmeasured(Exception):
    """Raised when a figure cannot be measured. `absent` holds the reason for the report."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.absent = Absent(reason, detail)

    @property
    def is_fault(self) -> bool:
        """Whether something failed, as opposed to being unsupported or not requested."""
        return self.absent.reason not in (Reason.UNSUPPORTED, Reason.NOT_REQUESTED)


class FirstCheckFailed(Unmeasured):
    """Raised when one of accelscope's own kernels is wrong, or crashes, in its first small run."""

    def __init__(self, finding: str) -> None:
        why = "accelscope's kernel failed its first check, which says nothing against the card"
        super().__init__(Reason.UNSUPPORTED, f"{why} ({finding})")
        self.finding = finding
        self.args = (finding,)  # Pickle passes these to the constructor.


def unsupported(detail: str) -> Unmeasured:
    return Unmeasured(Reason.UNSUPPORTED, detail)


def wrong_result(detail: str) -> Unmeasured:
    return Unmeasured(Reason.INVALID_DATA, f"wrong result: {detail}")


def first_line(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {text}"


class EngineDevice(NamedTuple):
    """A device as a runtime lists it. A field is None if the runtime does not report it."""

    engine: str
    kind: str  # cpu, or the runtime's own word, such as cuda.
    index_in_engine: int
    name: str
    versions: tuple[tuple[str, str], ...]
    manufacturers: tuple[str, ...] = ()  # The vendors that the device may be from.
    address: str | None = None  # Without the function, if the runtime leaves that out.
    uuid: str | None = None
    total_bytes: int | None = None
    cache_bytes: int | None = None
    is_integrated: bool | None = None
    driver_version: str | None = None
    threads: int | None = None  # Of a CPU.

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    def __str__(self) -> str:
        return f"{self.engine} {self.kind}:{self.index_in_engine}"


class WorkSpec(NamedTuple):
    """Names a workload: a precision, read, write, copy, upload, download, launch or peer."""

    name: str
    size_bytes: int = 0  # The buffer's size. For a precision, the memory budget.
    peer: EngineDevice | None = None


class PreparedWork(NamedTuple):
    """Describes a workload that the engine has set up."""

    amount: float  # Operations or bytes in one call.
    facts: Facts


class Batch(NamedTuple):
    """The times of one batch of calls, and the relative error of its results."""

    host_seconds: float
    device_seconds: float | None  # None if the device has no clock of its own.
    cpu_seconds: float
    error: float
