"""Measures an OpenCL device's throughput with the chains of fused multiply-adds in chains.cl.

OpenCL C can use only vector units. A chain's result has a closed form, against which it is checked.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from accelscope.appraisal.engines.arrays import Array
from accelscope.appraisal.engines.base import (
    CALL_SECONDS,
    Work,
)
from accelscope.appraisal.protocol import WorkSpec, unsupported, wrong_result
from accelscope.model.units import MIB

if TYPE_CHECKING:
    from accelscope.appraisal.engines.opencl_engine import OpenclEngine

_CHAINS = (4, 8, 12)
_MOST_BYTES = 16 * MIB  # The limit on results, which the host must read between two batches.
_ROUNDS = 4


class _Arithmetic(NamedTuple):
    """The chain `v = v * factor + term` at one precision, and its exact result."""

    scalar: str
    dtype: Any
    factor: float
    term: float
    steps: tuple[int, int]  # The fewest that show skipped work, and the most that stay accurate.
    error_limit: float

    def starts(self, count: int) -> Array:
        random = np.random.default_rng()
        values = (
            -random.integers(1024, size=count) if self.factor == 1 else random.random(count) + 1
        )
        return np.asarray(values, self.dtype)

    def ends(self, starts: Array, steps: int) -> Array:
        exact = starts.astype(np.float64)
        return exact + steps if self.factor == 1 else 3 + (exact - 3) * self.factor**steps


_ARITHMETIC = {
    "Fp32": _Arithmetic("float", np.float32, 1 - 2**-17, 3 * 2**-17, (4096, 65_536), 1e-3),
    # Half precision cannot hold that factor. It counts instead, which is exact up to 2,048.
    "Fp16": _Arithmetic("half", np.float16, 1, 1, (2048, 2048), 0),
}


def fastest_chains(engine: OpenclEngine, spec: WorkSpec) -> Work:
    """Tries each vector width and number of chains, and returns the fastest workload.

    Which is fastest depends on the device's registers and pipeline.
    """
    kind = _ARITHMETIC[spec.name]
    native = getattr(engine.handle, f"native_vector_width_{kind.scalar}")
    budget = min(_MOST_BYTES, spec.size_bytes // 18)  # Nine candidates, of two buffers each.
    candidates = []
    for width in sorted({1, 4, native if native in (2, 8, 16) else 1}):
        vector = f"{kind.scalar}{width if width > 1 else ''}"
        half = {"HALF": 1} if spec.name == "Fp16" else {}
        program = engine.program("chains.cl", T=vector, SCALAR=kind.scalar, **half)
        for chains in _CHAINS:
            candidate = _Chains(engine, kind, getattr(program, f"chains_{chains}"), width, chains)
            candidate.grow(budget)
            candidates.append(candidate)
    # The candidates are timed in turn, so that a brief disturbance affects them all.
    rounds = [
        [candidate.amount / candidate.seconds() for candidate in candidates] for _ in range(_ROUNDS)
    ]
    return candidates[int(np.argmax(np.max(rounds, axis=0)))]


class _Chains(Work):
    """Measures throughput with independent chains of fused multiply-adds."""

    _ends: Any
    _checked: Array | None

    def __init__(
        self, engine: OpenclEngine, kind: _Arithmetic, kernel: Any, width: int, chains: int
    ) -> None:
        self._engine, self._kind, self._kernel = engine, kind, kernel
        self._lanes = width * chains
        self._group = engine.group_items(kernel)
        self.facts = {
            "call": "chains of fma",
            "vector_width": width,
            "chains": chains,
            "error_limit": kind.error_limit,
        }

    def grow(self, budget_bytes: int) -> None:
        """Enlarges the workload until one launch takes `CALL_SECONDS`, or the budget is used.

        Launches stay far under the 100 ms after which a display's watchdog may end them.
        """
        engine, (steps, most_steps) = self._engine, self._kind.steps
        items = engine.handle.max_compute_units * (64 if engine.is_cpu else self._group)
        item_bytes = self._lanes * np.dtype(self._kind.dtype).itemsize
        if items * item_bytes > 4 * budget_bytes:
            raise unsupported("too little memory is free for the arithmetic")
        self._resize(items, steps)
        # It is timed twice, because the first launch includes compiling.
        while self.seconds() < CALL_SECONDS or self.seconds() < CALL_SECONDS:
            if steps < most_steps:
                steps *= 2
            elif 2 * items * item_bytes <= budget_bytes:
                items *= 2
            else:
                break
            self._resize(items, steps)

    def seconds(self) -> float:
        return max(self._engine.timed(self.submit), 1e-9)

    def poison_output(self, calls: int) -> None:
        self._results.fill(np.nan)
        self._engine.cl.enqueue_copy(self._engine.queue, self._ends, self._results)

    def submit(self) -> None:
        self._engine.launch(self._kernel, self._items, self._group)

    def check(self) -> float:
        self._engine.cl.enqueue_copy(self._engine.queue, self._results, self._ends)
        if self._checked is None:
            expected = self._kind.ends(self._values, self._steps)
            self._error = float(np.max(np.abs(self._results - expected) / expected))
            if not self._error <= self._kind.error_limit:
                limit = self._kind.error_limit
                raise wrong_result(f"a chain is off by {self._error:.2g}; the limit is {limit:g}")
            self._checked = self._results.copy()
        elif not np.array_equal(self._results.view(np.uint16), self._checked.view(np.uint16)):
            raise wrong_result("a repeat of the chains gave other bits")
        return self._error

    def _resize(self, items: int, steps: int) -> None:
        engine, kind = self._engine, self._kind
        self._items, self._steps = items, steps
        self._values = kind.starts(items * self._lanes)
        self._results = np.empty_like(self._values)
        self._checked = None
        self._starts, self._ends = (engine.buffer(self._values.nbytes) for _ in range(2))
        engine.cl.enqueue_copy(engine.queue, self._starts, self._values)
        constants = np.float32(kind.factor), np.float32(kind.term), np.int32(steps)
        self._kernel.set_args(self._starts, self._ends, *constants)
        self.amount = 2.0 * len(self._values) * steps
        self.facts |= {"items": items, "steps": steps}
