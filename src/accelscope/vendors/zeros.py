"""Tells a measured figure from the 0 that a driver gives for a sensor that the card lacks."""

from __future__ import annotations

from accelscope.model.absent import Absent, Reason


def unless_zero(value: int | Absent, what: str) -> int | Absent:
    """For a figure that is never exactly 0 on a running card."""
    return Absent(Reason.UNSUPPORTED, f"the driver gave 0 for the {what}") if value == 0 else value
