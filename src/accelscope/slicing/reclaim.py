"""Repairs differences between the host and the ledger after a kill, a failure or a reboot.

It first checks without a lock, with one worker for each vendor, and takes a card's lock only to
repair something. Each card has its own thread, so that a stuck card delays no other.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import NamedTuple

from accelscope.host.threads import run_in_thread
from accelscope.model.plan import NONE, CardRef, Plan, PlanRequest, SliceError
from accelscope.slicing import capacity, files, ledger, libraries, promises
from accelscope.slicing.ledger import LOST, MAKING, READY, RELEASING, RESTORING, UNLISTED, Record
from accelscope.slicing.locks import Busy, locked
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.recipes import RecipeRunner, recipe_of
from accelscope.slicing.request import DEVICE_PLUGIN, PREFLIGHT, USER, SliceRequest
from accelscope.slicing.transaction import (
    Transaction,
    boot_id,
    check_name_is_free,
    describe_error,
    require_unused,
)

OpenTransaction = Callable[[CardRef], AbstractContextManager[Transaction]]
FAILED = "failed"


class ReclaimResult(NamedTuple):
    """What `reclaim` did about one slice or stray file."""

    name: str  # A slice's name, or the path of a stray file.
    action: str  # rolled back, released, restored, removed or failed.
    detail: str | None = None


def state_of(paths: StatePaths, record: Record) -> str:
    """Returns a record's state, or LOST if a reboot or a file cleaner has broken a ready slice."""
    if record.state != READY or record.is_whole:
        return record.state
    return READY if record.boot == boot_id(paths) and files.files_exist(paths, record) else LOST


def preflight_runs(paths: StatePaths) -> bool:
    """Whether a preflight holds its lock."""
    try:
        with locked(paths.preflight_lock, 0):
            return False
    except Busy:
        return True


class Reclaimer:
    """Rolls back unfinished slices, finishes releases, and restores lost slices on `cards`."""

    def __init__(
        self,
        paths: StatePaths,
        reader: RecipeRunner,
        open_transaction: OpenTransaction,
        cards: Sequence[CardRef],
    ) -> None:
        self._paths = paths
        self._reader = reader
        self._open_transaction = open_transaction
        self._cards = cards
        self._boot = boot_id(paths)
        self._preflight_test_lock = (
            threading.Lock()
        )  # Testing preflight's lock briefly takes it, so the threads must test one at a time.

    def run(self, records: Sequence[Record]) -> list[ReclaimResult]:
        """Repairs every card. `records` must include the unlisted ones."""
        groups: dict[CardRef, list[Record]] = {}
        first: dict[str, CardRef] = {}
        for record in filter(self._is_in_scope, records):
            groups.setdefault(first.setdefault(record.card.id, record.card), []).append(record)
        plans: dict[str, dict[CardRef, list[Plan]]] = {}
        for card, own in groups.items():
            if ready := [record.plan for record in own if self._needs_driver_check(record)]:
                plans.setdefault(card.manufacturer, {})[card] = ready
        lookups = {
            vendor: run_in_thread(self._reader.exist_on_all, each)
            for vendor, each in plans.items()
            if len(each) > 1
        }
        per_card = [
            run_in_thread(self._reclaim_card, card, own, lookups.get(card.manufacturer))
            for card, own in groups.items()
        ]
        outcomes = [outcome for each in per_card for outcome in each.result()]
        return [*outcomes, *self._remove_stray_folders()]

    def _is_in_scope(self, record: Record) -> bool:
        """Whether to repair a record.

        Unlisted whole cards and other folders' slices are skipped.
        """
        if record.state != UNLISTED:
            return True
        return not record.is_whole and promises.origin_paths(self._paths, record) == self._paths

    def _needs_driver_check(self, record: Record) -> bool:
        is_in_driver = record.state == READY and record.boot == self._boot
        return is_in_driver and record.holder not in (PREFLIGHT, DEVICE_PLUGIN)

    def _reclaim_card(
        self, card: CardRef, own: list[Record], lookup: Future[dict[CardRef, list[bool]]] | None
    ) -> list[ReclaimResult]:
        """Finds the records on one card that may need repair, and repairs them."""
        # Remove first, so that the driver has capacity for the slices that are restored.
        to_remove = [r for r in own if r.state in (MAKING, RELEASING, UNLISTED)]
        outcomes = list(self._repair_all(card, to_remove))
        asked = list(filter(self._needs_driver_check, own))
        done = {record.tag for record in (*to_remove, *asked)}
        # The device plugin repairs its own slices, when the kubelet starts a container.
        suspect = [r for r in own if r.tag not in done and r.holder != DEVICE_PLUGIN]
        if any(r.holder == PREFLIGHT for r in suspect) and self._preflight_runs():
            suspect = [record for record in suspect if record.holder != PREFLIGHT]
        if asked:
            answers = lookup.result().get(card) if lookup else None
            try:
                answers = answers or self._reader.exist(card, [each.plan for each in asked])
            except SliceError as error:
                outcomes += _failures(asked, error)
            else:
                pairs = zip(asked, answers, strict=True)
                suspect += [r for r, exists in pairs if not (exists and self._has_its_files(r))]
        return [*outcomes, *self._repair_all(card, suspect)]

    def _has_its_files(self, record: Record) -> bool:
        return files.files_exist(self._paths, record) and files.is_current(self._paths, record)

    def _repair_all(self, card: CardRef, records: list[Record]) -> Iterator[ReclaimResult]:
        """Locks the card and repairs each record. A failure becomes an outcome."""
        if not records:
            return
        try:
            with self._open_transaction(card) as transaction:
                for record in records:
                    try:
                        yield from self._repair(transaction, record)
                    except (SliceError, OSError) as error:
                        yield from _failures([record], error)
        except SliceError as error:
            yield from _failures(records, error)

    def _repair(self, transaction: Transaction, seen: Record) -> Iterator[ReclaimResult]:
        """Repairs a record as it is now, since `seen` was read without the lock."""
        paths, record = self._paths, transaction.current(seen)
        if record is None:
            unlisted = promises.unlisted(paths, transaction.records)
            if seen.state == UNLISTED and any(each.tag == seen.tag for each in unlisted):
                leftovers = (files.cdi_file(paths, seen), paths.folder(seen.tag))
                existing = list(filter(os.path.lexists, leftovers))
                transaction.release_unlisted(seen)
                yield from (ReclaimResult(path, "removed") for path in existing)
        elif action := self._repair_listed(transaction, record):
            yield ReclaimResult(record.name, action)

    def _repair_listed(self, transaction: Transaction, record: Record) -> str | None:
        """Repairs a record in the ledger. Returns the action taken, or None if none was needed."""
        if record.state in (MAKING, RELEASING):
            transaction.tear_down(record)
            return "rolled back" if record.state == MAKING else "released"
        if record.holder == PREFLIGHT:
            if self._preflight_runs():
                return None
            transaction.release(record)
            return "released"
        if record.holder == DEVICE_PLUGIN or record.is_whole:
            return None
        has_account = not libraries.has_lost_account(self._paths.folder(record.tag), record.plan)
        is_built = self._needs_driver_check(record) and has_account
        if is_built and transaction.runner.exists(record.card, record.plan):
            if self._has_its_files(record):
                return None
            others = [each for each in transaction.promised(record.card) if each.tag != record.tag]
            check_name_is_free(record.name, others)
            # While the slice had no CDI file, another state folder may have given its capacity
            # away.
            is_shared = any(each.state == UNLISTED and each.is_on(record.card) for each in others)
            if not is_shared or os.path.lexists(files.cdi_file(self._paths, record)):
                files.write_files(self._paths, record)
                return "restored"
        self._restore(transaction, record)
        return "restored"

    def _restore(self, transaction: Transaction, record: Record) -> None:
        """Recreates a lost slice from a new plan: device numbers and libraries may have changed."""
        card = next(filter(record.is_on, self._cards), None)
        if card is None:
            # The file's device numbers may belong to another card by now.
            files.remove_cdi_file(self._paths, record)
            raise SliceError(
                f"it is lost, and its card {record.card.id} cannot be read; "
                f"if that is gone for good, run `accelscope slice release {record.name}`"
            )
        transaction.lock_card(card)
        transaction.require_unused(record)
        record = record._replace(card=card, state=RESTORING)
        transaction.tear_down(transaction.save(record))
        old, library = record.plan, record.preload_library
        request = SliceRequest(
            record.name, card, old.memory_limit_bytes or 0, old.cores_limit_percent
        )
        facts = transaction.runner.inspect(card, library)
        others = [each for each in transaction.promised(card) if each.tag != record.tag]
        check_name_is_free(record.name, others)
        plan_request = PlanRequest(
            card, record.tag, request.memory_bytes, request.cores_percent, library
        )
        neighbours = promises.known_plans(card, others)
        plan = recipe_of(card.manufacturer).plan_slice(plan_request, facts, neighbours)
        capacity.check_fit(request, capacity.free_capacity_for(request, others), plan)
        promises.check_holds_are_known(plan, card, others)
        pairs = zip(old.enforcement, plan.enforcement, strict=True)
        if any(was != NONE == now for was, now in pairs):
            raise SliceError(f"its cap would no longer be enforced: {plan.unenforced}")
        transaction.create(record._replace(plan=plan), others)

    def _remove_stray_folders(self) -> Iterator[ReclaimResult]:
        """Removes slice folders that have no record.

        A record is written before its folder and removed after it, so the folders are listed before
        the ledger is read.
        """
        paths, top = self._paths, f"{self._paths.state}/slices"
        tags = set(os.listdir(top) if os.path.isdir(top) else ())
        records = ledger.read(paths.ledger)
        if tags := tags - {record.tag for record in records}:
            tags -= {record.tag for record in promises.unlisted(paths, records)}
        for tag in sorted(tags):
            if not files.has_marker(paths, tag):
                continue
            try:
                require_unused(paths, tag, USER)
                files.remove_folder(paths, tag)
                yield ReclaimResult(paths.folder(tag), "removed")
            except (SliceError, OSError) as error:
                yield ReclaimResult(paths.folder(tag), FAILED, describe_error(error))

    def _preflight_runs(self) -> bool:
        with self._preflight_test_lock:
            return preflight_runs(self._paths)


def _failures(records: Iterable[Record], error: Exception) -> list[ReclaimResult]:
    return [ReclaimResult(record.name, FAILED, describe_error(error)) for record in records]
