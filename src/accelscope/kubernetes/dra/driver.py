"""Runs the DRA driver as independent loops beside the agent.

The loops check new cards, update the offers, publish them, list the pods and look after the claims.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
import time
from functools import partial

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.service import call_from_thread
from accelscope.kubernetes import pod_resources
from accelscope.kubernetes.appraisals import Appraisals
from accelscope.kubernetes.device_ids import DOMAIN, devices_by_name
from accelscope.kubernetes.dra.api import Json, KubeApi
from accelscope.kubernetes.dra.offers import OfferedDevices
from accelscope.kubernetes.dra.preparer import Preparer
from accelscope.kubernetes.dra.publisher import Features, Publisher
from accelscope.kubernetes.dra.reconciler import ClaimReconciler, holdings_of
from accelscope.kubernetes.dra.server import DraServer
from accelscope.kubernetes.inventory import PluginConfig
from accelscope.kubernetes.plugin import ChangeLogger, first_snapshot, plugin_holdings
from accelscope.kubernetes.pod_resources import ClaimedDevice, PodDevices, PodListing
from accelscope.kubernetes.protocol import KubeletError
from accelscope.kubernetes.reconciler import Reconciler
from accelscope.kubernetes.swaps import Swaps
from accelscope.kubernetes.threads import in_thread, repeat_in_thread
from accelscope.model.absent import Absent, Reason
from accelscope.model.instances import Holding
from accelscope.model.plan import SliceError
from accelscope.model.snapshot import Snapshot
from accelscope.slicing.ledger import Record
from accelscope.slicing.members import may_hold_a_pod
from accelscope.slicing.slicer import Slicer

WAIT_SECONDS = 20.0  # The kubelet gives a call 45 s.
_KUBELET_SECONDS = 10.0
_STARTING = Absent(Reason.NO_BASELINE, "the DRA driver has not published the cards yet")


class DraDriver:
    """Connects the offers, the publisher, the preparer and the kubelet's socket."""

    def __init__(
        self,
        config: PluginConfig,
        slicer: Slicer,
        api: KubeApi,
        pod_resources_socket: str,
        registry_dir: str,
        appraisals: Appraisals,
        grace: float,
        log: ChangeLogger,
    ) -> None:
        self._slicer = slicer
        self._socket = pod_resources_socket
        self._plugin_dir = f"{os.path.dirname(registry_dir)}/device-plugins"
        self._log = log
        self._offers = OfferedDevices(config, slicer, appraisals, log)
        self._publisher = Publisher(api, log)
        preparer = Preparer(config, slicer, self._offers, log.log, WAIT_SECONDS)
        self._claim_reconciler = ClaimReconciler(slicer, preparer, api, grace, log)
        self._server = DraServer(registry_dir, api, preparer, self._publisher.relist, log.log)
        # Pods that the device plugin served keep their slices, which are released when they end.
        self._reconciler = Reconciler(slicer, grace, log)
        self._listed: tuple[PodListing, list[ClaimedDevice]] | None = None
        self._ledger_problem: str | None = None

    async def run(self, cache: SnapshotCache, timeout: float) -> None:
        """Runs the loops until the task is cancelled. Slices and ResourceSlices stay afterwards."""
        cache.set_not_ready(_STARTING)
        first = await first_snapshot(cache, timeout)
        await in_thread(self._offers.check, first)
        await in_thread(self._offers.update, cache.current().snapshot or first)
        post, stop = partial(call_from_thread, asyncio.get_running_loop()), threading.Event()
        repeat = partial(repeat_in_thread, cache)

        try:
            await asyncio.gather(
                in_thread(self._publisher.watch, stop),
                repeat(1, self._offers.check),
                repeat(0.5, self._offers.update),
                repeat(1, lambda _: post(cache.set_not_ready, self._publish())),
                repeat(1, lambda snapshot: post(cache.set_allocations, self._list_pods(snapshot))),
                repeat(1, self._reconcile),
            )
        finally:
            stop.set()
            self._server.close()

    def _publish(self) -> Absent | None:
        """Publishes the devices once the kubelet can prepare them. Returns why not, if so."""
        if why := self._server.keep_registered():
            return Absent(Reason.NO_BASELINE, why)
        if why := self._publisher.publish(self._devices):
            return Absent(Reason.TIMED_OUT, why)
        return Absent(Reason.INVALID_DATA, self._ledger_problem) if self._ledger_problem else None

    def _devices(self, features: Features) -> list[Json]:
        try:
            devices, self._ledger_problem = self._offers.devices(features), None
        except SliceError as error:  # Nothing can be handed out.
            devices, self._ledger_problem = [], str(error)
            self._log("ledger", f"all cards are withdrawn: {error}")
        else:
            self._log.recovered("ledger", "the ledger can be read again")
        return devices

    def _list_pods(self, snapshot: Snapshot) -> tuple[Holding, ...] | Absent:
        asked_at = time.monotonic()
        try:
            answer = pod_resources.list_pods(self._socket, _KUBELET_SECONDS)
        except KubeletError as error:
            self._listed, why = None, f"the pod resources API does not answer: {error}"
            self._log("pods", why)
            return Absent(Reason.TIMED_OUT, why)
        self._log.recovered("pods", "the pod resources API answers")
        claimed = pod_resources.claimed_devices(answer)
        earlier = pod_resources.plugin_devices(answer, self._plugin_dir)
        records: list[Record] = []
        with contextlib.suppress(SliceError):
            records = self._slicer.records()
            earlier = Swaps(self._slicer.paths.state).with_units(earlier)
        holdings = holdings_of(claimed, records, devices_by_name(snapshot.accelerators))
        # A whole card whose ledger is lost looks like the device plugin's, and must be kept too.
        whole = [
            PodDevices(each.namespace, each.name, each.uid, "", frozenset([each.card_id]), DOMAIN)
            for each in holdings
            if not each.is_sliced
        ]
        since = self._listed[0].answers_since if self._listed else asked_at
        self._listed = PodListing([*whole, *earlier], asked_at, since), claimed
        return (*holdings, *plugin_holdings(earlier))

    def _reconcile(self, snapshot: Snapshot) -> None:
        def is_busy(record: Record) -> bool:
            return any(map(may_hold_a_pod, filter(record.is_on, snapshot.accelerators)))

        if listed := self._listed:
            with contextlib.suppress(SliceError):  # A ledger that cannot be read fails /readyz.
                self._reconciler.reconcile(listed[0], is_busy, self._offers.cards(), 0.5)
                self._claim_reconciler.run(listed[1])
