"""Iluvatar on a live machine: CoreX's CUDA. That HAMi-core works on it is an assumption."""

from __future__ import annotations

from simulator import compute
from simulator.live.hami import HamiDriver


class IluvatarDriver(HamiDriver):
    # Beside NVIDIA, whose library then has the usual name on the loader's path, the workload
    # still finds the second.
    runtimes = (*HamiDriver.runtimes, compute.runtime("libcuda-corex.so", compute.CUDA))
    installed = {"/usr/local/corex/lib64": ("libcuda.so.1",)}

    def needs(self, index: int) -> list[str]:
        minor = self.cards[index]["minor"]
        return ["/dev/itrctl", *([] if minor is None else [f"/dev/iluvatar{minor}"])]


DRIVER = IluvatarDriver
