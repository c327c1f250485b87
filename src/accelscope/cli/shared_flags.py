"""Declares and reads flags that several commands share: --replay, --demo, --color and --ascii."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TYPE_CHECKING

from accelscope.cli.options import Options, Parser
from accelscope.cli.output import WrongUsage

if TYPE_CHECKING:
    from accelscope.sampling.recording import Recording
    from accelscope.views.layout import Terminal


DEMO_BANNER = "DEMO: a recording of a simulated machine. These are not this machine's cards."
REPLAY_BANNER = "REPLAY: a recording, not a live reading."


def declare_sources(parser: Parser) -> None:
    parser.heading("recordings")
    parser.value("--replay", "FILE", str, None, "use a recording instead of this machine")
    parser.switch("--demo", "use a built-in recording of a simulated machine", has_variable=False)


def recording_of(options: Options) -> Recording | None:
    """Opens the recording that the flags name, if any. The caller must close it."""
    if options.replay is None and not options.demo:
        return None
    if options.replay is not None and options.demo:
        raise WrongUsage("--replay and --demo exclude each other")
    from accelscope.sampling.recording import demo, open_recording

    return demo() if options.demo else open_recording(options.replay)


def banner_of(recording: Recording) -> str:
    return DEMO_BANNER if recording.is_simulated else REPLAY_BANNER


def add_display_flags(parser: Parser) -> None:
    parser.heading("appearance")
    parser.choice(
        "--color",
        ("auto", "always", "never"),
        "auto",
        "when to use color (default: auto, which means on a terminal unless NO_COLOR is set)",
    )
    parser.switch("--ascii", "draw with ASCII characters only")


def terminal_of(options: Options) -> Terminal:
    """Works out the output's width, and whether to use color and Unicode."""
    from accelscope.views.layout import USUAL_WIDTH, Terminal  # JSON output skips this import.

    is_screen = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    width = None
    if is_screen:
        with contextlib.suppress(OSError):
            width = os.get_terminal_size(sys.stdout.fileno()).columns or USUAL_WIDTH
    with contextlib.suppress(KeyError, ValueError):  # `watch` sets it, and reads from a pipe.
        width = max(int(os.environ["COLUMNS"]), 0) or width
    colour = is_screen and not os.environ.get("NO_COLOR")
    return Terminal(
        width,
        colour if options.color == "auto" else options.color == "always",
        options.ascii or not _takes_unicode(),
    )


def _takes_unicode() -> bool:
    """Whether to use Unicode: the locale is UTF-8, or is unset as in a container.

    The encoding of stdout is not enough to tell, since Python also uses UTF-8 in the C locale.
    """
    from accelscope.host.procfs import callers_environment

    given = callers_environment()
    locale = next(filter(None, map(given.get, ("LC_ALL", "LC_CTYPE", "LANG"))), "UTF-8")
    names = (name.lower().replace("-", "") for name in (locale, sys.stdout.encoding or ""))
    return all("utf8" in name for name in names) and given.get("TERM") != "linux"
