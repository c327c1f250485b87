"""Bandwidth within the device, to the host and to peers; and what a launch costs."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from functools import partial

from accelscope.appraisal.context import RunContext
from accelscope.appraisal.memory_budget import MemoryBudget
from accelscope.appraisal.protocol import NO_LINK, Device, Facts, Unmeasured, WorkSpec
from accelscope.appraisal.timing import Meter, Window
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import MIB

_ROUND_TRIPS, _WARM_UP_TRIPS = 1000, 50
_ROUNDS, _SECONDS_FOR_ROUNDS = 3, 10
_STREAMS = {
    "read": "memory.bandwidth_read_bps",
    "write": "memory.bandwidth_write_bps",
    "copy": "evidence.copy_bps",
}
_NO_HOST_LINK = Absent(Reason.UNSUPPORTED, "the device shares the host's memory")

# Each other card's address, with its device in our engine or why we may not copy to it.
Peers = Mapping[str, "Device | Absent"]


def seconds_each(duration: float) -> float:
    return min(duration / 5, 3)


def rounds_in(duration: float) -> int:
    return _ROUNDS if duration >= _SECONDS_FOR_ROUNDS else 1


def bandwidth(trial: RunContext, space: MemoryBudget) -> Facts:
    """They take turns, on fresh buffers: placement and a neighbour's traffic outlast a round."""
    seen: dict[str, list[Window]] = {name: [] for name in _STREAMS}
    rates: dict[str, float | Absent] = {}
    for _ in range(rounds_in(trial.duration)):
        for name, path in _STREAMS.items():
            if not isinstance(rates.get(name), Absent):
                what, size = f"{name} bandwidth", space.stream_bytes
                rates[name] = _rate(trial, what, path, name, size, earlier=seen[name])
    trial.evidence["copy_bps"] = rates["copy"]
    return {f"bandwidth_{name}_bps": rates[name] for name in ("read", "write")}


def host_link(trial: RunContext, space: MemoryBudget) -> float | Absent:
    """The slower direction."""
    if space.is_shared:
        return _NO_HOST_LINK
    rates = {}
    for name in ("upload", "download"):
        path = f"evidence.{name}_bps"
        rate = trial.evidence[f"{name}_bps"] = _rate(trial, name, path, name, space.transfer_bytes)
        rates[path] = rate
    known = {path: rate for path, rate in rates.items() if not isinstance(rate, Absent)}
    if len(known) < len(rates):
        return next(rate for rate in rates.values() if isinstance(rate, Absent))
    slower = min(known, key=known.__getitem__)
    trial.spreads["interconnect.host_bps"] = trial.spreads[slower]
    return known[slower]


def peer_links(trial: RunContext, space: MemoryBudget, peers: Peers) -> list[Facts] | Absent:
    """An empty list says that no card can be reached, so it is given only if that is known."""
    rates: dict[str, float | Absent] = {}
    for address, peer in peers.items():
        what, path = f"copy to {address}", f"interconnect.peers.{address}.bps"
        if isinstance(peer, Absent):
            rates[address] = peer
        else:
            rates[address] = _rate(trial, what, path, "peer", space.transfer_bytes, peer)
    gaps = {at: why for at, why in rates.items() if isinstance(why, Absent) and why != NO_LINK}
    links = [{"peer_bus_address": at, "bps": r} for at, r in rates.items() if isinstance(r, float)]
    if gaps and not links:
        address, why = next(iter(gaps.items()))
        return Absent(why.reason, f"{address}: {why.detail}")
    if gaps:
        trial.evidence["unmeasured_peers"] = gaps
        trial.warn(f"the list of peers leaves out {', '.join(gaps)}, which could not be measured")
    return links


def launch(trial: RunContext) -> Facts:
    trial.progress.step("launch overhead")
    orders = {"null_launch_ns": WorkSpec("launch"), "memcpy_1mib_ns": WorkSpec("upload", MIB)}
    return {
        field: trial.attempt(field, partial(_round_trip, trial, field, order))
        for field, order in orders.items()
    }


def _round_trip(trial: RunContext, field: str, order: WorkSpec) -> float:
    trial.rig.prepare(order)
    trial.rig.ask("round_trips", order, _WARM_UP_TRIPS)
    times: list[int] = trial.rig.ask("round_trips", order, _ROUND_TRIPS)
    trial.rig.drop(order)
    # Single trips have a long tail, so the spread is of the medians of five parts.
    part = _ROUND_TRIPS // 5
    medians = [statistics.median(times[at : at + part]) for at in range(0, _ROUND_TRIPS, part)]
    median = float(statistics.median(times))
    trial.spreads[f"launch.{field}"] = (max(medians) - min(medians)) / median
    return median


def _rate(
    trial: RunContext,
    what: str,
    path: str,
    name: str,
    size: Callable[[], int],
    peer: Device | None = None,
    earlier: list[Window] | None = None,
) -> float | Absent:
    """`earlier` holds the windows of other rounds, and gains this one's."""
    windows = [] if earlier is None else earlier

    def measure() -> float:
        trial.spreads.pop(path, None)
        trial.progress.step(what)
        order = WorkSpec(name, size(), peer)
        try:
            rate = Meter(trial, order).rate(seconds_each(trial.duration))
        except Unmeasured:
            trial.rig.drop(order)
            raise
        trial.rig.drop(order)
        windows.extend(rate.windows)
        rate = rate._replace(windows=windows)
        trial.spreads[path] = rate.spread
        trial.evidence.setdefault("buffer_bytes", {})[name] = rate.facts["buffer_bytes"]
        return rate.median

    return trial.attempt(what, measure)
