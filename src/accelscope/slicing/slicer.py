"""Plans, creates and releases slices, for the command line, preflight and Kubernetes."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress

from accelscope.host.claims import Claims, list_claims, stand_in_id
from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.plan import CardRef, Facts, NotOffered, Plan, PlanRequest, SliceError
from accelscope.model.snapshot import Partition, label_of
from accelscope.model.units import utc_text
from accelscope.slicing import capacity, files, ledger, promises
from accelscope.slicing.capacity import Use
from accelscope.slicing.ledger import MAKING, READY, UNLISTED, Record
from accelscope.slicing.locks import Locks
from accelscope.slicing.members import members_of
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.recipes import RecipeRunner, recipe_of
from accelscope.slicing.reclaim import Reclaimer, ReclaimResult, preflight_runs, state_of
from accelscope.slicing.request import PREFLIGHT, USER, SliceRequest, checked, checked_name
from accelscope.slicing.transaction import (
    ConcurrentChange,
    InUse,
    Transaction,
    UsersUnknown,
    check_name_is_free,
    describe_error,
    open_transaction,
)
from accelscope.vendors.common.limiter_plan import check_holds_a_context

_LOCK_TIMEOUT_SECONDS = 120
_ATTEMPTS_ON_CONFLICT = 8
_EXIT_TIMEOUT_SECONDS, _PAUSE_SECONDS = 10.0, 0.1


class Slicer:
    """The entry point for all operations on slices.

    It is safe between threads and processes, and every failure is a SliceError. Processes that wait
    for a card's lock are told that `command` holds it. `log` is told why this process waits.
    """

    def __init__(
        self,
        paths: StatePaths,
        timeout: float,
        lock_timeout: float = _LOCK_TIMEOUT_SECONDS,
        command: str = "accelscope",
        log: Callable[[str], None] | None = None,
    ) -> None:
        self.paths = paths
        self.lock_timeout = lock_timeout
        self._timeout = timeout
        self._command = command
        self._log = log
        self._reader = RecipeRunner(paths.host_root, timeout)

    def records(self) -> list[Record]:
        """Returns the ledger's records. `promised` adds the slices that have only a CDI file."""
        return ledger.read(self.paths.ledger)

    def promised(self, cards: Sequence[CardRef] = ()) -> list[Record]:
        return promises.promised(self.paths, cards)

    def identify_cards(self, records: Sequence[Record], cards: Sequence[CardRef]) -> list[Record]:
        """Fills in the records' unknown cards.

        Ask the drivers if only device nodes identify one.
        """
        records = [promises.match_card_by_id(cards, record) for record in records]
        for card in cards:
            if not all(map(promises.has_known_card, records)):
                with suppress(SliceError):
                    records = _match_card_by_nodes(records, card, self.plan_whole_card(card))
        return records

    def plan_whole_card(self, card: CardRef) -> Plan:
        """Returns the plan that gives a container all of a card."""
        return recipe_of(card.manufacturer).plan_whole_card(card, self._reader.inspect(card, None))

    def plan_partition(self, card: CardRef, partition: Partition) -> Plan:
        """Returns the plan that gives a container one of a card's MIG instances."""
        gpu, compute = partition.gpu_instance_id, partition.compute_instance_id
        if not (isinstance(gpu, int) and isinstance(compute, int)):
            raise NotOffered(f"the driver does not give the instance ids of {partition.id}")
        return self._reader.plan_instance(card, (gpu, compute))

    def inspect(self, card: CardRef, preload_library: str | None) -> Facts:
        """Reads the facts from which the card's recipe plans."""
        return self._reader.inspect(card, preload_library)

    def edits(self, record: Record) -> Plan:
        """Returns what a container in this slice is given."""
        return files.edits_of(self.paths, record)

    def cdi_file(self, record: Record) -> str:
        return files.cdi_file(self.paths, record)

    def members(self, record: Record) -> list[int]:
        """Lists the pids in a slice."""
        return members_of(Host(self.paths.host_root), record.tag)

    def state_of(self, record: Record) -> str:
        return state_of(self.paths, record)

    def is_current(self, record: Record) -> bool:
        return files.is_current(self.paths, record)

    def exists(self, record: Record) -> bool:
        """Asks the driver whether it still has the slice."""
        return self._reader.exists(record.card, record.plan)

    def plan(self, request: SliceRequest) -> Record:
        """Returns the record that `create` would make, without changing anything."""
        return self.plan_all([request])[0]

    def plan_all(
        self, requests: Sequence[SliceRequest], beside: Sequence[Record] | None = None
    ) -> list[Record]:
        """Plans several slices together, or raises SliceError if they do not all fit.

        They are planned next to the records `beside`, by default all that is promised.
        """
        records = (
            self.promised([each.card for each in requests]) if beside is None else list(beside)
        )
        facts_by_card: dict[tuple[CardRef, str | None], Facts] = {}
        for request in map(checked, requests):
            key = (request.card, request.preload_library)
            if key not in facts_by_card:
                facts_by_card[key] = self._reader.inspect(*key)
            records.append(self._planned_record(request, facts_by_card[key], records))
        return records[len(records) - len(requests) :]

    def create(self, request: SliceRequest, read_use: Callable[[], Use] | None = None) -> Record:
        """Creates a slice and returns its record.

        `read_use` reads the card's use again, because `request.use` may be stale after waiting for
        a lock or a slow driver.
        """
        recipe_of(checked(request).card.manufacturer)
        with self._transaction(request.card) as transaction:
            transaction.roll_back_on(request.card, request.name)
            for _ in range(_ATTEMPTS_ON_CONFLICT - 1):
                with suppress(ConcurrentChange):
                    return self._create_once(transaction, request, read_use)
                time.sleep(random.random())  # Both creators may have rolled back.
            return self._create_once(transaction, request, read_use)

    def reserve(
        self,
        name: str,
        card: CardRef,
        holder: str,
        notes: Mapping[str, str],
        whole: Plan | None = None,
    ) -> Record:
        """Reserves all of a card in the ledger until `release`.

        Nothing else on the host changes.
        """
        request = checked(
            SliceRequest(name, card, card.memory_total_bytes, 100, holder=holder, notes=notes)
        )
        plan = Plan({}, (), memory_limit_bytes=request.memory_bytes, cores_limit_percent=100)
        with self._transaction(card) as transaction:
            transaction.roll_back_on(card, name)
            others = [  # The card's own CDI file may have outlived its record.
                each
                for each in transaction.promised(card)
                if not (each.state == UNLISTED and each.is_whole and each.name == name)
            ]
            others = _match_card_by_nodes(others, card, whole) if whole else others
            check_name_is_free(name, others)
            _check_fit(request, others)
            record = self._record(request, _new_tag(), plan)
            record = transaction.save(record._replace(state=READY, is_whole=True))
            try:
                _check_fit(request._replace(use=self._with_claims(card, Use())), others)
            except SliceError:
                transaction.tear_down(record)
                raise
            return record

    def named(self, name: str, cards: Sequence[CardRef] = ()) -> Record:
        """Finds a slice by name: first in the ledger, and then among the unlisted CDI files."""
        records = self.records()
        if all(record.name != checked_name(name) for record in records):
            records = promises.unlisted(self.paths, records)
        for record in records:
            if record.name == name:
                return self.identify_cards([record], cards)[0]
        raise SliceError(f"there is no slice {name!r} in {self.paths.ledger}")

    def release(self, name: str, force: bool = False, cards: Sequence[CardRef] = ()) -> None:
        """Releases a slice. Without `force`, raises InUse if a process is or may be in it.

        `cards` is needed only to identify the card of an unlisted slice.
        """
        record = self.named(name, cards)
        try:
            self._release(record, force)
        except UsersUnknown as error:
            raise UsersUnknown(f"{name} was not released: {error}; or give --force") from None
        except InUse as error:
            remedy = "stop its container, or give --force"
            raise InUse(f"{name} was not released: {error}; {remedy}") from None
        except SliceError as error:
            raise type(error)(
                f"{name} was not released, and keeps its share of the card: {error}"
            ) from None

    def release_when_unused(self, name: str) -> None:
        """Releases a slice whose container was just killed, waiting for its processes to exit."""
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        while True:
            try:
                return self.release(name)
            except InUse as error:
                if isinstance(error, UsersUnknown) or time.monotonic() >= deadline:
                    raise
            time.sleep(_PAUSE_SECONDS)

    def release_preflight_leftovers(self, card: CardRef) -> None:
        """Releases the slices that a killed preflight left on the card. Failures are ignored."""
        with self._transaction(card) as transaction:
            for record in transaction.records:
                if record.holder == PREFLIGHT and record.is_on(card):
                    if preflight_runs(self.paths):
                        return
                    with suppress(SliceError):
                        transaction.release(record)

    def annotate(self, name: str, notes: Mapping[str, str]) -> Record:
        """Replaces a slice's notes.

        An unlisted slice cannot store any, and is returned unchanged.
        """
        if (seen := self.named(name)).state == UNLISTED:
            return seen
        with self._transaction(seen.card) as transaction:
            if (record := transaction.current(seen)) is None:
                raise SliceError(f"the slice {name} was released meanwhile")
            kept = dict(notes)
            return record if kept == record.notes else transaction.save(record._replace(notes=kept))

    def reclaim(
        self, cards: Sequence[CardRef] = (), promised: Sequence[Record] | None = None
    ) -> list[ReclaimResult]:
        """Rolls back or finish interrupted changes, and restore lost slices on `cards`."""
        records = self.identify_cards(self.promised() if promised is None else promised, cards)
        for folder in {record.cdi_dir for record in records if record.cdi_dir}:
            files.link_cdi_folder(self.paths, folder)  # An earlier version made no link.
        try:
            return Reclaimer(self.paths, self._reader, self._transaction, cards).run(records)
        except OSError as error:
            raise SliceError(describe_error(error)) from error

    def _transaction(
        self, card: CardRef, paths: StatePaths | None = None
    ) -> AbstractContextManager[Transaction]:
        paths = paths or self.paths
        locks = Locks(paths.lock, self.lock_timeout, self._command, self._log)
        return open_transaction(card, paths, locks, self._timeout)

    def _release(self, seen: Record, force: bool) -> None:
        """Releases a slice.

        If another state folder's ledger lists it, uses that ledger and lock.
        """
        origin = promises.origin_paths(self.paths, seen) if seen.state == UNLISTED else self.paths
        is_listed = any(each.tag == seen.tag for each in ledger.read(origin.ledger))
        with self._transaction(seen.card, origin if is_listed else self.paths) as transaction:
            if record := transaction.current(seen):
                transaction.release(record, force)
            elif any(
                (each.name, each.tag) == (seen.name, seen.tag)
                for each in promises.unlisted(self.paths, self.records())
            ):
                transaction.release_unlisted(seen, force)

    def _create_once(
        self, transaction: Transaction, request: SliceRequest, read_use: Callable[[], Use] | None
    ) -> Record:
        def confirm(is_made: bool) -> None:
            # `select` and `run` claim and then read the promises, and this does the reverse, so at
            # least one sees the other. With another state folder they see only the CDI file, so
            # the claims are read again after that file is written.
            use = read_use() if read_use and not is_made else request.use or Use()
            use = self._with_claims(request.card, use)
            _check_fit(request._replace(use=use), others, record.plan)

        facts = transaction.runner.inspect(request.card, request.preload_library)
        others = transaction.promised(request.card)
        record = self._planned_record(request, facts, others)
        return transaction.create(record, others, confirm)

    def _with_claims(self, card: CardRef, use: Use) -> Use:
        """Returns `use` with the claims and the capped runs that the card has at this moment."""
        host = Host(self.paths.host_root)
        names = [card.id, stand_in_id(card.manufacturer, card.bus_address or "")]
        if isinstance(listing := list_claims(host, max_age=0), Absent):
            raise SliceError(f"the claims on {label_of(card)} cannot be listed: {listing.detail}")
        claimed_by = "another command" if Claims(host).taken(names) else None
        return use._replace(claimed_by=claimed_by, runs=listing.shares_on(host, names))

    def _planned_record(self, request: SliceRequest, facts: Facts, records: list[Record]) -> Record:
        """Plans a slice next to `records`, and checks its name, its fit and its enforcement."""
        check_name_is_free(request.name, records)
        card, tag, recipe = request.card, _new_tag(), recipe_of(request.card.manufacturer)
        records = _match_card_by_nodes(records, card, recipe.plan_whole_card(card, facts))
        if not capacity.free_capacity_for(request, records).memory_bytes:
            _check_fit(request, records)
        plan_request = PlanRequest(
            card, tag, request.memory_bytes, request.cores_percent, request.preload_library
        )._replace(may_pace=request.may_pace)
        try:
            plan = recipe.plan_slice(plan_request, facts, promises.known_plans(card, records))
        except NotOffered:
            raise
        except SliceError:
            _check_fit(request, records)  # This error's figures say more than "no free CUs" does.
            raise
        _check_fit(request, records, plan)
        promises.check_holds_are_known(plan, card, records)
        capacity.check_enforcement(request, plan)
        if request.holder == USER:  # The device plugin's units are small, and a pod takes several.
            check_holds_a_context(plan)
        if not (plan.env or plan.nodes or plan.mounts):
            raise SliceError(f"the plan for {label_of(card)} gives a container nothing")
        return self._record(request, tag, plan)

    def _record(self, request: SliceRequest, tag: str, plan: Plan) -> Record:
        return Record(
            name=request.name,
            tag=tag,
            card=request.card,
            plan=plan,
            state=MAKING,
            holder=request.holder,
            notes=dict(request.notes),
            created=utc_text(time.time()),
            preload_library=request.preload_library,
            cdi_dir=self.paths.cdi_dir and self.paths.cdi,
        )


def _check_fit(request: SliceRequest, records: list[Record], plan: Plan | None = None) -> None:
    """Raises NoCapacity unless the request fits, naming any unlisted slices that were counted."""
    try:
        capacity.check_fit(request, capacity.free_capacity_for(request, records), plan)
    except capacity.NoCapacity as error:
        names = [r.name for r in records if r.state == UNLISTED and r.is_on(request.card)]
        if not names:
            raise
        raise capacity.NoCapacity(
            f"{error}. That counts {', '.join(names[:8])}, which this ledger does not list, for "
            "as long as a CDI file stands; see `accelscope slice list`"
        ) from None


def _match_card_by_nodes(records: Sequence[Record], card: CardRef, whole: Plan) -> list[Record]:
    return [promises.match_card_by_nodes(record, card, whole) for record in records]


def _new_tag() -> str:
    return f"s{os.urandom(6).hex()}"
