"""CoreX's copy of CUDA's driver API. Nothing says that it runs PTX."""

from accelscope.vendors.catalog import ILUVATAR
from accelscope.vendors.nvidia.compute import RUNTIME as CUDA

# NVIDIA's library has the same name, so on a node with both the loader's choice may be wrong.
RUNTIME = CUDA._replace(
    directories=ILUVATAR.directories, comes_with_plan=False, runs_ptx=False, directories_first=True
)
