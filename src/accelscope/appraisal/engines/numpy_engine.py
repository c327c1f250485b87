"""Benchmarks the host's CPU with numpy: an Fp32 matrix product, and memory bandwidth."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from accelscope.appraisal.engines.arrays import Array, random_words
from accelscope.appraisal.engines.base import ODD, TILE_BYTES, Blocks, Engine, Work, require
from accelscope.appraisal.engines.product import Matrices, Product
from accelscope.appraisal.host_resources import allowed_cores, last_cache_bytes
from accelscope.appraisal.protocol import ERROR_LIMITS, EngineDevice, WorkSpec, unsupported
from accelscope.host.files import Host

T = TypeVar("T")
_TILE_WORDS = TILE_BYTES // 4
_MOST_BLAS_THREADS = 64  # The limit of the OpenBLAS in numpy's wheels.


def devices() -> list[EngineDevice]:
    versions = {"numpy": np.__version__}
    # Each of these can change the rate of a matrix product several times over.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        if name in os.environ:
            versions[name] = os.environ[name]
    cache, threads = last_cache_bytes(Host()), _blas_threads()
    return [
        EngineDevice(
            "numpy", "cpu", 0, "CPU", tuple(versions.items()), cache_bytes=cache, threads=threads
        )
    ]


def _blas_threads() -> int:
    asked = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
    most = int(asked) if re.fullmatch("[1-9][0-9]{0,5}", asked) else _MOST_BLAS_THREADS
    return min(allowed_cores(), most)


def open_engine(device: EngineDevice) -> Engine:
    return NumpyEngine(device)


class NumpyEngine(Engine):
    """Runs workloads on the CPU, with one thread for each allowed core."""

    def __init__(self, device: EngineDevice) -> None:
        self._device = device
        self.threads = allowed_cores()
        self._pool = ThreadPoolExecutor(self.threads)

    def work(self, spec: WorkSpec) -> Work:
        if spec.name == "Fp32":
            return Product(self, Float32(), spec, self._device.cache_bytes)
        if spec.name in ERROR_LIMITS:
            raise unsupported("numpy multiplies quickly only in Fp32; try PyTorch")
        streams: dict[str, Callable[[NumpyEngine, int], Work]]
        streams = {"read": _Read, "write": _Write, "copy": _Copy}
        if spec.name not in streams:
            raise unsupported("numpy computes in place, and launches nothing")
        return streams[spec.name](self, spec.size_bytes)

    def blocks(self) -> Blocks:
        return _Blocks()

    def each(self, job: Callable[..., T], *parts: list[Array]) -> list[T]:
        """Maps `job` over the thread pool. A numpy loop uses one core, and releases the GIL."""
        return list(self._pool.map(job, *parts))

    def repeated(self, tile: Array, length: int) -> list[Array]:
        """Makes an array for each thread, filled by repeating `tile`.

        Pages that were never written would read far too fast.
        """
        return self.each(lambda each: np.resize(each, length), [tile] * self.threads)


class Float32(Matrices):
    """numpy's matrices in Fp32."""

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
    """The base of the write and copy tests: a buffer of random data for each thread."""

    def __init__(self, engine: NumpyEngine, size_bytes: int) -> None:
        self._each = engine.each
        words = size_bytes // engine.threads // 8
        self._parts = engine.repeated(
            random_words(min(TILE_BYTES, 8 * words)).view(np.uint64), words
        )
        self.amount = sum(part.nbytes for part in self._parts)
        self.facts = {"buffer_bytes": self.amount}


class _Read(Work):
    """Measures read bandwidth with a dot product, whose two streams are faster than a sum.

    Small whole numbers keep the result exact.
    """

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
    """Measures write bandwidth by filling with one byte.

    Such a fill uses the C library's memset, which is faster than numpy's own loops.
    """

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
    """Measures copy bandwidth, counting the bytes read and the bytes written."""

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
    """Host memory for the integrity test."""

    def __init__(self) -> None:
        self._pattern = np.arange(_TILE_WORDS, dtype=np.uint32) * np.uint32(ODD)
        self._held: list[Array] = []

    def allocate(self, size_bytes: int) -> bool:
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
