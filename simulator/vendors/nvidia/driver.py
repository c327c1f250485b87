"""NVIDIA on a live machine: CUDA, sliced by HAMi-core."""

from __future__ import annotations

from simulator.live.clients import Client
from simulator.live.hami import HamiDriver


class NvidiaDriver(HamiDriver):
    installed = {"/usr/lib/{triplet}": ("libcuda.so.1", "libnvidia-ml.so.1")}
    runtime_is_injected = True

    def needs(self, index: int) -> list[str]:
        minor = self.cards[index]["minor"]
        own = [] if minor is None else [f"/dev/nvidia{minor}"]
        return ["/dev/nvidiactl", "/dev/nvidia-uvm", *own]

    def other_nodes(self) -> list[str]:
        return ["/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"]

    def order(self, client: Client) -> list[int]:
        cards = super().order(client)
        if client.getenv("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
            cards.sort(key=lambda index: self.cards[index]["address"])
        return cards


DRIVER = NvidiaDriver
