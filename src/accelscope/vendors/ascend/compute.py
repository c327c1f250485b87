"""CANN's AscendCL. npu-smi shows the physical card inside a slice, so it is no witness."""

from accelscope.vendors.runtimes import ComputeRuntime, mapped

RUNTIME = ComputeRuntime(
    sonames=("libascendcl.so",),
    directories=(
        "$ASCEND_HOME_PATH/lib64",
        "/usr/local/Ascend/ascend-toolkit/latest/lib64",
        "/usr/local/Ascend/driver/lib64/common",
        "/usr/local/Ascend/driver/lib64/driver",
    ),
    open=("aclInit(NULL)", "aclrtSetDevice(ordinal)"),
    memory="aclrtGetMemInfo(1, &free, &total)",  # 1 is ACL_HBM_MEM.
    allocate="aclrtMalloc(&pointer, bytes, 0)",
    free="aclrtFree(pointer)",
    witnesses=mapped("libvruntime.so"),
    torch_device="npu",
    torch_plugin="torch_npu",
)
