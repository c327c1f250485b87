"""A run over the chosen devices, one at a time.

One device's capability, figure by figure.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from accelscope.appraisal import identity, integrity, run_verdict, throughput, transfers
from accelscope.appraisal.context import STEADY_SECONDS, Clock, RunContext
from accelscope.appraisal.engine_client import EngineClient, EngineProcess, Start
from accelscope.appraisal.memory_budget import MemoryBudget
from accelscope.appraisal.progress import Progress
from accelscope.appraisal.protocol import ERROR_LIMITS, Device, Facts, Unmeasured
from accelscope.appraisal.targets import Discovery, Target, address_of
from accelscope.appraisal.telemetry import Reading, Telemetry, busy_cards, unread
from accelscope.appraisal.transfers import Peers
from accelscope.host.claims import claimed_ids
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import GIB

_MOST_PRODUCT_BYTES = 4 * GIB


def planned_steps(duration: float, precisions: int, peers: int) -> dict[str, float]:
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


def measure(trial: RunContext, space: MemoryBudget, peers: Callable[[], transfers.Peers]) -> Facts:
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


_UNBOUND = "it matches none of the cards that we can read, so nobody's use of it can be seen"
_CLAIMED = "another accelscope command has claimed it"


class Result(NamedTuple):
    capability: Facts
    evidence: Facts


def starter(driver_timeout: float) -> Start:
    """An engine's call may have to load a library of gigabytes, or compile."""
    return lambda engine: EngineProcess(
        f"accelscope.appraisal.engines.{engine}_engine", 36 * driver_timeout
    )


@dataclass
class Run:
    found: Discovery
    watch: Telemetry
    start: Start
    claim: Callable[[str], bool]  # Takes a card's id for as long as we run; False if it is taken.
    clock: Clock
    progress: Progress
    duration: float
    ambient: float | Absent
    force: bool
    judged: list[run_verdict.Judged] = field(default_factory=list)  # Each device that had its turn.
    _claims: dict[str, bool] = field(default_factory=dict)

    def results(self) -> Iterator[Result]:
        """A device that is refused or fails is named, and the next one has its turn."""
        chosen = self.found.chosen
        for number, target in enumerate(chosen, 1):
            precisions = precisions_of(target.routes[0].engine)
            plan = planned_steps(self.duration, precisions, len(chosen) - 1)
            count = f" [{number}/{len(chosen)}]" if len(chosen) > 1 else ""
            self.progress.begin(f"{target}{count}", plan, len(chosen) - number)
            self.progress.step("making sure that it is idle" if target.card else "starting")
            busy = self._why_busy([target]).get(target.address)
            faults = run_verdict.health_faults(self.watch, target.card)
            if busy and not self.force:
                self._deadline(target, faults, f"{busy}; --force measures it all the same")
                continue
            try:
                result = self._measure(target, busy, faults)
            except Unmeasured as problem:
                why = problem.absent.detail
                self._deadline(target, [*faults, why] if problem.is_fault else faults, why)
            else:
                self.judged.append(
                    run_verdict.measured(target.address, *result, self.watch, target.card)
                )
                yield result

    def _deadline(self, target: Target, failures: list[str], why: str) -> None:
        judged = run_verdict.not_measured(target.address, failures, why)
        self.judged.append(judged)
        self.progress.say(f"not measured: {judged.outcome.summary}")

    def _why_busy(self, targets: list[Target]) -> dict[str, str]:
        busy = busy_cards(self.watch, [target.card.id for target in targets if target.card])
        reasons = {}
        for target in targets:
            name = target.card.id if target.card else target.address
            ids = claimed_ids(target.card, self.found.cards) if target.card else [name]
            is_ours = all(map(self._take, ids))
            unbound = None if target.card or target.is_cpu else _UNBOUND
            if why := busy.get(name) or unbound or (None if is_ours else _CLAIMED):
                reasons[target.address] = why
        return reasons

    def _take(self, name: str) -> bool:
        self._claims[name] = self._claims.get(name) or self.claim(name)
        return self._claims[name]

    def _measure(self, target: Target, busy: str | None, faults: list[str]) -> Result:
        began, host = self.clock.monotonic(), self.watch.host
        with EngineClient(target.routes, self.start) as rig:
            sensor = partial(self._reading, target)
            trial = RunContext(rig, self.clock, sensor, self.progress, self.duration, self.force)
            for warning in rig.passed_over:
                trial.warn(f"an engine was passed over: {warning}")
            if busy:
                trial.warn(f"measured under --force: {busy}")
            peers = partial(self._peers, target, trial)
            figures = measure(trial, MemoryBudget(trial, target, Host()), peers)
            if target.card:
                self.watch.fresh()
        # In the report, a fault keeps the card out of `rank`.
        for fault in dict.fromkeys(faults + run_verdict.health_faults(self.watch, target.card)):
            trial.fail(f"health: {fault}")
        capability = {
            "identity": identity.identity(host, target),
            "environment": {
                "driver_version": identity.driver_version(target, rig.device),
                "probe_version": identity.PROBE_VERSION,
                "ambient_c": self.ambient,
                "duration_s": self.clock.monotonic() - began,
            },
            **figures,
        }
        evidence = {
            **identity.evidence(host, target, rig.device),
            **trial.evidence,
            "quick": trial.is_quick,
            "forced": bool(busy),
            "contended": trial.is_contended,
            "failures": trial.failures,
            "warnings": trial.warnings,
            "spreads": trial.spreads,
        }
        return Result(capability, evidence)

    def _reading(self, target: Target, fresh: bool = False) -> Reading:
        if target.card:
            return self.watch.reading(target.card.id, fresh)
        why = "the sampler reads cards, not processors" if target.is_cpu else _UNBOUND
        return unread(Absent(Reason.UNSUPPORTED, why))

    def _peers(self, target: Target, trial: RunContext) -> Peers:
        """A copy takes the other card's memory too, so that card must be ours and idle."""
        own = trial.rig.device
        if own.is_cpu:
            return {}
        peers: dict[str, Device | Absent] = {
            address_of(each): Absent(Reason.UNSUPPORTED, f"{own.engine} does not list it")
            for each in self.found.cards
            if target.card and each.manufacturer == target.card.manufacturer
            if each.id != target.card.id
        }
        wanted = []
        for other in self.found.reachable:
            route = next((r for r in other.routes if (r.engine, r.kind) == own[:2]), None)
            if (
                route is None
                or route.manufacturers != own.manufacturers
                or other.address == target.address
            ):
                continue
            if other in self.found.chosen:
                wanted.append(other)
                peers[other.address] = route
            else:
                peers[other.address] = Absent(Reason.NOT_REQUESTED, "--device leaves it out")
        if not (self.force or trial.stopped):
            for address, why in self._why_busy(wanted).items():
                peers[address] = Absent(Reason.NOT_REQUESTED, f"it is left alone: {why}")
        return peers
