"""Shows a live screen of this machine or other nodes, a recording or the past."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from accelscope.cli.filters import Filter, declare_filters
from accelscope.cli.idle_times import with_idle_times
from accelscope.cli.node_flags import agents_of
from accelscope.cli.options import Options, Parser, settings_of
from accelscope.cli.output import Failed, warn
from accelscope.cli.shared_flags import (
    add_display_flags,
    check_sources,
    declare_all_sources,
    declare_past,
    is_fleet,
    recording_of,
    terminal_of,
)
from accelscope.model.absent import Absent
from accelscope.model.snapshot import GROUPINGS, Snapshot
from accelscope.sampling.settings import BASELINE_SECONDS, checked_seconds

if TYPE_CHECKING:
    from accelscope.tui.past import Past
    from accelscope.tui.sources import Live, RecordingPlayer

OPERANDS = "[URL...]"
EXAMPLES = """\
  accelscope top                      this machine; h lists the keys
  accelscope top --demo               a simulated machine
  accelscope top --replay night.rec   Space pauses, and , and . step
  accelscope top --at 02:00           the past; [ and ] move by an hour
  accelscope top gpu-1 gpu-2:9479     nodes that run `accelscope serve`
"""
_LOOK_FOR_HISTORY_SECONDS = 5.0  # On a machine where none has been found yet.
_INTERVAL = 1.0


def declare(parser: Parser) -> None:
    parser.value(
        "--interval",
        "SECONDS",
        checked_seconds,
        None,
        "the time between updates (default: 1, or a recording's own interval)",
    )
    parser.choice(
        "--by", GROUPINGS, None, "start with the processes grouped by user, pod, container or job"
    )
    parser.switch("--readonly", "do not allow sending signals to processes")
    declare_past(parser)
    declare_filters(parser)
    add_display_flags(parser)
    declare_all_sources(parser)


def run(options: Options) -> int:
    check_sources(options)
    if not _has_a_screen():
        return _print_once(options)
    has_agents = bool(options.urls) or options.nodes is not None
    snapshot_filter = Filter(options, is_strict=not has_agents, can_wait=True)
    with contextlib.ExitStack() as stack:
        source, why_no_signals = _source(options, snapshot_filter, stack)
        if options.color == "always":
            os.environ.pop("NO_COLOR", None)  # Textual would obey it over the flag.
        from accelscope.tui.app import Top
        from accelscope.tui.process_list import ProcessTableState
        from accelscope.tui.session import run_screen

        terminal, listing = (
            terminal_of(options),
            ProcessTableState(options.by, snapshot_filter.flags),
        )
        if options.idle:
            listing.sort("IDLE FOR" if options.by else "IDLE")
        run_screen(lambda: Top(source, terminal, why_no_signals, listing))
    return 0


def _has_a_screen() -> bool:
    return all(map(os.isatty, (0, 1))) and os.environ.get("TERM") != "dumb"


def _source(
    options: Options, snapshot_filter: Filter, stack: contextlib.ExitStack
) -> tuple[Live | RecordingPlayer | Past, str | None]:
    """Opens what the flags name, and says why no signals can be sent, if they cannot."""
    from accelscope.tui.sources import LOCAL, Live, RecordingPlayer

    if options.at is not None:
        past = _past(options, snapshot_filter, stack)
        return past, "You cannot send signals to processes in the history."
    if recording := recording_of(options):
        replay = RecordingPlayer(stack.enter_context(recording), options.interval, snapshot_filter)
        if options.demo:
            replay.continue_the_demo_history()
        return replay, "You cannot send signals to processes in a recording."
    agents = agents_of(options)
    names = [agent.name for agent in agents] or [LOCAL]
    live = Live(names, options.interval or _INTERVAL, snapshot_filter)
    if agents:
        stack.enter_context(live.polling(agents))
        return live, "You cannot send signals to processes on other nodes."
    settings = settings_of(options)._replace(
        slow_figures=True, manufacturers=snapshot_filter.manufacturers
    )
    stack.enter_context(live.reading_this_machine(settings, _idle_timer(options)))
    return live, "Signals are off with --readonly." if options.readonly else None


def _idle_timer(options: Options) -> Callable[[Snapshot], Snapshot]:
    """Returns what adds the idle times. Once it has worked, a stopped agent is not an error."""
    has_worked, retry_at = False, 0.0

    def timed(snapshot: Snapshot) -> Snapshot:
        nonlocal has_worked, retry_at
        if not has_worked and not options.idle:
            if time.monotonic() < retry_at:
                return snapshot
            retry_at = time.monotonic() + _LOOK_FOR_HISTORY_SECONDS
        try:
            marked = with_idle_times(snapshot, options)
        except Failed:
            if has_worked:
                return snapshot
            raise
        has_worked |= marked is not snapshot
        return marked

    return timed


def _past(options: Options, snapshot_filter: Filter, stack: contextlib.ExitStack) -> Past:
    from accelscope.cli.histories import histories_of
    from accelscope.history.fan_out import snapshots_at
    from accelscope.tui.past import Moment, Past
    from accelscope.views.nodes import unreachable_text

    histories = stack.enter_context(histories_of(options))
    if is_fleet(options):
        nodes, is_simulated = snapshots_at(histories, options.at), False
        missing = [unreachable_text(n, why) for n, why in nodes.items() if isinstance(why, Absent)]
        if len(missing) == len(nodes):
            for line in missing[:-1]:
                warn(line)
            raise Failed(missing[-1])
    else:
        ((name, history),) = histories.items()
        nodes, is_simulated = {name: history.snapshot_at(options.at)}, history.coverage().simulated
    start = Moment(options.at, nodes)
    return Past(histories, start, options.interval, snapshot_filter, is_simulated)


def _print_once(options: Options) -> int:
    """Prints what `status` would, except that each of several nodes gets its own tables."""
    from accelscope.cli.commands import status

    warn("this is not a terminal that can show the live screen, so here is one reading")
    if options.at is None and (agents := agents_of(options)):
        from accelscope.cli.fleet import latest_snapshots, print_each

        return print_each(latest_snapshots(agents), options)
    vars(options).update(json=False, all=False, count=None, interval=BASELINE_SECONDS)
    return status.run(options)
