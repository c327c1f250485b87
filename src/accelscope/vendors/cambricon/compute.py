"""Neuware's CNRT. Nobody has reported what it, or cnmon, shows inside an sMLU."""

from accelscope.vendors.runtimes import TOTAL, ComputeRuntime, Witness

RUNTIME = ComputeRuntime(
    sonames=("libcnrt.so",),
    directories=("$NEUWARE_HOME/lib64", "/usr/local/neuware/lib64"),
    open=("cnrtSetDevice(ordinal)",),
    memory="cnrtMemGetInfo(&free, &total)",
    allocate="cnrtMalloc(&pointer, bytes)",
    free="cnrtFree(pointer)",
    witnesses=(Witness(TOTAL, "the cap as the total of cnrtMemGetInfo", confirmed=False),),
    torch_device="mlu",
    torch_plugin="torch_mlu",
)
