"""Iluvatar on a live machine: CoreX's CUDA. That HAMi-core works on it is an assumption."""

from __future__ import annotations

from simulator.live.hami import HamiDriver


class IluvatarDriver(HamiDriver):
    installed = {"/usr/local/corex/lib64": ("libcuda.so.1",)}

    def needs(self, index: int) -> list[str]:
        minor = self.cards[index]["minor"]
        return ["/dev/itrctl", *([] if minor is None else [f"/dev/iluvatar{minor}"])]


DRIVER = IluvatarDriver
