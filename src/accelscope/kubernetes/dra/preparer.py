"""Creates the slices, reservations and CDI files of a claim, and removes them again.

Both can be repeated, and keep nothing in memory: a record's name follows from its claim's UID, and
its notes name the claim. Preparing again also restores what a reboot has removed.
"""

from __future__ import annotations

import contextlib
import glob
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from accelscope.host.atomic import make_folder, remove_file, replace_state_file
from accelscope.kubernetes.dra.claims import ClaimRef, DeviceAllocation, ResourceClaim
from accelscope.kubernetes.dra.devices import CORES, MEMORY, OfferedDevice
from accelscope.kubernetes.dra.offers import OfferedDevices
from accelscope.kubernetes.inventory import PluginConfig, why_not_whole
from accelscope.kubernetes.reconciler import CARD_KIND
from accelscope.model.plan import Plan, SliceError
from accelscope.model.snapshot import label_of
from accelscope.model.units import MIB
from accelscope.slicing import files
from accelscope.slicing.capacity import NoCapacity, free_capacity
from accelscope.slicing.ledger import CDI_KIND, MAKING, READY, UNLISTED, Record
from accelscope.slicing.reclaim import FAILED
from accelscope.slicing.request import (
    DRA_DRIVER,
    PREFLIGHT,
    SliceRequest,
    checked_name,
    record_name,
)
from accelscope.slicing.slicer import Slicer
from accelscope.vendors.common import hooks

CLAIM_KIND = "accelscope.io/claim"
_PAUSE_SECONDS = 1.0


class PreparedDevice(NamedTuple):
    """A device of a claim, and the CDI devices that give it to a container."""

    request: str
    device: str
    cdi_devices: list[str]


def claim_ref(record: Record) -> ClaimRef | None:
    """Returns the claim that a record in the ledger was made for, if any."""
    if record.holder != DRA_DRIVER or "claim_uid" not in record.notes:
        return None
    return ClaimRef(*(record.notes[key] for key in ("namespace", "claim", "claim_uid")))


class Preparer:
    """Prepares and unprepares claims. It is thread-safe, and raises SliceError or OSError.

    The scheduler can be ahead of the node, whose last pod may still be ending. The kubelet takes a
    minute to try again, so a claim that does not fit waits here for up to `wait_seconds` seconds.
    """

    def __init__(
        self,
        config: PluginConfig,
        slicer: Slicer,
        offers: OfferedDevices,
        log: Callable[[str], None],
        wait_seconds: float,
    ) -> None:
        self._config = config
        self._slicer = slicer
        self._offers = offers
        self._log = log
        self._wait_seconds = wait_seconds
        self._changed = threading.Condition()
        self._busy: set[str] = set()  # The claims and cards that a thread is changing.

    def prepare(self, claim: ResourceClaim) -> list[PreparedDevice]:
        if not claim.allocations:
            raise SliceError("the claim has no device of this driver on this node")
        deadline = time.monotonic() + self._wait_seconds
        with self._only_thread_on(claim.ref.uid):
            while True:
                try:
                    return self._prepare(claim)
                except NoCapacity:
                    if time.monotonic() >= deadline:
                        raise
                time.sleep(_PAUSE_SECONDS)

    def unprepare(self, ref: ClaimRef) -> None:
        prefix = _name_of(ref)
        with self._only_thread_on(ref.uid):
            for record in self._slicer.promised(self._offers.cards()):
                if record.notes.get("claim_uid") == ref.uid or record.name.startswith(f"{prefix}-"):
                    with self._only_thread_on(record.card.id, label_of(record.card)):
                        self._slicer.release_when_unused(record.name)
                    self._log(f"released {record.name} of the claim {ref}")
            own = glob.escape(self._claim_file(prefix).removesuffix(".json"))
            for path in (*glob.glob(f"{own}.json"), *glob.glob(f"{own}-*.json")):
                remove_file(path)

    def annotate(self, record: Record, notes: Mapping[str, str]) -> None:
        """Replaces a record's notes, unless a whole card has passed to another claim meanwhile."""
        with self._only_thread_on(record.card.id, label_of(record.card)):
            if record in self._slicer.records():
                self._slicer.annotate(record.name, notes)

    def is_lost(self, cdi_device: str, records: Sequence[Record]) -> bool:
        """Whether a container could no longer start with a CDI device. It calls no driver."""
        kind, _, name = cdi_device.partition("=")
        if kind == CDI_KIND:
            record = next((each for each in records if each.name == name), None)
            return record is None or self._slicer.state_of(record) not in (READY, UNLISTED, MAKING)
        path = self._slicer.paths.card_file(name) if kind == CARD_KIND else self._claim_file(name)
        return not os.path.exists(path)

    def restore(self, records: Sequence[Record]) -> None:
        """Has the drivers check these slices, and creates those again that are lost."""
        failures = []
        for outcome in self._slicer.reclaim(self._offers.cards(), records):
            if outcome.action != FAILED:
                self._log(f"{outcome.name} is {outcome.action}")
            elif any(record.name == outcome.name for record in records):
                failures.append(f"{outcome.name} cannot be restored: {outcome.detail}")
        if failures:
            raise SliceError("; ".join(failures))

    def _prepare(self, claim: ResourceClaim) -> list[PreparedDevice]:
        rows = [(each, self._offer_of(each)) for each in claim.allocations]
        _refuse_slices_in_one_container(rows)
        wholes = {
            offer.name: self._slicer.plan_whole_card(offer.entry.card)
            for allocation, offer in rows
            if not (offer.partition or _is_slice(allocation, offer))
        }
        variables = self._write_variables(claim.ref, list(wholes.values()))
        prepared = []
        for number, (allocation, offer) in enumerate(rows):
            name, card = f"{_name_of(claim.ref)}-{number}", offer.entry.card
            if offer.partition:
                if not os.path.exists(self._claim_file(name)):
                    _require_usable(offer)
                self._write_claim_file(name, self._slicer.plan_partition(card, offer.partition))
                cdi_devices = [f"{CLAIM_KIND}={name}"]
            else:
                plan = wholes.get(offer.name)
                whole = [f"{CARD_KIND}={record_name([card.id])}", *variables]
                cdi_devices = whole if plan else [f"{CDI_KIND}={name}"]
                notes = _notes(claim, allocation, cdi_devices)
                with self._only_thread_on(card.id, label_of(card)):
                    if plan:
                        self._hold_card(offer, plan, notes)
                    else:
                        self._hold_slice(name, allocation, offer, notes)
            prepared.append(PreparedDevice(allocation.request, allocation.device, cdi_devices))
        return prepared

    def _offer_of(self, allocation: DeviceAllocation) -> OfferedDevice:
        if "-placeholder-" in allocation.device:
            raise SliceError(
                f"{allocation.device} is no card; its class must select on the attribute `kind`"
            )
        if (offer := self._offers.by_name.get(allocation.device)) is None:
            raise NoCapacity(f"the device {allocation.device} is not offered on this node now")
        return offer

    def _hold_slice(
        self, name: str, allocation: DeviceAllocation, offer: OfferedDevice, notes: dict[str, str]
    ) -> None:
        card, records = offer.entry.card, self._records_on(offer)
        if own := next((record for record in records if record.name == name), None):
            if own.state == UNLISTED:  # Only its ledger is lost.
                return
            self.restore([own])  # This rolls back a slice that is half made.
            records = self._records_on(offer)
            if any(record.name == name for record in records):
                return
        _require_usable(offer)
        if (given := offer.range) is None:
            raise SliceError(f"{label_of(card)} no longer gives slices; the driver's log says why")
        memory = min(allocation.memory_bytes, max(given.sizes.tiers, default=given.whole_bytes))
        least, cores = given.least_cores_percent, None
        if least and allocation.cores_percent and CORES in allocation.named:
            cores = max(allocation.cores_percent, least)
        elif least and given.needs_cores:  # It gets its share of the memory, if that much is left.
            free = free_capacity(card, records, offer.entry.use).cores_percent
            cores = max(min(memory * 100 // card.memory_total_bytes, free), least)
        library, config = self._config.preloads.get(card.manufacturer), self._config
        request = SliceRequest(
            name, card, memory, cores, library, config.allow_unenforced, DRA_DRIVER, notes
        )
        plan = self._slicer.create(request._replace(use=offer.entry.use)).plan
        self._log(
            f"made {name} on {label_of(card)} with {(plan.memory_limit_bytes or 0) // MIB} MiB, "
            f"for the claim {notes['namespace']}/{notes['claim']}"
        )

    def _hold_card(self, offer: OfferedDevice, plan: Plan, notes: dict[str, str]) -> None:
        card, records = offer.entry.card, self._records_on(offer)
        name = record_name([card.id])
        own = next((r for r in records if r.name == name and r.state != UNLISTED), None)
        if own and own.notes.get("claim_uid") != notes["claim_uid"]:
            raise NoCapacity(f"an earlier pod still holds all of {label_of(card)}")
        if own is None:
            _require_usable(offer)
            if why := why_not_whole(offer.entry, records):
                raise NoCapacity(f"{label_of(card)} is not free: {why}")
            self._slicer.reserve(name, card, DRA_DRIVER, notes, plan)
            self._log(
                f"gave all of {label_of(card)} to the claim {notes['namespace']}/{notes['claim']}"
            )
        make_folder(self._slicer.paths.cdi)
        content = files.cdi_content(name, plan._replace(env={}), CARD_KIND)
        replace_state_file(self._slicer.paths.card_file(name), content)

    def _records_on(self, offer: OfferedDevice) -> list[Record]:
        card = offer.entry.card
        if any(each.holder == PREFLIGHT and each.is_on(card) for each in self._slicer.records()):
            self._slicer.release_preflight_leftovers(card)
        return [record for record in self._slicer.promised([card]) if record.is_on(card)]

    def _write_variables(self, ref: ClaimRef, plans: Sequence[Plan]) -> list[str]:
        """Writes a CDI device with the variables of all the claim's whole cards, if they have any.

        Where a variable names the card, each card's own file would overwrite the other's.
        """
        values: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for plan in plans:
            for name, value in plan.env.items():
                values[name][value] = None
        if not values:
            return []
        env = {name: ",".join(each) for name, each in values.items()}
        self._write_claim_file(_name_of(ref), hooks.with_variables_checked(Plan(env, ())))
        return [f"{CLAIM_KIND}={_name_of(ref)}"]

    def _write_claim_file(self, name: str, plan: Plan) -> None:
        make_folder(self._slicer.paths.cdi)
        replace_state_file(self._claim_file(name), files.cdi_content(name, plan, CLAIM_KIND))

    def _claim_file(self, name: str) -> str:
        return f"{self._slicer.paths.cdi}/accelscope.io-claim_{name}.json"

    @contextlib.contextmanager
    def _only_thread_on(self, key: str, label: str = "this claim") -> Iterator[None]:
        """Waits for other calls on a claim or card. A call goes on after the kubelet gives up."""
        with self._changed:
            if not self._changed.wait_for(lambda: key not in self._busy, 2 * self._wait_seconds):
                raise SliceError(f"an earlier call is still changing {label}")
            self._busy.add(key)
        try:
            yield
        finally:
            with self._changed:
                self._busy.remove(key)
                self._changed.notify_all()


def _name_of(ref: ClaimRef) -> str:
    return checked_name(f"dra-{ref.uid}")


def _is_slice(allocation: DeviceAllocation, offer: OfferedDevice) -> bool:
    """Whether the claim asks for less than all of the card's memory or cores."""
    if CORES in allocation.named and 0 < allocation.cores_percent < 100:
        return True
    whole = offer.range.whole_bytes if offer.range else offer.entry.card.memory_total_bytes
    return MEMORY in allocation.named and 0 < allocation.memory_bytes < whole


def _refuse_slices_in_one_container(rows: Sequence[tuple[DeviceAllocation, OfferedDevice]]) -> None:
    """Refuses a request for several slices, all of which its container would get.

    The devices of different requests may be for different containers. If they are not, a slice's
    admission hook refuses the container.
    """
    counts = Counter(allocation.request for allocation, _ in rows)
    for allocation, offer in rows:
        if (count := counts[allocation.request]) > 1 and _is_slice(allocation, offer):
            raise SliceError(
                f"the request {allocation.request} has {count} devices with a size, and a "
                "container can hold the cap of only one slice; ask for one larger slice, or "
                "leave out the size to get whole cards"
            )


def _require_usable(offer: OfferedDevice) -> None:
    label = label_of(offer.entry.card)
    if not offer.entry.is_healthy:
        raise SliceError(f"{label} is unhealthy: {offer.entry.why_unhealthy}")
    if claimant := offer.entry.use.claimed_by:
        raise NoCapacity(f"{claimant} has claimed {label} through `accelscope select` or `run`")


def _notes(
    claim: ResourceClaim, allocation: DeviceAllocation, cdi_devices: Sequence[str]
) -> dict[str, str]:
    """Returns a record's notes: its claim, its pod, and what the scheduler has counted for it."""
    notes = {
        "namespace": claim.ref.namespace,
        "claim": claim.ref.name,
        "claim_uid": claim.ref.uid,
        "cdi_devices": ",".join(cdi_devices),
        MEMORY: str(allocation.memory_bytes),
        CORES: str(allocation.cores_percent),
    }
    if claim.pods:
        notes["pod"], notes["pod_uid"] = claim.pods[0]
    return notes
