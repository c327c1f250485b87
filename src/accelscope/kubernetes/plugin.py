"""The device plugin: five rounds of work beside the agent, none of which waits for another."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.service import call_from_thread
from accelscope.host.files import Host
from accelscope.kubernetes import pod_resources
from accelscope.kubernetes.allocator import CardAllocator, SliceAllocator
from accelscope.kubernetes.device_ids import unit_of
from accelscope.kubernetes.inventory import (
    AdvertisedCard,
    Inventory,
    PluginConfig,
    devices_by_resource,
)
from accelscope.kubernetes.labels import Labeller
from accelscope.kubernetes.protocol import KubeletError
from accelscope.kubernetes.reconciler import Reconciler
from accelscope.kubernetes.server import Allocator, ResourceServer
from accelscope.kubernetes.threads import in_thread
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault_of
from accelscope.model.instances import Holding
from accelscope.model.plan import SliceError
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.backend import is_starting
from accelscope.slicing.ledger import Record
from accelscope.slicing.members import may_hold_a_pod
from accelscope.slicing.slicer import Slicer
from accelscope.workers.start_times import start_timeout

_KUBELET_SECONDS = 10.0
_TENDING_SECONDS = 0.5
_UNANSWERED = (Reason.STALE, Reason.NO_BASELINE, Reason.TIMED_OUT)
_MAX_SUBJECTS = 4096
_UNREGISTERED = Absent(Reason.NO_BASELINE, "the device plugin has not registered yet")


class Kubelet(NamedTuple):
    plugin_dir: str
    pod_resources_socket: str


class ChangeLogger:
    """Logs a subject's line only when it changes."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self.log = log
        self._told: dict[str, str] = {}

    def __call__(self, subject: str, line: str) -> None:
        if len(self._told) > _MAX_SUBJECTS:
            self._told = {}
        told, self._told[subject] = self._told.get(subject), line
        if line != told:
            self.log(line)

    def recovered(self, subject: str, line: str) -> None:
        if self._told.pop(subject, None):
            self.log(line)


class Plugin:
    def __init__(
        self,
        terms: PluginConfig,
        slicer: Slicer,
        kubelet: Kubelet,
        grace: float,
        labeller: Labeller | None,
        log: ChangeLogger,
    ) -> None:
        self._terms = terms
        self._kubelet = kubelet
        self._host = Host(slicer.paths.host_root)
        self._labeller = labeller
        self._log = log
        self._pool = Inventory(terms, slicer, log)
        self._keeper = Reconciler(slicer, grace, log)
        self._offers: dict[str, AdvertisedCard] = {}
        self._endpoints: dict[str, ResourceServer] = {}
        self._listing: pod_resources.Listing | None = None  # None while the kubelet is silent.
        self._tended: pod_resources.Listing | None = None

    async def run(self, board: SnapshotCache, timeout: float) -> None:
        """Raises Refused before anything is registered. Slices are left standing at the end."""
        board.set_not_ready(_UNREGISTERED)
        await in_thread(self._pool.admit, await _first_snapshot(board, timeout))
        loop = asyncio.get_running_loop()
        post = partial(call_from_thread, loop)

        async def repeat(seconds: float, work: Callable[[Snapshot], None]) -> None:
            while True:
                if snapshot := board.current().snapshot:
                    await in_thread(work, snapshot)
                await asyncio.sleep(seconds)

        self._offers = dict(self._pool.offers)
        try:
            await asyncio.gather(
                repeat(1, self._pool.admit),
                repeat(0.5, lambda snapshot: post(board.set_not_ready, self._advertise(snapshot))),
                repeat(1, lambda _: post(board.set_allocations, self._list_pods())),
                repeat(0.5, self._tend),
                repeat(2, self._label),
            )
        finally:
            for endpoint in list(self._endpoints.values()):
                endpoint.close()

    def _advertise(self, snapshot: Snapshot) -> Absent | None:
        """Returns why pods cannot be served, if so."""
        offers = self._pool.review(snapshot)
        self._offers = {offer.card.id: offer for offer in offers}
        trouble = None
        try:
            records = self._keeper.records([offer.card for offer in offers])
        except SliceError as error:  # Nothing can be handed out, so nothing is healthy.
            trouble = Absent(Reason.INVALID_DATA, str(error))
            records, offers = [], [offer._replace(why_unhealthy=str(error)) for offer in offers]
        for resource, devices in devices_by_resource(offers, records).items():
            endpoint = self._endpoint(resource)
            endpoint.offer(devices)
            healthy = sum(device.is_healthy for device in devices)
            self._log(resource, f"{resource}: {healthy} of {len(devices)} are healthy")
            try:
                endpoint.keep_registered(_KUBELET_SECONDS)
            except KubeletError as error:
                trouble = Absent(Reason.TIMED_OUT, f"{resource} is not registered: {error}")
        return trouble

    def _endpoint(self, resource: str) -> ResourceServer:
        if resource not in self._endpoints:
            allocator: Allocator = CardAllocator(lambda: self._offers, self._keeper)
            if resource.endswith(".sliced"):
                allocator = SliceAllocator(lambda: self._offers, self._keeper, self._terms)
            folder = self._kubelet.plugin_dir
            self._endpoints[resource] = ResourceServer(folder, resource, allocator, self._log.log)
        return self._endpoints[resource]

    def _list_pods(self) -> tuple[Holding, ...] | Absent:
        folder, socket = self._kubelet
        asked_at = time.monotonic()
        try:
            claims = pod_resources.claims(socket, folder, _KUBELET_SECONDS)
        except KubeletError as error:
            why = f"the pod resources API does not answer: {error}"
            self._log("pods", f"{why}; nothing is reclaimed until it does")
            self._listing = None
            return Absent(Reason.TIMED_OUT, why)
        since = self._listing.answers_since if self._listing else asked_at
        self._listing = pod_resources.Listing(claims, asked_at, since)
        self._log.recovered("pods", "the pod resources API answers")
        holdings = (
            Holding(claim.namespace, claim.pod, claim.pod_uid, unit.card_id, bool(unit.parts))
            for claim in claims
            for unit in map(unit_of, sorted(claim.devices))
        )
        return tuple(dict.fromkeys(holdings))

    def _tend(self, snapshot: Snapshot) -> None:
        def is_busy(record: Record) -> bool:
            own = filter(record.is_on, snapshot.accelerators)
            return any(map(may_hold_a_pod, own)) or pod_resources.is_held_by_a_running_pod(
                self._host, self._kubelet.plugin_dir, record.card.id
            )

        if (listing := self._listing) and listing is not self._tended:
            self._tended = listing
            with contextlib.suppress(SliceError):  # A ledger that cannot be read fails /readyz.
                cards = [offer.card for offer in self._offers.values()]
                self._keeper.reconcile(listing, is_busy, cards, _TENDING_SECONDS)

    def _label(self, snapshot: Snapshot) -> None:
        try:
            if self._labeller:
                self._labeller.update(snapshot, list(self._offers.values()))
        except OSError as error:
            self._log("labels", f"the labels are not written: {error.filename}: {error.strerror}")
        else:
            self._log.recovered("labels", "the labels are written")


async def _first_snapshot(board: SnapshotCache, timeout: float) -> Snapshot:
    """Waits for slow cards, so that the flags are checked against all of them."""
    began = time.monotonic()
    while True:
        if snapshot := board.current().snapshot:
            reasons = {why.reason for why in map(fault_of, snapshot.accelerators) if why}
            reasons |= {backend.reason for backend in snapshot.backends if backend.reason}
            starting = any(map(is_starting, snapshot.backends))
            longest_wait = max(2 * timeout, start_timeout(timeout) if starting else 0)
            if time.monotonic() > began + longest_wait or reasons.isdisjoint(_UNANSWERED):
                return snapshot
        await asyncio.sleep(0.05)
