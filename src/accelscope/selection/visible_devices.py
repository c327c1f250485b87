"""Reads and builds CUDA_VISIBLE_DEVICES and the other vendors' equivalents."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator
from accelscope.selection.candidates import Candidate, Rejection, candidates_of
from accelscope.vendors.catalog import VisibleDevices

_SYCL_SELECTOR, _LEVEL_ZERO = "ONEAPI_DEVICE_SELECTOR", "level_zero:"
_FAILURE_REASONS = (Reason.DEVICE_LOST, Reason.DRIVER_ERROR, Reason.TIMED_OUT, Reason.CRASHED)
_MIG_BY_IDS = re.compile("mig-(gpu-[^/]+)/([0-9]{1,9})/([0-9]{1,9})")
_MIG_BY_INDEX = re.compile("([0-9]{1,9}):([0-9]{1,9})")
# The candidates behind one of the runtime's device numbers. Empty if the device is not a known
# card.
Slot = list[Candidate]


class DeviceNumbering:
    """One vendor's cards as its runtime numbers them, and which of them the environment hides."""

    def __init__(
        self,
        rules: VisibleDevices,
        cards: Sequence[Accelerator],
        host: Host,
        environment: Mapping[str, str],
        for_container: bool,
        wants_numbers: bool = False,
    ) -> None:
        self.variable = rules.container_variable if for_container else rules.variable
        self._rules = rules
        self._cards = cards
        self._environment = environment
        self._for_container = for_container
        self._wants_numbers = wants_numbers
        # By position: a container or a Slurm job renumbers its cards from 0.
        self._slots = [candidates_of(card) for card in cards]
        if rules.counts_kfd_nodes:
            self._slots = _kfd_slots(host, cards) or self._slots
        self._numbers = {
            candidate.id: n for n, slot in enumerate(self._slots) for candidate in slot
        }
        self._hidden = self._hidden_by_the_caller()

    def why_not(self, candidate: Candidate, count: int) -> Rejection | None:
        """Returns why the variable cannot give this candidate to a program, or None if it can."""
        why = self._hidden.get(candidate.id)
        if self.variable is None:
            why = "no variable is known that gives it to a container"
        elif candidate.id not in self._numbers:
            why = "KFD does not show it, so no compute runtime can use it"
        elif candidate.partition and not self._is_mig(candidate):
            why = "it is a partition, and no way to name one is known"
        elif candidate.partition and count > 1:
            why = "it is a MIG instance, and a CUDA process uses only one"
        # The caller's variable may name a suspended card by a UUID that has not been read yet.
        names_ids = "GPU-" in self._environment.get(self._rules.variable, "").upper()
        may_be_named = candidate.is_asleep and not candidate.is_identified and names_ids
        return Rejection(why, is_final=True, needs_waking=may_be_named) if why else None

    def ordered(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Returns the candidates in the order in which the program will number them."""
        if self._rules.is_ascending:
            return sorted(candidates, key=lambda candidate: self._numbers[candidate.id])
        return list(candidates)

    def environment_for(self, candidates: Sequence[Candidate]) -> dict[str, str]:
        """Returns the variables that select these candidates. The one that names them is first."""
        rules, by_id = self._rules, all(map(self._has_id, candidates))
        if self._for_container:
            drops = rules.container_id_drops
            names = [o.id.removeprefix(drops) if by_id else str(o.card.index) for o in candidates]
            return {str(self.variable): ",".join(names)}
        by_id = by_id and not (self._wants_numbers and self._numbers_are_reliable())
        names = [
            candidate.id if by_id else str(self._numbers[candidate.id]) for candidate in candidates
        ]
        settings = {rules.variable: ",".join(names)} | dict(() if by_id else rules.numbering)
        everything = ",".join(map(str, range(len(candidates))))
        # Renumber the inner variables, whose old values would point past the new list.
        for inner in filter(None, (rules.always_sets, *self._inner_variables())):
            settings[inner] = _LEVEL_ZERO + everything if inner == _SYCL_SELECTOR else everything
        return settings

    def _numbers_are_reliable(self) -> bool:
        """False if a card is in MIG mode or failing, since CUDA may then number cards otherwise."""
        for card in self._cards:
            used = card.memory_used_bytes
            if card.mig_mode is True or (
                isinstance(used, Absent) and used.reason in _FAILURE_REASONS
            ):
                return False
        return True

    def _has_id(self, candidate: Candidate) -> bool:
        return candidate.id.startswith(self._rules.id_prefixes)

    def _is_mig(self, candidate: Candidate) -> bool:
        return candidate.id.startswith("MIG-") and self._has_id(candidate)

    def _inner_variables(self) -> list[str]:
        """Lists the set variables that choose among the cards that the main one leaves.

        A SYCL selector without a number, such as level_zero:gpu, hides no card and is left out.
        """
        return [
            name
            for name in self._rules.inner_variables
            if (value := self._environment.get(name)) is not None
            and (name != _SYCL_SELECTOR or re.search("[0-9]", value))
        ]

    def _hidden_by_the_caller(self) -> dict[str, str]:
        """Maps the id of each candidate that the environment hides to the reason.

        A scheduler's variable says which cards belong to the caller, so only those may be picked.
        """
        hidden: dict[str, str] = {}
        slots = self._slots
        for name in (self._rules.variable, *self._inner_variables()[:1]):
            if (value := self._environment.get(name)) is None:
                continue
            entries = [entry.strip() for entry in value.removeprefix(_LEVEL_ZERO).split(",")]
            left, why = _narrowed(slots, entries), f"{name}={value[:200]} leaves it out"
            if len(left) < len(slots) and entries[0].isdecimal() and self._order_is_unknown():
                left = []
                why = (
                    f"{name}={value[:200]} counts unlike cards fastest first; "
                    "use UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
                )
            kept = {candidate.id for slot in left for candidate in slot}
            hidden |= {
                candidate.id: why
                for slot in slots
                for candidate in slot
                if candidate.id not in kept
            }
            slots = left
        return hidden

    def _order_is_unknown(self) -> bool:
        """Whether the runtime numbers the cards fastest first, and they are of different models."""
        rules = self._rules
        is_set = all(self._environment.get(name) == value for name, value in rules.numbering)
        if is_set or not rules.counts_fastest_first:
            return False
        # A card that did not answer has its name from sysfs, which may differ for the same model.
        names = {c.name for c in self._cards if not isinstance(c.driver_version, Absent)}
        return (
            len(names) > 1 or len({c.pci_id for c in self._cards if isinstance(c.pci_id, str)}) > 1
        )


def mig_instance_named(name: str, cards: Sequence[Accelerator]) -> list[Candidate]:
    """Finds the MIG instance that MIG-GPU-UUID/GI/CI or GPU:MIG names. The UUID may be a prefix.

    Returns a list of one candidate, or an empty list.
    """
    name = name.strip().lower()
    divided = [card for card in cards if card.mig_mode is True]
    if match := _MIG_BY_INDEX.fullmatch(name):
        index, position = int(match[1]), int(match[2])
        candidates = [
            candidate
            for card in divided
            if card.index == index
            for candidate in candidates_of(card)
        ]
        return candidates[position : position + 1]
    if not (match := _MIG_BY_IDS.fullmatch(name)):
        return []
    named = [card for card in divided if card.id.lower().startswith(match[1])]
    wanted = int(match[2]), int(match[3])
    return [
        candidate
        for candidate in (candidates_of(named[0]) if len(named) == 1 else ())
        if (part := candidate.partition)
        and (part.gpu_instance_id, part.compute_instance_id) == wanted
    ]


def _narrowed(slots: list[Slot], entries: list[str]) -> list[Slot]:
    """Applies a device list as CUDA does: in order, up to the first invalid or ambiguous entry."""
    left = []
    for entry in entries:
        slot = _slot_named(slots, entry)
        if slot is None:
            break
        if slot not in left:
            left.append(slot)
    return left


def _slot_named(slots: list[Slot], entry: str) -> Slot | None:
    if re.fullmatch("[0-9]{1,9}", entry):
        return slots[int(entry)] if int(entry) < len(slots) else None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)+", entry):
        return []  # One tile of an Intel card, which gives no right to the whole.
    if instance := mig_instance_named(entry, [slot[0].card for slot in slots if slot]):
        return instance
    start = entry.lower()
    found = [slot for slot in slots if slot and slot[0].card.id.lower().startswith(start)] or [
        [candidate]
        for slot in slots
        for candidate in slot
        if candidate.id.lower().startswith(start)
    ]
    return found[0] if len(found) == 1 and "-" in entry else None


def _kfd_slots(host: Host, cards: Sequence[Accelerator]) -> list[Slot]:
    """Orders the cards by KFD node as ROCm does, which may differ from the bus order."""
    from accelscope.vendors.common.kfd import nodes_of, read_topology

    topology = read_topology(host, {})
    slots: dict[str, Slot] = {node.folder: [] for node in topology.nodes}
    for card in cards:
        if isinstance(card.bus_address, str):
            driver = card.driver if isinstance(card.driver, str) else None
            for node in nodes_of(host, topology, card.bus_address, driver)[:1]:
                slots[node.folder] = candidates_of(card)
    return list(slots.values())
