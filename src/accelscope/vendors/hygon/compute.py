"""The DTK's HIP. hy-smi shows the physical card inside a slice, so it is no witness."""

from accelscope.vendors.runtimes import ENTRY, TOTAL, ComputeRuntime, Witness

RUNTIME = ComputeRuntime(
    sonames=("libgalaxyhip.so",),
    directories=(
        "/opt/hygondriver/hip/lib",
        "/opt/hygondriver/lib",
        "/opt/dtk/hip/lib",
        "/opt/dtk/lib",
        "/opt/hyhal/lib",
    ),
    open=("hipSetDevice(ordinal)",),
    memory="hipMemGetInfo(&free, &total)",
    allocate="hipMalloc(&pointer, bytes)",
    free="hipFree(pointer)",
    witnesses=(
        Witness(
            ENTRY,
            "a new vgpu entry of the driver's, with the cap",
            files="/sys/devices/virtual/kfd/kfd/vgpu/0x*@*/entry",
            own_name="0x{gpu_id:x}@{vdev[0]}",
            pattern=r"Vram limit:\s*(\d+)",
        ),
        Witness(TOTAL, "the cap as the total of hipMemGetInfo"),
    ),
    out_of_memory=(2,),
    torch_is_hip=True,
)
