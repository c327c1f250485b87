"""Runs `hsa.py` in a child process to get each card's name and number of compute units.

HSA, the compute runtime, calls a device an agent.

A process that initializes HSA counts as a GPU process until it exits, so the worker must not do
that itself.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Sequence

from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.reading import PENDING, CallLog
from accelscope.vendors.catalog import HYGON
from accelscope.vendors.common.kfd import PROCESSES, packed_address
from accelscope.vendors.common.locate import candidates, why_missing
from accelscope.vendors.hygon.hsa import Agent

_SONAMES = ("libhsa-runtime64.so.1", "libhsa-runtime64.so")
_SOURCE = "the HSA runtime"
# Fractions of the card's timeout: for the child's reply, and then for KFD to drop the child. Their
# sum stays under half, after which the supervisor treats a silent worker as hung.
_SHARE_FOR_REPLY, _SHARE_FOR_RELEASE = 0.4, 0.04


class AgentProbe:
    """Asks the HSA runtime for its GPU agents once, and caches the result."""

    def __init__(self, host: Host, smi_library: str) -> None:
        self._host = host
        self._folders = (os.path.dirname(smi_library), *HYGON.directories)
        self._lock = threading.Lock()
        self._agents: list[Agent] | None = None
        self._answers: CallLog = {}
        self._child: int | None = None

    def agents(self, timeout: float, answers: CallLog) -> list[Agent]:
        """Returns the agents. All cards' threads wait for the same child, which has a timeout."""
        answers[_SOURCE] = PENDING
        with self._lock:
            if self._agents is None:
                self._agents = self._ask(timeout)
        for source, answer in self._answers.items():
            answers[source] = answer
        return self._agents

    def reap(self) -> None:
        """Reaps the child once KFD no longer lists it.

        KFD lists a process for a short time after it exits. Until then, the zombie identifies the
        pid as accelscope's own.
        """
        if (child := self._child) and not self._host.exists(f"{PROCESSES}/{child}"):
            with contextlib.suppress(ChildProcessError):
                if not os.waitpid(child, os.WNOHANG)[0]:
                    return
            self._child = None

    def _ask(self, timeout: float) -> list[Agent]:
        if missing := why_missing(_SONAMES, self._folders):
            self._answers = {_SOURCE: missing.detail}
            return []
        # Try the loader's search path last, because AMD's runtime has the same name.
        files = [name for name in candidates(_SONAMES, self._folders) if os.path.isabs(name)]
        before = set(self._host.names(PROCESSES))
        try:
            reply = self._run([*filter(os.path.exists, files), *_SONAMES], timeout)
        except OSError as error:
            reply = f"no child could start: {error}"
        # In a pid namespace the child's host pid is unknown, so wait for every new pid to go.
        deadline = time.monotonic() + timeout * _SHARE_FOR_RELEASE
        while time.monotonic() < deadline and (
            self._child or not before.issuperset(self._host.names(PROCESSES))
        ):
            time.sleep(0.002)
            self.reap()
        if isinstance(reply, str):
            self._answers = {_SOURCE: reply}
            return []
        answers, agents = json.loads(reply)
        self._answers = {_SOURCE: "ok" if agents else "listed no GPU", **answers}
        return [Agent(*agent) for agent in agents]

    def _run(self, libraries: list[str], timeout: float) -> bytes | str:
        """Runs the child.

        Returns its line of JSON as bytes, or the reason for a failure as text.
        """
        from accelscope.host.children import python_command

        command = [*python_command("accelscope.vendors.hygon.hsa", "main"), *libraries]
        reader, writer = os.pipe()
        with open(reader, "rb", buffering=0):
            with open(writer, "wb", buffering=0):
                self._child = os.posix_spawn(
                    sys.executable,
                    command,
                    os.environ,
                    file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)],
                )
            reply = _line(reader, timeout * _SHARE_FOR_REPLY)
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._child, signal.SIGKILL)
        return reply


def _line(pipe: int, seconds: float) -> bytes | str:
    deadline, line = time.monotonic() + seconds, b""
    while not line.endswith(b"\n"):
        if not select.select([pipe], [], [], max(deadline - time.monotonic(), 0))[0]:
            return f"did not answer in {seconds:g} s"
        if not (more := os.read(pipe, 1 << 16)):
            return "crashed"
        line += more
    return line


def agent_at(agents: Sequence[Agent], address: str | Absent) -> Agent | None:
    """Finds the agent at a PCI address. HSA orders cards differently from ROCm SMI."""
    if isinstance(address, Absent):
        return None
    own_domain = int(address.partition(":")[0], 16)
    there = [
        agent
        for agent in agents
        if agent.location is not None
        and packed_address(own_domain, agent.location) == address
        and agent.domain in (None, own_domain)
    ]
    return there[0] if len(there) == 1 else None
