"""One cross-check, from the first reading to the last row."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from accelscope.crosscheck.agent import own_agent
from accelscope.crosscheck.bench import Bench
from accelscope.crosscheck.hardware import LINUX, running_platform, why_not_on_hardware
from accelscope.crosscheck.instance import Pod, ask_for, compare_instance, share_of
from accelscope.crosscheck.load import compare_load
from accelscope.crosscheck.read_back import read_back
from accelscope.crosscheck.rows import CrosscheckError, Row, same_card
from accelscope.crosscheck.verdict import verdict_of
from accelscope.crosscheck.workloads import Workloads, no_workload
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, Backend, Snapshot, label_of
from accelscope.model.verdict import Outcome
from accelscope.sampling.diagnosis import Diagnosis, diagnose
from accelscope.sampling.remote import Agent
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import Settings
from accelscope.vendors.smi.catalog import MAKERS

SCHEMA_VERSION = 1


class Request(NamedTuple):
    settings: Settings
    narrow: Callable[[Snapshot], Snapshot]  # To the cards that are to be checked.
    names_cards: bool  # So a card that only a tool lists is of no concern.
    starts_workloads: bool
    workload: str | None  # A shell command that computes, in place of the probe's own kernel.
    agent: Agent | None
    pod: Pod | None
    tell: Callable[[str], None]


class Result(NamedTuple):
    cards: list[Accelerator]
    backends: list[Backend]  # Those whose cards were all to be checked.
    rows: list[Row]
    why_not_on_hardware: str | None
    platform: str
    diagnosis: Diagnosis
    bench: Bench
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
        bench = Bench(sampler, request.settings.timeout)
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
                request.tell("reading compute, and then the agent")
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
    request.tell(f"starting a workload on {label_of(card)}")
    return workloads.start(card)


def _against_tools(request: Request, bench: Bench, cards: list[Accelerator]) -> list[Row]:
    """A maker's tool is asked even if we see none of its cards: that may be the fault."""
    makers = [card.manufacturer for card in cards]
    if not request.names_cards:
        wanted = request.settings.manufacturers or MAKERS
        makers += [maker for maker in wanted if maker in MAKERS and bench.has_tool(maker)]
    rows = []
    for maker in dict.fromkeys(makers):
        request.tell(f"comparing with the tool of {maker}")
        rows += bench.compare(maker)
    ids = {card.id for card in cards}
    return [row for row in rows if not request.names_cards or row.accelerator in ids]


def _through_agent(request: Request, bench: Bench, cards: list[Accelerator]) -> list[Row]:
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
