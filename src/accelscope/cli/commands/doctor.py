"""Explains why a card or a metric is missing, and how to fix it.

For each vendor that it finds, it shows where accelscope looked and what the
driver answered. For the other vendors, it says what is missing.
"""

from __future__ import annotations

import json
import sys

from accelscope import __version__
from accelscope.cli.options import Options, Parser, settings_of
from accelscope.cli.shared_flags import add_display_flags, terminal_of
from accelscope.model.encode import encode
from accelscope.model.reading import is_success
from accelscope.model.snapshot import SCHEMA_VERSION, BackendState
from accelscope.sampling.diagnosis import BackendReport, CallAnswer, Diagnosis, diagnose
from accelscope.sampling.sampler import Sampler
from accelscope.views.layout import Page

EXAMPLES = """\
  accelscope doctor          why a card or a metric is missing
  accelscope doctor --json   the same, for a bug report or a script
"""
_STYLES = {
    BackendState.OK: "green",
    BackendState.DEGRADED: "yellow",
    BackendState.FAILED: "red",
    BackendState.NOT_PRESENT: "bold",
}


def declare(parser: Parser) -> None:
    parser.switch("--paths", "also show where it looked for the vendors that it did not find")
    parser.switch("--json", "print the findings as JSON")
    add_display_flags(parser)


def run(options: Options) -> int:
    settings = settings_of(options)._replace(slow_figures=True, long_running=True, fork=True)
    with Sampler(settings) as sampler:
        diagnosis = diagnose(sampler)
    if options.json:
        plain = {"schema": SCHEMA_VERSION, "version": __version__, **encode(diagnosis)}
        print(json.dumps(plain, indent=2))
    else:
        terminal = terminal_of(options)
        # In a pipe, do not wrap lines, so that grep finds whole answers.
        page = Page(terminal._replace(width=terminal.width or sys.maxsize))
        sys.stdout.write(_text(diagnosis, page, options.paths))
    return 0


def _text(diagnosis: Diagnosis, page: Page, with_paths: bool) -> str:
    page.say(f"accelscope {__version__} on {diagnosis.node}", "bold")
    for fact in diagnosis.host:
        page.say(fact, lead="  ")
    brief = [] if with_paths else [r for r in diagnosis.backends if _has_only_paths(r)]
    for report in diagnosis.backends:
        if report not in brief:
            page.gap()
            _backend(page, report)
    if brief:
        page.gap()
        page.say("Not present (--paths shows where accelscope looked):", "bold")
        width = max(len(report.name) for report in brief)
        for report in brief:
            page.say(report.detail or "", lead=f"  {report.name:<{width}}  ")
    return page.text()


def _has_only_paths(report: BackendReport) -> bool:
    """Whether a backend found nothing, and has no advice or answers to show."""
    return report.state is BackendState.NOT_PRESENT and not (report.advice or report.answers)


def _backend(page: Page, report: BackendReport) -> None:
    reason = f" ({report.reason})" if report.reason else ""
    page.say(f"{report.name}: {report.state}{reason}", _STYLES[report.state])
    if report.detail:
        page.say(report.detail, lead="  ")
    for advice in report.advice:
        page.say(advice, "yellow", lead="  To do: ")
    page.say(", ".join(report.looked_in), lead="  Looked in: ")
    for card in report.cards:
        page.say(card, lead="  Card ")
    if report.answers:
        page.say("Answers:", lead="  ")
    width = min(max((len(answer.source) for answer in report.answers), default=0), 44)
    for answer in report.answers:
        style = None if is_success(answer.answer) else "yellow"
        text = answer.answer + _which_cards(answer, len(report.cards))
        if len(answer.source) <= width and answer.source.isascii() and answer.source.isprintable():
            page.say(text, style, lead=f"    {answer.source:<{width}}  ")
        else:
            page.say(f"{answer.source}  {text}", style, lead="    ")


def _which_cards(answer: CallAnswer, cards: int) -> str:
    if len(answer.cards) in (0, cards):
        return ""
    return f" [card {','.join(name.rpartition(':')[2] for name in answer.cards)}]"
