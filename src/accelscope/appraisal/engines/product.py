"""Measures throughput with a square matrix product, C = A·Bᵀ, for numpy and PyTorch.

The host checks each result by a random projection: for random columns X, C·X must equal A·(Bᵀ·X).
That costs far less than computing the product again.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from accelscope.appraisal.engines.arrays import Array
from accelscope.appraisal.engines.base import CALL_SECONDS, Engine, Work
from accelscope.appraisal.protocol import ERROR_LIMITS, Facts, WorkSpec, unsupported, wrong_result
from accelscope.model.units import MIB

SMALLEST, LARGEST = 256, 8192
_COLUMNS = 32
_MOST_SETS = 16  # Only the small matrices of a slow kernel need more, and no cache helps that.
_ROWS_AT_ONCE = 256
_UNKNOWN_CACHE_BYTES = 64 * MIB


class Matrices(ABC):
    """The matrix operations of one runtime, at one precision."""

    input_bytes: int  # Of one element.
    output_bytes: int
    facts: Facts

    @abstractmethod
    def operands(self, size: int) -> tuple[Any, Any, Any]:
        """Returns random matrices A and B, and an uninitialized C."""

    @abstractmethod
    def multiply(self, a: Any, b: Any, c: Any) -> None: ...

    @abstractmethod
    def poison_output(self, c: Any) -> None: ...

    @abstractmethod
    def on_host(self, rows: Any) -> Array:
        """Copies rows to the host, as float64."""

    @abstractmethod
    def copy(self, c: Any) -> Any: ...

    @abstractmethod
    def same(self, c: Any, other: Any) -> bool: ...


@dataclass
class _Set:
    """One set of operands, with the projection that C must have."""

    a: Any
    b: Any
    c: Any
    expected: Array
    checked: Any = None  # A copy of C that passed the projection, if repeats give the same bits.
    error: float = 0.0


class Product(Work):
    """The matrix product workload. It cycles through sets of operands to defeat the cache."""

    def __init__(
        self, engine: Engine, matrices: Matrices, spec: WorkSpec, cache_bytes: int | None
    ) -> None:
        self._engine, self._matrices, self._name = engine, matrices, spec.name
        size = self._size = self._grow(spec.size_bytes)
        inputs = 2 * size * size * matrices.input_bytes
        wanted = 4 * (cache_bytes or _UNKNOWN_CACHE_BYTES) // inputs + 1
        count = min(wanted, _MOST_SETS, spec.size_bytes // self._set_bytes(size))
        random, shape = np.random.default_rng(), (size, _COLUMNS)
        # Sums of small integers are exact in float64. With no 0 among them, every element counts.
        self._columns: Array = (
            random.integers(1, 9, shape) * random.choice([-1.0, 1.0], shape)
            if spec.name == "Int8"
            else random.standard_normal(shape)
        )
        self._sets = [self._checked_set() for _ in range(count)]
        self._turn = 0
        self._pending: list[_Set] = []
        self.amount = 2.0 * size**3
        self.error = max(each.error for each in self._sets)
        self.facts = {
            **matrices.facts,
            "shape": [size] * 3,
            "rotated_bytes": count * inputs,
            "error_limit": ERROR_LIMITS[spec.name],
            "repeats_exactly": all(each.checked is not None for each in self._sets),
        }

    def poison_output(self, calls: int) -> None:
        count = len(self._sets)
        self._pending = [self._sets[(self._turn + n) % count] for n in range(min(calls, count))]
        for each in self._pending:
            self._matrices.poison_output(each.c)

    def submit(self) -> None:
        each = self._sets[self._turn % len(self._sets)]
        self._matrices.multiply(each.a, each.b, each.c)
        self._turn += 1

    def check(self) -> float:
        for each in self._pending:
            if each.checked is None:
                each.error = self._checked_error(each)
            elif not self._matrices.same(each.c, each.checked):
                raise wrong_result(f"a repeat of the {self._name} product gave other bits")
        return max(each.error for each in self._pending)

    def _set_bytes(self, size: int) -> int:
        return 2 * size * size * (self._matrices.input_bytes + self._matrices.output_bytes)

    def _grow(self, budget: int) -> int:
        """Doubles the matrix size until a call takes `CALL_SECONDS`, or the budget is used.

        Starting small means that a slow kernel cannot hang the run.
        """
        size = SMALLEST
        if self._set_bytes(size) > budget:
            raise unsupported(f"too little memory is free for the {self._name} product")
        while size < LARGEST and self._set_bytes(2 * size) <= budget:
            operands = self._matrices.operands(size)
            if all(self._seconds(*operands) >= CALL_SECONDS for _ in range(3)):
                break
            size *= 2
        return size

    def _seconds(self, a: Any, b: Any, c: Any) -> float:
        self._matrices.poison_output(c)
        self._engine.wait()
        began = time.perf_counter()
        self._matrices.multiply(a, b, c)
        self._engine.wait()
        return time.perf_counter() - began

    def _checked_set(self) -> _Set:
        a, b, c = self._matrices.operands(self._size)
        inner = np.zeros_like(self._columns)
        for span, rows in self._row_chunks(b):
            inner += rows.T @ self._columns[span]
        made = _Set(a, b, c, self._times(a, inner))
        self._seconds(a, b, c)
        made.error = self._checked_error(made)
        first = self._matrices.copy(c)
        self._seconds(a, b, c)
        if self._matrices.same(c, first):
            made.checked = first
        return made

    def _checked_error(self, each: _Set) -> float:
        """Returns the relative error of C's worst row, and raises if it is over the limit.

        One bad tile would not show in the error of the whole matrix.
        """
        with np.errstate(all="ignore"):
            differences = np.linalg.norm(self._times(each.c, self._columns) - each.expected, axis=1)
            error = float(np.max(differences / np.linalg.norm(each.expected, axis=1)))
        limit = ERROR_LIMITS[self._name]
        if not error <= limit:  # NaN fails too.
            raise wrong_result(
                f"a row of the {self._name} product is off by {error:.2g}; the limit is {limit:g}"
            )
        return error

    def _times(self, matrix: Any, columns: Array) -> Array:
        return np.concatenate([rows @ columns for _, rows in self._row_chunks(matrix)])

    def _row_chunks(self, matrix: Any) -> Iterator[tuple[slice, Array]]:
        """Yields the rows in chunks, because a whole matrix in float64 can take 512 MiB."""
        for start in range(0, self._size, _ROWS_AT_ONCE):
            span = slice(start, start + _ROWS_AT_ONCE)
            yield span, self._matrices.on_host(matrix[span])
