"""Compares a direct reading of the cards with what a running agent serves over HTTP.

It checks the memory figures and the capability gauge. The agent is the one that --agent names, or
else a temporary agent that is started here.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from accelscope.agent.access import LISTENING_ON
from accelscope.crosscheck.compare_processes import NOT_LISTED, memory_of
from accelscope.crosscheck.readings import PAUSE_SECONDS, Readings
from accelscope.crosscheck.verdicts import (
    ABSENT,
    AGENT,
    AGREES,
    DISAGREES,
    TOTAL,
    USED,
    ComparedSubject,
    ComparisonFinding,
    ComparisonRow,
    compare_sizes,
    downgraded,
    processes_of,
    read_until_settled,
    same_card,
    subject_of,
    why_text,
)
from accelscope.host.children import drain, python_command, tied_child
from accelscope.host.files import as_text
from accelscope.model.absent import Absent, Reason
from accelscope.model.decode import decode_snapshot
from accelscope.model.limits import MAX_VALUES, check_limit, parse_within_limits
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.sampling.remote import AgentClient
from accelscope.sampling.settings import Settings
from accelscope.vendors.common.listing import sized
from accelscope.vendors.common.nvml.samples import NO_SAMPLE_YET
from accelscope.vendors.mthreads.processes import READS_ZERO

METRICS, SNAPSHOT = "/metrics", "/monitor/snapshot"
_TIMEOUTS_TO_START = 12
_LISTENING = re.compile(re.escape(LISTENING_ON).encode() + rb"(http://\S+)\n")
_SERIES = re.compile(r"(accelscope_\w+)\{(.*)\} (\S+)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
GAUGE = "accelscope_accelerator_process_capability"
_SIZES = {TOTAL: "memory_total_bytes", USED: "memory_used_bytes"}
_ENTRY_POINTS = {"memory": "measuresProcessMemory", "cores": "measuresProcessCores"}
_TIMEOUTS_TO_WAIT = 3
# These reasons depend on the reader's permissions or on timing, and not on the driver's entry
# point.
_CIRCUMSTANCES = (
    *(Reason.PERMISSION, Reason.OTHER_NAMESPACE, Reason.NO_BASELINE, Reason.NOT_REQUESTED),
    *(Reason.STALE, Reason.TIMED_OUT, Reason.SUSPENDED, Reason.EXITED, Reason.NO_LIBRARY),
)
_NO_SUCH_CARD = Absent(Reason.UNSUPPORTED, "the agent has no such card; is it this node's?")


class Series(NamedTuple):
    """One sample from the agent's Prometheus metrics."""

    name: str
    labels: dict[str, str]
    value: float


class AgentResponses(NamedTuple):
    """The agent's snapshot and metrics. `is_fresh` says that every card's reading is new."""

    snapshot: Snapshot
    instances: list[Any]  # As the snapshot's JSON has them.
    series: list[Series]
    is_fresh: bool

    def find(self, name: str, **labels: str) -> Series | None:
        found = (s for s in self.series if s.name == name and labels.items() <= s.labels.items())
        return next(found, None)


@contextlib.contextmanager
def own_agent(settings: Settings) -> Iterator[AgentClient | Absent]:
    """Starts a temporary agent on a free loopback port, and passes it a token through a pipe."""
    token = os.urandom(16).hex()
    flags = ["--listen", "127.0.0.1:0", "--no-history", "--host-root", settings.host_root]
    flags += ["--timeout", str(settings.timeout), "--token-file", "/dev/stdin"]
    flags += ["--manufacturer", ",".join(settings.manufacturers)] * bool(settings.manufacturers)
    flags += ["--state-dir", settings.state_dir] if settings.state_dir else []
    command = [*python_command("accelscope.cli.main", "main", site_packages=True), "serve", *flags]
    plain = {name: text for name, text in os.environ.items() if not name.startswith("ACCELSCOPE_")}
    with contextlib.ExitStack() as running:
        try:
            _, pipes = running.enter_context(tied_child(command, plain, token.encode()))
        except OSError as error:
            output = str(error.strerror).encode()
        else:
            deadline = time.monotonic() + _TIMEOUTS_TO_START * settings.timeout
            (output,) = drain(pipes[1:], deadline, lambda text: bool(_LISTENING.search(text)))
        if found := _LISTENING.search(output):
            yield AgentClient(found[1].decode(), settings.timeout, token, None)
        else:
            last = as_text(output).strip().rpartition("\n")[2][:200] or "it said nothing"
            yield Absent(Reason.CRASHED, f"the temporary agent did not start: {last}")


def read_responses(agent: AgentClient, since: str, seconds: float) -> AgentResponses | Absent:
    """Fetches the snapshot and the metrics, once every card's reading is newer than `since`.

    If that takes longer than `seconds`, the result is marked as not fresh.
    """
    deadline = time.monotonic() + seconds
    while True:
        found = agent.get(SNAPSHOT, _snapshot, "snapshot")
        if isinstance(found, Absent):
            is_over = found.reason is not Reason.STALE
        elif found[0].source != "live":
            return Absent(Reason.INVALID_DATA, "the agent serves a recording")
        else:
            is_over = is_fresh = all(_is_newer(card, since) for card in found[0].accelerators)
        if is_over or time.monotonic() > deadline:
            break
        time.sleep(PAUSE_SECONDS)
    if isinstance(found, Absent):
        return Absent(found.reason, f"{SNAPSHOT}: {found.detail}")
    series = agent.get(METRICS, _series, "page of metrics")
    if isinstance(series, Absent):
        return Absent(series.reason, f"{METRICS}: {series.detail}")
    return AgentResponses(*found, series, is_fresh)


def _is_newer(card: Accelerator, since: str) -> bool:
    """Whether the reading is new enough. A suspended or lost card is, since it gets no newer."""
    used = card.memory_used_bytes
    if isinstance(used, Absent) and used.reason in (Reason.SUSPENDED, Reason.DEVICE_LOST):
        return True
    return card.timestamp > since and not (isinstance(used, Absent) and used.reason is Reason.STALE)


def _snapshot(body: bytes) -> tuple[Snapshot, list[Any]]:
    plain = parse_within_limits(body)
    snapshot, instances = decode_snapshot(plain), plain.get("instances")
    return snapshot, instances if isinstance(instances, list) else []


def _series(body: bytes) -> list[Series]:
    check_limit(body.count(b"\n") + body.count(b'="'), MAX_VALUES, "lines and labels")
    lines = filter(None, map(_SERIES.fullmatch, as_text(body).split("\n")))
    return [Series(line[1], dict(_LABEL.findall(line[2])), float(line[3])) for line in lines]


def read_back(
    readings: Readings, agent: AgentClient | Absent, cards: Sequence[Accelerator]
) -> list[ComparisonRow]:
    """Compares the agent's figures with direct readings taken before and after them."""

    def once() -> list[ComparisonFinding]:
        if isinstance(agent, Absent):
            return [finding for card in cards for finding in _unread(card, agent)]
        before = readings.read()
        responses = read_responses(agent, before.timestamp, _TIMEOUTS_TO_WAIT * readings.timeout)
        after = readings.read()
        pairs = ((same_card(before, c) or c, same_card(after, c) or c) for c in cards)
        return [finding for pair in pairs for finding in _card(*pair, responses)]

    return read_until_settled(once)


def _unread(card: Accelerator, why: Absent) -> Iterator[ComparisonFinding]:
    for figure in (*_SIZES, *_ENTRY_POINTS.values()):
        yield ComparisonFinding(subject_of(card, AGENT).about(figure).row(ABSENT, why_text(why)))


def _card(
    before: Accelerator, after: Accelerator, read: AgentResponses | Absent
) -> Iterator[ComparisonFinding]:
    served = None if isinstance(read, Absent) else same_card(read.snapshot, after)
    if isinstance(read, Absent) or served is None:
        yield from _unread(after, read if isinstance(read, Absent) else _NO_SUCH_CARD)
        return
    subject, old = subject_of(after, AGENT), None if read.is_fresh else "its reading is older"
    for figure, field in _SIZES.items():
        ours = getattr(before, field), getattr(after, field)
        in_snapshot = getattr(served, field)
        series = read.find(f"accelscope_accelerator_{field}", id=served.id)
        missing = in_snapshot if isinstance(in_snapshot, Absent) else None
        for route, theirs in (
            (SNAPSHOT, in_snapshot),
            (METRICS, series.value if series else missing),
        ):
            yield downgraded(_size(subject.about(figure), route, *ours, theirs), old)
    for pid in sorted({row.pid for card in (before, after, served) for row in processes_of(card)}):
        ours = memory_of([before], pid), memory_of([after], pid)
        held = memory_of([served], pid)
        finding = _size(
            subject.about(USED, pid), SNAPSHOT, *ours, None if held is NOT_LISTED else held
        )
        yield downgraded(finding, old)
    for entry_point, figure in _ENTRY_POINTS.items():
        field = f"measures_process_{entry_point}"
        answers = getattr(before, field), getattr(after, field)
        gauge = read.find(GAUGE, id=served.id, entry_point=entry_point)
        given = gauge and (gauge.value, gauge.labels.get("reason", ""))
        finding = _gauge(subject.about(figure), answers, given)
        verdicts = (answers[-1], getattr(served, field))
        if True in verdicts and any(map(_awaits_work, verdicts)):
            finding = downgraded(finding, "only one of the two readings has seen a process compute")
        yield finding


def _awaits_work(answer: bool | Absent) -> bool:
    """Whether the entry point only proves that it measures once a reader sees a busy process."""
    return isinstance(answer, Absent) and answer.detail.endswith((NO_SAMPLE_YET, READS_ZERO.detail))


def _size(
    subject: ComparedSubject,
    route: str,
    before: float | Absent,
    after: float | Absent,
    theirs: float | Absent | None,
) -> ComparisonFinding:
    """Compares one size. `theirs` is None if the agent leaves the figure out with no reason."""
    if theirs is None:
        steady = not isinstance(before, Absent) and not isinstance(after, Absent)
        finding = ComparisonFinding(subject.row(DISAGREES, "the agent leaves it out", after))
        finding = downgraded(
            finding, None if steady else "this command did not have it in every reading"
        )
    else:
        size = theirs if isinstance(theirs, Absent) else sized(int(theirs))
        finding = compare_sizes(subject, before, after, size)
    row = finding.row._replace(detail=f"{route}: {finding.row.detail}")
    return finding._replace(row=row, part=route)


def _gauge(
    subject: ComparedSubject, answers: tuple[bool | Absent, ...], given: tuple[float, str] | None
) -> ComparisonFinding:
    """Compares the capability gauge's value and reason with what the entry point answered."""
    if given is None:
        return ComparisonFinding(
            subject.row(DISAGREES, "the gauge has no series", answers[-1] is True)
        )
    value, reason = given
    shown = f"the gauge is {value:g}" + (f" with the reason {reason}" if reason else "")
    for answer in reversed(answers):
        expected = (0, answer.reason.value) if isinstance(answer, Absent) else (1, "")
        if given == expected:
            detail = f"{shown}, and the entry point {_answered(answer)}"
            return ComparisonFinding(subject.row(AGREES, detail, answer is True, value == 1))
    last = answers[-1]
    detail = f"{shown}, but the entry point {_answered(last)}"
    reasons = {reason, *(each.reason.value for each in answers if isinstance(each, Absent))}
    differ = not reasons.isdisjoint(each.value for each in _CIRCUMSTANCES)
    finding = ComparisonFinding(
        subject.row(DISAGREES, detail, last is True, value == 1), is_moving=differ
    )
    return downgraded(
        finding, "the agent and this command read under different conditions" if differ else None
    )


def _answered(answer: bool | Absent) -> str:
    return f"did not measure ({why_text(answer)})" if isinstance(answer, Absent) else "measured"
