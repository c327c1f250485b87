"""Measures bandwidth, transfers and launches with Vulkan, and runs the memory test's passes."""

from __future__ import annotations

import ctypes
import random
import struct
from collections.abc import Callable
from functools import cached_property

from accelscope.appraisal.engines.base import (
    ODD,
    TILE_BYTES,
    Blocks,
    Engine,
    Work,
    first_check,
    require,
)
from accelscope.appraisal.engines.vulkan import abi
from accelscope.appraisal.engines.vulkan.runtime import (
    Binding,
    Buffer,
    CommandBuffer,
    Pipeline,
    ResultWords,
    Runtime,
)
from accelscope.appraisal.protocol import WorkSpec, unsupported
from accelscope.model.units import GIB, MIB

_WORD = 1 << 32
# These are memory.comp's.
_SUM, _FILL, _COMPARE, _NOTHING = range(4)
_SLOTS = 1024
_LANES = (0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F, 0x165667B1)
_ON_CARD, _ON_CPU = (128, 32), (8, 256)  # A group's items, and each item's vectors.
_CARD_CALL_BYTES = 8 * GIB  # A call makes several passes, so that submitting it costs little.
_MOST_PASSES = 16
_FULL = (abi.ERROR_OUT_OF_DEVICE_MEMORY, abi.ERROR_OUT_OF_HOST_MEMORY, abi.ERROR_TOO_MANY_OBJECTS)


def pattern(size_bytes: int, key: int) -> bytes:
    """Returns what memory.comp fills a buffer with."""
    mixed = (at * ODD % _WORD for at in range(1, size_bytes // 16 + 1))
    words = [(each ^ each >> 15) * lane % _WORD for each in mixed for lane in _LANES]
    return struct.pack(f"<{len(words)}I", *(word ^ word >> 16 ^ key for word in words))


class Passes:
    """The pipelines of memory.comp. They have passed a check against the host's arithmetic."""

    def __init__(self, engine: Engine, runtime: Runtime) -> None:
        self.runtime = runtime
        self.sums = ResultWords(
            runtime, 2 * _SLOTS
        )  # Shared, since a small allocation may take megabytes.
        items, steps = _ON_CPU if runtime.physical.is_cpu else _ON_CARD
        self.group_bytes = 16 * items * steps
        # lavapipe loads one element at a time, so wider elements nearly double its rate. Its
        # compiler crashes on them when it is set to 16 lanes.
        physical = runtime.physical
        is_wide = physical.is_cpu and physical.has_int64() and max(runtime.subgroup_sizes()) <= 8
        shader = "memory-wide" if is_wide else "memory"
        self.pipelines = {
            kind: Pipeline(runtime, shader, (items, kind, steps))
            for kind in (_SUM, _FILL, _COMPARE)
        }
        first_check(_Trial(self), engine)

    def in_one_call(self, size_bytes: int) -> int:
        if self.runtime.physical.is_cpu:
            return 1
        return min(max(_CARD_CALL_BYTES // size_bytes, 1), _MOST_PASSES)


class BufferRegion:
    """A buffer in the device's memory, bound in stretches that a shader can address."""

    def __init__(self, passes: Passes, size_bytes: int, sums: ResultWords | None = None) -> None:
        self._passes, self.runtime = passes, passes.runtime
        self.buffer = Buffer(self.runtime, size_bytes)
        self.sums = sums or passes.sums
        most = min(self.runtime.physical.properties.limits.maxStorageBufferRange, GIB) // MIB * MIB
        sizes = {offset: min(most, size_bytes - offset) for offset in range(0, size_bytes, most)}
        self._stretches = [
            (Binding(self.runtime, self.buffer, offset, size, self.sums), offset, size)
            for offset, size in sizes.items()
        ]

    def commands(self, kind: int, *keys: int) -> CommandBuffer:
        """Records one pass over the buffer for each key."""
        commands, pipeline = CommandBuffer(self.runtime), self._passes.pipelines[kind]
        for number, key in enumerate(keys):
            if number:
                commands.barrier()
            for binding, offset, size in self._stretches:
                groups = size // self._passes.group_bytes
                commands.dispatch(pipeline, binding, groups, offset // 16, key)
        return commands.end()

    def fill(self, key: int) -> None:
        self.commands(_FILL, key).run()

    def mismatches(self, key: int) -> int:
        """Counts the words that differ from the pattern, and any that the pass did not reach."""
        self.sums.clear()
        self.commands(_COMPARE, key).run()
        words = self.sums.words()
        return sum(words[:_SLOTS]) + abs(self.buffer.size // 4 - sum(words[_SLOTS:]))


class _Trial(Work):
    """Tries each pass on a small buffer, which the host can check word for word."""

    def __init__(self, passes: Passes) -> None:
        self._region = BufferRegion(passes, 2 * passes.group_bytes)
        self._key = random.getrandbits(32)
        self._pattern = pattern(self._region.buffer.size, self._key)
        # No shader runs here, so a difference is the card's own.
        self._region.buffer.upload(self._pattern)
        require(self._region.buffer.download() == self._pattern, "a copy differs from its source")

    def poison_output(self, calls: int) -> None:
        CommandBuffer(self._region.runtime).clear(self._region.buffer).end().run()

    def submit(self) -> None:
        self._region.fill(self._key)

    def check(self) -> float:
        region = self._region
        require(region.buffer.download() == self._pattern, "the pattern is not the expected one")
        region.sums.clear()
        region.commands(_SUM, 0).run()
        total = sum(region.sums.words()) - sum(memoryview(self._pattern).cast("I"))
        require(total % _WORD == 0, "the pattern summed to another value")
        region.buffer.upload(self._pattern[:-1] + bytes([self._pattern[-1] ^ 1]))
        return require(region.mismatches(self._key) == 1, "one wrong word was not counted as one")


class _Stream(Work):
    """The base of the workloads that submit one command buffer."""

    _commands: CommandBuffer

    def __init__(self, size_bytes: int, passes: int) -> None:
        self.amount = size_bytes * passes
        self.facts = {"buffer_bytes": size_bytes}

    def submit(self) -> None:
        self._commands.submit()


class _Read(_Stream):
    """Measures read bandwidth with a sum. It accumulates over a batch, so every call is checked."""

    def __init__(self, passes: Passes, size_bytes: int) -> None:
        super().__init__(size_bytes, count := passes.in_one_call(size_bytes))
        self._region = BufferRegion(passes, size_bytes, ResultWords(passes.runtime, 2 * _SLOTS))
        tile = random.randbytes(TILE_BYTES)
        self._region.buffer.upload(tile)
        self._sum = sum(memoryview(tile).cast("I")) * (size_bytes // TILE_BYTES) * count
        self._commands = self._region.commands(_SUM, *[0] * count)

    def poison_output(self, calls: int) -> None:
        self._region.sums.clear()
        self._expected = calls * self._sum % _WORD

    def check(self) -> float:
        is_right = sum(self._region.sums.words()) % _WORD == self._expected
        return require(is_right, "memory summed to another value")


class _Write(_Stream):
    """Measures write bandwidth by filling a buffer. Each batch has new patterns."""

    def __init__(self, passes: Passes, size_bytes: int) -> None:
        self._count, self._key = passes.in_one_call(size_bytes), 0
        super().__init__(size_bytes, self._count)
        self._region = BufferRegion(passes, size_bytes)

    def poison_output(self, calls: int) -> None:
        keys = [(self._key + ODD * (n + 1)) % _WORD for n in range(self._count)]
        self._commands, self._key = self._region.commands(_FILL, *keys), keys[-1]

    def check(self) -> float:
        wrong = self._region.mismatches(self._key)
        return require(not wrong, "memory does not hold what was written")


class _Copy(_Stream):
    """Measures copy bandwidth on the device, counting the bytes read and the bytes written."""

    def __init__(self, passes: Passes, size_bytes: int) -> None:
        super().__init__(size_bytes // 2, 2 * (count := passes.in_one_call(size_bytes)))
        source, self._target = (BufferRegion(passes, size_bytes // 2) for _ in range(2))
        source.fill(0)
        self._commands = CommandBuffer(passes.runtime)
        for _ in range(count):
            self._commands.barrier().copy(source.buffer, self._target.buffer)
        self._commands.end()

    def poison_output(self, calls: int) -> None:
        self._target.fill(_WORD - 1)

    def check(self) -> float:
        return require(not self._target.mismatches(0), "a copy differs")


class _Launch(_Stream):
    """Measures launch overhead with a shader of one item, which only counts that it ran."""

    def __init__(self, runtime: Runtime) -> None:
        self.amount, self.facts = 1, {"call": "a shader that counts its launches"}
        self._sums = ResultWords(runtime, 1)
        binding = Binding(runtime, Buffer(runtime, 16), 0, 16, self._sums)
        pipeline = Pipeline(runtime, "memory", (1, _NOTHING))
        self._commands = CommandBuffer(runtime).dispatch(pipeline, binding, 1).end()

    def poison_output(self, calls: int) -> None:
        self._calls = calls
        self._sums.clear()

    def check(self) -> float:
        return require(self._sums.words() == [self._calls], "not every launch ran")


class _Transfer(_Stream):
    """Measures a copy between the device's memory and host memory that the driver has pinned."""

    def __init__(self, runtime: Runtime, size_bytes: int, is_upload: bool) -> None:
        super().__init__(size_bytes, 1)
        self._is_upload, self._tile = is_upload, random.randbytes(min(size_bytes, MIB))
        self._host, device = Buffer(runtime, size_bytes, on_host=True), Buffer(runtime, size_bytes)
        self._tiles = range(self._host.address, self._host.address + size_bytes, len(self._tile))
        device.upload(self._tile)
        self._clear = CommandBuffer(runtime).clear(device).end()
        self._download = CommandBuffer(runtime).copy(device, self._host).end()
        upload = CommandBuffer(runtime).copy(self._host, device).end()
        self._commands = upload if is_upload else self._download

    def poison_output(self, calls: int) -> None:
        if self._is_upload:
            self._clear.run()
            for address in self._tiles:
                ctypes.memmove(address, self._tile, len(self._tile))
        else:
            ctypes.memset(self._host.address, 0, self._host.size)

    def check(self) -> float:
        if self._is_upload:
            ctypes.memset(self._host.address, 0, self._host.size)
            self._download.run()
        tiles = (ctypes.string_at(address, len(self._tile)) for address in self._tiles)
        return require(all(tile == self._tile for tile in tiles), "a copy differs from its source")


class MemoryWorkloads:
    """Builds the workloads that are not arithmetic."""

    def __init__(self, engine: Engine, runtime: Runtime) -> None:
        self._engine, self._runtime = engine, runtime

    @cached_property
    def passes(self) -> Passes:
        return Passes(self._engine, self._runtime)

    def work(self, spec: WorkSpec) -> Work:
        if spec.peer is not None:
            raise unsupported("the Vulkan engine has no direct copy between cards")
        grain = 2 * TILE_BYTES
        size = min(spec.size_bytes, self._runtime.most_bytes // grain * grain)
        if spec.name == "launch":
            return _Launch(self._runtime)
        if spec.name in ("upload", "download"):
            return _Transfer(self._runtime, size, is_upload=spec.name == "upload")
        kinds: dict[str, Callable[[Passes, int], Work]]
        kinds = {"read": _Read, "write": _Write, "copy": _Copy}
        return kinds[spec.name](self.passes, size)


class VulkanBlocks(Blocks):
    """Buffers in the device's own memory, for the integrity test."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes
        self._held: list[BufferRegion] = []

    def allocate(self, size_bytes: int) -> bool:
        if size_bytes > self._passes.runtime.most_bytes:
            return False
        try:
            self._held.append(BufferRegion(self._passes, size_bytes))
        except abi.VulkanError as error:
            if error.code in _FULL:
                return False
            raise
        return True

    def write(self, block: int, key: int) -> None:
        self._held[block].fill(key)

    def mismatches(self, block: int, key: int) -> int:
        return self._held[block].mismatches(key)
