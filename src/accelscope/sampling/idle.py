"""Makes a process's 0% utilization absent if its card contradicts it, and fills in 0% if idle."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from operator import itemgetter

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.reading import Figures
from accelscope.model.snapshot import Activity, Process

_MPS_SERVER = "nvidia-cuda-mps"  # The kernel cuts a name at 15 bytes.
_codecs_of = itemgetter("encoder_utilization_percent", "decoder_utilization_percent")
# A process's figure and its card's cover different times, so only a wide gap is a contradiction.
_LEAST_EXPLAINED_SHARE = 0.25
_MPS_CLIENT = Absent(Reason.UNSUPPORTED, "the driver counts an MPS client's work as the server's")
_CONTRADICTED = Absent(
    Reason.UNSUPPORTED, "the card is busy, and the driver does not say with whom"
)


def checked_utilization(
    card: Figures, processes: tuple[Process, ...], counted: Collection[int]
) -> tuple[Process, ...]:
    """Makes a process's 0% absent if the card contradicts it, and fills in 0% on an idle card.

    `counted` holds the pids whose utilization comes from the kernel's own time counters. Their 0 is
    trusted on a busy card too, because the work is then that of a hidden process.
    """
    untrusted = _untrusted_zeros(card, processes, counted)
    idle = _idle_partitions(card)
    checked = []
    for process in processes:
        load = process.cores_utilization_percent
        if process.partition in idle:
            if isinstance(load, Absent) and load.reason in NOT_OFFERED:
                process = replace(process, cores_utilization_percent=0)
        elif load == 0 and (why := untrusted.get(process.pid)):
            process = replace(process, cores_utilization_percent=why)
        checked.append(process)
    return tuple(checked)


def _untrusted_zeros(
    card: Figures, processes: tuple[Process, ...], counted: Collection[int]
) -> dict[int, Absent]:
    """Returns, by pid, the reason why a utilization of 0 should not be trusted."""
    if why := _why_unexplained(card, processes):
        return {p.pid: why for p in processes if p.pid not in counted}
    servers = [p.cores_utilization_percent for p in processes if p.name == _MPS_SERVER]
    clients = [p for p in processes if p.kinds and "mps" in p.kinds]
    if not clients and any(map(_is_above_zero, servers)):
        # Without the driver's list of clients, any compute process may be one.
        clients = [p for p in processes if p.kinds and "compute" in p.kinds]
    return {client.pid: _MPS_CLIENT for client in clients}


def _why_unexplained(card: Figures, processes: tuple[Process, ...]) -> Absent | None:
    """Returns a reason if the processes' figures may miss some of the card's work."""
    loads = [process.cores_utilization_percent for process in processes]
    explained = sum([load for load in loads if type(load) is not Absent])
    if isinstance(busy := card["cores_utilization_percent"], Absent):
        if not explained and busy.reason not in NOT_OFFERED:
            return busy
    elif explained < busy * _LEAST_EXPLAINED_SHARE:
        return _CONTRADICTED
    if not _transcodes(card):
        return None
    engines = (p.engines for p in processes if not isinstance(p.engines, Absent))
    return None if any(any(percents.values()) for percents in engines) else _CONTRADICTED


def _transcodes(card: Figures) -> bool:
    return any(map(_is_above_zero, _codecs_of(card)))


def _idle_partitions(card: Figures) -> Collection[object]:
    """Returns the values of `Process.partition` that are proven idle. None is the whole card."""
    if _transcodes(card):
        return ()  # A process with no figures of its own may be the one that transcodes.
    partitions = () if isinstance(card["partitions"], Absent) else card["partitions"]
    if card["cores_utilization_percent"] == 0:
        return {None, *(partition.id for partition in partitions)}
    return {
        partition.id
        for partition in partitions
        if isinstance(partition.activity, Activity) and partition.activity.engine_percent == 0
    }


def _is_above_zero(percent: float | Absent) -> bool:
    return type(percent) is not Absent and percent > 0
