"""Lists nvidia-smi's fields that are not in the snapshot, and are read only for a query.

The names, aliases and units are those of `nvidia-smi --help-query-gpu` up to driver 610.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from accelscope.host.pci import DEVICES, generation_of
from accelscope.model.absent import Absent, Reason
from accelscope.query import cells
from accelscope.query.cells import CardRow, Field

Form = tuple[Callable[[Any], str], str | None]  # How a value is written, and its unit.

_PLAIN: Form = (str, None)
_WATTS: Form = (cells.hundredths, "W")
_MHZ: Form = (cells.whole, "MHz")
_MIB: Form = (cells.mebibytes, "MiB")
_SHARE: Form = (cells.hundredths, "%")
_RAMP: Form = (cells.hundredths, "W/s")
_MILLISECONDS: Form = (cells.hundredths, "ms")
_HEX_64: Form = ("0x{:016X}".format, None)
_NOT_OFFERED = Absent(Reason.UNSUPPORTED, "this driver has no such metric")
_ROOT_PORT = re.compile(r"/pci[0-9a-f]+:[0-9a-f]{2}/([0-9a-f]+:[0-9a-f:.]{7})/")


def _extra(names: str, meaning: str, form: Form = _PLAIN) -> Field:
    name = names.partition(" ")[0]

    def read(row: CardRow) -> object:
        value = row.fault or row.extra_figures.get(name, _NOT_OFFERED)
        is_too_old = isinstance(value, Absent) and value.reason is Reason.NO_SYMBOL
        return _NOT_OFFERED if is_too_old else value  # That driver's nvidia-smi lacks it too.

    return Field(names, meaning, read, *form, is_extra=True)


def _group(prefix: str, form: Form, meanings: dict[str, str]) -> Iterator[Field]:
    """Yields fields that share a prefix. Each key holds a name and its aliases, unprefixed."""
    for names, meaning in meanings.items():
        yield _extra(" ".join(f"{prefix}.{name}" for name in names.split()), meaning, form)


def _mode(prefixes: str, what: str) -> Iterator[Field]:
    for suffix, when in (("current", "now"), ("pending", "after the next reset or reboot")):
        names = " ".join(f"{prefix}.{suffix}" for prefix in prefixes.split())
        yield _extra(names, f"{what} {when}")


def _or_sysfs(field: Field, from_sysfs: Callable[[CardRow, str], object]) -> Field:
    """Makes a field fall back on sysfs, which has PCI data for every vendor's card."""

    def read(row: CardRow) -> object:
        value, address = field.read(row), row.card.bus_address
        if isinstance(value, Absent) and isinstance(address, str):
            found = from_sysfs(row, f"{DEVICES}/{address}")
            return value if isinstance(found, Absent) else found
        return value

    return field._replace(read=read)


def _class_byte(shift: int) -> Callable[[CardRow, str], object]:
    def read(row: CardRow, folder: str) -> int | Absent:
        code = row.host.integer(f"{folder}/class")
        return code if isinstance(code, Absent) else code >> shift & 0xFF

    return read


def _subsystem(row: CardRow, folder: str) -> int | Absent:
    device, vendor = (row.host.integer(f"{folder}/subsystem_{n}") for n in ("device", "vendor"))
    if isinstance(device, Absent) or isinstance(vendor, Absent):
        return _NOT_OFFERED
    return device << 16 | vendor


def _root_port_generation(row: CardRow, folder: str) -> int | Absent:
    """Reads the root port's PCIe generation. A card on the root bus, as in many VMs, has none."""
    port = _ROOT_PORT.search(row.host.resolve(folder))
    speed = row.host.text(f"{DEVICES}/{port[1]}/max_link_speed") if port else _NOT_OFFERED
    return speed if isinstance(speed, Absent) else generation_of(speed.partition(" ")[0])


def _ecc_errors() -> Iterator[Field]:
    places = {
        "device_memory": "device memory",
        "dram": "device memory",
        "register_file": "the register file",
        "l1_cache": "the L1 cache",
        "l2_cache": "the L2 cache",
        "texture_memory": "texture memory",
        "cbu": "the convergence barrier unit",
        "sram": "SRAM",
    }
    periods = {"volatile": "since the driver loaded", "aggregate": "in the card's life"}
    for kind in ("corrected", "uncorrected"):
        for period, when in periods.items():
            meanings = {n: f"{kind.title()} errors in {at} {when}" for n, at in places.items()}
            if period == "aggregate":  # The volatile totals are in the snapshot.
                meanings["total"] = f"All {kind} errors {when}"
            yield from _group(f"ecc.errors.{kind}.{period}", _PLAIN, meanings)
    for period, when in periods.items():
        meanings = {
            "parity": f"Uncorrected errors in SRAM with parity {when}",
            "secded": f"Uncorrected errors in SRAM with SEC-DED {when}",
        }
        yield from _group(f"ecc.errors.uncorrected.{period}.sram", _PLAIN, meanings)
    units = {"l2": "the L2 cache", "sm": "SMs", "mcu": "microcontrollers", "pcie": "PCIe units"}
    units["other"] = "other units"
    meanings = {n: f"Uncorrected SRAM errors of {unit} in its life" for n, unit in units.items()}
    meanings["thresholdExceeded"] = "Yes if SRAM errors have passed NVIDIA's threshold"
    yield from _group("ecc.errors.uncorrected.aggregate.sram", _PLAIN, meanings)


def _power_smoothing() -> Iterator[Field]:
    rows: list[tuple[str, str, Form]] = [
        ("enabled", "Yes if power smoothing is on", _PLAIN),
        ("delayed_power_smoothing_supported supported", "Yes if it can be delayed", _PLAIN),
        ("soc_power_smoothing_enabled", "Whether state-of-charge smoothing is on", _PLAIN),
        ("priv_level", "How much of these settings the caller may see", _PLAIN),
        ("imm_ramp_down", "Whether immediate ramp-down is on", _PLAIN),
        ("tmp_floor", "The floor of total module power", _WATTS),
        ("tmp_ceil", "The ceiling of total module power", _WATTS),
        ("hw_lifetime_remaining_percent", "The smoothing circuit's remaining life", _SHARE),
        ("max_percent_tmp_floor", "The highest floor that can be set", _SHARE),
        ("min_percent_tmp_floor", "The lowest floor that can be set", _SHARE),
        ("primary_power_floor", "The primary power floor", _WATTS),
        ("secondary_power_floor", "The secondary power floor", _WATTS),
        ("min_primary_floor_activation_offset", "The least activation offset", _WATTS),
        ("min_primary_floor_activation_point", "The lowest activation point", _WATTS),
        ("window_multiplier", "The unit of the window multipliers", _MILLISECONDS),
        ("num_preset_profiles", "How many preset profiles there are", _PLAIN),
        ("active_profile", "The active profile's number", _PLAIN),
    ]
    settings: list[tuple[str, str, Form]] = [
        ("percent_tmp_floor", "floor, as a share of the ceiling", _SHARE),
        ("ramp_up_rate", "ramp-up rate", _RAMP),
        ("ramp_down_rate", "ramp-down rate", _RAMP),
        ("ramp_down_hysteresis", "delay before ramping down", _MILLISECONDS),
        ("secondary_power_floor", "secondary power floor", _WATTS),
        ("primary_floor_act_window_multiplier", "activation window", _PLAIN),
        ("primary_floor_tar_window_multiplier", "target window", _PLAIN),
        ("primary_floor_act_offset", "activation offset", _WATTS),
    ]
    for holder, whose in (("curr_profile", "active profile"), ("admin_override", "administrator")):
        rows += [(f"{holder}.{n}", f"The {whose}'s {what}", form) for n, what, form in settings]
    for names, meaning, form in rows:
        yield from _group("power_smoothing", form, {names: meaning})


_FABRIC = {
    "state": "Not Started, In Progress or Completed: the card's registration with the fabric",
    "status": "Success, or the error that ended the registration",
    "cliqueId": "The id of the card's fabric clique",
    "clusterUuid": "The UUID of the card's cluster",
    "health.summary": "Healthy, Unhealthy or Limited Capacity",
    "health.bandwidth": "Full or Degraded",
    "health.route_recovery_in_progress": "True while a fabric route is being recovered",
    "health.route_unhealthy": "True if a fabric route is unhealthy",
    "health.access_timeout_recovery": "True while the fabric recovers from an access timeout",
    "health.incorrect_configuration": "None, or what is wrong with the fabric's configuration",
    "health.partition_assigned": "True if the card has a fabric partition",
}
_SLOWDOWNS = {
    "sw_power_cap": "the power limit",
    "sync_boost": "a sync boost group",
    "sw_thermal_slowdown": "the driver's thermal limit",
    "hw_thermal_slowdown": "the hardware's thermal limit",
    "hw_power_brake_slowdown": "the power brake",
}
_HEX: Form = ("0x{:X}".format, None)

EXTRA_FIELDS = (
    _or_sysfs(_extra("pci.baseClass", "The PCI base class, in hex", _HEX), _class_byte(16)),
    _or_sysfs(_extra("pci.subClass", "The PCI subclass, in hex", _HEX), _class_byte(8)),
    _or_sysfs(
        _extra("pci.sub_device_id", "The subsystem's ids", ("0x{:08X}".format, None)), _subsystem
    ),
    _extra("pcie.link.gen.gpumax", "The highest PCIe generation that the card supports"),
    _or_sysfs(
        _extra("pcie.link.gen.hostmax", "The highest PCIe generation of the card's root port"),
        _root_port_generation,
    ),
    _extra("vgpu_driver_capability.heterogenous_multivGPU", "Whether a VM may mix vGPU types"),
    *_group(
        "vgpu_device_capability",
        _PLAIN,
        {
            "fractional_multiVgpu": "Whether a VM may have several fractional vGPUs",
            "heterogeneous_timeSlice_profile": "Whether time-sliced vGPUs may differ in type",
            "heterogeneous_timeSlice_sizes": "Whether time-sliced vGPUs may differ in size",
            "homogeneous_placements": "Whether the places of equal vGPUs are reported",
            "mig_timeSlicing": "Whether vGPUs can be time-sliced on MIG",
            "mig_timeSlicing_mode": "Whether time-slicing on MIG is on",
        },
    ),
    _extra("display_attached", "Yes if a display is connected"),
    _extra("addressing_mode", "HMM, ATS or None: how the card reaches the host's memory"),
    _extra("accounting.mode", "Whether the driver keeps statistics for each process"),
    _extra("accounting.buffer_size", "How many processes' statistics it keeps"),
    *_mode("driver_model", "The Windows driver model"),
    *_group(
        "inforom",
        _PLAIN,
        {
            "img image": "The version of the infoROM's image",
            "oem": "The version of the infoROM's OEM data",
            "ecc": "The version of the infoROM's ECC data",
            "pwr power": "The version of the infoROM's power data",
            "checksum_validation": "valid or invalid: the infoROM's checksum",
        },
    ),
    _extra("gpu_recovery_action", "None, or what the driver needs after a fault, such as Reset"),
    _extra("reset_status.reset_required", "Yes if the card needs a reset, on older drivers"),
    _extra("reset_status.drain_and_reset_recommended", "Yes if it should be drained and reset"),
    *_mode("gom gpu_operation_mode", "The GPU operation mode"),
    _extra(
        "clocks_event_reasons.supported clocks_throttle_reasons.supported",
        "The reasons that the card can report, as NVML's mask",
        _HEX_64,
    ),
    Field("clocks_throttle_reasons.unknown", "Only very old drivers have it", lambda _: None),
    *_group(
        "clocks_event_reasons_counters",
        (str, "us"),
        {name: f"How long {cause} has held the clocks down" for name, cause in _SLOWDOWNS.items()},
    ),
    _extra("utilization.jpeg", "Time that the JPEG decoder was busy", (cells.percent, "%")),
    _extra("utilization.ofa", "Time that the optical flow unit was busy", (cells.percent, "%")),
    _extra("encoder.stats.sessionCount", "How many encoder sessions run"),
    _extra("encoder.stats.averageFps", "Their mean frames per second"),
    _extra("encoder.stats.averageLatency", "Their mean latency, in microseconds"),
    *_mode("dramEncryption.mode", "Whether memory is encrypted"),
    *_mode("ecc.mode", "Whether ECC is on"),
    *_ecc_errors(),
    *_group(
        "retired_pages",
        _PLAIN,
        {
            "single_bit_ecc.count sbe": "Pages retired after several single-bit errors",
            "double_bit.count dbe": "Pages retired after a double-bit error",
            "pending": "Yes if a page will be retired at the next reboot",
        },
    ),
    *_group(
        "remapped_rows",
        _PLAIN,
        {
            "correctable sbe": "Rows remapped after correctable errors",
            "correctable_inactive": "Inactive remappings after correctable errors",
            "uncorrectable dbe": "Rows remapped after uncorrectable errors",
            "uncorrectable_inactive": "Inactive remappings after uncorrectable errors",
            "pending": "Yes if a remapping waits for a reset",
            "failure": "Yes if a remapping has ever failed",
            "histogram.max": "Banks with all their spare rows",
            "histogram.high": "Banks with most of their spare rows",
            "histogram.partial": "Banks with some of their spare rows",
            "histogram.low": "Banks with few spare rows",
            "histogram.none": "Banks with no spare row",
        },
    ),
    _extra("temperature.gpu.tlimit", "Degrees left below the highest operating temperature"),
    _extra("power.management", "Whether the card keeps to a power limit"),
    _extra("power.draw.average gpu.power.draw.average", "Power drawn over a second", _WATTS),
    _extra("power.draw.instant gpu.power.draw.instant", "Power drawn just now", _WATTS),
    *_group(
        "module",
        _WATTS,
        {
            "power.draw.average": "Power drawn over a second by the module, with its CPU",
            "power.draw.instant": "Power drawn just now by the module, with its CPU",
            "power.limit power.requested_limit": "The module's limit, as set through the driver",
            "enforced.power.limit power.current_limit": "The module's limit in force",
            "power.default_limit": "The module's default limit",
            "power.min_limit": "The lowest limit that can be set for the module",
            "power.max_limit": "The highest limit that can be set for the module",
        },
    ),
    *_group(
        "gpu.base",
        _WATTS,
        {
            "current": "Base power: what the card may draw without taking from the CPU's share",
            "requested": "The requested base power",
            "default": "The default base power",
            "min": "The lowest base power that can be set",
            "max": "The highest base power that can be set",
        },
    ),
    *_power_smoothing(),
    _extra("edpp_multiplier edpp_multipler", "The multiplier of peak design power", _SHARE),
    *_group(
        "clocks",
        _MHZ,
        {
            "current.video video": "The video engines' clock",
            "applications.graphics applications.gr": "The graphics clock set for applications",
            "applications.memory applications.mem": "The memory clock set for applications",
            "default_applications.graphics default_applications.gr": "The default graphics clock",
            "default_applications.memory default_applications.mem": "The default memory clock",
        },
    ),
    _extra("mig.mode.pending", "Whether MIG is on after the next reset"),
    _extra("gsp.mode.current", "Whether the GSP firmware is in use"),
    _extra("gsp.mode.default", "Whether the GSP firmware is used by default"),
    _extra("c2c.mode", "Whether the chip-to-chip link is on"),
    *_group(
        "protected_memory",
        _MIB,
        {n: f"{n.title()} memory for confidential computing" for n in ("total", "used", "free")},
    ),
    *(field._replace(absent_text="N/A") for field in _group("fabric", _PLAIN, _FABRIC)),
    *_group(
        "platform",
        _PLAIN,
        {
            "chassis_serial_number": "The serial number of the card's chassis",
            "slot_number": "Its slot in the chassis, counting switches",
            "tray_index": "Its tray in the chassis, not counting switches",
            "host_id": "Its node within the slot",
            "peer_type": "Direct Connected or Switch Connected: how NVLink reaches its peers",
            "module_id": "Its number within the node",
        },
    ),
    _extra("platform.gpu_fabric_guid", "The card's id in the fabric", _HEX_64),
    _extra("hostname", "The host name that is stored on the card"),
    _extra("bbx.time_run", "How long the card has run with a driver loaded", (str, "seconds")),
)
