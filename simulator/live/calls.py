"""The kernel's answers to compute/compute.c, for one process. The caller holds the lock."""

from __future__ import annotations

import itertools
import math
import time

from simulator.live.books import NOT_ENFORCED, NOT_LIMITED, SHARED, Seat, Slice, divide
from simulator.live.driver import Answer, Driver

OK, NO_MEMORY, NO_DEVICE = 0, 2, 100

_LAUNCH_SECONDS = 0.04  # On a whole card.
_LINGER_SECONDS = 1.0  # A process stays busy between one launch and the next.
_DEFAULT_UNITS = 132


class Calls:
    def __init__(self, driver: Driver, seats: list[Seat]) -> None:
        self.driver, self.seats = driver, seats
        self._tickets = itertools.count(1)

    def start(self) -> Answer:
        return OK if self.seats else NO_DEVICE, len(self.seats)

    def describe(self, ordinal: int, is_seen: int) -> Answer:
        seat = self.seats[ordinal]
        card = self.driver.cards[seat.card]
        units = (seat.slice and seat.slice.units) or card.get("compute_units") or _DEFAULT_UNITS
        text = f"{card['address']} {card['uuid'] or '-'} {card['name'] or ''}"
        return OK, self._memory(seat, is_seen)[1], units, text

    def open(self, ordinal: int) -> Answer:
        seat = self.seats[ordinal]
        if not seat.has_context:
            if not self.driver.admits(seat):
                return (NO_DEVICE,)
            seat.has_context = True
            seat.blocks[0] = (self.driver.section["context_bytes"] or 0, True)
            self._note_account(seat)
        return OK, seat.card

    def memory(self, ordinal: int, is_seen: int) -> Answer:
        return OK, *self._memory(self.seats[ordinal], is_seen)

    def allocate(self, ordinal: int, size: int, is_seen: int) -> Answer:
        seat = self.seats[ordinal]
        limits = _limits(seat, is_seen)
        if limits and limits.crashes:
            seat.client.crash()
            return (NO_DEVICE,)
        if limits and not self.driver.has(NOT_ENFORCED):
            used, limit = self._charged(seat), limits.memory_bytes
            if limits.refuses_all or (limit is not None and used + size > limit):
                if limits.refusal:
                    figures = {"wanted": size, "used": used, "sum": used + size}
                    seat.client.say(limits.refusal.format(**figures, limit=limit or 0))
                return (NO_MEMORY,)
        if size > self._on_card(seat)[0]:
            return (NO_MEMORY,)
        seat.blocks[ticket := next(self._tickets)] = (size, limits is not None)
        self._note_use(seat)
        return OK, ticket

    def free(self, ticket: int) -> Answer:
        for seat in self.seats:
            if seat.blocks.pop(ticket, None):
                self._note_use(seat)
        return (OK,)

    def compute(self, ordinal: int, is_busy: int) -> Answer:
        seat = self.seats[ordinal]
        if seat.slice and seat.slice.refuses_all:
            return (NO_MEMORY,)
        if is_busy and seat.busy_until != math.inf:
            seat.lowest_share = 100.0
        seat.busy_until = math.inf if is_busy else 0.0
        settle(self.driver)
        return OK, round(seat.lowest_share * 10_000)

    def launch(self, ordinal: int) -> Answer:
        seat, now = self.seats[ordinal], time.monotonic()
        queued_until = max(now, seat.busy_until - _LINGER_SECONDS)
        seat.busy_until = math.inf
        settle(self.driver)
        seconds = _LAUNCH_SECONDS * 100 / seat.share
        seat.busy_until = queued_until + seconds + _LINGER_SECONDS
        return OK, round(seconds * 1e6)

    def _on_card(self, seat: Seat) -> tuple[int, int]:
        card = self.driver.cards[seat.card]
        total = card["memory_total_bytes"] or 0
        taken = sum(process["memory_bytes"] or 0 for process in card["processes"])
        taken += sum(each.held for each in self.driver.users(seat.card))
        return max(0, total - taken - (card.get(self.driver.reserve) or 0)), total

    def _memory(self, seat: Seat, is_seen: int) -> tuple[int, int]:
        free, total = self._on_card(seat)
        if (limits := _limits(seat, is_seen)) and limits.memory_bytes is not None:
            total = min(total, limits.memory_bytes)
            free = max(0, min(free, total - self._charged(seat)))
        return free, total

    def _charged(self, seat: Seat) -> int:
        if seat.slice and seat.slice.account and not self.driver.has(SHARED):
            return seat.slice.account(seat.charged)
        key = None if self.driver.has(SHARED) else seat.key
        return sum(each.charged for each in self.driver.users(seat.card, key) if each.slice)

    def _note_account(self, seat: Seat) -> None:
        if seat.slice and seat.slice.account:
            seat.slice.account(seat.charged)

    def _note_use(self, seat: Seat) -> None:
        self._note_account(seat)
        if seat.slice and seat.slice.on_use:
            seat.slice.on_use(self._charged(seat))


def settle(driver: Driver) -> None:
    """Divides each card again, among those who still compute."""
    now = time.monotonic()
    for seat in driver.seats:
        if seat.busy_until < now:
            seat.busy_until = 0.0
    for index in {seat.card for seat in driver.seats}:
        divide(driver.users(index), honours_limits=not driver.has(NOT_LIMITED))


def _limits(seat: Seat, is_seen: int) -> Slice | None:
    return None if seat.slice and seat.slice.by_preload and not is_seen else seat.slice
