"""Passes the notifier what the agent knows about this machine and the other nodes."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.notifications.conditions import NodeStatus
from accelscope.agent.notifications.state import THIS_MACHINE
from accelscope.agent.responses import Responses
from accelscope.history.answers import HistoryError
from accelscope.history.recorder import HistoryRecorder
from accelscope.history.remote import RemoteHistory
from accelscope.host.threads import run_in_thread
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.nodes import NOT_ASKED_YET, PolledNodes, RemoteNode
from accelscope.sampling.remote import AgentClient

HISTORY_CHECK_SECONDS = 60.0


async def watch(
    observe: Callable[[NodeStatus], None],
    cache: SnapshotCache,
    fleet: PolledNodes | None,
    recorder: HistoryRecorder,
    interval: float,
) -> None:
    """Calls `observe` for each new snapshot, and repeatedly for a node that gives none."""
    last: dict[str, Snapshot | None] = {}
    histories = _Histories(fleet.agents if fleet else ())
    served: deque[object] = deque(maxlen=32)
    own_names: set[str] = set()
    while True:
        responses = cache.current()
        if responses.outage:
            cache.rebuild()  # The notifier's counters change even while no snapshot comes.
        history = recorder.stopped or (True if recorder.history else None)
        statuses = [_of_this_machine(responses, history)]
        if fleet and responses.snapshot and responses.snapshot is not last.get(THIS_MACHINE):
            served.append(_fingerprint(responses.snapshot))
        for node in fleet.latest() if fleet else ():
            if isinstance(node.snapshot, Snapshot) and _fingerprint(node.snapshot) in served:
                own_names.add(node.name)  # All nodes may share one nodes file.
            is_own = node.name in own_names
            statuses.append(
                NodeStatus(node.name, node.name, is_this_agent=True)
                if is_own
                else _of_node(node, histories)
            )
        for status in statuses:
            if status.snapshot is None or status.snapshot is not last.get(status.node):
                last[status.node] = status.snapshot
                observe(status)
        await asyncio.sleep(min(interval, 2.0) / 2)


class _Histories:
    """Whether each other node's history is being kept. Each is asked in a thread, now and then."""

    def __init__(self, agents: Sequence[AgentClient]) -> None:
        self._agents = {agent.name: agent for agent in agents}
        self._states: dict[str, bool | str | None] = {}
        self._due: dict[str, float] = {}

    def state_of(self, name: str) -> bool | str | None:
        if (now := time.monotonic()) >= self._due.get(name, now):
            self._due[name] = now + HISTORY_CHECK_SECONDS
            with contextlib.suppress(RuntimeError):  # No thread is left.
                run_in_thread(self._ask, name)
        return self._states.get(name)

    def _ask(self, name: str) -> None:
        try:
            self._states[name] = RemoteHistory(self._agents[name]).coverage().stopped or True
        except HistoryError:  # It keeps none, or did not answer.
            self._states[name] = None


def _of_this_machine(responses: Responses, history: bool | str | None) -> NodeStatus:
    snapshot, outage = responses.snapshot, responses.outage
    name = _marked(snapshot.node, snapshot) if snapshot else socket.gethostname()
    if outage is None:
        return NodeStatus(THIS_MACHINE, name, snapshot, history=history)
    is_starting = outage.reason is Reason.NO_BASELINE
    return NodeStatus(THIS_MACHINE, name, outage=None if is_starting else outage.detail)


def _of_node(node: RemoteNode, histories: _Histories) -> NodeStatus:
    if isinstance(why := node.snapshot, Absent):
        outage = None if why is NOT_ASKED_YET else f"{why.reason}: {why.detail}"
        return NodeStatus(node.name, node.name, outage=outage)
    return NodeStatus(
        node.name, _marked(node.name, why), why, history=histories.state_of(node.name)
    )


def _fingerprint(snapshot: Snapshot) -> object:
    """Returns what tells a snapshot from any other agent's, and survives the trip as JSON."""
    times = [(card.id, card.timestamp) for card in snapshot.accelerators]
    return snapshot.node, snapshot.timestamp, times


def _marked(name: str, snapshot: Snapshot) -> str:
    return name if snapshot.source == "live" else f"{name} (a {snapshot.source})"
