"""Making and releasing slices. The command line, preflight and the device plugin all use this."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress

from accelscope.host.claims import Claims, stand_in_id
from accelscope.host.files import Host
from accelscope.model.plan import CardRef, Facts, NotOffered, Plan, PlanRequest, SliceError
from accelscope.model.snapshot import label_of
from accelscope.model.units import utc_text
from accelscope.slicing import capacity, files, ledger, promises
from accelscope.slicing.capacity import Use
from accelscope.slicing.ledger import MAKING, READY, UNLISTED, Record
from accelscope.slicing.locks import Locks
from accelscope.slicing.members import members_of
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.recipes import RecipeRunner, recipe_of
from accelscope.slicing.reclaim import Outcome, Reclaimer, preflight_runs, state_of
from accelscope.slicing.request import PREFLIGHT, SliceRequest, checked, checked_name
from accelscope.slicing.transaction import (
    ConcurrentChange,
    InUse,
    Transaction,
    UsersUnknown,
    check_name_is_free,
    describe_error,
    open_transaction,
)

_LOCK_TIMEOUT_SECONDS = 120
_ATTEMPTS_ON_CONFLICT = 8
_EXIT_TIMEOUT_SECONDS, _PAUSE_SECONDS = 10.0, 0.1


class Slicer:
    """Safe between threads and processes. Every failure is a SliceError."""

    def __init__(
        self,
        paths: StatePaths,
        timeout: float,
        lock_timeout: float = _LOCK_TIMEOUT_SECONDS,
        command: str = "accelscope",
        log: Callable[[str], None] | None = None,
    ) -> None:
        """Those who wait for one of our cards are told of `command`. `tell` says why we wait."""
        self.places = paths
        self.lock_timeout = lock_timeout
        self._timeout = timeout
        self._command = command
        self._log = log
        self._reader = RecipeRunner(paths.host_root, timeout)

    def records(self) -> list[Record]:
        """The ledger's alone. `promised` has all that takes room."""
        return ledger.read(self.places.ledger)

    def promised(self, cards: Sequence[CardRef] = ()) -> list[Record]:
        return promises.promised(self.places, cards)

    def identify_cards(self, records: Sequence[Record], cards: Sequence[CardRef]) -> list[Record]:
        """Asks the drivers, if a CDI file tells its card only by its device nodes."""
        records = [promises.match_card_by_id(cards, record) for record in records]
        for card in cards:
            if not all(map(promises.has_known_card, records)):
                with suppress(SliceError):
                    records = _match_card_by_nodes(records, card, self.plan_whole_card(card))
        return records

    def plan_whole_card(self, card: CardRef) -> Plan:
        return recipe_of(card.manufacturer).plan_whole_card(card, self._reader.inspect(card, None))

    def edits(self, record: Record) -> Plan:
        return files.edits_of(self.places, record)

    def cdi_file(self, record: Record) -> str:
        return files.cdi_file(self.places, record)

    def members(self, record: Record) -> list[int]:
        return members_of(Host(self.places.host_root), record.tag)

    def state_of(self, record: Record) -> str:
        return state_of(self.places, record)

    def is_current(self, record: Record) -> bool:
        return files.is_current(self.places, record)

    def exists(self, record: Record) -> bool:
        """Asks the driver."""
        return self._reader.exists(record.card, record.plan)

    def plan(self, request: SliceRequest) -> Record:
        """What `create` would make. It changes nothing."""
        return self.plan_all([request])[0]

    def plan_all(
        self, requests: Sequence[SliceRequest], beside: Sequence[Record] | None = None
    ) -> list[Record]:
        """Whether all of these fit together, beside what is promised unless others are given."""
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
        """`read_use` reads the card again, since a lock or a slow driver may have aged `order`."""
        recipe_of(checked(request).card.manufacturer)
        with self._transaction(request.card) as transaction:
            transaction.roll_back_on(request.card, request.name)
            for _ in range(_ATTEMPTS_ON_CONFLICT - 1):
                with suppress(ConcurrentChange):
                    return self._create_once(transaction, request, read_use)
                time.sleep(random.random())  # Both may have given way.
            return self._create_once(transaction, request, read_use)

    def reserve(
        self,
        name: str,
        card: CardRef,
        holder: str,
        notes: Mapping[str, str],
        whole: Plan | None = None,
    ) -> Record:
        """Takes all of a card's room, until `release`. The host is left as it is."""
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
            if who := self._claimant(card):
                transaction.tear_down(record)
                _check_fit(request._replace(use=Use(claimed_by=who)), others)
            return record

    def named(self, name: str, cards: Sequence[CardRef] = ()) -> Record:
        """The ledger's slice of that name, else the one that a CDI file stands for."""
        records = self.records()
        if all(record.name != checked_name(name) for record in records):
            records = promises.unlisted(self.places, records)
        for record in records:
            if record.name == name:
                return self.identify_cards([record], cards)[0]
        raise SliceError(f"there is no slice {name!r} in {self.places.ledger}")

    def release(self, name: str, force: bool = False, cards: Sequence[CardRef] = ()) -> None:
        """`cards` are needed only for a slice whose card nothing else tells."""
        record = self.named(name, cards)
        try:
            self._release(record, force)
        except UsersUnknown as error:
            raise UsersUnknown(f"{name} was not released: {error}; or give --force") from None
        except InUse as error:
            remedy = "stop its container, or give --force"
            raise InUse(f"{name} was not released: {error}; {remedy}") from None
        except SliceError as error:
            raise type(error)(f"{name} was not released, and keeps its room: {error}") from None

    def release_when_unused(self, name: str) -> None:
        """For a slice whose container was just killed, and whose processes may take a moment."""
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        while True:
            try:
                return self.release(name)
            except InUse as error:
                if isinstance(error, UsersUnknown) or time.monotonic() >= deadline:
                    raise
            time.sleep(_PAUSE_SECONDS)

    def release_preflight_leftovers(self, card: CardRef) -> None:
        """Releases the slices that a killed preflight left on the card, if they can be."""
        with self._transaction(card) as transaction:
            for record in transaction.records:
                if record.holder == PREFLIGHT and record.is_on(card):
                    if preflight_runs(self.places):
                        return
                    with suppress(SliceError):
                        transaction.release(record)

    def annotate(self, name: str, notes: Mapping[str, str]) -> Record:
        """Replaces the notes. An unlisted slice has nowhere to keep any."""
        if (seen := self.named(name)).state == UNLISTED:
            return seen
        with self._transaction(seen.card) as transaction:
            if (record := transaction.current(seen)) is None:
                raise SliceError(f"the slice {name} was released meanwhile")
            kept = dict(notes)
            return record if kept == record.notes else transaction.save(record._replace(notes=kept))

    def reclaim(
        self, cards: Sequence[CardRef] = (), promised: Sequence[Record] | None = None
    ) -> list[Outcome]:
        """Finishes what was left half done, and restores lost slices on these cards."""
        records = self.identify_cards(self.promised() if promised is None else promised, cards)
        for folder in {record.cdi_dir for record in records if record.cdi_dir}:
            files.link_cdi_folder(self.places, folder)  # An earlier version made no link.
        try:
            return Reclaimer(self.places, self._reader, self._transaction, cards).run(records)
        except OSError as error:
            raise SliceError(describe_error(error)) from error

    def _transaction(
        self, card: CardRef, paths: StatePaths | None = None
    ) -> AbstractContextManager[Transaction]:
        paths = paths or self.places
        locks = Locks(paths.lock, self.lock_timeout, self._command, self._log)
        return open_transaction(card, paths, locks, self._timeout)

    def _release(self, seen: Record, force: bool) -> None:
        """A slice that another state folder's ledger lists is released there, under its lock."""
        origin = promises.origin_paths(self.places, seen) if seen.state == UNLISTED else self.places
        is_listed = any(each.tag == seen.tag for each in ledger.read(origin.ledger))
        with self._transaction(seen.card, origin if is_listed else self.places) as transaction:
            if record := transaction.current(seen):
                transaction.release(record, force)
            elif any(
                (each.name, each.tag) == (seen.name, seen.tag)
                for each in promises.unlisted(self.places, self.records())
            ):
                transaction.release_unlisted(seen, force)

    def _create_once(
        self, transaction: Transaction, request: SliceRequest, read_use: Callable[[], Use] | None
    ) -> Record:
        def confirm(is_made: bool) -> None:
            # `select` claims and then reads the promises, so one of the two sees the other. One
            # with another state folder sees only the CDI file, so claims are read after that too.
            use = read_use() if read_use and not is_made else request.use or Use()
            use = use._replace(claimed_by=self._claimant(request.card))
            _check_fit(request._replace(use=use), others, record.plan)

        facts = transaction.runner.inspect(request.card, request.preload_library)
        others = transaction.promised(request.card)
        record = self._planned_record(request, facts, others)
        return transaction.create(record, others, confirm)

    def _claimant(self, card: CardRef) -> str | None:
        names = [card.id, stand_in_id(card.manufacturer, card.bus_address or "")]
        return "another command" if Claims(Host(self.places.host_root)).taken(names) else None

    def _planned_record(self, request: SliceRequest, facts: Facts, records: list[Record]) -> Record:
        check_name_is_free(request.name, records)
        card, tag, recipe = request.card, _new_tag(), recipe_of(request.card.manufacturer)
        records = _match_card_by_nodes(records, card, recipe.plan_whole_card(card, facts))
        if not capacity.free_capacity_for(request, records).memory_bytes:
            _check_fit(request, records)
        plan_request = PlanRequest(
            card, tag, request.memory_bytes, request.cores_percent, request.preload_library
        )
        try:
            plan = recipe.plan_slice(plan_request, facts, promises.known_plans(card, records))
        except NotOffered:
            raise
        except SliceError:
            _check_fit(request, records)  # Its numbers say more than a lack of free CUs does.
            raise
        _check_fit(request, records, plan)
        promises.check_holds_are_known(plan, card, records)
        capacity.check_enforcement(request, plan)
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
            cdi_dir=self.places.cdi_dir and self.places.cdi,
        )


def _check_fit(request: SliceRequest, records: list[Record], plan: Plan | None = None) -> None:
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
