"""Intel's memory regions, which only an ioctl tells (include/uapi/drm/{i915,xe}_drm.h).

The `clients` folder of Intel's out-of-tree i915. Anyone may read it, unlike fdinfo.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import stat
import struct
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from accelscope.drm.clients import Client, ClientList
from accelscope.drm.devices import DrmDevice
from accelscope.drm.fdinfo import Counters, quantity
from accelscope.drm.rates import Clock, Sample
from accelscope.drm.scan import own_pid
from accelscope.host.files import Host, why_failed
from accelscope.host.procfs import shows_initial_namespace, status_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID, PENDING, Answers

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
    total_bytes: int
    used_bytes: int  # 0 for a caller who may not know.


def device_regions(host: Host, device: DrmDevice, answers: Answers) -> list[Region] | Absent:
    """Empty for an integrated GPU. This wakes the card."""
    # Never the card node: whoever opens that first becomes the display's master.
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
    """A container may have been given another card's node under this name."""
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
    """Both drivers answer a size of 0 with the size that they need."""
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


_ENGINES = {"0": "render", "1": "copy", "2": "video", "3": "video-enhance", "4": "compute"}
# What sysfs answers for a file that was removed before, or after, it was opened.
_VANISHED = (Reason.UNSUPPORTED, Reason.DEVICE_LOST)


def legacy_census(
    host: Host, device: DrmDevice, answers: Answers, clock: Clock
) -> ClientList | None:
    """None where the folder cannot be listed, and fdinfo must serve."""
    if device.driver != "i915" or (node := device.node("card")) is None:
        return None
    card = f"/sys/class/drm/{node}"
    folder = f"{card}/clients"
    names = host.listing(folder)
    if isinstance(names, Absent):
        return None
    answers[folder] = PENDING
    capacity = _capacity(host, card)
    is_our_namespace, ourselves = shows_initial_namespace(host), own_pid(host)
    clients = []
    incomplete = None
    for name in filter(str.isdecimal, names):
        client = f"{folder}/{name}"
        thread = _thread(host, client)
        if not isinstance(thread, int):
            incomplete = incomplete or thread
            continue
        pid = quantity(status_of(host, thread).get("Tgid", "")) if is_our_namespace else None
        times = {engine: _number(host, f"{client}/busy/{n}") for n, engine in _ENGINES.items()}
        busy = {engine: time for engine, time in times.items() if time is not None}
        sample = Sample(clock(), Counters(busy, {}, {}, {}, capacity, frozenset(busy)))
        memory = _memory_bytes(host, client)
        if (pid is None or pid != ourselves) and host.exists(client):
            # Ids are used again, so the thread is part of the key.
            key = f"{name} of {thread}"
            clients.append(Client(key, pid or thread, sample, memory, pid is not None))
    answers[folder] = "ok"
    return ClientList(clients, {}, incomplete)


def _thread(host: Host, client: str) -> int | Absent | None:
    """The id, in the host's namespace, of the thread that opened it. None if it is closed."""
    text = host.text(f"{client}/pid")
    if isinstance(text, Absent):
        return None if text.reason in _VANISHED else text
    if text.startswith("<"):
        return None
    thread = quantity(text)
    if thread is None or not 0 < thread <= MAX_PID:
        return Absent(Reason.INVALID_DATA, f"{client}/pid holds {text[:40]!r}, which is no pid")
    return thread


def _capacity(host: Host, card: str) -> dict[str, int]:
    classes = [host.text(f"{card}/engine/{name}/class") for name in host.names(f"{card}/engine")]
    return Counter(_ENGINES[c] for c in classes if isinstance(c, str) and c in _ENGINES)


def _memory_bytes(host: Host, client: str) -> int | None:
    for prefix in ("prelim_resident_", ""):
        stem = f"{client}/total_device_memory_buffer_objects/{prefix}"
        created, imported = (_number(host, f"{stem}{n}_bytes") for n in ("created", "imported"))
        if created is not None and imported is not None:
            return created + imported
    return None


def _number(host: Host, path: str) -> int | None:
    text = host.text(path)
    return None if isinstance(text, Absent) else quantity(text)
