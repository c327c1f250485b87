"""Listening to the workers of all backends at once."""

from __future__ import annotations

import select
import time
from collections.abc import Sequence

from accelscope.workers.process import reap_the_killed, wait_briefly
from accelscope.workers.supervisor import Supervisor

_LONGEST_POLL_SECONDS = 3600.0


def listen(
    crews: Sequence[Supervisor],
    until: float = 0.0,
    grace: float | None = None,
    wake_read_fd: int | None = None,
    gather: float = 0.0,
) -> None:
    """Returns at `until`, or when no job is worth waiting for any more, whichever is later.

    With `grace`, the others get only that long once the first card has been read. It raises
    InterruptedError as soon as the descriptor `bell` can be read. With `gather`, it lets
    messages pile up for that long: a worker sends one before each call, and each wakes us.
    """
    while True:
        for crew in crews:
            crew.advance()
        now = time.monotonic()
        if grace is not None and any(card.result for c in crews for card in c.cards.values()):
            for crew in crews:
                crew.wait_no_longer_than(now + grace)
        end = max([until, *(crew.awaited_until() for crew in crews)])
        if now >= end:
            reap_the_killed()
            return
        poller = select.poll()
        if wake_read_fd is not None:
            poller.register(wake_read_fd, select.POLLIN)
        for crew in crews:
            for worker in crew.workers():
                worker.watch(poller)
        wake = min([end, now + _LONGEST_POLL_SECONDS, *(crew.next_alarm() for crew in crews)])
        if any(ready == wake_read_fd for ready, _ in poller.poll(max(wake - now, 0) * 1000)):
            raise InterruptedError
        if (pause := min(gather, wake - time.monotonic())) > 0:
            time.sleep(pause)


def shut_down(crews: Sequence[Supervisor]) -> None:
    """Gives the workers a moment to close their drivers, and then ends them."""
    workers = [worker for crew in crews for worker in crew.workers()]
    try:
        for worker in workers:
            worker.ask_to_leave()
        wait_briefly(workers)
    finally:
        for crew in crews:
            crew.stop()
    reap_the_killed(wait=True)
