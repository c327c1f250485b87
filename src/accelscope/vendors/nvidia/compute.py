"""CUDA's driver API. The names without `_v2` are the old ABI."""

from accelscope.vendors.catalog import NVIDIA_FOLDERS
from accelscope.vendors.runtimes import ComputeRuntime, mapped

RUNTIME = ComputeRuntime(
    sonames=("libcuda.so.1",),
    directories=NVIDIA_FOLDERS,
    open=(
        "cuInit(0)",
        "cuDeviceGet(&device, ordinal)",
        "cuDevicePrimaryCtxRetain(&context, device)",
        "cuCtxSetCurrent(context)",
    ),
    memory="cuMemGetInfo_v2(&free, &total)",
    allocate="cuMemAlloc_v2(&pointer, bytes)",
    free="cuMemFree_v2(pointer)",
    witnesses=mapped("libvgpu.so"),
    out_of_memory=(2,),
    comes_with_plan=True,
    runs_ptx=True,
)
