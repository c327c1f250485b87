"""An engine whose work is sleep. Its cards are at the buses in BUSES, each with a way to fail."""

import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

from accelscope.appraisal.protocol import EngineDevice, unsupported
from accelscope.model.units import GIB

BUSES = dict(each.partition("=")[::2] for each in os.environ["BUSES"].split())


def devices():
    facts = {"manufacturers": ("nvidia",), "total_bytes": 8 * GIB}
    return [
        EngineDevice("torch", "cuda", index, "Idle", (), address=f"0000:{bus}:00", **facts)
        for index, bus in enumerate(BUSES)
    ]


def open_engine(device):
    manner = list(BUSES.values())[device.index_in_engine]
    if manner == "refuses":
        raise RuntimeError("no kernel image is available\nand more")
    return Engine(manner)


class Engine:
    def __init__(self, manner):
        self.manner = manner
        self.has_product = self.is_burning = False

    def submit(self):
        """Only a burn-in computes while memory is under test."""
        if self.is_burning and self.manner == "dies_hot":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.is_burning and self.manner == "hangs_hot":
            Path(os.environ["PID_FILE"]).write_text(str(os.getpid()))
            time.sleep(3600)
        time.sleep(0.01)

    def work(self, spec):
        if spec.name == "Fp16" and self.manner == "crashes":
            os.write(2, b"illegal memory access\n")
            os.kill(os.getpid(), signal.SIGKILL)
        if spec.name == "Fp16" and self.manner == "hangs":
            Path(os.environ["PID_FILE"]).write_text(str(os.getpid()))
            time.sleep(3600)
        if spec.name not in ("Fp32", "read", "peer"):
            raise unsupported("not here")
        self.has_product |= spec.name == "Fp32"
        return SimpleNamespace(
            amount=1e9,
            facts={"buffer_bytes": spec.size_bytes},
            poison_output=lambda calls: None,
            submit=self.submit,
            check=lambda: 0.0,
            kernel_names=list,
        )

    def blocks(self):
        self.is_burning = self.has_product
        return SimpleNamespace(
            allocate=lambda _: True, write=lambda *_: None, mismatches=lambda *_: 0
        )

    def timed(self, submit):
        submit()

    def free_bytes(self):
        return 8 * GIB

    def wait(self):
        pass

    release = wait
