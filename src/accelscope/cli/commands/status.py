"""Shows each card, and the processes, users, pods and jobs on it."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from itertools import islice

from accelscope.cli.filters import Filter, declare_filters
from accelscope.cli.options import Options, Parser, positive_integer, settings_of
from accelscope.cli.output import has_reader, warn, write
from accelscope.cli.shared_flags import (
    add_display_flags,
    banner_of,
    declare_sources,
    recording_of,
    terminal_of,
)
from accelscope.cli.startup import skip_cleanup
from accelscope.model.snapshot import GROUPINGS, BackendState, Snapshot
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS, checked_seconds

EXAMPLES = """\
  accelscope                                 this machine, now
  accelscope --by user                       memory and utilization by user
  accelscope --json --count 60 --interval 1  a minute of JSON Lines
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
    declare_filters(parser)
    add_display_flags(parser)
    declare_sources(parser)


def run(options: Options) -> int:
    is_series = options.count is not None and options.count > 1
    snapshot_filter = Filter(options, can_wait=is_series)
    if recording := recording_of(options):
        with recording:
            _print_all(map(snapshot_filter, recording), options, banner_of(recording))
        if recording.is_damaged:
            warn("a part of the recording is cut off or damaged, and is left out")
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
            _print_all(map(snapshot_filter, sampler.series(options.interval)), options)
            return 0
        snapshot = sampler.sample(options.interval)
    # The drivers are closed before a pager can block.
    _print_all(iter([snapshot_filter(snapshot)]), options)
    skip_cleanup()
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
        plain = snapshot.to_dict()
        if options.by:
            from accelscope.model.encode import encode
            from accelscope.model.usage import summary

            plain |= encode(summary(options.by, snapshot.accelerators))
        write(json.dumps(plain, indent=indent, check_circular=False) + "\n")
        if not has_reader():
            return


def _print_table(snapshot: Snapshot, options: Options, banner: str | None) -> None:
    from accelscope.views.status import status_text

    is_filtered = bool(options.manufacturer or options.device or options.user)
    write(status_text(snapshot, terminal_of(options), options.by, banner, is_filtered))
    for backend in snapshot.backends if snapshot.accelerators else ():
        if backend.state is BackendState.FAILED:
            warn(f"the {backend.name} backend failed ({backend.reason}); see `accelscope doctor`")
