"""Exports the cards' figures under dcgm-exporter's metric names, for --compat dcgm."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from accelscope.agent.holders import Holders
from accelscope.agent.metrics import Family, Labels, MetricSet, labels_of
from accelscope.model.absent import Absent
from accelscope.model.figure import json_keys
from accelscope.model.health import issues_of
from accelscope.model.instances import Assignment
from accelscope.model.snapshot import Accelerator, Activity, Partition, Snapshot
from accelscope.model.units import MIB
from accelscope.vendors.common.nvml.xids import CATALOGUE

T = TypeVar("T")
# The card's field, dcgm-exporter's name, and its unit if that differs from the field's.
_NAMES = (
    ("cores_utilization_percent", "DEV_GPU_UTIL", ""),
    ("memory_controller_utilization_percent", "DEV_MEM_COPY_UTIL", ""),
    ("encoder_utilization_percent", "DEV_ENC_UTIL", ""),
    ("decoder_utilization_percent", "DEV_DEC_UTIL", ""),
    ("memory_total_bytes", "DEV_FB_TOTAL", "MiB"),
    ("memory_used_bytes", "DEV_FB_USED", "MiB"),
    ("memory_free_bytes", "DEV_FB_FREE", "MiB"),
    ("memory_reserved_bytes", "DEV_FB_RESERVED", "MiB"),
    ("temperature_celsius", "DEV_GPU_TEMP", ""),
    ("memory_temperature_celsius", "DEV_MEMORY_TEMP", ""),
    ("cores_clock_megahertz", "DEV_SM_CLOCK", ""),
    ("cores_clock_max_megahertz", "DEV_MAX_SM_CLOCK", ""),
    ("memory_clock_megahertz", "DEV_MEM_CLOCK", ""),
    ("memory_clock_max_megahertz", "DEV_MAX_MEM_CLOCK", ""),
    ("power_usage_watts", "DEV_POWER_USAGE", ""),
    ("power_limit_watts", "DEV_POWER_MGMT_LIMIT", ""),
    ("energy_joules", "DEV_TOTAL_ENERGY_CONSUMPTION", "mJ"),
    ("fan_percent", "DEV_FAN_SPEED", ""),
    ("pcie_generation", "DEV_PCIE_LINK_GEN", ""),
    ("pcie_width_lanes", "DEV_PCIE_LINK_WIDTH", ""),
    ("pcie_transmit_bytes_per_second", "PROF_PCIE_TX_BYTES", ""),
    ("pcie_receive_bytes_per_second", "PROF_PCIE_RX_BYTES", ""),
    ("ecc_corrected_errors", "DEV_ECC_SBE_VOL_TOTAL", ""),
    ("ecc_uncorrected_errors", "DEV_ECC_DBE_VOL_TOTAL", ""),
)
_ACTIVITY_NAMES = {
    "engine_percent": "GR_ENGINE_ACTIVE",
    "sm_percent": "SM_ACTIVE",
    "sm_occupancy_percent": "SM_OCCUPANCY",
    "tensor_percent": "PIPE_TENSOR_ACTIVE",
    "memory_percent": "DRAM_ACTIVE",
    "fp64_percent": "PIPE_FP64_ACTIVE",
    "fp32_percent": "PIPE_FP32_ACTIVE",
    "fp16_percent": "PIPE_FP16_ACTIVE",
}
_COUNTERS = ("energy_joules", "ecc_corrected_errors", "ecc_uncorrected_errors")
# dcgm-exporter repeats each of a card's figures for every MIG instance. We repeat only those
# that nobody sums: its own dashboard shows seven times the power of a card with seven instances.
_REPEATED = ("_celsius", "_megahertz")


def _meaning(model: type, field: str, unit: str) -> str:
    """Returns a metric's HELP text: the field's meaning, its JSON key, and any change of unit."""
    meaning = vars(model)["__dataclass_fields__"][field].metadata["meaning"]
    key = ("activity." if model is Activity else "") + json_keys(model)[field]
    return f"{meaning} ({key} in JSON{unit and f'; here {unit}'})"


def _family(field: str, name: str, unit: str) -> Family:
    meaning = _meaning(Accelerator, field, unit and f"in {unit}")
    return Family(f"DCGM_FI_{name}", meaning, kind="counter" if field in _COUNTERS else "gauge")


_FIGURES = [(field, _family(field, name, unit), unit) for field, name, unit in _NAMES]
_ACTIVITY = {
    field: Family(f"DCGM_FI_PROF_{name}", _meaning(Activity, field, "from 0 to 1"))
    for field, name in _ACTIVITY_NAMES.items()
}
XID = Family(
    "DCGM_FI_DEV_XID_ERRORS",
    "The code of the latest error event (XID), or 0 if none has been seen",
    "err_code err_msg",
)
REMAP_FAILURE = Family(
    "DCGM_FI_DEV_ROW_REMAP_FAILURE",
    "1 if the card has the health issue row_remap_failed. Otherwise there is no series",
)
FAMILIES = (*(family for _, family, _ in _FIGURES), *_ACTIVITY.values(), XID, REMAP_FAILURE)


def add_dcgm(page: MetricSet, snapshot: Snapshot, assignments: Iterable[Assignment]) -> None:
    """Adds the DCGM_FI_* series of every card and MIG GPU instance."""
    holders = Holders(assignments)
    for card in snapshot.accelerators:
        identity = _card_labels(card, snapshot.node)
        whole = identity | holders.of_card(card)
        instances = [
            (identity | _mig_labels(parts) | holders.of_gpu_instance(card, parts), parts)
            for parts in _gpu_instances(card)
        ]
        repeated = [labels for labels, _ in instances] or [whole]
        for field, family, unit in _FIGURES:
            value = getattr(card, field)
            if instances and unit == "MiB":
                for labels, parts in instances:
                    page.add(family, labels, _in_unit(_memory(parts).get(field), unit))
            else:
                for labels in repeated if field.endswith(_REPEATED) else [whole]:
                    page.add(family, labels, _in_unit(value, unit))
        for labels, parts in instances:
            _add_activity(page, labels, _first_known(part.activity for part in parts))
        if not instances:
            _add_activity(page, whole, card.activity)
        if not isinstance(events := card.error_events, Absent):
            code = events[-1].code if events else 0
            for labels in repeated:
                page.add(XID, labels | _xid_labels(card, code), code)
        # A card without this issue may be unable to remap rows at all, so no 0 is exported.
        if any(issue.code == "row_remap_failed" for issue in issues_of(card)):
            page.add(REMAP_FAILURE, whole, 1)


def _xid_labels(card: Accelerator, code: int) -> Labels:
    meaning = "Unknown Error" if code else "No Error"
    if card.manufacturer == "nvidia" and code in CATALOGUE:
        meaning = CATALOGUE[code][0]
    return labels_of({"err_code": code, "err_msg": meaning})


def _add_activity(page: MetricSet, labels: Labels, activity: Activity | Absent | None) -> None:
    if isinstance(activity, Activity):
        for field, family in _ACTIVITY.items():
            page.add(family, labels, _in_unit(getattr(activity, field), "ratio"))


def _gpu_instances(card: Accelerator) -> list[list[Partition]]:
    """Groups a card's partitions by GPU instance. Empty if any partition's instance is unknown."""
    instances: dict[int, list[Partition]] = {}
    for partition in () if isinstance(card.partitions, Absent) else card.partitions:
        if not isinstance(partition.gpu_instance_id, int):
            return []
        instances.setdefault(partition.gpu_instance_id, []).append(partition)
    return list(instances.values())


def _memory(partitions: Sequence[Partition]) -> dict[str, int | None]:
    """Returns a GPU instance's memory figures.

    Each compute instance reports the memory of its whole GPU instance, so they are not added up.
    """
    total = _first_known(partition.memory_total_bytes for partition in partitions)
    used = _first_known(partition.memory_used_bytes for partition in partitions)
    free = None if total is None or used is None or used > total else total - used
    return {"memory_total_bytes": total, "memory_used_bytes": used, "memory_free_bytes": free}


def _first_known(values: Iterable[T | Absent]) -> T | None:
    return next((value for value in values if not isinstance(value, Absent)), None)


def _in_unit(value: float | Absent | None, unit: str) -> float | None:
    if value is None or isinstance(value, Absent):
        return None
    if unit == "ratio":
        return round(value / 100, 12)
    return value // MIB if unit == "MiB" else round(value * 1000) if unit == "mJ" else value


def _mig_labels(partitions: Sequence[Partition]) -> Labels:
    """Returns the labels of the GPU instance that these partitions are in.

    For example, the compute instance 1c.3g.40gb is in a GPU instance with the profile 3g.40gb.
    """
    profile: str | None = _first_known(partition.profile for partition in partitions)
    return labels_of(
        {
            "GPU_I_PROFILE": profile and re.sub(r"^[0-9]+c\.", "", profile),
            "GPU_I_ID": partitions[0].gpu_instance_id,
        }
    )


def _card_labels(card: Accelerator, node: str) -> Labels:
    address = card.bus_address
    return labels_of(
        {
            "gpu": card.index,
            "UUID": card.id,
            "pci_bus_id": f"{address:0>16}".upper() if isinstance(address, str) else None,
            "device": f"{card.manufacturer}{card.index}",
            "modelName": card.name,
            # dcgm-exporter has renamed this label, and there are dashboards for each spelling.
            "Hostname": node,
            "hostname": node,
            "DCGM_FI_DRIVER_VERSION": card.driver_version,
        }
    )
