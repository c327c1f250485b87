"""What each maker's reader is built to measure of a process. None of it says that a card did."""

from __future__ import annotations

from typing import NamedTuple


class Support(NamedTuple):
    title: str
    read_through: str
    process_memory: str  # The unit that the driver counts in.
    process_cores: str | None  # None if the driver has no such figure.


SUPPORT = {
    "nvidia": Support("NVIDIA", "NVML", "Bytes", "Yes, except in MIG mode"),
    "amd": Support("AMD", "sysfs, KFD and fdinfo", "Bytes", "Occupancy of CUs; not on RDNA"),
    "thead": Support("T-Head", "HGML", "Bytes", "Yes, except in MIG mode"),
    "hygon": Support("Hygon", "ROCm SMI, HSA and KFD", "Bytes", "Occupancy of CUs"),
    "metax": Support("MetaX", "MXSML", "Bytes", None),
    "iluvatar": Support("Iluvatar", "ixml", "Bytes", "Once the driver has given a sample"),
    "mthreads": Support("MThreads", "MTML, `mthreads-gmi` and procfs", "MiB", "When it is not 0"),
    "cambricon": Support("Cambricon", "CNDev", "KiB", "For the pids that the driver lists"),
    "ascend": Support("Ascend", "DCMI", "Bytes", None),
    "intel": Support("Intel", "fdinfo", "Bytes", "By engine"),
}
