"""Defines `Recipe`, the interface for slicing a vendor's card, and the `Plan` that it produces.

`slice create`, preflight and the device plugin all carry out these plans. The ledger stores them,
so a change to a field is a change to the ledger's format.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# The ways in which a cap can be enforced.
DRIVER, PRELOAD, WEIGHT, NONE = "driver", "preload", "weight", "none"

# A folder that all slices share, as a path relative to each one's own.
COMMON = "../../common"

# As a mount's source, this gives each container its own empty folder in memory.
TMPFS = "tmpfs"
# How mount tables name such a folder, and the options that let any user of the container in.
TMPFS_NAME = "accelscope"
TMPFS_OPTIONS = ("rw", "nosuid", "nodev", "noexec", "mode=0777", "size=64m")

# Libraries that are mounted here come before an image's own copies, by the loader's cache.
DRIVER_FOLDER = "/usr/lib/accelscope"

# A key of a plan's `holds`: no other slice of this vendor may be created at the same time.
MADE_ALONE = "made_alone"
# Another key: the kernel's memory limits that a hook sets on each container's cgroup.
KERNEL_CAP = "kernel_cap"

# Plain JSON data, which only the vendor's own recipe reads.
Facts = Mapping[str, Any]


class SliceError(Exception):
    """A slice cannot be created or released. The message tells the user why."""


class CardUnfit(SliceError):
    """This card cannot be sliced in its present state, whatever the request."""


class DiskFull(SliceError):
    """A file could not be written because the disk is full."""


class NotOffered(SliceError):
    """This card or driver does not support slicing at all, such as a card in MIG mode."""


class CardRef(NamedTuple):
    """The facts that identify a card in a plan and in the ledger."""

    id: str
    manufacturer: str
    index: int  # type: ignore[assignment]
    bus_address: str | None
    memory_total_bytes: int


class DeviceNode(NamedTuple):
    """A character device node to create in the container."""

    path: str
    major: int
    minor: int
    mode: int = 0o666
    gid: int = 0
    host_path: str | None = None  # Set if the node has another path on the host.


class Mount(NamedTuple):
    """A file or folder to mount in the container."""

    source: str  # As the container runtime sees it. A relative one is in the slice's own folder.
    target: str
    writable: bool = False


class File(NamedTuple):
    """A file to create in the slice's own folder, which is removed with the slice.

    A file under COMMON is shared by all slices, and is kept.
    """

    path: str
    text: str | None  # None makes a folder.
    mode: int = 0o644


class Enforcement(NamedTuple):
    """What enforces each of a slice's caps: DRIVER, PRELOAD, WEIGHT or NONE."""

    memory: str
    cores: str  # NONE too when no limit was asked for.


class Plan(NamedTuple):
    """What a container needs to use a slice, and what must be done on the host to create it.

    The plan for a whole card sets only the first four fields.
    """

    env: Mapping[str, str]
    nodes: tuple[DeviceNode, ...]
    mounts: tuple[Mount, ...] = ()
    runtime: str | None = None  # An OCI runtime that the container must be started with.
    files: tuple[File, ...] = ()
    memory_limit_bytes: int | None = None  # After the vendor's rounding.
    cores_limit_percent: int | None = None
    enforcement: Enforcement = Enforcement(NONE, NONE)
    unenforced: str | None = None  # Why a requested cap is not enforced, and how to fix that.
    steps: tuple[str, ...] = ()  # For display: what `create` does on the host, as commands if any.
    undo_steps: tuple[str, ...] = ()
    # Shared objects, by their path in the container, that a process in the slice has mapped.
    preloads: tuple[str, ...] = ()
    # The resources that the slice takes besides memory and cores (a mask, a pipe id), and whatever
    # `destroy` needs to find what a killed `create` left.
    holds: Facts = {}
    driver_key: str | None = None  # The driver's name for the slice, which `create` sets.


class PlanRequest(NamedTuple):
    """The card and the caps that a recipe is asked to plan a slice for."""

    card: CardRef
    tag: str  # The slice's unique id: at most 24 lower-case letters and digits.
    memory_bytes: int
    cores_percent: int | None  # From 1 to 100. None asks for no limit.
    preload_library: str | None  # The operator's file, or the folder that holds a vendor's files.
    may_pace: bool = True  # If not, a share of the cores that no driver holds is dropped.


class SliceSizes(NamedTuple):
    """The sizes in which a vendor hands out one card's memory."""

    memory_bytes: int  # What all the card's slices can have together.
    step_bytes: int = 1 << 20
    tiers: tuple[int, ...] = ()  # If there are any, a slice has one of these sizes in bytes.
    most: int | None = None  # The driver's limit on the number of slices.
    foreign: tuple[tuple[int, int], ...] = ()  # The MiB and percent of other programs' slices.


class Recipe:
    """A vendor's way to slice a card. Each vendor's `recipe.py` has an instance named `RECIPE`.

    Each method raises SliceError on failure. The methods that take `root`, the host root, run in a
    child process with a timeout. The others are pure functions.
    """

    # The file that `--preload-library` names, for a vendor whose cap a library can enforce.
    preload_name: str | None = None
    # Whether the driver holds several containers to one cap. If neither it nor the limiter does, a
    # second container is refused.
    shares_cap = False
    # A glob for the cards' device nodes, if the cap could fail in a container with another card.
    card_nodes: str | None = None
    # The variable that names the card, if no node does.
    card_variable: str | None = None

    def inspect(self, root: str, card: CardRef, preload_library: str | None) -> Facts:
        """Reads the facts that planning needs, and changes nothing.

        The facts for a whole card can be read without privileges.
        """
        raise NotImplementedError

    def plan_whole_card(self, card: CardRef, facts: Facts) -> Plan:
        """Returns the plan that gives a container the whole card, with no cap."""
        raise NotImplementedError

    def plan_slice(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        """Returns the plan for a new slice.

        `neighbours` are the card's other slices. The caller checks that they all fit on the card.
        """
        raise NotImplementedError

    def slice_sizes(self, card: CardRef, facts: Facts) -> SliceSizes:
        """Returns the sizes that `plan_slice` grants without rounding."""
        return SliceSizes(card.memory_total_bytes)

    def plan_instance(self, root: str, card: CardRef, ids: tuple[int, int]) -> Plan:
        """Returns the plan that gives a container an existing MIG instance.

        `ids` are those of its GPU instance and its compute instance.
        """
        raise NotOffered(f"there is no way to give a container an instance of {card.manufacturer}")

    def create(self, root: str, card: CardRef, plan: Plan) -> Plan:
        """Creates the slice in the driver, and checks the result of each step.

        Returns the plan with what is known only afterwards, such as `driver_key`.
        """
        return plan

    def confirm_kernel_cap(self, root: str, card: CardRef, plan: Plan) -> Plan:
        """Tries the plan's KERNEL_CAP, and returns the plan with the enforcement that it found."""
        return plan

    def exists(self, root: str, card: CardRef, plan: Plan) -> bool:
        """Whether the driver still has what `create` made. A reboot removes it."""
        return True

    def exist(self, root: str, card: CardRef, plans: Sequence[Plan]) -> list[bool]:
        """Calls `exists` for each of a card's slices."""
        return [self.exists(root, card, plan) for plan in plans]

    def destroy(self, root: str, card: CardRef, plan: Plan) -> None:
        """Removes the slice from the driver. It must be safe to repeat.

        If `create` failed or was killed, this gets the plan from before `create`.
        """
