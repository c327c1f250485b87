"""The probe's other ways to allocate on CUDA and HIP, each of which a cap must count.

`client.script` appends this file to script.py without the import below, so it too needs only the
standard library of Python 3.6. It adds two commands:

    families | family NAME ROUTE BYTES
"""

import contextlib
import ctypes
from typing import Any, Sequence  # noqa: UP035

from accelscope.probe.script import Answer, Commands, Refused, RuntimeDevice

Size = ctypes.c_size_t
Word = ctypes.c_uint64
ROW_BYTES = 1 << 16  # 4,096 elements of four floats, which every card's arrays allow.
WIDTH, DEPTH, FLOAT, CHANNELS = 4096, 4, 0x20, 4
PINNED = ON_DEVICE = ATTACH_GLOBAL = 1
# The version that a lookup asks for. CUDA 11.4 is the first to have every call below.
CUDA_VERSION, HIP_VERSION = 11040, 600
# A route is how a program finds a call. cudart and Triton ask the driver for it by its base name.
DIRECT, LOOKUP, PER_THREAD = "direct", "lookup", "-per-thread"
# The families whose calls have a twin for programs that are built with per-thread streams.
STREAMED = ("async", "pool", "graph")
CUDA_FAMILIES = ["plain", "pitch", "managed", "async", "pool", "virtual", "graph"]
CUDA_FAMILIES += ["array", "array-3d", "mipmapped"]
HIP_FAMILIES = [*CUDA_FAMILIES, "flags", "runtime-pitch", "runtime-3d", "runtime-array"]
HIP_FAMILIES += ["runtime-array-3d", "runtime-mipmapped"]
# HIP's name for a call is CUDA's with another prefix and no version, except for these.
HIP_NAMES = {
    "cuMemAlloc_v2": "hipMalloc",
    "cuMemFree_v2": "hipFree",
    "cuMemAllocManaged": "hipMallocManaged",
    "cuMemAllocAsync": "hipMallocAsync",
    "cuMemAllocFromPoolAsync": "hipMallocFromPoolAsync",
    "cuMemFreeAsync": "hipFreeAsync",
    "cuCtxSynchronize": "hipDeviceSynchronize",
}


def struct(size: int, *fields: Any) -> Any:
    """Returns `size` zeroed bytes that start with `fields`, none of which needs padding."""
    return ctypes.create_string_buffer(b"".join(map(bytes, fields)), size)


def ints(*numbers: int) -> Any:
    return (ctypes.c_int * len(numbers))(*numbers)


class Extent(ctypes.Structure):
    """hipExtent, which is passed by value."""

    _fields_ = (("width", Size), ("height", Size), ("depth", Size))


class RuntimeAllocation:
    """One allocation by one route. Each `by_` method is a family, and `undo` frees what it took."""

    def __init__(self, card: RuntimeDevice, route: str, size: int, undo: contextlib.ExitStack):
        self.card, self.route, self.undo = card, route, undo
        self.size, self.rows = Size(size), max(DEPTH, size // ROW_BYTES)
        self.is_hip = card.runtime["allocate"].startswith("hip")
        self.symbol = ""  # The call that takes the memory.

    def find(self, name: str) -> Any:
        if self.is_hip and name.startswith("cu"):
            name = HIP_NAMES.get(name, "hip" + name[2:].replace("_v2", ""))
        scope, per_thread = ctypes.CDLL(None), self.route.endswith(PER_THREAD)
        if self.route.startswith(DIRECT):
            twin = getattr(scope, name + "_ptsz", None) if per_thread else None
            return twin or exported(scope, name)
        if self.is_hip:
            lookup, version, flags = exported(scope, "hipGetProcAddress"), HIP_VERSION, 0
        else:  # As cudart does: dlsym on the driver's own handle, and then a base name.
            driver, version, flags = ctypes.CDLL(self.card.library), CUDA_VERSION, 1 + per_thread
            lookup = getattr(driver, "cuGetProcAddress_v2", None)
            lookup, name = lookup or exported(driver, "cuGetProcAddress"), name.replace("_v2", "")
        found, status = ctypes.c_void_p(), ctypes.c_int()
        lookup(name.encode(), ctypes.byref(found), version, Word(flags), ctypes.byref(status))
        if not found.value:
            raise Refused("missing", f"{lookup.__name__} does not find {name}")
        function: Any = ctypes.CFUNCTYPE(ctypes.c_int)(found.value)
        function.argtypes, function.__name__ = None, name
        return function

    def call(self, name: str, *arguments: Any) -> None:
        function = self.find(name)
        code = function(*arguments)
        if code != 0:
            raise Refused("returned", f"{function.__name__} returned {code}", code)

    def make(self, name: str, arguments: Sequence[Any], free: str = "", *after: Any) -> Word:
        """Makes a call whose first argument receives a handle, and has `free` release it later."""
        release = self.find(free) if free else None
        handle = Word()
        self.call(name, ctypes.byref(handle), *arguments)
        if release:
            self.undo.callback(release, handle, *after)
        return handle

    def take(self, name: str, arguments: Sequence[Any], free: str, *after: Any) -> None:
        self.symbol = self.find(name).__name__
        self.make(name, arguments, free, *after)

    def location(self) -> Any:
        """The start of a pool's properties, and of a physical allocation's."""
        return ints(PINNED, 0, ON_DEVICE, self.card.ordinal)

    def shape(self, depth: int = 0) -> Any:
        sizes = (Size(WIDTH), Size(self.rows // (depth or 1)), Size(depth))
        return struct(40, *sizes, ints(FLOAT, CHANNELS))

    def by_plain(self) -> None:
        self.take("cuMemAlloc_v2", [self.size], "cuMemFree_v2")

    def by_pitch(self) -> None:
        shape = [ctypes.byref(Size()), Size(ROW_BYTES), Size(self.rows), 4]
        self.take("cuMemAllocPitch_v2", shape, "cuMemFree_v2")

    def by_managed(self) -> None:
        self.take("cuMemAllocManaged", [self.size, ATTACH_GLOBAL], "cuMemFree_v2")

    def by_async(self) -> None:
        pool = self.make("cuDeviceGetDefaultMemPool", [self.card.ordinal])
        self.undo.callback(self.find("cuMemPoolTrimTo"), pool, Size(0))
        self.undo.callback(self.find("cuCtxSynchronize"))
        self.take("cuMemAllocAsync", [self.size, None], "cuMemFreeAsync", None)

    def by_pool(self) -> None:
        pool = self.make("cuMemPoolCreate", [struct(88, self.location())], "cuMemPoolDestroy")
        self.undo.callback(self.find("cuCtxSynchronize"))
        self.take("cuMemAllocFromPoolAsync", [self.size, pool, None], "cuMemFreeAsync", None)

    def by_virtual(self) -> None:
        self.take("cuMemCreate", [self.size, struct(32, self.location()), Word(0)], "cuMemRelease")

    def by_graph(self) -> None:
        """The node only names the memory, and the launch takes it."""
        self.symbol = self.find("cuGraphAddMemAllocNode").__name__
        self.undo.callback(self.find("cuDeviceGraphMemTrim"), self.card.ordinal)
        graph = self.make("cuGraphCreate", [0], "cuGraphDestroy")
        node = struct(120, struct(104, self.location()), self.size)
        first = self.make("cuGraphAddMemAllocNode", [graph, None, Size(0), node])
        pointer = Word.from_buffer(node, 112)
        self.make("cuGraphAddMemFreeNode", [graph, ctypes.byref(first), Size(1), pointer])
        ready = self.make("cuGraphInstantiateWithFlags", [graph, Word(0)], "cuGraphExecDestroy")
        self.call("cuGraphLaunch", ready, None)
        self.call("cuCtxSynchronize")

    def by_array(self) -> None:
        shape = struct(24, Size(WIDTH), Size(self.rows), ints(FLOAT, CHANNELS))
        self.take("cuArrayCreate_v2", [shape], "cuArrayDestroy")

    def by_array_3d(self) -> None:
        self.take("cuArray3DCreate_v2", [self.shape(DEPTH)], "cuArrayDestroy")

    def by_mipmapped(self) -> None:
        self.take("cuMipmappedArrayCreate", [self.shape(), 1], "cuMipmappedArrayDestroy")

    def by_flags(self) -> None:
        self.take("hipExtMallocWithFlags", [self.size, 0], "hipFree")

    def by_runtime_pitch(self) -> None:
        shape = [ctypes.byref(Size()), Size(ROW_BYTES), Size(self.rows)]
        self.take("hipMallocPitch", shape, "hipFree")

    def by_runtime_3d(self) -> None:
        self.symbol, pitched = "hipMalloc3D", (Word * 4)()
        self.call(self.symbol, pitched, Extent(ROW_BYTES, self.rows // DEPTH, DEPTH))
        self.undo.callback(self.find("hipFree"), Word(pitched[0]))

    def by_runtime_array(self) -> None:
        shape = [four_floats(), Size(WIDTH), Size(self.rows), 0]
        self.take("hipMallocArray", shape, "hipFreeArray")

    def by_runtime_array_3d(self) -> None:
        shape = [four_floats(), Extent(WIDTH, self.rows // DEPTH, DEPTH), 0]
        self.take("hipMalloc3DArray", shape, "hipFreeArray")

    def by_runtime_mipmapped(self) -> None:
        shape = [four_floats(), Extent(WIDTH, self.rows, 0), 1, 0]
        self.take("hipMallocMipmappedArray", shape, "hipFreeMipmappedArray")


def four_floats() -> Any:
    """A hipChannelFormatDesc."""
    return ints(32, 32, 32, 32, 2)


def exported(scope: ctypes.CDLL, symbol: str) -> Any:
    function = getattr(scope, symbol, None)
    if function is None:
        raise Refused("missing", symbol + " is not exported")
    return function


def family_commands(card: RuntimeDevice) -> Commands:
    """Returns the commands that this file adds to the probe."""
    allocator = card.runtime["allocate"].partition("(")[0]
    is_cuda = allocator == "cuMemAlloc_v2"
    names = CUDA_FAMILIES if is_cuda else HIP_FAMILIES if allocator == "hipMalloc" else []
    ways = [
        [name, route + suffix]
        for name in names
        for route in (DIRECT, LOOKUP)
        for suffix in (("", PER_THREAD) if is_cuda and name in STREAMED else ("",))
    ]

    def families() -> Answer:
        return {"families": ways}

    def family(name: str, route: str, size: str) -> Answer:
        """Allocates, and frees again."""
        card.require_open()
        if [name, route] not in ways:
            raise Refused("failed", f"there is no family {name!r} with the route {route!r}")
        with contextlib.ExitStack() as undo:
            allocation = RuntimeAllocation(card, route, int(size), undo)
            getattr(allocation, "by_" + name.replace("-", "_"))()
        return {"call": allocation.symbol}

    return [families, family]
