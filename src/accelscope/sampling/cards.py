"""Builds a snapshot's `Accelerator` from a driver's reading, and range-checks every figure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import lru_cache
from operator import attrgetter

from accelscope.attribution.attributor import Attributor
from accelscope.attribution.namespaces import Numbering
from accelscope.host import pci
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import BYTES, PERCENT, checked, within
from accelscope.model.reading import CardReading, Figures, ProcessReading
from accelscope.model.snapshot import (
    NO_HISTORY,
    NO_SOURCE,
    Accelerator,
    Engines,
    Partition,
    Process,
)
from accelscope.model.units import utc_text
from accelscope.sampling.backend import CardState
from accelscope.sampling.health import card_health
from accelscope.sampling.idle import checked_utilization
from accelscope.sampling.namespaces import numbering_of
from accelscope.vendors.catalog import Vendor

_NAMES = tuple(declared.name for declared in fields(Accelerator))
_UNMEASURED: Figures = dict.fromkeys(_NAMES, NO_SOURCE)
_NOT_IN_SYSFS = Absent(Reason.UNSUPPORTED, "sysfs does not list the card on the PCI bus")
_UNBOUND = Absent(Reason.UNSUPPORTED, "no kernel driver is bound to the card")
_NO_EVIDENCE = Absent(Reason.NOT_REQUESTED, "the card has no process to ask the driver about")
_OUTSIDE = Absent(
    Reason.OTHER_NAMESPACE,
    "outside the host's pid namespace the driver lists only some processes; "
    "run with the host's (--pid=host, hostPID: true)",
)
_UNNAMED_BITS = Absent(
    Reason.UNSUPPORTED, "the driver's bits have no names, and may only say that the card is idle"
)
# These reasons are about one process, and say little about what the driver can measure.
_TRANSIENT = (Reason.NO_BASELINE, Reason.EXITED)


def build_card(
    vendor: Vendor | None, state: CardState, host: Host, attributor: Attributor
) -> Accelerator:
    """Combines a card's reading with sysfs, its health issues and the owners of its processes."""
    reading = state.reading
    if vendor and vendor.hides_other_namespaces and not attributor.runs_in_initial_namespace:
        reading = _outside_host_namespace(reading)
    values: Figures = dict.fromkeys(_NAMES, reading.fault) if reading.fault else _UNMEASURED.copy()
    values["manufacturer"] = vendor.name if vendor else "unknown"
    values |= _from_sysfs(vendor, state, host)
    values |= reading.figures
    values |= state.identity
    if not isinstance(values["id"], str):
        address = values["bus_address"]
        place = address if isinstance(address, str) else values["index"]
        values["id"] = f"{values['manufacturer']}-{place}"
    values = _within_total(checked(Accelerator, values))
    values |= card_health(values, reading, host, state.on_bus)
    values["throttle_reasons"] = _true_throttle_reasons(values)
    if not isinstance(values["partitions"], Absent):
        values["partitions"] = tuple(map(_checked_partition, values["partitions"]))
    values["slices"] = values["claims"] = ()
    values["timestamp"] = utc_text(state.wall_time)
    values["processes_incomplete"] = reading.processes_incomplete
    if isinstance(reading.processes, Absent):
        values["processes"] = reading.processes
        return Accelerator(**values | _capabilities(reading, reading.processes))

    total = values["memory_total_bytes"]
    memory_limit = (
        total if isinstance(total, int) and values["memory_kind"] == "dedicated" else BYTES[1]
    )
    numbering = Numbering.UNKNOWN
    if reading.processes and attributor.needs_numbering:
        numbering = numbering_of(vendor, values["driver_version"], host)
    processes = tuple(
        _process(row, memory_limit, attributor, state.ended, vendor, numbering)
        for row in sorted(reading.processes, key=attrgetter("pid"))
    )
    counted = {row.pid for row in reading.processes if row.pid_is_local}
    values["processes"] = checked_utilization(values, processes, counted)
    values |= _capabilities(reading, processes)
    return Accelerator(**values)


def _outside_host_namespace(reading: CardReading) -> CardReading:
    """Marks the process list as incomplete, for a reading from outside the host's pid namespace."""
    if isinstance(reading.processes, Absent):
        return reading
    if reading.processes:
        return reading._replace(processes_incomplete=reading.processes_incomplete or _OUTSIDE)
    # An answer with no process does not show that the driver can measure. An error is kept.
    refusal = reading.cores_answer if isinstance(reading.cores_answer, Absent) else None
    return reading._replace(processes=_OUTSIDE, processes_incomplete=None, cores_answer=refusal)


def _capabilities(reading: CardReading, processes: tuple[Process, ...] | Absent) -> Figures:
    """Works out whether the driver measures each process's memory and utilization.

    The processes' figures are the best evidence. With no process, the reading may still say how the
    driver answered.
    """
    if isinstance(processes, Absent):
        memory, cores = processes, reading.cores_answer or processes
        return {"measures_process_memory": memory, "measures_process_cores": cores}
    unknown = reading.processes_incomplete or _NO_EVIDENCE
    sizes = [process.memory_used_bytes for process in processes]
    loads = [process.cores_utilization_percent for process in processes]
    return {
        "measures_process_memory": _evidence(sizes) or reading.memory_answer or unknown,
        "measures_process_cores": _evidence(loads) or reading.cores_answer or unknown,
    }


def _evidence(figures: Sequence[float | Absent]) -> bool | Absent | None:
    """Returns True if any figure was measured, else the most telling reason, or None if empty."""
    absent = [value for value in figures if type(value) is Absent]
    if len(absent) < len(figures):
        return True
    return min(absent, key=lambda why: why.reason in _TRANSIENT, default=None)


def _from_sysfs(vendor: Vendor | None, state: CardState, host: Host) -> Figures:
    """Reads the figures that sysfs has even if the driver does not answer. None wakes the card."""
    address = state.identity.get("bus_address")
    if not isinstance(address, str):
        return {}
    if state.on_bus and not state.reading.fault:  # Then it is still as the last scan found it.
        driver, numa_node = state.on_bus.driver, state.on_bus.numa_node
    else:
        folder = f"{pci.DEVICES}/{address}"
        if not (driver := pci.driver_name(host, folder)) and not host.exists(folder):
            return {"driver": _NOT_IN_SYSFS, "numa_node": _NOT_IN_SYSFS}
        numa_node = pci.numa_node(host, folder)
    figures: Figures = {"driver": driver or _UNBOUND, "numa_node": numa_node}
    if (on_bus := state.on_bus or pci.device_at(host, address)) and on_bus.device is not None:
        figures["pci_id"] = f"{on_bus.vendor:04x}:{on_bus.device:04x}"
    if vendor and state.on_bus and "name" not in state.identity:
        figures["name"] = pci.product_name(vendor.title, vendor.pci_vendor, state.on_bus.device)
    return figures


def _within_total(values: Figures) -> Figures:
    """Makes used, free and reserved memory absent where they exceed the total."""
    total = values["memory_total_bytes"]
    for name in ("memory_used_bytes", "memory_free_bytes", "memory_reserved_bytes"):
        if isinstance(total, int) and isinstance(values.get(name), int):
            values[name] = within((0, total), values[name])
    return values


def _true_throttle_reasons(values: Figures) -> tuple[str, ...] | Absent:
    """Drops the throttle reasons that drivers also report when idle: power cap and unnamed bits."""
    reasons: tuple[str, ...] | Absent = values["throttle_reasons"]
    if isinstance(reasons, Absent) or not reasons:
        return reasons
    watts, limit = values["power_usage_watts"], values["power_limit_watts"]
    busy = values["cores_utilization_percent"]
    if busy == 0 and all(reason.startswith("0x") for reason in reasons):
        return _UNNAMED_BITS
    if isinstance(watts, Absent) or isinstance(limit, Absent):
        is_idle = busy == 0
    else:
        is_idle = watts < limit / 2 and (isinstance(busy, Absent) or busy < 50)
    return tuple(reason for reason in reasons if reason != "power_cap") if is_idle else reasons


def _checked_partition(partition: Partition) -> Partition:
    sizes = {name: getattr(partition, name) for name in ("memory_total_bytes", "memory_used_bytes")}
    return replace(partition, **_within_total(checked(Partition, sizes)))


@lru_cache(maxsize=256)  # Most processes have the same figures, which are zeros.
def _checked_engines(percents: tuple[tuple[str, float], ...]) -> Engines | Absent:
    results = (within(PERCENT, percent) for _, percent in percents)
    return next((result for result in results if isinstance(result, Absent)), Engines(percents))


def _process(
    row: ProcessReading,
    memory_limit: float,
    attributor: Attributor,
    ended: float,
    vendor: Vendor | None,
    numbering: Numbering,
) -> Process:
    nodes = vendor.nodes if vendor else ("/dev/dri/", "/dev/accel/")
    info = attributor.who(row.pid, ended, None if row.pid_is_local else nodes, numbering)
    memory, cores, engines = row.memory_used_bytes, row.cores_utilization_percent, row.engines
    if type(engines) is not Absent:
        engines = _checked_engines(tuple(engines.items()))
    return Process(
        row.pid,
        info.name,
        info.user,
        info.uid,
        memory if type(memory) is Absent else within((0, memory_limit), memory),
        cores if type(cores) is Absent else within(PERCENT, cores),
        engines,
        row.kinds,
        row.partition,
        None,
        info.owner,
        info.command,
        info.start_time,
        info.cpu_percent,
        info.host_memory_bytes,
        info.parent_pid,
        info.working_directory,
        NO_HISTORY,
    )
