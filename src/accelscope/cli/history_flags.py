"""Declares and reads the agent's flags for its history: --history, --no-history and --keep."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from accelscope.cli.options import Options, Parser
from accelscope.cli.output import warn
from accelscope.model.times import checked_duration

if TYPE_CHECKING:
    from contextlib import ExitStack

    from accelscope.history.recorder import HistoryRecorder
    from accelscope.sampling.recording import Recording

_KEEP_SECONDS = 400 * 86_400.0


def declare_keeping(parser: Parser) -> None:
    parser.heading("history")
    parser.value(
        "--history",
        "FILE",
        _file,
        None,
        "keep the history in FILE (default: history.sqlite in the state folder, or in "
        "~/.local/state/accelscope if that cannot be written)",
    )
    parser.switch("--no-history", "keep no history")
    parser.value(
        "--keep",
        "DURATION",
        checked_duration,
        _KEEP_SECONDS,
        "delete history that is older than this (default: 400d)",
    )


def recorder_of(
    options: Options, recording: Recording | None, interval: float, held: ExitStack
) -> HistoryRecorder:
    """Returns the agent's recorder, running until `held` ends. A recording is never stored."""
    from accelscope.history.location import default_file
    from accelscope.history.recorder import HistoryRecorder, Storage

    if recording:
        return _replay_recorder(options, recording, held)
    if options.no_history:
        return HistoryRecorder(interval, None, warn)
    if path := options.history or default_file(options.host_root, options.state_dir):
        storage = Storage(path, options.keep, options.show_commands)
        return held.enter_context(HistoryRecorder(interval, storage, warn))
    recorder = HistoryRecorder(interval, None, warn)
    recorder.tell("no history is kept, because no state folder can be written; see --history")
    return recorder


def _replay_recorder(options: Options, recording: Recording, held: ExitStack) -> HistoryRecorder:
    """Returns a recorder whose history is the recording itself, or the demo's simulated month."""
    from accelscope.history.from_recording import RecordedHistory, interval_of
    from accelscope.history.recorder import HistoryRecorder
    from accelscope.sampling.recording import open_recording

    # Time passes as it was recorded, however fast the replay is.
    recorder = HistoryRecorder(interval_of(recording), None, warn, uptime=lambda: None)
    if options.no_history:
        return recorder
    if options.history is not None:
        recorder.tell(f"a recording is not added to a history, so {options.history} is left alone")
    recorder.marks_idle = True
    if options.demo:
        from accelscope.history.demo import demo_history

        recorder.history = month = demo_history()
        recorder.resume_idle(month.idle_state())
    else:  # It is opened again, because the replay reads it in another thread.
        recorder.history = RecordedHistory(held.enter_context(open_recording(options.replay)))
    return recorder


def _file(text: str) -> str:
    if not text or text.endswith("/") or os.path.isdir(text):
        raise ValueError(f"{text!r} is not a file's name")
    return os.path.abspath(text)
