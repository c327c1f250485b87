"""Compares the cards in a vendor tool's listing with snapshots taken before and after it.

It does no I/O, so that stored evidence can be judged again. Cards are never matched by index,
because tools and libraries number them differently, and never by the figures being compared.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from accelscope.crosscheck.compare_processes import Pair, judge_processes
from accelscope.crosscheck.verdicts import (
    AGREES,
    DISAGREES,
    NO_SECOND_SOURCE,
    TOTAL,
    USED,
    ComparedSubject,
    ComparisonFinding,
    ComparisonRow,
    compare_sizes,
    downgraded,
    same_card,
    subject_of,
    without_ours,
    without_theirs,
)
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.vendors.common.listing import (
    ListedCard,
    Processes,
    Tool,
    ToolListing,
    not_understood,
)

_UNLISTED = Absent(Reason.UNSUPPORTED, "it lists no one card with this address or UUID")
_UNMATCHED = Absent(
    Reason.UNSUPPORTED,
    "it prints no bus address, and no test workload showed which of its cards this is",
)
_ON_UNLISTED_CARD = not_understood("a process is on a card that it does not list")
_IN_PARTS = Absent(Reason.UNSUPPORTED, "it lists each partition as a card")
# Matches the name that accelscope shows for a card whose driver gave none.
_IDS_FOR_A_NAME = re.compile(r".* device \[[0-9a-f:]+\]")


def judge(
    manufacturer: str,
    tool: Tool,
    listing: ToolListing,
    before: Snapshot,
    after: Snapshot,
    workloads: Mapping[str, int],
) -> list[ComparisonFinding]:
    """Compares each card's name, memory and processes, and reports cards that only the tool has."""
    ours = [card for card in after.accelerators if card.manufacturer == manufacturer]
    theirs = [] if isinstance(listing.cards, Absent) else listing.cards
    by_id = matched(ours, listing, workloads)
    rest = [listed for listed in theirs if listed not in by_id.values()]
    unlisted = _UNMATCHED if any(not each.bus_address for each in rest) else _UNLISTED
    processes, keys = listing.processes, {listed.key for listed in theirs}
    if isinstance(processes, Processes) and any(set(row.cards) - keys for row in processes.rows):
        processes = processes._replace(incomplete=processes.incomplete or _ON_UNLISTED_CARD)
    pairs = []
    for card in ours:
        listed = listing.cards if isinstance(listing.cards, Absent) else by_id.get(card.id)
        if sum(is_part_of(each, card) for each in theirs) > 1:
            listed = _IN_PARTS
        pairs.append(Pair(same_card(before, card) or card, card, listed or unlisted))
    return [
        *(finding for pair in pairs for finding in _card(tool, pair)),
        *judge_processes(tool, processes, pairs),
        *_tool_only_cards(
            ComparedSubject(manufacturer, None, tool.name, "id"),
            rest,
            len(ours) - len(by_id),
            after,
        ),
    ]


def matched(
    ours: Sequence[Accelerator], listing: ToolListing, workloads: Mapping[str, int] = {}
) -> dict[str, ListedCard]:
    """Maps the ids of one vendor's cards to the tool's cards, leaving out uncertain matches.

    `workloads` maps a card's id to the pid of the test workload, if the card's memory showed it.
    """
    theirs = [] if isinstance(listing.cards, Absent) else listing.cards
    pairs = identified(ours, theirs)
    for card in (card for card in ours if card.id not in pairs):
        is_only_card = len(ours) == len(theirs) == 1
        found = theirs if is_only_card else _holding(workloads.get(card.id), listing)
        if len(found) == 1 and found[0] not in pairs.values() and _may_be(found[0], card):
            pairs[card.id] = found[0]
    return pairs


def identified(ours: Sequence[Accelerator], theirs: Sequence[ListedCard]) -> dict[str, ListedCard]:
    """Matches cards by UUID, then by address. Chips that share an address are paired in order."""
    pairs = {
        card.id: listed
        for card in ours
        for listed in theirs
        if listed.uuid and listed.uuid.lower() == card.id.lower()
    }
    rest = [listed for listed in theirs if listed not in pairs.values()]
    for address in {listed.bus_address for listed in rest} - {None}:
        mine = [card.id for card in ours if card.bus_address == address and card.id not in pairs]
        others = [listed for listed in rest if listed.bus_address == address]
        if len(mine) == len(others):
            pairs |= zip(mine, others, strict=True)
    return pairs


def _holding(pid: int | None, listing: ToolListing) -> list[ListedCard]:
    """Returns the one card on which the tool lists this pid, if its process list is complete."""
    cards, processes = listing
    if isinstance(cards, Absent) or isinstance(processes, Absent) or processes.incomplete:
        return []
    keys = {key for row in processes.rows if row.pid == pid for key in row.cards}
    return [listed for listed in cards if listed.key in keys] if len(keys) == 1 else []


def _may_be(listed: ListedCard, card: Accelerator) -> bool:
    """Returns False if the tool's card has a UUID or an address that shows it is another card."""
    return not listed.uuid and not (listed.bus_address and isinstance(card.bus_address, str))


def is_part_of(listed: ListedCard, card: Accelerator) -> bool:
    """Whether a card that the tool lists is really a partition of `card`.

    Some tools list each partition as a card, and number it in the address's last digit.
    """
    return (
        isinstance(card.partitions, tuple)
        and bool(card.partitions)
        and isinstance(card.bus_address, str)
        and (listed.bus_address or "")[:-1] == card.bus_address[:-1]
    )


def _card(tool: Tool, pair: Pair) -> Iterator[ComparisonFinding]:
    before, card, listed = pair
    if isinstance(listed, Absent):
        listed = ListedCard("", None, None, listed, listed, listed)
    subject = subject_of(card, tool.name)
    yield ComparisonFinding(_name(subject.about("name"), tool, card, listed.name))
    sizes = (before.memory_total_bytes, card.memory_total_bytes)
    total = compare_sizes(subject.about(TOTAL), *sizes, listed.memory_total)
    whole, reserve = card.memory_total_bytes, card.memory_reserved_bytes
    if tool.total_may_omit_reserve and isinstance(whole, int) and isinstance(reserve, int):
        net = compare_sizes(
            subject.about(TOTAL), whole - reserve, whole - reserve, listed.memory_total
        )
        if total.row.verdict == DISAGREES and net.row.verdict == AGREES:
            total = ComparisonFinding(
                net.row._replace(detail=f"less the reserve, {net.row.detail}")
            )
    sizes = (before.memory_used_bytes, card.memory_used_bytes)
    used = compare_sizes(subject.about(USED), *sizes, listed.memory_used)
    shared = "the card shares the host's memory, which the tool counts otherwise"
    for finding in (total, used):
        yield downgraded(finding, shared if card.memory_kind == "unified" else None)


def _name(
    subject: ComparedSubject, tool: Tool, card: Accelerator, theirs: str | Absent
) -> ComparisonRow:
    ours = card.name
    if isinstance(ours, Absent):
        return without_ours(subject, ours, theirs)
    if isinstance(theirs, Absent):
        return without_theirs(subject, ours, theirs)
    mine, other = (re.sub(r"[\W_]", "", name).lower() for name in (ours, theirs))
    if mine and other and (mine == other or (theirs.endswith("...") and mine.startswith(other))):
        return subject.row(AGREES, "the names are the same", ours, theirs)
    if not mine or _IDS_FOR_A_NAME.fullmatch(ours):
        was_read = not isinstance(card.memory_total_bytes, Absent)
        why = Absent(Reason.INVALID_DATA, "the driver gave no name")
        return without_ours(subject, why if was_read else _unread(card), theirs)
    if tool.names_as_library:
        return subject.row(DISAGREES, "the names differ", ours, theirs)
    return subject.row(NO_SECOND_SOURCE, "the tool has names of its own", ours, theirs)


def _unread(card: Accelerator) -> Absent:
    assert isinstance(card.memory_total_bytes, Absent)
    return card.memory_total_bytes


def _tool_only_cards(
    subject: ComparedSubject, theirs: list[ListedCard], unmatched: int, after: Snapshot
) -> Iterator[ComparisonFinding]:
    """Reports the tool's cards that accelscope does not list.

    `unmatched` counts accelscope's cards that have no match. One vendor's tool may list another
    vendor's cards, which accelscope shows under their own vendor.
    """
    cards = after.accelerators
    taken = list(identified(cards, theirs).values())
    unplaced = any(
        card.manufacturer == subject.manufacturer and not isinstance(card.bus_address, str)
        for card in cards
    )
    backend = next((each for each in after.backends if each.name == subject.manufacturer), None)
    for listed in theirs:
        if listed in taken or any(is_part_of(listed, card) for card in cards):
            continue
        if not listed.bus_address and len(theirs) - len(taken) <= unmatched:
            continue  # It may be one of the unmatched cards, whose own rows say so.
        mark = listed.uuid or listed.bus_address or listed.key
        detail = f"{subject.source} lists this card, and accelscope does not"
        if not listed.bus_address and unmatched:
            detail = (
                f"{subject.source} lists more cards than accelscope, and this may be one of them"
            )
        if backend and backend.detail:
            detail += f" (the backend is {backend.state}: {backend.detail})"
        finding = ComparisonFinding(subject.row(DISAGREES, detail, None, mark), part=listed.key)
        yield downgraded(finding, "a card has no address to match by" if unplaced else None)
