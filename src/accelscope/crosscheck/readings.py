"""Takes snapshots and runs the vendors' tools, and keeps what the verdicts are based on."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from accelscope.crosscheck.compare_cards import judge, matched
from accelscope.crosscheck.tools import Runner, ToolInvocation
from accelscope.crosscheck.verdicts import ComparisonFinding, ComparisonRow, read_until_settled
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS
from accelscope.vendors.common.listing import NOT_PRINTED, Tool, ToolListing, tools_of

PAUSE_SECONDS = 0.25
_TIMEOUTS_PER_TOOL = 6  # A tool initializes the driver each time, and reads every card.
_UNKNOWN = Absent(Reason.UNSUPPORTED, "no tool is known for this vendor")
_NO_TOOL = Tool("none", lambda *_: ToolListing(_UNKNOWN, _UNKNOWN))


class Comparison(NamedTuple):
    """The inputs of one call to `compare_cards.judge`, stored so that it can be repeated."""

    manufacturer: str
    tool: str
    before: int  # An index into `Readings.snapshots`, as is `after`.
    after: int
    runs: tuple[ToolInvocation, ...]
    workloads: dict[str, int]


def addresses_of(snapshot: Snapshot, manufacturer: str) -> list[str]:
    cards = (card for card in snapshot.accelerators if card.manufacturer == manufacturer)
    return [card.bus_address for card in cards if isinstance(card.bus_address, str)]


class Readings:
    """The snapshots, tool runs and comparisons of one cross-check."""

    def __init__(self, sampler: Sampler, timeout: float) -> None:
        self.host = sampler.host
        self.timeout = timeout
        self.snapshots: list[Snapshot] = []
        self.comparisons: list[Comparison] = []
        self.listings: list[ToolListing] = []
        self.tool_versions: dict[str, str | None] = {}
        self.workloads: dict[str, int] = {}  # The test workload's pid, by card id.
        self._sampler = sampler
        self._runners: dict[str, list[Runner]] = {}

    @property
    def runs(self) -> list[ToolInvocation]:
        return [run for each in self._runners.values() for runner in each for run in runner.runs]

    def read(self) -> Snapshot:
        return self.read_until(lambda _: True, 0)

    def read_until(self, is_ready: Callable[[Snapshot], bool], seconds: float) -> Snapshot:
        """Samples until `is_ready` or for `seconds`, then keeps and returns the last snapshot."""
        deadline = time.monotonic() + seconds
        while not is_ready(snapshot := self._sampler.sample(BASELINE_SECONDS)):
            if time.monotonic() > deadline:
                break
            time.sleep(PAUSE_SECONDS)
        self.snapshots.append(snapshot)
        return snapshot

    def has_tool(self, manufacturer: str) -> bool:
        return any(runner.is_installed for runner in self._runners_of(manufacturer))

    def listing(self, manufacturer: str) -> tuple[Tool, ToolListing, tuple[ToolInvocation, ...]]:
        """Lists the cards with the vendor's first tool that works, and prefer it from then on."""
        runners, tried = self._runners_of(manufacturer), []
        for runner in [each for each in runners if each.is_installed] or runners[:1]:
            if runner.is_installed and runner.tool.name not in self.tool_versions:
                self.tool_versions[runner.tool.name] = runner.version()
            earlier = len(runner.runs)
            listing = runner.listing(addresses_of(self.snapshots[-1], manufacturer))
            self.listings.append(listing)
            tried.append((runner.tool, listing, tuple(runner.runs[earlier:])))
            if not isinstance(listing.cards, Absent):
                runners.sort(key=lambda each: each is not runner)
                return tried[-1]
        return tried[0]

    def compare(self, manufacturer: str) -> list[ComparisonRow]:
        """Runs the vendor's tool between two snapshots, and repeats while any figure differs."""

        def once() -> list[ComparisonFinding]:
            before = self.read()
            tool, listing, runs = self.listing(manufacturer)
            after, count = self.read(), len(self.snapshots)
            given = count - 2, count - 1, runs, dict(self.workloads)
            self.comparisons.append(Comparison(manufacturer, tool.name, *given))
            return judge(manufacturer, tool, listing, before, after, self.workloads)

        return read_until_settled(once)

    def loads(self, cards: list[Accelerator]) -> dict[str, float | Absent]:
        """Returns the utilization that the vendor's tool reports for each card, by id."""
        loads: dict[str, float | Absent] = {card.id: NOT_PRINTED for card in cards}
        for manufacturer in dict.fromkeys(card.manufacturer for card in cards):
            ours = [c for c in self.snapshots[-1].accelerators if c.manufacturer == manufacturer]
            pairs = matched(ours, self.listing(manufacturer)[1], self.workloads)
            loads |= {card_id: listed.cores_percent for card_id, listed in pairs.items()}
        return loads

    def _runners_of(self, manufacturer: str) -> list[Runner]:
        if manufacturer not in self._runners:
            seconds = _TIMEOUTS_PER_TOOL * self.timeout
            tools = tools_of(manufacturer) or (_NO_TOOL,)
            self._runners[manufacturer] = [Runner(manufacturer, each, seconds) for each in tools]
        return self._runners[manufacturer]
