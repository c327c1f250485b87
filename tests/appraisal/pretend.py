"""An engine whose time is made up, and a card that heats as it works."""

import io
import math
from dataclasses import dataclass, field

from accelscope.appraisal import run
from accelscope.appraisal.context import MOST_HEATING_SECONDS, RunContext
from accelscope.appraisal.engine_client import EngineClient
from accelscope.appraisal.memory_budget import MemoryBudget
from accelscope.appraisal.progress import Progress
from accelscope.appraisal.protocol import (
    NO_LINK,
    Batch,
    EngineDevice,
    PreparedWork,
    Unmeasured,
    unsupported,
)
from accelscope.appraisal.targets import Target
from accelscope.appraisal.telemetry import SensorReading
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import GIB

NOT_READ = Absent(Reason.UNSUPPORTED, "no such sensor")
CARD = EngineDevice("torch", "cuda", 0, "Pretend", (), total_bytes=16 * GIB, is_integrated=False)
CPU = EngineDevice("numpy", "cpu", 0, "Pretend", (), threads=4)
RATES = {
    "Fp32": 50e12,
    "Tf32": 200e12,
    "Fp16": 700e12,
    "Bf16": 750e12,
    "Int8": 1400e12,
    "read": 3e12,
    "write": 2e12,
    "copy": 2.5e12,
    "upload": 52e9,
    "download": 48e9,
}


def peer(index):
    return CARD._replace(index_in_engine=index)


@dataclass
class Pretend:
    """Is the clock, the sensor and the engine. Curves are functions of the seconds under load."""

    device: EngineDevice = CARD
    rates: dict = field(default_factory=lambda: dict(RATES))
    speed: object = lambda loaded: 1.0
    temperature: object = lambda loaded: round(75 - 40 * math.exp(-loaded / 8))
    clock_mhz: object = lambda loaded: 1980
    reasons: object = lambda loaded: ()
    sense: object = lambda self, reading: reading
    trouble: object = lambda self, call, *arguments: None
    links: dict = field(default_factory=dict)
    kernels: dict = field(default_factory=dict)
    device_clock: float = 1.0
    host_delay: float = 0.0
    check_seconds: float = 0.0
    cores: float = 4.0
    free_bytes: int | None = 15 * GIB
    grants_bytes: int = 15 * GIB
    bad_words: dict = field(default_factory=dict)
    leaves: bool = True
    now: float = 0.0
    load_began: float | None = None
    starts: int = 0
    taken: list = field(default_factory=list)
    log: list = field(default_factory=list)

    @property
    def loaded(self):
        return 0 if self.load_began is None else self.now - self.load_began

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def sensor(self, fresh=False):
        at = self.loaded
        figures = self.temperature(at), 690.0 if at else 70.0, self.clock_mhz(at), self.reasons(at)
        return self.sense(self, SensorReading(*figures, 0, 0, NOT_READ, (7,)))

    def start(self, engine):
        self.starts += 1
        return self

    def close(self):
        return self.leaves

    def ask(self, call, *arguments):
        self.log.append((call, *arguments))
        self.trouble(self, call, *arguments)
        return getattr(self, f"_{call}", lambda *_: None)(*arguments)

    def _rate(self, spec):
        return self.links[spec.peer.index_in_engine] if spec.peer else self.rates[spec.name]

    def _prepare(self, spec):
        if spec.peer and spec.peer.index_in_engine not in self.links:
            raise Unmeasured(NO_LINK.reason, NO_LINK.detail)
        if spec.name not in (*self.rates, "peer", "launch"):
            raise unsupported(f"no {spec.name} here")
        amount = 1 if spec.name == "launch" else self._rate(spec) / 100
        return PreparedWork(amount, {"buffer_bytes": spec.size_bytes})

    def _batch(self, spec, calls):
        if self.load_began is None and "under load" in self.said.getvalue():
            self.load_began = self.now
        seconds = calls / 100 / self.speed(self.loaded)
        on_host = seconds + self.host_delay
        self.now += on_host + self.check_seconds
        return Batch(on_host, seconds * self.device_clock, seconds * self.cores, 1e-4)

    def _round_trips(self, spec, calls):
        return [8000] * (calls - 1) + [10**9]

    def _kernel_names(self, spec):
        return self.kernels.get(spec.name, [])

    def _free_bytes(self):
        return self.free_bytes

    def _allocate(self, size):
        fits = sum(self.taken) + size <= self.grants_bytes
        self.taken += [size] * fits
        return fits

    def _mismatches(self, block, key):
        return self.bad_words.get(block, 0)

    def appraise(self, duration=None, force=False, peers=None, host=None):
        until_steady, duration = duration is None, duration or MOST_HEATING_SECONDS
        self.said = io.StringIO()
        progress = Progress(self.said, self.monotonic)
        progress.begin("pretend", run.planned_steps(duration, 7, 0), 0)
        with EngineClient([self.device], self.start) as client:
            self.context = RunContext(
                client, self, self.sensor, progress, duration, force, until_steady
            )
            self.budget = budget = MemoryBudget(
                self.context, Target("x", [self.device]), host or Host()
            )
            self.figures = run.measure(self.context, budget, lambda: peers or {})
        self.tops = {each["precision"]: each["tops"] for each in self.figures["throughput"]}
        self.thermal, self.memory = self.figures["thermal"], self.figures["memory"]
        self.evidence = self.context.evidence
        self.notes = {each["precision"]: each for each in self.evidence["throughput"]}
        return self


def fails(reason, when):
    def trouble(pretend, call, *arguments):
        if when(pretend, call, getattr(arguments[0], "name", None) if arguments else None):
            raise Unmeasured(reason, "as arranged")

    return trouble
