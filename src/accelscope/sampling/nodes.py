"""Reads a list of nodes from a file, and asks their agents concurrently, once or repeatedly."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from accelscope.host.files import read_saved_text
from accelscope.host.threads import run_in_thread
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.remote import Address, AgentClient, address_of, ask_together

T = TypeVar("T")
R = TypeVar("R")
MAX_NODES = 256
MAX_FILE_BYTES = 1 << 20
NOT_ASKED_YET = Absent(Reason.NO_BASELINE, "its first answer has not come yet")
# Back off after a failed poll, so that answers which are costly to reject do not slow the rest.
_BACKOFF_PER_CPU_SECOND = 20
_STALE_AFTER_INTERVALS = 3


def read_nodes_file(path: str) -> list[str]:
    """Returns the URLs in a file that has one on each line, and comments after `#`.

    Raises ValueError with a message that names the file and the line.
    """
    text = read_saved_text(path, "nodes", MAX_FILE_BYTES, f"{MAX_FILE_BYTES >> 20} MiB")
    urls: dict[Address, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if url := line.partition("#")[0].strip():
            try:
                urls.setdefault(address_of(url), url)
            except ValueError as error:
                raise ValueError(f"the nodes file {path}, line {number}: {error}") from None
        if len(urls) > MAX_NODES:
            raise ValueError(
                f"the nodes file {path} has more than the limit of {MAX_NODES} nodes; "
                "use Prometheus for a larger fleet"
            )
    if not urls:
        raise ValueError(f"the nodes file {path} names no node; put one URL on each line")
    return list(urls.values())


def clients_of(
    urls: Sequence[str], timeout: float, token: str | None, ca_file: str | None
) -> list[AgentClient]:
    """Returns one client for each distinct URL. Raises ValueError, or OSError for `ca_file`."""
    distinct: dict[Address, str] = {}
    for url in urls:
        distinct.setdefault(address_of(url), url)
    if len(distinct) > MAX_NODES:
        raise ValueError(f"{len(distinct)} URLs are more than the limit of {MAX_NODES}")
    agents = [AgentClient(url, timeout, token, ca_file) for url in distinct.values()]
    names: set[str] = set()
    for agent, url in zip(agents, distinct.values(), strict=True):
        if agent.name in names:  # HOST and https://HOST are different ports.
            agent.name = url
        names.add(agent.name)
    ask_together(agents)
    return agents


def ask_each(nodes: Sequence[T], question: Callable[[T], R]) -> list[R]:
    """Asks all nodes at the same time, and returns their answers in the nodes' order."""
    requests = [run_in_thread(question, node) for node in nodes]
    return [request.result() for request in requests]


@contextlib.contextmanager
def polling(
    agents: Sequence[AgentClient],
    interval: float,
    receive: Callable[[str, Snapshot | Absent], None],
) -> Iterator[None]:
    """Polls each agent in its own thread, so that a silent node delays no other.

    `receive` gets the node's name and each answer, in that node's thread.
    """
    stop = threading.Event()

    def poll(agent: AgentClient) -> None:
        while True:
            due, cpu_before = time.monotonic() + interval, time.thread_time()
            receive(agent.name, answer := agent.snapshot())
            wasted = time.thread_time() - cpu_before if isinstance(answer, Absent) else 0
            if stop.wait(max(due - time.monotonic(), wasted * _BACKOFF_PER_CPU_SECOND)):
                return

    for agent in agents:
        threading.Thread(target=poll, args=(agent,), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


class RemoteNode(NamedTuple):
    """What is known of another node."""

    name: str  # As in its URL. The host's own name is in the snapshot.
    snapshot: Snapshot | Absent
    last_answer: float | None = None  # When it last gave a snapshot, in Unix time.


class PolledNodes:
    """Keeps the latest snapshot of each agent, while `polling()` is entered."""

    def __init__(self, agents: Sequence[AgentClient], interval: float) -> None:
        self.agents = agents
        self._interval = interval
        self._known = {
            a.name: (RemoteNode(a.name, NOT_ASKED_YET), time.monotonic()) for a in agents
        }

    def polling(self) -> contextlib.AbstractContextManager[None]:
        return polling(self.agents, self._interval, self._receive)

    def latest(self) -> list[RemoteNode]:
        """Returns each node in the order given, at once. An old snapshot is never returned."""
        nodes = []
        for agent in self.agents:
            node, received_at = self._known[agent.name]
            limit = _STALE_AFTER_INTERVALS * self._interval + agent.timeout
            if isinstance(node.snapshot, Snapshot) and time.monotonic() > received_at + limit:
                why = Absent(Reason.STALE, f"nothing new for more than {limit:g} s")
                node = node._replace(snapshot=why)
            nodes.append(node)
        return nodes

    def _receive(self, name: str, answer: Snapshot | Absent) -> None:
        last = self._known[name][0].last_answer if isinstance(answer, Absent) else time.time()
        self._known[name] = (RemoteNode(name, answer, last), time.monotonic())
