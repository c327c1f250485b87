"""MUSA's driver API. The slice's variables are there even where sGPU is not."""

from accelscope.vendors.runtimes import TOOL, TOTAL, ComputeRuntime, Witness

RUNTIME = ComputeRuntime(
    sonames=("libmusa.so.1",),
    directories=(),
    open=(
        "muInit(0)",
        "muDeviceGet(&device, ordinal)",
        "muDevicePrimaryCtxRetain(&context, device)",
        "muCtxSetCurrent(context)",
    ),
    memory="muMemGetInfo_v2(&free, &total)",
    allocate="muMemAlloc_v2(&pointer, bytes)",
    free="muMemFree_v2(pointer)",
    witnesses=(
        Witness(
            TOOL,
            "the cap as the card's size in mthreads-gmi",
            tools=("mthreads-gmi",),
            pattern=r"\d+MiB\((\d+)MiB\)",
            unit_bytes=1 << 20,
        ),
        Witness(TOTAL, "the cap as the total of muMemGetInfo_v2", confirmed=False),
    ),
    comes_with_plan=True,
    torch_device="musa",
    torch_plugin="torch_musa",
)
