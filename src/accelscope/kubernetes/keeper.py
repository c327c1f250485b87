"""The ledger's records for pods: made from device ids, bound to owners later, and reclaimed.

The kubelet allocates for all of a pod's containers before any starts, passes an init container's
ids on to the next, and reuses an ended pod's at once. So a record is only made for certain just
before its container starts, and whatever idle record has one of its ids gives way.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Sequence

from accelscope.host.files import read_bytes
from accelscope.kubernetes.pods import Claim
from accelscope.kubernetes.units import record_name, unit_of
from accelscope.model.plan import Card, SliceError
from accelscope.slicing import cdi
from accelscope.slicing.disk import make_folder, remove_file, replace_file
from accelscope.slicing.ledger import READY, Record
from accelscope.slicing.orders import DEVICE_PLUGIN, PREFLIGHT, Order, label_of
from accelscope.slicing.slicer import InUse, Slicer

CARD_KIND = "accelscope.io/card"
_OWNER = ("namespace", "pod", "pod_uid", "container")
_MIB = 1 << 20


class NotYet(SliceError):
    """The room is taken by something that will end."""


def devices_of(record: Record) -> frozenset[str]:
    listed = record.notes.get("devices", "") if record.holder == DEVICE_PLUGIN else ""
    return frozenset(filter(None, listed.split(",")))


class Keeper:
    """Safe between threads. A record's note `spent` names a pod that is done with it."""

    def __init__(self, slicer: Slicer, grace: float, tell: Callable[[str, str], None]) -> None:
        self._slicer = slicer
        self._grace = grace
        self._tell = tell
        self._lock = threading.Lock()
        self._asked_for_at: dict[str, float] = {}
        self._unlisted_since: dict[str, float] = {}
        self._parsed: tuple[bytes | None, list[Record]] = None, []

    def records(self) -> list[Record]:
        """For those who poll. Comparing the ledger's bytes costs far less than parsing them."""
        try:
            content = read_bytes(self._slicer.places.ledger)
        except OSError:
            return self._slicer.records()
        if (known := self._parsed)[0] != content:
            known = content, self._slicer.records()
            self._parsed = known
        return known[1]

    def hold_slice(self, order: Order, devices: frozenset[str], is_starting: bool) -> None:
        """A container that only restarts keeps its slice. Another pod gets a fresh one."""
        with self._lock:
            self._note_request(order.name)
            for record in self._slicer.records():
                if devices_of(record) == devices and self._serves(record, is_starting):
                    return
            for record in self._slicer.records():
                if devices_of(record) & devices:
                    self._displace(record)
            order = order._replace(notes={"devices": ",".join(sorted(devices))})
            self._beside_preflight(order.card, lambda: self._create(order, devices))
            self._log(order.name, f"made on {label_of(order.card)}")

    def hold_card(self, card: Card) -> dict[str, str]:
        """Returns its variables, which the CDI file lacks: those of several cards would clash."""
        name, plan = record_name([card.id]), self._slicer.whole(card)
        with self._lock:
            self._note_request(name)
            make_folder(self._slicer.places.cdi)
            content = cdi.content(name, plan._replace(env={}), CARD_KIND)
            replace_file(self._card_file(name), content)
        return dict(plan.env)

    def reserve_card(self, card: Card) -> None:
        """So that nobody slices it."""
        name, notes = record_name([card.id]), {"devices": card.id}
        with self._lock:
            if all(record.name != name for record in self._slicer.records()):
                self._beside_preflight(
                    card, lambda: self._slicer.reserve(name, card, DEVICE_PLUGIN, notes)
                )

    def reconcile(self, claims: Sequence[Claim], asked_at: float, busy: Collection[str]) -> None:
        """`claims` is the answer to a question at `asked_at`. Pods may be on the `busy` cards."""
        by_devices = {claim.devices: claim for claim in claims}
        for claim in claims:
            whole = (each for each in claim.devices if unit_of(each).parts is None)
            by_devices |= {frozenset([card]): claim for card in whole}
        with self._lock:
            records = [record for record in self.records() if devices_of(record)]
            names = {record.name for record in records}
            self._unlisted_since = {n: t for n, t in self._unlisted_since.items() if n in names}
            self._asked_for_at = {n: t for n, t in self._asked_for_at.items() if t >= asked_at}
            for record in records:
                if record.name in self._asked_for_at:
                    continue
                try:
                    if holder := by_devices.get(devices_of(record)):
                        self._bind(record, holder)
                    else:
                        self._let_go(record, asked_at, busy)
                except (SliceError, OSError) as error:
                    self._unlisted_since[record.name] = asked_at
                    self._log(record.name, f"is kept: {error}")

    def start_grace_anew(self) -> None:
        """Silence from the kubelet is no evidence that a pod has ended."""
        with self._lock:
            self._unlisted_since.clear()

    def _note_request(self, name: str) -> None:
        self._asked_for_at[name] = time.monotonic()
        self._unlisted_since.pop(name, None)

    def _serves(self, record: Record, is_starting: bool) -> bool:
        if "spent" in record.notes or (not is_starting and "pod" in record.notes):
            return False
        slicer = self._slicer
        if slicer.state_of(record) != READY or not slicer.stands(record):
            return False
        return not (is_starting and slicer.members(record))

    def _displace(self, record: Record) -> None:
        try:
            self._slicer.release(record.name)
        except InUse:
            if "pod" in record.notes:
                self._slicer.annotate(record.name, {**record.notes, "spent": _owner_of(record)})
            pids = ", ".join(map(str, self._slicer.members(record)[:8]))
            raise NotYet(f"an earlier container still runs in these units (pid {pids})") from None
        self._log(record.name, "gave way to a new container")

    def _create(self, order: Order, devices: frozenset[str]) -> None:
        """A vendor that rounds up would otherwise take the room of units that are still free."""
        granted = self._slicer.plan(order).plan.memory_limit_bytes or 0
        if granted >= order.memory_bytes + _MIB:
            raise SliceError(
                f"{len(devices)} units are {order.memory_bytes // _MIB} MiB, which "
                f"{label_of(order.card)} would round up to {granted // _MIB} MiB; "
                "ask for a number of units that makes one of its sizes"
            )
        self._slicer.create(order)

    def _beside_preflight(self, card: Card, make: Callable[[], object]) -> None:
        def is_probed() -> bool:
            records = self._slicer.records()
            return any(r.holder == PREFLIGHT and r.card.id == card.id for r in records)

        if is_probed():
            self._slicer.reclaim()  # Its run may have been killed.
        was_probed = is_probed()
        try:
            make()
        except SliceError as error:
            if was_probed or is_probed():
                raise NotYet(f"preflight is running on {label_of(card)}: {error}") from None
            raise

    def _bind(self, record: Record, claim: Claim) -> None:
        self._unlisted_since.pop(record.name, None)
        notes = {key: value for key in _OWNER if (value := getattr(claim, key))}
        notes["devices"] = record.notes["devices"]
        spent = record.notes.get("spent")
        if spent and not record.is_whole and spent != _owner_of(record._replace(notes=notes)):
            return  # The new pod gets a slice of its own when it starts.
        if notes != record.notes:
            self._slicer.annotate(record.name, notes)
            self._log(record.name, f"belongs to {claim.namespace}/{claim.pod}/{claim.container}")

    def _let_go(self, record: Record, asked_at: float, busy: Collection[str]) -> None:
        if "pod" in record.notes:
            notes = {"devices": record.notes["devices"], "spent": _owner_of(record)}
            self._slicer.annotate(record.name, notes)
        if asked_at < self._unlisted_since.setdefault(record.name, asked_at) + self._grace:
            return
        if record.is_whole and record.card.id in busy:
            return
        try:
            self._slicer.release(record.name)
        except InUse:
            self._unlisted_since[record.name] = asked_at
            self._log(record.name, "is kept: no pod is listed for it, but a process is in it")
        else:
            remove_file(self._card_file(record.name))
            self._log(record.name, "is reclaimed")

    def _card_file(self, name: str) -> str:
        return f"{self._slicer.places.cdi}/accelscope.io-card_{name}.json"

    def _log(self, name: str, what: str) -> None:
        self._tell(name, f"{name} {what}")


def _owner_of(record: Record) -> str:
    return "/".join(record.notes.get(key, "") for key in _OWNER)
