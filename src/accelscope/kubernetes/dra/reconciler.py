"""Keeps the slices of prepared claims in step with the kubelet's list of pods.

The kubelet prepares a claim once, and not again when a container restarts. So this restores a lost
slice or CDI file, notes which container has each, and releases what the kubelet has forgotten.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from accelscope.kubernetes.dra.api import ApiFailure, KubeApi
from accelscope.kubernetes.dra.claims import ClaimRef, claim_of, is_reserved
from accelscope.kubernetes.dra.preparer import Preparer, claim_ref
from accelscope.kubernetes.pod_resources import ClaimedDevice
from accelscope.model.instances import Holding
from accelscope.model.plan import SliceError
from accelscope.slicing.ledger import CDI_KIND, READY, Record
from accelscope.slicing.slicer import Slicer

_RETRY_SECONDS = 30.0
_DRIVER_CHECK_SECONDS = 300.0
# The kubelet does not list every claim in use, such as an init container's.
_RESERVED_SECONDS = 600.0

_Name = tuple[str, str]  # A claim's namespace and name.


def holdings_of(
    listed: Iterable[ClaimedDevice],
    records: Iterable[Record],
    devices: Mapping[str, tuple[str, str | None]],
) -> list[Holding]:
    """Returns each pod's cards. `devices` maps a device's name to its card and partition."""
    uids, holdings = {}, dict[tuple[str, str, str], Holding]()
    for record in records:
        if (ref := claim_ref(record)) and (pod := record.notes.get("pod")):
            uids[ref.namespace, ref.name, pod] = uid = record.notes.get("pod_uid")
            holding = Holding(ref.namespace, pod, uid, record.card.id, not record.is_whole)
            holdings[ref.namespace, pod, record.card.id] = holding
    for each in (each for each in listed if each.device in devices):
        card_id, partition = devices[each.device]
        is_sliced = any(name.startswith(f"{CDI_KIND}=") for name in each.cdi_devices)
        uid, key = uids.get((each.namespace, each.claim, each.pod)), (*each[:2], card_id)
        holding = holdings.get(key) or Holding(each.namespace, each.pod, uid, card_id, is_sliced)
        if partition and partition not in holding.partitions:
            holding = holding._replace(partitions=(*holding.partitions, partition))
        holdings[key] = holding
    return list(holdings.values())


class ClaimReconciler:
    """Compares the ledger with the kubelet's list of pods. Call it from one thread at a time."""

    def __init__(
        self,
        slicer: Slicer,
        preparer: Preparer,
        api: KubeApi,
        grace: float,
        log: Callable[[str, str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._slicer = slicer
        self._preparer = preparer
        self._api = api
        self._grace = grace
        self._log = log
        self._clock = clock
        self._repair_at: dict[_Name, float] = {}
        self._ask_at: dict[ClaimRef, float] = {}
        self._driver_check_at = 0.0

    def run(self, listed: Sequence[ClaimedDevice]) -> None:
        """Does one round. Raises SliceError if the ledger cannot be read."""
        now, promised = self._clock(), self._slicer.promised()
        own = [(ref, record) for record in promised if (ref := claim_ref(record))]
        needed: dict[_Name, set[str]] = {}
        for each in listed:
            needed.setdefault((each.namespace, each.claim), set()).update(each.cdi_devices)
        unlisted = {ref for ref, _ in own if ref[:2] not in needed}
        for ref, record in own:
            needed.setdefault(ref[:2], set()).update(record.notes["cdi_devices"].split(","))
            self._attempt(str(ref), partial(self._bind, record, listed))

        self._ask_at = {ref: self._ask_at.get(ref, now + self._grace) for ref in unlisted}
        for ref in [ref for ref, due in self._ask_at.items() if now >= due]:
            self._ask_at[ref] = now + _RETRY_SECONDS
            self._attempt(str(ref), partial(self._release_if_forgotten, ref))

        # The first sight may be of a claim that is being prepared or unprepared just then.
        is_lost = partial(self._preparer.is_lost, records=promised)
        lost = [name for name, devices in needed.items() if any(map(is_lost, devices))]
        self._repair_at = {name: self._repair_at.get(name, now + 2) for name in lost}
        for name in [name for name, due in self._repair_at.items() if now >= due]:
            self._repair_at[name] = now + _RETRY_SECONDS
            self._attempt("/".join(name), partial(self._prepare_again, name))

        if now >= self._driver_check_at:  # Reloading a driver removes its slices, and no file.
            self._driver_check_at = now + _DRIVER_CHECK_SECONDS
            slices = [r for _, r in own if not r.is_whole and self._slicer.state_of(r) == READY]
            if slices:
                self._attempt("on this node", partial(self._preparer.restore, slices))

    def _attempt(self, claim: str, work: Callable[[], None]) -> None:
        try:
            work()
        except (SliceError, OSError, ApiFailure) as error:
            self._log(f"claim {claim}", f"the claim {claim} is left as it is: {error}")

    def _bind(self, record: Record, listed: Sequence[ClaimedDevice]) -> None:
        """Notes a record's container, and its new pod if the claim has passed to another."""
        notes, cdi_device = dict(record.notes), record.notes["cdi_devices"].partition(",")[0]
        users = [
            each
            for each in listed
            if cdi_device in each.cdi_devices
            and (each.namespace, each.claim) == (notes["namespace"], notes["claim"])
        ]
        if not users or record.state != READY:
            return
        if all(each.pod != notes.get("pod") for each in users):
            notes["pod"] = users[0].pod
            notes.pop("pod_uid", None)
        notes["container"] = min(each.container for each in users if each.pod == notes["pod"])
        if notes != record.notes:
            self._preparer.annotate(record, notes)

    def _release_if_forgotten(self, ref: ClaimRef) -> None:
        if is_reserved(self._api.claim(ref.namespace, ref.name), ref.uid):
            self._ask_at[ref] = self._clock() + _RESERVED_SECONDS
        else:
            self._preparer.unprepare(ref)

    def _prepare_again(self, name: _Name) -> None:
        if document := self._api.claim(*name):
            claim = claim_of(document, self._api.node_name)
            if claim.pods and claim.allocations:
                self._preparer.prepare(claim)
