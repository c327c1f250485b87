"""ROCm's HIP."""

from accelscope.vendors.runtimes import ComputeRuntime, mapped

RUNTIME = ComputeRuntime(
    # The name without a version comes only with the development package.
    sonames=("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"),
    directories=("$ROCM_PATH/lib", "/opt/rocm/lib"),
    open=("hipSetDevice(ordinal)",),
    memory="hipMemGetInfo(&free, &total)",
    allocate="hipMalloc(&pointer, bytes)",
    free="hipFree(pointer)",
    witnesses=mapped("libvrocm.so"),
    out_of_memory=(2,),
    torch_is_hip=True,
)
