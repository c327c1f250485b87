"""Runs one cross-check: takes the readings, makes every comparison and gives the verdict."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from accelscope.crosscheck.compare_agent import own_agent, read_back
from accelscope.crosscheck.compare_instance import (
    USED_MIB,
    Pod,
    ask_for,
    compare_instance,
    share_of,
)
from accelscope.crosscheck.compare_load import compare_load
from accelscope.crosscheck.platform import LINUX, running_platform, why_not_on_hardware
from accelscope.crosscheck.readings import Readings
from accelscope.crosscheck.verdicts import (
    ABSENT,
    AGENT,
    AGREES,
    DISAGREES,
    NO_SECOND_SOURCE,
    PREFLIGHT,
    USED,
    WORKLOAD,
    ComparedSubject,
    ComparisonRow,
    CrosscheckError,
    same_card,
    subject_of,
)
from accelscope.crosscheck.workloads import KnownWorkloads, no_workload
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, Backend, BackendState, Snapshot, label_of
from accelscope.model.verdict import Outcome, judge
from accelscope.preflight import results
from accelscope.preflight.options import PreflightError, PreflightOptions
from accelscope.preflight.results import NOT_DECLARED, QUOTA
from accelscope.preflight.run import run_preflight
from accelscope.sampling.diagnosis import Diagnosis, diagnose
from accelscope.sampling.remote import AgentClient
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import Settings
from accelscope.vendors.common.listing import TOOL_VENDORS

_DOCTOR = "`accelscope doctor` says why"
SCHEMA_VERSION = 1


class CrosscheckRequest(NamedTuple):
    """The options of one cross-check."""

    settings: Settings
    narrow: Callable[[Snapshot], Snapshot]  # Keeps only the cards that are to be checked.
    names_cards: bool  # If so, a card that only the vendor's tool lists is ignored.
    starts_workloads: bool
    workload: str | None  # A shell command that computes, in place of the probe's own kernel.
    agent: AgentClient | None
    pod: Pod | None
    log: Callable[[str], None]


class CrosscheckResult(NamedTuple):
    """The rows of a cross-check, with everything that its evidence needs."""

    cards: list[Accelerator]
    backends: list[Backend]  # Those whose cards were all to be checked.
    rows: list[ComparisonRow]
    why_not_on_hardware: str | None
    platform: str
    diagnosis: Diagnosis
    readings: Readings
    with_slices: bool = False

    @property
    def outcome(self) -> Outcome:
        return verdict_of(self.cards, self.rows, self.backends, self.with_slices)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA_VERSION,
            "node": self.diagnosis.node,
            "onHardware": self.why_not_on_hardware is None,
            "platform": self.platform,
            "rows": [row._asdict() for row in self.ordered_rows()],
        }

    def ordered_rows(self) -> list[ComparisonRow]:
        positions: dict[str | None, int] = {card.id: at for at, card in enumerate(self.cards)}
        return sorted(self.rows, key=lambda row: positions.get(row.accelerator, len(positions)))


def crosscheck(request: CrosscheckRequest) -> CrosscheckResult:
    """Starts a workload on each card, then compares with the tools, a load and an agent."""
    platform = running_platform()
    with Sampler(request.settings._replace(long_running=True)) as sampler:
        readings = Readings(sampler, request.settings.timeout)
        cards = list(request.narrow(readings.read()).accelerators)
        held = _cards_of_pod(request, cards)
        why_not_real = why_not_on_hardware(cards, readings.host, platform)
        with KnownWorkloads(readings, platform) as workloads:
            refusals = [_start(request, workloads, card) for card in cards]
            # A card that was suspended only reports its real id once the workload has woken it.
            cards = [same_card(readings.snapshots[-1], card) or card for card in cards]
            refused = zip(cards, refusals, strict=True)
            rows = [no_workload(card, why) for card, why in refused if why]
            rows += [each.row for each in workloads.running]
            rows += map(workloads.corrected, _against_tools(request, readings, cards))
            if cards:
                request.log("measuring utilization, and then checking the agent")
                rows += compare_load(readings, cards, workloads, request.workload)
                rows += _through_agent(request, readings, cards)
            diagnosis = diagnose(sampler)
        if request.agent and request.pod:
            rows += compare_instance(readings, request.agent, request.pod, held)
    backends = [] if request.names_cards else list(readings.snapshots[-1].backends)
    name = platform.name if platform else LINUX
    return CrosscheckResult(cards, backends, rows, why_not_real, name, diagnosis, readings)


def _start(request: CrosscheckRequest, workloads: KnownWorkloads, card: Accelerator) -> str | None:
    if not request.starts_workloads:
        return "--no-workload"
    request.log(f"starting a workload on {label_of(card)}")
    return workloads.start(card)


def _against_tools(
    request: CrosscheckRequest, readings: Readings, cards: list[Accelerator]
) -> list[ComparisonRow]:
    """Compares with each vendor's tool, even where accelscope sees no card: that may be the bug."""
    manufacturers = [card.manufacturer for card in cards]
    if not request.names_cards:
        wanted = request.settings.manufacturers or TOOL_VENDORS
        manufacturers += [
            manufacturer
            for manufacturer in wanted
            if manufacturer in TOOL_VENDORS and readings.has_tool(manufacturer)
        ]
    rows = []
    for manufacturer in dict.fromkeys(manufacturers):
        request.log(f"comparing with {manufacturer}'s tool")
        rows += readings.compare(manufacturer)
    ids = {card.id for card in cards}
    return [row for row in rows if not request.names_cards or row.accelerator in ids]


def _through_agent(
    request: CrosscheckRequest, readings: Readings, cards: list[Accelerator]
) -> list[ComparisonRow]:
    given = contextlib.nullcontext(request.agent) if request.agent else None
    with given or own_agent(request.settings) as agent:
        return read_back(readings, agent, cards)


def _cards_of_pod(request: CrosscheckRequest, cards: list[Accelerator]) -> list[Accelerator]:
    """Returns the cards that the --instance pod holds, and checks --agent.

    This runs first, so that a mistyped address or name fails at once and not after five minutes.
    """
    if request.agent is None:
        return []
    if isinstance(served := request.agent.snapshot(), Absent):
        raise CrosscheckError(f"--agent {request.agent.name}: {served.detail}")
    if request.pod is None:
        return []
    name = "/".join(request.pod)
    if isinstance(answer := ask_for(request.agent, request.pod), Absent):
        raise CrosscheckError(f"--instance {name}: the agent knows no such pod ({answer.detail})")
    if held := [card for card in cards if share_of(answer, card.id)]:
        return held
    raise CrosscheckError(f"--instance {name} holds none of these cards; run this on its node")


def slice_rows(options: PreflightOptions, cards: Sequence[Accelerator]) -> list[ComparisonRow]:
    """Runs preflight, and returns its checks of slices as cross-check rows.

    If preflight cannot start, only these rows are absent.
    """
    try:
        report = run_preflight(options)
    except (PreflightError, OSError) as error:
        subjects = (subject_of(card, PREFLIGHT).about(results.QUOTA) for card in cards)
        return [subject.row(ABSENT, f"preflight did not run: {error}") for subject in subjects]
    return [
        ComparedSubject(row.manufacturer, row.accelerator, PREFLIGHT, row.capability).row(
            verdict_of_row(row), row.detail, row.state, row.depth
        )
        for row in report.rows
        if row.capability in results.SLICING
    ]


def verdict_of_row(row: results.PreflightRow) -> str:
    """Maps a preflight row to a verdict. Only a measurement in a container is a second source."""
    is_seen = row.depth == results.MEASURED
    if row.state == results.OK:
        return AGREES if is_seen else NO_SECOND_SOURCE
    return DISAGREES if is_seen and row.state == results.UNAVAILABLE else ABSENT


def verdict_of(
    cards: Sequence[Accelerator],
    rows: Sequence[ComparisonRow],
    backends: Sequence[Backend],
    with_slices: bool,
) -> Outcome:
    """Judges the whole cross-check. To pass, each card's memory must agree with an outside source.

    `backends` are those whose cards were all to be checked.
    """
    labels: dict[str | None, str] = {c.id: label_of(c) for c in cards}
    failures = [
        f"{labels.get(row.accelerator, row.manufacturer)}: {row.figure} disagrees: {row.detail}"
        for row in rows
        if row.verdict == DISAGREES
    ]
    unproven = [] if cards else [f"no card was found, so nothing was checked; {_DOCTOR}"]
    for card in cards:
        own = [row for row in rows if row.accelerator == card.id]
        unproven += (f"{labels[card.id]}: {why}" for why in _why_unproven(card, own))
    unproven += (
        f"the cards of {backend.name} could not be read; {_DOCTOR}"
        for backend in backends
        if backend.state is BackendState.FAILED
    )
    established = "each card's memory agrees with the vendor's tool or with the workload"
    if with_slices:
        caps = [r for r in rows if (r.source, r.figure) == (PREFLIGHT, QUOTA)]
        unproven += (
            f"{labels.get(row.accelerator, row.manufacturer)}: no memory cap was seen to hold: "
            f"{row.detail}"
            for row in caps
            if row.verdict != AGREES and row.ours != NOT_DECLARED
        )
        if not any(row.verdict == AGREES for row in caps):
            unproven.append("no memory cap was seen to hold; `accelscope preflight` says why")
        established += ", and a slice's cap holds"
    return judge(failures, unproven, established)


def _why_unproven(card: Accelerator, rows: Sequence[ComparisonRow]) -> Iterator[str]:
    """Says what is not proven of a card. The used memory must agree; the total is not enough."""
    outside = [row for row in rows if row.source != AGENT]
    used = [row for row in outside if row.figure == USED]
    if not any(row.verdict == AGREES for row in used):
        used.sort(key=lambda row: row.source == WORKLOAD)
        why = f" ({used[0].detail})" if used else ""
        was_read = isinstance(card.memory_used_bytes, int)
        fix = "it needs the vendor's tool, or a workload that runs" if was_read else _DOCTOR
        yield f"its memory was compared with no outside source{why}; {fix}"
    shares = [row for row in rows if row.figure == USED_MIB]
    if shares and not any(row.verdict == AGREES and row in outside for row in shares):
        yield f"the pod's memory was not compared with the vendor's tool ({shares[0].detail})"
