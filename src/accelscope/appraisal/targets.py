"""Finds the devices to benchmark, and matches each engine's devices to the sampler's cards.

Devices are never matched by index, because environment variables can reorder them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

from accelscope.appraisal.engine_client import EngineClient, Start
from accelscope.appraisal.protocol import EngineDevice, Unmeasured
from accelscope.appraisal.telemetry import Telemetry, busy_cards
from accelscope.model.absent import Absent, Reason
from accelscope.model.filters import UnreadableDevice, resolve_device
from accelscope.model.health import FAULT
from accelscope.model.snapshot import (
    Accelerator,
    Backend,
    BackendState,
    Partition,
    Snapshot,
    label_of,
)
from accelscope.model.units import GIB

CPU = "cpu:0"
# In order of preference. `cuda` lists only NVIDIA's cards, and Instinct cards have no Vulkan.
_AUTO = ("torch", "cuda", "vulkan", "opencl")
_ENGINES = {"auto": _AUTO, "cpu": (), **{name: (name,) for name in _AUTO}}
# A scheduler hides other users' cards with these, and Vulkan ignores them.
_HIDING_VARIABLES = {
    "nvidia": ("CUDA_VISIBLE_DEVICES",),
    "amd": (
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
    ),
    "intel": ("ZE_AFFINITY_MASK",),
}
_INSTALL = {
    "cuda": "NVIDIA's driver",
    "numpy": "`pip install numpy`",
    "opencl": "`pip install '.[opencl]'` in a clone, and the card's OpenCL driver",
    "torch": "the build of PyTorch for this machine's cards",
    "vulkan": "the Vulkan loader and the card's Vulkan driver",
}


@dataclass
class Target:
    """A card, partition or CPU to benchmark."""

    address: str
    # The device as each engine lists it, with the preferred engine first.
    engine_devices: list[EngineDevice]
    card: Accelerator | None = None
    found_by: str | None = None
    is_partition: bool = False

    @property
    def is_cpu(self) -> bool:
        return self.engine_devices[0].is_cpu

    @property
    def name(self) -> str:
        return (
            self.card.name
            if self.card and isinstance(self.card.name, str)
            else self.engine_devices[0].name
        )

    def __str__(self) -> str:
        return f"{self.address} ({self.name})"


@dataclass
class Discovery:
    """The devices that the engines reach, those to measure, and why any others are missing."""

    cards: tuple[Accelerator, ...]
    reachable: list[Target] = field(default_factory=list)
    chosen: list[Target] = field(default_factory=list)
    unreachable_cards: list[Accelerator] = field(default_factory=list)  # Wanted cards.
    engine_problems: list[str] = field(default_factory=list)  # Why engines list nothing.
    # By address: the first fault of each unreachable card that has one.
    faults: dict[str, str] = field(default_factory=dict)
    # By --device name: why it may be lost.
    unresolved_names: dict[str, str] = field(default_factory=dict)
    # By backend or card: why more may exist.
    incomplete_lists: dict[str, str] = field(default_factory=dict)

    @property
    def engine_problems_text(self) -> str:
        return f" ({'; '.join(self.engine_problems)})" if self.engine_problems else ""


def address_of(card: Accelerator) -> str:
    known = card.bus_address
    return known if isinstance(known, str) else label_of(card)


def discover(
    telemetry: Telemetry, start: Start, engine: str, names: Sequence[str], force: bool
) -> Discovery:
    """Lists each engine's devices, and chooses the ones that `names` asks for, or all cards.

    Raises ValueError for a name that matches no device.
    """
    found = Discovery(telemetry.snapshot.accelerators)
    wanted = [CPU if name.lower() == "cpu" else name.lower() for name in names]
    is_cpu_alone = engine == "cpu" or set(wanted) == {CPU}
    if engine == "cpu" and set(wanted) - {CPU}:
        raise ValueError("--engine cpu measures the host's processor, and takes no other --device")
    engines = () if engine == "auto" and is_cpu_alone else _ENGINES[engine]
    listed = [device for each in engines for device in _list(each, start, found)]
    if engine == "auto":
        listed = [device for device in listed if not _may_be_hidden(device, found)]
    if not is_cpu_alone:
        _match_devices(
            [device for device in listed if not device.is_cpu], found, telemetry, start, force
        )
    if wanted:
        for name in wanted:
            _choose(name, found, telemetry.snapshot.backends)
    elif not is_cpu_alone:
        found.chosen = list(found.reachable)
        found.unreachable_cards = [card for card in found.cards if not _targets_on(card, found)]
        found.incomplete_lists |= _unlisted(telemetry.snapshot.backends, found.cards)
        for card in found.cards:
            _note_unreached_partitions(card, found)
    for card in found.unreachable_cards:
        if faults := [each.detail for each in telemetry.health(card) if each.severity == FAULT]:
            found.faults[address_of(card)] = faults[0]
    if CPU in wanted or not (wanted or found.chosen):
        if engine in ("auto", "cpu"):
            listed = _list("numpy", start, found)
        if engine_devices := [device for device in listed if device.is_cpu]:
            found.chosen.append(Target(CPU, engine_devices))
        elif CPU in wanted and listed:
            raise ValueError(f"--engine {engine} does not list the processor; --engine cpu does")
    return found


def match_by_identity(device: EngineDevice, cards: Sequence[Accelerator]) -> Accelerator | None:
    """Finds the one card that has the device's UUID or, failing that, its PCI address."""
    found = [card for card in cards if _is_uuid_of(device, card) or partition_of(device, card)]
    if len(found) != 1 and device.address:
        found = [card for card in cards if _is_at(device.address, card)]
    return found[0] if len(found) == 1 else None


def partition_of(device: EngineDevice, card: Accelerator) -> Partition | None:
    partitions = () if isinstance(card.partitions, Absent) else card.partitions
    return next((each for each in partitions if _is_uuid_of(device, each)), None)


def candidates(device: EngineDevice, cards: Sequence[Accelerator]) -> list[Accelerator]:
    """Lists the cards that a device may be, when `match_by_identity` found none.

    A card is ruled out if both addresses are known, because they must then differ.
    """
    return [
        card
        for card in cards
        if card.manufacturer in device.manufacturers
        and not (device.address and isinstance(card.bus_address, str))
    ]


def match_by_allocating(
    device: EngineDevice, cards: Sequence[Accelerator], telemetry: Telemetry, start: Start
) -> Accelerator | None:
    """Allocates 1 GiB on the device, and returns the card whose used memory rises by that much."""
    try:
        with EngineClient([device], start) as client:
            client.ask("begin_blocks")
            before = _used(telemetry.fresh())
            if not client.ask("allocate", GIB):
                return None
            client.ask("write", 0, 0)
            after = _used(telemetry.fresh())
    except Unmeasured:
        return None
    rises = {each: after[each] - used for each, used in before.items() if each in after}
    risen = [card for card in cards if rises.get(card.id, 0) >= 0.9 * GIB]
    return risen[0] if len(risen) == 1 else None


def _used(snapshot: Snapshot) -> dict[str, int]:
    sizes = {card.id: card.memory_used_bytes for card in snapshot.accelerators}
    return {each: size for each, size in sizes.items() if isinstance(size, int)}


def _is_uuid_of(device: EngineDevice, holder: Accelerator | Partition) -> bool:
    digits = _digits(device.uuid or "")
    return bool(digits.strip("0")) and digits == _digits(holder.id)


def _digits(uuid: str) -> str:
    return re.sub(r"^(gpu|mig)-|-", "", uuid.lower())


def _is_at(address: str, card: Accelerator) -> bool:
    """Compares PCI addresses. A runtime may leave out the function or the domain."""
    full = card.bus_address
    return isinstance(full, str) and address in (
        full,
        full.rpartition(".")[0],
        full.partition(":")[2],
    )


def _unlisted(backends: Sequence[Backend], cards: Sequence[Accelerator]) -> dict[str, str]:
    """Finds the backends that may have more cards than they listed, by the rule of `check`."""
    with_cards = {card.manufacturer for card in cards}
    return {
        each.name: f"some cards may not be listed ({each.detail}); see `accelscope doctor`"
        for each in backends
        if (each.state is BackendState.OK and each.detail)
        or (
            each.state is BackendState.FAILED
            and each.name not in with_cards
            and each.reason is not Reason.DRIVER_ERROR  # A library on a machine without its cards.
        )
    }


def _note_unreached_partitions(card: Accelerator, found: Discovery) -> None:
    reached = len(_targets_on(card, found))
    if isinstance(card.partitions, tuple) and 0 < reached < len(card.partitions):
        found.incomplete_lists[label_of(card)] = (
            f"an engine reaches only {reached} of its {len(card.partitions)} partitions; "
            "make each visible in turn, and name it with --device"
        )


def _list(engine: str, start: Start, found: Discovery) -> list[EngineDevice]:
    try:
        with closing(start(engine)) as link:
            devices: list[EngineDevice] = link.ask("devices")
    except Unmeasured as problem:
        is_missing = problem.absent.reason is Reason.NO_LIBRARY
        advice = f"; it needs {_INSTALL[engine]}" if is_missing else ""
        found.engine_problems.append(f"{engine}: {problem.absent.detail}{advice}")
        return []
    if engine != "numpy" and devices and all(device.is_cpu for device in devices):
        version = dict(devices[0].versions).get(engine)  # As in 2.13.0+cpu.
        found.engine_problems.append(f"{engine}{f' {version}' if version else ''} lists no card")
    return devices


def _may_be_hidden(device: EngineDevice, found: Discovery) -> bool:
    """Whether Vulkan lists the device although a variable may be meant to hide it."""
    names = (name for each in device.manufacturers for name in _HIDING_VARIABLES.get(each, ()))
    name = next(filter(os.environ.__contains__, names), None)
    if device.engine != "vulkan" or name is None:
        return False
    why = f"vulkan: it ignores {name}, which is set, so only --engine vulkan uses it"
    if why not in found.engine_problems:
        found.engine_problems.append(why)
    return True


def _match_devices(
    devices: list[EngineDevice], found: Discovery, telemetry: Telemetry, start: Start, force: bool
) -> None:
    """Matches each device to a card by identity, by elimination, or else by allocating memory."""
    identified = {device: match_by_identity(device, found.cards) for device in devices}
    for device in devices:
        card, found_by = identified[device], "its UUID or address"
        if card is None:
            same_runtime = [each for each in devices if each.versions == device.versions]
            taken = [each.id for each in map(identified.get, same_runtime) if each]
            cards = [c for c in candidates(device, found.cards) if c.id not in taken]
            unmatched = [
                each
                for each in same_runtime
                if each.manufacturers == device.manufacturers and not identified[each]
            ]
            if len(cards) == len(unmatched) == 1:
                card, found_by = cards[0], "being its vendor's only card"
            elif cards and (force or not busy_cards(telemetry, [each.id for each in cards])):
                card = match_by_allocating(device, cards, telemetry, start)
                found_by = "the memory that it took"
        _add(device, card, found_by, found)


def _add(device: EngineDevice, card: Accelerator | None, found_by: str, found: Discovery) -> None:
    """Adds a device as a new target, or as another engine's device of an existing target."""
    own_name = f"{device.engine}:{len(found.reachable)}"
    if card is None:
        # Unmatched devices of one vendor in two engines are most likely the same devices.
        others = (target.engine_devices[0] for target in found.reachable)
        if not any(
            o.engine != device.engine and set(o.manufacturers) & set(device.manufacturers)
            for o in others
        ):
            found.reachable.append(Target(own_name, [device]))
        return
    siblings = _targets_on(card, found)
    # Another engine, or another OpenCL driver, is a second way to the same card.
    if siblings and siblings[0].engine_devices[0].versions != device.versions:
        if len(siblings) == 1 and not siblings[0].is_partition:
            siblings[0].engine_devices.append(device)
        return
    address = card.bus_address if isinstance(card.bus_address, str) else own_name
    is_split = bool(siblings) or (isinstance(card.partitions, tuple) and bool(card.partitions))
    found.reachable.append(Target(address, [device], card, found_by, is_split))
    for each in siblings:
        each.is_partition = True


def _targets_on(card: Accelerator, found: Discovery) -> list[Target]:
    return [each for each in found.reachable if each.card and each.card.id == card.id]


def _choose(name: str, found: Discovery, backends: Sequence[Backend]) -> None:
    """Adds the targets that one --device value names to `found.chosen`."""
    targets = [each for each in found.reachable if each.address == name]
    if not targets and name != CPU:
        try:
            card = resolve_device(name, found.cards, backends)
        except UnreadableDevice as problem:
            found.unresolved_names[name] = str(problem)
            return
        except ValueError as problem:
            others = "".join(f", {each.address}" for each in found.reachable if not each.card)
            raise ValueError(f"{problem}; there is also cpu{others}") from None
        targets = _targets_on(card, found)
        if name.startswith("mig-"):
            partitions = [(each, partition_of(each.engine_devices[0], card)) for each in targets]
            targets = [each for each, part in partitions if part and part.id.lower() == name]
        else:
            _note_unreached_partitions(card, found)
        if not targets and card not in found.unreachable_cards:
            found.unreachable_cards.append(card)
    found.chosen += [each for each in targets if each not in found.chosen]
