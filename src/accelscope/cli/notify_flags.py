"""Declares and reads the agent's notification flags, and sends the test message."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from accelscope.cli.options import Flag, Options, Parser
from accelscope.cli.output import Failed, WrongUsage, warn
from accelscope.model.times import checked_duration

if TYPE_CHECKING:
    from accelscope.agent.cache import SnapshotCache
    from accelscope.agent.notifications.receivers import Receiver
    from accelscope.history.recorder import HistoryRecorder
    from accelscope.sampling.nodes import PolledNodes

_IDLE_AFTER = 7200.0


def declare_notifications(parser: Parser) -> None:
    parser.heading("notifications")
    parser.add_argument(
        "--notify",
        metavar="URL",
        action="append",
        help="send a message to this Apprise URL when a problem starts and ends; can be repeated",
    )
    parser.flags.append(Flag("--notify", _urls, (), is_list=True))
    meaning = "read such URLs from FILE, one on each line, to keep secrets off the command line"
    parser.value("--notify-file", "FILE", str, None, meaning)
    meaning = "send a message when memory has been held idle for this long (default: 2h)"
    parser.value("--idle-after", "DURATION", checked_duration, _IDLE_AFTER, meaning)
    meaning = "send a test message to each receiver, and exit"
    parser.switch("--notify-test", meaning, has_variable=False)


def _urls(text: str) -> tuple[str, ...]:
    """Splits a list before each URL only, since a URL may itself hold commas."""
    return tuple(re.split(r"[,\s]+(?=[\w+-]+://)", text.strip()))


def notifying_job(
    options: Options,
    recorder: HistoryRecorder,
    fleet: PolledNodes | None,
    is_replay: bool,
    interval: float,
) -> Callable[[SnapshotCache], Coroutine[Any, Any, None]] | None:
    """Returns the agent's job that sends notifications, if there is a receiver."""
    if not (receivers := _receivers(options)):
        return None
    from accelscope.agent.notifications.notifier import Notifier
    from accelscope.agent.notifications.state import THIS_MACHINE, StateFile
    from accelscope.agent.notifications.statuses import watch
    from accelscope.history.location import default_file

    # A recording's cards must not be taken for this machine's, or the reverse.
    name = "notifications-replay.json" if is_replay else "notifications.json"
    history_file = options.history or default_file(options.host_root, options.state_dir)
    path = history_file and os.path.join(os.path.dirname(history_file), name)
    recorder.marks_idle = True
    scope = ";".join(",".join(sorted(flag)) for flag in (options.device, options.manufacturer))
    nodes = {THIS_MACHINE, *(agent.name for agent in (fleet.agents if fleet else ()))}

    async def notify(cache: SnapshotCache) -> None:
        file = StateFile(path, warn)
        with Notifier(receivers, file, nodes, scope, options.idle_after, warn) as notifier:
            cache.metric_sources.append(notifier.add_metrics)
            await watch(notifier.observe, cache, fleet, recorder, interval)

    return notify


def send_test(options: Options) -> int:
    """Sends a test message to every receiver at once. Returns 0 only if all accepted it."""
    import socket

    from accelscope.agent.notifications.state import Message
    from accelscope.sampling.nodes import ask_each

    if not (receivers := _receivers(options)):
        raise WrongUsage("--notify-test needs --notify or --notify-file")
    title = f"{socket.gethostname()}: a test message from accelscope"
    message = Message(title, "Notifications reach this receiver.", "info", time.time())
    failures = ask_each(receivers, lambda receiver: receiver.send(message))
    for receiver, why in zip(receivers, failures, strict=True):
        print(f"{receiver}: {f'failed: {why}' if why else 'sent'}")
    return 1 if any(failures) else 0


def _receivers(options: Options) -> list[Receiver]:
    if not options.notify and options.notify_file is None:
        return []
    from accelscope.agent.notifications.receivers import receivers_of

    try:
        return receivers_of(options.notify, options.notify_file)
    except ValueError as error:
        raise Failed(str(error)) from None
