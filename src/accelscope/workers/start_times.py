"""How long a driver may take to start. docs/architecture.md gives the reasons.

A start has two steps, and either can be slow: a worker opens the library and lists the cards, and
then it attaches each card, by looking up its handle for the first time.
"""

from __future__ import annotations

DEFAULT_TIMEOUT = 5.0
START_SECONDS = 60.0
_LONGEST_RETRY_SECONDS = 120.0


def start_timeout(timeout: float) -> float:
    """The deadline for a start. A timeout below the default asks for a quick end, and gets it."""
    return timeout if timeout < DEFAULT_TIMEOUT else max(timeout, START_SECONDS)


class StartTimes:
    """One driver's deadlines for starting, which follow how long it was seen to take."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._start = start_timeout(timeout)
        self._slowest_open = 0.0
        self._slowest_attach: float | None = None
        self.last_attached = 0.0  # On the monotonic clock.

    def opened(self, seconds: float) -> None:
        self._slowest_open = max(self._slowest_open, seconds)

    def attached(self, began: float, now: float) -> None:
        """A library may attach one card at a time, so the wait for the one before is left out."""
        seconds = now - max(began, self.last_attached)
        self._slowest_attach = max(self._slowest_attach or 0.0, seconds)
        self.last_attached = now

    @property
    def attaches_slowly(self) -> bool:
        return (self._slowest_attach or 0.0) > self._timeout / 10

    def to_open(self, misses: int = 0) -> float:
        """`misses` counts the starts in a row that ran out of time."""
        return self._grown(self._start, self._slowest_open, misses)

    def to_attach(self, misses: int = 0) -> float:
        """Once one card has attached, another that takes much longer is taken for hung."""
        if self._slowest_attach is None:
            return self._grown(self._start, 0.0, misses)
        return self._grown(self._timeout, self._slowest_attach, misses)

    def to_stall(self) -> float:
        """How long all cards may be silent while some attach, before each is asked alone."""
        if self._slowest_attach is None:
            return min(self._start / 2, 2 * self._timeout)
        return self._grown(self._timeout / 2, self._slowest_attach, 0)

    @staticmethod
    def _grown(least: float, slowest: float, misses: int) -> float:
        wanted = max(least * 2.0 ** min(misses, 20), 2 * slowest)
        return max(least, min(wanted, _LONGEST_RETRY_SECONDS))
