"""Whether matrix units did a product. True needs evidence."""

from __future__ import annotations

import re
from collections.abc import Sequence

# `xmma` says nothing: NVIDIA's plain Fp32 kernels carry it too.
_MATRIX = re.compile(r"tensorop|wmma|gmma|nvjet|_MI16|_MI32|_amx")
_VECTOR = re.compile(r"simt|ffma")
# Vector units gain less than this from a narrower type.
_TIMES_FP32 = {"Tf32": 5, "Fp16": 5, "Bf16": 5, "Fp8E4M3": 10, "Fp8E5M2": 10, "Int8": 10}


def verdict(precision: str, kernels: Sequence[str], times_fp32: float | None) -> tuple[bool, str]:
    """`times_fp32` is None on a processor, whose Int8 outruns Fp32 on vector units alone."""
    for words, answer in ((_MATRIX, True), (_VECTOR, False)):
        for kernel in kernels:
            if found := words.search(kernel):
                return answer, f"the kernel's name has {found[0].strip('_')}"
    if times_fp32 is not None and times_fp32 > _TIMES_FP32.get(precision, float("inf")):
        return True, f"it ran at {times_fp32:.1f} times the card's Fp32 rate"
    return False, "unknown"
