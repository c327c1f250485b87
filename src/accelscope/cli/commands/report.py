"""Summarizes appraisal reports, as text or as an HTML page.

Given two reports of the same card, it shows what changed between them.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from accelscope.cli.options import Options, Parser
from accelscope.cli.output import Failed, WrongUsage, warn, write
from accelscope.cli.report_flags import (
    PathsParser,
    declare_paths,
    declare_trust,
    paths_of,
    plain_failures,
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
_PAGE_SUFFIXES = (".html", ".htm")


def declare(parser: Parser) -> None:
    declare_paths(parser)
    declare_trust(parser)
    meaning = "write a self-contained HTML page to FILE, or to standard output if FILE is left out"
    parser.add_argument("--html", metavar="FILE", nargs="?", const="-", help=meaning)
    add_display_flags(parser)


def run(options: Options) -> int:
    from accelscope.reports.verification import verify
    from accelscope.views.reports.facts import overview, status_of
    from accelscope.views.reports.text import summary_text

    if options.html is not None:
        _check_target(options.html)
    with plain_failures():
        trust = trust_of(options)
        verification = verify(paths_of(options), trust)
    shown = overview(verification)
    if not shown.histories:
        for message in shown.not_shown:
            warn(message)
        raise Failed("there is no card report to show")
    if options.html is None:
        write(summary_text(shown, terminal_of(options)))
    else:
        from accelscope.views.reports.page import page

        _save(page(shown), options.html)
    failing = [
        report
        for report in verification.reports
        if status_of(report).tone == "bad" or (trust and report.problems)
    ]
    for report in failing:
        warn(f"{report.path} does not verify: {report.faults[0].detail}")
    return 1 if failing else 0


def _check_target(target: str) -> None:
    """Rejects an --html target that exists and is not named like a page.

    Otherwise `report --html a.json b.json` would overwrite the first report.
    """
    if target == "-" or target.lower().endswith(_PAGE_SUFFIXES):
        return
    if not target or os.path.isdir(target) or os.path.isfile(target):
        raise WrongUsage(f"--html: {target!r} is not a page's name, such as report.html")


def _save(page: str, target: str) -> None:
    from accelscope.host.atomic import replace_file

    if target == "-":
        write(page)
    elif os.path.exists(target) and not os.path.isfile(target):  # Such as /dev/stdout.
        with contextlib.suppress(BrokenPipeError):
            Path(target).write_text(page, "ascii")
    else:
        replace_file(Path(os.path.realpath(target)), page.encode())
        warn(f"wrote {target}")
