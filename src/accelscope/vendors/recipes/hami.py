"""HAMi-core, which caps CUDA's driver calls from inside each process."""

from __future__ import annotations

from accelscope.model.plan import TMPFS, Facts, Mount, Plan, Request
from accelscope.model.units import MIB
from accelscope.vendors.recipes import preload
from accelscope.vendors.recipes.amounts import mebibytes

LIBRARY = "libvgpu.so"
ALLOCATOR = "cuMemAlloc_v2"
_FOLDER = "/usr/local/vgpu"  # It opens itself again by this path.
# Its accounts go by pid, so they must not outlive a container. Older builds also lock a file.
_ACCOUNTS = (Mount(TMPFS, "/tmp/vgpu", True), Mount(TMPFS, "/tmp/vgpulock", True))


def capped(request: Request, facts: Facts) -> Plan:
    memory, cores, paths = mebibytes(request), request.cores_percent, facts["preload"]
    env = {
        # A bare number, or one that ends in `Mi`, would be read as bytes.
        "CUDA_DEVICE_MEMORY_LIMIT_0": f"{memory}m",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/tmp/vgpu/cudevshr.cache",
        "LIBCUDA_LOG_LEVEL": "1",  # Errors, and so each refused allocation.
    }
    if cores is not None:
        env |= {"CUDA_DEVICE_SM_LIMIT": str(cores), "GPU_CORE_UTILIZATION_POLICY": "force"}
    plan = Plan(
        env,
        (),
        _ACCOUNTS,
        memory_limit_bytes=memory * MIB,
        cores_limit_percent=cores,
        enforcement=preload.enforcement(paths, cores is not None),
    )
    if paths:
        return preload.preloaded(plan, paths, _FOLDER)
    why = preload.lacking(request.card.manufacturer, f"HAMi-core's {LIBRARY}")
    return plan._replace(unenforced=why)
