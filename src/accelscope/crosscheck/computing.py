"""The two ways to make the workloads' cards compute."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Sequence

from accelscope.crosscheck.redaction import WORKLOAD_FAILED
from accelscope.crosscheck.workloads import Workload, Workloads
from accelscope.host.children import drain, tied_child
from accelscope.host.files import as_text
from accelscope.probe.session import Probe, ProbeError

_TIMEOUTS_OF_WORK = 12  # It is stopped sooner. This bounds it if we are killed.
_AGAIN_AND_AGAIN = """\
while said=$(/bin/sh -c {command} 2>&1); do sleep 0.05; done
printf '%s\\n' "$said" | tail -n 1 | cut -c 1-200
"""


class Kernels:
    """The probe's own. All get ready side by side, since importing PyTorch takes seconds."""

    def __init__(self, workloads: Sequence[Workload], timeout: float) -> None:
        self._refusals: dict[Probe, str] = {}
        steps: tuple[Callable[[Probe], object], ...] = (
            lambda probe: probe.start_computing(0),
            lambda probe: probe.rate(),
            lambda probe: probe.start_computing(_TIMEOUTS_OF_WORK * timeout),
        )
        for step in steps:
            for probe in (each.probe for each in workloads if each.probe not in self._refusals):
                try:
                    step(probe)
                except ProbeError as error:
                    self._refusals[probe] = f"{error}; --workload names a command that computes"
                    if error.kind == "timed_out":  # The others would each take as long.
                        self._refusals |= {each.probe: str(error) for each in workloads}

    def why_not(self, workload: Workload) -> str | None:
        return self._refusals.get(workload.probe)


class Commands:
    """The user's command on each card, repeated until it fails or the workloads end."""

    def __init__(self, workloads: Workloads, command: str) -> None:
        loop = ["/bin/sh", "-c", _AGAIN_AND_AGAIN.format(command=shlex.quote(command))]
        self._refusals: dict[Probe, str] = {}
        self._loops = {
            each.probe: workloads.enter_context(tied_child(loop, os.environ | each.settings))
            for each in workloads.running
        }

    def why_not(self, workload: Workload) -> str | None:
        process, pipes = self._loops[workload.probe]
        if workload.probe not in self._refusals and process.poll() is not None:
            said = as_text(drain(pipes[:1], time.monotonic() + 1)[0]).strip()
            self._refusals[workload.probe] = WORKLOAD_FAILED + (said or "it said nothing")
        return self._refusals.get(workload.probe)
