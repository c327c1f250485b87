"""Summarizes appraisal reports, as text or as an HTML page.

Given two reports of the same card, it shows what changed between them. It
gives no verdict: `accept` does.
"""

from __future__ import annotations

import json

from accelscope.cli.options import Options, Parser
from accelscope.cli.output import Failed, WrongUsage, warn, write
from accelscope.cli.report_flags import (
    PathsParser,
    check_page_name,
    declare_paths,
    declare_trust,
    paths_of,
    plain_failures,
    save_page,
    trust_of,
)
from accelscope.cli.shared_flags import add_display_flags, terminal_of

PARSER = PathsParser
OPERANDS = "PATH..."
EXAMPLES = """\
  accelscope report reports --trust seller.pem.pub
  accelscope report january/ june/                  what changed
  accelscope report reports --html card.html
"""


def declare(parser: Parser) -> None:
    declare_paths(parser)
    declare_trust(parser)
    meaning = "write a self-contained HTML page to FILE, or to standard output if FILE is left out"
    parser.add_argument("--html", metavar="FILE", nargs="?", const="-", help=meaning)
    parser.switch("--json", "print the results as JSON")
    add_display_flags(parser)


def run(options: Options) -> int:
    from accelscope.reports.verification import verify
    from accelscope.views.reports.facts import no_verdict, overview, status_of
    from accelscope.views.reports.text import summary_text

    if options.json and options.html == "-":
        raise WrongUsage("--json and --html cannot both go to standard output; name the page")
    if options.html is not None:
        check_page_name(options.html)
    with plain_failures():
        trust = trust_of(options)
        verification = verify(paths_of(options), trust)
    shown = overview(verification)
    if not shown.histories:
        for message in shown.not_shown:
            warn(message)
        raise Failed("there is no card report to show")
    if options.json:
        from accelscope.views.reports.report_json import report_document

        write(json.dumps(report_document(shown), indent=2) + "\n")
    elif options.html is None:
        write(summary_text(shown, terminal_of(options), no_verdict(shown)))
    if options.html is not None:
        from accelscope.views.reports.page import page

        save_page(page(shown), options.html)
    failing = [
        report
        for report in verification.reports
        if status_of(report).tone == "bad" or (trust and report.problems)
    ]
    for report in failing:
        warn(f"{report.path} does not verify: {report.faults[0].detail}")
    is_text = options.html is None and not options.json
    if not is_text and any(status_of(each).tone == "doubtful" for each in verification.reports):
        warn(no_verdict(shown))
    return 1 if failing else 0
