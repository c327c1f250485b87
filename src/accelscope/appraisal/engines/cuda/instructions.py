"""Chooses the instruction that multiplies each precision natively on an instruction set.

The driver's compiler emulates some `mma` instructions without a warning, so loading a kernel does
not show that the card has its instruction. The tests disassemble every choice that is made here.
"""

from __future__ import annotations

from typing import NamedTuple

from accelscope.appraisal.protocol import unsupported

TURING, HOPPER = 75, 90
# Compute capabilities, as ten times the major number plus the minor number.
KNOWN = (TURING, 80, 86, 87, 89, HOPPER, 100, 101, 103, 120, 121)
_WITH_FP8_MMA = (89, 120, 121)
_WITH_INT4 = (TURING, 80, 86, 87, 89)
# These reach their peak only with the `tcgen05` instructions, for which there is no kernel here.
WITH_FASTER_INSTRUCTIONS = (100, 101, 103)


class Element(NamedTuple):
    """The type of a product's operands, and the whole numbers that it multiplies exactly."""

    name: str  # As PTX spells it.
    bits: int
    largest: int  # Of the operands' magnitudes.
    largest_sum: int

    @property
    def accumulator(self) -> str:
        return "s32" if self.name in ("s8", "s4") else "f32"


# Matrix units truncate their sums: to 24 bits, and to about 14 bits for Fp8. Each limit leaves a
# margin of two bits below that.
ELEMENTS = {
    "Fp32": Element("f32", 32, 1023, 1 << 23),
    "Tf32": Element("tf32", 32, 255, 1 << 22),
    "Fp16": Element("f16", 16, 255, 1 << 22),
    "Bf16": Element("bf16", 16, 255, 1 << 22),
    "Fp8E4M3": Element("e4m3", 8, 4, 1 << 12),
    "Fp8E5M2": Element("e5m2", 8, 4, 1 << 12),
    "Int8": Element("s8", 8, 127, 1 << 30),
    "Int4": Element("s4", 4, 7, 1 << 30),
}


class Instruction(NamedTuple):
    """A multiply-add of one shape, and the oldest PTX version and target that have it."""

    family: str  # fma, mma or wgmma.
    element: Element
    m: int
    n: int
    k: int
    version: str
    target: str

    def __str__(self) -> str:
        shape, given = f"m{self.m}n{self.n}k{self.k}", self.element.name
        total = self.element.accumulator
        if self.family == "mma":
            return f"mma.sync.aligned.{shape}.row.col.{total}.{given}.{given}.{total}"
        if self.family == "wgmma":
            return f"wgmma.mma_async.sync.aligned.{shape}.{total}.{given}.{given}"
        return "fma.rn.f32"


def native(precision: str, capability: int) -> Instruction:
    """Returns the instruction for a precision, or raises if the card could only emulate it."""
    element = ELEMENTS[precision]
    if precision == "Fp32":
        return Instruction("fma", element, 1, 1, 1, "6.0", "sm_50")
    named = "compute capability {}.{}".format(*divmod(capability, 10))
    if capability not in KNOWN:
        raise unsupported(f"the CUDA engine has no matrix kernels for {named}")
    missing = unsupported(f"{named} has no {precision} instruction")
    if precision == "Int4" and capability not in _WITH_INT4:
        raise missing
    k = 256 // element.bits
    if capability == TURING:
        if precision not in ("Fp16", "Int8", "Int4"):
            raise missing
        m = 16 if precision == "Fp16" else 8
        return Instruction("mma", element, m, 8, k // 2, "6.5", "sm_75")
    if capability == HOPPER:
        return Instruction("wgmma", element, 64, 256, k, "8.0", "sm_90a")
    if not precision.startswith("Fp8"):
        return Instruction("mma", element, 16, 8, k, "7.0", "sm_80")
    if capability in WITH_FASTER_INSTRUCTIONS:
        raise unsupported(
            f"{named} has Fp8 only in tcgen05, for which the CUDA engine has no kernel"
        )
    if capability not in _WITH_FP8_MMA:
        raise missing
    return Instruction("mma", element, 16, 8, k, "8.4", "sm_89")
