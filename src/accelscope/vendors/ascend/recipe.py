"""Gives a container a whole Ascend chip or a slice of one.

A whole chip is its device nodes and the driver's folders. A slice is capped by the preloaded
vCANN-RT library, and needs the chip's sharing flag to be on. npu-smi shows the physical card even
inside a slice, so its output is no evidence of a cap.

`RUNTIME` describes AscendCL for the probe, the test workload of preflight and crosscheck.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from ctypes import c_int
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.model.absent import Absent, is_not_offered
from accelscope.model.plan import (
    COMMON,
    CardRef,
    DeviceNode,
    Facts,
    File,
    Mount,
    NotOffered,
    Plan,
    PlanRequest,
)
from accelscope.model.units import MIB
from accelscope.vendors.ascend.chip import Chip, bus_address, die_id, logic_id
from accelscope.vendors.ascend.driver import is_an_npu, open_driver
from accelscope.vendors.ascend.vnpu import vnpus
from accelscope.vendors.catalog import ASCEND
from accelscope.vendors.common import driver_files, preload
from accelscope.vendors.common.compute import ComputeRuntime, mapped
from accelscope.vendors.common.device_nodes import node, optional
from accelscope.vendors.common.driver_files import folder, optional_folders
from accelscope.vendors.common.recipe import CardRecipe
from accelscope.vendors.common.rounding import cores_or_share, mebibytes
from accelscope.vendors.common.steps import find_card, or_raise, wait_or_raise

_LIBRARY = "libvruntime.so"
_DRIVER = "/usr/local/Ascend/driver"
_MANAGER = "/dev/davinci_manager"
_FOR_CANN = ("libascend_hal.so", "libdrvdsmi_host.so")
_TOOL_FOLDERS = ("/usr/local/bin", "/usr/local/sbin", f"{_DRIVER}/tools")
_FIXED_SHARE = 1
_SET_SHARING = "dcmi_set_device_share_enable"


class Device(NamedTuple):
    """An Ascend chip and the number of its device node."""

    chip: Chip
    number: int  # The N of /dev/davinciN.


class Ascend(CardRecipe[Device]):
    """The recipe for Ascend chips."""

    preload_name = _LIBRARY
    # CANN's libraries have no common prefix.
    image_libraries = r"(?!libnvidia-|libcuda|libc\.)lib.*"
    card_nodes = "/dev/davinci[0-9]*"

    def find(self, host: Host, card: CardRef) -> Device:
        driver = or_raise(open_driver(host, {}), "open the driver")
        keys = or_raise(driver.cards(), "list the chips")
        chips: dict[int, Chip] = {}
        for chip in (Chip(driver.calls, tuple(map(int, key.split(":")))) for key in keys):
            if is_an_npu(chip, len(keys)) and isinstance(logic := logic_id(chip), int):
                chips[logic] = chip

        def identify(logic: int) -> tuple[Chip, str | Absent, str | Absent]:
            return chips[logic], die_id(chips[logic]), bus_address(chips[logic], host)

        logic, chip = find_card(card, chips, identify)
        partitions = vnpus(chip, card.id)
        if isinstance(partitions, tuple) and partitions:
            raise NotOffered(f"{card.id} is divided into vNPUs")
        if chip.is_flat:
            return Device(chip, logic)
        physical = chip.calls.number(["dcmi_get_device_phyid_from_logicid"], logic)
        return Device(chip, or_raise(physical, "tell which device node is the chip's"))

    def card_edits(self, host: Host, device: Device) -> Plan:
        fabric = (
            f"{top}/{name}" for top in ("/dev/uburma", "/dev/ummu") for name in host.names(top)
        )
        nodes = (
            node(host, f"/dev/davinci{device.number}"),
            _manager(host),
            *(node(host, path) for path in ("/dev/devmm_svm", "/dev/hisi_hdc")),
            *optional(host, "/dev/dvpp_cmdlist", *fabric),
        )
        own = folder(host, f"{_DRIVER}/lib64", ASCEND.install)
        folders = [f"{own.source}/driver", f"{own.source}/common"]
        found = driver_files.inside(folders, map(re.escape, _FOR_CANN))
        found[ASCEND.sonames[0]] = driver_files.required(host, ASCEND)
        mounts = (
            own,
            *optional_folders(host, f"{_DRIVER}/include", "/usr/local/dcmi", "/var/queue_schedule"),
            *driver_files.mounts_of(host, found, folders=folders),
            *driver_files.tool("npu-smi", "/usr/local/bin/npu-smi", _TOOL_FOLDERS),
        )
        return Plan({}, nodes, mounts)

    def slice_facts(self, host: Host, device: Device) -> Facts:
        return {
            "number": device.number,
            "place": list(device.chip.ids),
            "die": or_raise(
                die_id(device.chip), "read the die id, by which slices find each other"
            ),
            "is_shared": _is_shared(device.chip),
        }

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        memory, cores, paths = mebibytes(request), cores_or_share(request), facts["preload"]
        taken = {other.holds["virtual_id"] for other in neighbours}
        virtual = next(number for number in itertools.count() if number not in taken)
        settings = {
            "physical-npu-id": facts["number"],
            "virtual-npu-id": virtual,
            "aicore-quota": cores,
            "memory-quota": memory,
            "shm-id": facts["die"],
            "scheduling-policy": _FIXED_SHARE,
        }
        config = File("npu_info.config", "".join(f"{k}={v}\n" for k, v in settings.items()))
        # A chip's slices schedule their turns through this file, which vCANN-RT opens with
        # shm_open.
        shared = File(f"{COMMON}/ascend-{facts['die']}.shm", "", 0o666)
        step = "npu-smi set -t device-share -i {} -c {} -d 1"
        plan = Plan(
            {},
            (),
            (
                Mount(config.path, f"/etc/enpu/vcann-rt/{config.path}"),
                Mount(shared.path, f"/dev/shm/{facts['die']}", True),
            ),
            files=(config, shared),
            memory_limit_bytes=memory * MIB,
            cores_limit_percent=cores,
            enforcement=preload.enforcement(paths, limits_cores=True),
            steps=() if facts["is_shared"] else (step.format(*facts["place"]),),
            holds={"virtual_id": virtual},
        )
        if paths:  # The first allocation crashes unless DCMI is loaded before vCANN-RT.
            dcmi = f"{driver_files.IMAGE_FOLDERS[0]}/{ASCEND.sonames[0]}"
            return preload.preloaded(plan, paths, "/opt/enpu/vcann-rt/lib", after=[dcmi])
        why = preload.lacking(request.card.manufacturer, f"vCANN-RT's {_LIBRARY}")
        return plan._replace(unenforced=why)

    def create(self, root: str, card: CardRef, plan: Plan) -> Plan:
        """Turns the chip's sharing on.

        It is never turned off again, because the driver cannot tell whether anyone still needs it.
        """
        chip = self.find(Host(root), card).chip
        if not _is_shared(chip):
            or_raise(
                chip.calls.status([_SET_SHARING], *chip.ids, 1), "let containers share the chip"
            )
            wait_or_raise(
                lambda: _is_shared(chip), f"{_SET_SHARING} succeeded, and sharing is still off"
            )
        return plan

    def is_built(self, host: Host, device: Device, plan: Plan) -> bool:
        return _is_shared(device.chip)


def _manager(host: Host) -> DeviceNode:
    """Returns the manager node, using the host's variant for containers if there is one."""
    for_containers = f"{_MANAGER}_docker"
    for found in optional(host, for_containers):
        return found._replace(path=_MANAGER, host_path=for_containers)
    return node(host, _MANAGER)


def _is_shared(chip: Chip) -> bool:
    """Reads the chip's sharing flag. Without it, a second container fails to open the chip."""
    if chip.is_flat:  # That generation has no such flag.
        return True
    flag = chip.number("share_enable", kind=c_int)
    if isinstance(flag, Absent) and is_not_offered(flag):
        raise NotOffered(f"the chip cannot be shared between containers: {flag.detail}")
    return or_raise(flag, "tell whether the chip may be shared") == 1


RECIPE = Ascend()


RUNTIME = ComputeRuntime(
    sonames=("libascendcl.so",),
    directories=(
        "$ASCEND_HOME_PATH/lib64",
        "/usr/local/Ascend/ascend-toolkit/latest/lib64",
        "/usr/local/Ascend/driver/lib64/common",
        "/usr/local/Ascend/driver/lib64/driver",
    ),
    open=("aclInit(NULL)", "aclrtSetDevice(ordinal)"),
    memory="aclrtGetMemInfo(1, &free, &total)",  # 1 is ACL_HBM_MEM.
    allocate="aclrtMalloc(&pointer, bytes, 0)",
    free="aclrtFree(pointer)",
    indicators=mapped("libvruntime.so"),
    torch_device="npu",
    torch_plugin="torch_npu",
)
