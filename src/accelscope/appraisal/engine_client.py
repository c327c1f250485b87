"""Starts a benchmark engine in a child process, calls it, and restarts it after a fault.

The child may hang or die at any call. The restart means that a fault costs only one figure.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from typing import Any, Protocol

from accelscope.appraisal.protocol import (
    EngineDevice,
    Facts,
    FirstCheckFailed,
    PreparedWork,
    Unmeasured,
    WorkSpec,
)
from accelscope.host.children import describe_exit, python_command
from accelscope.model.absent import Reason

_STUCK = "the engine's earlier process is stuck in the driver"
# These variables override the choice between Fp32 and Tf32. NVIDIA's images set the first.
_TF32_OVERRIDES = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")
_EXIT_SECONDS = 30.0


class EngineConnection(Protocol):
    """A connection to an engine's process. `EngineProcess` implements it."""

    def ask(self, name: str, *arguments: object) -> Any: ...

    def kill(self) -> None: ...

    def close(self) -> bool: ...


Start = Callable[[str], EngineConnection]  # Takes an engine's name.


class EngineClient:
    """Calls one device's engine, and starts the engine's process whenever none is running.

    `engine_devices` lists the device as each engine sees it, with the preferred engine first. Each
    process is bound to `numa_node`, since a copy from another node's memory can be three times
    slower.
    """

    def __init__(
        self, engine_devices: Sequence[EngineDevice], start: Start, numa_node: int | None = None
    ) -> None:
        self.binding: Facts | None = None  # What the binding to `numa_node` achieved.
        self._numa_node = numa_node
        self.device = engine_devices[0]
        self.skipped_engines: list[str] = []
        self._routes, self._start = engine_devices, start
        self._link: EngineConnection | None = None
        self._prepared: dict[WorkSpec, PreparedWork] = {}
        self._proven: set[str] = set()
        self._open_error: Unmeasured | None = None
        self._is_stuck = False

    def __enter__(self) -> EngineClient:
        """Opens the device with the first engine that works."""
        for device in self._routes:
            self.device = device
            try:
                self._opened()
            except Unmeasured as problem:
                self.skipped_engines.append(f"{self.device}: {problem.absent.detail}")
                reason, self._open_error = problem.absent.reason, None
            except BaseException:
                self.stop()
                raise
            else:
                return self
        raise Unmeasured(reason, "; ".join(self.skipped_engines))

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._link is not None

    def ask(self, name: str, *arguments: object) -> Any:
        """Calls a method of `EngineServer`. After a driver fault, ends the engine's process."""
        link = self._opened()
        try:
            return link.ask(name, *arguments)
        except Unmeasured as problem:
            # After one error, CUDA refuses every later call of the same process.
            is_error = problem.is_fault and problem.absent.reason is not Reason.INVALID_DATA
            if is_error or isinstance(problem, FirstCheckFailed):
                self.stop()
            # The memory test runs in a new process on a hot card. Its kernels may be proven.
            is_proven = name == "begin_blocks" and self._proven & {"write", "copy"}
            if is_proven and isinstance(problem, FirstCheckFailed):
                raise Unmeasured(Reason.INVALID_DATA, problem.finding) from None
            raise

    def prepare(self, spec: WorkSpec) -> PreparedWork:
        """Sets up a workload in the engine, unless it is set up already.

        A restarted engine repeats its first check. A kernel that passed before is not to blame.
        """
        if spec not in self._prepared:
            try:
                self._prepared[spec] = self.ask("prepare", spec)
            except FirstCheckFailed as problem:
                if spec.name not in self._proven:
                    raise
                raise Unmeasured(Reason.INVALID_DATA, problem.finding) from None
            self._proven.add(spec.name)
        return self._prepared[spec]

    def drop(self, spec: WorkSpec) -> None:
        """Frees a workload's memory in the engine."""
        if self._prepared.pop(spec, None):
            self.ask("drop", spec)

    def stop(self) -> None:
        """Ends the engine's process, which frees its memory. The next call starts a new process."""
        link, self._link, self._prepared = self._link, None, {}
        if link and not link.close():
            self._is_stuck = True

    def kill(self) -> None:
        """Kills the engine's process from another thread, so that a waiting call returns."""
        if link := self._link:
            link.kill()

    def _opened(self) -> EngineConnection:
        if self._is_stuck:
            raise Unmeasured(Reason.TIMED_OUT, _STUCK)
        if self._open_error:
            raise self._open_error
        if self._link is None:
            self._link = self._start(self.device.engine)
            try:
                if self._numa_node is not None:
                    self.binding = self._link.ask("bind", self._numa_node)
                self._link.ask("open", self.device)
            except Unmeasured as problem:
                self.stop()
                self._open_error = problem
                raise
        return self._link


class EngineProcess:
    """The child process that runs an `EngineServer`. Each call to it has a timeout."""

    def __init__(self, module: str, timeout: float) -> None:
        self._timeout = timeout
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._link, far_end = Pipe()
        with far_end:
            arguments = [module, str(far_end.fileno()), str(os.getpid())]
            self._process = subprocess.Popen(
                [
                    *python_command(
                        "accelscope.appraisal.engines.server", "serve", site_packages=True
                    ),
                    *arguments,
                ],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[far_end.fileno()],
                env={
                    name: value for name, value in os.environ.items() if name not in _TF32_OVERRIDES
                },
                start_new_session=True,  # Ctrl-C is for the parent.
            )

    def __enter__(self) -> EngineProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, name: str, *arguments: object) -> Any:
        """Calls the named method of `EngineServer` in the child, and returns the result."""
        try:
            self._link.send((name, arguments))
            if not self._link.poll(self._timeout):
                waited = f"the engine gave no answer to `{name}` in {self._timeout:g} s"
                raise Unmeasured(Reason.TIMED_OUT, waited)
            answer = self._link.recv()
        except (EOFError, OSError):
            raise Unmeasured(Reason.CRASHED, f"in `{name}`, {self._describe_end()}") from None
        if isinstance(answer, Unmeasured):
            raise answer
        return answer

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> bool:
        """Kills the child.

        Returns False if it is stuck in the kernel, and still holds the device.
        """
        self.kill()
        self._link.close()
        self._output.close()
        return self._status() is not None

    def _status(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        return self._process.returncode

    def _describe_end(self) -> str:
        """Says how the child ended, and quote the last line that it printed."""
        status = self._status()
        end = "stopped answering" if status is None else describe_exit(status)
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - 300, 0))
        last_line = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the engine {end}{f' after saying: {last_line}' if last_line else ''}"
