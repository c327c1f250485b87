"""One cross-check, from the first reading to the last row.

Preflight's rows about slices, as verdicts.

The verdict of a whole cross-check, from its rows.
"""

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
    CrosscheckError,
    Row,
    Subject,
    same_card,
    subject_of,
)
from accelscope.crosscheck.workloads import Workloads, no_workload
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
from accelscope.vendors.common.listing import MAKERS


def slice_rows(brief: PreflightOptions, cards: Sequence[Accelerator]) -> list[Row]:
    """A preflight that cannot begin costs only its own rows."""
    try:
        report = run_preflight(brief)
    except (PreflightError, OSError) as error:
        subjects = (subject_of(card, PREFLIGHT).about(results.QUOTA) for card in cards)
        return [subject.row(ABSENT, f"preflight did not run: {error}") for subject in subjects]
    return [
        Subject(row.manufacturer, row.accelerator, PREFLIGHT, row.capability).row(
            verdict_of_row(row), row.detail, row.state, row.depth
        )
        for row in report.rows
        if row.capability in results.SLICING
    ]


def verdict_of_row(row: results.Row) -> str:
    """Only what was seen from inside a running container is a second source."""
    is_seen = row.depth == results.MEASURED
    if row.state == results.OK:
        return AGREES if is_seen else NO_SECOND_SOURCE
    return DISAGREES if is_seen and row.state == results.UNAVAILABLE else ABSENT


_DOCTOR = "`accelscope doctor` says why"


def verdict_of(
    cards: Sequence[Accelerator],
    rows: Sequence[Row],
    backends: Sequence[Backend],
    with_slices: bool,
) -> Outcome:
    """Passes only if each card's memory agreed with a source that is not ours.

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
        unproven += (f"{labels[card.id]}: {why}" for why in _gaps(card, own))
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


def _gaps(card: Accelerator, rows: Sequence[Row]) -> Iterator[str]:
    """A total alone is not enough: it is the memory in use that we report."""
    outside = [row for row in rows if row.source != AGENT]
    used = [row for row in outside if row.figure == USED]
    if not any(row.verdict == AGREES for row in used):
        used.sort(key=lambda row: row.source == WORKLOAD)
        why = f" ({used[0].detail})" if used else ""
        was_read = isinstance(card.memory_used_bytes, int)
        remedy = "it needs the vendor's tool, or a workload that runs" if was_read else _DOCTOR
        yield f"its memory was compared with no outside source{why}; {remedy}"
    shares = [row for row in rows if row.figure == USED_MIB]
    if shares and not any(row.verdict == AGREES and row in outside for row in shares):
        yield f"the pod's memory was not compared with the vendor's tool ({shares[0].detail})"


SCHEMA_VERSION = 1


class Request(NamedTuple):
    settings: Settings
    narrow: Callable[[Snapshot], Snapshot]  # To the cards that are to be checked.
    names_cards: bool  # So a card that only a tool lists is of no concern.
    starts_workloads: bool
    workload: str | None  # A shell command that computes, in place of the probe's own kernel.
    agent: AgentClient | None
    pod: Pod | None
    log: Callable[[str], None]


class Result(NamedTuple):
    cards: list[Accelerator]
    backends: list[Backend]  # Those whose cards were all to be checked.
    rows: list[Row]
    why_not_on_hardware: str | None
    platform: str
    diagnosis: Diagnosis
    bench: Readings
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

    def ordered_rows(self) -> list[Row]:
        places: dict[str | None, int] = {card.id: at for at, card in enumerate(self.cards)}
        return sorted(self.rows, key=lambda row: places.get(row.accelerator, len(places)))


def crosscheck(request: Request) -> Result:
    platform = running_platform()
    with Sampler(request.settings._replace(long_running=True)) as sampler:
        bench = Readings(sampler, request.settings.timeout)
        cards = list(request.narrow(bench.read()).accelerators)
        held = _cards_of_pod(request, cards)
        why_not_real = why_not_on_hardware(cards, bench.host, platform)
        with Workloads(bench, platform) as workloads:
            refusals = [_start(request, workloads, card) for card in cards]
            # A card that the workload woke has only now given its id.
            cards = [same_card(bench.readings[-1], card) or card for card in cards]
            refused = zip(cards, refusals, strict=True)
            rows = [no_workload(card, why) for card, why in refused if why]
            rows += [each.row for each in workloads.running]
            rows += map(workloads.corrected, _against_tools(request, bench, cards))
            if cards:
                request.log("reading compute, and then the agent")
                rows += compare_load(bench, cards, workloads, request.workload)
                rows += _through_agent(request, bench, cards)
            diagnosis = diagnose(sampler)
        if request.agent and request.pod:
            rows += compare_instance(bench, request.agent, request.pod, held)
    backends = [] if request.names_cards else list(bench.readings[-1].backends)
    name = platform.name if platform else LINUX
    return Result(cards, backends, rows, why_not_real, name, diagnosis, bench)


def _start(request: Request, workloads: Workloads, card: Accelerator) -> str | None:
    if not request.starts_workloads:
        return "--no-workload"
    request.log(f"starting a workload on {label_of(card)}")
    return workloads.start(card)


def _against_tools(request: Request, bench: Readings, cards: list[Accelerator]) -> list[Row]:
    """A maker's tool is asked even if we see none of its cards: that may be the fault."""
    manufacturers = [card.manufacturer for card in cards]
    if not request.names_cards:
        wanted = request.settings.manufacturers or MAKERS
        manufacturers += [
            manufacturer
            for manufacturer in wanted
            if manufacturer in MAKERS and bench.has_tool(manufacturer)
        ]
    rows = []
    for manufacturer in dict.fromkeys(manufacturers):
        request.log(f"comparing with the tool of {manufacturer}")
        rows += bench.compare(manufacturer)
    ids = {card.id for card in cards}
    return [row for row in rows if not request.names_cards or row.accelerator in ids]


def _through_agent(request: Request, bench: Readings, cards: list[Accelerator]) -> list[Row]:
    given = contextlib.nullcontext(request.agent) if request.agent else None
    with given or own_agent(request.settings) as agent:
        return read_back(bench, agent, cards)


def _cards_of_pod(request: Request, cards: list[Accelerator]) -> list[Accelerator]:
    """Asked first, so that a mistyped address or name costs no five minutes."""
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
