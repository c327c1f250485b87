"""A scheduler's view: the cards that can be relied on, in order for a need."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from accelscope.model.absent import Absent
from accelscope.reports.cards import Card, card_of, host_of
from accelscope.reports.errors import ReportError
from accelscope.reports.evidence import failures, is_quick
from accelscope.reports.finding import Paths
from accelscope.reports.format import DEFAULT_PRECISION, checked_precision
from accelscope.reports.history import gaps, has_replaced, histories, slot_of
from accelscope.reports.links import address_of
from accelscope.reports.units import exact_sizes, when
from accelscope.reports.verifying import Verification, verify


class LeftOut(NamedTuple):
    path: Path
    hostname: str | None  # As the file claims them, if it did not verify.
    bus_address: str | None
    reason: str  # A closed set, listed in docs/reports.md.
    detail: str


@dataclass(frozen=True)
class Fleet:
    cards: tuple[Card, ...]
    left_out: tuple[LeftOut, ...]


def trusted_cards(paths: Paths, trust: Collection[bytes]) -> Fleet:
    """The newest verified report of each card, unless it recorded a failure."""
    if not trust:
        raise ReportError("no key is trusted, and anyone can sign their own figures")
    verification = verify(paths, trust)
    verified = [card_of(r) for r in verification.reports if r.kind == "card" and not r.problems]
    left_out = [*_unverified(verification)]
    by_card = histories(verified)
    by_slot: dict[object, list[Card]] = {}
    for newest, *_ in by_card:
        by_slot.setdefault(slot_of(newest), []).append(newest)
    cards = []
    for history in by_card:
        newest = history[0]
        # A clean quick run has no sustained rates to replace older ones, and clears no failure.
        chosen = next((card for card in history if not is_quick(card) or failures(card)), newest)
        successor = next((c for c in by_slot[slot_of(newest)] if has_replaced(c, newest)), None)
        if successor:
            detail = f"another device was at this address on {_cited(successor)}"
            left_out.append(_left(chosen, "superseded", detail))
        elif faults := failures(chosen):
            left_out.append(_left(chosen, "failed", "; ".join(faults)))
        else:
            cards.append(chosen)
        detail = f"the card's report that counts is of {_cited(chosen)}"
        left_out += [_left(card, "superseded", detail) for card in history if card is not chosen]
    unreported = (each for each in verification.unreported if not each.box.problems)
    left_out += [
        LeftOut(box.path, host_of(box)["hostname"], address, "no_report", detail)
        for (box, address), detail in gaps(unreported, verified)
    ]
    return Fleet(tuple(cards), tuple(left_out))


def rank(fleet: Fleet, precision: str = DEFAULT_PRECISION, min_memory_bytes: int = 0) -> Fleet:
    """By sustained rate, then read bandwidth, then usable memory. Absent never qualifies."""
    precision = checked_precision(precision)
    verdicts = [(card, _unfit(card, precision, min_memory_bytes)) for card in fleet.cards]

    def score(card: Card) -> list[float]:
        figures = (card.tops[precision], card.bandwidth_read_bps, card.usable_bytes)
        return [-1 if isinstance(figure, Absent) else figure for figure in figures]

    fit = sorted((card for card, unfit in verdicts if not unfit), key=score, reverse=True)
    return Fleet(tuple(fit), (*(unfit for _, unfit in verdicts if unfit), *fleet.left_out))


def _unfit(card: Card, precision: str, min_memory_bytes: int) -> LeftOut | None:
    if isinstance(rate := card.tops[precision], Absent):
        return _left(card, "not_measured", f"its sustained {precision} rate is {rate}")
    if isinstance(usable := card.usable_bytes, Absent):
        unknown = _left(card, "not_measured", f"its usable memory is {usable}")
        return unknown if min_memory_bytes else None
    if usable < min_memory_bytes:
        has, needs = exact_sizes(usable, min_memory_bytes)
        return _left(card, "too_little_memory", f"{has} is usable, and {needs} is needed")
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


def _left(card: Card, reason: str, detail: str) -> LeftOut:
    return LeftOut(card.path, card.hostname, card.bus_address, reason, detail)


def _cited(card: Card) -> str:
    return f"{when(card.probed_at)}, in {card.path}"
