"""dcgm-exporter's names for the figures that we measure, for --compat dcgm."""

from __future__ import annotations

from accelscope.agent.families import Family, Labels, Page, labels_of
from accelscope.model.absent import Absent
from accelscope.model.figure import json_keys
from accelscope.model.snapshot import Accelerator, Owner, Snapshot

_MIB = 1 << 20
# Our field, the name, and the unit where it is not the field's.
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
_COUNTERS = ("energy_joules", "ecc_corrected_errors", "ecc_uncorrected_errors")


def _family(field: str, name: str, unit: str) -> Family:
    meaning = f"The snapshot's {json_keys(Accelerator)[field]}{unit and f', in {unit}'}"
    return Family(f"DCGM_FI_{name}", meaning, kind="counter" if field in _COUNTERS else "gauge")


_FIGURES = [(field, _family(field, name, unit), unit) for field, name, unit in _NAMES]
XID = Family("DCGM_FI_DEV_XID_ERRORS", "The newest error event's code; 0 if none has been seen")
FAMILIES = (*(family for _, family, _ in _FIGURES), XID)


def add_dcgm(page: Page, snapshot: Snapshot) -> None:
    for card in snapshot.accelerators:
        labels = _card_labels(card, snapshot.node) | _sole_holder(card)
        for field, family, unit in _FIGURES:
            if not isinstance(value := getattr(card, field), Absent):
                page.add(family, labels, _in_unit(value, unit))
        if not isinstance(events := card.error_events, Absent):
            page.add(XID, labels, events[-1].code if events else 0)


def _in_unit(value: float, unit: str) -> float:
    return value // _MIB if unit == "MiB" else round(value * 1000) if unit == "mJ" else value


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


def _sole_holder(card: Accelerator) -> Labels:
    """These are the whole card's figures, so they name only an owner that has it to itself."""
    if isinstance(card.processes, Absent) or card.processes_incomplete:
        return {}
    everyone = {process.owner for process in card.processes}
    owners = [owner for owner in everyone if isinstance(owner, Owner)]
    if not owners or len(owners) < len(everyone):
        return {}
    labels: Labels = {}
    if owners[0].pod_uid and len({owner.pod_uid for owner in owners}) == 1:
        for owner in owners:  # One container's files may name the pod, and another's not.
            labels |= labels_of({"namespace": owner.namespace, "pod": owner.pod})
        if len({owner.container_id for owner in owners}) == 1:
            labels |= labels_of({"container": owners[0].container})
    if len({owner.slurm_job for owner in owners}) == 1:
        labels |= labels_of({"hpc_job": owners[0].slurm_job})
    return labels
