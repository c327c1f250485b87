"""The ledger's records for pods: made from device ids, bound to owners later, and reclaimed.

The kubelet allocates for all of a pod's containers before any starts, passes an init container's
ids on to the next, and reuses an ended pod's at once. So a record is only made for certain just
before its container starts, and whatever idle record has one of its ids gives way.

One change at a time on each card, so that a driver that hangs on one holds up no other.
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
from accelscope.kubernetes.pod_resources import Listing, PodDevices
from accelscope.model.plan import CardRef, DiskFull, Plan, SliceError
from accelscope.model.snapshot import label_of
from accelscope.model.units import MIB
from accelscope.slicing import files
from accelscope.slicing.ledger import READY, UNLISTED, Record
from accelscope.slicing.locks import Busy
from accelscope.slicing.request import DEVICE_PLUGIN, PREFLIGHT, SliceRequest, record_name
from accelscope.slicing.slicer import Slicer
from accelscope.slicing.transaction import InUse, UsersUnknown


class RetryLater(SliceError):
    """The room, or the turn, is taken by something that will end."""


class CardLocks:
    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}
        self._doing: dict[str, str] = {}

    @contextlib.contextmanager
    def on(self, card: CardRef, timeout: float, doing: str) -> Iterator[None]:
        """Raises NotYet if the turn does not come, or the card's lock does not during it."""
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


CARD_KIND = "accelscope.io/card"
_OWNER = ("namespace", "pod", "pod_uid", "container")


def devices_of(record: Record) -> frozenset[str]:
    listed = record.notes.get("devices", "") if record.holder == DEVICE_PLUGIN else ""
    return frozenset(filter(None, listed.split(",")))


class Reconciler:
    """Safe between threads. A record's note `spent` names a pod that is done with it."""

    def __init__(self, slicer: Slicer, grace: float, log: Callable[[str, str], None]) -> None:
        self._slicer = slicer
        self._grace = grace
        self._log_change = log
        self._turns = CardLocks()
        self._asked_for_at: dict[str, float] = {}
        self._unlisted_since: dict[str, float] = {}
        self._put_off: set[str] = set()  # A record of such a name is still an earlier pod's.
        self._tending: dict[str, threading.Thread] = {}

    def records(self, cards: Sequence[CardRef] = ()) -> list[Record]:
        """All that is promised, also by CDI files that the ledger does not list."""
        return self._slicer.promised(cards)

    def hold_slice(self, order: SliceRequest, devices: frozenset[str], is_starting: bool) -> None:
        """A container that only restarts keeps its slice. Another pod gets a fresh one."""
        try:
            with self._requested(order.card, order.name):
                self._hold_slice(order, devices, is_starting)
        except RetryLater:
            if not is_starting:
                self._put_off.add(order.name)
            raise

    def _hold_slice(self, order: SliceRequest, devices: frozenset[str], is_starting: bool) -> None:
        for record in self._slicer.records():
            if devices_of(record) == devices and self._serves(record, is_starting):
                return
        for record in self.records():
            # An earlier version's CDI file tells its devices only by its name.
            shares_soname = record.state == UNLISTED and record.name == order.name
            if devices_of(record) & devices or shares_soname:
                self._displace(record, order.card)
        order = order._replace(notes={"devices": ",".join(sorted(devices))})
        self._beside_preflight(order.card, lambda: self._create(order, devices))
        self._put_off.discard(order.name)
        self._log(order.name, f"made on {label_of(order.card)}")

    def plan_card(self, card: CardRef) -> Plan:
        return self._slicer.plan_whole_card(card)

    def hold_card(self, card: CardRef, plan: Plan) -> None:
        """Reserves it, so that nobody slices it. The CDI file lacks the plan's variables, since
        those of several cards would clash.
        """
        name, notes = record_name([card.id]), {"devices": card.id}
        with self._requested(card, name):
            if all(record.name != name for record in self._slicer.records()):
                self._beside_preflight(
                    card, lambda: self._slicer.reserve(name, card, DEVICE_PLUGIN, notes, plan)
                )
            make_folder(self._slicer.paths.cdi)
            content = files.cdi_content(name, plan._replace(env={}), CARD_KIND)
            replace_state_file(self._slicer.paths.card_file(name), content)

    def reconcile(
        self,
        listing: Listing,
        busy: Callable[[Record], bool],
        cards: Sequence[CardRef] = (),
        timeout: float | None = None,
    ) -> None:
        """From one thread at a time. `busy` tells whether a pod may be on a record's card.

        Each card has a thread of its own. One that outlasts `patience` goes on by itself.
        """
        by_devices = {claim.devices: claim for claim in listing.claims}
        for claim in listing.claims:
            whole = (each for each in claim.devices if unit_of(each).parts is None)
            by_devices |= {frozenset([card]): claim for card in whole}
        records = [record for record in self.records(cards) if devices_of(record)]
        names = {record.name for record in records}
        for name in self._unlisted_since.copy().keys() - names:
            self._unlisted_since.pop(name, None)
        for name, when in self._asked_for_at.copy().items():
            if name not in names and when < listing.asked_at - self._grace:
                self._asked_for_at.pop(name, None)

        def tend(card_id: str) -> None:
            for record in records:
                if record.card.id == card_id:
                    self._tend(record, by_devices.get(devices_of(record)), listing, busy)

        self._tending = {key: each for key, each in self._tending.items() if each.is_alive()}
        due = {record.card.id for record in records} - self._tending.keys()
        for card_id in due:
            self._tending[card_id] = threading.Thread(target=tend, args=[card_id], daemon=True)
            self._tending[card_id].start()
        began = time.monotonic()
        for card_id in due:
            left = None if timeout is None else max(began + timeout - time.monotonic(), 0)
            self._tending[card_id].join(left)

    def _tend(
        self,
        record: Record,
        holder: PodDevices | None,
        listing: Listing,
        busy: Callable[[Record], bool],
    ) -> None:
        try:
            with self._turns.on(record.card, 0, f"checking or reclaiming {record.name}"):
                asked_for_at = self._asked_for_at.get(record.name, -math.inf)
                if asked_for_at >= listing.asked_at:
                    return
                if record.state != UNLISTED and record not in self._slicer.records():
                    return
                if holder:
                    self._bind(record, holder)
                else:
                    self._let_go(record, listing, asked_for_at, busy)
        except RetryLater:
            return  # The next round tries again.
        except (SliceError, OSError) as error:
            self._unlisted_since[record.name] = listing.asked_at
            self._log(record.name, f"is kept: {error}")

    @contextlib.contextmanager
    def _requested(self, card: CardRef, name: str) -> Iterator[None]:
        """A listing from before the request's end cannot know of its pod."""
        with self._turns.on(card, self._slicer.lock_timeout, f"preparing {name}"):
            try:
                yield
            finally:
                self._asked_for_at[name] = time.monotonic()

    def _serves(self, record: Record, is_starting: bool) -> bool:
        if "spent" in record.notes or record.name in self._put_off:
            return False
        if not is_starting and "pod" in record.notes:
            return False
        slicer = self._slicer
        if slicer.state_of(record) != READY or not (
            slicer.is_current(record) and slicer.exists(record)
        ):
            return False
        return not (is_starting and slicer.members(record))

    def _displace(self, record: Record, card: CardRef) -> None:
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

    def _create(self, order: SliceRequest, devices: frozenset[str]) -> None:
        """A vendor that rounds up would otherwise take the room of units that are still free."""
        granted = self._slicer.plan(order).plan.memory_limit_bytes or 0
        if granted >= order.memory_bytes + MIB:
            raise SliceError(
                f"{len(devices)} units are {order.memory_bytes // MIB} MiB, which "
                f"{label_of(order.card)} would round up to {granted // MIB} MiB; "
                "ask for a number of units that makes one of its sizes"
            )
        self._slicer.create(order)

    def _beside_preflight(self, card: CardRef, make: Callable[[], object]) -> None:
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
        self._unlisted_since.pop(record.name, None)
        notes = {key: value for key in _OWNER if (value := getattr(claim, key))}
        notes["devices"] = record.notes["devices"]
        spent = record.notes.get("spent")
        if spent and not record.is_whole and spent != _owner_of(record._replace(notes=notes)):
            return  # The new pod gets a slice of its own when it starts.
        if notes != record.notes and record.state != UNLISTED:
            self._slicer.annotate(record.name, notes)
            self._log(record.name, f"belongs to {claim.namespace}/{claim.pod}/{claim.container}")

    def _let_go(
        self, record: Record, listing: Listing, asked_for_at: float, busy: Callable[[Record], bool]
    ) -> None:
        if "pod" in record.notes:
            notes = {"devices": record.notes["devices"], "spent": _owner_of(record)}
            with contextlib.suppress(DiskFull):  # The release below needs no room.
                self._slicer.annotate(record.name, notes)
        asked_at = listing.asked_at
        unlisted_since = self._unlisted_since.setdefault(record.name, asked_at)
        # Silence from the kubelet is no evidence that a pod has ended.
        if asked_at < max(unlisted_since, asked_for_at, listing.answers_since) + self._grace:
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
