"""--replay and --demo."""

from __future__ import annotations

from typing import TYPE_CHECKING

from accelscope.cli.errors import WrongUsage
from accelscope.cli.options import Options, Parser

if TYPE_CHECKING:
    from accelscope.sampling.recording import Recording

DEMO_BANNER = "DEMO: a recording of a simulated machine. These are not this machine's cards."
REPLAY_BANNER = "REPLAY: a recording, not a live reading."


def declare_sources(parser: Parser) -> None:
    parser.heading("recordings")
    parser.value("--replay", "FILE", str, None, "use a recording instead of this machine")
    parser.switch("--demo", "use a built-in recording of a simulated machine", has_variable=False)


def recording_of(options: Options) -> Recording | None:
    """None for this machine. The caller closes it."""
    if options.replay is None and not options.demo:
        return None
    if options.replay is not None and options.demo:
        raise WrongUsage("--replay and --demo exclude each other")
    from accelscope.sampling.recording import demo, open_recording

    return demo() if options.demo else open_recording(options.replay)


def banner_of(recording: Recording) -> str:
    return DEMO_BANNER if recording.is_simulated else REPLAY_BANNER
