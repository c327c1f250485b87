"""A card is its nodes and the driver's libraries. HAMi-core caps it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from accelscope.host.files import Host
from accelscope.model.plan import Card, Facts, Plan, Request
from accelscope.vendors.catalog import NVIDIA
from accelscope.vendors.nvml.device import Device, find_device
from accelscope.vendors.nvml.dialect import Dialect
from accelscope.vendors.recipes import hami, libraries
from accelscope.vendors.recipes.base import CardRecipe
from accelscope.vendors.recipes.nodes import node, optional

_CUDA = "libcuda.so.1"
# What libcuda opens as it runs, and what programs open beside it: the compute, utility and video
# lists of libnvidia-container. These have a short soname, and the rest the driver's version.
_BY_SONAME = (
    r"libnvidia-(ptxjitcompiler|nvvm|allocator|cfg|opencl|encode|opticalflow)\.so\.[0-9]",
    r"libnvidia-nvvm70\.so\.[0-9]",
    r"lib(cudadebugger|nvcuvid)\.so\.[0-9]",
)
_BY_VERSION = r"libnvidia-(gpucomp|fatbinaryloader|compiler|pkcs11|pkcs11-openssl3|tileiras)\.so"


class Nvidia(CardRecipe[Device]):
    preload_name = hami.LIBRARY

    def find(self, host: Host, card: Card) -> Device:
        return find_device(Dialect(NVIDIA), host, card)

    def inject(self, host: Host, device: Device) -> Plan:
        nodes = (
            node(host, f"/dev/nvidia{device.minor}"),
            node(host, "/dev/nvidiactl"),
            node(host, "/dev/nvidia-uvm", "run nvidia-modprobe -u -c 0"),
            *optional(host, "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"),
        )
        cuda = libraries.required(host, NVIDIA, [_CUDA])
        version = os.path.realpath(cuda).rpartition("libcuda.so")[2]
        found = {
            _CUDA: cuda,
            "libcuda.so": cuda,  # Programs that compile kernels link with -lcuda.
            NVIDIA.sonames[0]: libraries.required(host, NVIDIA),
            **libraries.beside(cuda, (*_BY_SONAME, _BY_VERSION + re.escape(version))),
        }
        mounts = libraries.mounts_of(host, found, family=("libnvidia-",))
        # CUDA's images ask for `all`, which NVIDIA's runtime would grant where it is the default.
        env = {"NVIDIA_VISIBLE_DEVICES": "void"}
        return Plan(env, nodes, mounts + libraries.tool("nvidia-smi", "/usr/bin/nvidia-smi"))

    def cut(self, request: Request, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        return hami.capped(request, facts)


RECIPE = Nvidia()
