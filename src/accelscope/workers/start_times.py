"""Computes the timeouts for starting a driver, which can take much longer than a reading.

A start has two steps, and either can be slow. A worker opens the library and lists the cards. Then
it attaches each card, by looking up the card's handle for the first time. docs/architecture.md
gives the figures.
"""

from __future__ import annotations

DEFAULT_TIMEOUT = 5.0
START_SECONDS = 60.0
_LONGEST_RETRY_SECONDS = 120.0


def start_timeout(timeout: float) -> float:
    """Returns the timeout for a start.

    A `timeout` below the default shows that the user wants a quick end, so it is not raised.
    """
    return timeout if timeout < DEFAULT_TIMEOUT else max(timeout, START_SECONDS)


class StartTimes:
    """One driver's start timeouts, which adapt to how long its earlier starts took."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._start = start_timeout(timeout)
        self._slowest_open = 0.0
        self._slowest_attach: float | None = None
        self.last_attached = 0.0  # On the monotonic clock.

    def opened(self, seconds: float) -> None:
        """Records how long a step of opening the library took."""
        self._slowest_open = max(self._slowest_open, seconds)

    def attached(self, began: float, now: float) -> None:
        """Records how long a card took to attach.

        A library may attach one card at a time, so the wait for the previous card is left out.
        """
        seconds = now - max(began, self.last_attached)
        self._slowest_attach = max(self._slowest_attach or 0.0, seconds)
        self.last_attached = now

    @property
    def attaches_slowly(self) -> bool:
        return (self._slowest_attach or 0.0) > self._timeout / 10

    def to_open(self, misses: int = 0) -> float:
        """Returns the timeout for opening the library, after `misses` timed-out starts in a row."""
        return self._grown(self._start, self._slowest_open, misses)

    def to_attach(self, misses: int = 0) -> float:
        """Returns the timeout for attaching a card.

        Once one card has attached, a card that takes much longer is treated as hung.
        """
        if self._slowest_attach is None:
            return self._grown(self._start, 0.0, misses)
        return self._grown(self._timeout, self._slowest_attach, misses)

    def to_stall(self) -> float:
        """Returns how long attaching cards may all be silent before each is retried alone."""
        if self._slowest_attach is None:
            return min(self._start / 2, 2 * self._timeout)
        return self._grown(self._timeout / 2, self._slowest_attach, 0)

    @staticmethod
    def _grown(least: float, slowest: float, misses: int) -> float:
        wanted = max(least * 2.0 ** min(misses, 20), 2 * slowest)
        return max(least, min(wanted, _LONGEST_RETRY_SECONDS))
