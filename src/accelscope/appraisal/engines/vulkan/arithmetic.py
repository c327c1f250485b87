"""Measures throughput with Vulkan: chains on the vector units, and cooperative matrices.

Every group of a shader computes the same results, and adds their bits to one small set of sums.
One group runs first, and the host checks it against its own arithmetic. After that, the sums must
be those bits times the number of groups, so one wrong bit in any group of any call shows.
"""

from __future__ import annotations

import math
import random
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from accelscope.appraisal.engines.base import CALL_SECONDS, Engine, Work, first_check, require
from accelscope.appraisal.engines.vulkan import abi
from accelscope.appraisal.engines.vulkan.physical import MatrixShape
from accelscope.appraisal.engines.vulkan.runtime import (
    Binding,
    Buffer,
    CommandBuffer,
    Pipeline,
    ResultWords,
    Runtime,
)
from accelscope.appraisal.protocol import ERROR_LIMITS, Facts, unsupported, wrong_result

_WORD = 1 << 32
_ITEMS = 128  # Every device allows a group of this size.
_MOST_GROUPS = 65_535  # Every device allows this many in one dispatch.
_MOST_DISPATCHES = 64
_VECTOR_CHAINS, _MATRIX_CHAINS = (4, 8, 12), (4, 8)
_ROUNDS = 3
_TIMES_VECTOR = 1.25  # A smaller gain could come from the vector units.
_MATRIX_STEPS, _B_MATRICES = 1024, 16
_MATRIX_FEATURES = {"cooperativeMatrix", "vulkanMemoryModel", "computeFullSubgroups"}


class ShaderInput(NamedTuple):
    """What one group is given, and what it must compute."""

    operands: bytes
    pushed: tuple[int, ...]
    expected: Sequence[float]  # The first of the sums.
    code: str  # Their format for `struct`.
    error_limit: float
    operations: int


def _word_of(code: str, *values: float) -> int:
    return int.from_bytes(struct.pack(f"<{code}", *values), "little")


def _fp32_chains(chains: int) -> ShaderInput:
    """`v = v * factor + term` moves towards 3, and uses every bit of the multiplier."""
    steps, factor, term = 16_384, 1 - 2**-17, 3 * 2**-17
    starts = [1 + random.getrandbits(23) / 2**23 for _ in range(chains * _ITEMS)]
    ends = [3 + (start - 3) * factor**steps for start in starts]
    pushed = steps, _word_of("f", factor), _word_of("f", term), _word_of("f", term)
    operands = struct.pack(f"<{len(starts)}f", *starts)
    return ShaderInput(operands, pushed, _totals(ends), "f", 1e-3, 2 * len(starts) * steps)


def _fp16_chains(chains: int) -> ShaderInput:
    """`v = 3 - v` and then `v = 4 - v` count up by one, which is exact from -2,048 to 2,048."""
    steps = 4096
    starts = [-random.randrange(8, 2000) for _ in range(2 * chains * _ITEMS)]
    ends = [low + high + steps for low, high in zip(starts[::2], starts[1::2], strict=True)]
    pushed = steps, *(_word_of("2e", value, value) for value in (-1, 3, 4))
    operands = struct.pack(f"<{len(starts)}e", *starts)
    return ShaderInput(operands, pushed, _totals(ends), "f", 0, 2 * len(starts) * steps)


_INT8_STEPS, _INT8_WEIGHTS = 2048, ((93, -117, 55, -71), (-45, 101, -123, 87))


@cache
def _int8_ends() -> dict[int, int]:
    """Runs `v += dot(the bytes of v, weights)` from only a few starts, as Python is slow."""
    ends, signed = {}, struct.Struct("4b").unpack
    for start in (random.getrandbits(32) for _ in range(16)):
        value = start
        for p, q, r, s in _INT8_WEIGHTS * (_INT8_STEPS // 2):
            a, b, c, d = signed(value.to_bytes(4, "little"))
            value = (value + a * p + b * q + c * r + d * s) % _WORD
        ends[start] = value
    return ends


def _int8_chains(chains: int) -> ShaderInput:
    starts = random.choices(list(_int8_ends()), k=chains * _ITEMS)
    totals = [total % _WORD for total in _totals([_int8_ends()[start] for start in starts])]
    pushed = _INT8_STEPS, 0, *(_word_of("4b", *weights) for weights in _INT8_WEIGHTS)
    operands = struct.pack(f"<{len(starts)}I", *starts)
    return ShaderInput(operands, pushed, totals, "I", 0, 8 * len(starts) * _INT8_STEPS)


def _totals(ends: Sequence[float]) -> list[float]:
    return [sum(ends[item::_ITEMS]) for item in range(_ITEMS)]


# For each precision: the instruction, the features that it needs, and its problem.
_VECTORS: dict[str, tuple[str, set[str], Callable[[int], ShaderInput]]] = {
    "Fp32": ("fma", set(), _fp32_chains),
    "Fp16": ("fma", {"shaderFloat16"}, _fp16_chains),
    "Int8": ("dot products", {"shaderIntegerDotProduct"}, _int8_chains),
}


def encode(precision: str, value: int) -> bytes:
    """Returns a whole number from -3 to 3, which every precision holds exactly."""
    half = struct.pack("<e", value)
    if precision == "Fp8E4M3":
        return bytes([(0, 0x38, 0x40, 0x44)[abs(value)] | half[1] & 0x80])
    others = {"Bf16": struct.pack("<f", value)[2:], "Int8": struct.pack("b", value)}
    return {"Fp16": half, "Fp8E5M2": half[1:], **others}[precision]


_FLOAT8 = {"shaderFloat8", "shaderFloat8CooperativeMatrix"}
_BFLOAT16 = {"shaderBFloat16Type", "shaderBFloat16CooperativeMatrix"}
# For each precision: the operands' type, the accumulator's type, and the features that they need.
MATRICES = {
    "Fp16": (abi.COMPONENT_TYPE_FLOAT16_KHR, abi.COMPONENT_TYPE_FLOAT32_KHR, {"shaderFloat16"}),
    "Bf16": (abi.COMPONENT_TYPE_BFLOAT16_KHR, abi.COMPONENT_TYPE_FLOAT32_KHR, _BFLOAT16),
    "Fp8E4M3": (abi.COMPONENT_TYPE_FLOAT8_E4M3_EXT, abi.COMPONENT_TYPE_FLOAT32_KHR, _FLOAT8),
    "Fp8E5M2": (abi.COMPONENT_TYPE_FLOAT8_E5M2_EXT, abi.COMPONENT_TYPE_FLOAT32_KHR, _FLOAT8),
    "Int8": (abi.COMPONENT_TYPE_SINT8_KHR, abi.COMPONENT_TYPE_SINT32_KHR, {"shaderInt8"}),
}


def _product(precision: str, shape: MatrixShape, chains: int) -> ShaderInput:
    """Makes random matrices whose products mostly cancel.

    That keeps the sums small, since some matrix units accumulate in fewer than 24 bits.
    """
    m, n, k = shape
    a = [random.choices(range(-3, 4), k=m * k) for _ in range(chains)]
    paired = [random.choices(range(-3, 4), k=n * k) for _ in range(_B_MATRICES // 2 - 1)]
    kept = [random.choices(range(-1, 2), k=n * k) for _ in range(2)]
    b = [*paired, *kept, *([-value for value in each] for each in paired)]
    all_a, all_b = ([sum(cell) for cell in zip(*each, strict=True)] for each in (a, b))
    laps = _MATRIX_STEPS // _B_MATRICES
    expected = [
        laps * sum(all_a[row * k + at] * all_b[column * k + at] for at in range(k))
        for row in range(m)
        for column in range(n)
    ]
    codes = {value: encode(precision, value) for value in range(-3, 4)}
    return ShaderInput(
        b"".join(codes[value] for matrix in a + b for value in matrix),
        (_MATRIX_STEPS, _B_MATRICES - 1),
        expected,
        "i" if precision == "Int8" else "f",
        ERROR_LIMITS[precision],
        2 * m * n * k * chains * _MATRIX_STEPS,
    )


class ShaderLoop(Work):
    """Runs one shader on one problem, in as many groups as fill a call."""

    def __init__(
        self, runtime: Runtime, pipeline: Pipeline, problem: ShaderInput, sums: int, facts: Facts
    ) -> None:
        self._runtime, self._pipeline, self._problem = runtime, pipeline, problem
        self._sums = ResultWords(runtime, sums)
        operands = Buffer(runtime, len(problem.operands))
        operands.upload(problem.operands)
        self._binding = Binding(runtime, operands, 0, operands.size, self._sums)
        self._of_one_group: list[int] | None = None
        self.facts = {**facts, "steps": problem.pushed[0], "error_limit": problem.error_limit}
        self._resize(1)

    def grow(self) -> None:
        """Adds groups until a call takes `CALL_SECONDS`, far under a display watchdog's limit."""
        most = _MOST_GROUPS * _MOST_DISPATCHES
        while self._groups < most:
            # Timed twice, so that one delay cannot leave too few groups to fill the device.
            if (seconds := min(self.seconds(), self.seconds())) >= CALL_SECONDS:
                break
            growth = min(1.2 * CALL_SECONDS / seconds, 16)
            self._resize(min(math.ceil(self._groups * growth / 2) * 2, most))

    def seconds(self) -> float:
        """Times and checks one call, by the host's clock, in case the device's is wrong."""
        self.poison_output(1)
        self._runtime.wait()
        began = time.perf_counter()
        self._commands.run()
        seconds = time.perf_counter() - began
        self.check()
        return seconds

    def poison_output(self, calls: int) -> None:
        self._calls = calls
        self._sums.clear()

    def submit(self) -> None:
        self._commands.submit()

    def check(self) -> float:
        words = self._sums.words()
        if self._of_one_group is None:
            self._error, self._of_one_group = self._checked_error(words), words
        times = self._calls * self._groups
        is_right = words == [word * times % _WORD for word in self._of_one_group]
        return require(is_right, "a repeat of the arithmetic gave other bits") or self._error

    def _checked_error(self, words: list[int]) -> float:
        expected, limit = self._problem.expected, self._problem.error_limit
        bits = struct.pack(f"<{len(words)}I", *words)
        values = struct.unpack_from(f"<{len(expected)}{self._problem.code}", bits)
        errors = [abs(value - right) for value, right in zip(values, expected, strict=True)]
        error = math.nan if math.isnan(sum(errors)) else max(errors) / max(map(abs, expected))
        if not error <= limit:
            raise wrong_result(
                f"{self.facts['call']} is off by {error:.2g}; the limit is {limit:g}"
            )
        return error

    def _resize(self, groups: int) -> None:
        self._groups, self._commands = groups, CommandBuffer(self._runtime)
        for done in range(0, groups, _MOST_GROUPS):
            count = min(groups - done, _MOST_GROUPS)
            self._commands.dispatch(self._pipeline, self._binding, count, *self._problem.pushed)
        self._commands.end()
        self.amount = float(groups * self._problem.operations)
        self.facts["groups"] = groups


def vector_loops(runtime: Runtime, precision: str) -> Iterator[ShaderLoop]:
    if precision in _VECTORS:
        instruction, needs, problem = _VECTORS[precision]
        for chains in _VECTOR_CHAINS if needs <= runtime.features else ():
            pipeline = Pipeline(runtime, f"chains-{precision.lower()}", (_ITEMS, chains))
            facts = {"call": f"chains of {instruction}", "chains": chains}
            yield ShaderLoop(runtime, pipeline, problem(chains), 2 * _ITEMS, facts)


def matrix_loops(runtime: Runtime, precision: str) -> Iterator[ShaderLoop]:
    """Yields the loops for the largest shape that the driver lists at this precision."""
    if precision not in MATRICES:
        return
    operand, accumulator, needs = MATRICES[precision]
    if not needs | _MATRIX_FEATURES <= runtime.features:
        return
    for shape in runtime.physical.shapes(operand, accumulator)[:1]:
        for size in runtime.subgroup_sizes():
            for chains in _MATRIX_CHAINS:
                shader, constants = f"matrices-{precision.lower()}", (size, chains, *shape)
                pipeline = Pipeline(runtime, shader, constants, is_one_subgroup=True)
                facts = {"call": "cooperative matrices", "chains": chains, "subgroup_size": size}
                facts["shape"] = "m{}n{}k{}".format(*shape)
                problem = _product(precision, shape, chains)
                yield ShaderLoop(runtime, pipeline, problem, shape.m * shape.n, facts)


def fastest_loop(engine: Engine, runtime: Runtime, precision: str) -> Work:
    """Checks and times each loop that the device has at this precision, and returns the fastest.

    If any is wrong at first, the figure is absent: a slower loop would understate the card.
    """
    matrices, vectors = [*matrix_loops(runtime, precision)], [*vector_loops(runtime, precision)]
    if not (own := matrices + vectors):
        has_type = precision in MATRICES
        raise unsupported(
            "the Vulkan driver does not offer it" if has_type else "Vulkan has no such type"
        )
    # Bf16 and Fp8 have no vector loop, so the nearest precision shows what vector units can do.
    for nearest in ("Fp16", "Fp32"):
        vectors = vectors or [*vector_loops(runtime, nearest)]
    rates = dict.fromkeys(matrices + vectors, 0.0)
    for loop in rates:
        first_check(loop, engine)  # It also warms up, since a first dispatch may compile.
    for loop in rates:
        loop.grow()
    for _ in range(_ROUNDS):  # They take turns, so that a brief disturbance affects them all.
        for loop, rate in rates.items():
            rates[loop] = max(rate, loop.amount / loop.seconds())
    fastest = partial(max, key=rates.__getitem__)
    best: ShaderLoop = fastest(own)
    times_vector = rates[fastest(matrices)] / rates[fastest(vectors)] if matrices else None
    is_matrix, grounds = uses_matrix_units(runtime.physical.is_cpu, times_vector)
    best.facts |= {"matrix_engine": is_matrix, "matrix_engine_grounds": grounds}
    return best


def uses_matrix_units(is_cpu: bool, times_vector: float | None) -> tuple[bool, str]:
    """Decides whether matrix units ran the loop. A driver may offer matrices without having any."""
    if times_vector is None:
        return False, "the loop runs on vector units"
    measured = f"cooperative matrices ran at {times_vector:.2f} times the vector rate"
    if is_cpu:
        return False, f"the device is a processor; {measured}"
    return times_vector > _TIMES_VECTOR, measured
