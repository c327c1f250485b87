"""PyTorch's CPU build, made to show two CUDA cards and to refuse what CUDA refuses.

The arithmetic and the copies are real. It proves our calls and our logic, never a card.
"""

import time
from types import SimpleNamespace

import torch

MIB = 1 << 20
BUSES = (0x20, 0x10)  # The other way round from the driver.


class Event:
    def __init__(self, enable_timing=False):
        assert enable_timing

    def record(self):
        self.at = time.perf_counter()

    def elapsed_time(self, end):
        return 1000 * (end.at - self.at)


def properties(index):
    place = {"pci_domain_id": 0, "pci_bus_id": BUSES[index], "pci_device_id": 0}
    sizes = {"total_memory": 256 * MIB, "L2_cache_size": MIB // 16}
    return SimpleNamespace(name="Stand-in", is_integrated=0, **place, **sizes)


def as_tf32(matrix):
    return ((matrix.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def is_card(place):
    return isinstance(place, str) and place.startswith("cuda:")


class OnCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, call, types, arguments=(), keywords=None):
        keywords = {key: value for key, value in (keywords or {}).items() if key != "pin_memory"}
        if is_card(keywords.get("device")):
            keywords["device"] = "cpu"
            size = arguments[0]
            if call is torch.empty and isinstance(size, int) and 4 * size > 64 * MIB:
                raise torch.OutOfMemoryError("CUDA out of memory.")
        if call is torch.Tensor.to and is_card(arguments[1]):
            return arguments[0].clone()
        if call in (torch._scaled_mm, torch._int_mm):
            a, b = arguments[:2]
            assert a.stride(1) == b.stride(0) == 1 and not a.size(1) % 16 and a.size(0) > 16
            if a.dtype == b.dtype == torch.float8_e5m2:
                raise ValueError("Multiplication of two Float8_e5m2 matrices is not supported")
        is_fp32 = call is torch.mm and arguments[0].dtype is torch.float32
        if is_fp32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
            arguments = [as_tf32(matrix) for matrix in arguments]
        return call(*arguments, **keywords)


vars(torch.cuda).update(
    Event=Event,
    is_available=lambda: True,
    device_count=lambda: len(BUSES),
    get_device_properties=properties,
    set_device=lambda index: None,
    synchronize=lambda index=None: None,
    empty_cache=lambda: None,
    mem_get_info=lambda index: (256 * MIB, 256 * MIB),
    can_device_access_peer=lambda index, peer: index == 0,
)
torch.set_num_threads(1)
OnCpu().__enter__()
