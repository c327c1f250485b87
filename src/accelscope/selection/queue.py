"""Keeps the commands that wait for cards in their order of arrival, and lets one choose at a time.

A waiting command holds a ticket for each card that it could use. Like a claim, a ticket is a name
in the abstract socket namespace, so it ends with its process. The name is:

    accelscope/claim-queue/DIGEST/UID/PID/PIDNS/ARRIVAL/EXPIRY

Both times are milliseconds since the machine started. A ticket must be renewed before it expires,
so a command that is stopped or stuck does not hold up the others.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelscope.attribution.users import account
from accelscope.host.claims import PREFIX, claim_digest, pid_namespace
from accelscope.host.files import Host
from accelscope.host.sockets import bind_name, close_all, list_names

TICKET_SECONDS = 10.0
_TICKETS = PREFIX + b"-queue/"
_TURN_SECONDS, _POLL_SECONDS = 3.0, 0.005


class _Waiter(NamedTuple):
    """A waiting command. Waiters sort in their order of arrival."""

    arrival: int
    uid: int
    pid: int
    namespace: int


class Queue:
    """One command's place among those that wait. It arrives when this object is made."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._own = _Waiter(_now(), os.geteuid(), os.getpid(), pid_namespace())
        self._held: list[int] = []
        self._earlier: set[_Waiter] | None = None

    def wait_for(self, card_ids: Sequence[str]) -> None:
        """Takes or renews the tickets for these cards, and gives up any others."""
        old, self._held = self._held, []
        arrival, uid, pid, namespace = self._own
        numbers = (uid, pid, namespace, arrival, _now() + int(TICKET_SECONDS * 1000))
        for card_id in card_ids:
            digest = claim_digest(self._host, card_id).encode()
            bind_name(_TICKETS + b"%s/%d/%d/%d/%d/%d" % (digest, *numbers), self._held)
        close_all(old)

    def leave(self) -> None:
        close_all(self._held)

    def ahead(self, card_ids: Sequence[str]) -> dict[str, str]:
        """Maps each card that an earlier command is waiting for to the first such command.

        Only the commands that were there at the first look can be ahead, so a false time of arrival
        gains nothing.
        """
        tickets = list(self._tickets())
        if self._earlier is None:
            self._earlier = {waiter for waiter, _, _ in tickets if waiter < self._own}
        now, first = _now(), {}
        for waiter, digest, expiry in sorted(tickets, reverse=True):
            if waiter in self._earlier and 0 <= expiry - now <= TICKET_SECONDS * 1000:
                first[digest] = waiter
        waiters = ((each, first.get(claim_digest(self._host, each))) for each in card_ids)
        return {card_id: self._describe(waiter) for card_id, waiter in waiters if waiter}

    def _tickets(self) -> Iterator[tuple[_Waiter, str, int]]:
        for name, owner in list_names(self._host, _TICKETS).items():
            digest, *parts = name.split(b"/")
            if len(parts) == 5 and all(map(bytes.isdigit, parts)):
                uid, pid, namespace, arrival, expiry = map(int, parts)
                waiter = _Waiter(arrival, uid if owner is None else owner, pid, namespace)
                yield waiter, digest.decode(errors="replace"), expiry

    def _describe(self, waiter: _Waiter) -> str:
        user = account(self._host, waiter.uid) if waiter.uid < 1 << 32 else None
        name = user.name if user else f"uid {waiter.uid}"
        return f"{name} (pid {waiter.pid})" if waiter.namespace == self._own.namespace else name


@contextlib.contextmanager
def selection_lock(host: Host) -> Iterator[None]:
    """Lets one command at a time choose and claim cards.

    Otherwise a command could be refused because of a share that another is about to withdraw. No
    card is overcommitted without this, so a holder that does not let go is soon ignored.
    """
    name = PREFIX + b"-turn/" + claim_digest(host, "").encode()
    held: list[int] = []
    deadline = time.monotonic() + _TURN_SECONDS
    while not bind_name(name, held) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        close_all(held)


def _now() -> int:
    return int(time.monotonic() * 1000)
