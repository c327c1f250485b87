"""Which of the sampler's cards a runtime's device is. Never by index: variables reorder them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from accelscope.appraisal.rig import Rig, Start
from accelscope.appraisal.telemetry import Watch
from accelscope.appraisal.terms import Device, Unmeasured
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator, Partition, Snapshot
from accelscope.model.units import GIB


def by_identity(device: Device, cards: Sequence[Accelerator]) -> Accelerator | None:
    found = [card for card in cards if _is_uuid_of(device, card) or partition_of(device, card)]
    if len(found) != 1 and device.address:
        found = [card for card in cards if _is_at(device.address, card)]
    return found[0] if len(found) == 1 else None


def partition_of(device: Device, card: Accelerator) -> Partition | None:
    partitions = () if isinstance(card.partitions, Absent) else card.partitions
    return next((each for each in partitions if _is_uuid_of(device, each)), None)


def candidates(device: Device, cards: Sequence[Accelerator]) -> list[Accelerator]:
    """For a device that its identity did not place. Two known addresses that differ settle it."""
    return [
        card
        for card in cards
        if card.manufacturer in device.makers
        and not (device.address and isinstance(card.bus_address, str))
    ]


def by_allocating(
    device: Device, cards: Sequence[Accelerator], watch: Watch, start: Start
) -> Accelerator | None:
    """Takes 1 GiB, and sees whose memory in use rises by it."""
    try:
        with Rig([device], start) as rig:
            rig.ask("begin_blocks")
            before = _used(watch.fresh())
            if not rig.ask("take", GIB):
                return None
            rig.ask("write", 0, 0)
            after = _used(watch.fresh())
    except Unmeasured:
        return None
    rises = {each: after[each] - used for each, used in before.items() if each in after}
    risen = [card for card in cards if rises.get(card.id, 0) >= 0.9 * GIB]
    return risen[0] if len(risen) == 1 else None


def _used(snapshot: Snapshot) -> dict[str, int]:
    sizes = {card.id: card.memory_used_bytes for card in snapshot.accelerators}
    return {each: size for each, size in sizes.items() if isinstance(size, int)}


def _is_uuid_of(device: Device, holder: Accelerator | Partition) -> bool:
    digits = _digits(device.uuid or "")
    return bool(digits.strip("0")) and digits == _digits(holder.id)


def _digits(uuid: str) -> str:
    return re.sub(r"^(gpu|mig)-|-", "", uuid.lower())


def _is_at(address: str, card: Accelerator) -> bool:
    """A runtime may leave out the function, or the domain."""
    full = card.bus_address
    return isinstance(full, str) and address in (
        full,
        full.rpartition(".")[0],
        full.partition(":")[2],
    )
