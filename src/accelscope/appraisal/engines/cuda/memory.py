"""Holds the CUDA engine's bandwidth, copy, launch and integrity workloads."""

from __future__ import annotations

import os
import random
import weakref
from collections.abc import Callable
from functools import partial

from accelscope.appraisal.engines.base import ODD, TILE_BYTES, Blocks, Work, require
from accelscope.appraisal.engines.cuda import driver
from accelscope.appraisal.engines.cuda.driver import (
    CudaContext,
    CudaError,
    DeviceMemory,
    Kernel,
    PinnedMemory,
)
from accelscope.appraisal.engines.cuda.patterns import (
    CHUNK_BYTES,
    EMPTY_PTX,
    PatternKernels,
    expected,
    total,
)
from accelscope.appraisal.protocol import NO_LINK, Unmeasured

_NOT_HELD = "memory does not hold what was written"
_DIFFERS = "a copy differs from its source"


class Read(Work):
    """Measures read bandwidth. Every call compares every word with the pattern."""

    def __init__(self, patterns: PatternKernels, buffer: DeviceMemory) -> None:
        self._patterns, self._buffer, self._counters = patterns, buffer, patterns.counters()
        self._key, self._calls = random.getrandbits(32), 0
        patterns.fill(buffer, self._key)
        self.amount = buffer.size
        self.facts = {"buffer_bytes": buffer.size}

    def poison_output(self, calls: int) -> None:
        self._counters.clear()
        self._calls = calls

    def submit(self) -> None:
        self._patterns.compare(self._buffer, self._key, self._counters)

    def check(self) -> float:
        return require(total(self._counters) == self._calls * self._buffer.size // 4, _NOT_HELD)


class Write(Work):
    """Measures write bandwidth. The device checks every word, and the host a random chunk."""

    def __init__(self, patterns: PatternKernels, buffer: DeviceMemory) -> None:
        self._patterns, self._buffer, self._key = patterns, buffer, random.getrandbits(32)
        self.amount = buffer.size
        self.facts = {"buffer_bytes": buffer.size}

    def poison_output(self, calls: int) -> None:
        """Does nothing, because each call writes with a new key."""

    def submit(self) -> None:
        self._key = (self._key + ODD) % (1 << 32)
        self._patterns.fill(self._buffer, self._key)

    def check(self) -> float:
        at = random.randrange(0, self._buffer.size, CHUNK_BYTES)
        is_right = self._buffer.read(at, CHUNK_BYTES) == expected(at, CHUNK_BYTES, self._key)
        is_right &= not self._patterns.mismatches(self._buffer, self._key)
        return require(is_right, _NOT_HELD)


class PatternsTrial(Write):
    """Shows that the pattern's kernels work, and that they count a word that the host spoiled."""

    def check(self) -> float:
        super().check()
        at = self._buffer.size - 4
        self._buffer.write(at, bytes(byte ^ 1 for byte in self._buffer.read(at, 4)))
        found = self._patterns.mismatches(self._buffer, self._key)
        return require(found == 1, f"one wrong word was counted as {found}")


class Copy(Work):
    """Measures a copy of random bytes. The host compares all of the target with them."""

    def __init__(
        self,
        source: DeviceMemory | PinnedMemory,
        target: DeviceMemory | PinnedMemory,
        copy: Callable[[], None],
    ) -> None:
        self._source, self._target, self._copy = source, target, copy
        self._tile = os.urandom(min(source.size, TILE_BYTES))
        self._offsets = range(0, source.size, len(self._tile))
        for at in self._offsets:
            source.write(at, self._tile_at(at))
        self.amount = source.size
        self.facts = {"buffer_bytes": source.size}

    def poison_output(self, calls: int) -> None:
        self._target.clear()

    def submit(self) -> None:
        self._copy()

    def check(self) -> float:
        tiles = ((at, self._tile_at(at)) for at in self._offsets)
        is_right = all(self._target.read(at, len(tile)) == tile for at, tile in tiles)
        return require(is_right, _DIFFERS)

    def _tile_at(self, offset: int) -> bytes:
        return self._tile[: self._source.size - offset]


class DeviceCopy(Work):
    """Measures a copy within the device, counting the bytes read and the bytes written.

    The device checks the target. Reading it back would leave the card idle in each turn of a
    burn-in.
    """

    def __init__(self, patterns: PatternKernels, context: CudaContext, size: int) -> None:
        self._source, self._target = (
            DeviceMemory(context, size // 2),
            DeviceMemory(context, size // 2),
        )
        self._patterns, self._key = patterns, random.getrandbits(32)
        patterns.fill(self._source, self._key)
        self.amount = 2 * self._source.size
        self.facts = {"buffer_bytes": self._source.size}

    def poison_output(self, calls: int) -> None:
        self._target.clear()

    def submit(self) -> None:
        source, target = self._source, self._target
        driver.call("cuMemcpyDtoDAsync_v2", target.address, source.address, source.size, None)

    def check(self) -> float:
        return require(not self._patterns.mismatches(self._target, self._key), _DIFFERS)


def upload(context: CudaContext, size: int) -> Work:
    return _copy("cuMemcpyHtoDAsync_v2", PinnedMemory(context, size), DeviceMemory(context, size))


def download(context: CudaContext, size: int) -> Work:
    return _copy("cuMemcpyDtoHAsync_v2", DeviceMemory(context, size), PinnedMemory(context, size))


def _copy(
    function: str, source: DeviceMemory | PinnedMemory, target: DeviceMemory | PinnedMemory
) -> Work:
    arguments = target.address, source.address, source.size, None
    return Copy(source, target, partial(driver.call, function, *arguments))


class Peer:
    """Another device's context, whose memory the current context can reach directly.

    Without direct access, the driver would silently copy through the host. The access ends with
    this object, because a card without NVSwitch can have only eight peers at a time.
    """

    def __init__(self, own: CudaContext, ordinal: int) -> None:
        if not driver.get("cuDeviceCanAccessPeer", own.device, driver.get("cuDeviceGet", ordinal)):
            raise Unmeasured(NO_LINK.reason, NO_LINK.detail)
        self.context = CudaContext(ordinal)
        driver.call("cuCtxEnablePeerAccess", self.context.handle, 0)
        weakref.finalize(self, self.context.end_access)


class PeerCopy(Copy):
    """Measures a copy to another card. It runs on the source card's stream, as the timer does."""

    def __init__(self, own: CudaContext, peer: Peer, size: int) -> None:
        self._peer = peer
        source, target = DeviceMemory(own, size), DeviceMemory(peer.context, size)
        ends = target.address, peer.context.handle, source.address, own.handle
        copy = partial(driver.call, "cuMemcpyPeerAsync", *ends, size, None)
        super().__init__(source, target, copy)


class Launch(Work):
    """Measures launch overhead with a kernel that does nothing, and so has no result to check."""

    amount = 1
    facts = {"call": "an empty kernel"}

    def __init__(self) -> None:
        self._kernel = Kernel(EMPTY_PTX, "empty")

    def poison_output(self, calls: int) -> None:
        """Does nothing."""

    def submit(self) -> None:
        self._kernel.launch(1, 1)

    def check(self) -> float:
        return 0.0


class CudaBlocks(Blocks):
    """Plain allocations for the integrity test. They never spill into the host's memory."""

    def __init__(self, context: CudaContext, patterns: PatternKernels) -> None:
        self._context, self._patterns = context, patterns
        self._held: list[DeviceMemory] = []

    def allocate(self, size_bytes: int) -> bool:
        try:
            self._held.append(DeviceMemory(self._context, size_bytes))
        except CudaError as error:
            if error.code != driver.CUDA_ERROR_OUT_OF_MEMORY:
                raise
            return False
        return True

    def write(self, block: int, key: int) -> None:
        self._patterns.fill(self._held[block], key)

    def mismatches(self, block: int, key: int) -> int:
        return self._patterns.mismatches(self._held[block], key)
