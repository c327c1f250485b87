"""Accepts or rejects cards from their appraisal reports.

Each result is compared with a reference, or with the median of at least three
cards of the same model. The exit status is 0 if every card passed, 1 if
something failed, and 3 if something is not proven.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from accelscope.cli.options import Options, Parser, positive_integer
from accelscope.cli.output import WrongUsage, conclude, write
from accelscope.cli.report_flags import (
    PathsParser,
    check_page_name,
    declare_max_age,
    declare_paths,
    declare_trust,
    paths_of,
    plain_failures,
    save_page,
    trust_of,
)
from accelscope.cli.shared_flags import add_display_flags, terminal_of
from accelscope.reports.format import DEFAULT_TOLERANCE_PERCENT, ReportError, checked_challenge

if TYPE_CHECKING:
    from accelscope.reports.cards import Card

PARSER = PathsParser
OPERANDS = "PATH... --trust FILE"
EXAMPLES = """\
  accelscope accept gpu-7 --trust fleet.pem.pub --expect 8 --html gpu-7.html
  accelscope accept offer --trust seller.pub --max-age 2d --challenge 'lot 41'
  accelscope accept used-card --trust fleet.pem.pub --reference known-good
"""


def declare(parser: Parser) -> None:
    declare_paths(parser)
    declare_trust(parser)
    meaning = "fail if fewer than N cards have a report"
    parser.value("--expect", "N", positive_integer, None, meaning)
    meaning = "compare with the reports of cards that you know to be sound, a file or a folder"
    parser.value("--reference", "PATH", str, None, meaning)
    meaning = (
        f"how much worse than its baseline a result may be (default: {DEFAULT_TOLERANCE_PERCENT})"
    )
    parser.value("--tolerance", "PERCENT", _percent, DEFAULT_TOLERANCE_PERCENT, meaning)
    declare_max_age(parser, "fail a card whose report is older than this, such as 12h or 7d")
    meaning = "fail a card unless this phrase was given to `appraise --challenge`"
    parser.value("--challenge", "TEXT", checked_challenge, None, meaning)
    parser.switch("--json", "print the verdicts as JSON")
    parser.add_argument("--html", metavar="FILE", help="also write a self-contained page to FILE")
    add_display_flags(parser)


def run(options: Options) -> int:
    from accelscope.reports.acceptance import AcceptanceCriteria, accept
    from accelscope.views.reports.verdict_text import verdict_document, verdict_text

    if options.html == "-":
        raise WrongUsage("--html: name a file, since the verdict goes to standard output")
    if options.html is not None:
        check_page_name(options.html)
    terms = AcceptanceCriteria(
        options.expect, options.tolerance, options.max_age, options.challenge
    )
    with plain_failures():
        paths, trust = paths_of(options), trust_of(options)
        result = accept(paths, trust, terms, _reference(options.reference, trust))
    if options.html is not None:
        from accelscope.views.reports.verdict_page import verdict_page

        save_page(verdict_page(result), options.html)
    if options.json:
        return conclude(result.outcome, verdict_document(result))
    write(verdict_text(result, terminal_of(options)))
    return conclude(result.outcome)


def _reference(path: str | None, trust: frozenset[bytes] | None) -> tuple[Card, ...]:
    """Reads the reference, which the user's own key may have signed."""
    from accelscope.reports.acceptance import reference_cards
    from accelscope.reports.trust import Trust

    if path is None:
        return ()
    if not os.path.lexists(path):
        raise WrongUsage(f"--reference: {path!r} does not exist")
    try:
        return reference_cards(path, {*(trust or ()), *Trust(None).own_keys})
    except ReportError as error:
        raise WrongUsage(f"--reference: {error}") from None


def _percent(text: str) -> float:
    try:
        if 0 < (value := float(text.removesuffix("%"))) < 100:
            return value
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a percentage above 0 and below 100")
