"""Holds OpenCL's bandwidth, transfer, launch and integrity workloads, which use memory.cl."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from accelscope.appraisal.engines.arrays import Array, random_words
from accelscope.appraisal.engines.base import (
    ODD,
    TILE_BYTES,
    Blocks,
    Work,
    require,
)
from accelscope.appraisal.protocol import WorkSpec, unsupported
from accelscope.model.units import MIB

if TYPE_CHECKING:
    from accelscope.appraisal.engines.opencl_engine import OpenclEngine

_WORD = 1 << 32


def memory_work(engine: OpenclEngine, spec: WorkSpec) -> Work:
    """Builds the bandwidth, transfer or launch workload that `spec` names."""
    if spec.peer is not None:
        raise unsupported("OpenCL has no direct copy between cards")
    size = min(spec.size_bytes, engine.handle.max_mem_alloc_size // TILE_BYTES * TILE_BYTES)
    if spec.name in ("upload", "download"):
        return _Transfer(engine, size, is_upload=spec.name == "upload")
    kinds: dict[str, Callable[[_Passes, int], Work]]
    kinds = {"read": _Read, "write": _Write, "copy": _Copy, "launch": _Launch}
    return kinds[spec.name](_Passes(engine), size)


class _Passes:
    """Runs the kernels of memory.cl over a buffer, whose size is a whole number of MiB."""

    def __init__(self, engine: OpenclEngine) -> None:
        self.engine = engine
        program = engine.program(
            "memory.cl", ODD=f"{ODD}u", **({"CPU": 1} if engine.is_cpu else {})
        )
        self.kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
        self._group = min(map(engine.group_items, self.kernels.values()))
        self._vector_bytes = 64 if engine.is_cpu else 16
        units = engine.handle.max_compute_units
        # On a CPU the work-item count must divide 1 MiB. A card needs enough work-items to fill it
        # several times over.
        self._items = min(32 << (units - 1).bit_length(), 4096) if engine.is_cpu else units * 2048
        self._sums = engine.buffer(4 * self._items)

    def add_up(self, buffer: Any) -> None:
        self._run("sum", buffer, self._sums)

    def fill(self, buffer: Any, key: int) -> None:
        self._run("fill", buffer, np.uint32(key))

    def mismatches(self, buffer: Any, key: int) -> int:
        self.preset(1)  # A kernel that does not run then counts as a mismatch.
        self._run("mismatches", buffer, np.uint32(key), self._sums)
        return self.total()

    def preset(self, value: int) -> None:
        sums = np.full(self._items, value, np.uint32)
        self.engine.cl.enqueue_copy(self.engine.queue, self._sums, sums)

    def total(self) -> int:
        sums = np.empty(self._items, np.uint32)
        self.engine.cl.enqueue_copy(self.engine.queue, sums, self._sums)
        return int(sums.sum(dtype=np.uint64))

    def _run(self, name: str, buffer: Any, *arguments: Any) -> None:
        self.kernels[name].set_args(
            buffer, np.uint32(buffer.size // self._vector_bytes), *arguments
        )
        self.engine.launch(self.kernels[name], self._items, self._group)


class _Stream(Work):
    """The base of the bandwidth tests: one filled buffer on the device."""

    def __init__(self, passes: _Passes, size_bytes: int) -> None:
        self._passes, self._engine = passes, passes.engine
        self._buffer = self._engine.buffer(size_bytes)
        self._key = 0
        self.amount = size_bytes
        self.facts = {"buffer_bytes": size_bytes}
        passes.fill(self._buffer, self._key)


class _Read(_Stream):
    """Measures read bandwidth with a sum. It accumulates over a batch, so every call is checked."""

    def __init__(self, passes: _Passes, size_bytes: int) -> None:
        super().__init__(passes, size_bytes)
        tile, engine = random_words(TILE_BYTES), passes.engine
        for offset in range(0, size_bytes, TILE_BYTES):
            engine.cl.enqueue_copy(engine.queue, self._buffer, tile, dst_offset=offset)
        self._sum = int(tile.sum(dtype=np.uint64)) * (size_bytes // TILE_BYTES)

    def poison_output(self, calls: int) -> None:
        self._passes.preset(0)
        self._expected = calls * self._sum % _WORD

    def submit(self) -> None:
        self._passes.add_up(self._buffer)

    def check(self) -> float:
        is_right = self._passes.total() % _WORD == self._expected
        return require(is_right, "memory summed to another value")


class _Write(_Stream):
    """Measures write bandwidth by filling a buffer with a pattern."""

    def poison_output(self, calls: int) -> None:
        """Does nothing, because each call writes a new pattern."""

    def submit(self) -> None:
        self._key = (self._key + ODD) % _WORD
        self._passes.fill(self._buffer, self._key)

    def check(self) -> float:
        wrong = self._passes.mismatches(self._buffer, self._key)
        return require(not wrong, "memory does not hold what was written")


class _Copy(_Stream):
    """Measures copy bandwidth on the device, counting the bytes read and the bytes written."""

    def __init__(self, passes: _Passes, size_bytes: int) -> None:
        super().__init__(passes, size_bytes // 2)
        self._target = self._engine.buffer(size_bytes // 2)
        self.amount *= 2

    def poison_output(self, calls: int) -> None:
        self._passes.fill(self._target, _WORD - 1)

    def submit(self) -> None:
        engine = self._engine
        engine.record_event(engine.cl.enqueue_copy(engine.queue, self._target, self._buffer))

    def check(self) -> float:
        return require(not self._passes.mismatches(self._target, self._key), "a copy differs")


class _Launch(Work):
    """Measures launch overhead with an empty kernel."""

    amount = 1
    facts = {"call": "an empty kernel"}

    def __init__(self, passes: _Passes, _: int) -> None:
        self._engine, self._kernel = passes.engine, passes.kernels["nothing"]
        self._events: list[Any] = []

    def poison_output(self, calls: int) -> None:
        self._events = []

    def submit(self) -> None:
        cl, queue = self._engine.cl, self._engine.queue
        self._events.append(cl.enqueue_nd_range_kernel(queue, self._kernel, (1,), (1,)))

    def check(self) -> float:
        states = {event.command_execution_status for event in self._events}
        complete = self._engine.cl.command_execution_status.COMPLETE
        return require(states == {complete}, "not every launch ran")


class _Transfer(Work):
    """Measures a copy between the device and pinned host memory.

    OpenCL offers pinned memory as a buffer that the driver allocates and the host maps.
    """

    def __init__(self, engine: OpenclEngine, size_bytes: int, is_upload: bool) -> None:
        cl = engine.cl
        self._engine, self._is_upload = engine, is_upload
        self._words = np.resize(random_words(min(size_bytes, MIB)), size_bytes // 4)
        self._buffer = engine.buffer(size_bytes)
        self._pinned = cl.Buffer(engine.context, cl.mem_flags.ALLOC_HOST_PTR, size_bytes)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        self._mapped: Array = cl.enqueue_map_buffer(
            engine.queue, self._pinned, access, 0, self._words.shape, np.uint32
        )[0]
        self._mapped[:] = self._words
        cl.enqueue_copy(engine.queue, self._buffer, self._mapped)
        self._events: list[Any] = []
        self.amount = size_bytes
        self.facts = {"buffer_bytes": size_bytes}

    def poison_output(self, calls: int) -> None:
        self._events = []
        self._mapped.fill(0)
        if self._is_upload:
            self._engine.cl.enqueue_copy(self._engine.queue, self._buffer, self._mapped)
            self._mapped[:] = self._words

    def submit(self) -> None:
        ends = (self._buffer, self._mapped) if self._is_upload else (self._mapped, self._buffer)
        # pyopencl waits for a transfer whose event is dropped.
        self._events.append(
            self._engine.cl.enqueue_copy(self._engine.queue, *ends, is_blocking=False)
        )
        self._engine.record_event(self._events[-1])

    def check(self) -> float:
        if self._is_upload:
            self._mapped.fill(0)
            self._engine.cl.enqueue_copy(self._engine.queue, self._mapped, self._buffer)
        return require(np.array_equal(self._mapped, self._words), "a copy differs from its source")


class OpenclBlocks(Blocks):
    """OpenCL buffers for the integrity test."""

    def __init__(self, engine: OpenclEngine) -> None:
        self._engine, self._passes = engine, _Passes(engine)
        self._held: list[Any] = []

    def allocate(self, size_bytes: int) -> bool:
        """Allocates a block and fills it, because a driver only commits memory on first use."""
        cl = self._engine.cl
        if size_bytes > self._engine.handle.max_mem_alloc_size:
            return False
        try:
            block = self._engine.buffer(size_bytes)
            self._passes.fill(block, 0)
            self._engine.wait()
        except cl.Error as error:
            codes = cl.status_code
            if error.code in (codes.MEM_OBJECT_ALLOCATION_FAILURE, codes.OUT_OF_RESOURCES):
                return False
            raise
        self._held.append(block)
        return True

    def write(self, block: int, key: int) -> None:
        self._passes.fill(self._held[block], key)

    def mismatches(self, block: int, key: int) -> int:
        return self._passes.mismatches(self._held[block], key)
