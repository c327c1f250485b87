"""A device's own memory figures."""

from __future__ import annotations

from accelscope.drm.devices import DrmDevice
from accelscope.drm.fdinfo import quantity
from accelscope.drm.intel_query import device_regions
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import Answers, Figures

DEDICATED, UNIFIED = "dedicated", "unified"
_NONE_OF_ITS_OWN = Absent(Reason.UNSUPPORTED, "the device has no memory of its own")
_NEEDS_PERFMON = Absent(
    Reason.PERMISSION, "the driver counts used memory only for root, or with CAP_PERFMON"
)


def memory_figures(kind: str | Absent, total: int | Absent, used: int | Absent) -> Figures:
    free: int | Absent
    if isinstance(total, Absent):
        free = total
    elif isinstance(used, Absent):
        free = used
    elif not 0 <= used <= total:
        used = free = Absent(Reason.INVALID_DATA, f"the driver counts {used} of {total} bytes used")
    else:
        free = total - used
    return {
        "memory_kind": kind,
        "memory_total_bytes": total,
        "memory_used_bytes": used,
        "memory_free_bytes": free,
    }


def unified_memory(used: int | Absent = _NONE_OF_ITS_OWN) -> Figures:
    return memory_figures(UNIFIED, _NONE_OF_ITS_OWN, used)


def is_amd_apu(host: Host, device: DrmDevice, is_asleep: bool) -> bool:
    """An APU's fdinfo looks like a discrete card's. Only an APU has a northbridge voltage."""
    if device.driver != "amdgpu":
        return False
    for chip in host.names(f"{device.folder}/hwmon"):
        path = f"{device.folder}/hwmon/{chip}/in1_label"
        if host.exists(path) and (is_asleep or host.text(path) == "vddnb"):
            return True
    return _amd_pools(host, device, is_apu=True) == ["gtt"]  # MI300A.


def amd_memory(host: Host, device: DrmDevice, is_apu: bool) -> Figures:
    """These files are safe while the card sleeps."""

    def added(what: str) -> int | Absent:
        total = 0
        for pool in pools:
            size = host.integer(f"{device.folder}/mem_info_{pool}_{what}")
            if isinstance(size, Absent):
                return size
            total += size
        return total

    pools = _amd_pools(host, device, is_apu)
    return memory_figures(UNIFIED if is_apu else DEDICATED, added("total"), added("used"))


def _amd_pools(host: Host, device: DrmDevice, is_apu: bool) -> list[str]:
    if not is_apu:
        return ["vram"]
    has_vram, has_gtt = (
        host.exists(f"{device.folder}/mem_info_{p}_total") for p in ("vram", "gtt")
    )
    return ["gtt"] if has_gtt and not has_vram else ["vram", "gtt"]


def intel_memory(
    host: Host, device: DrmDevice, answers: Answers, sleeping: Absent | None
) -> Figures:
    regions = sleeping or device_regions(host, device, answers)
    if isinstance(regions, Absent):
        capacity = _cgroup_capacity(host, device)
        if capacity is None:
            return memory_figures(regions, regions, regions)
        return memory_figures(DEDICATED, capacity, regions)
    if not regions:
        return unified_memory()
    used = sum(region.used_bytes for region in regions)
    total = sum(region.total_bytes for region in regions)
    # The driver itself always holds some, so 0 is what it tells those who may not know.
    return memory_figures(DEDICATED, total, _NEEDS_PERFMON if used == 0 else used)


def _cgroup_capacity(host: Host, device: DrmDevice) -> int | None:
    """Lines like `drm/0000:03:00.0/vram0 8514437120` (admin-guide/cgroup-v2.rst)."""
    text = host.text("/sys/fs/cgroup/dmem.capacity")
    lines = () if isinstance(text, Absent) else text.splitlines()
    prefix = f"drm/{device.pci_address}/vram"
    sizes = [quantity(line.partition(" ")[2]) for line in lines if line.startswith(prefix)]
    known = [size for size in sizes if size is not None]
    return sum(known) if known and known == sizes else None
