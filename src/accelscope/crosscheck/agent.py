"""A running agent, the user's or one of our own, read through its routes."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

from accelscope.agent.access import LISTENING_ON
from accelscope.crosscheck.bench import PAUSE_SECONDS
from accelscope.host.children import drain, python_command, tied_child
from accelscope.host.files import as_text
from accelscope.model.absent import Absent, Reason
from accelscope.model.decode import decode_snapshot
from accelscope.model.limits import MAX_VALUES, check_limit, parse_within_limits
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.sampling.remote import Agent
from accelscope.sampling.settings import Settings

METRICS, SNAPSHOT = "/metrics", "/monitor/snapshot"
_TIMEOUTS_TO_START = 12
_LISTENING = re.compile(re.escape(LISTENING_ON).encode() + rb"(http://\S+)\n")
_SERIES = re.compile(r"(accelscope_\w+)\{(.*)\} (\S+)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_NOT_INSTALLED = Absent(
    Reason.NO_LIBRARY, "the agent needs prometheus-client; `pip install .` in a clone brings it"
)


class Series(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


class Surfaces(NamedTuple):
    snapshot: Snapshot
    instances: list[Any]  # As the snapshot's JSON has them.
    series: list[Series]
    is_fresh: bool

    def find(self, name: str, **labels: str) -> Series | None:
        found = (s for s in self.series if s.name == name and labels.items() <= s.labels.items())
        return next(found, None)


@contextlib.contextmanager
def own_agent(settings: Settings) -> Iterator[Agent | Absent]:
    """On a free port of the loopback, with a token that it reads from a pipe."""
    if find_spec("prometheus_client") is None:
        yield _NOT_INSTALLED
        return
    token = os.urandom(16).hex()
    flags = ["--listen", "127.0.0.1:0", "--host-root", settings.host_root]
    flags += ["--timeout", str(settings.timeout), "--token-file", "/dev/stdin"]
    flags += ["--manufacturer", ",".join(settings.manufacturers)] * bool(settings.manufacturers)
    flags += ["--state-dir", settings.state_dir] if settings.state_dir else []
    command = [*python_command("accelscope.cli.main", "main", site_packages=True), "serve", *flags]
    plain = {name: text for name, text in os.environ.items() if not name.startswith("ACCELSCOPE_")}
    with contextlib.ExitStack() as running:
        try:
            _, pipes = running.enter_context(tied_child(command, plain, token.encode()))
        except OSError as error:
            said = str(error.strerror).encode()
        else:
            deadline = time.monotonic() + _TIMEOUTS_TO_START * settings.timeout
            (said,) = drain(pipes[1:], deadline, lambda text: bool(_LISTENING.search(text)))
        if found := _LISTENING.search(said):
            yield Agent(found[1].decode(), settings.timeout, token, None)
        else:
            last = as_text(said).strip().rpartition("\n")[2][:200] or "it said nothing"
            yield Absent(Reason.CRASHED, f"our own agent did not start: {last}")


def read_surfaces(agent: Agent, since: str, seconds: float) -> Surfaces | Absent:
    """Waits for a reading of every card that is newer than `since`."""
    give_up = time.monotonic() + seconds
    while True:
        found = agent.get(SNAPSHOT, _snapshot, "snapshot")
        if isinstance(found, Absent):
            is_over = found.reason is not Reason.STALE
        elif found[0].source != "live":
            return Absent(Reason.INVALID_DATA, "the agent serves a recording")
        else:
            is_over = is_fresh = all(_is_newer(card, since) for card in found[0].accelerators)
        if is_over or time.monotonic() > give_up:
            break
        time.sleep(PAUSE_SECONDS)
    if isinstance(found, Absent):
        return Absent(found.reason, f"{SNAPSHOT}: {found.detail}")
    series = agent.get(METRICS, _series, "page of metrics")
    if isinstance(series, Absent):
        return Absent(series.reason, f"{METRICS}: {series.detail}")
    return Surfaces(*found, series, is_fresh)


def _is_newer(card: Accelerator, since: str) -> bool:
    """A card that sleeps or is lost gets no newer reading."""
    used = card.memory_used_bytes
    if isinstance(used, Absent) and used.reason in (Reason.SUSPENDED, Reason.DEVICE_LOST):
        return True
    return card.timestamp > since and not (isinstance(used, Absent) and used.reason is Reason.STALE)


def _snapshot(body: bytes) -> tuple[Snapshot, list[Any]]:
    plain = parse_within_limits(body)
    snapshot, instances = decode_snapshot(plain), plain.get("instances")
    return snapshot, instances if isinstance(instances, list) else []


def _series(body: bytes) -> list[Series]:
    check_limit(body.count(b"\n") + body.count(b'="'), MAX_VALUES, "lines and labels")
    lines = filter(None, map(_SERIES.fullmatch, as_text(body).split("\n")))
    return [Series(line[1], dict(_LABEL.findall(line[2])), float(line[3])) for line in lines]
