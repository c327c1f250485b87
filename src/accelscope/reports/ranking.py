"""Selects the cards whose reports can be trusted, and ranks them for a scheduler."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from accelscope.model.absent import Absent
from accelscope.model.units import exact_sizes, when
from accelscope.reports.by_card import has_replaced, histories, missing_reports, slot_of
from accelscope.reports.cards import Card, card_of, host_of
from accelscope.reports.dating import now, was_set_aside, why_too_old
from accelscope.reports.evidence import failures, is_quick, method_of
from accelscope.reports.files import Paths
from accelscope.reports.format import DEFAULT_PRECISION, METHODS, ReportError, checked_precision
from accelscope.reports.superseded import Exclusion, LaterRuns
from accelscope.reports.verification import Verification, address_of, verify


class LeftOut(NamedTuple):
    """A report or card that is not in the ranking, and why."""

    path: Path
    hostname: str | None  # Host and address are only claims if the file did not verify.
    bus_address: str | None
    reason: str  # A closed set, listed in docs/reports.md.
    detail: str


@dataclass(frozen=True)
class Fleet:
    """The cards that qualify, and everything that was left out."""

    cards: tuple[Card, ...]
    left_out: tuple[LeftOut, ...]


class CurrentReport(NamedTuple):
    """The report that counts for one card, and why the card cannot be relied on, if so."""

    card: Card
    history: list[Card]
    exclusion: Exclusion | None


def standings(verification: Verification, cards: Iterable[Card]) -> Iterator[CurrentReport]:
    """Groups reports by card, and checks each card for failures and for later runs."""
    by_card, later_runs = histories(cards), LaterRuns(verification)
    by_slot: dict[object, list[Card]] = {}
    for newest, *_ in by_card:
        by_slot.setdefault(slot_of(newest), []).append(newest)
    for history in by_card:
        newest, chosen = history[0], _report_that_counts(history)
        successor = next((c for c in by_slot[slot_of(newest)] if has_replaced(c, newest)), None)
        exclusion: Exclusion | None
        if successor:
            detail = f"another device was at this address on {_cited(successor)}"
            exclusion = Exclusion("superseded", detail)
        elif faults := failures(chosen):
            exclusion = Exclusion("failed", "; ".join(faults))
        else:
            exclusion = _misdating(history) or later_runs.exclusion_of(chosen)
        yield CurrentReport(chosen, history, exclusion)


def trusted_cards(
    paths: Paths, trust: Collection[bytes], max_age_seconds: float | None = None
) -> Fleet:
    """Returns the newest verified report of each card under `paths`.

    A card is left out if it failed, if its report is too old, or if a later run's report of it is
    missing or does not verify.
    """
    if not trust:
        raise ReportError("no key is trusted, and anyone can sign made-up results")
    verification = verify(paths, trust)
    verified = [card_of(r) for r in verification.reports if r.kind == "card" and not r.problems]
    left_out = [*_unverified(verification)]
    cards = []
    for chosen, history, exclusion in standings(verification, verified):
        if exclusion:
            left_out.append(_left_out(chosen, *exclusion))
        elif age := why_too_old(chosen.report, max_age_seconds):
            left_out.append(_left_out(chosen, "too_old", age))
        else:
            cards.append(chosen)
        detail = f"the card's report that counts is of {_cited(chosen)}"
        left_out += [
            _left_out(card, "misdated", why)
            if (why := card.report.misdated)
            else _left_out(card, "superseded", detail)
            for card in history
            if card is not chosen
        ]
    unreported = (each for each in verification.unreported if not each.box.problems)
    known = {(card.hostname, card.bus_address.lower()) for card in verified}
    for missing, detail in missing_reports(unreported, verified):
        hostname = host_of(missing.box)["hostname"]
        if missing.times_chosen > 1 or (hostname, missing.bus_address.lower()) not in known:
            left_out.append(
                LeftOut(missing.box.path, hostname, missing.bus_address, "no_report", detail)
            )
    return Fleet(tuple(cards), tuple(left_out))


def _report_that_counts(history: list[Card]) -> Card:
    """Chooses the report by which a card is judged: normally that of its newest full run.

    A failed report counts instead, until a full run that is known to be later clears it.
    """

    def clears(card: Card, failed: Card) -> bool:
        if is_quick(card) or card.report.misdated:
            return False
        if was_set_aside(failed.path, by=card.path):
            return True
        return not failed.report.misdated and failed.probed_at < card.probed_at <= now()

    for failed in filter(failures, history):
        if not any(clears(card, failed) for card in history):
            return failed
    # A quick run has no sustained rates to replace older ones.
    usable = (card for card in history if not (is_quick(card) or card.report.misdated))
    return next(usable, history[0])


def _misdating(history: list[Card]) -> Exclusion | None:
    """Excludes a card that has a misdated report, because that report may be its newest.

    This does not apply once a later run has moved that report aside.
    """
    for card in history:
        is_replaced = any(was_set_aside(card.path, by=other.path) for other in history)
        if card.report.misdated and not is_replaced:
            fix = "correct the host's clock, and appraise again into the same folder"
            return Exclusion("misdated", f"{card.path}: {card.report.misdated}; {fix}")
    return None


def rank(
    fleet: Fleet,
    precision: str = DEFAULT_PRECISION,
    min_memory_bytes: int = 0,
    method: str | None = None,
) -> Fleet:
    """Orders cards by sustained rate, then read bandwidth, then usable memory.

    A card is left out if a figure that it needs is absent. Only rates of one method are compared:
    by default, the method that most of the cards have.
    """
    precision = checked_precision(precision)
    if method not in (None, *METHODS):
        raise ValueError(f"{method!r} is not one of {', '.join(METHODS)}")
    verdicts = [(card, _unfit(card, precision, min_memory_bytes)) for card in fleet.cards]
    methods = [method_of(card) for card, unfit in verdicts if not unfit]
    wanted = method or max(METHODS, key=methods.count)
    verdicts = [(card, unfit or _incomparable(card, wanted)) for card, unfit in verdicts]

    def score(card: Card) -> list[float]:
        figures = (card.tops[precision], card.bandwidth_read_bps, card.usable_bytes)
        return [-1 if isinstance(figure, Absent) else figure for figure in figures]

    fit = sorted((card for card, unfit in verdicts if not unfit), key=score, reverse=True)
    return Fleet(tuple(fit), (*(unfit for _, unfit in verdicts if unfit), *fleet.left_out))


def _incomparable(card: Card, method: str) -> LeftOut | None:
    if (own := method_of(card)) in (None, method):
        return None
    detail = f"its rate is of the method {own}, and this order is of {method}; see --method"
    return _left_out(card, "not_comparable", detail)


def _unfit(card: Card, precision: str, min_memory_bytes: int) -> LeftOut | None:
    if isinstance(rate := card.tops[precision], Absent):
        return _left_out(card, "not_measured", f"its sustained {precision} rate is {rate}")
    if isinstance(usable := card.usable_bytes, Absent):
        unknown = _left_out(card, "not_measured", f"its usable memory is {usable}")
        return unknown if min_memory_bytes else None
    if usable < min_memory_bytes:
        has, needs = exact_sizes(usable, min_memory_bytes)
        return _left_out(card, "too_little_memory", f"{has} is usable, and {needs} is needed")
    return None


def _unverified(verification: Verification) -> Iterator[LeftOut]:
    for report in verification.reports:
        if report.problems:
            card = report.payload if report.kind == "card" else None
            yield LeftOut(
                report.path,
                host_of(report.box if card else report).get("hostname"),
                address_of(card) if card else None,
                report.problems[0].reason,
                "; ".join(problem.detail for problem in report.problems),
            )


def _left_out(card: Card, reason: str, detail: str) -> LeftOut:
    return LeftOut(card.path, card.hostname, card.bus_address, reason, detail)


def _cited(card: Card) -> str:
    return f"{when(card.probed_at)}, in {card.path}"
