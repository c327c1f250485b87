"""`accelscope serve` beside nvitop-exporter."""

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
from typing import NamedTuple

from benchmarks.measure import (
    ACCELSCOPE,
    BIN,
    LARGE,
    MIB,
    ORDINARY,
    Command,
    Env,
    busy_machine,
    report,
)
from benchmarks.running import Family

OURS = [ACCELSCOPE, "serve", "--listen", "127.0.0.1:PORT"]
PEER = [str(BIN / "nvitop-exporter"), "--hostname", "peer", "--port", "PORT"]
SCRAPERS = 50
_QUIET_SECONDS, _SCRAPES = 20, 15


class Scrape(NamedTuple):
    seconds: float
    series: int

    def __str__(self) -> str:
        return f"{self.seconds * 1000:.1f} ms for {self.series} series"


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
    for processes in (ORDINARY, LARGE):
        with busy_machine(processes) as (_, env):
            yield from _beside_the_peer(processes, env)


def _beside_the_peer(processes: int, env: Env) -> Iterator[bool]:
    size = f"at {processes} processes"
    with (
        running([*OURS, "--interval", "1"], env) as ours,
        running([*OURS, "--interval", "1", "--pid-label"], env) as by_pid,
        running([*PEER, "--interval", "1"], env) as peer,
    ):
        until(lambda: sum(ours.values("accelscope_workload_processes")) == processes)
        until(lambda: len(by_pid.values("accelscope_workload_processes")) == processes)
        until(lambda: len(peer.values("process_gpu_memory_MiB")) == processes)
        before, began = (ours.cpu(), peer.cpu()), time.monotonic()
        time.sleep(_QUIET_SECONDS)
        seconds = time.monotonic() - began
        mine = (ours.cpu() - before[0]) / seconds * 1000
        theirs = (peer.cpu() - before[1]) / seconds * 1000
        detail = f"{mine:.1f} ms a second, with the worker; nvitop-exporter {theirs:.1f}"
        target = 0.25 if processes == LARGE else None
        yield report(f"The agent's CPU {size}, of nvitop-exporter's", mine / theirs, target, detail)

        plain, with_pids, peers = scrapes([ours, by_pid, peer])
        detail = f"{plain}; with --pid-label {with_pids}; nvitop-exporter {peers}"
        ratio = plain.seconds / peers.seconds
        yield report(f"Scrape time {size}, of nvitop-exporter's", ratio, target, detail)
        print(f"    resident: {ours.memory() / MIB:.0f} MiB; its {peer.memory() / MIB:.0f} MiB")

        with ThreadPoolExecutor(SCRAPERS) as pool:
            asked = [pool.submit(by_pid.get) for _ in range(SCRAPERS)]
        waits = [each.result()[0] for each in asked if not each.exception()]
        detail = f"the slowest took {max(waits) * 1000:.0f} ms, with --pid-label"
        yield report(
            f"Of {SCRAPERS} scrapers at once, unanswered", SCRAPERS - len(waits), 0, detail
        )


def scrapes(exporters: list[Exporter]) -> list[Scrape]:
    """Returns each exporter's median scrape. They take turns."""
    rounds = []
    for _ in range(_SCRAPES):
        time.sleep(1.1)  # So each scrape meets a snapshot that nobody has rendered yet.
        rounds.append([exporter.get() for exporter in exporters])
    return [
        Scrape(statistics.median(t for t, _ in each), len(re.findall(rb"(?m)^[^#\n]", each[-1][1])))
        for each in zip(*rounds, strict=True)
    ]


@contextlib.contextmanager
def running(command: Command, env: Env) -> Iterator[Exporter]:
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


def until(condition: Callable[[], object]) -> None:
    for _ in range(240):
        with contextlib.suppress(OSError):
            if condition():
                return
        time.sleep(0.5)
    raise SystemExit("an exporter did not come to show every process")
