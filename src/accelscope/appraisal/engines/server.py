"""Runs in the engine's child process, and answers the calls that `EngineClient` sends."""

from __future__ import annotations

import contextlib
import os
import time
from importlib import import_module
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NoReturn

from accelscope.appraisal.host_resources import bind_to_node
from accelscope.appraisal.protocol import (
    Batch,
    EngineDevice,
    Facts,
    PreparedWork,
    Unmeasured,
    WorkSpec,
    first_line,
)
from accelscope.host.files import Host
from accelscope.model.absent import Reason
from accelscope.vendors.common.library import die_with_parent

if TYPE_CHECKING:
    from accelscope.appraisal.engines.base import Blocks, Engine, Work


def serve(argv: list[str]) -> NoReturn:
    """Answers calls until the parent exits. `argv` is a module, an fd and the parent's pid."""
    module, descriptor, parent = argv[0], int(argv[1]), int(argv[2])
    try:
        die_with_parent()
        # If the host runs out of memory, the kernel should kill this process and no other.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        link, server = Connection(descriptor), EngineServer(module)
        while os.getppid() == parent:
            name, arguments = link.recv()
            link.send(_answer(server, name, arguments))
    finally:
        os._exit(0)


def _answer(server: EngineServer, name: str, arguments: tuple[Any, ...]) -> Any:
    """Runs one call, and returns any error as an `Unmeasured` for the parent to raise."""
    try:
        return getattr(server, name)(*arguments)
    except Unmeasured as problem:
        return problem
    except ImportError as error:
        return Unmeasured(Reason.NO_LIBRARY, first_line(error))
    except Exception as error:
        return Unmeasured(Reason.DRIVER_ERROR, first_line(error))


class EngineServer:
    """Holds one engine and its workloads. The parent calls these methods by name."""

    _engine: Engine
    _blocks: Blocks

    def __init__(self, module: str) -> None:
        self._module = module
        self._works: dict[WorkSpec, Work] = {}

    def devices(self) -> list[EngineDevice]:
        return list(import_module(self._module).devices())

    def bind(self, numa_node: int) -> Facts:
        """Moves to a NUMA node. This comes before `open`, so that the runtime's threads follow."""
        return bind_to_node(Host(), numa_node)

    def open(self, device: EngineDevice) -> None:
        self._engine = import_module(self._module).open_engine(device)

    def prepare(self, spec: WorkSpec) -> PreparedWork:
        work = self._works[spec] = self._engine.work(spec)
        self._engine.release()
        return PreparedWork(work.amount, work.facts)

    def drop(self, spec: WorkSpec) -> None:
        self._works.pop(spec, None)
        self._engine.release()

    def batch(self, spec: WorkSpec, calls: int) -> Batch:
        """Times `calls` calls of a prepared workload as one batch, and checks the results."""
        work = self._ready(spec, calls)

        def submit() -> None:
            for _ in range(calls):
                work.submit()

        cpu, began = time.process_time(), time.perf_counter()
        on_device = self._engine.timed(submit)
        on_host, cpu = time.perf_counter() - began, time.process_time() - cpu
        return Batch(on_host, on_device, cpu, work.check())

    def round_trips(self, spec: WorkSpec, calls: int) -> list[int]:
        """Times each call on the host, from submission to completion, in nanoseconds."""
        work, times = self._ready(spec, calls), []
        for _ in range(calls):
            began = time.perf_counter_ns()
            work.submit()
            self._engine.wait()
            times.append(time.perf_counter_ns() - began)
        work.check()
        return times

    def kernel_names(self, spec: WorkSpec) -> list[str]:
        return self._works[spec].kernel_names()

    def free_bytes(self) -> int | None:
        return self._engine.free_bytes()

    def begin_blocks(self) -> None:
        self._blocks = self._engine.blocks()

    def allocate(self, size_bytes: int) -> bool:
        return self._blocks.allocate(size_bytes)

    def write(self, block: int, key: int) -> None:
        self._blocks.write(block, key)
        self._engine.wait()

    def mismatches(self, block: int, key: int) -> int:
        return self._blocks.mismatches(block, key)

    def _ready(self, spec: WorkSpec, calls: int) -> Work:
        work = self._works[spec]
        work.poison_output(calls)
        self._engine.wait()
        return work
