"""Shows which benchmark is running, and an estimate of the time left."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import TextIO

from accelscope.model.text import cut, inert
from accelscope.views.wording import duration_text

_PLAIN_EVERY_SECONDS = 30.0  # How often a log repeats the line of one step.


class Progress:
    """Redraws one status line on a terminal, and otherwise prints a line for each step."""

    def __init__(self, stream: TextIO | None, now: Callable[[], float]) -> None:
        self._stream, self._now = stream, now
        self._is_screen = bool(stream and stream.isatty()) and os.environ.get("TERM") != "dumb"
        self._device = self._step = self._detail = ""
        self._is_quiet = False
        self._plan: dict[str, float] = {}
        self._later_seconds = self._ends = self._shown_at = 0.0

    def begin(
        self, device: str, plan: dict[str, float], devices_after: int, then_seconds: float = 0
    ) -> None:
        """Starts a device. `plan` gives the estimated seconds of each stage, in order."""
        self._device, self._plan = device, dict(plan)
        self._later_seconds = devices_after * sum(plan.values()) + then_seconds

    def stage(self, name: str, seconds: float | None = None) -> None:
        """Starts a stage, and drops the stages before it.

        `seconds` replaces the plan's estimate.
        """
        for each in list(self._plan) if name in self._plan else ():
            planned = self._plan.pop(each)
            if each == name:
                self._ends = self._now() + (planned if seconds is None else seconds)
                break

    def step(self, what: str) -> None:
        self._step = what
        self._show()

    def update(self, what: str, detail: str = "") -> None:
        """Shows a new step at once, and a new detail of the same step when it is due."""
        self._detail = f": {detail}" if detail else ""
        if what == self._step:
            self.tick()
        else:
            self.step(what)

    def messages_of(self, device: str) -> Progress:
        """Returns a `Progress` that prints only messages, for one of several devices at work."""
        quiet = Progress(self._stream, self._now)
        quiet._device, quiet._is_quiet = device, True
        return quiet

    def tick(self) -> None:
        """Shows the current step again, if it has not been shown for a while."""
        wait = 1.0 if self._is_screen else _PLAIN_EVERY_SECONDS
        if self._step and self._now() - self._shown_at >= wait:
            self._show()

    def say(self, message: str, of_device: bool = True) -> None:
        """Prints a message that stays on the screen."""
        self.clear()
        self._write(
            f"accelscope: {inert(f'{self._device}: {message}' if of_device else message)}\n"
        )

    def clear(self) -> None:
        if self._is_screen:
            self._write("\r\x1b[K")

    def _show(self) -> None:
        if self._is_quiet:
            return
        self._shown_at = self._now()
        left = max(self._ends - self._shown_at, 0) + sum(self._plan.values()) + self._later_seconds
        step = f"{self._device}: {self._step}{self._detail}"
        line = inert(f"about {duration_text(max(left, 1))} left  {step}")
        if self._is_screen:
            self._write(f"\r\x1b[K{cut(line, self._columns() - 1, '...')}")
        else:
            self._write(f"{line}\n")

    def _columns(self) -> int:
        with contextlib.suppress(OSError):
            if self._stream:
                return os.get_terminal_size(self._stream.fileno()).columns or 80
        return 80

    def _write(self, text: str) -> None:
        """Writes and ignores errors, so that a closed terminal does not end a long run."""
        with contextlib.suppress(OSError):
            if self._stream:
                self._stream.write(text)
                self._stream.flush()
