"""A vendor's compute runtime, as the data that drives the probe. `RUNTIME` in each recipe.py."""

from __future__ import annotations

from typing import NamedTuple

from accelscope.vendors.catalog import optional_part

# What can show that a process is in a slice.
MAPPED = "mapped"  # The plan's preloaded libraries are in the process's memory map.
TOTAL = "total"  # The compute runtime gives the cap as the card's size.
TOOL = "tool"  # The vendor's tool, run inside, prints the cap.
ENTRY = "entry"  # The driver lists the slice while a process is in it.


class SliceIndicator(NamedTuple):
    kind: str
    what: str  # For people: what is looked for.
    # Someone has seen it on a card. If not, its absence proves nothing.
    confirmed: bool = True
    tools: tuple[str, ...] = ()  # The first of these that exists is run.
    files: str = ""  # A glob.
    own_name: str = ""  # The folder among those that is ours, with fields from the plan's `holds`.
    pattern: str = ""  # Its one group is the size that the tool or the file gives.
    unit_bytes: int = 1


class ComputeRuntime(NamedTuple):
    """A call is written `symbol(argument, &argument)`, and returns 0 for success.

    An argument is a number, `NULL`, or one of `ordinal`, `device`, `context`, `free`, `total`,
    `pointer` and `bytes`.
    """

    sonames: tuple[str, ...]
    directories: tuple[str, ...]  # Tried after the loader's own path; may start with a $VARIABLE.
    open: tuple[str, ...]
    memory: str
    allocate: str
    free: str
    witnesses: tuple[SliceIndicator, ...]
    out_of_memory: tuple[int, ...] = ()  # Empty if no source gives the code.
    directories_first: bool = False  # Another maker's library has the same name.
    comes_with_plan: bool = False  # It is the driver's, and no image brings it.
    runs_ptx: bool = False
    torch_device: str = "cuda"
    torch_is_hip: bool = False  # Its `cuda` device needs a PyTorch that was built for HIP.
    torch_plugin: str | None = None  # The module that teaches PyTorch that device.


def runtime_of(manufacturer: str) -> ComputeRuntime | None:
    runtime: ComputeRuntime | None = optional_part(manufacturer, "recipe", "RUNTIME")
    return runtime


def mapped(what: str, confirmed: bool = True) -> tuple[SliceIndicator, ...]:
    return (SliceIndicator(MAPPED, f"{what} in the process's memory map", confirmed),)
