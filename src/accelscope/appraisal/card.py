"""One device's capability, figure by figure."""

from __future__ import annotations

from collections.abc import Callable

from accelscope.appraisal import integrity, throughput, transfers
from accelscope.appraisal.space import Space
from accelscope.appraisal.terms import ERROR_LIMITS, Facts
from accelscope.appraisal.trial import STEADY_SECONDS, Trial
from accelscope.model.absent import Absent
from accelscope.model.units import GIB

_MOST_PRODUCT_BYTES = 4 * GIB


def plan(duration: float, precisions: int, peers: int) -> dict[str, float]:
    """Rough seconds for each stage. The load ends sooner if the device is steady."""
    is_full = duration >= STEADY_SECONDS
    each = max(transfers.seconds_each(duration), 1) + 1
    return {
        "burst": 5 + precisions * (3 + min(duration / 5, 2)),
        "cool": 30 * is_full,
        "load": duration,
        "hot": throughput.HOT_SECONDS * precisions * is_full,
        "transfers": 3 + each * (3 * transfers.rounds_in(duration) + 2 + peers),
        "memory": 8,
    }


def precisions_of(engine: str) -> int:
    return len(ERROR_LIMITS) if engine == "torch" else 1


def measure(trial: Trial, space: Space, peers: Callable[[], transfers.Peers]) -> Facts:
    """The measured members of `capability`. The thermal test is first, while the device is cold."""
    share = trial.attempt("memory", space.share_bytes)
    # All seven products are held at once, in less than half of what is free.
    budget = 0 if isinstance(share, Absent) else min(share // 4, _MOST_PRODUCT_BYTES)
    rates, envelope = throughput.measure(trial, budget)
    trial.rig.stop()

    trial.progress.stage("transfers")
    others = peers()  # While no engine runs, since ours would count as a user of those cards.
    launch = transfers.launch(trial)
    bandwidth = transfers.bandwidth(trial, space)
    host_bps = transfers.host_link(trial, space)
    links = transfers.peer_links(trial, space, others)
    if not space.is_shared:
        trial.rig.stop()  # Loaded kernels, and mappings of peers, take some of the card's memory.

    trial.progress.stage("memory")
    trial.progress.step("usable memory, and errors")
    tested = trial.attempt("memory", lambda: integrity.measure(trial, space))
    if isinstance(tested, Absent):
        tested = dict.fromkeys(integrity.FIELDS, tested)
    return {
        "throughput": rates,
        "memory": {"physical_bytes": space.physical_bytes(), **tested, **bandwidth},
        "interconnect": {"host_bps": host_bps, "peers": links},
        "launch": launch,
        "thermal": envelope,
    }
