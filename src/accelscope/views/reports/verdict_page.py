"""Renders the result of `accelscope accept` as one HTML page that leads with the verdict."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.model.times import duration_flag
from accelscope.model.verdict import Verdict
from accelscope.reports import evidence
from accelscope.reports.acceptance import Acceptance, CardVerdict
from accelscope.reports.baselines import Compared
from accelscope.reports.dating import now
from accelscope.reports.figures import PEERS
from accelscope.reports.findings import AcceptanceFinding
from accelscope.views.reports import facts
from accelscope.views.reports.charts import curves
from accelscope.views.reports.markup import Content, Markup, tag
from accelscope.views.reports.page import card_facts, document, notice, typeset
from accelscope.views.reports.verdict_text import WORDS, notes, unchecked, weakest

_TONES = {Verdict.PASSED: "good", Verdict.FAILED: "bad", Verdict.NOT_PROVEN: "doubtful"}
_BAR_TOLERANCES = 3  # A bar is full at this many times the tolerance.


def verdict_page(result: Acceptance) -> str:
    verdict = result.outcome.verdict
    numbered = [*enumerate(result.cards, 1)]
    hosts = [[*cards] for _, cards in groupby(result.cards, key=lambda each: each.hostname)]
    tolerance = result.terms.tolerance_percent / 100
    return document(
        f"{WORDS[verdict]}: {units.counted(len(result.cards), 'card')}",
        _verdict(result, numbered),
        _cards(numbered) if numbered else None,
        map(_peer_matrix, hosts),
        (
            _card(number, judged, tolerance, is_open=bool(judged.findings) or not position)
            for position, (number, judged) in enumerate(_worst_first(numbered))
        ),
    )


def _verdict(result: Acceptance, numbered: Sequence[tuple[int, CardVerdict]]) -> Markup:
    verdict, terms = result.outcome.verdict, result.terms
    tally = [
        f"{count} {WORDS[each].lower()}"
        for each in (Verdict.FAILED, Verdict.NOT_PROVEN, Verdict.PASSED)
        if (count := sum(card.verdict is each for card in result.cards))
    ]
    asked = [
        f"tolerance {terms.tolerance_percent:g}%",
        terms.expect and f"{units.counted(terms.expect, 'card')} expected",
        terms.max_age_seconds and f"reports at most {duration_flag(terms.max_age_seconds)} old",
        terms.challenge and f"challenge \N{LEFT DOUBLE QUOTATION MARK}{terms.challenge}\u201d",
    ]
    skipped = ", ".join(unchecked(result))
    return tag(
        "header",
        tag("h1", WORDS[verdict], class_=_TONES[verdict]),
        tag("p", f"{units.counted(len(result.cards), 'card')}: {', '.join(tally) or 'no report'}"),
        map(_finding, result.findings),
        (
            notice([_link(number, judged), ": ", _first_of(judged)], _TONES[judged.verdict])
            for number, judged in _worst_first(numbered)
            if judged.findings
        ),
        tag(
            "p",
            f"Judged {units.when(now())}: {', '.join(str(each) for each in asked if each)}.",
            class_="quiet",
        ),
        tag("p", f"Not checked: {skipped}.", class_="quiet") if skipped else None,
        (tag("p", f"Note: {text}", class_="absent") for text in notes(result)),
        class_=f"verdict {verdict.value}",
    )


def _worst_first(numbered: Sequence[tuple[int, CardVerdict]]) -> list[tuple[int, CardVerdict]]:
    order = (Verdict.FAILED, Verdict.NOT_PROVEN, Verdict.PASSED)
    return sorted(numbered, key=lambda pair: order.index(pair[1].verdict))


def _first_of(judged: CardVerdict) -> str:
    first, *rest = judged.findings
    return typeset(first.detail) + (f" (and {len(rest)} more)" if rest else "")


def _link(number: int, judged: CardVerdict) -> Markup:
    return tag("a", judged.place, href=f"#card-{number}")


def _finding(finding: AcceptanceFinding) -> Markup:
    words = [tag("b", WORDS[finding.verdict]), f": {typeset(finding.detail)}"]
    return notice(words, _TONES[finding.verdict])


def _table(titles: Content, rows: Content, class_: str) -> Markup:
    table = tag("table", tag("thead", tag("tr", titles)), tag("tbody", rows), class_=class_)
    return tag("div", table, class_="scrolls", tabindex=0)


def _cards(numbered: Sequence[tuple[int, CardVerdict]]) -> Markup:
    rows = (
        tag(
            "tr",
            tag("th", _link(number, judged), scope="row"),
            tag("td", tag("b", WORDS[judged.verdict]), class_=_TONES[judged.verdict]),
            tag("td", weakest(judged)),
            tag("td", facts.model_name(judged.card) if judged.card else "", class_="quiet"),
        )
        for number, judged in numbered
    )
    titles = (tag("th", title) for title in ("Card", "Verdict", "Weakest figure", "Name"))
    return tag("nav", _table(titles, rows, "cards"))


def _peer_matrix(cards: Sequence[CardVerdict]) -> Markup | None:
    """Shows one machine's links, from each row's card to each column's."""
    targets = {
        to: None
        for each in cards
        if each.card and not isinstance(each.card.peers, Absent)
        for to in each.card.peers
    }
    if not targets:
        return None
    addresses = sorted({*targets, *(each.bus_address for each in cards)})

    def cell(judged: CardVerdict, to: str) -> Markup:
        path, card = f"{PEERS}.{to}.bps", judged.card
        row = next((row for row in judged.compared if row.figure.path == path), None)
        if to == judged.bus_address:
            return tag("td", class_="itself")
        if row and isinstance(rate := row.figure.value, int | float):
            tone = _tone(judged, path)
            change = tag("small", f"{row.change:+.0%}") if tone and row.change else None
            title = str(row) if row.baseline else None
            return tag("td", units.digits(rate / 1e9), change, class_=tone, title=title)
        is_tried = card and not row and not isinstance(card.peers, Absent)
        if card and is_tried and to not in evidence.unmeasured_peers(card):
            return tag("td", "no link", class_=_tone(judged, PEERS) or "quiet")
        return tag("td", "untested", class_="doubtful")

    def short(address: str) -> str:
        return address.removeprefix("0000:")

    titles = [tag("th", "From \\ to"), (tag("th", short(to), scope="col") for to in addresses)]
    rows = (
        tag(
            "tr",
            tag("th", short(each.bus_address), scope="row"),
            (cell(each, to) for to in addresses),
        )
        for each in cards
    )
    heading = tag("h3", f"Links between the cards of {cards[0].hostname or 'one host'}, in GB/s")
    return tag("article", heading, _table(titles, rows, "matrix"), class_="links")


def _tone(judged: CardVerdict, path: str) -> str | None:
    return next((_TONES[each.verdict] for each in judged.findings if each.figure == path), None)


def _card(number: int, judged: CardVerdict, tolerance: float, is_open: bool) -> Markup:
    card = judged.card
    word = tag("span", WORDS[judged.verdict], class_=_TONES[judged.verdict])
    details: Content = None
    if card:
        details = [
            tag("p", f"{facts.model_name(card)}, measured {units.when(card.probed_at)}"),
            _against_like(judged, tolerance),
            curves(card, None),
            card_facts(card),
        ]
    return tag(
        "article",
        tag(
            "details",
            tag("summary", tag("h2", judged.place, " ", word)),
            # A browser opens a closed section for a link that points inside it.
            tag("div", map(_finding, judged.findings), details, id=f"card-{number}"),
            open="" if is_open else None,
        ),
    )


def _against_like(judged: CardVerdict, tolerance: float) -> Iterator[Markup]:
    def line(row: Compared) -> Markup:
        figure, baseline = row.figure, row.baseline
        return tag(
            "tr",
            tag("th", figure.label, scope="row"),
            tag("td", typeset(figure.text), class_="number"),
            tag("td", typeset(figure.unit(baseline.value)) if baseline else "", class_="value"),
            tag("td", row.difference, class_="value"),
            tag("td", _bar(row, tolerance)),
            class_=_tone(judged, figure.path),
        )

    rows = [r for r in judged.compared if r.baseline or not isinstance(r.figure.value, Absent)]
    if not rows:
        return
    baselines = [row.baseline for row in rows if row.baseline]
    source = max(baselines, key=lambda each: (each.is_reference, each.cards), default=None)
    titles = [
        tag("th", "Figure"),
        (tag("th", title, class_="number") for title in ("This card", "Baseline", "Difference")),
        tag("th", "Worse \N{LEFT RIGHT ARROW} better", class_="scale"),
    ]
    heading = f"Against {source.source}" if source else "Figures, with nothing to compare them with"
    key = tag("small", f"The left mark is the tolerance of {tolerance * 100:g}%.", class_="legend")
    table = _table(titles, map(line, rows), "against")
    yield tag("section", tag("h3", heading), table, key if source else None)


def _bar(row: Compared, tolerance: float) -> Markup | None:
    """Draws the difference from the middle, leftwards if worse. A mark shows the tolerance."""
    if row.change is None or not row.figure.is_judged:
        return None
    width = min(abs(row.shortfall) / (_BAR_TOLERANCES * tolerance), 1) / 2
    side = "right" if row.shortfall > 0 else "left"
    return tag("div", tag("i", style=f"{side}:50%;width:{width:.1%}"), class_="gauge")
