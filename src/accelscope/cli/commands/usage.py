"""Sums card-hours, idle time and energy by user, job, pod, container or card."""

from __future__ import annotations

import json
import sys
import time

from accelscope.cli.histories import histories_of
from accelscope.cli.options import Options, Parser
from accelscope.cli.output import Failed, WrongUsage, warn, write
from accelscope.cli.shared_flags import (
    DEMO_HISTORY_BANNER,
    add_display_flags,
    check_sources,
    declare_all_sources,
    is_fleet,
    terminal_of,
)
from accelscope.history.answers import USAGE_GROUPINGS
from accelscope.history.merge import FleetUsage, usage_of_nodes
from accelscope.model.absent import Absent
from accelscope.model.times import checked_time, local_text
from accelscope.views.usage import is_simulated, remarks, usage_csv, usage_text

OPERANDS = "[URL...]"
EXAMPLES = """\
  accelscope usage                            the last 30 days, by user
  accelscope usage --since 36h --by job       each job of the last 36 hours
  accelscope usage --nodes nodes.txt --csv    several machines, as CSV
  accelscope usage --since 2026-11 --until 2026-12
                                              all of November
  accelscope usage --demo                     a simulated month
"""
_USUAL_SECONDS = 30 * 86_400


def declare(parser: Parser) -> None:
    parser.value(
        "--since",
        "TIME",
        checked_time,
        None,
        "the start, such as 2026-11-01, 02:00 or 7d (default: 30 days before the end, or the "
        "start of a recording)",
    )
    parser.value("--until", "TIME", checked_time, None, "the end, not included (default: now)")
    parser.choice("--by", USAGE_GROUPINGS, "user", "what to sum by (default: user)")
    parser.switch("--json", "print the sums as JSON")
    parser.switch("--csv", "print the sums as CSV")
    add_display_flags(parser)
    declare_all_sources(parser)


def run(options: Options) -> int:
    check_sources(options)
    if options.json and options.csv:
        raise WrongUsage("--json and --csv exclude each other")
    since, until = _period(options)
    with histories_of(options) as histories:
        usage = usage_of_nodes(histories, since, until, options.by)
    if usage.report is None:
        raise _failure(usage)
    banner = DEMO_HISTORY_BANNER if is_simulated(usage) else None
    if options.json or options.csv:
        _print_data(usage, options, banner)
    else:
        write(usage_text(usage, terminal_of(options), banner))
        if usage.incomplete:
            warn(usage.incomplete.detail)
    return 1 if usage.incomplete else 0


def _period(options: Options) -> tuple[float | None, float | None]:
    """Returns the period. Every node is given the same one, whatever its clock or zone."""
    since, until = options.since, options.until
    end = time.time() if until is None else until
    if since is not None and since >= end and (until is not None or options.replay is None):
        ending = "now" if until is None else f"--until, {local_text(until)}"
        raise WrongUsage(f"--since, {local_text(since)}, is not before {ending}")
    if since is None and options.replay is None:
        since = max(end - _USUAL_SECONDS, 0)
    return since, until


def _failure(usage: FleetUsage) -> Failed:
    *others, last = (
        f"the history of {node.name} cannot be read ({why.reason}): {why.detail}"
        if node.name
        else why.detail
        for node in usage.nodes
        if isinstance(why := node.report, Absent)
    )
    for message in others:
        warn(message)
    return Failed(last)


def _print_data(usage: FleetUsage, options: Options, banner: str | None) -> None:
    assert usage.report is not None
    if options.csv:
        sys.stdout.buffer.write(usage_csv(usage.report, usage.incomplete).encode())
        sys.stdout.flush()
    else:
        text = usage.to_json(is_fleet(options))
        write((json.dumps(json.loads(text), indent=2) if sys.stdout.isatty() else text) + "\n")
    for text, _ in [*([(banner, "")] if banner else []), *remarks(usage)]:
        warn(text)
