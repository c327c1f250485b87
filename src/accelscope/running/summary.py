"""Describes what a run used, in the lines that `accelscope run` prints at its end."""

from __future__ import annotations

from collections.abc import Sequence

from accelscope.model.absent import Absent
from accelscope.model.units import counted, digits, seconds
from accelscope.running.job_totals import CardUsage
from accelscope.running.reaper import CommandExit
from accelscope.sampling.slices import CORES_SLACK_PERCENT
from accelscope.vendors.common.limiter import Cap
from accelscope.views.wording import duration_text, percent_text, size_text

_JOULES_PER_WATT_HOUR = 3600
# A cap on the cores holds on average, and drivers report utilization in windows of up to a second.
_SECONDS_TO_JUDGE_CORES = 30


def summary_lines(
    taken: float, cards: Sequence[CardUsage], caps: Sequence[Cap], ending: CommandExit
) -> list[str]:
    """Returns a line for each card, and a line for anything that the user should know of."""
    time = duration_text(taken) if taken >= 60 else seconds(taken)
    lines = []
    for card in cards:
        own = next((each for each in caps if each.uuid == card.id), None)
        cap, cores = (own.memory_bytes, own.cores_percent) if own else (None, None)
        peak, load = card.peak_memory_bytes, card.mean_cores_utilization_percent
        lines.append(f"{card.label} for {time}: {_figures(card, cap)}")
        if cap and isinstance(peak, int) and peak > cap:
            lines.append(f"{card.label}: the job was {size_text(peak - cap)} over its memory cap")
        is_over = cores and not isinstance(load, Absent) and load > cores + CORES_SLACK_PERCENT
        if is_over and taken >= _SECONDS_TO_JUDGE_CORES:
            lines.append(f"{card.label}: the job was over its cap of {cores}% of the cores")
    if ending.refusals:
        lines.append(f"the memory cap refused {counted(ending.refusals, 'allocation')}")
    if ending.remaining_pid is not None:
        who = f"pid {ending.remaining_pid}" if ending.remaining_pid else "a process of the job"
        kept = "the claim and the cap" if caps else "the claim"
        lines.append(f"{who} is still running, and keeps {kept} until it ends")
    return lines


def _figures(card: CardUsage, cap: int | None) -> str:
    """Lists the measured figures, and then the others by the reason why they are absent."""
    peak, load, joules = (
        card.peak_memory_bytes,
        card.mean_cores_utilization_percent,
        card.energy_joules,
    )
    measured = []
    if not isinstance(peak, Absent):
        measured.append(f"peak memory {size_text(peak)}" + (f" of {size_text(cap)}" if cap else ""))
    if not isinstance(load, Absent):
        measured.append(f"mean utilization {percent_text(load)}")
    if not isinstance(joules, Absent):
        measured.append(f"energy {_energy_text(joules)}{_sharing(card.energy_shared)}")
    absent: dict[Absent, list[str]] = {}
    for name, value in (("peak memory", peak), ("mean utilization", load), ("energy", joules)):
        if isinstance(value, Absent):
            absent.setdefault(value, []).append(name)
    missing = (f"{_listed(names)} not measured ({why.detail})" for why, names in absent.items())
    return "; ".join(filter(None, (", ".join(measured), *missing)))


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _energy_text(joules: float) -> str:
    if joules < _JOULES_PER_WATT_HOUR:
        return f"{digits(joules)} J"
    hours = joules / _JOULES_PER_WATT_HOUR
    return f"{digits(hours)} Wh" if hours < 1000 else f"{digits(hours / 1000)} kWh"


def _sharing(shared: bool | Absent) -> str:
    if isinstance(shared, Absent):
        return " (the whole card's; whether others were on it is unknown)"
    return " (the whole card's, shared with other programs)" if shared else ""
