"""Builds the bodies of the agent's responses, and its readiness, from one snapshot."""

from __future__ import annotations

import gzip
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from accelscope import __version__
from accelscope.agent.card_metrics import add_card
from accelscope.agent.dcgm import add_dcgm
from accelscope.agent.gpustack import add_gpustack
from accelscope.agent.holders import Holders
from accelscope.agent.instance_metrics import add_instances
from accelscope.agent.metrics import Family, MetricSet, labels_of
from accelscope.agent.workloads import Workloads, add_workloads, workloads_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.encode import encode
from accelscope.model.health import fault_of
from accelscope.model.instances import (
    Assignment,
    Holding,
    Instance,
    instances_of,
    why_shares_may_be_partial,
)
from accelscope.model.snapshot import BackendState, Process, Snapshot
from accelscope.model.units import epoch_seconds
from accelscope.sampling.redaction import without_commands

_NO_COMMAND = Absent(Reason.NOT_REQUESTED, "the agent runs without --show-commands")

INFO = Family(
    "accelscope_agent_info",
    "Always 1. The labels describe the agent, and source is live or recording",
    "version node source",
)
READY = Family(
    "accelscope_agent_ready", "1 if the agent is ready, as /readyz reports it, and otherwise 0"
)
TAKEN = Family(
    "accelscope_snapshot_timestamp_seconds", "When the latest snapshot was taken, in Unix time"
)
MADE = Family(
    "accelscope_snapshots_total",
    "The number of snapshots taken since the agent started",
    kind="counter",
)
UP = Family(
    "accelscope_backend_up",
    "1 if the backend works, and 0 if it is present but cannot read any card",
    "backend",
)
STATE = Family(
    "accelscope_backend_state",
    "Always 1. The labels give the state of each backend that is present",
    "backend state reason",
)
LIMIT = Family(
    "accelscope_workloads_limit",
    "The maximum number of workloads that get their own series (--max-workloads)",
)
OVER = Family(
    "accelscope_workloads_over_limit",
    "The number of workloads beyond --max-workloads, which are summed under kind=other",
)
FAMILIES = (INFO, READY, TAKEN, MADE, UP, STATE, LIMIT, OVER)


class ExportOptions(NamedTuple):
    """The flags that choose what the agent exports."""

    compat: tuple[str, ...]
    max_workloads: int
    pid_label: bool
    show_commands: bool


class PluginState(NamedTuple):
    """Which pods hold which devices, and whether our device plugin or DRA driver is ready."""

    holdings: tuple[Holding, ...] = ()  # Allocated by our device plugin or DRA driver.
    why_unlisted: Absent | None = None  # Why the holdings are not current.
    why_not_ready: Absent | None = None
    assignments: tuple[Assignment, ...] = ()  # Listed by the kubelet, from any plugin.
    why_unassigned: Absent | None = None  # Why the assignments are not current.


class Body:
    """A response body, which is compressed at most once however many clients ask for it."""

    def __init__(self, plain: bytes) -> None:
        self.plain = plain

    @cached_property
    def gzipped(self) -> bytes:
        return gzip.compress(self.plain, compresslevel=3, mtime=0)


def json_body(document: object) -> Body:
    return Body(json.dumps(document, separators=(",", ":"), check_circular=False).encode() + b"\n")


class Responses:
    """Everything that the routes serve for one snapshot. Each part is built when first needed."""

    def __init__(
        self,
        snapshot: Snapshot | None,
        options: ExportOptions,
        last_listed: Mapping[str, Sequence[Process]],
        outage: Absent | None,
        snapshot_count: int,
        plugin: PluginState,
        metric_sources: Sequence[Callable[[MetricSet], None]],
    ) -> None:
        """`snapshot` is None before the first reading, and `outage` says why no snapshots come.

        `last_listed` has each card's last known processes, for a card that does not answer now.
        """
        self.snapshot = snapshot
        self.options = options
        self.outage = outage
        self.cards = snapshot.accelerators if snapshot else ()
        self._last_listed = last_listed
        self._snapshot_count = snapshot_count
        self._plugin = plugin
        self._metric_sources = metric_sources

    @cached_property
    def why_not_ready(self) -> Absent | None:
        """The reason why /readyz fails, or None."""
        return self._why_nothing_is_read() or self._plugin.why_not_ready

    def _why_nothing_is_read(self) -> Absent | None:
        """Returns why no card can be read, or None.

        A machine that is known to have no cards is ready, and so is one whose cards are suspended.
        """
        faults = [fault_of(card) for card in self.cards]
        if faults and all(fault and fault.reason is not Reason.SUSPENDED for fault in faults):
            return self.outage or faults[0]
        backends = self.snapshot.backends if self.snapshot else ()
        if self.cards and any(
            b.state in (BackendState.OK, BackendState.DEGRADED) for b in backends
        ):
            return self.outage
        return self.outage or self._why_cards_may_be_missing()

    def _why_cards_may_be_missing(self) -> Absent | None:
        """Returns the problem of a backend that may be hiding cards, or None.

        A degraded backend lists its cards, so it counts only if there are none: --device may be
        waiting for a card to report its id.
        """
        for backend in self.snapshot.backends if self.snapshot else ():
            if backend.reason and (backend.state is BackendState.FAILED or not self.cards):
                detail = f"the {backend.name} backend is {backend.state}: {backend.detail}"
                return Absent(backend.reason, detail)
        return None

    @cached_property
    def workloads(self) -> Workloads:
        return workloads_of(self.cards, self.options.max_workloads, self.options.pid_label)

    @cached_property
    def instances(self) -> tuple[Instance, ...]:
        if self.snapshot is None:
            return ()
        own = self._plugin.holdings
        ids = {card.id for card in self.cards}
        known = {(each.namespace, each.name) for each in own if each.card_id in ids}
        assigned = Holders(self._plugin.assignments).holdings(self.cards)
        others = [each for each in assigned if (each.namespace, each.name) not in known]
        return instances_of(self.snapshot, self._last_listed, [*own, *others])

    @cached_property
    def instances_incomplete(self) -> Absent | None:
        """The reason why some pods may be missing from `instances`, or None."""
        reasons = filter(None, map(why_shares_may_be_partial, self.cards))
        unseen = self.outage or next(reasons, None) or self._why_cards_may_be_missing()
        return unseen or self._plugin.why_unlisted or self._plugin.why_unassigned

    @cached_property
    def snapshot_json(self) -> Body | None:
        """The body of /monitor/snapshot, or None before the first snapshot."""
        if self.snapshot is None:
            return None
        snapshot = replace(self.snapshot, accelerators=self.cards)
        if not self.options.show_commands:
            snapshot = without_commands(snapshot, _NO_COMMAND)
        plain: dict[str, Any] = snapshot.to_dict()
        plain["instances"] = [encode(instance) for instance in self.instances]
        incomplete = self.instances_incomplete
        plain["instancesIncomplete"] = incomplete and {
            "reason": incomplete.reason.value,
            "detail": incomplete.detail,
        }
        return json_body(plain)

    @cached_property
    def metrics(self) -> Body:
        """The body of /metrics."""
        page = MetricSet()
        page.add(READY, {}, self.why_not_ready is None)
        if self.snapshot:
            self._add_node(page, self.snapshot)
            for card in self.cards:
                add_card(page, card)
            add_workloads(page, self.cards, self.workloads)
            add_instances(page, self.cards, self.instances, self.options.max_workloads)
            if "gpustack" in self.options.compat:
                add_gpustack(page, self.snapshot, self.instances, self.options.max_workloads)
            if "dcgm" in self.options.compat:
                add_dcgm(page, self.snapshot, self._plugin.assignments)
        for add_metrics in self._metric_sources:
            add_metrics(page)
        return Body(page.text())

    def _add_node(self, page: MetricSet, snapshot: Snapshot) -> None:
        about = {"version": __version__, "node": snapshot.node, "source": snapshot.source}
        page.add(INFO, labels_of(about), 1)
        page.add(TAKEN, {}, epoch_seconds(snapshot.timestamp))
        page.add(MADE, {}, self._snapshot_count)
        page.add(LIMIT, {}, self.options.max_workloads)
        page.add(OVER, {}, self.outage or self.workloads.over_limit)
        for backend in snapshot.backends:
            if backend.state is not BackendState.NOT_PRESENT:
                name = labels_of({"backend": backend.name})
                page.add(UP, name, backend.state is not BackendState.FAILED)
                state = labels_of({"state": backend.state, "reason": backend.reason})
                page.add(STATE, name | state, 1)
