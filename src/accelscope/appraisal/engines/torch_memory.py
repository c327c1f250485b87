"""Reading, writing, copying and launching with PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from accelscope.appraisal.engines.base import ODD, TILE_BYTES, Blocks, Work, random_words, require
from accelscope.appraisal.engines.torch_module import torch
from accelscope.appraisal.terms import NO_LINK, Order, Unmeasured, unsupported
from accelscope.model.units import MIB

if TYPE_CHECKING:
    from accelscope.appraisal.engines.torch_engine import TorchEngine

_CHUNK_WORDS = 16 * MIB // 4


def memory_work(engine: TorchEngine, order: Order) -> Work:
    size, place = order.size_bytes, engine.place
    if order.name == "launch":
        return _Launch(place)
    if order.name in ("read", "write"):
        return (_Read if order.name == "read" else _Write)(place, size)
    if order.name == "copy":
        source = _random(size // 2, place)
        return _Copy(source, _empty(size // 2, place), source, directions=2)
    if order.peer is not None:
        return _to_peer(engine, order.peer.index_in_engine, size)
    pinned = torch.empty(size // 4, dtype=torch.int32, pin_memory=not engine.device.is_cpu)
    original = _random(size, "cpu")
    if order.name == "download":
        return _Copy(original.to(place), pinned, original)
    return _Copy(pinned.copy_(original), _empty(size, place), original)


def is_out_of_memory(error: Exception) -> bool:
    """Plug-ins, and the driver when it is asked directly, raise a plain RuntimeError."""
    said = f"{type(error).__name__} {error}".lower().replace("_", " ")
    return any(words in said for words in ("outofmemory", "out of memory", "out of device memory"))


def _empty(size_bytes: int, place: str) -> Any:
    return torch.empty(size_bytes // 4, dtype=torch.int32, device=place)


def _random(size_bytes: int, place: str) -> Any:
    tile = torch.from_numpy(random_words(min(size_bytes, TILE_BYTES)).view(np.int32))
    return tile.to(place).repeat(max(size_bytes // TILE_BYTES, 1))


def _to_peer(engine: TorchEngine, peer: int, size_bytes: int) -> Work:
    """Without direct access PyTorch would copy through the host, and say nothing."""
    can_access = getattr(engine.runtime, "can_device_access_peer", None)
    if can_access is None:
        raise unsupported(f"torch.{engine.device.kind} does not tell which cards reach each other")
    if not can_access(engine.device.index_in_engine, peer):
        raise Unmeasured(NO_LINK.reason, NO_LINK.detail)
    target = _empty(size_bytes, f"{engine.device.kind}:{peer}")
    return _PeerCopy(engine, _random(size_bytes, "cpu"), target, peer)


class _Copy(Work):
    def __init__(self, source: Any, target: Any, original: Any, directions: int = 1) -> None:
        self._source, self._target, self._original = source, target, original
        self.amount = source.nbytes * directions
        self.facts = {"buffer_bytes": source.nbytes}

    def spoil(self, calls: int) -> None:
        self._target.zero_()

    def submit(self) -> None:
        self._target.copy_(self._source, non_blocking=True)

    def check(self) -> float:
        arrived = self._target.to(self._original.device)
        return require(torch.equal(arrived, self._original), "a copy differs from its source")


class _PeerCopy(_Copy):
    """The copy runs on the source card's stream, which is where the events are."""

    def __init__(self, engine: TorchEngine, original: Any, target: Any, peer: int) -> None:
        super().__init__(original.to(engine.place), target, original)
        self._runtime, self._peer = engine.runtime, peer

    def spoil(self, calls: int) -> None:
        super().spoil(calls)
        self._runtime.synchronize(self._peer)


class _Read(Work):
    """A float32 sum, which every backend has tuned. Small whole numbers keep it exact."""

    def __init__(self, place: str, size_bytes: int) -> None:
        random = np.random.default_rng()
        half = random.integers(1, 3, TILE_BYTES // 8).astype(np.float32)
        tile = random.permutation(np.concatenate([half, -half]))
        tile[0] += 1
        self._tiles = size_bytes // TILE_BYTES
        self._buffer = torch.from_numpy(tile).to(place).repeat(self._tiles)
        self._sums: list[Any] = []
        self.amount = self._buffer.nbytes
        self.facts = {"buffer_bytes": self.amount}

    def spoil(self, calls: int) -> None:
        self._sums = []

    def submit(self) -> None:
        self._sums.append(self._buffer.sum())

    def check(self) -> float:
        sums = set(torch.stack(self._sums).tolist())
        return require(sums == {self._tiles}, "memory summed to another value")


class _Write(Work):
    def __init__(self, place: str, size_bytes: int) -> None:
        self._buffer = _empty(size_bytes, place)
        self._value = 0
        self.amount = self._buffer.nbytes
        self.facts = {"buffer_bytes": self.amount}

    def spoil(self, calls: int) -> None:
        """Each call writes a new value."""

    def submit(self) -> None:
        self._value = (self._value + ODD) % (1 << 31)
        self._buffer.fill_(self._value)

    def check(self) -> float:
        ends = {self._buffer.min().item(), self._buffer.max().item()}
        return require(ends == {self._value}, "memory does not hold what was written")


class _Launch(Work):
    amount = 1
    facts = {"call": "a one-element add"}

    def __init__(self, place: str) -> None:
        self._count = torch.zeros(1, device=place)
        self._calls = 0

    def spoil(self, calls: int) -> None:
        self._count.zero_()
        self._calls = calls

    def submit(self) -> None:
        self._count.add_(1)

    def check(self) -> float:
        return require(self._count.item() == self._calls, "not every launch ran")


class TorchBlocks(Blocks):
    """Works a chunk at a time, since no memory is left for anything larger."""

    def __init__(self, place: str) -> None:
        pattern = np.arange(_CHUNK_WORDS, dtype=np.uint32) * np.uint32(ODD)
        self._place = place
        self._pattern = torch.from_numpy(pattern.view(np.int32)).to(place)
        self._expected = torch.empty_like(self._pattern)
        # A kernel is loaded when it is first used, and that takes memory too.
        self._held = [torch.empty_like(self._pattern)]
        self.write(0, 0)
        self.mismatches(0, 1)
        self._held = []
        self._spare = _empty(48 * MIB, place)  # For the comparisons' own results.

    def take(self, size_bytes: int) -> bool:
        try:
            self._held.append(_empty(size_bytes, self._place))
        except RuntimeError as error:
            if self._place == "cpu" or is_out_of_memory(error):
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
