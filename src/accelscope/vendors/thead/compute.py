"""The PPU SDK's runtime. ppu-smi shows the cap even where nothing enforces it."""

from accelscope.vendors.catalog import THEAD
from accelscope.vendors.runtimes import ComputeRuntime, mapped

RUNTIME = ComputeRuntime(
    sonames=("libhggcrt.13.0.so", "libhggcrt.so"),
    directories=THEAD.directories,
    open=("hggcSetDevice(ordinal)",),
    memory="hggcMemGetInfo(&free, &total)",
    allocate="hggcMalloc(&pointer, bytes)",
    free="hggcFree(pointer)",
    witnesses=mapped("hggc_quota.so and hgml_dlsym_hook.so"),
    out_of_memory=(2,),
)
