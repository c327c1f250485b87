"""Describes a vendor's compute runtime as data, so that one test workload runs on any card.

Each vendor's recipe.py defines its own as `RUNTIME`.
"""

from __future__ import annotations

from typing import NamedTuple

from accelscope.vendors.catalog import optional_part

# The kinds of evidence that a process runs inside a slice.
MAPPED = "mapped"  # The plan's preloaded libraries are in the process's memory map.
TOTAL = "total"  # The compute runtime gives the cap as the card's size.
TOOL = "tool"  # The vendor's tool, run inside, prints the cap.
ENTRY = "entry"  # The driver lists the slice while a process is in it.


class SliceIndicator(NamedTuple):
    """One way to check that a process runs inside a slice."""

    kind: str
    what: str  # What is looked for, in words for the user.
    # True if it has been seen on real hardware. If not, its absence proves nothing.
    confirmed: bool = True
    tools: tuple[str, ...] = ()  # The first of these that exists is run.
    files: str = ""  # A glob.
    own_name: str = ""  # This slice's folder among the matches: a template for the plan's `holds`.
    pattern: str = ""  # A regular expression whose one group is the size in the output or the file.
    unit_bytes: int = 1


class ComputeRuntime(NamedTuple):
    """A compute runtime's library, and the calls that open a card and allocate memory.

    A call is written `symbol(argument, &argument)`, and returns 0 for success. An argument is a
    number, `NULL`, or one of `ordinal`, `device`, `context`, `free`, `total`, `pointer` and
    `bytes`.
    """

    sonames: tuple[str, ...]
    directories: tuple[str, ...]  # Tried after the loader's own path; may start with a $VARIABLE.
    open: tuple[str, ...]
    memory: str
    allocate: str
    free: str
    indicators: tuple[SliceIndicator, ...]
    out_of_memory: tuple[int, ...] = ()  # The return codes for it. Empty if they are unknown.
    directories_first: bool = False  # True if another vendor's library has the same name.
    comes_with_plan: bool = False  # The library is part of the driver, not of the image.
    runs_ptx: bool = False
    torch_device: str = "cuda"
    torch_is_hip: bool = False  # Its `cuda` device needs a PyTorch that was built for HIP.
    torch_plugin: str | None = None  # The module that adds that device to PyTorch.


def runtime_of(manufacturer: str) -> ComputeRuntime | None:
    """Returns a vendor's compute runtime, or None if the vendor has no recipe."""
    runtime: ComputeRuntime | None = optional_part(manufacturer, "recipe", "RUNTIME")
    return runtime


def mapped(what: str, confirmed: bool = True) -> tuple[SliceIndicator, ...]:
    """Builds the indicator for a slice whose preload library `what` must be loaded."""
    return (SliceIndicator(MAPPED, f"{what} in the process's memory map", confirmed),)
