"""Bringing the host and the ledger back into step, after a kill, a failure or a reboot.

It first looks without a lock, with one worker for each vendor, and takes a card's lock only to
mend something. Each card has a thread of its own, so one that is stuck holds up no other.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

from accelscope.model.plan import NONE, CardRef, Plan, PlanRequest, SliceError
from accelscope.slicing import capacity, files, ledger, promises
from accelscope.slicing.ledger import LOST, MAKING, READY, RELEASING, RESTORING, UNLISTED, Record
from accelscope.slicing.locks import Busy, locked
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.recipes import RecipeRunner, recipe_of
from accelscope.slicing.request import DEVICE_PLUGIN, PREFLIGHT, USER, SliceRequest
from accelscope.slicing.transaction import (
    Transaction,
    boot_id,
    check_name_is_free,
    require_unused,
    words_of,
)

T = TypeVar("T")
ChangesOn = Callable[[CardRef], AbstractContextManager[Transaction]]
FAILED = "failed"


class Outcome(NamedTuple):
    name: str  # A slice's, or the path of a stray file.
    action: str  # rolled back, released, restored, removed or failed.
    detail: str | None = None


def state_of(places: StatePaths, record: Record) -> str:
    """The record's own, or LOST once a reboot or a cleaner has taken what it needs."""
    if record.state != READY or record.is_whole:
        return record.state
    return READY if record.boot == boot_id(places) and files.files_stand(places, record) else LOST


def preflight_runs(places: StatePaths) -> bool:
    try:
        with locked(places.preflight_lock, 0):
            return False
    except Busy:
        return True


class Reclaimer:
    def __init__(
        self,
        places: StatePaths,
        reader: RecipeRunner,
        changes_on: ChangesOn,
        cards: Sequence[CardRef],
    ) -> None:
        """Lost slices are restored on `cards`."""
        self._places = places
        self._reader = reader
        self._changes_on = changes_on
        self._cards = cards
        self._boot = boot_id(places)
        self._probing = threading.Lock()  # Our own look at preflight's lock takes it for a moment.

    def run(self, records: Sequence[Record]) -> list[Outcome]:
        """`records` are all that is promised."""
        groups: dict[CardRef, list[Record]] = {}
        first: dict[str, CardRef] = {}
        for record in filter(self._is_ours, records):
            groups.setdefault(first.setdefault(record.card.id, record.card), []).append(record)
        plans: dict[str, dict[CardRef, list[Plan]]] = {}
        for card, own in groups.items():
            if ready := [record.plan for record in own if self._is_to_be_asked(record)]:
                plans.setdefault(card.manufacturer, {})[card] = ready
        looks = {
            vendor: _started(self._reader.exist_on_all, each)
            for vendor, each in plans.items()
            if len(each) > 1
        }
        tended = [
            _started(self._tend, card, own, looks.get(card.manufacturer))
            for card, own in groups.items()
        ]
        outcomes = [outcome for each in tended for outcome in each.result()]
        return [*outcomes, *self._remove_stray_folders()]

    def _is_ours(self, record: Record) -> bool:
        """Another state folder's slices are left to it, and so is a card that a pod holds."""
        if record.state != UNLISTED:
            return True
        return not record.is_whole and promises.home_of(self._places, record) == self._places

    def _is_to_be_asked(self, record: Record) -> bool:
        is_in_driver = record.state == READY and record.boot == self._boot
        return is_in_driver and record.holder not in (PREFLIGHT, DEVICE_PLUGIN)

    def _tend(
        self, card: CardRef, own: list[Record], look: Future[dict[CardRef, list[bool]]] | None
    ) -> list[Outcome]:
        # What is to go goes first, so that a driver has the room for what is to be restored.
        going = [r for r in own if r.state in (MAKING, RELEASING, UNLISTED)]
        outcomes = list(self._mend(card, going))
        asked = list(filter(self._is_to_be_asked, own))
        done = {record.tag for record in (*going, *asked)}
        # The device plugin mends its own, when the kubelet starts a container.
        doubtful = [r for r in own if r.tag not in done and r.holder != DEVICE_PLUGIN]
        if any(r.holder == PREFLIGHT for r in doubtful) and self._preflight_runs():
            doubtful = [record for record in doubtful if record.holder != PREFLIGHT]
        if asked:
            answers = look.result().get(card) if look else None
            try:
                answers = answers or self._reader.exist(card, [each.plan for each in asked])
            except SliceError as error:
                outcomes += _failures(asked, error)
            else:
                pairs = zip(asked, answers, strict=True)
                doubtful += [r for r, stands in pairs if not (stands and self._has_its_files(r))]
        return [*outcomes, *self._mend(card, doubtful)]

    def _has_its_files(self, record: Record) -> bool:
        return files.files_stand(self._places, record) and files.is_current(self._places, record)

    def _mend(self, card: CardRef, records: list[Record]) -> Iterator[Outcome]:
        if not records:
            return
        try:
            with self._changes_on(card) as changes:
                for record in records:
                    try:
                        yield from self._settle(changes, record)
                    except (SliceError, OSError) as error:
                        yield from _failures([record], error)
        except SliceError as error:
            yield from _failures(records, error)

    def _settle(self, changes: Transaction, seen: Record) -> Iterator[Outcome]:
        places, record = self._places, changes.current(seen)
        if record is None:
            standing = promises.unlisted(places, changes.records)
            if seen.state == UNLISTED and any(each.tag == seen.tag for each in standing):
                paths = (files.cdi_file(places, seen), places.folder(seen.tag))
                there = list(filter(os.path.lexists, paths))
                changes.release_unlisted(seen)
                yield from (Outcome(path, "removed") for path in there)
        elif action := self._settle_listed(changes, record):
            yield Outcome(record.name, action)

    def _settle_listed(self, changes: Transaction, record: Record) -> str | None:
        if record.state in (MAKING, RELEASING):
            changes.take_down(record)
            return "rolled back" if record.state == MAKING else "released"
        if record.holder == PREFLIGHT:
            if self._preflight_runs():
                return None
            changes.release(record)
            return "released"
        if record.holder == DEVICE_PLUGIN:
            return None
        if self._is_to_be_asked(record) and changes.steps.exists(record.card, record.plan):
            if self._has_its_files(record):
                return None
            others = [each for each in changes.promised(record.card) if each.tag != record.tag]
            check_name_is_free(record.name, others)
            # While it had no CDI file, another state folder may have sold its room.
            is_shared = any(each.state == UNLISTED and each.is_on(record.card) for each in others)
            if not is_shared or os.path.lexists(files.cdi_file(self._places, record)):
                files.write_files(self._places, record)
                return "restored"
        self._restore(changes, record)
        return "restored"

    def _restore(self, changes: Transaction, record: Record) -> None:
        """It is planned anew: device numbers and the driver's libraries may have changed."""
        card = next(filter(record.is_on, self._cards), None)
        if card is None:
            # Its device numbers may be another card's by now.
            files.remove_cdi_file(self._places, record)
            raise SliceError(
                f"it is lost, and its card {record.card.id} cannot be read; "
                f"if that is gone for good, run `accelscope slice release {record.name}`"
            )
        changes.hold(card)
        changes.require_unused(record)
        record = record._replace(card=card, state=RESTORING)
        changes.take_down(changes.save(record))
        old, library = record.plan, record.preload_library
        order = SliceRequest(
            record.name, card, old.memory_limit_bytes or 0, old.cores_limit_percent
        )
        facts = changes.steps.inspect(card, library)
        others = [each for each in changes.promised(card) if each.tag != record.tag]
        check_name_is_free(record.name, others)
        request = PlanRequest(card, record.tag, order.memory_bytes, order.cores_percent, library)
        neighbours = promises.known_plans(card, others)
        plan = recipe_of(card.manufacturer).plan_slice(request, facts, neighbours)
        capacity.check_fit(order, capacity.room_for(order, others), plan)
        promises.check_apart(plan, card, others)
        pairs = zip(old.enforcement, plan.enforcement, strict=True)
        if any(was != NONE == now for was, now in pairs):
            raise SliceError(f"its cap would no longer be enforced: {plan.unenforced}")
        changes.create(record._replace(plan=plan), others)

    def _remove_stray_folders(self) -> Iterator[Outcome]:
        """A record is older than its folder and outlives it, so the folders are listed first."""
        places, top = self._places, f"{self._places.state}/slices"
        tags = set(os.listdir(top) if os.path.isdir(top) else ())
        records = ledger.read(places.ledger)
        if tags := tags - {record.tag for record in records}:
            tags -= {record.tag for record in promises.unlisted(places, records)}
        for tag in sorted(tags):
            if not files.has_marker(places, tag):
                continue
            try:
                require_unused(places, tag, USER)
                files.remove_folder(places, tag)
                yield Outcome(places.folder(tag), "removed")
            except (SliceError, OSError) as error:
                yield Outcome(places.folder(tag), FAILED, words_of(error))

    def _preflight_runs(self) -> bool:
        with self._probing:
            return preflight_runs(self._places)


def _failures(records: Iterable[Record], error: Exception) -> list[Outcome]:
    return [Outcome(record.name, FAILED, words_of(error)) for record in records]


def _started(work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Runs it in a thread that, unlike an executor's, does not hold up an interrupt."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work(*arguments))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result
