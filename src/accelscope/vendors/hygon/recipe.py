"""Gives a container a whole Hygon card or a slice of one.

A whole card is four device nodes and the host's /opt/hyhal. The runtime in that folder caps a slice
according to a vdev record. hy-smi shows the physical card even inside a slice, so its output is no
evidence of a cap.

`RUNTIME` describes DTK's HIP for the probe, the test workload of preflight and crosscheck.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES, driver_name
from accelscope.model.plan import (
    DRIVER,
    CardRef,
    Enforcement,
    Facts,
    File,
    Mount,
    NotOffered,
    Plan,
    PlanRequest,
    SliceError,
    SliceSizes,
)
from accelscope.model.units import MIB
from accelscope.vendors.catalog import HYGON
from accelscope.vendors.common import driver_files, kfd
from accelscope.vendors.common.compute import ENTRY, TOTAL, ComputeRuntime, SliceIndicator
from accelscope.vendors.common.device_nodes import address_of, drm_nodes, node
from accelscope.vendors.common.driver_files import as_runtime_sees, folder, optional_folders
from accelscope.vendors.common.recipe import CardRecipe
from accelscope.vendors.common.rounding import cores_or_share, free_mask, mebibytes, percent_held
from accelscope.vendors.common.steps import poll_until
from accelscope.vendors.hygon import identity, vdev
from accelscope.vendors.hygon.agents import AgentProbe, agent_at
from accelscope.vendors.hygon.vdev import Vdev

_MAX_SLICES, _PIPES = 4, 20
_HYHAL = "/opt/hyhal"
_BY_SONAME = ("libhsa-runtime64.so.1", *HYGON.sonames)
_PROBE_TIMEOUT_SECONDS = 5.0


class Device(NamedTuple):
    """A Hygon card's PCI address, and its KFD node if it has exactly one."""

    address: str
    node: kfd.KfdNode | None


class Hygon(CardRecipe[Device]):
    """The recipe for Hygon cards."""

    card_nodes = "/dev/dri/renderD*"

    def find(self, host: Host, card: CardRef) -> Device:
        if identity.is_in_mig_mode(host):
            raise NotOffered("the host is in MIG mode, in which whole cards and slices do not work")
        address, found = address_of(card), kfd.read_topology(host, {})
        nodes = kfd.nodes_of(host, found, address, driver_name(host, f"{DEVICES}/{address}"))
        return Device(address, nodes[0] if len(nodes) == 1 else None)

    def card_edits(self, host: Host, device: Device) -> Plan:
        nodes = (node(host, "/dev/kfd"), node(host, "/dev/mkfd"), *drm_nodes(host, device.address))
        hyhal = folder(host, _HYHAL, "Hygon's driver package")
        # Search only that folder, because AMD's libraries have the same names.
        found = driver_files.inside([f"{hyhal.source}/lib"], map(re.escape, _BY_SONAME))
        return Plan({}, nodes, (hyhal, *driver_files.mounts_of(host, found)))

    def slice_facts(self, host: Host, device: Device) -> Facts:
        gpu_id = device.node.gpu_id if device.node else None
        return {
            "address": device.address,
            "gpu_id": gpu_id,
            "units": _compute_units(host, device),
            "strangers": [list(each) for each in vdev.recorded_by_others(host, device.address)],
            "live_pipes": [each.pipe for each in vdev.live(host, gpu_id)],
            "toolkit": [
                as_runtime_sees(host, m.source) for m in optional_folders(host, "/opt/dtk")
            ],
        }

    def sizes(self, card: CardRef, facts: Facts) -> SliceSizes:
        foreign = tuple(
            (each.memory_mib, -(-int(each.mask, 16).bit_count() * 100 // facts["units"]))
            for each in itertools.starmap(Vdev, facts["strangers"])
        )
        return SliceSizes(card.memory_total_bytes, most=_MAX_SLICES, foreign=foreign)

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        memory, percent, units = mebibytes(request), cores_or_share(request), facts["units"]
        length = max(units * percent // 100, 1 if request.cores_percent is None else 0)
        if not length:
            raise SliceError(f"{percent}% of this card's {units} compute units round to nothing")
        others = [Vdev(*each) for each in facts["strangers"]]
        others += [Vdev(*other.holds["vdev"]) for other in neighbours]
        if refusal := _why_full(request.card, memory, others):
            raise SliceError(refusal)
        taken = 0
        for other in others:
            taken |= int(other.mask, 16)
        pipes = set(range(_PIPES)) - {*facts["live_pipes"], *(other.pipe for other in others)}
        if not pipes:
            raise SliceError(f"all {_PIPES} pipe ids of {request.card.id} are in use")
        own = Vdev(min(pipes), memory, f"{free_mask(units, length, taken):x}")
        toolkit = (Mount(source, "/opt/hygondriver") for source in facts["toolkit"])
        return Plan(
            {},
            (),
            (*toolkit, Mount("vdev", "/etc/vdev/docker")),
            files=(
                File("vdev", None, 0o755),
                File("vdev/vdev0.conf", vdev.record(facts["address"], own)),
            ),
            memory_limit_bytes=memory * MIB,
            cores_limit_percent=percent_held(length, units, percent),
            enforcement=Enforcement(DRIVER, DRIVER),
            holds={
                "vdev": list(own),
                "beside": [list(other) for other in others],
                "compute_units": length,
                "gpu_id": facts["gpu_id"],
            },
        )

    def create(self, root: str, card: CardRef, plan: Plan) -> Plan:
        """Checks that the slice still fits, counting running slices that have no known record.

        Nothing needs to be created in the driver.
        """
        own, known = Vdev(*plan.holds["vdev"]), [Vdev(*each) for each in plan.holds["beside"]]

        def refusal() -> str | None:
            running = vdev.live(Host(root), plan.holds["gpu_id"])
            unrecorded = [each for each in running if each.pipe not in {k.pipe for k in known}]
            return _why_full(card, own.memory_mib, known + unrecorded)

        # The driver forgets a slice about a second after its last process.
        if not poll_until(lambda: not refusal()) and (why := refusal()):
            raise SliceError(f"{why}, counting those that others run")
        return plan


def _why_full(card: CardRef, memory_mib: int, others: Sequence[Vdev]) -> str | None:
    """Says why the card cannot take another slice of this size, or returns None if it can."""
    if len(others) >= _MAX_SLICES:
        return f"a Hygon card takes {_MAX_SLICES} slices, and {card.id} has {len(others)}"
    free = max(card.memory_total_bytes // MIB - sum(other.memory_mib for other in others), 0)
    if memory_mib > free:
        return f"{memory_mib} MiB are asked for, and the slices of {card.id} leave {free} MiB free"
    return None


def _compute_units(host: Host, device: Device) -> int:
    units = device.node.compute_units if device.node else None
    if not isinstance(units, int):
        probe = AgentProbe(host, driver_files.required(host, HYGON))
        agent = agent_at(probe.agents(_PROBE_TIMEOUT_SECONDS, {}), device.address)
        units = agent.compute_units if agent else None
    if not units:
        raise SliceError("neither KFD nor the HSA runtime counts the card's compute units")
    if units > vdev.MAX_UNITS:
        raise NotOffered(f"the card has {units} compute units, and a record masks {vdev.MAX_UNITS}")
    return units


RECIPE = Hygon()


RUNTIME = ComputeRuntime(
    sonames=("libgalaxyhip.so",),
    directories=(
        "/opt/hygondriver/hip/lib",
        "/opt/hygondriver/lib",
        "/opt/dtk/hip/lib",
        "/opt/dtk/lib",
        "/opt/hyhal/lib",
    ),
    open=("hipSetDevice(ordinal)",),
    memory="hipMemGetInfo(&free, &total)",
    allocate="hipMalloc(&pointer, bytes)",
    free="hipFree(pointer)",
    indicators=(
        SliceIndicator(
            ENTRY,
            "a new vgpu entry of the driver's, with the cap",
            files="/sys/devices/virtual/kfd/kfd/vgpu/0x*@*/entry",
            own_name="0x{gpu_id:x}@{vdev[0]}",
            pattern=r"Vram limit:\s*(\d+)",
        ),
        SliceIndicator(TOTAL, "the cap as the total of hipMemGetInfo"),
    ),
    out_of_memory=(2,),
    torch_is_hip=True,
)
