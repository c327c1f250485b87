"""Opens the histories that a command's flags name, or finds this machine's."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

from accelscope.cli.node_flags import agents_of, local_client
from accelscope.cli.options import Options
from accelscope.cli.output import Failed, warn
from accelscope.cli.shared_flags import recording_of, warn_of_damage
from accelscope.history.answers import History, HistoryError
from accelscope.model.absent import Reason
from accelscope.model.snapshot import Snapshot
from accelscope.model.times import LATEST_TIME

LOCAL = ""  # The name of a history that has no URL.
# An agent writes at least every 30 s, so a file with no newer reading is not being written.
_CURRENT_SECONDS = 90


@contextlib.contextmanager
def histories_of(options: Options) -> Iterator[dict[str, History]]:
    """Yields the histories by name. A `HistoryError` in the block ends the command."""
    with contextlib.ExitStack() as stack:
        try:
            yield _open(options, stack)
        except HistoryError as error:
            raise Failed(str(error)) from None


def readings_of(
    history: History, at: float | None, from_the_start: bool = False
) -> Iterator[Snapshot]:
    """Yields the reading at a time, and then the later ones.

    With no time, it begins at the last reading, or at the first with `from_the_start`.
    """
    if at is None:
        at = history.reading_after(0) if from_the_start else history.reading_before(LATEST_TIME)
        if at is None:
            raise HistoryError("the history has no reading yet")
    while at is not None:
        yield history.snapshot_at(at)
        at = history.reading_after(at)


def _open(options: Options, stack: contextlib.ExitStack) -> dict[str, History]:
    if agents := agents_of(options):
        from accelscope.history.remote import RemoteHistory

        return {agent.name: RemoteHistory(agent) for agent in agents}
    if options.demo:
        from accelscope.history.demo import demo_history

        return {LOCAL: demo_history()}
    if recording := recording_of(options):
        from accelscope.history.from_recording import RecordedHistory

        stack.enter_context(recording)
        stack.callback(warn_of_damage, recording)
        return {LOCAL: RecordedHistory(recording)}
    if options.history is not None:
        from accelscope.history.reader import open_history

        return {LOCAL: stack.enter_context(open_history(options.history))}
    return {LOCAL: _this_machines(options, stack)}


def _this_machines(options: Options, stack: contextlib.ExitStack) -> History:
    """Prefers a file that is being written, then the agent, and then any file that can be read.

    A file that a user's own agent left behind must not hide the history of the machine's agent.
    """
    from accelscope.history.location import existing_files
    from accelscope.history.reader import open_history

    problems: list[str] = []
    left_behind: History | None = None
    for path in existing_files(options.host_root, options.state_dir):
        try:
            history = stack.enter_context(open_history(path))
            last = history.coverage().last or 0
        except HistoryError as error:
            problems.append(str(error))
            continue
        is_named = options.state_dir is not None and os.path.dirname(path) == options.state_dir
        # The last seconds are not in the file yet, and the agent has them.
        needed = max(time.time() - _CURRENT_SECONDS, getattr(options, "at", None) or 0)
        if is_named or last > needed:
            return history
        left_behind = left_behind or history
    if options.agent is not None:
        from accelscope.history.remote import RemoteHistory, Unanswered

        agent = local_client(options, options.timeout, options.token_file)
        try:
            (remote := RemoteHistory(agent)).coverage()
            return remote
        except Unanswered as error:
            if error.why.reason is not Reason.CONNECTION_FAILED:
                problems.append(str(error))
            elif left_behind is None:
                problems.append(f"no agent answers at {agent.name} ({error.why.detail})")
    if left_behind is not None:
        for problem in problems:
            warn(f"{problem}; using an older history of this machine")
        return left_behind
    raise Failed(
        f"this machine has no history that can be read{': ' * bool(problems)}{'; '.join(problems)}."
        " `accelscope serve` keeps one, and --agent names its address"
    )
