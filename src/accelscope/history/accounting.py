"""Sums the held, busy and idle time and the energy of each owner from consecutive snapshots.

Live readings, recordings and the demo all go through `Accountant`. docs/history.md gives the rules.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import cast

from accelscope.history.answers import UNKNOWN_OWNER, UNUSED, Totals
from accelscope.history.clock import Interval, ReadingClock, time_of
from accelscope.history.shares import (
    WORKLOAD,
    Group,
    Member,
    OwnerShare,
    Workload,
    divided,
    divisions,
    energy_weights,
)
from accelscope.history.tally import (
    SERIES,
    UNOBSERVED_TIME,
    UNUSED_TIME,
    Account,
    ObservedSpan,
    Sums,
    Tally,
)
from accelscope.model.absent import Absent, Reason
from accelscope.model.figure import WATTS
from accelscope.model.snapshot import GROUPINGS, Accelerator, Owner, Process, Snapshot
from accelscope.model.usage import is_too_empty_for_a_process

SHORTEST_IDLE_MS = 300_000
WorkloadKey = tuple[str, str | Reason, Owner | Reason | None]  # The card's id, the user, the owner.
_SERIES_OF, _WHO = attrgetter(*SERIES), attrgetter("user", "owner")
_Piece = tuple[int, int]  # The start of a period, and how much of an interval lies in it.


class _Holder:
    """One owner on one card: its idle stretch and, for a workload, what has not been taken yet."""

    __slots__ = ("account", "idle_ms", "totals", "uncounted")

    def __init__(self, member: Member) -> None:
        self.account = cast(Account, member)
        self.totals = Tally() if member[0] == WORKLOAD else None
        self.idle_ms = 0
        self.uncounted: dict[int, int] = {}  # By period, while the stretch is still too short.


class _Card:
    """What is remembered of a card from one reading to the next."""

    def __init__(self, card_id: str) -> None:
        self.last: Accelerator | None = None  # The previous reading, if that one was observed.
        self.whole = _Holder(("card", card_id.encode(errors="replace").decode()))
        self.holders: dict[Member, _Holder] = {}
        self.divisions: list[list[tuple[tuple[int, ...], list[_Holder]]]] = []
        self._who: Sequence[object] = []
        self._ahead_mj = 0  # What was charged by the power while the energy counter stood still.

    def regroup(self, processes: Sequence[Process]) -> list[_Holder]:
        """Follows a change of the processes, and returns the owners that have left."""
        if (who := list(map(_WHO, processes))) == self._who:
            return []
        self._who, before, self.holders = who, self.holders, {}

        def holders_of(group: Group) -> tuple[tuple[int, ...], list[_Holder]]:
            for member in group[1]:
                self.holders[member] = before.get(member) or _Holder(member)
            return group[0], [self.holders[member] for member in group[1]]

        self.divisions = [list(map(holders_of, each)) for each in divisions(processes)]
        return [holder for member, holder in before.items() if member not in self.holders]

    def energy_until(self, card: Accelerator, length: int, slack: int) -> int | Absent:
        """Returns the millijoules since the last reading: by the counter, or else by the power."""
        power = card.power_usage_watts
        by_power = power if isinstance(power, Absent) else round(power * length)
        now, before = card.energy_joules, (self.last or card).energy_joules
        if isinstance(now, Absent) or isinstance(before, Absent):
            self._ahead_mj = 0
            return by_power
        counted = round(now * 1000) - round(before * 1000)
        if not 0 <= counted <= WATTS[1] * (length + slack):  # It was reset, or wrapped.
            self._ahead_mj = 0
            return by_power
        if counted == 0 and isinstance(by_power, int):  # It is updated rarely, or never.
            self._ahead_mj += by_power
            return by_power
        repaid = min(counted, self._ahead_mj)
        self._ahead_mj -= repaid
        return counted - repaid

    def interrupt(self) -> None:
        """Ends every idle stretch, because nobody knows what happened next."""
        self.last, self._ahead_mj = None, 0
        for holder in (self.whole, *self.holders.values()):
            holder.idle_ms, holder.uncounted = 0, {}


class Accountant:
    """Is fed snapshots in order, and sums them by period and owner. It does no I/O.

    A reading stands for the time since the one before, as the drivers' own figures do.
    """

    def __init__(self, interval: float, period_ms: int, cuts: Iterable[int] = ()) -> None:
        """Periods start at the multiples of `period_ms`, and at each time in `cuts`."""
        self.period_ms = period_ms
        self._cuts = sorted(cuts)
        self._clock = ReadingClock(interval)
        self._cards: dict[str, _Card] = {}
        self._last_time: int | None = None
        self._sums = Sums()
        self._increments: dict[WorkloadKey, Tally] = {}

    @property
    def pending_periods(self) -> int:
        return len(self._sums.tallies)

    def take(self) -> Sums:
        """Returns what has been summed since the last call."""
        sums, self._sums = self._sums, Sums()
        return sums

    def take_increments(self) -> dict[WorkloadKey, Totals]:
        """Returns what each workload was charged since the last call, even if it has ended."""
        for card_id, card in self._cards.items():
            for holder in card.holders.values():
                self._collect(card_id, holder)
        increments, self._increments = self._increments, {}
        return {key: _totals(tally) for key, tally in increments.items()}

    def _collect(self, card_id: str, holder: _Holder) -> None:
        if tally := holder.totals:
            holder.totals = Tally()
            if tally.held_ms or tally.busy_us is not None:
                key = card_id, *cast(Workload, holder.account[1])
                self._increments.setdefault(key, Tally()).add(tally)

    def add(self, snapshot: Snapshot, uptime: float | None = None) -> Interval | None:
        """Accounts for the next snapshot, and returns the time that it stands for."""
        if (time := time_of(snapshot)) is None:
            return None
        interval = self._clock.advance(time, uptime)
        self._extend_runs(interval)
        pieces = self._pieces(interval)
        unread = dict(self._cards)
        memory: dict[Account, tuple[int | None, Reason | None]] = {}
        for reading in snapshot.accelerators:
            if (card := unread.pop(reading.id, None)) is None:
                if reading.id in self._cards:  # It is listed twice.
                    continue
                card = self._cards[reading.id] = _Card(reading.id)
            self._add_figures(card.whole.account[1], reading, pieces)
            if interval.missed:
                card.interrupt()
            if (processes := _observed_processes(reading)) is None:
                unread[reading.id] = card
                continue
            for holder in card.regroup(processes):
                self._collect(reading.id, holder)
            if card.last is None:  # The time up to this reading is unknown, but its memory counts.
                self._add_time(UNOBSERVED_TIME, pieces)
                self._charge(card, reading, processes, [(pieces[-1][0], 0)], memory)
            else:
                self._charge(card, reading, processes, pieces, memory)
            card.last = reading
        for card in unread.values():
            card.interrupt()
            self._add_time(UNOBSERVED_TIME, pieces)
        self._add_peaks(memory, pieces)
        return interval

    def _extend_runs(self, interval: Interval) -> None:
        runs = self._sums.runs
        if not runs or interval.start != self._last_time:
            runs.append(
                ObservedSpan(self._last_time, interval.start, interval.missed * len(self._cards))
            )
        runs[-1].last = self._last_time = interval.end

    def _pieces(self, interval: Interval) -> list[_Piece]:
        """Splits an interval where a period ends. One of no length is one piece."""
        time, pieces = interval.start, list[_Piece]()
        while not pieces or time < interval.end:
            start = time - time % self.period_ms
            end = min(start + self.period_ms, interval.end)
            for cut in self._cuts:
                start, end = (max(start, cut), end) if cut <= time else (start, min(end, cut))
            pieces.append((start, end - time))
            time = end
        return pieces

    def _tally(self, period: int, account: Account) -> Tally:
        try:
            return self._sums.tallies[period][account]
        except KeyError:
            tally = self._sums.tallies.setdefault(period, {})[account] = Tally()
            return tally

    def _add_time(self, account: Account, pieces: list[_Piece]) -> None:
        for period, length in pieces:
            if length:
                self._tally(period, account).held_ms += length

    def _add_figures(self, card_id: str, reading: Accelerator, pieces: list[_Piece]) -> None:
        for period, length in pieces:
            cards = self._sums.figures.setdefault(period, {})
            sums = cards.get(card_id) or cards.setdefault(card_id, [0.0] * (2 * len(SERIES)))
            for position, value in enumerate(_SERIES_OF(reading)):
                if not isinstance(value, Absent):
                    sums[2 * position] += length
                    sums[2 * position + 1] += value * length

    def _charge(
        self,
        card: _Card,
        reading: Accelerator,
        processes: Sequence[Process],
        pieces: list[_Piece],
        memory: dict[Account, tuple[int | None, Reason | None]],
    ) -> None:
        """Charges an interval of one card to its owners, in every grouping."""
        lengths = [length for _, length in pieces]
        energy = card.energy_until(reading, sum(lengths), self._clock.longest)
        energies: Sequence[int | Absent] = (
            divided(energy, lengths)
            if len(pieces) > 1 and isinstance(energy, int)
            else [energy] * len(pieces)
        )
        is_complete = not reading.processes_incomplete
        shares = {
            positions: OwnerShare(
                reading,
                [processes[position] for position in positions],
                is_complete and len(positions) == len(processes),
            )
            for positions in {positions for each in card.divisions for positions, _ in each}
        }
        whole = _whole_share(reading, processes)
        memory[card.whole.account] = whole.memory, whole.no_memory
        for piece, amount in zip(pieces, energies, strict=True):
            self._charge_share([card.whole], whole, piece, amount, bool(processes))
            if not processes:
                self._add_time(UNUSED_TIME, [piece])
                self._charge_energy(((by, UNUSED) for by in GROUPINGS), piece, amount)
        for division in card.divisions:
            weights = energy_weights(reading, [shares[positions] for positions, _ in division])
            for piece, amount in zip(pieces, energies, strict=True):
                parts: Sequence[int | Absent] = (
                    divided(amount, weights) if isinstance(amount, int) else [amount] * len(weights)
                )
                for (positions, holders), part in zip(division, parts, strict=False):
                    self._charge_share(holders, shares[positions], piece, part, True)
                if weights[-1]:
                    stored = (each.account[0] for each in division[0][1] if not each.totals)
                    self._charge_energy(((by, UNKNOWN_OWNER) for by in stored), piece, parts[-1])
            for positions, holders in division:
                _add_memory(memory, holders, shares[positions])

    def _charge_share(
        self,
        holders: list[_Holder],
        share: OwnerShare,
        piece: _Piece,
        energy: int | Absent,
        is_held: bool,
    ) -> None:
        period, length = piece
        busy = None if share.load is None else round(share.load * 10 * length)
        idle, no_busy = share.idle, _lasting(share.no_load)
        for holder in holders:
            tally = holder.totals or self._tally(period, holder.account)
            if is_held:
                tally.held_ms += length
            if busy is not None:
                tally.busy_us = (tally.busy_us or 0) + busy
            if no_busy:
                tally.no_busy = no_busy
            if isinstance(energy, int):
                tally.energy_mj = (tally.energy_mj or 0) + energy
            else:
                tally.no_energy = _lasting(energy.reason) or tally.no_energy
            if isinstance(idle, Absent):
                tally.no_idle = _lasting(idle.reason) or tally.no_idle
            elif tally.idle_ms is None:
                tally.idle_ms = 0
            if idle is True:
                self._add_idle(holder, period, length)
            elif holder.idle_ms:
                holder.idle_ms, holder.uncounted = 0, {}

    def _add_idle(self, holder: _Holder, period: int, length: int) -> None:
        """Extends an idle stretch. Once it is long enough, its earlier periods are charged too."""
        holder.idle_ms += length
        uncounted = holder.uncounted
        uncounted[period] = uncounted.get(period, 0) + length
        if holder.idle_ms >= SHORTEST_IDLE_MS:
            for earlier, amount in uncounted.items():
                tally = holder.totals or self._tally(earlier, holder.account)
                tally.idle_ms = (tally.idle_ms or 0) + amount
            uncounted.clear()

    def _charge_energy(
        self, accounts: Iterable[Account], piece: _Piece, energy: int | Absent
    ) -> None:
        """Charges energy to rows that stand for no listed process."""
        # The counter moves on also in an interval of no length, as across a step of the clock.
        for account in accounts if piece[1] or (isinstance(energy, int) and energy) else ():
            tally = self._tally(piece[0], account)
            if account[1] == UNUSED:
                tally.busy_us = tally.idle_ms = tally.peak_bytes = 0
            if isinstance(energy, int):
                tally.energy_mj = (tally.energy_mj or 0) + energy
            else:
                tally.no_energy = _lasting(energy.reason) or tally.no_energy

    def _add_peaks(
        self, memory: dict[Account, tuple[int | None, Reason | None]], pieces: list[_Piece]
    ) -> None:
        for period, _ in pieces:
            tallies = self._sums.tallies.get(period, {})
            for account, (size, why) in memory.items():
                if tally := tallies.get(account):
                    if size is not None and size >= (tally.peak_bytes or 0):
                        tally.peak_bytes = size
                    if why:
                        tally.no_memory = _lasting(why) or tally.no_memory


def _observed_processes(card: Accelerator) -> Sequence[Process] | None:
    """Returns the card's processes, or None if nothing says whether anybody is on it."""
    if isinstance(card.processes, Absent):
        return None
    is_unknown = card.processes_incomplete and not is_too_empty_for_a_process(card)
    return None if is_unknown and not card.processes else card.processes


def _whole_share(card: Accelerator, processes: Sequence[Process]) -> OwnerShare:
    """Returns the card's own figures. It is idle only while it is held, and all on it are idle."""
    share = OwnerShare(card, processes, is_alone=True)
    load, used = card.cores_utilization_percent, card.memory_used_bytes
    share.load, share.no_load = (None, load.reason) if isinstance(load, Absent) else (load, None)
    share.memory, share.no_memory = (
        (None, used.reason) if isinstance(used, Absent) else (used, None)
    )
    if not processes or share.load:
        share.idle = False
    return share


def _add_memory(
    memory: dict[Account, tuple[int | None, Reason | None]],
    holders: list[_Holder],
    share: OwnerShare,
) -> None:
    """Adds a share to what its owners hold on the other cards."""
    own = share.memory, share.no_memory
    for holder in holders:
        if holder.totals:
            continue
        if (other := memory.get(holder.account)) is None:
            memory[holder.account] = own
        else:
            size = other[0] if share.memory is None else (other[0] or 0) + share.memory
            memory[holder.account] = size, other[1] or share.no_memory


def _lasting(reason: Reason | None) -> Reason | None:
    """Drops the absences of a process's first and last reading, which nearly every sum has."""
    return None if reason is Reason.NO_BASELINE or reason is Reason.EXITED else reason


def _totals(tally: Tally) -> Totals:
    busy, idle, energy = tally.busy_us, tally.idle_ms, tally.energy_mj
    return Totals(
        tally.held_ms / 1000,
        None if busy is None else busy / 1e6,
        None if idle is None else idle / 1000,
        None if energy is None else energy / 1000,
    )
