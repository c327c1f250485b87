"""One device's engine, started afresh after a fault so that the fault costs one figure only.

The engine's process as its parent sees it. It may hang or die at any call.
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

from accelscope.appraisal.protocol import Device, Prepared, Unmeasured, WorkSpec
from accelscope.host.children import describe_exit, python_command
from accelscope.model.absent import Reason

_STUCK = "the engine's earlier process is stuck in the driver"


class Link(Protocol):
    def ask(self, name: str, *arguments: object) -> Any: ...

    def close(self) -> bool: ...


Start = Callable[[str], Link]  # Takes an engine's name.


class EngineClient:
    def __init__(self, routes: Sequence[Device], start: Start) -> None:
        self.device = routes[0]
        self.passed_over: list[str] = []
        self._routes, self._start = routes, start
        self._link: Link | None = None
        self._prepared: dict[WorkSpec, Prepared] = {}
        self._will_not_open: Unmeasured | None = None
        self._is_stuck = False

    def __enter__(self) -> EngineClient:
        """Takes the first engine that works."""
        for device in self._routes:
            self.device = device
            try:
                self._opened()
            except Unmeasured as problem:
                self.passed_over.append(f"{self.device}: {problem.absent.detail}")
                reason, self._will_not_open = problem.absent.reason, None
            except BaseException:
                self.stop()
                raise
            else:
                return self
        raise Unmeasured(reason, "; ".join(self.passed_over))

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._link is not None

    def ask(self, name: str, *arguments: object) -> Any:
        link = self._opened()
        try:
            return link.ask(name, *arguments)
        except Unmeasured as problem:
            # After one error, CUDA refuses every later call of the same process.
            if problem.is_fault and problem.absent.reason is not Reason.INVALID_DATA:
                self.stop()
            raise

    def prepare(self, order: WorkSpec) -> Prepared:
        if order not in self._prepared:
            self._prepared[order] = self.ask("prepare", order)
        return self._prepared[order]

    def drop(self, order: WorkSpec) -> None:
        if self._prepared.pop(order, None):
            self.ask("drop", order)

    def stop(self) -> None:
        """Frees all that the engine holds. The next call starts it again."""
        link, self._link, self._prepared = self._link, None, {}
        if link and not link.close():
            self._is_stuck = True

    def _opened(self) -> Link:
        if self._is_stuck:
            raise Unmeasured(Reason.TIMED_OUT, _STUCK)
        if self._will_not_open:
            raise self._will_not_open
        if self._link is None:
            self._link = self._start(self.device.engine)
            try:
                self._link.ask("open", self.device)
            except Unmeasured as problem:
                self.stop()
                self._will_not_open = problem
                raise
        return self._link


# These overrule the choice between Fp32 and Tf32. NVIDIA's own images set the first.
_UNWANTED = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")
_EXIT_SECONDS = 30.0


class EngineProcess:
    def __init__(self, module: str, deadline: float) -> None:
        self._deadline = deadline
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._link, far_end = Pipe()
        with far_end:
            words = [module, str(far_end.fileno()), str(os.getpid())]
            self._process = subprocess.Popen(
                [
                    *python_command(
                        "accelscope.appraisal.engines.server", "serve", site_packages=True
                    ),
                    *words,
                ],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[far_end.fileno()],
                env={name: value for name, value in os.environ.items() if name not in _UNWANTED},
                start_new_session=True,  # Ctrl-C is for the parent.
            )

    def __enter__(self) -> EngineProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, name: str, *arguments: object) -> Any:
        """Calls the method of `Bench` that has this name."""
        try:
            self._link.send((name, arguments))
            if not self._link.poll(self._deadline):
                waited = f"the engine gave no answer to `{name}` in {self._deadline:g} s"
                raise Unmeasured(Reason.TIMED_OUT, waited)
            answer = self._link.recv()
        except (EOFError, OSError):
            raise Unmeasured(Reason.CRASHED, f"in `{name}`, {self._last_words()}") from None
        if isinstance(answer, Unmeasured):
            raise answer
        return answer

    def close(self) -> bool:
        """False if the process is stuck in the kernel, where it still holds the device."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._link.close()
        self._output.close()
        return self._status() is not None

    def _status(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        return self._process.returncode

    def _last_words(self) -> str:
        status = self._status()
        end = "stopped answering" if status is None else describe_exit(status)
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - 300, 0))
        said = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the engine {end}{f' after saying: {said}' if said else ''}"
