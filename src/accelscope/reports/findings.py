"""Lists what speaks against accepting one card: its health, its figures and its report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelscope.model import units
from accelscope.model.absent import Absent, Reason
from accelscope.model.verdict import Verdict
from accelscope.reports import evidence
from accelscope.reports.baselines import INCOMING, LEAST_ALIKE, Baselines, Compared
from accelscope.reports.cards import Card
from accelscope.reports.figures import BURN, EXPLANATORY, LAUNCH, PEERS, THROUGHPUT
from accelscope.reports.format import THROTTLE_PATH, mapping, texts

_ERRORS, _BURN_RATE = "memory.errors_observed", "evidence.burn.tops"


class AcceptanceFinding(NamedTuple):
    """Something that fails a card, leaves it unproven, or is only worth a note."""

    verdict: Verdict  # PASSED for a note.
    figure: str  # A field's path, or one of the words in docs/accept.md.
    detail: str


def failed(figure: str, detail: str) -> AcceptanceFinding:
    return AcceptanceFinding(Verdict.FAILED, figure, detail)


def unproven(figure: str, detail: str) -> AcceptanceFinding:
    return AcceptanceFinding(Verdict.NOT_PROVEN, figure, detail)


def note(figure: str, detail: str) -> AcceptanceFinding:
    return AcceptanceFinding(Verdict.PASSED, figure, detail)


def of_health(card: Card, references: Sequence[Card]) -> Iterator[AcceptanceFinding]:
    """Judges what the run recorded: its failures, the card's health and its PCIe link."""
    for failure in evidence.failures(card):
        is_memory = failure.startswith(("memory", "the memory test"))
        kind = "health" if failure.startswith("health") else _ERRORS if is_memory else "run"
        yield failed(kind, failure)
    if not (health := evidence.health(card)):
        yield note("health", "the report records no health, so only its figures are judged")
    for why in texts(health.get("unread")):
        yield unproven("health", why)
    if isinstance(card.errors_observed, Absent):
        yield unproven(_ERRORS, f"its memory was not tested ({card.errors_observed.detail})")
    yield from (narrow := [*of_link(card, references)])
    for caution in evidence.cautions(card):
        if caution != card.report.misdated and not (narrow and "lanes under load" in caution):
            yield note("run", caution)


def of_link(card: Card, references: Sequence[Card]) -> Iterator[AcceptanceFinding]:
    """Fails a PCIe link that was narrow under load, unless the reference's is as narrow."""
    lanes, most = _lanes(card)
    is_narrow = mapping(evidence.health(card).get("pcie")).get("is_narrow") is True
    if is_narrow and lanes and most and all(_lanes(each)[0] != lanes for each in references):
        fix = "reseat the card and check its slot or riser"
        yield failed("pcie", f"the PCIe link had {lanes:g} of {most:g} lanes under load; {fix}")


def _lanes(card: Card) -> tuple[float | None, float | None]:
    link = mapping(evidence.health(card).get("pcie"))
    return evidence.amount(link.get("width_lanes")), evidence.amount(link.get("width_max_lanes"))


def of_figures(
    card: Card, rows: Sequence[Compared], baselines: Baselines, tolerance: float
) -> Iterator[AcceptanceFinding]:
    """Judges each figure against its baseline.

    `tolerance` is the share by which it may be worse.
    """
    references, like = baselines.references_of(card), baselines.like(card)
    has_baselines = bool(references) or len(like) >= LEAST_ALIKE
    if evidence.is_quick(card):
        yield unproven("throughput", "a quick run has no sustained rates; appraise it in full")
    elif all(isinstance(rate, Absent) for rate in card.tops.values()):
        yield unproven("throughput", f"no rate was measured: Fp32 is {card.tops['Fp32']}")
    if evidence.burn(card).get("completed") is False:
        yield unproven("burn", "its burn-in ended before its time; appraise it again with --burn")
    if not has_baselines:
        yield unproven("baseline", _why_alone(card, len(like)))
    for row in rows:
        if row.figure.path in EXPLANATORY:
            yield from _of_explanatory(row, like, tolerance)
        elif row.figure.path == PEERS:
            yield from _of_peers(card, row)
        elif row.figure.path != _ERRORS:
            found = [*_of_figure(card, row, has_baselines, tolerance)]
            if row.figure.path == _BURN_RATE and all(f.verdict != Verdict.FAILED for f in found):
                found = [*_of_burn_rate(card, row, tolerance)] or found
            yield from found
    yield from _of_conditions(card, references or like, bool(references))


def _why_alone(card: Card, alike: int) -> str:
    watts, engine = evidence.power_limit(card), evidence.engine(card)
    shared = [card.pci_ids or card.name, engine, units.watts(watts) if watts else None]
    return (
        f"nothing to compare it with: it takes {LEAST_ALIKE} cards with the same model, engine and "
        f"power limit ({', '.join(filter(None, shared))}), and there "
        f"{'are 2' if alike == 2 else 'is 1'}; give --reference with a report of such a card"
    )


def _of_figure(
    card: Card, row: Compared, has_baselines: bool, tolerance: float
) -> Iterator[AcceptanceFinding]:
    figure, path = row.figure, row.figure.path
    if isinstance(why := figure.value, Absent):
        if evidence.is_quick(card) and why.reason is Reason.NOT_REQUESTED:
            return
        if row.baseline:
            yield unproven(path, f"{row} ({why.detail})")
        elif why.reason is not Reason.UNSUPPORTED:
            kind = note if figure.group in (THROUGHPUT, BURN) else unproven
            yield kind(path, f"{figure.label} was not measured ({why.detail})")
        elif figure.group != THROUGHPUT:
            yield note(path, f"{figure.label} was not measured ({why.detail})")
    elif not figure.better:
        yield note(path, f"{figure.label} follows the host's load, and is not judged")
    elif row.baseline is None:
        if has_baselines and figure.group == LAUNCH:
            yield note("launch", "launch times are not judged: too few hosts have the same CPU")
        elif has_baselines and figure.group == BURN:
            yield note("burn", f"{figure.label} is not judged: too few cards had a like burn-in")
        elif has_baselines and path != INCOMING:  # It only sums up links that are judged.
            yield unproven(
                path, f"{figure.label} is {figure.text}, and too few matching cards have it"
            )
    elif row.shortfall > tolerance:
        yield failed(path, str(row))
    elif row.shortfall < -2 * tolerance and not row.baseline.is_reference:
        yield note(path, f"{row}, so most of those cards may be slow")


def _of_burn_rate(card: Card, row: Compared, tolerance: float) -> Iterator[AcceptanceFinding]:
    """Holds the burn-in's rate against the card's own rate alone, unless a reference has one.

    Weak cooling or power slows all of a machine's cards alike, which their median cannot show.
    """
    rate, alone = row.figure.value, evidence.burn_rate_alone(card)
    if (row.baseline and row.baseline.is_reference) or not (alone and isinstance(rate, float)):
        return
    if (lost := round(1 - rate / alone, 9)) > tolerance:
        yield failed(
            _BURN_RATE,
            f"{row.figure.label} is {row.figure.text}, {units.percent(lost)} below its own rate "
            f"before the burn-in, {units.tops(alone)}; check the machine's cooling and power",
        )


def _of_peers(card: Card, row: Compared) -> Iterator[AcceptanceFinding]:
    if isinstance(why := card.peers, Absent):
        is_expected = row.baseline.value > 0 if row.baseline else why.reason != Reason.UNSUPPORTED
        detail = f"its links to other cards were not measured ({why.detail})"
        yield unproven(PEERS, detail) if is_expected else note(PEERS, detail)
    elif untried := evidence.unmeasured_peers(card):
        yield unproven(PEERS, f"its link to {', '.join(untried)} was not measured")
    elif row.baseline and len(why) < row.baseline.value:
        box, reached = card.report.box, {card.bus_address, *why}
        present = box.payload["present_devices"] if box and box.payload else ()
        others = ", ".join(each for each in present if each not in reached)
        yield failed(PEERS, f"{row}; it has no link to {others}" if others else str(row))


def _of_explanatory(
    row: Compared, like: Sequence[Card], tolerance: float
) -> Iterator[AcceptanceFinding]:
    figure = row.figure
    never = sum(each.time_to_throttle_s is None for each in like)
    if figure.path == THROTTLE_PATH and isinstance(figure.value, int | float):
        if 2 * never > len(like):
            yield note(
                figure.path, f"it throttled after {figure.text}, and most matching cards never"
            )
        elif row.shortfall > tolerance:
            yield note(figure.path, str(row))
    elif abs(row.change or 0) > tolerance:
        yield note(figure.path, str(row))


def _of_conditions(
    card: Card, others: Sequence[Card], is_reference: bool
) -> Iterator[AcceptanceFinding]:
    """Notes the differences that may explain a figure, although the cards count as alike."""
    whom = "the reference" if is_reference else "some matching cards"
    if any(each.probe_version != card.probe_version for each in others):
        yield note("baseline", f"another probe version measured {whom}")
    if not is_reference:
        return
    limits, own = {evidence.power_limit(each) for each in others}, evidence.power_limit(card)
    if own and own not in limits and (theirs := max(filter(None, limits), default=None)):
        detail = f"its power limit is {units.watts(own)}, and the reference's {units.watts(theirs)}"
        yield note("baseline", detail)
    if all(each.report.digest == card.report.digest for each in others):
        yield note("baseline", "this report is its own reference")
