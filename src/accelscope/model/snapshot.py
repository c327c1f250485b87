"""Defines `Snapshot` and its parts, the data that every output and the Python API present.

None means "does not apply". A figure that is unknown is `Absent`. A new field goes at the end of
its class, because a pickle holds the values in this order.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from enum import Enum
from typing import TYPE_CHECKING, Any

from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import BYTES, CELSIUS, COUNT, MEGAHERTZ, PERCENT, SIZE, WATTS, figure
from accelscope.model.frozen import frozen

if TYPE_CHECKING:
    from accelscope.model.plan import CardRef

SCHEMA_VERSION = 1
GROUPINGS = ("user", "pod", "container", "job")  # The owners that use can be summed by.
NO_SOURCE = Absent(Reason.UNSUPPORTED, "this driver has no such metric")
STORED_EARLIER = Absent(
    Reason.UNSUPPORTED, "the recording is from a release that did not have this metric"
)
NO_HISTORY = Absent(Reason.NO_BASELINE, "it takes a history, which `accelscope serve` keeps")
_LOAD = (0, 1e9)


class Engines(dict[str, float]):
    """Utilization by engine name, as a read-only dict that can be hashed and pickled."""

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
        "The container runtime: docker, podman, containerd, crio, lxc, nspawn, apptainer, "
        "singularity or enroot"
    )
    container_id: str | None = figure(
        "The container's id, as 64 hex digits. A container without one has its name here, or "
        "its pid under Apptainer"
    )
    pod_uid: str | None = figure("The Kubernetes pod's UID")
    namespace: str | Absent | None = figure("The pod's namespace")
    pod: str | Absent | None = figure("The pod's name")
    container: str | Absent | None = figure("The container's name")
    slurm_job: str | Absent | None = figure("The Slurm job's number")
    slurm_sluid: str | None = figure(
        "The Slurm job's unique id (SLUID), if its cgroup is named after that id"
    )
    job: str | Absent | None = figure("The batch job's id, under any scheduler", default=None)
    scheduler: str | None = figure(
        "The batch scheduler: slurm, pbs, lsf, sge or htcondor", default=None
    )


@frozen
class Process:
    """One process's use of one card, or of one partition of it."""

    pid: int = figure("The process id that the driver reported")
    name: str | Absent = figure("The process name, as the kernel reports it")
    user: str | Absent = figure(
        "The name of the process's real user, or the uid as text if that user has no name"
    )
    uid: int | Absent = figure("The process's real user id")
    memory_used_bytes: int | Absent = figure("Memory that the process uses on this card", BYTES)
    cores_utilization_percent: float | Absent = figure(
        "The process's utilization: its share of the card's time", PERCENT
    )
    engines: Mapping[str, float] | Absent = figure(
        "The process's utilization of each engine that the driver reports, in percent"
    )
    kinds: tuple[str, ...] | None = figure(
        "How the process uses the card, if the driver reports it: compute, graphics or mps"
    )
    partition: str | Absent | None = figure("The id of the partition that the process runs in")
    slice: str | Absent | None = figure("The name of the slice that the process runs in")
    owner: Owner | Absent | None = figure(
        "The container, pod or job that the process runs in. For a process that runs directly"
        " on the host, this is null and is not listed as absent"
    )
    command: str | Absent = figure("The command line, truncated to 4,096 bytes")
    start_time: str | Absent = figure("When the process started, in UTC")
    cpu_percent: float | Absent = figure(
        "CPU utilization since the previous reading, where 100 is one core"
    )
    host_memory_bytes: int | Absent = figure("The process's resident memory (RSS) on the host")
    parent_pid: int | Absent = figure("The parent's process id")
    working_directory: str | Absent = figure(
        "The process's working directory. It is hidden whenever the command line is hidden",
        default=NO_SOURCE,
    )
    idle_seconds: float | Absent = figure(
        "For how long the process has been measured as idle on this card, or 0 if it is working. "
        "It comes from the history",
        (0, 1e10),
        default=NO_HISTORY,
    )


@frozen
class Ancestor:
    """A parent, grandparent or earlier ancestor of a process that uses a card."""

    pid: int = figure("The process id")
    name: str | Absent = figure("The process name, as the kernel reports it")
    parent_pid: int = figure("The parent's process id")


@frozen
class Activity:
    """How busy each unit was since the last reading, from the card's profiling counters."""

    engine_percent: float | Absent = figure(
        "Share of time in which any compute or graphics work was running", PERCENT
    )
    sm_percent: float | Absent = figure(
        "Share of time in which a streaming multiprocessor (SM) had work, averaged over all SMs",
        PERCENT,
    )
    sm_occupancy_percent: float | Absent = figure(
        "SM occupancy: resident warps as a share of the maximum", PERCENT
    )
    tensor_percent: float | Absent = figure(
        "Share of time in which the tensor cores were active", PERCENT
    )
    memory_percent: float | Absent = figure(
        "Share of the maximum memory bandwidth that was used", PERCENT
    )
    fp64_percent: float | Absent = figure(
        "Share of time in which the FP64 units were active", PERCENT
    )
    fp32_percent: float | Absent = figure(
        "Share of time in which the FP32 units were active", PERCENT
    )
    fp16_percent: float | Absent = figure(
        "Share of time in which the FP16 units were active", PERCENT
    )


@frozen
class Partition:
    """A hardware partition of a card, such as a MIG instance."""

    id: str = figure(
        "The partition's UUID or, if the vendor gives none, an id derived from the card's id"
    )
    profile: str | Absent = figure("The vendor's name for the partition's size, such as 1g.10gb")
    memory_total_bytes: int | Absent = figure(
        "The partition's total memory, as the driver reports it", SIZE
    )
    memory_used_bytes: int | Absent = figure("Memory in use in the partition", BYTES)
    gpu_instance_id: int | Absent | None = figure("The MIG GPU instance id", default=None)
    compute_instance_id: int | Absent | None = figure("The MIG compute instance id", default=None)
    activity: Activity | Absent = figure(
        "Profiling metrics of the partition's GPU instance", default=NO_SOURCE
    )


@frozen
class SliceEnforcement:
    """What enforces each cap of a slice."""

    memory: str = figure(
        "What enforces the memory cap: driver, preload (a preload library) or none"
    )
    cores: str = figure(
        "What enforces the compute cap: driver, preload (a preload library), weight (a "
        "scheduling weight, not a hard cap) or none"
    )


@frozen
class SliceProof:
    """Which caps `preflight` has seen to hold with this card, driver version and library."""

    memory: bool = figure("Whether the memory cap was seen to hold")
    cores: bool = figure("Whether the compute cap, or the weight, was seen to hold")


@frozen
class Slice:
    """A capped share of a card. Its usage is never clamped, so an exceeded cap is visible."""

    name: str = figure("The slice's name")
    owner: Owner | Absent | None = figure(
        "The container or pod that uses the slice, or that it was created for"
    )
    memory_limit_bytes: int = figure("The slice's memory cap")
    cores_limit_percent: int | None = figure(
        "The slice's compute cap, as a share of the card's time, or its scheduling weight"
    )
    enforcement: SliceEnforcement = figure("What enforces each cap")
    memory_used_bytes: int | Absent = figure("Memory that the slice's processes use")
    cores_utilization_percent: float | Absent = figure(
        "The slice's utilization: its processes' share of the card's time"
    )
    memory_over_limit: bool | Absent = figure("Whether the slice uses more memory than its cap")
    cores_over_limit: bool | Absent | None = figure(
        "Whether the slice's utilization exceeds its compute cap by more than 5 percentage points"
    )
    proven: SliceProof | Absent = figure(
        "Which caps `preflight` has measured. `enforcement` alone says only what should hold them",
        default=SliceProof(False, False),
    )


@frozen
class ErrorEvent:
    """All events of one code since this command began to watch the card."""

    code: int = figure("The vendor's error code, such as an NVIDIA XID")
    count: int = figure("The number of events with this code")
    last_seen: str = figure("The time of the reading that found the latest event, in UTC")


@frozen
class HealthIssue:
    """Something that is wrong with a card."""

    code: str = figure("A stable name for the kind of issue, such as row_remap_pending")
    severity: str = figure("Either fault or warning. A fault keeps new work off the card")
    detail: str = figure("What is wrong, and how to fix it")


@frozen
class Claim:
    """A card, or a part of it, that `select` or `run` has set aside for a command."""

    pid: int | Absent = figure("The process that the card was claimed for")
    user: str | Absent = figure("The user who made the claim: a name, or the uid as text")
    partition: str | None = figure(
        "The id of the claimed partition, or null if no partition is claimed"
    )
    slice: str | None = figure(
        "The name of the capped run's slice, if only that share of the card is claimed",
        default=None,
    )

    def __str__(self) -> str:
        who = self.user if isinstance(self.user, str) else "an unknown user"
        return f"{who} (pid {self.pid})" if isinstance(self.pid, int) else who


@frozen
class Accelerator:
    """One card, with its figures, health and processes."""

    id: str = figure(
        "The card's UUID. A card without one has VENDOR-BUSADDRESS, or VENDOR-INDEX if it has"
        " no bus address either"
    )
    manufacturer: str = figure("The vendor's name in lower case, such as nvidia")
    index: int = figure("The card's index, as the vendor's own tool shows it")
    timestamp: str = figure("When this card was read, in UTC")
    name: str | Absent = figure("The product name")
    bus_address: str | Absent | None = figure(
        "The PCI address, such as 0000:3b:00.0, or null if the card is not a PCI device"
    )
    driver: str | Absent = figure("The kernel driver's name")
    driver_version: str | Absent = figure(
        "The driver's version. For a driver that is part of the kernel, the kernel's version"
    )
    serial: str | Absent = figure("The board's serial number")
    pci_id: str | Absent = figure("The PCI vendor and device ids, such as 10de:2330")
    vbios_version: str | Absent = figure("The version of the board's BIOS")
    compute_capability: str | Absent = figure("CUDA's compute capability, such as 9.0")
    numa_node: int | Absent = figure("The nearest NUMA node", (0, 65_535))
    memory_kind: str | Absent = figure(
        "Either dedicated, or unified if the card shares the host's memory"
    )
    memory_total_bytes: int | Absent = figure("The card's total memory", SIZE)
    memory_used_bytes: int | Absent = figure("Memory in use, as the vendor's tool counts it", BYTES)
    memory_free_bytes: int | Absent = figure("Memory that can still be allocated", BYTES)
    memory_reserved_bytes: int | Absent = figure("Memory that the driver keeps for itself", BYTES)
    cores_utilization_percent: float | Absent = figure(
        "The card's utilization: the share of time in which its cores were busy", PERCENT
    )
    memory_controller_utilization_percent: float | Absent = figure(
        "Share of time in which memory was being read or written. This is not how full the "
        "memory is",
        PERCENT,
    )
    encoder_utilization_percent: float | Absent = figure(
        "Share of time in which the video encoder was busy", PERCENT
    )
    decoder_utilization_percent: float | Absent = figure(
        "Share of time in which the video decoder was busy", PERCENT
    )
    temperature_celsius: float | Absent = figure("The chip's temperature", CELSIUS)
    memory_temperature_celsius: float | Absent = figure("The memory's temperature", CELSIUS)
    power_usage_watts: float | Absent = figure("The power that the card draws", WATTS)
    power_limit_watts: float | Absent = figure(
        "The power limit that is currently enforced", (0.001, WATTS[1])
    )
    power_limit_configured_watts: float | Absent = figure(
        "The power limit that was set through the driver. The enforced limit may be lower",
        (0.001, WATTS[1]),
    )
    energy_joules: float | Absent = figure("Energy used since the driver loaded", (0, 1e13))
    cores_clock_megahertz: float | Absent = figure("The current core clock speed", MEGAHERTZ)
    cores_clock_max_megahertz: float | Absent = figure(
        "The maximum core clock speed", (1, MEGAHERTZ[1])
    )
    memory_clock_megahertz: float | Absent = figure("The current memory clock speed", MEGAHERTZ)
    memory_clock_max_megahertz: float | Absent = figure(
        "The maximum memory clock speed", (1, MEGAHERTZ[1])
    )
    graphics_clock_megahertz: float | Absent = figure(
        "The current graphics clock speed, on cards that report it separately from the core clock",
        MEGAHERTZ,
    )
    graphics_clock_max_megahertz: float | Absent = figure(
        "The maximum graphics clock speed", (1, MEGAHERTZ[1])
    )
    performance_state: int | Absent = figure(
        "The performance state (P-state), from 0 (fastest) to 15 (slowest)", (0, 15)
    )
    throttle_reasons: tuple[str, ...] | Absent = figure(
        "The reasons why the clocks are currently throttled"
    )
    fan_percent: float | Absent = figure(
        "The target fan speed, as a share of the nominal maximum, which it can exceed", (0, 200)
    )
    fan_rpm: int | Absent = figure("The fan speed, in revolutions per minute", (0, 50_000))
    pcie_generation: int | Absent = figure("The current generation of the PCIe link", (1, 10))
    pcie_generation_max: int | Absent = figure("The maximum generation of the PCIe link", (1, 10))
    pcie_width_lanes: int | Absent = figure("The current width of the PCIe link", (1, 32))
    pcie_width_max_lanes: int | Absent = figure("The maximum width of the PCIe link", (1, 32))
    pcie_receive_bytes_per_second: int | Absent = figure(
        "PCIe throughput to the card", (0, 2**41), slow=True
    )
    pcie_transmit_bytes_per_second: int | Absent = figure(
        "PCIe throughput from the card", (0, 2**41), slow=True
    )
    ecc_corrected_errors: int | Absent = figure(
        "Corrected ECC errors since the driver loaded", COUNT
    )
    ecc_uncorrected_errors: int | Absent = figure(
        "Uncorrected ECC errors since the driver loaded", COUNT
    )
    error_events: tuple[ErrorEvent, ...] | Absent = figure(
        "Error events, such as XIDs. Only a long-running command, such as top or serve, "
        "collects them"
    )
    unhealthy: bool | Absent = figure("Whether the card has a fault; a warning does not count")
    compute_mode: str | Absent = figure(
        "The compute mode: default, exclusive_process or prohibited"
    )
    persistence_mode: bool | Absent = figure(
        "Whether the driver stays loaded while nothing uses the card"
    )
    display_active: bool | Absent = figure("Whether a display is active on the card")
    mig_mode: bool | Absent = figure("Whether MIG mode is on, even if no MIG instance exists")
    partitions: tuple[Partition, ...] | Absent = figure(
        "The card's hardware partitions, such as MIG instances. The list is empty if it has none"
    )
    slices: tuple[Slice, ...] | Absent = figure("The slices that have been created on the card")
    measures_process_memory: bool | Absent = figure(
        "Whether the driver reports memory use for each process"
    )
    measures_process_cores: bool | Absent = figure(
        "Whether the driver reports utilization for each process"
    )
    processes: tuple[Process, ...] | Absent = figure("The processes that use the card")
    processes_incomplete: Absent | None = figure("Why some processes may be missing from the list")
    health_issues: tuple[HealthIssue, ...] | Absent = figure(
        "The card's health issues, with faults before warnings"
    )
    activity: Activity | Absent = figure(
        "Profiling metrics. Only a long-running command, such as top or serve, collects them"
    )
    power_limit_default_watts: float | Absent = figure(
        "The card's default power limit", (0.001, WATTS[1])
    )
    power_limit_min_watts: float | Absent = figure("The lowest power limit that can be set", WATTS)
    power_limit_max_watts: float | Absent = figure(
        "The highest power limit that can be set", (0.001, WATTS[1])
    )
    claims: tuple[Claim, ...] | Absent = figure(
        "The claims that accelscope select and run have made on the card"
    )


class BackendState(str, Enum):
    """Whether a backend is present, and whether its cards could be read."""

    OK = "ok"
    DEGRADED = "degraded"
    FAILED = "failed"
    NOT_PRESENT = "not_present"

    def __str__(self) -> str:
        return self.value


@frozen
class Backend:
    """One way of reading cards: a vendor's library, or the kernel's DRM files."""

    name: str = figure("The vendor's name, or drm for the kernel's generic interface")
    state: BackendState = figure(
        "One of ok, degraded (only some of its cards could be read), failed or not_present"
    )
    reason: Reason | None = figure("The reason, if the state is degraded or failed")
    detail: str | None = figure("An explanation for people to read")


@frozen
class HostUsage:
    """The CPU, memory and load of the machine that holds the cards."""

    cpu_percent: float | Absent = figure(
        "CPU utilization since the previous reading, where 100 is all CPUs together", PERCENT
    )
    cpu_count: int | Absent = figure("The number of logical CPUs that are online", (1, 2**20))
    memory_total_bytes: int | Absent = figure("The host's total memory", BYTES)
    memory_used_bytes: int | Absent = figure(
        "Memory in use: the total, minus what is available to programs", BYTES
    )
    swap_total_bytes: int | Absent = figure("Total swap space", BYTES)
    swap_used_bytes: int | Absent = figure("Swap space in use", BYTES)
    load_1_minute: float | Absent = figure("The load average over 1 minute", _LOAD)
    load_5_minutes: float | Absent = figure("The load average over 5 minutes", _LOAD)
    load_15_minutes: float | Absent = figure("The load average over 15 minutes", _LOAD)


@frozen
class Snapshot:
    """One reading of a machine."""

    timestamp: str = figure("When the snapshot was taken, in UTC")
    node: str = figure("The host's name")
    source: str = figure("Where the data comes from: live, recording or history")
    backends: tuple[Backend, ...] = figure(
        "The state of every backend, including those that are not present on this machine"
    )
    accelerators: tuple[Accelerator, ...] = figure(
        "The cards. Each is listed once, even if several backends see it"
    )
    host: HostUsage | Absent = figure("The host's CPU, memory and load", default=NO_SOURCE)
    ancestors: tuple[Ancestor, ...] | Absent = figure(
        "The parents and earlier ancestors of the cards' processes. Each is listed once, and "
        "pid 1 is left out",
        default=NO_SOURCE,
    )

    def to_dict(self) -> dict[str, Any]:
        """Returns the snapshot as `accelscope --json` prints it."""
        from accelscope.model.encode import encode

        return {"schema": SCHEMA_VERSION, **encode(self)}


def label_of(card: Accelerator | CardRef) -> str:
    """Returns the card's short name for messages and `--device`, such as nvidia:0."""
    return f"{card.manufacturer}:{card.index}"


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


for _model in (Owner, Process, Partition, Claim, Accelerator, Snapshot):
    _model.__setstate__ = _unpickle  # type: ignore[union-attr]
