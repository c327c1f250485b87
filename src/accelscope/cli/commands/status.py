"""Shows each card, and the processes, users, pods and jobs on it."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from itertools import chain, islice

from accelscope.cli.filters import Filter, declare_filters
from accelscope.cli.options import Options, Parser, positive_integer, settings_of
from accelscope.cli.output import Failed, WrongUsage, has_reader, warn, write
from accelscope.cli.shared_flags import (
    DEMO_HISTORY_BANNER,
    add_display_flags,
    banner_for,
    banner_of,
    check_sources,
    declare_all_sources,
    declare_past,
    document_of,
    is_fleet,
    recording_of,
    terminal_of,
    warn_of_damage,
)
from accelscope.cli.startup import skip_cleanup
from accelscope.model.absent import Absent
from accelscope.model.snapshot import GROUPINGS, BackendState, Snapshot
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS, checked_seconds

OPERANDS = "[URL...]"
EXAMPLES = """\
  accelscope                                 this machine, now
  accelscope --by user                       memory and utilization by user
  accelscope --json --count 60 --interval 1  a minute of JSON Lines
  accelscope --at 02:00                      what ran at 2 am
  accelscope --idle 2h                       who has sat idle for two hours
  accelscope --nodes nodes.txt               the free cards of several machines
  accelscope --demo                          a simulated machine
"""


def declare(parser: Parser) -> None:
    parser.switch("--json", "print the snapshot as JSON")
    parser.switch("--all", "also read PCIe throughput, which is slow to measure")
    parser.value("--count", "N", positive_integer, None, "print N snapshots as JSON Lines")
    parser.value(
        "--interval",
        "SECONDS",
        checked_seconds,
        BASELINE_SECONDS,
        "the time between snapshots with --count; otherwise, the time over which rates are "
        "measured (default: 0.2)",
    )
    parser.choice("--by", GROUPINGS, None, "show totals for each user, pod, container or job")
    declare_past(parser)
    declare_filters(parser)
    add_display_flags(parser)
    declare_all_sources(parser)


def run(options: Options) -> int:
    check_sources(options)
    is_series = options.count is not None and options.count > 1
    has_agents = bool(options.urls) or options.nodes is not None
    if options.count is not None and has_agents and (is_fleet(options) or options.at is None):
        raise WrongUsage("--count cannot read other nodes; run the command again for each reading")
    snapshot_filter = Filter(options, is_strict=not has_agents, can_wait=is_series)
    # A recording's idle times take the readings before them, which makes it a history.
    if options.at is not None or (options.idle and (options.replay is not None or options.demo)):
        return _print_past(options, snapshot_filter)
    if has_agents:
        return _print_agents(options, snapshot_filter)
    if recording := recording_of(options):
        with recording:
            _print_all(map(snapshot_filter, recording), options, banner_of(recording))
        warn_of_damage(recording)
        return 0
    if not is_series:
        gc.disable()  # One reading makes many objects and no cycles.
    settings = settings_of(options)._replace(
        slow_figures=options.all,
        long_running=is_series,
        fork=not is_series,
        manufacturers=snapshot_filter.manufacturers,
    )
    with Sampler(settings) as sampler:
        if is_series:
            series = (_timed(snapshot, options) for snapshot in sampler.series(options.interval))
            _print_all(map(snapshot_filter, series), options)
            return 0
        snapshot = sampler.sample(options.interval)
    # The drivers are closed before a pager can block.
    timed = _timed(snapshot, options)
    if timed is snapshot and options.idle and options.history is not None:
        warn(f"no agent is writing {options.history}, so this is its last reading")
        return _print_past(options, snapshot_filter)
    _print_all(iter([snapshot_filter(timed)]), options)
    skip_cleanup()
    return 0


def _timed(snapshot: Snapshot, options: Options) -> Snapshot:
    """Adds the idle times, unless there is no process or a plain table would show none of them."""
    lists = (card.processes for card in snapshot.accelerators)
    loads = [p.cores_utilization_percent for each in lists if isinstance(each, tuple) for p in each]
    is_plain = not (options.json or options.by or options.count or options.idle)
    may_be_idle = any(isinstance(load, Absent) or load == 0 for load in loads)
    if options.history is None and not (may_be_idle if is_plain else loads):
        return snapshot
    from accelscope.cli.idle_times import with_idle_times

    return with_idle_times(snapshot, options)


def _print_past(options: Options, snapshot_filter: Filter) -> int:
    """Prints the reading at --at, or with no such flag the last one."""
    from accelscope.cli.histories import histories_of, readings_of
    from accelscope.history.fan_out import snapshots_at

    with histories_of(options) as histories:
        if is_fleet(options):
            from accelscope.cli.fleet import print_fleet

            return print_fleet(snapshots_at(histories, options.at), options)
        (history,) = histories.values()
        readings = readings_of(history, options.at, from_the_start=options.count is not None)
        first = next(readings)
        banner = DEMO_HISTORY_BANNER if history.coverage().simulated else banner_for(first)
        _print_all(map(snapshot_filter, chain([first], readings)), options, banner)
    return 0


def _print_agents(options: Options, snapshot_filter: Filter) -> int:
    from accelscope.cli.fleet import latest_snapshots, print_fleet
    from accelscope.cli.node_flags import agents_of
    from accelscope.views.nodes import unreachable_text

    answers = latest_snapshots(agents_of(options))
    if is_fleet(options):
        return print_fleet(answers, options)
    ((name, answer),) = answers.items()
    if not isinstance(answer, Snapshot):
        raise Failed(unreachable_text(name, answer))
    _print_all(iter([snapshot_filter(answer)]), options, banner_for(answer))
    return 0


def _print_all(snapshots: Iterator[Snapshot], options: Options, banner: str | None = None) -> None:
    if not options.json and options.count is None:
        _print_table(next(snapshots), options, banner)
        return
    import json

    if banner:
        warn(banner)
    indent = 2 if options.count is None and sys.stdout.isatty() else None
    for snapshot in islice(snapshots, options.count or 1):
        plain = document_of(snapshot, options.by)
        write(json.dumps(plain, indent=indent, check_circular=False) + "\n")
        if not has_reader():
            return


def _print_table(snapshot: Snapshot, options: Options, banner: str | None) -> None:
    from accelscope.views.status import status_text

    is_filtered = bool(options.manufacturer or options.device or options.user or options.idle)
    write(
        status_text(snapshot, terminal_of(options), options.by, banner, is_filtered, options.idle)
    )
    for backend in snapshot.backends if snapshot.accelerators else ():
        if backend.state is BackendState.FAILED:
            warn(f"the {backend.name} backend failed ({backend.reason}); see `accelscope doctor`")
