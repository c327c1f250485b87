"""The Vulkan engine on lavapipe, beside the OpenCL engine on PoCL and native loops, by CPU time."""

from __future__ import annotations

import math
import os
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from accelscope.appraisal.engine_client import EngineConnection
from accelscope.appraisal.protocol import WorkSpec
from accelscope.appraisal.run import starter
from accelscope.model.units import MIB
from benchmarks.appraisal import compiled, native
from benchmarks.measure import report
from tools.shaders import lavapipe

RUNS, SECONDS = 5, 0.5
STREAMS = [(loop, mib) for mib in (192, 1920) for loop in ("read", "write")]
WIDE = "Vulkan with 512-bit vectors"


def run() -> Iterator[bool]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        program, vulkan = compiled(folder), lavapipe(Path(folder))
        # This build keeps its buffers in a file there. On a disk, writeback slows large writes.
        vulkan["XDG_RUNTIME_DIR"] = "/dev/shm"
        settings = {"OpenCL": ("opencl", {}), "Vulkan": ("vulkan", vulkan)}
        # lavapipe uses 256 bits unless it is told otherwise. PoCL and the C loops use all 512.
        if "avx512f" in Path("/proc/cpuinfo").read_text():
            settings[WIDE] = "vulkan", vulkan | {"LP_NATIVE_VECTOR_WIDTH": "512"}
        links = {}
        for name, (engine, variables) in settings.items():
            with mock.patch.dict(os.environ, variables):
                link = links[name] = starter(5)(engine)
            stack.callback(link.close)
            link.ask("open", next(device for device in link.ask("devices") if device.is_cpu))
        yield from _compare(links, program, "fma", 64)
        links.pop(WIDE, None)
        for loop, mib in STREAMS:
            yield from _compare(links, program, loop, mib)


def _compare(
    links: dict[str, EngineConnection], program: str, loop: str, mib: int
) -> Iterator[bool]:
    spec = WorkSpec("Fp32" if loop == "fma" else loop, mib * MIB)
    amounts = {name: link.ask("prepare", spec).amount for name, link in links.items()}
    rates: dict[str, list[float]] = {name: [] for name in ("native", *links)}
    for _ in range(RUNS):  # They take turns, so that a busy moment strikes them all.
        rates["native"].append(native(program, loop, spec.size_bytes, SECONDS).per_cpu_second)
        for name, link in links.items():
            calls = math.ceil(SECONDS / link.ask("batch", spec, 1).host_seconds)
            rates[name].append(amounts[name] * calls / link.ask("batch", spec, calls).cpu_seconds)
    for link in links.values():
        link.ask("drop", spec)
    what, unit = ("Fp32", "GFLOP") if loop == "fma" else (f"{loop} of {mib} MiB", "GB")
    median = {name: statistics.median(each) / 1e9 for name, each in rates.items()}
    for name in (name for name in links if name != "OpenCL"):
        over_native, over_opencl = (
            statistics.median(a / b for a, b in zip(rates[name], rates[peer], strict=True))
            for peer in ("native", "OpenCL")
        )
        detail = (
            f"{over_opencl:.2f} of OpenCL's; {median[name]:.1f} {unit} for each CPU second, "
            f"the loop {median['native']:.1f}, OpenCL {median['OpenCL']:.1f}"
        )
        yield report(f"{name}, {what}, over the native loop", over_native, None, detail)
