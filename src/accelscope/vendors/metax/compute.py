"""MACA's runtime. Its total is some 415 MiB below an sGPU's quota."""

from accelscope.vendors.runtimes import TOOL, TOTAL, ComputeRuntime, Witness

RUNTIME = ComputeRuntime(
    sonames=("libmcruntime.so",),
    directories=("/opt/maca/lib",),
    open=("mcInit(0)", "mcSetDevice(ordinal)"),
    memory="mcMemGetInfo(&free, &total)",
    allocate="mcMalloc(&pointer, bytes)",
    free="mcFree(pointer)",
    witnesses=(
        Witness(
            TOOL,
            "mx-smi's Sliced GPU table, with the cap",
            tools=("mx-smi", "/opt/mxdriver/bin/mx-smi"),
            pattern=r"(?s)Sliced GPU.*?\d+/(\d+) MiB",
            unit_bytes=1 << 20,
        ),
        Witness(TOTAL, "the cap as the total of mcMemGetInfo"),
    ),
)
