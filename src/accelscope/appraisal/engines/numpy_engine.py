"""The host's processor, through numpy."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from accelscope.appraisal.engines.base import (
    ODD,
    TILE_BYTES,
    Array,
    Blocks,
    Engine,
    Work,
    random_words,
    require,
)
from accelscope.appraisal.engines.product import Matrices, Product
from accelscope.appraisal.memory_budget import allowed_cores, last_cache_bytes
from accelscope.appraisal.protocol import ERROR_LIMITS, Device, WorkSpec, unsupported
from accelscope.host.files import Host

T = TypeVar("T")
_TILE_WORDS = TILE_BYTES // 4
_MOST_BLAS_THREADS = 64  # As numpy's wheels build OpenBLAS.


def devices() -> list[Device]:
    versions = {"numpy": np.__version__}
    # Either one changes the rate of a product several times over.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        if name in os.environ:
            versions[name] = os.environ[name]
    cache, threads = last_cache_bytes(Host()), _blas_threads()
    return [
        Device(
            "numpy", "cpu", 0, "CPU", tuple(versions.items()), cache_bytes=cache, threads=threads
        )
    ]


def _blas_threads() -> int:
    asked = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
    most = int(asked) if re.fullmatch("[1-9][0-9]{0,5}", asked) else _MOST_BLAS_THREADS
    return min(allowed_cores(), most)


def open_engine(device: Device) -> Engine:
    return NumpyEngine(device)


class NumpyEngine(Engine):
    def __init__(self, device: Device) -> None:
        self._device = device
        self.threads = allowed_cores()
        self._pool = ThreadPoolExecutor(self.threads)

    def work(self, order: WorkSpec) -> Work:
        if order.name == "Fp32":
            return Product(self, Float32(), order, self._device.cache_bytes)
        if order.name in ERROR_LIMITS:
            raise unsupported("numpy has a fast product for Fp32 alone; PyTorch may have others")
        streams: dict[str, Callable[[NumpyEngine, int], Work]]
        streams = {"read": _Read, "write": _Write, "copy": _Copy}
        if order.name not in streams:
            raise unsupported("numpy computes in place, and launches nothing")
        return streams[order.name](self, order.size_bytes)

    def blocks(self) -> Blocks:
        return _Blocks()

    def each(self, job: Callable[..., T], *parts: list[Array]) -> list[T]:
        """numpy's loops use one core each, and let go of the interpreter's lock."""
        return list(self._pool.map(job, *parts))

    def repeated(self, tile: Array, length: int) -> list[Array]:
        """An array for each thread. Pages that were never written would read far too fast."""
        return self.each(lambda each: np.resize(each, length), [tile] * self.threads)


class Float32(Matrices):
    input_bytes = output_bytes = 4
    facts = {"call": "numpy.matmul"}

    def operands(self, size: int) -> tuple[Array, Array, Array]:
        a, b = np.random.default_rng().standard_normal((2, size, size), dtype=np.float32)
        return a, b, np.empty_like(a)

    def multiply(self, a: Array, b: Array, c: Array) -> None:
        np.matmul(a, b.T, out=c)

    def poison_output(self, c: Array) -> None:
        c.fill(np.nan)

    def on_host(self, rows: Array) -> Array:
        return rows.astype(np.float64)

    def copy(self, c: Array) -> Array:
        return c.copy()

    def same(self, c: Array, other: Array) -> bool:
        return np.array_equal(c, other)


class _Stream(Work):
    def __init__(self, engine: NumpyEngine, size_bytes: int) -> None:
        self._each = engine.each
        words = size_bytes // engine.threads // 8
        self._parts = engine.repeated(
            random_words(min(TILE_BYTES, 8 * words)).view(np.uint64), words
        )
        self.amount = sum(part.nbytes for part in self._parts)
        self.facts = {"buffer_bytes": self.amount}


class _Read(Work):
    """A dot product, whose two streams outrun a sum's one. Small whole numbers keep it exact."""

    def __init__(self, engine: NumpyEngine, size_bytes: int) -> None:
        self._each = engine.each
        words = size_bytes // engine.threads // 8
        tiles = np.random.default_rng().choice([-2, -1, 1, 2], (2, min(words, _TILE_WORDS)))
        whole, rest = divmod(words, tiles.shape[1])
        products = tiles[0] * tiles[1]
        self._expected = whole * int(products.sum()) + int(products[:rest].sum())
        self._sides = [engine.repeated(tile.astype(np.float32), words) for tile in tiles]
        self._sums: list[float] = []
        self.amount = 8 * words * engine.threads
        self.facts = {"buffer_bytes": self.amount}

    def poison_output(self, calls: int) -> None:
        self._sums = []

    def submit(self) -> None:
        self._sums += self._each(lambda left, right: float(np.dot(left, right)), *self._sides)

    def check(self) -> float:
        return require(set(self._sums) == {self._expected}, "memory summed to another value")


class _Write(_Stream):
    """A fill with one byte is the C library's memset, which outruns numpy's own loops."""

    _byte = 0

    def poison_output(self, calls: int) -> None:
        self._each(lambda part: part.fill(0), self._parts)

    def submit(self) -> None:
        self._byte = self._byte % 255 + 1
        self._each(lambda part: part.view(np.uint8).fill(self._byte), self._parts)

    def check(self) -> float:
        word = int.from_bytes(bytes([self._byte]) * 8, "little")
        ends = self._each(lambda part: (int(part.min()), int(part.max())), self._parts)
        return require(set(ends) == {(word, word)}, "memory does not hold what was written")


class _Copy(_Stream):
    def __init__(self, engine: NumpyEngine, size_bytes: int) -> None:
        super().__init__(engine, size_bytes // 2)
        self._copies = [np.empty_like(part) for part in self._parts]
        self.amount *= 2

    def poison_output(self, calls: int) -> None:
        self._each(lambda copy: copy.fill(0), self._copies)

    def submit(self) -> None:
        self._each(np.copyto, self._copies, self._parts)

    def check(self) -> float:
        return require(all(self._each(np.array_equal, self._copies, self._parts)), "a copy differs")


class _Blocks(Blocks):
    def __init__(self) -> None:
        self._pattern = np.arange(_TILE_WORDS, dtype=np.uint32) * np.uint32(ODD)
        self._held: list[Array] = []

    def take(self, size_bytes: int) -> bool:
        try:
            self._held.append(np.empty((size_bytes // TILE_BYTES, _TILE_WORDS), np.uint32))
        except MemoryError:
            return False
        return True

    def write(self, block: int, key: int) -> None:
        for number, tile in enumerate(self._held[block]):
            np.bitwise_xor(self._pattern, np.uint32(key ^ number), out=tile)

    def mismatches(self, block: int, key: int) -> int:
        return sum(
            int(np.count_nonzero(tile != self._pattern ^ np.uint32(key ^ number)))
            for number, tile in enumerate(self._held[block])
        )
