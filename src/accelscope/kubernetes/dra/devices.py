"""Describes a card or a MIG instance as a device of a ResourceSlice.

The scheduler subtracts what claims were allocated. So a capacity here is the card's own, less what
the scheduler cannot know of: users' slices, runs and programs, and what a vendor adds to a claim.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accelscope.kubernetes.device_ids import DOMAIN, MAX_SLICES_PER_CARD
from accelscope.kubernetes.dra.api import Json
from accelscope.kubernetes.dra.publisher import Features
from accelscope.kubernetes.dra.quantities import quantity
from accelscope.kubernetes.inventory import AdvertisedCard
from accelscope.model.snapshot import Partition
from accelscope.model.units import MIB
from accelscope.slicing.ledger import UNLISTED, Record
from accelscope.slicing.request import DRA_DRIVER, PREFLIGHT
from accelscope.slicing.sizes import SliceRange

MEMORY, CORES, SLICES = "memory", "cores", "slices"
_MAX_TEXT_BYTES = 64
_MAX_VALID_VALUES = 10


class OfferedDevice(NamedTuple):
    """A card, or one MIG instance of it, that claims may get."""

    name: str
    entry: AdvertisedCard
    attributes: Mapping[str, str | int]
    range: SliceRange | None = None  # None if it can be had only whole.
    partition: Partition | None = None


class UnscheduledUse(NamedTuple):
    """What is taken of a card beyond what the scheduler has allocated."""

    memory_bytes: int = 0
    cores_percent: int = 0
    slices: int = 0


def held_of(offer: OfferedDevice, records: Sequence[Record], others_bytes: int) -> UnscheduledUse:
    """Sums what the scheduler does not count. A preflight soon ends, so a pod waits for it."""
    card, use = offer.entry.card, offer.entry.use
    if use.claimed_by:
        return UnscheduledUse(card.memory_total_bytes, 100, 1)
    parts = [UnscheduledUse(others_bytes)]
    parts += [UnscheduledUse(run.memory_bytes, run.cores_percent or 0) for run in use.runs]
    if offer.range:
        parts += [UnscheduledUse(mib * MIB, cores, 1) for mib, cores in offer.range.sizes.foreign]
    for record in records:
        if not record.is_on(card) or record.holder == PREFLIGHT:
            continue
        memory, cores = record.plan.memory_limit_bytes or 0, record.plan.cores_limit_percent or 0
        if record.holder != DRA_DRIVER or record.state == UNLISTED:
            parts.append(UnscheduledUse(memory, cores, 1))
        elif not record.is_whole:
            memory -= int(record.notes.get(MEMORY, 0))
            cores -= int(record.notes.get(CORES, 0))
            parts.append(UnscheduledUse(max(memory, 0), max(cores, 0)))
        elif offer.range and not int(record.notes.get(MEMORY, 0)):
            # It was allocated while it had no capacities.
            parts.append(UnscheduledUse(memory, cores))
    return UnscheduledUse(*map(sum, zip(*parts, strict=True)))


def device_of(offer: OfferedDevice, held: UnscheduledUse, features: Features) -> Json | None:
    """Returns the device, or None if it is to be left out of the ResourceSlices for now."""
    if not (offer.entry.is_healthy or features.taints):
        return None
    is_sliceable = features.sharing and offer.range is not None
    attributes = {**offer.attributes, "sliceable": is_sliceable}
    device: Json = {
        "name": offer.name,
        "attributes": {name: _attribute(value) for name, value in attributes.items()},
    }
    if features.sharing and offer.range:
        if (capacities := _capacities(offer.range, held)) is None:
            return None
        device |= {"allowMultipleAllocations": True, "capacity": capacities}
    elif any(held):
        return None
    elif features.sharing and not offer.partition:
        # With no capacity `memory`, a claim for a size cannot get this whole card.
        device |= {"allowMultipleAllocations": True, "capacity": {SLICES: _one_each(1)}}
    elif isinstance(mib := offer.attributes.get("memoryMiB"), int):
        device["capacity"] = {MEMORY: {"value": quantity(mib * MIB)}}
    if not offer.entry.is_healthy:
        device["taints"] = [{"key": f"{DOMAIN}/unhealthy", "effect": "NoSchedule"}]
    return device


def _capacities(given: SliceRange, held: UnscheduledUse) -> Json | None:
    """Returns what is left for claims, or None if no slice would fit."""
    slices = (given.sizes.most or MAX_SLICES_PER_CARD) - held.slices
    if slices < 1 or (memory := _memory(given, held.memory_bytes)) is None:
        return None
    capacities = {MEMORY: memory, SLICES: _one_each(slices)}
    if given.least_cores_percent:
        # Where every slice needs some cores, a claim that names none must still leave room.
        least, left = given.least_cores_percent * given.needs_cores, 100 - held.cores_percent
        if left < least:
            return None
        capacities[CORES] = _in_steps(max(left, 0), least, least, 1)
    return capacities


def _memory(given: SliceRange, held: int) -> Json | None:
    """Returns the capacity `memory`. Its default is the whole card, so it needs an empty one."""
    whole, step = given.whole_bytes, given.sizes.step_bytes
    if not given.sizes.tiers:
        left = (whole - held) // step * step
        least = given.least_memory_bytes
        return _in_steps(left, whole, least, step) if left >= least else None
    if held:  # The API takes no valid value above the capacity, and the whole card must be one.
        return None
    tiers = [*(tier for tier in given.sizes.tiers if tier < whole), whole][-_MAX_VALID_VALUES:]
    policy = {"default": quantity(whole), "validValues": list(map(quantity, tiers))}
    return {"value": quantity(whole), "requestPolicy": policy}


def _in_steps(value: int, default: int, least: int, step: int) -> Json:
    valid = {"min": quantity(least)}
    if least + step <= value:  # The API refuses a step that does not fit.
        valid["step"] = quantity(step)
    policy = {"default": quantity(default), "validRange": valid}
    return {"value": quantity(value), "requestPolicy": policy}


def _one_each(count: int) -> Json:
    return {"value": quantity(count), "requestPolicy": {"default": "1", "validValues": ["1"]}}


def _attribute(value: str | int) -> Json:
    if isinstance(value, str):
        cut = value.encode(errors="replace")[:_MAX_TEXT_BYTES]
        return {"string": cut.decode(errors="ignore")}
    return {"bool" if isinstance(value, bool) else "int": value}
