"""`accelscope serve` beside nvitop-exporter, and then alone through 10,000 readings."""

from __future__ import annotations

import contextlib
import gzip
import re
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

from benchmarks.measure import (
    ACCELSCOPE,
    BIN,
    MIB,
    Command,
    Env,
    busy_machine,
    report,
)
from benchmarks.running import Family
from simulator import Machine

OURS = [ACCELSCOPE, "serve", "--listen", "127.0.0.1:PORT"]
PEER = [str(BIN / "nvitop-exporter"), "--hostname", "peer", "--port", "PORT"]
PROCESSES, READINGS, WARM_READINGS, SCRAPERS = 640, 10_000, 1000, 50
_QUIET_SECONDS, _SCRAPES = 30, 15


class Exporter(Family):
    def __init__(self, pid: int, port: int) -> None:
        super().__init__(pid)
        self.port = port

    def get(self, path: str = "/metrics") -> tuple[float, bytes]:
        """The seconds until the last byte, asked with gzip as Prometheus does; and the text."""
        began = time.perf_counter()
        with contextlib.closing(HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
            response = connection.getresponse()
            body = response.read()
        seconds = time.perf_counter() - began
        if response.status != 200:
            raise OSError(f"{path} answered {response.status}")
        return seconds, gzip.decompress(body) if response.getheader("Content-Encoding") else body

    def values(self, name: str) -> list[float]:
        pattern = rf"(?m)^{name}(?:{{.*}})? (\S+)$"
        return [float(value) for value in re.findall(pattern, self.get()[1].decode())]


def run() -> Iterator[bool]:
    with busy_machine(PROCESSES) as (machine, env):
        yield from _beside_the_peer(env)
        with _running([*OURS, "--interval", "0.001", "--pid-label"], env) as agent:
            yield from _endurance(agent, machine)


def _beside_the_peer(env: Env) -> Iterator[bool]:
    with (
        _running([*OURS, "--interval", "1"], env) as ours,
        _running([*OURS, "--interval", "1", "--pid-label"], env) as by_pid,
        _running([*PEER, "--interval", "1"], env) as peer,
    ):
        _until(lambda: sum(ours.values("accelscope_workload_processes")) == PROCESSES)
        _until(lambda: len(by_pid.values("accelscope_workload_processes")) == PROCESSES)
        _until(lambda: len(peer.values("process_gpu_memory_MiB")) == PROCESSES)
        before = ours.cpu(), peer.cpu()
        time.sleep(_QUIET_SECONDS)
        mine = (ours.cpu() - before[0]) / _QUIET_SECONDS * 1000
        theirs = (peer.cpu() - before[1]) / _QUIET_SECONDS * 1000
        detail = f"{mine:.1f} ms a second, with the worker; nvitop-exporter {theirs:.1f}"
        yield report("CPU for a refresh, of nvitop-exporter's", mine / theirs, 0.25, detail)

        rounds = []
        for _ in range(_SCRAPES):
            time.sleep(1.1)  # So each scrape meets a snapshot that nobody has rendered yet.
            rounds.append([exporter.get() for exporter in (ours, by_pid, peer)])
        times = [statistics.median(t for t, _ in each) * 1000 for each in zip(*rounds, strict=True)]
        series = [len(re.findall(rb"(?m)^[^#\n]", text)) for _, text in rounds[-1]]
        told = [f"{t:.1f} ms for {n} series" for t, n in zip(times, series, strict=True)]
        detail = f"{told[0]}; with --pid-label {told[1]}; nvitop-exporter {told[2]}"
        yield report("Scrape time, of nvitop-exporter's", times[0] / times[2], 0.25, detail)
        print(f"    resident: {ours.memory() / MIB:.0f} MiB; its {peer.memory() / MIB:.0f} MiB")

        with ThreadPoolExecutor(SCRAPERS) as pool:
            asked = [pool.submit(by_pid.get) for _ in range(SCRAPERS)]
        waits = [each.result()[0] for each in asked if not each.exception()]
        detail = f"the slowest took {max(waits) * 1000:.0f} ms, with --pid-label"
        yield report(
            f"Of {SCRAPERS} scrapers at once, unanswered", SCRAPERS - len(waits), 0, detail
        )


def _endurance(agent: Exporter, machine: Machine) -> Iterator[bool]:
    """Every second the agent is scraped, and 40 processes end or 40 new ones start."""
    _until(lambda: agent.values("accelscope_snapshots_total"))
    sizes, descriptors, pids, made = [], [], set(), 0.0
    while made < WARM_READINGS + READINGS:
        is_full = len(machine.pids) == PROCESSES
        for card in machine.scenario["nvidia"]["cards"]:
            rows = card["processes"]
            card["processes"] = rows[:-5] if is_full else [*rows, *[{"memory_bytes": MIB}] * 5]
        machine.update()
        pids.update(machine.pids)
        time.sleep(1)
        if made >= WARM_READINGS:
            sizes.append(agent.memory() / MIB)
            descriptors.append(agent.descriptors())
        agent.get("/monitor/snapshot")
        (made,) = agent.values("accelscope_snapshots_total")
    fifth = max(len(sizes) // 5, 1)
    first, last = statistics.median(sizes[:fifth]), statistics.median(sizes[-fifth:])
    detail = f"{first:.1f} to {last:.1f} MiB with the worker, over {len(pids)} different processes"
    yield report(f"Memory after {READINGS:,} readings, of that before", last / first, 1.05, detail)
    first, last = min(descriptors[:fifth]), min(descriptors[-fifth:])
    yield report("Descriptors gained", last - first, 0, f"{first} to {last}")


@contextlib.contextmanager
def _running(command: Command, env: Env) -> Iterator[Exporter]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        word.replace(":PORT", f":{port}") if word != "PORT" else str(port) for word in command
    ]
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as process:
        try:
            yield Exporter(process.pid, port)
        finally:
            process.terminate()


def _until(condition: Callable[[], object]) -> None:
    for _ in range(240):
        with contextlib.suppress(OSError):
            if condition():
                return
        time.sleep(0.5)
    raise SystemExit(f"an exporter did not come to show all {PROCESSES} processes")
