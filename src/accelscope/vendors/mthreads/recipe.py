"""Gives a container a whole Moore Threads card or a slice of one.

A plan consists of environment variables. Moore Threads' OCI runtime reads them, and has the sgpu_km
module cap a slice. The plan has no device nodes, so a container that another runtime starts gets no
card instead of an uncapped card. The variables are set even where sGPU is not working, so they are
no evidence of a cap.

`RUNTIME` describes MUSA for the probe, the test workload of preflight and crosscheck.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.plan import (
    DRIVER,
    NONE,
    WEIGHT,
    CardRef,
    Enforcement,
    Facts,
    NotOffered,
    Plan,
    PlanRequest,
    SliceError,
    SliceSizes,
)
from accelscope.model.units import MIB
from accelscope.vendors.common.compute import TOOL, TOTAL, ComputeRuntime, SliceIndicator
from accelscope.vendors.common.recipe import CardRecipe
from accelscope.vendors.common.rounding import cores_or_share
from accelscope.vendors.common.steps import find_card, or_raise
from accelscope.vendors.mthreads import abi
from accelscope.vendors.mthreads.device import Handle
from accelscope.vendors.mthreads.driver import bus_address, open_driver
from accelscope.vendors.mthreads.mpc import mpc_type

TIERS = (512 * MIB, *(gibibytes << 30 for gibibytes in (1, 2, 4, 8, 16, 32, 48, 64, 80)))
_VISIBLE = "MTHREADS_VISIBLE_DEVICES"
_MODULE = "/proc/sgpu_km"
_BY_WEIGHT = 1
_OTHER_POLICIES = {0: "does not divide the cores", 2: "divides the cores equally"}


class Device(NamedTuple):
    """A device's index in MTML, and whether the device is an MPC instance."""

    number: int
    is_instance: bool


class Mthreads(CardRecipe[Device]):
    """The recipe for Moore Threads cards."""

    card_variable = _VISIBLE

    def find(self, host: Host, card: CardRef) -> Device:
        driver = or_raise(open_driver(host, {}), "open the driver")

        def identify(index: int) -> tuple[Handle, str | Absent, str | Absent] | Absent:
            device = driver.library.child("mtmlLibraryInitDeviceByIndex", index)
            if isinstance(device.pointer, Absent):
                return device.pointer
            address = bus_address(device.struct("mtmlDeviceGetPciInfo", abi.PciInfo))
            return device, device.text("mtmlDeviceGetUUID"), address

        index, device = find_card(
            card, map(int, or_raise(driver.cards(), "list the cards")), identify
        )
        kind = or_raise(mpc_type(device), "tell whether the card is in MPC mode")
        if kind == abi.MPC_PARENT:
            raise NotOffered(f"{card.id} is in MPC mode, and runs programs only in its instances")
        return Device(index, kind == abi.MPC_INSTANCE)

    def card_edits(self, host: Host, device: Device) -> Plan:
        return Plan({_VISIBLE: str(device.number)}, (), runtime="mthreads")

    def slice_facts(self, host: Host, device: Device) -> Facts:
        folder = f"{_MODULE}/{device.number}"
        if device.is_instance:
            raise NotOffered("an MPC instance cannot be sliced")
        if not host.exists(folder):
            raise NotOffered(
                f"the card is not bound to the module sgpu_km ({folder} is missing); "
                "load it with this card in gpu_ids"
            )
        return {
            "folder": folder,
            "policy": or_raise(host.integer(f"{folder}/policy"), "read the card's policy"),
            "max_inst": or_raise(
                host.integer(f"{folder}/max_inst"), "read the card's limit on slices"
            ),
        }

    def sizes(self, card: CardRef, facts: Facts) -> SliceSizes:
        tiers = tuple(tier for tier in TIERS if tier <= card.memory_total_bytes)
        return SliceSizes(card.memory_total_bytes, tiers=tiers, most=facts["max_inst"])

    def slice_edits(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        folder, policy = facts["folder"], facts["policy"]
        if len(neighbours) >= facts["max_inst"]:
            raise SliceError(
                f"{folder}/max_inst allows {facts['max_inst']} slices, "
                f"and {request.card.id} has {len(neighbours)}"
            )
        # Always set a weight: with the default of 1, a slice would starve beside a weighted one.
        memory, weight = tier_of(request), cores_or_share(request)
        is_weighted, unenforced = policy == _BY_WEIGHT, None
        if request.cores_percent is not None and not is_weighted:
            unenforced = (
                f"sgpu_km's policy {policy} {_OTHER_POLICIES.get(policy, 'is unknown')}; "
                f"write {_BY_WEIGHT} to {folder}/policy while the card has no slices"
            )
        env = {
            "MTHREADS_QOS_MEMORY_LIMIT": str(memory),
            "MTHREADS_QOS_COMPUTING_POWER_WEIGHT": str(weight),
        }
        return Plan(
            env,
            (),
            memory_limit_bytes=memory,
            cores_limit_percent=weight if is_weighted else request.cores_percent,
            enforcement=Enforcement(DRIVER, WEIGHT if is_weighted else NONE),
            unenforced=unenforced,
            holds={"policy": policy},
        )

    def is_built(self, host: Host, device: Device, plan: Plan) -> bool:
        """Checks the policy, because reloading the module resets it and may leave the card out."""
        policy = host.integer(f"{_MODULE}/{device.number}/policy")
        return isinstance(policy, int) and policy == plan.holds["policy"]


def tier_of(request: PlanRequest) -> int:
    """Rounds the requested memory up to a tier, as the runtime does, and returns it in bytes."""
    possible = [tier for tier in TIERS if tier <= request.card.memory_total_bytes]
    for tier in possible:
        if tier >= request.memory_bytes:
            return tier
    raise SliceError(
        f"{-(-request.memory_bytes // MIB)} MiB are asked for, and this card's slices have "
        f"{', '.join(str(tier // MIB) for tier in possible) or 'no'} MiB"
    )


RECIPE = Mthreads()


RUNTIME = ComputeRuntime(
    sonames=("libmusa.so.1",),
    directories=(),
    open=(
        "muInit(0)",
        "muDeviceGet(&device, ordinal)",
        "muDevicePrimaryCtxRetain(&context, device)",
        "muCtxSetCurrent(context)",
    ),
    memory="muMemGetInfo_v2(&free, &total)",
    allocate="muMemAlloc_v2(&pointer, bytes)",
    free="muMemFree_v2(pointer)",
    indicators=(
        SliceIndicator(
            TOOL,
            "the cap as the card's size in mthreads-gmi",
            tools=("mthreads-gmi",),
            pattern=r"\d+MiB\((\d+)MiB\)",
            unit_bytes=1 << 20,
        ),
        SliceIndicator(TOTAL, "the cap as the total of muMemGetInfo_v2", confirmed=False),
    ),
    comes_with_plan=True,
    torch_device="musa",
    torch_plugin="torch_musa",
)
