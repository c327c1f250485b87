"""Adds to a live snapshot how long each process has been idle, from the agent or its history.

A plain reading does this too, so nothing slow is imported unless there is something to read.
"""

from __future__ import annotations

import time
from typing import Any

from accelscope.cli.options import Options
from accelscope.cli.output import Failed
from accelscope.cli.shared_flags import LOCAL_AGENT
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import NO_HISTORY, Accelerator, Process, Snapshot
from accelscope.model.usage import is_idle, with_idle_seconds

ROUTE = "/history/idle"
# Without --idle the durations are an extra, and a reading does not wait long for them.
_BRIEF_SECONDS = 0.25
_MAX_BYTES = 8 << 20
_LONGEST = 1e10
_UNSEEN = Absent(Reason.NO_BASELINE, "the agent has not timed this process")
_Times = dict[tuple[str, int, str | None], float | None]


def with_idle_times(snapshot: Snapshot, options: Options) -> Snapshot:
    """Returns the snapshot with `idle_seconds`. Raises Failed if a flag needs what is missing."""
    if options.history is not None:
        return _from_file(snapshot, options.history, is_required=True) or snapshot
    if not any(_processes(card) for card in snapshot.accelerators):
        return snapshot
    times = _ask_agent(snapshot, options) if options.agent is not None else NO_HISTORY
    if not isinstance(times, Absent):
        return with_idle_seconds(snapshot, lambda card, process: _timed(times, card, process))
    from accelscope.history.location import existing_files

    for path in existing_files(options.host_root, options.state_dir):
        if found := _from_file(snapshot, path, is_required=False):
            return found
    if options.idle is not None:
        why = "start `accelscope serve` to record one" if times is NO_HISTORY else times.detail
        raise Failed(f"--idle needs a history: {why}")
    return snapshot if times is NO_HISTORY else with_idle_seconds(snapshot, lambda *_: times)


def _from_file(snapshot: Snapshot, path: str, is_required: bool) -> Snapshot | None:
    """Returns None if no agent is writing the file."""
    from accelscope.history.answers import HistoryError
    from accelscope.history.reader import open_history

    try:
        with open_history(path) as history:
            timed = history.with_idle(snapshot)
        return None if timed is snapshot else timed
    except HistoryError as error:
        if is_required:
            raise Failed(str(error)) from None
        return None


def _ask_agent(snapshot: Snapshot, options: Options) -> _Times | Absent:
    """Returns the idle times that the agent has for this machine's processes."""
    timeout = options.timeout if options.idle else min(options.timeout, _BRIEF_SECONDS)
    host, _, port = options.agent.removeprefix("http://").partition(":")
    # A token may be set for other nodes, and any local user can listen at the usual address.
    token_file = options.token_file if options.idle or options.agent != LOCAL_AGENT else None
    if host == "127.0.0.1" and port.isdecimal() and token_file is None:
        body = _get_from_loopback(int(port), timeout)
    else:
        from accelscope.cli.node_flags import local_client

        try:
            agent = local_client(options, timeout, token_file)
        except Failed as error:
            return Absent(Reason.PERMISSION, str(error))
        body = agent.get(ROUTE, bytes, "list of idle times")
    if isinstance(body, Absent):
        return NO_HISTORY if body.reason is Reason.CONNECTION_FAILED else body
    import json

    try:
        plain = json.loads(body)
        times = {
            (row["card"], row["pid"], row["startTime"]): _seconds(row["idleSeconds"])
            for row in plain["processes"]
        }
        # An agent in a container has another host name, and like machines have like card ids.
        pairs = {(card.id, p.pid) for card in snapshot.accelerators for p in _processes(card)}
        is_ours = plain["node"] == snapshot.node or any(key[:2] in pairs for key in times)
    except (ValueError, LookupError, TypeError, RecursionError):
        return Absent(Reason.INVALID_DATA, f"{options.agent} gave no list of idle times")
    return times if is_ours else NO_HISTORY


def _get_from_loopback(port: int, timeout: float) -> bytes | Absent:
    """Makes one HTTP/1.0 request. Importing http.client would take a third of a reading's time."""
    import _socket

    deadline, answer = time.monotonic() + timeout, bytearray()
    link = _socket.socket()
    try:
        link.settimeout(timeout)
        link.connect(("127.0.0.1", port))
        link.sendall(f"GET {ROUTE} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\n\r\n".encode())
        while len(answer) <= _MAX_BYTES and (chunk := link.recv(1 << 16)):
            answer += chunk
            link.settimeout(max(deadline - time.monotonic(), 1e-6))
            if time.monotonic() > deadline:
                raise TimeoutError
    except TimeoutError:
        return Absent(Reason.TIMED_OUT, f"the agent gave no answer in {timeout:g} s")
    except (OSError, OverflowError):
        return NO_HISTORY
    finally:
        link.close()
    if answer[9:12] == b"401":
        return Absent(Reason.PERMISSION, "the agent needs its token; give --idle and --token-file")
    return bytes(answer.partition(b"\r\n\r\n")[2]) if answer[9:12] == b"200" else NO_HISTORY


def _seconds(value: Any) -> float | None:
    if value is not None and not 0 <= value <= _LONGEST:
        raise ValueError("not a duration")
    return None if value is None else float(value)


def _timed(times: _Times, card: Accelerator, process: Process) -> float | Absent:
    if (idle := is_idle(process)) is False:  # It has begun to work since the agent's last reading.
        return 0.0
    began = None if isinstance(process.start_time, Absent) else process.start_time
    seconds = times.get((card.id, process.pid, began))
    if seconds is None:
        return idle if isinstance(idle, Absent) else _UNSEEN
    return seconds


def _processes(card: Accelerator) -> tuple[Process, ...]:
    return () if isinstance(card.processes, Absent) else card.processes
