"""The engine's process as its parent sees it. It may hang or die at any call."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
from multiprocessing import Pipe
from typing import Any

from accelscope.appraisal.terms import Unmeasured
from accelscope.host.children import describe_exit, python_command
from accelscope.model.absent import Reason

# These overrule the choice between Fp32 and Tf32. NVIDIA's own images set the first.
_UNWANTED = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")
_EXIT_SECONDS = 30.0


class Child:
    def __init__(self, module: str, deadline: float) -> None:
        self._deadline = deadline
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._link, far_end = Pipe()
        with far_end:
            words = [module, str(far_end.fileno()), str(os.getpid())]
            self._process = subprocess.Popen(
                [
                    *python_command("accelscope.appraisal.bench", "serve", site_packages=True),
                    *words,
                ],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[far_end.fileno()],
                env={name: value for name, value in os.environ.items() if name not in _UNWANTED},
                start_new_session=True,  # Ctrl-C is for the parent.
            )

    def __enter__(self) -> Child:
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
