"""Bringing the host and the ledger back into step, after a kill, a failure or a reboot."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelscope.model.plan import NONE, Card, Request, SliceError
from accelscope.slicing import files, placement
from accelscope.slicing.changes import Changes, boot_id, require_unused, words_of
from accelscope.slicing.disk import Busy, locked, remove_file
from accelscope.slicing.ledger import LOST, MAKING, READY, RELEASING, RESTORING, Record
from accelscope.slicing.orders import DEVICE_PLUGIN, PREFLIGHT, Order
from accelscope.slicing.places import Places
from accelscope.slicing.steps import recipe_of

FAILED = "failed"


class Outcome(NamedTuple):
    name: str  # A slice's, or the path of a stray file.
    action: str  # rolled back, released, restored, removed or failed.
    detail: str | None = None


def state_of(places: Places, record: Record) -> str:
    """The record's own, or LOST once a reboot or a cleaner has taken what it needs."""
    if record.state != READY or record.is_whole:
        return record.state
    return READY if record.boot == boot_id(places) and files.files_stand(places, record) else LOST


def reclaim(places: Places, changes: Changes, cards: Sequence[Card]) -> Iterator[Outcome]:
    # What is to go goes first, so that a driver has the room for what is to be restored.
    for record in sorted(changes.records, key=lambda r: r.state not in (MAKING, RELEASING)):
        try:
            if action := _settle(places, changes, record, cards):
                yield Outcome(record.name, action)
        except (SliceError, OSError) as error:
            yield Outcome(record.name, FAILED, words_of(error))
    for tag, path in files.strays(places, changes.records):
        try:
            require_unused(places, tag)
            files.remove_folder(places, tag) if os.path.isdir(path) else remove_file(path)
            yield Outcome(path, "removed")
        except (SliceError, OSError) as error:
            yield Outcome(path, FAILED, words_of(error))


def _settle(places: Places, changes: Changes, record: Record, cards: Sequence[Card]) -> str | None:
    if record.state in (MAKING, RELEASING):
        changes.take_down(record)
        return "rolled back" if record.state == MAKING else "released"
    if record.holder == PREFLIGHT:
        if _preflight_runs(places):
            return None
        changes.release(record)
        return "released"
    if record.holder == DEVICE_PLUGIN:  # It mends its own, when the kubelet starts a container.
        return None
    is_in_driver = record.boot == boot_id(places) and record.state == READY
    if is_in_driver and changes.steps.stands(record.card, record.plan):
        if files.files_stand(places, record):
            return None
        files.write_files(places, record)
    else:
        _restore(places, changes, record, cards)
    return "restored"


def _restore(places: Places, changes: Changes, record: Record, cards: Sequence[Card]) -> None:
    """It is planned anew: device numbers and the driver's libraries may have changed."""
    card = next(filter(record.is_on, cards), None)
    if card is None:
        files.remove_cdi_file(places, record)  # Its device numbers may be another card's by now.
        raise SliceError(
            f"it is lost, and its card {record.card.id} cannot be read; "
            f"if that is gone for good, run `accelscope slice release {record.name}`"
        )
    require_unused(places, record.tag)
    record = record._replace(card=card, state=RESTORING)
    changes.take_down(changes.save(record))
    old, others = record.plan, [each for each in changes.records if each.tag != record.tag]
    memory, cores, library = old.memory_limit_bytes, old.cores_limit_percent, record.preload_library
    order = Order(record.name, card, memory or 0, cores)
    facts = changes.steps.survey(card, library)
    request = Request(card, record.tag, order.memory_bytes, cores, library)
    plan = recipe_of(card.manufacturer).slice(request, facts, placement.plans_on(card, others))
    placement.check_fit(order, placement.room_for(order, others), plan)
    if any(was != NONE == now for was, now in zip(old.enforcement, plan.enforcement, strict=True)):
        raise SliceError(f"its cap would no longer be enforced: {plan.unenforced}")
    changes.make(record._replace(plan=plan))


def _preflight_runs(places: Places) -> bool:
    try:
        with locked(places.preflight_lock, 0):
            return False
    except Busy:
        return True
