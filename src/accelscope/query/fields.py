"""The fields of --query-gpu and --query-compute-apps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, Process
from accelscope.query import cells
from accelscope.query.cells import CardRow, Field
from accelscope.query.owners import APP_OWNERS, CARD_OWNERS
from accelscope.query.throttling import THROTTLING

_MIB = (cells.mebibytes, "MiB")
_PERCENT = (cells.percent, "%")
_WATTS = (cells.hundredths, "W")
_MHZ = (cells.whole, "MHz")
_MEANINGS = {name: f.metadata["meaning"] for name, f in Accelerator.__dataclass_fields__.items()}


class Subject(NamedTuple):
    """What one of the two flags can ask for."""

    flag: str
    named: tuple[Field, ...]
    model: type
    holder: str

    def fields(self) -> Iterator[Field]:
        """Where a figure of the model has the name of one of nvidia-smi's, theirs wins."""
        yield from self.named
        if self.model is Accelerator:
            from accelscope.query.extra import EXTRA_FIELDS  # Few queries get this far.

            yield from EXTRA_FIELDS
        from accelscope.query.declared import declared_fields

        taken = {name for field in self.named for name in field.names.split()}
        yield from (f for f in declared_fields(self.model, self.holder) if f.name not in taken)

    def find(self, name: str) -> Field | None:
        wanted = name.lower()
        return next((f for f in self.fields() if wanted in f.names.lower().split()), None)

    def help(self) -> str:
        """In nvidia-smi's layout, from which exporters learn the fields."""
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
    """NVIDIA has two figures where other makers have the one named `others`."""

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
    _card("temperature.memory", "memory_temperature_celsius", cells.whole)._replace(lacking="N/A"),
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
        "display_mode", "Deprecated, as in nvidia-smi", lambda _: cells.Written(cells.DEPRECATED)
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

CARDS = Subject("--query-gpu", _CARD_FIELDS, Accelerator, "card")
APPS = Subject("--query-compute-apps", _APP_FIELDS, Process, "process")
