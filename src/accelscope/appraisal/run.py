"""Benchmarks each chosen device in turn, then all in a burn-in, and assembles their reports."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from accelscope.appraisal import burn, identity, integrity, run_verdict, throughput, transfers
from accelscope.appraisal.context import MOST_HEATING_SECONDS, STEADY_SECONDS, Clock, RunContext
from accelscope.appraisal.engine_client import EngineClient, EngineProcess, Start
from accelscope.appraisal.health_log import HealthLog
from accelscope.appraisal.memory_budget import MemoryBudget
from accelscope.appraisal.progress import Progress
from accelscope.appraisal.protocol import ERROR_LIMITS, EngineDevice, Facts, Unmeasured
from accelscope.appraisal.targets import Discovery, Target, address_of
from accelscope.appraisal.telemetry import SensorReading, Telemetry, busy_cards, unread
from accelscope.appraisal.transfers import Peers
from accelscope.host.claims import claimed_ids
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason

_USUAL_HEATING_SECONDS = 300
_UNMATCHED = "it matches none of the cards that accelscope reads, so its users cannot be seen"
_CLAIMED = "another accelscope command has claimed it"


def planned_steps(duration: float, precisions: int, peers: int) -> dict[str, float]:
    """Estimates the seconds of each stage."""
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
    return {"numpy": 1, "opencl": 1, "vulkan": 3}.get(engine, len(ERROR_LIMITS))


def measure(
    context: RunContext, budget: MemoryBudget, peers: Callable[[], transfers.Peers]
) -> Facts:
    """Runs every benchmark on one device, and returns the measured parts of `capability`.

    The thermal test comes first, while the device is cold.
    """
    share = context.attempt("memory", budget.share_bytes)
    product_bytes = 0 if isinstance(share, Absent) else throughput.product_bytes(share)
    rates, envelope = throughput.measure(context, product_bytes)
    context.client.stop()

    context.progress.stage("transfers")
    # Ask while the engine is stopped, or it would count as a user of the peers.
    reachable_peers = peers()
    launch = transfers.launch(context)
    bandwidth = transfers.bandwidth(context, budget)
    host_bps = transfers.host_link(context, budget)
    links = transfers.peer_links(context, budget, reachable_peers)
    if not budget.is_shared:
        # Loaded kernels, and mappings of peers, take some of the card's memory.
        context.client.stop()

    context.progress.stage("memory")
    context.progress.step("usable memory, and errors")
    tested = context.attempt("memory", lambda: integrity.measure(context, budget))
    if isinstance(tested, Absent):
        tested = dict.fromkeys(integrity.FIELDS, tested)
    return {
        "throughput": rates,
        "memory": {"physical_bytes": budget.physical_bytes(), **tested, **bandwidth},
        "interconnect": {"host_bps": host_bps, "peers": links},
        "launch": launch,
        "thermal": envelope,
    }


def _left_alone(why: str) -> Absent:
    return Absent(Reason.NOT_REQUESTED, f"it is left alone: {why}")


class DeviceResult(NamedTuple):
    """The two parts of one device's report."""

    capability: Facts
    evidence: Facts


class _Measured(NamedTuple):
    """A device that has been measured alone. Its health is logged until `watch` is closed."""

    member: burn.BurnDevice
    figures: Facts
    seconds: float
    is_forced: bool
    health: HealthLog | None
    watch: ExitStack


def starter(driver_timeout: float) -> Start:
    """Returns a function that starts an engine's process.

    The timeout is long, because a call may have to compile, or load gigabytes of libraries.
    """
    return lambda engine: EngineProcess(
        f"accelscope.appraisal.engines.{engine}_engine", 36 * driver_timeout
    )


@dataclass
class Appraisal:
    """One run of `accelscope appraise` over the chosen devices."""

    found: Discovery
    telemetry: Telemetry
    start: Start
    claim: Callable[[str], bool]  # Claims a card by id for the run; False if it is taken.
    clock: Clock
    progress: Progress
    duration: float | None  # How long to heat each device, or None for until it is steady.
    ambient: float | Absent
    force: bool
    burn_seconds: float | None = None
    judged: list[run_verdict.DeviceVerdict] = field(default_factory=list)  # The verdicts so far.
    _claims: dict[str, bool] = field(default_factory=dict)

    def results(self) -> Iterator[DeviceResult]:
        """Yields each device's result: as it is measured, or else after the burn-in.

        After Ctrl-C, the results that were waiting for the burn-in are yielded before it is raised.
        """
        if self.burn_seconds is None:
            yield from map(self._result, self._measure_each())
            return
        waiting: list[_Measured] = []
        members: list[burn.BurnDevice] = []
        burn_in, interruption = burn.Burn(members, self.burn_seconds, self.progress), None
        try:
            for each in self._measure_each():
                waiting.append(each)
                members.append(each.member)
            burn_in.run()
        except KeyboardInterrupt as error:
            interruption = error
        for each in waiting:
            yield self._result(each, burn_in.evidence(each.member))
        if interruption:
            raise interruption

    def _measure_each(self) -> Iterator[_Measured]:
        """Measures each device alone. Report and skips one that is busy or fails."""
        chosen, heating = self.found.chosen, self.duration or _USUAL_HEATING_SECONDS
        then = sum(burn.planned_steps(self.burn_seconds).values()) if self.burn_seconds else 0
        for number, target in enumerate(chosen, 1):
            precisions = precisions_of(target.engine_devices[0].engine)
            plan = planned_steps(heating, precisions, len(chosen) - 1)
            count = f" [{number}/{len(chosen)}]" if len(chosen) > 1 else ""
            self.progress.begin(f"{target}{count}", plan, len(chosen) - number, then)
            self.progress.step("making sure that it is idle" if target.card else "starting")
            busy = self._why_busy([target]).get(target.address)
            faults = run_verdict.health_faults(self.telemetry, target.card)
            if busy and not self.force:
                self._skip(target, faults, f"{busy}; --force measures it all the same")
                continue
            try:
                measured = self._measure(target, busy)
            except Unmeasured as problem:
                why = problem.absent.detail
                faults += run_verdict.health_faults(self.telemetry, target.card)
                self._skip(target, [*faults, why] if problem.is_fault else faults, why)
            else:
                yield measured

    def _skip(self, target: Target, failures: list[str], why: str) -> None:
        judged = run_verdict.not_measured(target.address, failures, why)
        self.judged.append(judged)
        self.progress.say(f"not measured: {judged.outcome.summary}")

    def _why_busy(self, targets: list[Target]) -> dict[str, str]:
        """Claims the targets, and returns by address why any of them cannot be used."""
        busy = busy_cards(self.telemetry, [target.card.id for target in targets if target.card])
        reasons = {}
        for target in targets:
            name = target.card.id if target.card else target.address
            ids = claimed_ids(target.card, self.found.cards) if target.card else [name]
            is_claimed = all(map(self._claim_once, ids))
            unbound = None if target.card or target.is_cpu else _UNMATCHED
            if why := busy.get(name) or unbound or (None if is_claimed else _CLAIMED):
                reasons[target.address] = why
        return reasons

    def _claim_once(self, name: str) -> bool:
        self._claims[name] = self._claims.get(name) or self.claim(name)
        return self._claims[name]

    def _measure(self, target: Target, busy: str | None) -> _Measured:
        began, card = self.clock.monotonic(), target.card
        node = card.numa_node if card and isinstance(card.numa_node, int) else None
        with ExitStack() as watch, EngineClient(target.engine_devices, self.start, node) as client:
            health = watch.enter_context(self.telemetry.watching(card)) if card else None
            sensor, heating = partial(self._reading, target), self.duration or MOST_HEATING_SECONDS
            context = RunContext(client, self.clock, sensor, self.progress, heating, self.force)
            context.ends_when_steady = self.duration is None
            for warning in client.skipped_engines:
                context.warn(f"an engine was passed over: {warning}")
            if busy:
                context.warn(f"measured under --force: {busy}")
            budget = MemoryBudget(context, target, Host())
            figures = measure(context, budget, partial(self._peers, target, context))
            links = figures["interconnect"]["peers"]
            peers = [] if isinstance(links, Absent) else [to["peer_bus_address"] for to in links]
            member = burn.BurnDevice(target, context, budget, peers)
            seconds = self.clock.monotonic() - began
            return _Measured(member, figures, seconds, bool(busy), health, watch.pop_all())

    def _result(self, measured: _Measured, burned: Facts | None = None) -> DeviceResult:
        """Assembles a device's report, and judges the device."""
        member, figures, seconds, is_forced, health, watch = measured
        target, context, host = member.target, member.context, self.telemetry.host
        client = context.client
        watch.close()
        if burned:
            context.evidence["burn"] = burned
            seconds += burned["duration_s"]
            if "memory" in burned and isinstance(figures["memory"]["errors_observed"], int):
                figures["memory"]["errors_observed"] += burned["memory"]["mismatches"]
        if client.binding:
            context.evidence["numa"] = client.binding
        if health:
            context.evidence["health"] = health.evidence()
            for failure in health.failures():
                context.fail(failure)
            for warning in health.warnings():
                context.warn(warning)
        capability = {
            "identity": identity.identity(host, target),
            "environment": {
                "driver_version": identity.driver_version(target, client.device),
                "probe_version": identity.PROBE_VERSION,
                "ambient_c": self.ambient,
                "duration_s": seconds,
            },
            **figures,
        }
        evidence = {
            **identity.evidence(host, target, client.device),
            **context.evidence,
            "quick": context.is_quick,
            "forced": is_forced,
            "contended": context.is_contended,
            "failures": context.failures,
            "warnings": context.warnings,
            "spreads": context.spreads,
        }
        self.judged.append(run_verdict.measured(target.address, capability, evidence))
        return DeviceResult(capability, evidence)

    def _reading(self, target: Target, fresh: bool = False) -> SensorReading:
        if target.card:
            return self.telemetry.reading(target.card.id, fresh)
        why = "the sampler reads cards, not processors" if target.is_cpu else _UNMATCHED
        return unread(Absent(Reason.UNSUPPORTED, why))

    def _peers(self, target: Target, context: RunContext) -> Peers:
        """Lists the cards to copy to, and why any is left out.

        A copy uses the other card's memory too, so that card must be claimed and idle. --force
        lifts that only for the chosen cards. A faulty card is left alone, lest it fail this one.
        """
        own = context.client.device
        if own.is_cpu:
            return {}
        peers: dict[str, EngineDevice | Absent] = {
            address_of(each): Absent(Reason.UNSUPPORTED, f"{own.engine} does not list it")
            for each in self.found.cards
            if target.card and each.manufacturer == target.card.manufacturer
            if each.id != target.card.id
        }
        wanted = []
        for other in self.found.reachable:
            other_device = next(
                (r for r in other.engine_devices if (r.engine, r.kind) == own[:2]), None
            )
            if (
                other_device is None
                or other_device.manufacturers != own.manufacturers
                or other.address == target.address
            ):
                continue
            if faults := run_verdict.health_faults(self.telemetry, other.card):
                peers[other.address] = _left_alone(faults[0])
                continue
            peers[other.address] = other_device
            if not (self.force and other in self.found.chosen):
                wanted.append(other)
        if not context.stopped:
            for address, why in self._why_busy(wanted).items():
                peers[address] = _left_alone(why)
        return peers
