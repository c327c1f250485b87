"""Records the simulator's `demo` scenario as the file that `--demo` shows."""

from __future__ import annotations

import os
from pathlib import Path

import accelscope
from accelscope.sampling.recording import packed, packed_header
from simulator import Machine

TARGET = Path(__file__).parent.parent / "src/accelscope/sampling/demo.recording"

if __name__ == "__main__":
    with Machine("demo") as machine:
        os.environ.update(machine.env)
        snapshot = accelscope.snapshot(slow_figures=True)
    TARGET.write_bytes(packed_header(1.0, simulated=True) + packed(snapshot.to_dict()))
