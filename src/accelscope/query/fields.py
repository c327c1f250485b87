"""Lists the fields of --query-gpu and --query-compute-apps.

Besides nvidia-smi's own fields, there are fields for a process's owner, and one for each metric of
the model under its name in the Python API.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from accelscope.model.absent import Absent
from accelscope.model.annotations import shapes
from accelscope.model.snapshot import Accelerator, Activity, Owner, Process
from accelscope.query import cells
from accelscope.query.cells import UNKNOWN_ERROR, AppRow, CardRow, Escaped, Field, marker, one_cell
from accelscope.vendors.common.nvml.abi import THROTTLE_REASONS
from accelscope.views.wording import owner_text

Name = str | Absent | None
Reader = Callable[[Process], Name]

_BITS = {name: bit for bit, name in THROTTLE_REASONS.items()}
_FLAGS = {
    "gpu_idle": "idle",
    "applications_clocks_setting": "application_clocks",
    "sw_power_cap": "power_cap",
    "hw_slowdown": "hardware_slowdown",
    "hw_thermal_slowdown": "hardware_thermal",
    "hw_power_brake_slowdown": "power_brake",
    "sw_thermal_slowdown": "software_thermal",
    "sync_boost": "sync_boost",
}

_MIB = (cells.mebibytes, "MiB")
_PERCENT = (cells.percent, "%")
_WATTS = (cells.hundredths, "W")
_MHZ = (cells.whole, "MHz")
_MEANINGS = {name: f.metadata["meaning"] for name, f in Accelerator.__dataclass_fields__.items()}


def declared_fields(model: type, holder: str) -> Iterator[Field]:
    """Yields a field for each simple attribute of `model`, which a row holds as `holder`."""
    for declared in fields(model):
        if shapes(model)[declared.name].kind in (str, int, float, bool, tuple[str, ...]):
            meaning = declared.metadata["meaning"]
            read = attrgetter(f"{holder}.{declared.name}")
            yield Field(declared.name, meaning, read, _plain, is_slow=declared.metadata["slow"])
        elif declared.name == "activity":
            for part in fields(Activity):
                meaning = f"{part.metadata['meaning']}, in a loop"
                yield Field(f"activity.{part.name}", meaning, partial(_activity, part.name), _plain)
        elif declared.name == "health_issues":
            yield Field(declared.name, "The codes of its health issues", _health_codes, _plain)


def _activity(name: str, row: CardRow) -> object:
    activity = row.card.activity
    return activity if isinstance(activity, Absent) else getattr(activity, name)


def _health_codes(row: CardRow) -> tuple[str, ...] | Absent:
    issues = row.card.health_issues
    return issues if isinstance(issues, Absent) else tuple(issue.code for issue in issues)


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return " ".join(value) or "none"
    return str(round(value, 3) if isinstance(value, float) else value)


def _of_owner(read: Callable[[Owner], Name]) -> Reader:
    return lambda process: (
        read(process.owner) if isinstance(process.owner, Owner) else process.owner
    )


def _container(owner: Owner) -> Name:
    if isinstance(owner.container, str) or owner.container_id is None:
        return owner.container
    return owner.container_id[:12]


def _summary(process: Process) -> Name:
    owner = process.owner
    return owner if isinstance(owner, Absent) else owner_text(owner).replace(", ", " ")


_PARTS: tuple[tuple[str, str, Reader], ...] = (
    ("user", "The user's name", lambda process: process.user),
    ("container", "The container's name, or the start of its id", _of_owner(_container)),
    ("container_id", "The container's id", _of_owner(lambda owner: owner.container_id)),
    ("pod", "The Kubernetes pod's name", _of_owner(lambda owner: owner.pod)),
    ("pod_uid", "The pod's UID", _of_owner(lambda owner: owner.pod_uid)),
    ("namespace", "The pod's namespace", _of_owner(lambda owner: owner.namespace)),
    ("job", "The batch job's id, under any scheduler", _of_owner(lambda owner: owner.job)),
    ("slurm_job", "The Slurm job's number", _of_owner(lambda owner: owner.slurm_job)),
    ("scheduler", "slurm, pbs, lsf, sge or htcondor", _of_owner(lambda owner: owner.scheduler)),
    ("owner", "The job, pod or container in words, or host", _summary),
)


def _of_process(read: Reader, row: AppRow) -> Name:
    return read(row.process)


def _of_card(read: Reader, row: CardRow) -> Name:
    """Joins one owner field of all the card's processes with semicolons, without repeats."""
    card = row.card
    if isinstance(card.processes, Absent):
        return card.processes
    names = (*map(read, card.processes), card.processes_incomplete)
    texts = (marker(n, UNKNOWN_ERROR) if isinstance(n, Absent) else one_cell(n) for n in names if n)
    return Escaped(";".join(dict.fromkeys(texts))) or None


# [N/A] means "in no pod" here, so an owner that is unknown must look different.
APP_OWNERS = tuple(
    Field(names, meaning, partial(_of_process, read), absent_text=UNKNOWN_ERROR)
    for names, meaning, read in _PARTS
)
CARD_OWNERS = tuple(
    Field(names, f"{meaning}, of each process", partial(_of_card, read), absent_text=UNKNOWN_ERROR)
    for names, meaning, read in _PARTS
)


def _mask(row: CardRow) -> int | Absent | None:
    """Returns the throttle reasons as NVML's bit mask.

    Returns None if a reason has no NVML bit, since a throttled card could then look unthrottled.
    """
    reasons = row.card.throttle_reasons
    if isinstance(reasons, Absent):
        return reasons
    mask = 0
    for reason in reasons:
        if reason in _BITS:
            mask |= _BITS[reason]
        # A bit from a newer driver, which has no name here.
        elif reason.startswith("0x") and row.card.manufacturer == "nvidia":
            mask |= int(reason, 16)
        else:
            return None
    return mask


def _state(reason: str, row: CardRow) -> str | Absent | None:
    reasons = row.card.throttle_reasons
    if isinstance(reasons, Absent):
        return reasons
    if reason in reasons:
        return "Active"
    return None if _mask(row) is None else "Not Active"


def _names(suffix: str) -> str:
    return f"clocks_event_reasons.{suffix} clocks_throttle_reasons.{suffix}"


THROTTLING = (
    Field(
        _names("active"), "What holds the clocks down, as NVML's mask", _mask, "0x{:016X}".format
    ),
    *(
        Field(_names(flag), "Active or Not Active", partial(_state, reason))
        for flag, reason in _FLAGS.items()
    ),
)


class FieldSet(NamedTuple):
    """The set of fields that --query-gpu or --query-compute-apps accepts."""

    flag: str
    named: tuple[Field, ...]
    model: type
    holder: str

    def fields(self) -> Iterator[Field]:
        """Yields every field. If the model and nvidia-smi share a name, nvidia-smi's field wins."""
        yield from self.named
        if self.model is Accelerator:
            from accelscope.query.extra_fields import EXTRA_FIELDS  # Few queries get this far.

            yield from EXTRA_FIELDS

        taken = {name for field in self.named for name in field.names.split()}
        yield from (f for f in declared_fields(self.model, self.holder) if f.name not in taken)

    def find(self, name: str) -> Field | None:
        wanted = name.lower()
        return next((f for f in self.fields() if wanted in f.names.lower().split()), None)

    def help(self) -> str:
        """Lists the fields in nvidia-smi's layout, which exporters parse to discover them."""
        entries = (
            " or ".join(f'"{name}"' for name in field.names.split()) + f"\n{field.meaning}.\n\n"
            for field in self.fields()
        )
        title = f'List of valid properties to query for the switch "{self.flag}":'
        return f"{title}\n\n{''.join(entries)}"


def _card(
    names: str, figure: str, write: Callable[[Any], str] = str, unit: str | None = None
) -> Field:
    return Field(names, _MEANINGS[figure], attrgetter(f"card.{figure}"), write, unit)


def _split_on_nvidia(field: Field, others: str, meaning: str) -> Field:
    """Makes a field fall back on the metric `others` for cards of other vendors.

    NVIDIA reports two metrics where the other vendors have only that one.
    """

    def read(row: CardRow) -> object:
        value = field.read(row)
        is_one = isinstance(value, Absent) and row.card.manufacturer != "nvidia"
        return getattr(row.card, others) if is_one else value

    return field._replace(read=read, meaning=meaning)


def _address_part(name: str, position: int, digits: int) -> Field:
    def write(address: str) -> str:
        return f"0x{int(address.replace('.', ':').split(':')[position], 16):0{digits}X}"

    return _card(f"pci.{name}", "bus_address", write)._replace(meaning=f"The PCI {name}, in hex")


def _device_id(pci_id: str) -> str:
    vendor, _, device = pci_id.upper().partition(":")
    return f"0x{device}{vendor}"


_TIMESTAMP = Field("timestamp", "When the card was read, in local time", attrgetter("timestamp"))
_MANUFACTURER = _card("manufacturer", "manufacturer")
_BUS_ID = _card("pci.bus_id gpu_bus_id", "bus_address", cells.bus_id)._replace(
    meaning="The PCI address, such as 00000000:0C:00.0"
)

_CARD_FIELDS = (
    _TIMESTAMP,
    Field("index", "The card's number, counted from 0 across all vendors", attrgetter("number")),
    Field("count", "How many cards the machine has", attrgetter("card_count")),
    _card("name gpu_name", "name"),
    _card("uuid gpu_uuid", "id"),
    _card("serial gpu_serial", "serial"),
    _card("driver_version", "driver_version"),
    _card("kmd_version", "driver_version"),
    _card("vbios_version", "vbios_version"),
    _card("compute_cap", "compute_capability"),
    _BUS_ID,
    _address_part("domain", 0, 4),
    _address_part("bus", 1, 2),
    _address_part("device", 2, 2),
    _card("pci.device_id", "pci_id", _device_id)._replace(meaning="The device and vendor ids"),
    _card("memory.total", "memory_total_bytes", *_MIB),
    _card("memory.used", "memory_used_bytes", *_MIB),
    _card("memory.free", "memory_free_bytes", *_MIB),
    _card("memory.reserved", "memory_reserved_bytes", *_MIB),
    _card("utilization.gpu", "cores_utilization_percent", *_PERCENT),
    _card("utilization.memory", "memory_controller_utilization_percent", *_PERCENT),
    _card("utilization.encoder", "encoder_utilization_percent", *_PERCENT),
    _card("utilization.decoder", "decoder_utilization_percent", *_PERCENT),
    _card("fan.speed", "fan_percent", *_PERCENT),
    _card("temperature.gpu", "temperature_celsius", cells.whole),
    _card("temperature.memory", "memory_temperature_celsius", cells.whole)._replace(
        absent_text="N/A"
    ),
    _card("power.draw", "power_usage_watts", *_WATTS),
    _split_on_nvidia(
        _card("power.limit gpu.power.requested_limit", "power_limit_configured_watts", *_WATTS),
        "power_limit_watts",
        "The power limit set through the driver",
    ),
    _card("enforced.power.limit gpu.power.current_limit", "power_limit_watts", *_WATTS),
    _card("power.default_limit gpu.power.default_limit", "power_limit_default_watts", *_WATTS),
    _card("power.min_limit gpu.power.min_limit", "power_limit_min_watts", *_WATTS),
    _card("power.max_limit gpu.power.max_limit", "power_limit_max_watts", *_WATTS),
    _split_on_nvidia(
        _card("clocks.current.graphics clocks.gr", "graphics_clock_megahertz", *_MHZ),
        "cores_clock_megahertz",
        "The current graphics clock speed",
    ),
    _card("clocks.current.sm clocks.sm", "cores_clock_megahertz", *_MHZ),
    _card("clocks.current.memory clocks.mem", "memory_clock_megahertz", *_MHZ),
    _split_on_nvidia(
        _card("clocks.max.graphics clocks.max.gr", "graphics_clock_max_megahertz", *_MHZ),
        "cores_clock_max_megahertz",
        "The maximum graphics clock speed",
    ),
    _card("clocks.max.sm", "cores_clock_max_megahertz", *_MHZ),
    _card("clocks.max.memory clocks.max.mem", "memory_clock_max_megahertz", *_MHZ),
    _card("pcie.link.gen.current", "pcie_generation"),
    _card("pcie.link.gen.gpucurrent", "pcie_generation"),
    _card("pcie.link.gen.max", "pcie_generation_max"),
    _card("pcie.link.width.current", "pcie_width_lanes"),
    _card("pcie.link.width.max", "pcie_width_max_lanes"),
    _card("pstate", "performance_state", "P{}".format),
    _card("compute_mode", "compute_mode", str.title)._replace(
        meaning="Default, Exclusive_Process or Prohibited"
    ),
    *THROTTLING,
    _card("persistence_mode", "persistence_mode", cells.enabled),
    _card("mig.mode.current", "mig_mode", cells.enabled),
    _card("display_active", "display_active", cells.enabled),
    Field(
        "display_mode", "Deprecated, as in nvidia-smi", lambda _: cells.Escaped(cells.DEPRECATED)
    ),
    _card("ecc.errors.corrected.volatile.total", "ecc_corrected_errors"),
    _card("ecc.errors.uncorrected.volatile.total", "ecc_uncorrected_errors")._replace(
        meaning="Uncorrected errors since the driver loaded"
    ),
    _MANUFACTURER,
    _card("manufacturer_index", "index"),
    *CARD_OWNERS,
)

PROCESS_NAME = Field("process_name name", "The program as it was started", attrgetter("program"))
_APP_FIELDS = (
    _TIMESTAMP,
    _card("gpu_name", "name"),
    _BUS_ID._replace(names="gpu_bus_id"),
    _card("gpu_serial", "serial"),
    _card("gpu_uuid", "id"),
    Field("pid", "The process id", attrgetter("process.pid")),
    PROCESS_NAME,
    Field(
        "used_gpu_memory used_memory",
        "Memory that the process holds on the card",
        attrgetter("process.memory_used_bytes"),
        *_MIB,
    ),
    _MANUFACTURER,
    *APP_OWNERS,
)

CARDS = FieldSet("--query-gpu", _CARD_FIELDS, Accelerator, "card")
APPS = FieldSet("--query-compute-apps", _APP_FIELDS, Process, "process")
