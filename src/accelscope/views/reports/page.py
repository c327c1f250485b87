"""Renders appraisal reports as one HTML page, with no scripts and no external files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import groupby

from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.reports import evidence
from accelscope.reports.cards import Card
from accelscope.reports.figures import HEADLINE, THROUGHPUT, ReportFigure, figures, headline
from accelscope.views.reports import facts
from accelscope.views.reports.changes import compare
from accelscope.views.reports.charts import curves
from accelscope.views.reports.markup import Content, Markup, joined, tag

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_FOOT = (
    f"{facts.WHAT_A_SIGNATURE_SHOWS} This page is not signed: check the report files themselves "
    "with ",
    tag("code", "accelscope verify --trust"),
    ".",
)


def page(overview: facts.ReportOverview) -> str:
    cards = [history[0] for history in overview.histories]
    subject = facts.model_name(cards[0]) if len(cards) == 1 else units.counted(len(cards), "card")
    return document(
        f"Appraisal: {subject}",
        tag("h1", "Appraisal report"),
        notice(facts.no_verdict(overview).replace("`", ""), "doubtful"),
        (notice(message, "doubtful") for message in overview.not_shown),
        _contents(cards) if len(cards) > 1 else None,
        (_card(history, number) for number, history in enumerate(overview.histories, 1)),
    )


def document(title: str, *content: Content) -> str:
    """Wraps the content in a whole page, with the style sheet and the footer."""
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    head = tag("head", _HEAD, tag("title", title), tag("style", Markup(style)))
    body = tag("body", tag("main", content, tag("footer", _FOOT)))
    text = f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
    return text.encode("ascii", "xmlcharrefreplace").decode()  # ASCII suits any locale.


def _contents(cards: Sequence[Card]) -> Markup:
    def row(number: int, card: Card) -> Markup:
        verdict = facts.verdict(card)
        word = tag("small", verdict.word, class_=verdict.tone)
        link = tag("a", facts.place(card), href=f"#card-{number}")
        return tag(
            "tr",
            tag("th", link, tag("small", facts.model_name(card)), word, scope="row"),
            (tag("td", figure.brief, class_="number") for figure in headline(card)),
        )

    titles = (tag("th", title, class_="number") for title in HEADLINE)
    head = tag("tr", tag("th", "Card"), titles)
    rows = (row(number, card) for number, card in enumerate(cards, 1))
    table = tag("table", tag("thead", head), tag("tbody", rows))
    return tag("nav", tag("div", table, class_="scrolls", tabindex=0))


def _card(history: Sequence[Card], number: int) -> Markup:
    card, previous = history[0], history[1] if len(history) > 1 else None
    status = facts.status_of(card.report)
    groups = [[*rows] for _, rows in groupby(figures(card), key=lambda figure: figure.group)]
    return tag(
        "article",
        tag("h2", facts.model_name(card)),
        tag("p", f"{facts.place(card)}, measured {units.when(card.probed_at)}", class_="quiet"),
        notice([tag("b", status.word), f": {status.detail}"], status.tone),
        (notice([tag("b", "Failed"), f": {each}"], "bad") for each in evidence.failures(card)),
        (notice([tag("b", "Note"), f": {each}"], "doubtful") for each in evidence.cautions(card)),
        _changes(previous, card, len(history) - 2) if previous else None,
        _group(groups[0]),
        tag("div", map(_group, groups[1:]), class_="columns"),
        curves(card, previous),
        card_facts(card),
        id=f"card-{number}",
    )


def card_facts(card: Card) -> Markup:
    """Shows a card's health, its identity and the conditions of its run."""
    source = {"File": str(card.path), "Key": card.report.key_fingerprint or "none"}
    if phrase := evidence.challenge(card):
        source["Challenge"] = phrase
    sections = {
        "Health": facts.health(card),
        "Identity": facts.identity(card) | source,
        "Environment": facts.environment(card),
    }
    shown = (_facts(title, pairs) for title, pairs in sections.items() if pairs)
    return tag("div", shown, class_="columns")


def _group(rows: Sequence[ReportFigure]) -> Markup:
    measured = [row for row in rows if not isinstance(row.value, Absent)]
    has_bars = rows[0].group == THROUGHPUT
    top = max((row.value for row in rows if isinstance(row.value, int | float)), default=0) or 1

    def bar(row: ReportFigure) -> Markup:
        share = row.value / top if isinstance(row.value, int | float) else 0
        fill = tag("div", class_="burst" if row.is_burst else None, style=f"width:{share:.1%}")
        return tag("td", fill, class_="bar")

    def line(row: ReportFigure) -> Markup:
        remarks = tag("small", row.remarks, class_="doubtful" if row.is_unsteady else None)
        label = tag("th", row.label, remarks if row.remarks else None, scope="row")
        return tag(
            "tr",
            label,
            bar(row) if has_bars else None,
            tag("td", typeset(row.text), class_="number"),
        )

    table = tag("table", map(line, measured), class_="rates" if has_bars else None)
    return tag("section", tag("h3", rows[0].group), table if measured else None, _absences(rows))


def _absences(rows: Sequence[ReportFigure]) -> Iterator[Markup]:
    labels: dict[Absent, list[str]] = {}
    for row in rows:
        if isinstance(row.value, Absent):
            labels.setdefault(row.value, []).append(row.label)
    for why, names in labels.items():
        yield tag("p", tag("b", ", ".join(names)), f": {why}", class_="absent")


def _changes(before: Card, after: Card, older: int) -> Markup:
    comparison = compare(before, after)
    tones = {"better": "good", "worse": "bad"}
    rows = [
        tag(
            "tr",
            tag("th", change.label, scope="row"),
            (tag("td", typeset(text), class_="value") for text in (change.before, change.after)),
            tag(
                "td",
                change.amount,
                tag("small", change.verdict),
                class_=f"number {tones.get(change.verdict, '')}",
            ),
        )
        for change in comparison.changes
    ]
    titles = (tag("th", title, class_="number") for title in ("Before", "Now", "Change"))
    table = tag("table", tag("thead", tag("tr", tag("td"), titles)), tag("tbody", rows))
    return tag(
        "section",
        tag("h3", f"Changes since {units.when(before.probed_at)}"),
        (notice(warning, "doubtful") for warning in comparison.warnings),
        table if rows else None,
        (tag("p", sentence) for sentence in comparison.identity),
        tag("p", comparison.closing(before, older), class_="quiet"),
    )


def _facts(title: str, pairs: Mapping[str, str]) -> Markup:
    items = (joined([tag("dt", label), tag("dd", fact)]) for label, fact in pairs.items())
    return tag("section", tag("h3", title), tag("dl", items))


def typeset(figure: str) -> str:
    return re.sub(r"(?<=[0-9]) us\b", " µs", figure)


def notice(content: Content, tone: str) -> Markup:
    return tag("p", content, class_=f"notice {tone}")
