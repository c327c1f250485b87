"""HAMi-core, which caps CUDA's driver calls from inside each process."""

from __future__ import annotations

from accelscope.model.plan import COMMON, Facts, File, Mount, Plan, Request
from accelscope.vendors.recipes import preload
from accelscope.vendors.recipes.amounts import MIB, mebibytes

LIBRARY = "libvgpu.so"
_FOLDER = "/usr/local/vgpu"  # It opens itself again by this path.
# The first process freezes its limits in the cache, so each slice has its own.
_CACHE = File("vgpu", None, 0o777)
_LOCKS = File(f"{COMMON}/vgpulock", None, 0o777)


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
        (Mount(_CACHE.path, "/tmp/vgpu", True), Mount(_LOCKS.path, "/tmp/vgpulock", True)),
        files=(_CACHE, _LOCKS),
        memory_limit_bytes=memory * MIB,
        cores_limit_percent=cores,
        enforcement=preload.enforcement(paths, cores is not None),
    )
    if paths:
        return preload.preloaded(plan, paths, _FOLDER)
    why = preload.lacking(request.card.manufacturer, f"HAMi-core's {LIBRARY}")
    return plan._replace(unenforced=why)
