"""Holds PyTorch's bandwidth, transfer, launch and integrity workloads."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from accelscope.appraisal.engines.arrays import random_words
from accelscope.appraisal.engines.base import ODD, TILE_BYTES, Blocks, Work, require
from accelscope.appraisal.protocol import (
    NO_LINK,
    Unmeasured,
    WorkSpec,
    unsupported,
)
from accelscope.model.units import MIB

if TYPE_CHECKING:
    from accelscope.appraisal.engines.torch_engine import TorchEngine

torch: Any = import_module("torch")


_CHUNK_WORDS = 16 * MIB // 4
_ROW_BYTES = MIB // 16
_WORD = 1 << 32


def memory_work(engine: TorchEngine, spec: WorkSpec) -> Work:
    """Builds the bandwidth, transfer or launch workload that `spec` names."""
    size, torch_device = spec.size_bytes, engine.torch_device
    if spec.name == "launch":
        return _Launch(torch_device)
    if spec.name in ("read", "write"):
        return (_Read if spec.name == "read" else _Write)(torch_device, size)
    if spec.name == "copy":
        source = _random(size // 2, torch_device)
        return _Copy(source, _empty(size // 2, torch_device), source, directions=2)
    if spec.peer is not None:
        return _to_peer(engine, spec.peer.index_in_engine, size)
    pinned = torch.empty(size // 4, dtype=torch.int32, pin_memory=not engine.device.is_cpu)
    original = _random(size, "cpu")
    if spec.name == "download":
        return _Copy(original.to(torch_device), pinned, original)
    return _Copy(pinned.copy_(original), _empty(size, torch_device), original)


def is_out_of_memory(error: Exception) -> bool:
    """Recognizes an out-of-memory error by its text.

    Plug-ins, and direct calls to the driver, raise a plain RuntimeError.
    """
    message = f"{type(error).__name__} {error}".lower().replace("_", " ")
    return any(
        words in message for words in ("outofmemory", "out of memory", "out of device memory")
    )


def _empty(size_bytes: int, torch_device: str) -> Any:
    return torch.empty(size_bytes // 4, dtype=torch.int32, device=torch_device)


def _random(size_bytes: int, torch_device: str) -> Any:
    tile = torch.from_numpy(random_words(min(size_bytes, TILE_BYTES)).view(np.int32))
    return tile.to(torch_device).repeat(max(size_bytes // TILE_BYTES, 1))


def _to_peer(engine: TorchEngine, peer: int, size_bytes: int) -> Work:
    """Builds a copy to another card, if the two cards have direct access to each other.

    Without direct access, PyTorch would silently copy through the host.
    """
    can_access = getattr(engine.runtime, "can_device_access_peer", None)
    if can_access is None:
        raise unsupported(f"torch.{engine.device.kind} does not tell which cards reach each other")
    if not can_access(engine.device.index_in_engine, peer):
        raise Unmeasured(NO_LINK.reason, NO_LINK.detail)
    target = _empty(size_bytes, f"{engine.device.kind}:{peer}")
    return _PeerCopy(engine, _random(size_bytes, "cpu"), target, peer)


class _Copy(Work):
    """Measures a copy from one tensor to another, and checks the target against `original`."""

    def __init__(self, source: Any, target: Any, original: Any, directions: int = 1) -> None:
        self._source, self._target, self._original = source, target, original
        self.amount = source.nbytes * directions
        self.facts = {"buffer_bytes": source.nbytes}

    def poison_output(self, calls: int) -> None:
        self._target.zero_()

    def submit(self) -> None:
        self._target.copy_(self._source, non_blocking=True)

    def check(self) -> float:
        arrived = self._target.to(self._original.device)
        return require(torch.equal(arrived, self._original), "a copy differs from its source")


class _PeerCopy(_Copy):
    """Measures a copy to another card. It runs on the source card's stream, as the timers do."""

    def __init__(self, engine: TorchEngine, original: Any, target: Any, peer: int) -> None:
        super().__init__(original.to(engine.torch_device), target, original)
        self._runtime, self._peer = engine.runtime, peer

    def poison_output(self, calls: int) -> None:
        super().poison_output(calls)
        self._runtime.synchronize(self._peer)


class _Read(Work):
    """Measures read bandwidth with a sum of random words, which memory cannot compress.

    The sum wraps at 32 bits, so it is exact. Where a plug-in has no such sum, the maximum serves.
    """

    def __init__(self, torch_device: str, size_bytes: int) -> None:
        words, tiles = random_words(TILE_BYTES), size_bytes // TILE_BYTES
        tile, total = torch.from_numpy(words.view(np.int32)).to(torch_device), int(words.sum())
        self._buffer = tile.repeat(tiles)
        self._reduce = partial(self._buffer.sum, dtype=torch.int32)
        self._expected, call = _signed(total * tiles % _WORD), "sum"
        if not _sums_exactly(tile, total):
            self._buffer[-1] = self._expected = _WORD // 2 - 1
            self._reduce, call = self._buffer.max, "max"
        self._sums: list[Any] = []
        self.amount = self._buffer.nbytes
        self.facts = {"buffer_bytes": self.amount, "call": call}

    def poison_output(self, calls: int) -> None:
        self._sums = []

    def submit(self) -> None:
        self._sums.append(self._reduce())

    def check(self) -> float:
        sums = set(torch.stack(self._sums).tolist())
        return require(sums == {self._expected}, "memory summed to another value")


def _sums_exactly(tile: Any, total: int) -> bool:
    try:
        return bool(tile.sum(dtype=torch.int32).item() == _signed(total % _WORD))
    except (RuntimeError, TypeError):
        return False


class _Write(Work):
    """Measures write bandwidth by repeating a row of random words, which memory cannot compress.

    The row stays in the cache. It is copied in 64-bit words, to halve the work of indexing.
    """

    def __init__(self, torch_device: str, size_bytes: int) -> None:
        row = torch.from_numpy(random_words(_ROW_BYTES).view(np.int64)).to(torch_device)
        self._buffer = _empty(size_bytes, torch_device).view(torch.int64).view(-1, len(row))
        self._rows = row.expand_as(self._buffer)
        self.amount = self._buffer.nbytes
        self.facts = {"buffer_bytes": self.amount}

    def poison_output(self, calls: int) -> None:
        self._buffer.zero_()

    def submit(self) -> None:
        self._buffer.copy_(self._rows)

    def check(self) -> float:
        is_right = torch.equal(self._buffer, self._rows)
        return require(is_right, "memory does not hold what was written")


class _Launch(Work):
    """Measures launch overhead by adding 1 to a tensor of one element."""

    amount = 1
    facts = {"call": "a one-element add"}

    def __init__(self, torch_device: str) -> None:
        self._count = torch.zeros(1, device=torch_device)
        self._calls = 0

    def poison_output(self, calls: int) -> None:
        self._count.zero_()
        self._calls = calls

    def submit(self) -> None:
        self._count.add_(1)

    def check(self) -> float:
        return require(self._count.item() == self._calls, "not every launch ran")


class TorchBlocks(Blocks):
    """Tensors for the integrity test, checked in chunks because almost no memory is left."""

    def __init__(self, torch_device: str) -> None:
        pattern = np.arange(_CHUNK_WORDS, dtype=np.uint32) * np.uint32(ODD)
        self._torch_device = torch_device
        self._pattern = torch.from_numpy(pattern.view(np.int32)).to(torch_device)
        self._expected = torch.empty_like(self._pattern)
        # A kernel is loaded when it is first used, and that takes memory too.
        self._held = [torch.empty_like(self._pattern)]
        self.write(0, 0)
        self.mismatches(0, 1)
        self._held = []
        self._spare = _empty(48 * MIB, torch_device)  # Freed later, for the comparisons' results.

    def allocate(self, size_bytes: int) -> bool:
        try:
            self._held.append(_empty(size_bytes, self._torch_device))
        except RuntimeError as error:
            if self._torch_device == "cpu" or is_out_of_memory(error):
                return False
            raise
        return True

    def write(self, block: int, key: int) -> None:
        for number, chunk in enumerate(self._held[block].split(_CHUNK_WORDS)):
            torch.bitwise_xor(self._pattern, _signed(key ^ number), out=chunk)

    def mismatches(self, block: int, key: int) -> int:
        self._spare, count = None, 0
        for number, chunk in enumerate(self._held[block].split(_CHUNK_WORDS)):
            torch.bitwise_xor(self._pattern, _signed(key ^ number), out=self._expected)
            if not torch.equal(chunk, self._expected):
                count += max(int((chunk.cpu() != self._expected.cpu()).sum()), 1)
        return count


def _signed(word: int) -> int:
    return (word ^ 1 << 31) - (1 << 31)
