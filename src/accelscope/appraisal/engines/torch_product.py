"""Builds PyTorch's matrix product at each precision, and names the kernels that it runs."""

from __future__ import annotations

import contextlib
import ctypes
import os
import tempfile
from importlib import import_module
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from accelscope.appraisal.engines.arrays import Array
from accelscope.appraisal.engines.product import SMALLEST, Matrices, Product
from accelscope.appraisal.engines.torch_memory import is_out_of_memory
from accelscope.appraisal.protocol import (
    ERROR_LIMITS,
    WorkSpec,
    first_line,
    unsupported,
)

if TYPE_CHECKING:
    from accelscope.appraisal.engines.torch_engine import TorchEngine

torch: Any = import_module("torch")


_E4, _E5 = "float8_e4m3fn", "float8_e5m2"
# The types of A, B and C, in the order to try them. CUDA refuses E5M2 on both sides, and AMD's
# MI300 has only the fnuz kinds.
_TYPES = {
    "Fp32": [("float32",) * 3],
    "Tf32": [("float32",) * 3],
    "Fp16": [("float16",) * 3],
    "Bf16": [("bfloat16",) * 3],
    "Fp8E4M3": [(_E4, _E4, "bfloat16"), (f"{_E4}uz", f"{_E4}uz", "bfloat16")],
    "Fp8E5M2": [
        (_E5, _E5, "bfloat16"),
        (_E5, _E4, "bfloat16"),
        (f"{_E5}fnuz", f"{_E4}uz", "bfloat16"),
    ],
    "Int8": [("int8", "int8", "int32")],
}
_EIGHT_BIT_CALLS = {"Int": "_int_mm", "Fp8": "_scaled_mm"}
# The settings that make each kind of device round Fp32 inputs to Tf32, newest first. Using both
# settings of one backend is an error. Ascend's HF32 is another format, so it is only turned off.
_TF32_SWITCHES = {
    "cpu": ["backends.mkldnn.matmul.fp32_precision"],
    "cuda": ["backends.cuda.matmul.fp32_precision", "backends.cuda.matmul.allow_tf32"],
    "xpu": ["backends.mkldnn.allow_tf32"],
    "mlu": ["backends.mlu.matmul.allow_tf32"],
    "musa": ["backends.mudnn.allow_tf32"],
    "npu": ["npu.matmul.allow_hf32"],
}


def product(engine: TorchEngine, spec: WorkSpec) -> Product:
    """Builds the matrix product for a precision, or raises if the device does not support it."""
    if spec.name == "Tf32" and (engine.device.kind == "npu" or not _allow_tf32(engine, True)):
        raise unsupported(f"this PyTorch has no Tf32 switch for {engine.device.kind}")
    if spec.name[:3] in _EIGHT_BIT_CALLS:
        _require_own_kernel(engine.device.kind, _EIGHT_BIT_CALLS[spec.name[:3]])
    made = _Product(engine, _first_that_runs(engine, spec.name), spec)
    if spec.name == "Tf32" and made.error <= ERROR_LIMITS["Fp32"]:
        raise unsupported("asked for Tf32, the device computed in full Fp32")
    return made


def _require_own_kernel(kind: str, call: str) -> None:
    """Raises unless PyTorch has a kernel of this operator for the device.

    A plug-in runs a missing operator on the host, so checking the result would not reveal that.
    """
    if kind in ("cpu", "cuda"):
        return
    key = "XPU" if kind == "xpu" else "PrivateUse1"
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{call}.out", key):
        raise unsupported(f"this PyTorch has no {call} kernel for {kind}")


def _allow_tf32(engine: TorchEngine, allowed: bool) -> bool:
    """Turns Tf32 on or off. Returns False if this PyTorch has no such setting.

    Only the product's error shows whether the setting had an effect.
    """
    for path in _TF32_SWITCHES[engine.device.kind]:
        parent, _, name = path.rpartition(".")
        with contextlib.suppress(AttributeError, AssertionError, RuntimeError):
            holder = attrgetter(parent)(torch)
            getattr(holder, name)  # Some of these objects let any attribute be set.
            setting = ("tf32" if allowed else "ieee") if name == "fp32_precision" else allowed
            setattr(holder, name, setting)
            return True
    return False


def _first_that_runs(engine: TorchEngine, precision: str) -> _Tensors:
    """Returns the first combination of types in `_TYPES` that PyTorch accepts."""
    refusals = []
    for types in _TYPES[precision]:
        try:
            tensors = _Tensors(engine, precision, types)
            tensors.multiply(*tensors.operands(SMALLEST))
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            refusals.append(first_line(error))
        else:
            return tensors
        engine.wait()  # This raises if the error was a device failure, and not a refusal.
    raise unsupported(refusals[0])


class _Tensors(Matrices):
    """PyTorch's matrices at one precision."""

    def __init__(self, engine: TorchEngine, precision: str, types: tuple[str, ...]) -> None:
        self._engine, self._precision = engine, precision
        self._a, self._b, self._c = (getattr(torch, name) for name in types)
        self._one = torch.ones((), dtype=torch.float32, device=engine.torch_device)
        self.input_bytes, self.output_bytes = self._a.itemsize, self._c.itemsize
        self._call = _EIGHT_BIT_CALLS.get(precision[:3], "mm")
        self.facts = {"call": f"torch.{self._call}", "types": list(types)}

    def operands(self, size: int) -> tuple[Any, Any, Any]:
        shape, torch_device = (size, size), self._engine.torch_device
        if self._a is torch.int8:
            # Without VNNI, oneDNN's 16-bit sums of full-range products overflow.
            top = 64 if self._engine.device.is_cpu else 128
            a, b = (
                torch.randint(-top, top, shape, dtype=self._a, device=torch_device) for _ in "ab"
            )
        else:
            a, b = (torch.randn(shape, device=torch_device).to(kind) for kind in (self._a, self._b))
        return a, b, torch.empty(shape, dtype=self._c, device=torch_device)

    def multiply(self, a: Any, b: Any, c: Any) -> None:
        """Computes C = A·Bᵀ. cuBLASLt's 8-bit kernels need A row-major and B column-major."""
        if self._call == "_int_mm":
            torch._int_mm(a, b.t(), out=c)
        elif self._call == "_scaled_mm":
            torch._scaled_mm(a, b.t(), self._one, self._one, out_dtype=self._c, out=c)
        else:
            torch.mm(a, b.t(), out=c)

    def poison_output(self, c: Any) -> None:
        if self._a is torch.float32:  # The switch is global, and both products share it.
            _allow_tf32(self._engine, self._precision == "Tf32")
        c.fill_(float("nan") if c.is_floating_point() else -(1 << 31))

    def on_host(self, rows: Any) -> Array:
        copy: Array = rows.cpu().to(torch.float64).numpy()
        return copy

    def copy(self, c: Any) -> Any:
        return c.clone()

    def same(self, c: Any, other: Any) -> bool:
        return bool(torch.equal(c, other))


class _Product(Product):
    """A matrix product that can also name the kernels that it runs."""

    def __init__(self, engine: TorchEngine, tensors: _Tensors, spec: WorkSpec) -> None:
        super().__init__(engine, tensors, spec, engine.device.cache_bytes)
        self._is_cpu = engine.device.is_cpu

    def kernel_names(self) -> list[str]:
        self.poison_output(1)
        self._engine.wait()
        return self._from_onednn() if self._is_cpu else self._from_profiler()

    def _from_profiler(self) -> list[str]:
        with torch.profiler.profile() as profile:
            self.submit()
            self._engine.wait()
        on_host = torch.autograd.DeviceType.CPU
        return sorted({e.name for e in profile.events() or () if e.device_type != on_host})

    def _from_onednn(self) -> list[str]:
        """Reads the kernel names from oneDNN's verbose log.

        The log's heading lists what the CPU supports. Only an `exec` line names what ran.
        """
        with tempfile.TemporaryFile() as log:
            output = os.dup(1)
            os.dup2(log.fileno(), 1)
            try:
                mkldnn = torch.backends.mkldnn
                with mkldnn.verbose(mkldnn.VERBOSE_ON):
                    self.submit()
            finally:
                ctypes.CDLL(None).fflush(None)
                os.dup2(output, 1)
                os.close(output)
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
        fields = (line.partition(",exec,cpu,")[2].split(",") for line in lines)
        return sorted({each[1] for each in fields if len(each) > 1 and each[0] != "reorder"})
