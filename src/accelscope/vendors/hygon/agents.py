"""Asking HSA once, in a child: whoever starts it is a GPU process until it exits."""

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
from accelscope.model.reading import PENDING, Answers
from accelscope.vendors.catalog import HYGON
from accelscope.vendors.common.kfd import PROCESSES, packed_address
from accelscope.vendors.common.locate import candidates, why_missing
from accelscope.vendors.hygon.hsa import Agent

_SONAMES = ("libhsa-runtime64.so.1", "libhsa-runtime64.so")
_SOURCE = "the HSA runtime"
# The parent takes half a deadline of silence for a hang, and the wait for KFD comes on top.
_SHARE_OF_DEADLINE, _SHARE_FOR_RELEASE = 0.4, 0.04


class AgentProbe:
    def __init__(self, host: Host, smi_library: str) -> None:
        self._host = host
        self._folders = (os.path.dirname(smi_library), *HYGON.directories)
        self._once = threading.Lock()
        self._agents: list[Agent] | None = None
        self._answers: Answers = {}
        self._child: int | None = None

    def agents(self, timeout: float, answers: Answers) -> list[Agent]:
        """Every card's thread waits for the one child, which has its own deadline."""
        answers[_SOURCE] = PENDING
        with self._once:
            if self._agents is None:
                self._agents = self._ask(timeout)
        for source, answer in self._answers.items():
            answers[source] = answer
        return self._agents

    def reap(self) -> None:
        """KFD forgets a process a little after its end. Until then, its zombie says it was ours."""
        if (child := self._child) and not self._host.exists(f"{PROCESSES}/{child}"):
            with contextlib.suppress(ChildProcessError):
                if not os.waitpid(child, os.WNOHANG)[0]:
                    return
            self._child = None

    def _ask(self, timeout: float) -> list[Agent]:
        if missing := why_missing(_SONAMES, self._folders):
            self._answers = {_SOURCE: missing.detail}
            return []
        # The loader's path comes last, since AMD's runtime has this name too.
        files = [name for name in candidates(_SONAMES, self._folders) if os.path.isabs(name)]
        before = set(self._host.names(PROCESSES))
        try:
            reply = self._run([*filter(os.path.exists, files), *_SONAMES], timeout)
        except OSError as error:
            reply = f"no child could start: {error}"
        # In a pid namespace we do not know the child's host pid, so wait for every newcomer.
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
        """The child's line, or why there is none."""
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
            reply = _line(reader, timeout * _SHARE_OF_DEADLINE)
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
    """By address, since HSA's order is not the library's."""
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
