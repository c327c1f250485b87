"""The one shape that every surface carries. None means "does not apply", never "unknown".

A new field goes at the end of its class, since a pickle holds the values in this order.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from enum import Enum
from typing import Any

from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import BYTES, CELSIUS, COUNT, MEGAHERTZ, PERCENT, SIZE, WATTS, figure
from accelscope.model.frozen import frozen

SCHEMA_VERSION = 1
GROUPINGS = ("user", "pod", "container", "job")  # The owners that use can be summed by.
NO_SOURCE = Absent(Reason.UNSUPPORTED, "this driver has no such figure")
STORED_EARLIER = Absent(Reason.UNSUPPORTED, "the recording is older than this figure")
_LOAD = (0, 1e9)


class Engines(dict[str, float]):
    """Percentages by engine name. Frozen, and unlike a mapping proxy it hashes and pickles."""

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a snapshot cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type[Engines], tuple[dict[str, float]]]:
        return Engines, (dict(self),)


@frozen
class Owner:
    """The container, pod or job that a process runs in."""

    runtime: str | None = figure(
        "docker, podman, containerd, crio, lxc, nspawn, apptainer, singularity or enroot"
    )
    container_id: str | None = figure("64 hex digits; else a name, or Apptainer's pid")
    pod_uid: str | None = figure("The Kubernetes pod's UID")
    namespace: str | Absent | None = figure("The pod's namespace")
    pod: str | Absent | None = figure("The pod's name")
    container: str | Absent | None = figure("The container's name")
    slurm_job: str | Absent | None = figure("The Slurm job's number")
    slurm_sluid: str | None = figure("The Slurm job's SLUID, if its cgroup is named by that")
    job: str | Absent | None = figure("The batch job's id, under any scheduler", default=None)
    scheduler: str | None = figure("slurm, pbs, lsf, sge or htcondor", default=None)


@frozen
class Process:
    """One process's use of one card, or of one partition of it."""

    pid: int = figure("The process id, as the driver gave it")
    name: str | Absent = figure("The kernel's name for the process")
    user: str | Absent = figure("The real user's name, or the uid as text if it has no name")
    uid: int | Absent = figure("The real user's id")
    memory_used_bytes: int | Absent = figure("Memory that it holds on this card", BYTES)
    cores_utilization_percent: float | Absent = figure("Its own share of the card's time", PERCENT)
    engines: Mapping[str, float] | Absent = figure("Percent busy, for each engine that is known")
    kinds: tuple[str, ...] | None = figure("compute, graphics or mps, where the driver tells")
    partition: str | Absent | None = figure("The id of the partition that it runs in")
    slice: str | Absent | None = figure("The name of the slice that it runs in")
    owner: Owner | Absent | None = figure("Null, and not absent, for a process of the host")
    command: str | Absent = figure("The command line, cut at 4,096 bytes")
    start_time: str | Absent = figure("When it started, in UTC")
    cpu_percent: float | Absent = figure("CPU use since the last reading; 100 is one core")
    host_memory_bytes: int | Absent = figure("Resident host memory")
    parent_pid: int | Absent = figure("The parent's process id")
    working_directory: str | Absent = figure(
        "Its working directory, which is withheld wherever its command line is", default=NO_SOURCE
    )


@frozen
class Ancestor:
    """A parent, grandparent or earlier ancestor of a process that uses a card."""

    pid: int = figure("The process id")
    name: str | Absent = figure("The kernel's name for the process")
    parent_pid: int = figure("The parent's process id")


@frozen
class Activity:
    """How busy each unit was since the last reading, from the card's profiling counters."""

    engine_percent: float | Absent = figure("Time that any kernel or graphics work ran", PERCENT)
    sm_percent: float | Absent = figure("Time that an SM had work, averaged over SMs", PERCENT)
    sm_occupancy_percent: float | Absent = figure("Resident warps, of the most that fit", PERCENT)
    tensor_percent: float | Absent = figure("Time that the tensor cores were active", PERCENT)
    memory_percent: float | Absent = figure("Memory bandwidth in use, of the maximum", PERCENT)
    fp64_percent: float | Absent = figure("Time that the FP64 units were active", PERCENT)
    fp32_percent: float | Absent = figure("Time that the FP32 units were active", PERCENT)
    fp16_percent: float | Absent = figure("Time that the FP16 units were active", PERCENT)


@frozen
class Partition:
    """A hardware partition of a card, such as a MIG instance."""

    id: str = figure("The vendor's UUID, else built from the card's id")
    profile: str | Absent = figure("The vendor's name for its shape, such as 1g.10gb")
    memory_total_bytes: int | Absent = figure("Its memory, as read from the driver", SIZE)
    memory_used_bytes: int | Absent = figure("Memory in use", BYTES)
    gpu_instance_id: int | Absent | None = figure("MIG's GPU instance id", default=None)
    compute_instance_id: int | Absent | None = figure("MIG's compute instance id", default=None)
    activity: Activity | Absent = figure("The activity of its GPU instance", default=NO_SOURCE)


@frozen
class SliceEnforcement:
    """What holds each cap of a slice."""

    memory: str = figure("driver, preload or none")
    cores: str = figure("driver, preload, weight or none")


@frozen
class Slice:
    """A capped share of a card. Its use is never clamped, so a cap that does not hold shows."""

    name: str = figure("Its name in the ledger")
    owner: Owner | Absent | None = figure("The container or pod that uses it, or that it is for")
    memory_limit_bytes: int = figure("Its cap on memory")
    cores_limit_percent: int | None = figure("Its share of the card's time, or its weight")
    enforcement: SliceEnforcement = figure("What holds each cap")
    memory_used_bytes: int | Absent = figure("Memory that its processes hold")
    cores_utilization_percent: float | Absent = figure("Its processes' share of the card's time")
    memory_over_limit: bool | Absent = figure("It holds more memory than its cap")
    cores_over_limit: bool | Absent | None = figure("It is over 5 points above its share of time")


@frozen
class ErrorEvent:
    """All events of one code since this command began to watch the card."""

    code: int = figure("The vendor's code, such as NVIDIA's XID")
    count: int = figure("How many were seen")
    last_seen: str = figure("The time of the reading that found the newest, in UTC")


@frozen
class HealthIssue:
    """Something that is wrong with a card."""

    code: str = figure("A stable name for the kind of issue, such as row_remap_pending")
    severity: str = figure("fault, which keeps new work off the card, or warning")
    detail: str = figure("What was seen, and what to do about it")


@frozen
class Claim:
    """A card, or a partition of it, that `select` has set aside for a command."""

    pid: int | Absent = figure("The process that it was claimed for")
    user: str | Absent = figure("Whose it is: a name, or the uid as text")
    partition: str | None = figure("The id of the partition, if only that is claimed")

    def __str__(self) -> str:
        who = self.user if isinstance(self.user, str) else "an unknown user"
        return f"{who} (pid {self.pid})" if isinstance(self.pid, int) else who


@frozen
class Accelerator:
    """One card."""

    id: str = figure("The vendor's UUID, else MANUFACTURER-BUSADDRESS, else MANUFACTURER-INDEX")
    manufacturer: str = figure("The maker, in lower case")
    index: int = figure("The vendor tool's number for the card")
    timestamp: str = figure("When this card was read, in UTC")
    name: str | Absent = figure("The product's name")
    bus_address: str | Absent | None = figure("The PCI address as sysfs writes it; null off PCI")
    driver: str | Absent = figure("The kernel driver's name")
    driver_version: str | Absent = figure("The driver's version, or an in-tree driver's kernel's")
    serial: str | Absent = figure("The board's serial number")
    pci_id: str | Absent = figure("The PCI vendor and device ids, such as 10de:2330")
    vbios_version: str | Absent = figure("The version of the board's BIOS")
    compute_capability: str | Absent = figure("CUDA's compute capability, such as 9.0")
    numa_node: int | Absent = figure("The nearest NUMA node", (0, 65_535))
    memory_kind: str | Absent = figure("dedicated, or unified with the host's")
    memory_total_bytes: int | Absent = figure("The card's memory", SIZE)
    memory_used_bytes: int | Absent = figure("Memory in use, as the vendor's tool counts it", BYTES)
    memory_free_bytes: int | Absent = figure("Memory that can still be allocated", BYTES)
    memory_reserved_bytes: int | Absent = figure("Memory that the driver keeps for itself", BYTES)
    cores_utilization_percent: float | Absent = figure("Time that the cores were busy", PERCENT)
    memory_controller_utilization_percent: float | Absent = figure(
        "Time that memory was read or written, not how full it is", PERCENT
    )
    encoder_utilization_percent: float | Absent = figure("Time the encoder was busy", PERCENT)
    decoder_utilization_percent: float | Absent = figure("Time the decoder was busy", PERCENT)
    temperature_celsius: float | Absent = figure("The chip's temperature", CELSIUS)
    memory_temperature_celsius: float | Absent = figure("The memory's temperature", CELSIUS)
    power_usage_watts: float | Absent = figure("Power drawn", WATTS)
    power_limit_watts: float | Absent = figure("The power limit in force", (0.001, WATTS[1]))
    power_limit_configured_watts: float | Absent = figure(
        "The limit set through the driver; a lower one may be in force", (0.001, WATTS[1])
    )
    energy_joules: float | Absent = figure("Energy used since the driver loaded", (0, 1e13))
    cores_clock_megahertz: float | Absent = figure("The cores' clock", MEGAHERTZ)
    cores_clock_max_megahertz: float | Absent = figure("The cores' top clock", (1, MEGAHERTZ[1]))
    memory_clock_megahertz: float | Absent = figure("The memory's clock", MEGAHERTZ)
    memory_clock_max_megahertz: float | Absent = figure("The memory's top clock", (1, MEGAHERTZ[1]))
    graphics_clock_megahertz: float | Absent = figure(
        "The graphics clock, where it is not the cores'", MEGAHERTZ
    )
    graphics_clock_max_megahertz: float | Absent = figure(
        "The top graphics clock", (1, MEGAHERTZ[1])
    )
    performance_state: int | Absent = figure("From 0, the fastest, to 15", (0, 15))
    throttle_reasons: tuple[str, ...] | Absent = figure("What holds the clocks down now")
    fan_percent: float | Absent = figure(
        "The intended fan speed, which may exceed the nominal maximum", (0, 200)
    )
    fan_rpm: int | Absent = figure("The fan's speed", (0, 50_000))
    pcie_generation: int | Absent = figure("The link's generation now", (1, 10))
    pcie_generation_max: int | Absent = figure("The link's highest generation", (1, 10))
    pcie_width_lanes: int | Absent = figure("The link's width now", (1, 32))
    pcie_width_max_lanes: int | Absent = figure("The link's greatest width", (1, 32))
    pcie_receive_bytes_per_second: int | Absent = figure(
        "Traffic to the card", (0, 2**41), slow=True
    )
    pcie_transmit_bytes_per_second: int | Absent = figure(
        "Traffic from the card", (0, 2**41), slow=True
    )
    ecc_corrected_errors: int | Absent = figure("Corrected errors since the driver loaded", COUNT)
    ecc_uncorrected_errors: int | Absent = figure(
        "Uncorrected errors since the driver loaded", COUNT
    )
    error_events: tuple[ErrorEvent, ...] | Absent = figure("Events seen by a long-running command")
    unhealthy: bool | Absent = figure("The card has a health issue that is a fault")
    compute_mode: str | Absent = figure("default, exclusive_process or prohibited")
    persistence_mode: bool | Absent = figure("The driver stays loaded while nothing uses the card")
    display_active: bool | Absent = figure("A display is set up on the card")
    mig_mode: bool | Absent = figure("MIG is on, with or without instances")
    partitions: tuple[Partition, ...] | Absent = figure("Empty when the card is not partitioned")
    slices: tuple[Slice, ...] | Absent = figure("Its slices in the ledger")
    measures_process_memory: bool | Absent = figure("True if the driver gives a process's memory")
    measures_process_cores: bool | Absent = figure("True if it gives a process's use of the cores")
    processes: tuple[Process, ...] | Absent = figure("Who uses the card")
    processes_incomplete: Absent | None = figure("Why the list may lack some processes")
    health_issues: tuple[HealthIssue, ...] | Absent = figure("What is wrong with it, faults first")
    activity: Activity | Absent = figure("Profiling figures, from a long-running command")
    power_limit_default_watts: float | Absent = figure(
        "The power limit that the card starts with", (0.001, WATTS[1])
    )
    power_limit_min_watts: float | Absent = figure("The lowest power limit that can be set", WATTS)
    power_limit_max_watts: float | Absent = figure(
        "The highest power limit that can be set", (0.001, WATTS[1])
    )
    claims: tuple[Claim, ...] | Absent = figure("Who has claimed it through select")


class BackendState(str, Enum):
    OK = "ok"
    DEGRADED = "degraded"
    FAILED = "failed"
    NOT_PRESENT = "not_present"

    def __str__(self) -> str:
        return self.value


@frozen
class Backend:
    """One way of reading cards: a vendor's library, or the kernel's DRM files."""

    name: str = figure("The vendor's name, or drm")
    state: BackendState = figure("Degraded when only some of its cards could be read")
    reason: Reason | None = figure("Given when degraded or failed")
    detail: str | None = figure("For people")


@frozen
class HostUsage:
    """The CPU, memory and load of the machine that holds the cards."""

    cpu_percent: float | Absent = figure(
        "CPU use since the last reading; 100 is all CPUs together", PERCENT
    )
    cpu_count: int | Absent = figure("Logical CPUs that are online", (1, 2**20))
    memory_total_bytes: int | Absent = figure("The host's memory", BYTES)
    memory_used_bytes: int | Absent = figure("The total, less what is available to programs", BYTES)
    swap_total_bytes: int | Absent = figure("Swap space", BYTES)
    swap_used_bytes: int | Absent = figure("Swap space in use", BYTES)
    load_1_minute: float | Absent = figure("The load average over 1 minute", _LOAD)
    load_5_minutes: float | Absent = figure("The load average over 5 minutes", _LOAD)
    load_15_minutes: float | Absent = figure("The load average over 15 minutes", _LOAD)


@frozen
class Snapshot:
    """One reading of a machine."""

    timestamp: str = figure("When the snapshot was put together, in UTC")
    node: str = figure("The host's name")
    source: str = figure("live, or recording")
    backends: tuple[Backend, ...] = figure("Every backend, present or not")
    accelerators: tuple[Accelerator, ...] = figure("Every card, once")
    host: HostUsage | Absent = figure("The host's CPU, memory and load", default=NO_SOURCE)
    ancestors: tuple[Ancestor, ...] | Absent = figure(
        "The ancestors of the cards' processes, once each and without pid 1", default=NO_SOURCE
    )

    def to_dict(self) -> dict[str, Any]:
        """The snapshot as `accelscope --json` prints it."""
        from accelscope.model.encode import encode

        return {"schema": SCHEMA_VERSION, **encode(self)}


def _unpickle(item: Any, values: list[Any]) -> None:
    """Restores the fields, and fills in those that the pickle's release did not have yet."""
    for position, declared in enumerate(fields(item)):
        missing = None if declared.default is None else STORED_EARLIER
        value = values[position] if position < len(values) else missing
        object.__setattr__(item, declared.name, value)
    is_before_jobs = isinstance(item, Owner) and len(values) < len(fields(item))
    if is_before_jobs and (item.slurm_job or item.slurm_sluid):
        object.__setattr__(item, "job", item.slurm_job)
        object.__setattr__(item, "scheduler", "slurm")


for _model in (Owner, Process, Partition, Accelerator, Snapshot):
    _model.__setstate__ = _unpickle  # type: ignore[union-attr]
