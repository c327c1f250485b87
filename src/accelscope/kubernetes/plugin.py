"""Runs the device plugin as six independent loops beside the agent.

They add new cards, read links, advertise devices, list pods, reconcile the ledger and write labels.
"""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.service import call_from_thread
from accelscope.host.files import Host
from accelscope.kubernetes import pod_resources
from accelscope.kubernetes.allocator import CardAllocator, SliceAllocator
from accelscope.kubernetes.device_ids import unit_of
from accelscope.kubernetes.inventory import Inventory, PluginConfig
from accelscope.kubernetes.labels import Labeller
from accelscope.kubernetes.links import Links, read_links
from accelscope.kubernetes.offers import DeviceLists
from accelscope.kubernetes.protocol import KubeletError
from accelscope.kubernetes.reconciler import Reconciler
from accelscope.kubernetes.server import Allocator, ResourceServer
from accelscope.kubernetes.swaps import Swaps
from accelscope.kubernetes.threads import in_thread, repeat_in_thread
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault_of
from accelscope.model.instances import Holding
from accelscope.model.plan import CardRef, SliceError
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.backend import is_starting
from accelscope.slicing.ledger import Record
from accelscope.slicing.members import may_hold_a_pod
from accelscope.slicing.slicer import Slicer
from accelscope.workers.start_times import start_timeout

_KUBELET_SECONDS = 10.0
_RECONCILE_SECONDS = 0.5
_LINKS_RETRY_SECONDS = 300.0
_UNANSWERED = (Reason.STALE, Reason.NO_BASELINE, Reason.TIMED_OUT)
_MAX_SUBJECTS = 4096
_UNREGISTERED = Absent(Reason.NO_BASELINE, "the device plugin has not registered yet")


class Kubelet(NamedTuple):
    """Where the kubelet's sockets are, and how long it may take to report a new device list."""

    plugin_dir: str
    pod_resources_socket: str
    refuse_after: float


class ChangeLogger:
    """Logs a subject's line only when it changes."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self.log = log
        self._last_lines: dict[str, str] = {}

    def __call__(self, subject: str, line: str) -> None:
        if len(self._last_lines) > _MAX_SUBJECTS:
            self._last_lines = {}
        last, self._last_lines[subject] = self._last_lines.get(subject), line
        if line != last:
            self.log(line)

    def recovered(self, subject: str, line: str) -> None:
        """Logs the line only if a problem was logged for this subject, and forgets that problem."""
        if self._last_lines.pop(subject, None):
            self.log(line)


class Plugin:
    """Connects the inventory, the reconciler, the labeller and a gRPC server for each resource."""

    def __init__(
        self,
        config: PluginConfig,
        slicer: Slicer,
        kubelet: Kubelet,
        grace: float,
        labeller: Labeller | None,
        log: ChangeLogger,
    ) -> None:
        self._config = config
        self._kubelet = kubelet
        self._host = Host(slicer.paths.host_root)
        self._labeller = labeller
        self._log = log
        self._inventory = Inventory(config, slicer, log)
        self._reconciler = Reconciler(slicer, grace, log)
        self._swaps = Swaps(slicer.paths.state)
        self._offers = DeviceLists(config, self._swaps, self._reconciler.records)
        self._updating = threading.Lock()
        self._links: Links = {}
        self._linked_cards: dict[str, list[CardRef]] = {}  # Those whose links were last read.
        self._links_retry_at: dict[str, float] = {}
        self._servers: dict[str, ResourceServer] = {}
        self._listing: pod_resources.PodListing | None = (
            None  # None if the kubelet fails to answer.
        )
        self._reconciled: pod_resources.PodListing | None = None

    async def run(self, cache: SnapshotCache, timeout: float) -> None:
        """Runs the loops until the task is cancelled. Slices stay in place afterwards.

        If the flags do not suit the cards, this raises CannotSlice before anything is registered.
        """
        cache.set_not_ready(_UNREGISTERED)
        await in_thread(self._inventory.add_new_cards, await first_snapshot(cache, timeout))
        loop = asyncio.get_running_loop()
        post = partial(call_from_thread, loop)
        repeat = partial(repeat_in_thread, cache)

        self._offers.cards = dict(self._inventory.advertised)
        await in_thread(lambda _: self._list_pods(), None)  # A held card must never be offered.
        try:
            await asyncio.gather(
                repeat(1, self._inventory.add_new_cards),
                repeat(1, lambda _: self._read_links(timeout)),
                repeat(0.5, lambda snapshot: post(cache.set_not_ready, self._advertise(snapshot))),
                repeat(1, lambda _: post(cache.set_allocations, self._list_pods())),
                repeat(0.5, self._reconcile),
                repeat(2, self._update_labels),
            )
        finally:
            for server in list(self._servers.values()):
                server.close()

    def _advertise(self, snapshot: Snapshot) -> Absent | None:
        """Updates and registers each resource's devices.

        Returns why pods cannot be served, if so.
        """
        self._offers.cards = {entry.card.id: entry for entry in self._inventory.review(snapshot)}
        problem = self._update_devices()
        for resource, server in list(self._servers.items()):
            try:
                server.keep_registered(_KUBELET_SECONDS)
            except KubeletError as error:
                problem = Absent(Reason.TIMED_OUT, f"{resource} is not registered: {error}")
        return problem

    def _update_devices(self) -> Absent | None:
        """Gives each server its device list. Returns why no device is healthy, if so."""
        problem = None
        with self._updating:  # An older list must not follow a newer one.
            try:
                resources = self._offers.devices()
            except SliceError as error:
                problem = Absent(Reason.INVALID_DATA, str(error))
                resources = self._offers.devices(is_ledger_read=False)
            for resource, devices in resources.items():
                self._server_for(resource, devices[0].id).set_devices(devices)
                healthy = sum(device.is_healthy for device in devices)
                self._log(resource, f"{resource}: {healthy} of {len(devices)} are healthy")
        return problem

    def _server_for(self, resource: str, any_id: str) -> ResourceServer:
        if resource not in self._servers:
            shared = (resource, self._offers, self._reconciler)
            allocator: Allocator = CardAllocator(*shared, lambda: self._links)
            if unit_of(any_id).parts:
                allocator = SliceAllocator(*shared, self._config, self._swaps)
            self._servers[resource] = ResourceServer(
                self._kubelet.plugin_dir,
                resource,
                allocator,
                self._log.log,
                self._update_devices,
                self._kubelet.refuse_after,
            )
        return self._servers[resource]

    def _read_links(self, timeout: float) -> None:
        """Reads the links between each vendor's healthy whole cards, when those cards change."""
        by_vendor: dict[str, list[CardRef]] = {}
        for entry in self._offers.cards.values():
            if entry.is_healthy and not entry.parts:
                by_vendor.setdefault(entry.card.manufacturer, []).append(entry.card)
        for vendor, cards in by_vendor.items():
            # With two cards there is nothing to choose.
            if len(cards) < 3 or self._linked_cards.get(vendor) == cards:
                continue
            if time.monotonic() < self._links_retry_at.get(vendor, 0):
                continue
            try:
                links = read_links(self._host.root or "/", cards, timeout)
            except SliceError as error:
                self._links_retry_at[vendor] = time.monotonic() + _LINKS_RETRY_SECONDS
                self._log(
                    f"{vendor} links", f"the links of the {vendor} cards are unknown: {error}"
                )
            else:
                ids = {card.id for card in cards}
                kept = {pair: count for pair, count in self._links.items() if not pair <= ids}
                self._links, self._linked_cards[vendor] = kept | dict(links), cards
                self._log(f"{vendor} links", f"pairs of {vendor} cards with links: {len(links)}")

    def _list_pods(self) -> tuple[Holding, ...] | Absent:
        """Asks the kubelet which pods hold devices, and keeps the list for reconciling."""
        folder, socket, _ = self._kubelet
        asked_at = time.monotonic()
        try:
            listed = pod_resources.claims(socket, folder, _KUBELET_SECONDS)
        except KubeletError as error:
            why = f"the pod resources API does not answer: {error}"
            self._log("pods", f"{why}; nothing is reclaimed until it does")
            self._listing = None
            return Absent(Reason.TIMED_OUT, why)
        self._offers.note_listing(pod_resources.held_ids(listed, folder), asked_at)
        claims = self._swaps.with_units(listed)
        since = self._listing.answers_since if self._listing else asked_at
        self._listing = pod_resources.PodListing(claims, asked_at, since)
        self._log.recovered("pods", "the pod resources API answers")
        return plugin_holdings(claims)

    def _reconcile(self, snapshot: Snapshot) -> None:
        """Reconciles the ledger with the kubelet's latest list of pods, once for each list."""

        def is_busy(record: Record) -> bool:
            own = filter(record.is_on, snapshot.accelerators)
            return any(map(may_hold_a_pod, own)) or pod_resources.is_held_by_a_running_pod(
                self._host, self._kubelet.plugin_dir, record.card.id
            )

        if (listing := self._listing) and listing is not self._reconciled:
            self._reconciled = listing
            with contextlib.suppress(SliceError):  # A ledger that cannot be read fails /readyz.
                cards = [entry.card for entry in self._offers.cards.values()]
                self._reconciler.reconcile(listing, is_busy, cards, _RECONCILE_SECONDS)

    def _update_labels(self, snapshot: Snapshot) -> None:
        try:
            if self._labeller:
                self._labeller.update(snapshot, list(self._offers.cards.values()))
        except OSError as error:
            self._log("labels", f"the labels are not written: {error.filename}: {error.strerror}")
        else:
            self._log.recovered("labels", "the labels are written")


def plugin_holdings(claims: Iterable[pod_resources.PodDevices]) -> tuple[Holding, ...]:
    """Returns the cards of the pods that hold a device plugin's devices."""
    holdings = (
        Holding(claim.namespace, claim.pod, claim.pod_uid, unit.card_id, bool(unit.parts))
        for claim in claims
        for unit in map(unit_of, sorted(claim.devices))
    )
    return tuple(dict.fromkeys(holdings))


async def first_snapshot(cache: SnapshotCache, timeout: float) -> Snapshot:
    """Returns a snapshot once slow cards have answered, so that the flags are checked on all."""
    began = time.monotonic()
    while True:
        if snapshot := cache.current().snapshot:
            reasons = {why.reason for why in map(fault_of, snapshot.accelerators) if why}
            reasons |= {backend.reason for backend in snapshot.backends if backend.reason}
            starting = any(map(is_starting, snapshot.backends))
            longest_wait = max(2 * timeout, start_timeout(timeout) if starting else 0)
            if time.monotonic() > began + longest_wait or reasons.isdisjoint(_UNANSWERED):
                return snapshot
        await asyncio.sleep(0.05)
