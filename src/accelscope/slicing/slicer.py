"""Making and releasing slices. The command line, preflight and the device plugin all use this."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence

from accelscope.host.files import Host
from accelscope.model.plan import Card, Facts, NotOffered, Plan, Request, SliceError
from accelscope.model.timestamps import utc_text
from accelscope.slicing import files, ledger, placement
from accelscope.slicing.changes import Changes, InUse, words_of
from accelscope.slicing.disk import locked
from accelscope.slicing.ledger import MAKING, READY, Record
from accelscope.slicing.members import members_of
from accelscope.slicing.orders import Order, checked, checked_name, label_of
from accelscope.slicing.places import Places
from accelscope.slicing.reclaim import Outcome, reclaim, state_of
from accelscope.slicing.steps import Steps, recipe_of

__all__ = ["InUse", "Slicer"]

_LOCK_PATIENCE_SECONDS = 120


class Slicer:
    """Safe between threads and processes. Every failure is a SliceError."""

    def __init__(
        self, places: Places, timeout: float, lock_patience: float = _LOCK_PATIENCE_SECONDS
    ) -> None:
        self.places = places
        self.lock_patience = lock_patience
        self._timeout = timeout
        self._reader = Steps(places.host_root, timeout)

    def records(self) -> list[Record]:
        return ledger.read(self.places.ledger)

    def whole(self, card: Card) -> Plan:
        return recipe_of(card.manufacturer).whole(card, self._reader.survey(card, None))

    def edits(self, record: Record) -> Plan:
        return files.edits_of(self.places, record)

    def cdi_file(self, record: Record) -> str:
        return files.cdi_file(self.places, record)

    def members(self, record: Record) -> list[int]:
        return members_of(Host(self.places.host_root), record.tag)

    def state_of(self, record: Record) -> str:
        return state_of(self.places, record)

    def stands(self, record: Record) -> bool:
        """Asks the driver."""
        return self._reader.stands(record.card, record.plan)

    def plan(self, order: Order) -> Record:
        """What `create` would make. It changes nothing."""
        return self.rehearse([order])[0]

    def rehearse(
        self, orders: Sequence[Order], beside: Sequence[Record] | None = None
    ) -> list[Record]:
        """Whether all of these fit together, beside the ledger's slices unless others are given."""
        records = self.records() if beside is None else list(beside)
        surveys: dict[tuple[Card, str | None], Facts] = {}
        for order in map(checked, orders):
            key = (order.card, order.preload_library)
            if key not in surveys:
                surveys[key] = self._reader.survey(*key)
            records.append(self._placed(order, surveys[key], records))
        return records[len(records) - len(orders) :]

    def create(self, order: Order) -> Record:
        recipe_of(checked(order).card.manufacturer)
        with self._changes() as changes:
            changes.roll_back_on(order.card, order.name)
            facts = changes.steps.survey(order.card, order.preload_library)
            record = self._placed(order, facts, changes.records)
            if os.path.lexists(path := self.cdi_file(record)):
                raise SliceError(
                    f"{path} exists, and is not in this ledger; choose another name, give the "
                    "--state-dir that it was made with, or run `accelscope slice reclaim`"
                )
            return changes.make(record)

    def reserve(self, name: str, card: Card, holder: str, notes: Mapping[str, str]) -> Record:
        """Takes all of a card's room, until `release`. The host is left as it is."""
        order = checked(Order(name, card, card.memory_total_bytes, 100, holder=holder, notes=notes))
        plan = Plan({}, (), memory_limit_bytes=order.memory_bytes, cores_limit_percent=100)
        with self._changes() as changes:
            changes.roll_back_on(card, name)
            _check_unused(name, changes.records)
            placement.check_fit(order, placement.room_for(order, changes.records))
            record = self._record(order, _new_tag(), plan)
            return changes.save(record._replace(state=READY, is_whole=True))

    def release(self, name: str, force: bool = False) -> None:
        self._existing(checked_name(name), self.records())
        with self._changes() as changes:
            record = self._existing(name, changes.records)
            try:
                changes.release(record, force)
            except InUse as error:
                remedy = "stop its container, or give --force"
                raise InUse(f"{name} was not released: {error}; {remedy}") from None
            except SliceError as error:
                raise SliceError(f"{name} was not released, and keeps its room: {error}") from None

    def annotate(self, name: str, notes: Mapping[str, str]) -> Record:
        """Replaces the notes."""
        with self._changes() as changes:
            record = self._existing(name, changes.records)
            kept = dict(notes)
            return record if kept == record.notes else changes.save(record._replace(notes=kept))

    def reclaim(self, cards: Sequence[Card] = ()) -> list[Outcome]:
        """Finishes what was left half done, and restores lost slices on these cards."""
        if not os.path.isdir(self.places.state):
            return []
        with self._changes() as changes:
            return list(reclaim(self.places, changes, cards))

    @contextlib.contextmanager
    def _changes(self) -> Iterator[Changes]:
        try:
            with locked(f"{self.places.state}/ledger.lock", self.lock_patience) as lock:
                yield Changes(self.places, Steps(self.places.host_root, self._timeout, lock))
        except OSError as error:
            raise SliceError(words_of(error)) from error

    def _existing(self, name: str, records: list[Record]) -> Record:
        for record in records:
            if record.name == name:
                return record
        raise SliceError(f"there is no slice {name!r} in {self.places.ledger}")

    def _placed(self, order: Order, facts: Facts, records: list[Record]) -> Record:
        _check_unused(order.name, records)
        card, tag = order.card, _new_tag()
        room = placement.room_for(order, records)
        if not room.memory_bytes:
            placement.check_fit(order, room)
        request = Request(card, tag, order.memory_bytes, order.cores_percent, order.preload_library)
        try:
            recipe = recipe_of(card.manufacturer)
            plan = recipe.slice(request, facts, placement.plans_on(card, records))
        except NotOffered:
            raise
        except SliceError:
            placement.check_fit(order, room)  # Its numbers say more than a lack of free CUs does.
            raise
        placement.check_fit(order, room, plan)
        placement.check_enforcement(order, plan)
        if not (plan.env or plan.nodes or plan.mounts):
            raise SliceError(f"the plan for {label_of(card)} gives a container nothing")
        return self._record(order, tag, plan)

    def _record(self, order: Order, tag: str, plan: Plan) -> Record:
        return Record(
            name=order.name,
            tag=tag,
            card=order.card,
            plan=plan,
            state=MAKING,
            holder=order.holder,
            notes=dict(order.notes),
            created=utc_text(time.time()),
            preload_library=order.preload_library,
            cdi_dir=self.places.cdi_dir and self.places.cdi,
        )


def _check_unused(name: str, records: list[Record]) -> None:
    for record in records:
        if record.name == name:
            raise SliceError(f"the slice {name} exists, on {label_of(record.card)}")


def _new_tag() -> str:
    return f"s{os.urandom(6).hex()}"
