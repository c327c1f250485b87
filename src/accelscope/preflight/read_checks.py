"""Checks that a card is detected, and that its driver reports each process's usage.

These are preflight's first three rows. They need only a reading, and no container.
"""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.model.absent import NOT_OFFERED, Absent, Reason
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.preflight import results
from accelscope.preflight.results import (
    DECLARED,
    MEASURED,
    NOT_DECLARED,
    OK,
    UNAVAILABLE,
    PreflightFinding,
)
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS, Settings
from accelscope.vendors.common.compute import runtime_of

_NOT_ASKED = (Reason.NOT_REQUESTED, Reason.NO_BASELINE, Reason.SUSPENDED)


def read_cards(settings: Settings, manufacturers: tuple[str, ...]) -> Snapshot:
    """Takes one reading and closes the drivers, since some refuse a change of mode while open."""
    with Sampler(settings._replace(fork=True, manufacturers=manufacturers)) as sampler:
        return sampler.sample(BASELINE_SECONDS)


def reread_card(settings: Settings, card: Accelerator) -> Accelerator | None:
    """Returns a new reading of a card, or None if the card is no longer listed."""
    cards = read_cards(settings, (card.manufacturer,)).accelerators
    return next((each for each in cards if each.id == card.id), None)


def free_bytes(card: Accelerator) -> int | Absent:
    total, used = card.memory_total_bytes, card.memory_used_bytes
    if isinstance(total, Absent) or isinstance(used, Absent):
        return card.memory_free_bytes
    free = card.memory_free_bytes
    return total - used if isinstance(free, Absent) else free


def detected(card: Accelerator) -> PreflightFinding:
    """Returns the `detected` row's finding, from the card's name and total memory."""
    name = card.name if isinstance(card.name, str) else "a card without a name"
    total = card.memory_total_bytes
    if not isinstance(total, Absent):
        return PreflightFinding(
            OK, DECLARED, f"{name}, {results.mib(total)}", {"memoryTotalBytes": total}
        )
    # The kernel keeps an Intel card's size from ordinary users, and nothing here needs it.
    is_needless = total.reason is Reason.PERMISSION and not runtime_of(card.manufacturer)
    if is_needless or total.reason in NOT_OFFERED + _NOT_ASKED:
        return PreflightFinding(OK, DECLARED, f"{name}; its size is {total}")
    return failure(total)


def per_process(card: Accelerator, slice_name: str | None = None) -> dict[str, PreflightFinding]:
    """Returns the findings of the two per-process rows.

    `slice_name` is a slice in which a probe holds memory now. With it, the rows can be measured.
    """
    listed = () if isinstance(card.processes, Absent) else card.processes
    in_slice = [process for process in listed if slice_name and process.slice == slice_name]
    memory = [process.memory_used_bytes for process in in_slice]
    cores = [process.cores_utilization_percent for process in in_slice]
    return {
        results.PROCESS_MEMORY: _process_finding("memory", card.measures_process_memory, memory),
        results.PROCESS_CORES: _process_finding("utilization", card.measures_process_cores, cores),
    }


def failure(why: Absent) -> PreflightFinding:
    """Converts an absent figure to a finding: not-declared if not offered, else unavailable."""
    state = NOT_DECLARED if why.reason in NOT_OFFERED else UNAVAILABLE
    return PreflightFinding(
        state, DECLARED, f"{why.reason}: {why.detail}", {"reason": why.reason.value}
    )


def _process_finding(
    what: str, answer: bool | Absent, probes: Sequence[float | Absent]
) -> PreflightFinding:
    if any(not isinstance(figure, Absent) for figure in probes):
        return PreflightFinding(OK, MEASURED, f"the driver gave the probe's own {what}")
    if not isinstance(answer, Absent):
        return PreflightFinding(OK, DECLARED, f"the driver gives a process's {what}")
    if answer.reason in _NOT_ASKED:
        return PreflightFinding(
            OK, DECLARED, f"not tried: {answer.detail}", {"reason": answer.reason.value}
        )
    return failure(answer)
