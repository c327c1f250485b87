"""Queries the memory regions of an Intel GPU with an ioctl, since sysfs does not show them.

The structs are those of include/uapi/drm/i915_drm.h and xe_drm.h.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import stat
import struct
from collections.abc import Callable
from typing import NamedTuple

from accelscope.drm.devices import DrmDevice
from accelscope.host.files import Host, why_failed
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, CallLog

_MAX_ANSWER_BYTES = 1 << 16
_ON_THE_CARD = 1  # I915_MEMORY_CLASS_DEVICE, DRM_XE_MEM_REGION_CLASS_VRAM.

_I915_QUERY = struct.Struct("=IIQ")  # num_items, flags, items_ptr
_I915_ITEM = struct.Struct("=QiIQ")  # query_id, length, flags, data_ptr
_I915_MEMORY_REGIONS = 4
_XE_QUERY = struct.Struct("=QIIQ16x")  # extensions, query, size, data
_XE_MEM_REGIONS = 1
# The class and two sizes: probed and unallocated for i915, total and used for xe.
_REGION = struct.Struct("=H6xQQ64x")
_COUNT = struct.Struct("=I")


class Region(NamedTuple):
    """One region of the card's dedicated memory."""

    total_bytes: int
    used_bytes: int  # 0 if the caller lacks permission to see it.


def device_regions(host: Host, device: DrmDevice, answers: CallLog) -> list[Region] | Absent:
    """Lists the regions of dedicated memory, of which an integrated GPU has none.

    This wakes the card.
    """
    # Never open the card node: the first process to open it becomes the display's master.
    node = device.node("renderD")
    if node is None:
        return Absent(Reason.UNSUPPORTED, "the card has no render node to ask for its memory")
    path = f"/dev/dri/{node}"
    source = f"the memory query on {path}"
    if _is_another_device(host, path, node):
        return Absent(Reason.UNSUPPORTED, f"{path} here is not this card's node")
    answers[source] = PENDING
    regions: list[Region] | Absent
    try:
        descriptor = os.open(host.path(path), os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            regions = (
                _xe_regions(descriptor) if device.driver == "xe" else _i915_regions(descriptor)
            )
        finally:
            os.close(descriptor)
    except OSError as error:
        regions = why_failed(source, error, "join the node's group, usually render")
    except ValueError as error:
        regions = Absent(Reason.INVALID_DATA, f"{source} {error}")
    answers[source] = regions.detail if isinstance(regions, Absent) else "ok"
    return regions


def _is_another_device(host: Host, path: str, node: str) -> bool:
    """Tells whether `path` is another card's node, as it may be in a container."""
    try:
        status = os.stat(host.path(path))
    except OSError:
        return False
    if not stat.S_ISCHR(status.st_mode):
        return False
    expected = host.text(f"/sys/class/drm/{node}/dev")
    found = f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
    return isinstance(expected, str) and expected != found


def _i915_regions(descriptor: int) -> list[Region]:
    def ask(size: int, address: int) -> int:
        item = ctypes.create_string_buffer(_I915_ITEM.pack(_I915_MEMORY_REGIONS, size, 0, address))
        _ioctl(descriptor, 0x79, _I915_QUERY.pack(1, 0, ctypes.addressof(item)))
        length: int = _I915_ITEM.unpack_from(item)[1]
        if length < 0:  # The call succeeds, and the item carries the error.
            raise OSError(-length, os.strerror(-length))
        return length

    return [Region(probed, probed - free) for probed, free in _sizes(ask, header_bytes=16)]


def _xe_regions(descriptor: int) -> list[Region]:
    def ask(size: int, address: int) -> int:
        answer = _ioctl(descriptor, 0x40, _XE_QUERY.pack(0, _XE_MEM_REGIONS, size, address))
        return int(_XE_QUERY.unpack(answer)[2])

    return [Region(total, used) for total, used in _sizes(ask, header_bytes=8)]


def _sizes(ask: Callable[[int, int], int], header_bytes: int) -> list[tuple[int, int]]:
    """Runs a query, and returns the two sizes of each region of dedicated memory.

    The query runs twice: given a size of 0, both drivers return the buffer size that they need.
    """
    size = ask(0, 0)
    if not header_bytes <= size <= _MAX_ANSWER_BYTES:
        raise ValueError(f"asked for {size} bytes")
    answer = ctypes.create_string_buffer(size)
    ask(size, ctypes.addressof(answer))
    (count,) = _COUNT.unpack_from(answer)
    end = header_bytes + count * _REGION.size
    if count == 0 or end > size:
        raise ValueError(f"counted {count} regions in {size} bytes")
    regions = _REGION.iter_unpack(answer.raw[header_bytes:end])
    return [(first, second) for kind, first, second in regions if kind == _ON_THE_CARD]


def _ioctl(descriptor: int, number: int, argument: bytes) -> bytearray:
    request = 3 << 30 | len(argument) << 16 | ord("d") << 8 | number  # DRM_IOWR
    buffer = bytearray(argument)
    for retries_left in (2, 1, 0):
        try:
            fcntl.ioctl(descriptor, request, buffer)
            break
        except OSError as error:
            if not retries_left or error.errno not in (errno.EINTR, errno.EAGAIN):
                raise
    return buffer
