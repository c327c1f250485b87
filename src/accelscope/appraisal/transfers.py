"""Measures memory bandwidth, copies to the host and to other cards, and launch overhead."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from functools import partial

from accelscope.appraisal.context import RunContext
from accelscope.appraisal.memory_budget import MemoryBudget
from accelscope.appraisal.protocol import NO_LINK, EngineDevice, Facts, Unmeasured, WorkSpec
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
NO_HOST_LINK = Absent(Reason.UNSUPPORTED, "the device shares the host's memory")

# Maps each other card's address to its device in the engine, or to why it cannot be copied to.
Peers = Mapping[str, "EngineDevice | Absent"]


def seconds_each(duration: float) -> float:
    return min(duration / 5, 3)


def rounds_in(duration: float) -> int:
    return _ROUNDS if duration >= _SECONDS_FOR_ROUNDS else 1


def bandwidth(context: RunContext, budget: MemoryBudget) -> Facts:
    """Measures read, write and copy bandwidth, in several rounds with new buffers.

    A buffer's placement, or another user's traffic, can skew a whole round.
    """
    seen: dict[str, list[Window]] = {name: [] for name in _STREAMS}
    rates: dict[str, float | Absent] = {}
    for _ in range(rounds_in(context.duration)):
        for name, path in _STREAMS.items():
            if not isinstance(rates.get(name), Absent):
                what, size = f"{name} bandwidth", budget.stream_bytes
                rates[name] = _rate(context, what, path, name, size, earlier=seen[name])
    context.evidence["copy_bps"] = rates["copy"]
    return {f"bandwidth_{name}_bps": rates[name] for name in ("read", "write")}


def host_link(context: RunContext, budget: MemoryBudget) -> float | Absent:
    """Measures upload and download, and returns the slower rate."""
    if budget.is_shared:
        return NO_HOST_LINK
    rates = {}
    for name in ("upload", "download"):
        path = f"evidence.{name}_bps"
        rate = context.evidence[f"{name}_bps"] = _rate(
            context, name, path, name, budget.transfer_bytes
        )
        rates[path] = rate
    known = {path: rate for path, rate in rates.items() if not isinstance(rate, Absent)}
    if len(known) < len(rates):
        return next(rate for rate in rates.values() if isinstance(rate, Absent))
    slower = min(known, key=known.__getitem__)
    context.spreads["interconnect.host_bps"] = context.spreads[slower]
    return known[slower]


def peer_links(context: RunContext, budget: MemoryBudget, peers: Peers) -> list[Facts] | Absent:
    """Measures the copy rate to each peer.

    An empty list claims that no card is reachable, so it is returned only if that is known.
    """
    rates: dict[str, float | Absent] = {}
    for address, peer in peers.items():
        what, path = f"copy to {address}", f"interconnect.peers.{address}.bps"
        if isinstance(peer, Absent):
            rates[address] = peer
        else:
            rates[address] = _rate(context, what, path, "peer", budget.transfer_bytes, peer)
    unmeasured = {
        at: why for at, why in rates.items() if isinstance(why, Absent) and why != NO_LINK
    }
    links = [{"peer_bus_address": at, "bps": r} for at, r in rates.items() if isinstance(r, float)]
    if unmeasured and not links:
        address, why = next(iter(unmeasured.items()))
        return Absent(why.reason, f"{address}: {why.detail}")
    if unmeasured:
        context.evidence["unmeasured_peers"] = unmeasured
        context.warn(
            f"the list of peers leaves out {', '.join(unmeasured)}, which could not be measured"
        )
    return links


def launch(context: RunContext) -> Facts:
    """Measures the round-trip times of an empty launch and of a 1 MiB upload."""
    context.progress.step("launch overhead")
    specs = {"null_launch_ns": WorkSpec("launch"), "memcpy_1mib_ns": WorkSpec("upload", MIB)}
    return {
        field: context.attempt(field, partial(_round_trip, context, field, spec))
        for field, spec in specs.items()
    }


def _round_trip(context: RunContext, field: str, spec: WorkSpec) -> float:
    context.client.prepare(spec)
    context.client.ask("round_trips", spec, _WARM_UP_TRIPS)
    times: list[int] = context.client.ask("round_trips", spec, _ROUND_TRIPS)
    context.client.drop(spec)
    # Single trips have a long tail, so the spread is of the medians of five parts.
    part = _ROUND_TRIPS // 5
    medians = [statistics.median(times[at : at + part]) for at in range(0, _ROUND_TRIPS, part)]
    median = float(statistics.median(times))
    context.spreads[f"launch.{field}"] = (max(medians) - min(medians)) / median
    return median


def _rate(
    context: RunContext,
    what: str,
    path: str,
    name: str,
    size: Callable[[], int],
    peer: EngineDevice | None = None,
    earlier: list[Window] | None = None,
) -> float | Absent:
    """Measures one transfer's median rate, and records its spread under `path`.

    `earlier` holds the windows of earlier rounds, and this round's windows are added to it.
    """
    windows = [] if earlier is None else earlier

    def measure() -> float:
        context.spreads.pop(path, None)
        context.progress.step(what)
        spec = WorkSpec(name, size(), peer)
        try:
            rate = Meter(context, spec).rate(seconds_each(context.duration))
        except Unmeasured:
            context.client.drop(spec)
            raise
        context.client.drop(spec)
        windows.extend(rate.windows)
        rate = rate._replace(windows=windows)
        context.spreads[path] = rate.spread
        context.evidence.setdefault("buffer_bytes", {})[name] = rate.facts["buffer_bytes"]
        return rate.median

    return context.attempt(what, measure)
