"""Starts the probe (script.py) on the host or in a container, and sends it commands.

Every wait for an answer has a timeout.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from accelscope.host.children import describe_exit
from accelscope.vendors.common.compute import runtime_of

DEFAULT_TIMEOUT = 60.0  # A context on a cold card, or PyTorch's import, takes many seconds.
_MARK = b"accelscope-probe "
_KEPT_BYTES = 1 << 16
_EXIT_TIMEOUT_SECONDS = 2.0


class ProbeError(Exception):
    """A command to the probe failed. `kind` says how.

    - missing: there is no such library, symbol, tool or PyTorch.
    - returned: the runtime returned the error `code`.
    - failed: any other error, after which the probe still runs.
    - crashed: the probe has exited.
    - timed_out: the probe did not answer, and was killed.
    """

    def __init__(self, kind: str, text: str, code: int | None = None) -> None:
        super().__init__(text)
        self.kind, self.code = kind, code

    @property
    def is_fatal(self) -> bool:
        return self.kind in ("crashed", "timed_out")


class ProbeMemory(NamedTuple):
    """A card's memory as the runtime reports it to the probe."""

    total_bytes: int
    free_bytes: int


class ProbeRate(NamedTuple):
    """A measured compute rate, and what produced it."""

    engine: str  # ptx, torch or workload
    per_second: float
    # The rate of the same kernel in a graph, or why it was not measured.
    by_graph: float | str = "only the built-in PTX kernel is launched in a graph"


def script(manufacturer: str) -> str:
    """Returns the probe for a vendor as a complete program, for Python 3.6 or later."""
    if (runtime := runtime_of(manufacturer)) is None:
        raise ProbeError("missing", f"no compute runtime is known for {manufacturer}")
    data = {key: value for key, value in runtime._asdict().items() if key != "indicators"}
    parts = (files("accelscope.probe").joinpath(name) for name in ("script.py", "families.py"))
    source = "\n\n".join(part.read_text(encoding="utf-8") for part in parts)
    source = re.sub(r"(?m)^from accelscope\..*\n", "", source)
    return f"{source}\n\nmain(json.loads({json.dumps(data)!r}), family_commands)\n"


def on_host(
    manufacturer: str,
    environment: Mapping[str, str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Probe:
    """Starts a probe as a child process. `environment` adds variables, which choose the card."""
    text = script(manufacturer)
    probe = Probe(
        stdin_command(sys.executable, text), timeout, os.environ | dict(environment or {})
    )
    probe.begin(text)
    return probe


def stdin_command(python: str, text: str) -> tuple[str, ...]:
    """Returns a command line that reads the script `text` from standard input and runs it.

    The script precedes the probe's commands, so it is never on a disk or in a command line.
    """
    # A queue.py there would shadow Python's.
    no_working_folder = "sys.path=[p for p in sys.path if p]"
    return (python, "-c", f"import sys;{no_working_folder};exec(sys.stdin.read({len(text)}))")


class Probe:
    """A running probe. Every command may raise ProbeError.

    Allocated memory stays held until `free` or `close`.
    """

    def __init__(
        self,
        command: Sequence[str],
        timeout: float = DEFAULT_TIMEOUT,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._timeout = timeout
        self._output = self._log = b""
        self._last_command = ""
        self._is_busy = False
        self._ended: ProbeError | None = None
        pipe = subprocess.PIPE
        try:
            # A separate session, so that Ctrl-C reaches only this process, which then stops the
            # probe.
            self._child = subprocess.Popen(
                command,
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise ProbeError("crashed", f"{command[0]} did not start: {error.strerror}") from None
        assert self._child.stdin and self._child.stdout and self._child.stderr
        self._streams = (self._child.stdin, self._child.stdout, self._child.stderr)
        self._open_fds = [self._child.stdout.fileno(), self._child.stderr.fileno()]

    def __enter__(self) -> Probe:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        """The child's pid: the probe's on the host, and the engine client's for a container."""
        return self._child.pid

    @property
    def log(self) -> str:
        """The last part of what the probe printed, apart from its answers."""
        return self._log.decode(errors="replace")

    @property
    def exited_cleanly(self) -> bool:
        """Whether the child has exited with status 0."""
        return self._child.returncode == 0

    def begin(self, text: str) -> None:
        """Sends the script to a child that was started with `stdin_command`."""
        self._write(text)

    def open(self, ordinal: int = 0) -> str:
        """Opens a card, and returns the name of the runtime library that was loaded."""
        return str(self.ask(f"open {ordinal}")["library"])

    def memory(self) -> ProbeMemory:
        answer = self.ask("memory")
        return ProbeMemory(answer["totalBytes"], answer["freeBytes"])

    def allocate(self, size_bytes: int) -> None:
        self.ask(f"allocate {size_bytes}")

    def families(self) -> list[tuple[str, str]]:
        """Lists each allocation family with each of its routes. Only CUDA and HIP have any."""
        return [(family, route) for family, route in self.ask("families")["families"]]

    def allocate_by(self, family: str, route: str, size_bytes: int) -> str:
        """Allocates and frees again, and returns the name of the call that took the memory."""
        return str(self.ask(f"family {family} {route} {size_bytes}")["call"])

    def free(self, keep: int = 0) -> None:
        """Frees all allocations but the first `keep`."""
        self.ask(f"free {keep}")

    def allocate_in_child(self, text: str, size_bytes: int, without: Sequence[str]) -> None:
        """Has the probe start a second probe, which opens the card, allocates and exits.

        `text` is the second probe's script, and it lacks the variables in `without`. Only a refusal
        of the allocation itself has the kind `returned`.
        """
        request = {
            "arguments": stdin_command("", text)[1:],
            "input": f"{text}open 0\nallocate {size_bytes}\n",
            "without": list(without),
        }
        done = self.ask(f"child {json.dumps(request)}")
        parts = (line.partition(_MARK.decode()) for line in done["output"].splitlines())
        answers = [json.loads(answer) for _, mark, answer in parts if mark]
        if answers and "error" in answers[0]:
            raise ProbeError("failed", f"it could not open the card: {answers[0]['error']}")
        if len(answers) < 2:
            raise ProbeError("failed", f"it ended with status {done['status']} before it answered")
        if "error" in answers[1]:
            raise ProbeError(answers[1]["kind"], answers[1]["error"], answers[1]["code"])

    def start_computing(self, seconds: float, warm_up_seconds: float = 0.0) -> None:
        """Starts computing, without waiting for `rate`.

        With 0 seconds, loads and runs one kernel.
        """
        self.send(f"compute {seconds} {warm_up_seconds}")

    def start_workload(self, shell_command: str) -> None:
        self.send(f"workload {json.dumps(shell_command)}")

    def rate(self, seconds: float = 0.0) -> ProbeRate:
        """Waits for the rate of a computation or a workload, for `seconds` plus the timeout."""
        answer = self.receive(seconds)
        return ProbeRate(answer["engine"], answer["rate"])

    def compute(self, seconds: float, warm_up_seconds: float = 0.0) -> ProbeRate:
        self.start_computing(seconds, warm_up_seconds)
        return self.rate(seconds + warm_up_seconds)

    def compute_by_graph(self, seconds: float, warm_up_seconds: float) -> float:
        self.send(f"compute {seconds} {warm_up_seconds} graph")
        return self.rate(seconds + warm_up_seconds).per_second

    def ask(self, line: str) -> dict[str, Any]:
        """Sends a command and returns its answer."""
        self.send(line)
        return self.receive()

    def send(self, line: str) -> None:
        if self._ended:
            raise self._ended
        self._last_command, self._is_busy = line.partition(" ")[0], True
        self._write(f"{line}\n")

    def receive(self, extra_seconds: float = 0.0) -> dict[str, Any]:
        """Waits for the next answer. If none comes within the timeout, kills the probe."""
        if self._ended:
            raise self._ended
        seconds = self._timeout + extra_seconds
        deadline = time.monotonic() + seconds
        while (answer := self._next_answer()) is None:
            if self._streams[1].fileno() not in self._open_fds:
                raise self._end("crashed", self._describe_crash())
            if not self._read(deadline - time.monotonic()):
                late = f"the probe did not answer `{self._last_command}` in {seconds:g} s"
                raise self._end("timed_out", late)
        self._is_busy = False
        if "error" in answer:
            self._read(0.001)
            raise ProbeError(answer["kind"], answer["error"], answer["code"])
        return answer

    def close(self, seconds: float = _EXIT_TIMEOUT_SECONDS) -> None:
        """Stops the probe.

        The wait is short, since a process stuck in a driver cannot be reaped.
        """
        if self._streams[0].closed:
            return
        self._streams[0].close()
        if not self._wait(0 if self._ended or self._is_busy else seconds):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._wait(_EXIT_TIMEOUT_SECONDS)
        self._ended = self._ended or ProbeError("crashed", "the probe was closed")
        for stream in self._streams:
            stream.close()

    def _write(self, text: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` will report why the probe is gone.
            self._streams[0].write(text.encode())

    def _wait(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)
        return self._child.returncode is not None

    def _read(self, seconds: float) -> bool:
        ready = select.select(self._open_fds, [], [], seconds)[0] if seconds > 0 else []
        for descriptor in ready:
            if not (data := os.read(descriptor, _KEPT_BYTES)):
                self._open_fds.remove(descriptor)
            elif descriptor == self._streams[1].fileno():
                self._output = (self._output + data)[-16 * _KEPT_BYTES :]
            else:
                self._log = (self._log + data)[-_KEPT_BYTES:]
        return bool(ready)

    def _next_answer(self) -> dict[str, Any] | None:
        while b"\n" in self._output:
            line, _, self._output = self._output.partition(b"\n")
            with contextlib.suppress(ValueError):
                return dict(json.loads(line.partition(_MARK)[2]))
            self._log = (self._log + line + b"\n")[-_KEPT_BYTES:]
        return None

    def _describe_crash(self) -> str:
        """Says how the probe ended, at which command, and what it printed last."""
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        while self._open_fds and self._read(deadline - time.monotonic()):
            pass
        self._wait(_EXIT_TIMEOUT_SECONDS)
        status = self._child.returncode
        how = "stopped answering" if status is None else describe_exit(status)
        # A container engine reports a signal as 128 plus its number, as a shell does.
        with contextlib.suppress(ValueError, TypeError):
            how = f"died of {signal.Signals(-status if status < 0 else status - 128).name}"
        output = " / ".join(self.log.strip().splitlines()[-3:])[-600:]
        return f"the probe {how} at `{self._last_command}`" + (f": {output}" if output else "")

    def _end(self, kind: str, text: str) -> ProbeError:
        self._ended = ProbeError(kind, text)
        self.close()
        return self._ended
