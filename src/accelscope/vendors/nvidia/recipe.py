"""Gives a container a whole NVIDIA card or a slice of one.

A container gets the card's device nodes and the driver's libraries. The limiter caps a slice, or
HAMi-core if the administrator names it.

`RUNTIME` describes CUDA's driver API for the probe, the test workload of preflight and crosscheck.
"""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Sequence

from accelscope.host.files import Host
from accelscope.model.plan import (
    DRIVER_FOLDER,
    CardRef,
    DeviceNode,
    Facts,
    Mount,
    Plan,
    PlanRequest,
    SliceError,
)
from accelscope.vendors.catalog import NVIDIA, NVIDIA_FOLDERS
from accelscope.vendors.common import driver_files, hami_core, limiter_plan
from accelscope.vendors.common.compute import ComputeRuntime, mapped
from accelscope.vendors.common.device_nodes import node, optional
from accelscope.vendors.common.driver_files import optional_files
from accelscope.vendors.common.nvml.device import Device, find_device
from accelscope.vendors.common.nvml.dialect import Dialect
from accelscope.vendors.common.recipe import CardRecipe
from accelscope.vendors.common.steps import or_raise
from accelscope.vendors.nvidia.driver_root import driver_root, library_in, tool_of
from accelscope.vendors.nvidia.memory_limit import NvmlLimit, find_limit

_CUDA = "libcuda.so.1"
# The libraries that libcuda or a program may load at run time: libnvidia-container's compute,
# utility and video lists. Some have a short soname, and the others end in the driver's version.
_BY_SONAME = (
    r"libnvidia-(ptxjitcompiler|nvvm|allocator|cfg|opencl|encode|opticalflow)\.so\.[0-9]",
    r"libnvidia-nvvm70\.so\.[0-9]",
    r"lib(cudadebugger|nvcuvid)\.so\.[0-9]",
)
_BY_VERSION = r"libnvidia-(gpucomp|fatbinaryloader|compiler|pkcs11|pkcs11-openssl3|tileiras)\.so"
# Programs link with -lcuda and the like, and some open these names.
_UNVERSIONED = (
    "libcuda",
    "libnvidia-ml",
    "libnvidia-encode",
    "libnvidia-opticalflow",
    "libnvcuvid",
)
_TOOLS = ("nvidia-smi", "nvidia-debugdump", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server")
_OPENCL = "/etc/OpenCL/vendors/nvidia.icd"
_FABRIC_MANAGER = "/run/nvidia-fabricmanager/socket"


class Nvidia(CardRecipe[Device]):
    """The recipe for NVIDIA's cards."""

    preload_name = hami_core.LIBRARY
    preload_replaces = hami_core.ALLOCATOR
    card_nodes = "/dev/nvidia[0-9]*"

    def find(self, host: Host, card: CardRef) -> Device:
        return find_device(Dialect(NVIDIA), host, card)

    def card_edits(self, host: Host, device: Device) -> Plan:
        root = driver_root(host)
        nodes = _nodes(host, root, device.minor)
        if root:
            cuda, nvml = library_in(root, _CUDA), library_in(root, NVIDIA.sonames[0])
        else:
            cuda = driver_files.required(host, NVIDIA, [_CUDA])
            nvml = driver_files.required(host, NVIDIA)
        version = os.path.realpath(cuda).rpartition("libcuda.so")[2]
        found = {
            _CUDA: cuda,
            NVIDIA.sonames[0]: nvml,
            **driver_files.beside(cuda, (*_BY_SONAME, _BY_VERSION + re.escape(version))),
        }
        found |= {f"{n}.so": found[f"{n}.so.1"] for n in _UNVERSIONED if f"{n}.so.1" in found}
        usual = driver_files.mounts_of(host, found, family=("libnvidia-",))
        # Put the driver's libraries first: an image's own libcuda would not match the kernel
        # module.
        first = (Mount(m.source, f"{DRIVER_FOLDER}/{os.path.basename(m.target)}") for m in usual)
        mounts = (
            *usual,
            *dict.fromkeys(first),
            *(mount for name in _TOOLS for mount in tool_of(root, name)),
            *optional_files(root or host, _FABRIC_MANAGER),
            *(optional_files(root or host, _OPENCL) if "libnvidia-opencl.so.1" in found else ()),
            *_firmware(root or host, version.lstrip(".")),
        )
        # CUDA images set this to `all`, so NVIDIA's runtime, if it is the default, would add every
        # card.
        return Plan({"NVIDIA_VISIBLE_DEVICES": "void"}, nodes, mounts)

    def cgroup_limit(self, host: Host, card: CardRef) -> NvmlLimit | None:
        return find_limit(host, card)

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        if facts["preload"]:
            return hami_core.slice_edits(request, facts)
        return limiter_plan.slice_edits(request)

    def plan_instance(self, root: str, card: CardRef, ids: tuple[int, int]) -> Plan:
        """Adds the nodes of the two capabilities that the driver requires for a MIG instance."""
        host = Host(root)
        device = find_device(Dialect(NVIDIA), host, card, for_instance=True)
        whole = self.card_edits(host, device)
        folder = f"/proc/driver/nvidia/capabilities/gpu{device.minor}/mig/gi{ids[0]}"
        own = (_capability(host, f"{each}/access") for each in (folder, f"{folder}/ci{ids[1]}"))
        mounts = (
            mount._replace(source=driver_files.as_runtime_sees(host, mount.source))
            for mount in whole.mounts
        )
        return whole._replace(nodes=(*whole.nodes, *own), mounts=tuple(mounts))


def _nodes(host: Host, root: Host | None, minor: int) -> tuple[DeviceNode, ...]:
    return (
        _required(host, root, f"/dev/nvidia{minor}"),
        _required(host, root, "/dev/nvidiactl"),
        _required(host, root, "/dev/nvidia-uvm", "run nvidia-modprobe -u -c 0"),
        *_optional(host, root, "/dev/nvidia-uvm-tools"),
        *_optional(host, root, "/dev/nvidia-modeset"),
    )


def _optional(host: Host, root: Host | None, path: str) -> tuple[DeviceNode, ...]:
    """Returns a device node if it exists. A driver's container may have it only in its root."""
    if (found := optional(host, path)) or root is None:
        return found
    on_host = driver_files.as_runtime_sees(host, root.path(path))
    return tuple(each._replace(host_path=on_host) for each in optional(root, path))


def _required(host: Host, root: Host | None, path: str, *remedy: str) -> DeviceNode:
    return next(iter(_optional(host, root, path)), None) or node(host, path, *remedy)


def _capability(host: Host, path: str) -> DeviceNode:
    """Returns the device node of the capability that a file in /proc describes."""
    text = or_raise(host.text(path), "read the instance's capability")
    if not (minor := re.search(r"(?m)^DeviceFileMinor: *([0-9]+)$", text)):
        raise SliceError(f"{path} names no device node")
    own = f"/dev/nvidia-caps/nvidia-cap{minor[1]}"
    return _required(host, driver_root(host), own, f"run nvidia-modprobe -f {path}")


def _firmware(host: Host, version: str) -> tuple[Mount, ...]:
    """Returns mounts for the GSP firmware, which the driver loads when an idle card is opened."""
    for top in ("/lib/firmware/updates", "/lib/firmware", "/usr/lib/firmware"):
        folder = f"{top}/nvidia/{version}"
        names = fnmatch.filter(sorted(host.names(host.within_root(folder))), "gsp*.bin*")
        if found := optional_files(host, *(f"{folder}/{name}" for name in names)):
            return found
    return ()


RECIPE = Nvidia()


# The function names without `_v2` belong to an older ABI.
RUNTIME = ComputeRuntime(
    sonames=("libcuda.so.1",),
    directories=NVIDIA_FOLDERS,
    open=(
        "cuInit(0)",
        "cuDeviceGet(&device, ordinal)",
        "cuDevicePrimaryCtxRetain(&context, device)",
        "cuCtxSetCurrent(context)",
    ),
    memory="cuMemGetInfo_v2(&free, &total)",
    allocate="cuMemAlloc_v2(&pointer, bytes)",
    free="cuMemFree_v2(pointer)",
    indicators=mapped("the limiter or libvgpu.so"),
    out_of_memory=(2,),
    comes_with_plan=True,
    runs_ptx=True,
)
