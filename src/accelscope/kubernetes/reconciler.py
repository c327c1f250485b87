"""Creates slices and whole-card reservations for pods, and releases them when the pods end.

Each is a record in the ledger, which also notes the pod that owns it.

The kubelet allocates devices for all of a pod's containers before any starts. It passes an init
container's ids on to the next container, and reuses an ended pod's ids at once. So a record is
certain to exist only just before its container starts, and an unused record that has one of the
same ids is then released.

Each card has its own lock, so a driver that hangs on one card delays no other.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from accelscope.host.atomic import make_folder, replace_state_file
from accelscope.kubernetes.device_ids import unit_of
from accelscope.kubernetes.pod_resources import PodDevices, PodListing
from accelscope.model.plan import CardRef, DiskFull, Plan, SliceError
from accelscope.model.snapshot import label_of
from accelscope.model.units import MIB
from accelscope.slicing import files
from accelscope.slicing.ledger import READY, UNLISTED, Record
from accelscope.slicing.locks import Busy
from accelscope.slicing.request import DEVICE_PLUGIN, PREFLIGHT, SliceRequest, record_name
from accelscope.slicing.slicer import Slicer
from accelscope.slicing.transaction import InUse, UsersUnknown

CARD_KIND = "accelscope.io/card"
_OWNER = ("namespace", "pod", "pod_uid", "container")


class RetryLater(SliceError):
    """The capacity or a lock is held by something that will end."""


class CardLocks:
    """Lets one of the plugin's threads at a time change each card."""

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}
        self._doing: dict[str, str] = {}

    @contextlib.contextmanager
    def on(self, card: CardRef, timeout: float, doing: str) -> Iterator[None]:
        """Holds the card's lock for a block. `doing` tells a waiting thread what the holder does.

        Raises RetryLater on timeout, and if the block finds a lock held by another process.
        """
        lock = self._locks.setdefault(card.id, threading.Lock())
        if not lock.acquire(timeout=timeout):
            raise RetryLater(
                f"{label_of(card)} is held by `accelscope device-plugin` (pid {os.getpid()}), "
                f"which is still {self._doing.get(card.id, 'changing it')}"
            )
        self._doing[card.id] = doing
        try:
            yield
        except Busy as error:
            raise RetryLater(str(error)) from None
        finally:
            lock.release()


def devices_of(record: Record) -> frozenset[str]:
    """Returns a record's device ids, or none if the device plugin did not create the record."""
    listed = record.notes.get("devices", "") if record.holder == DEVICE_PLUGIN else ""
    return frozenset(filter(None, listed.split(",")))


class Reconciler:
    """Keeps the ledger in step with the kubelet's requests and pods. It is thread-safe.

    A record's note `spent` names a pod that has finished with the record.
    """

    def __init__(self, slicer: Slicer, grace: float, log: Callable[[str, str], None]) -> None:
        self._slicer = slicer
        self._grace = grace
        self._log_change = log
        self._card_locks = CardLocks()
        self._requested_at: dict[str, float] = {}
        self._unlisted_since: dict[str, float] = {}
        self._deferred: set[str] = set()  # Records of these names are still earlier pods'.
        self._threads: dict[str, threading.Thread] = {}

    def records(self, cards: Sequence[CardRef] = ()) -> list[Record]:
        """Returns the ledger's records, and records for CDI files that the ledger does not list."""
        return self._slicer.promised(cards)

    def hold_slice(
        self,
        request: SliceRequest,
        devices: frozenset[str],
        is_starting: bool,
        ended: frozenset[str] = frozenset(),
    ) -> None:
        """Makes sure that a slice exists for these devices. `is_starting` is true in PreStart.

        A container that only restarts keeps its slice, and another pod gets a new one. Slices
        with any of the devices in `ended` make room for a new one.
        """
        try:
            with self._handling_request(request.card, request.name):
                self._hold_slice(request, devices, is_starting, ended)
        except RetryLater:
            if not is_starting:
                self._deferred.add(request.name)
            raise

    def _hold_slice(
        self,
        request: SliceRequest,
        devices: frozenset[str],
        is_starting: bool,
        ended: frozenset[str],
    ) -> None:
        for record in self._slicer.records():
            is_same = (record.name, devices_of(record)) == (request.name, devices)
            if is_same and self._can_reuse(record, is_starting):
                return
        for record in self.records():
            # An earlier version's CDI file identifies its devices only by its name. A name also
            # passes to other devices when ids are swapped.
            is_ours = record.state == UNLISTED or record.holder == DEVICE_PLUGIN
            has_same_name = is_ours and record.name == request.name
            if devices_of(record) & (devices | ended) or has_same_name:
                self._evict(record, request.card)
        request = request._replace(notes={"devices": ",".join(sorted(devices))})
        self._retry_if_preflight(request.card, lambda: self._create(request, devices))
        self._deferred.discard(request.name)
        self._log(request.name, f"made on {label_of(request.card)}")

    def plan_card(self, card: CardRef) -> Plan:
        return self._slicer.plan_whole_card(card)

    def hold_card(self, card: CardRef, plan: Plan) -> None:
        """Reserves a whole card, so that nobody slices it, and writes its CDI file.

        The file leaves out the plan's environment variables, because those of several cards would
        clash.
        """
        name, notes = record_name([card.id]), {"devices": card.id}
        with self._handling_request(card, name):
            if all(record.name != name for record in self._slicer.records()):
                self._retry_if_preflight(
                    card, lambda: self._slicer.reserve(name, card, DEVICE_PLUGIN, notes, plan)
                )
            make_folder(self._slicer.paths.cdi)
            content = files.cdi_content(name, plan._replace(env={}), CARD_KIND)
            replace_state_file(self._slicer.paths.card_file(name), content)

    def reconcile(
        self,
        listing: PodListing,
        busy: Callable[[Record], bool],
        cards: Sequence[CardRef] = (),
        timeout: float | None = None,
    ) -> None:
        """Notes the owner of each listed record, and reclaims the records that no pod holds.

        `busy` tells whether a pod may be on a record's card. Each card gets its own thread, which
        goes on in the background if it outlasts `timeout`. Call this from one thread at a time.
        """
        by_devices = {claim.devices: claim for claim in listing.claims}
        for claim in listing.claims:
            whole = (each for each in claim.devices if unit_of(each).parts is None)
            by_devices |= {frozenset([card]): claim for card in whole}
        records = [record for record in self.records(cards) if devices_of(record)]
        names = {record.name for record in records}
        for name in self._unlisted_since.copy().keys() - names:
            self._unlisted_since.pop(name, None)
        for name, when in self._requested_at.copy().items():
            if name not in names and when < listing.asked_at - self._grace:
                self._requested_at.pop(name, None)

        def reconcile_card(card_id: str) -> None:
            for record in records:
                if record.card.id == card_id:
                    self._reconcile_record(
                        record, by_devices.get(devices_of(record)), listing, busy
                    )

        self._threads = {key: each for key, each in self._threads.items() if each.is_alive()}
        due = {record.card.id for record in records} - self._threads.keys()
        for card_id in due:
            self._threads[card_id] = threading.Thread(
                target=reconcile_card, args=[card_id], daemon=True
            )
            self._threads[card_id].start()
        began = time.monotonic()
        for card_id in due:
            left = None if timeout is None else max(began + timeout - time.monotonic(), 0)
            self._threads[card_id].join(left)

    def _reconcile_record(
        self,
        record: Record,
        holder: PodDevices | None,
        listing: PodListing,
        busy: Callable[[Record], bool],
    ) -> None:
        try:
            with self._card_locks.on(record.card, 0, f"checking or reclaiming {record.name}"):
                requested_at = self._requested_at.get(record.name, -math.inf)
                if requested_at >= listing.asked_at:
                    return
                if record.state != UNLISTED and record not in self._slicer.records():
                    return
                if holder:
                    self._bind(record, holder)
                else:
                    self._reclaim(record, listing, requested_at, busy)
        except RetryLater:
            return  # The next round tries again.
        except (SliceError, OSError) as error:
            self._unlisted_since[record.name] = listing.asked_at
            self._log(record.name, f"is kept: {error}")

    @contextlib.contextmanager
    def _handling_request(self, card: CardRef, name: str) -> Iterator[None]:
        """Locks the card for a kubelet's request, and notes when the request ended.

        A listing from before that time may lack the request's pod, so it must not cause a reclaim.
        """
        with self._card_locks.on(card, self._slicer.lock_timeout, f"preparing {name}"):
            try:
                yield
            finally:
                self._requested_at[name] = time.monotonic()

    def _can_reuse(self, record: Record, is_starting: bool) -> bool:
        """Tells whether an existing slice is intact, and is not another pod's or still in use."""
        if "spent" in record.notes or record.name in self._deferred:
            return False
        if not is_starting and "pod" in record.notes:
            return False
        slicer = self._slicer
        if slicer.state_of(record) != READY or not (
            slicer.is_current(record) and slicer.exists(record)
        ):
            return False
        return not (is_starting and slicer.members(record))

    def _evict(self, record: Record, card: CardRef) -> None:
        """Releases a record whose devices a new container needs.

        Raises RetryLater if it is in use.
        """
        try:
            self._slicer.release(record.name, cards=[card])
        except UsersUnknown as error:
            raise RetryLater(str(error)) from None
        except InUse:
            if "pod" in record.notes:
                self._slicer.annotate(record.name, {**record.notes, "spent": _owner_of(record)})
            pids = ", ".join(map(str, self._slicer.members(record)[:8]))
            raise RetryLater(
                f"an earlier container still runs in these units (pid {pids})"
            ) from None
        self._log(record.name, "gave way to a new container")

    def _create(self, request: SliceRequest, devices: frozenset[str]) -> None:
        """Creates a slice, unless the vendor would round its memory up into units that are free.

        Such a container waits with the reason. If it failed, so would every replacement.
        """
        granted = self._slicer.plan(request).plan.memory_limit_bytes or 0
        if granted >= request.memory_bytes + MIB:
            raise RetryLater(
                f"{len(devices)} units are {request.memory_bytes // MIB} MiB, which "
                f"{label_of(request.card)} would round up to {granted // MIB} MiB; "
                "ask for a number of units that makes one of its sizes"
            )
        self._slicer.create(request)

    def _retry_if_preflight(self, card: CardRef, make: Callable[[], object]) -> None:
        """Calls `make`, and turns its error into RetryLater if a preflight is using the card."""

        def is_probed() -> bool:
            records = self._slicer.records()
            return any(r.holder == PREFLIGHT and r.is_on(card) for r in records)

        if is_probed():
            self._slicer.release_preflight_leftovers(card)
        was_probed = is_probed()
        try:
            make()
        except SliceError as error:
            if was_probed or is_probed():
                raise RetryLater(f"preflight is running on {label_of(card)}: {error}") from None
            raise

    def _bind(self, record: Record, claim: PodDevices) -> None:
        """Notes in a record which pod and container hold it."""
        self._unlisted_since.pop(record.name, None)
        notes = {key: value for key in _OWNER if (value := getattr(claim, key))}
        notes["devices"] = record.notes["devices"]
        spent = record.notes.get("spent")
        if spent and not record.is_whole and spent != _owner_of(record._replace(notes=notes)):
            return  # The new pod gets a slice of its own when it starts.
        if notes != record.notes and record.state != UNLISTED:
            self._slicer.annotate(record.name, notes)
            self._log(record.name, f"belongs to {claim.namespace}/{claim.pod}/{claim.container}")

    def _reclaim(
        self,
        record: Record,
        listing: PodListing,
        requested_at: float,
        busy: Callable[[Record], bool],
    ) -> None:
        """Releases a record that no pod has held for the grace period, unless it is in use."""
        if "pod" in record.notes:
            notes = {"devices": record.notes["devices"], "spent": _owner_of(record)}
            with contextlib.suppress(DiskFull):  # The release below needs no disk space.
                self._slicer.annotate(record.name, notes)
        asked_at = listing.asked_at
        unlisted_since = self._unlisted_since.setdefault(record.name, asked_at)
        # Time in which the kubelet did not answer is no evidence that a pod has ended.
        if asked_at < max(unlisted_since, requested_at, listing.answers_since) + self._grace:
            return
        if record.is_whole and busy(record):
            self._log(record.name, "is kept: no pod is listed for it, but one may be on the card")
            return
        try:
            self._slicer.release(record.name)
        except UsersUnknown:
            raise
        except InUse:
            self._unlisted_since[record.name] = asked_at
            self._log(record.name, "is kept: no pod is listed for it, but a process is in it")
        else:
            self._log(record.name, "is reclaimed")

    def _log(self, name: str, what: str) -> None:
        self._log_change(name, f"{name} {what}")


def _owner_of(record: Record) -> str:
    return "/".join(record.notes.get(key, "") for key in _OWNER)
