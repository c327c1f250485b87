"""One device's engine, started afresh after a fault so that the fault costs one figure only."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from accelscope.appraisal.terms import Device, Order, Prepared, Unmeasured
from accelscope.model.absent import Reason

_STUCK = "the engine's earlier process is stuck in the driver"


class Link(Protocol):
    def ask(self, name: str, *arguments: object) -> Any: ...

    def close(self) -> bool: ...


Start = Callable[[str], Link]  # Takes an engine's name.


class Rig:
    def __init__(self, routes: Sequence[Device], start: Start) -> None:
        self.device = routes[0]
        self.passed_over: list[str] = []
        self._routes, self._start = routes, start
        self._link: Link | None = None
        self._prepared: dict[Order, Prepared] = {}
        self._will_not_open: Unmeasured | None = None
        self._is_stuck = False

    def __enter__(self) -> Rig:
        """Takes the first engine that works."""
        for device in self._routes:
            self.device = device
            try:
                self._opened()
            except Unmeasured as problem:
                self.passed_over.append(f"{self.device}: {problem.absent.detail}")
                reason, self._will_not_open = problem.absent.reason, None
            except BaseException:
                self.stop()
                raise
            else:
                return self
        raise Unmeasured(reason, "; ".join(self.passed_over))

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._link is not None

    def ask(self, name: str, *arguments: object) -> Any:
        link = self._opened()
        try:
            return link.ask(name, *arguments)
        except Unmeasured as problem:
            # After one error, CUDA refuses every later call of the same process.
            if problem.is_fault and problem.absent.reason is not Reason.INVALID_DATA:
                self.stop()
            raise

    def prepare(self, order: Order) -> Prepared:
        if order not in self._prepared:
            self._prepared[order] = self.ask("prepare", order)
        return self._prepared[order]

    def drop(self, order: Order) -> None:
        if self._prepared.pop(order, None):
            self.ask("drop", order)

    def stop(self) -> None:
        """Frees all that the engine holds. The next call starts it again."""
        link, self._link, self._prepared = self._link, None, {}
        if link and not link.close():
            self._is_stuck = True

    def _opened(self) -> Link:
        if self._is_stuck:
            raise Unmeasured(Reason.TIMED_OUT, _STUCK)
        if self._will_not_open:
            raise self._will_not_open
        if self._link is None:
            self._link = self._start(self.device.engine)
            try:
                self._link.ask("open", self.device)
            except Unmeasured as problem:
                self.stop()
                self._will_not_open = problem
                raise
        return self._link
