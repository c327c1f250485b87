"""What a vendor's recipe is asked, and the plan that it answers with.

`slice create`, preflight and the device plugin all carry out these plans. The ledger stores them,
so a change to a field is a change to its format.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# What holds a cap.
DRIVER, PRELOAD, WEIGHT, NONE = "driver", "preload", "weight", "none"

# A folder that all slices share, as a path relative to each one's own.
COMMON = "../../common"

# As a mount's source: an empty folder in memory, which is one container's alone and ends with it.
TMPFS = "tmpfs"
# How mount tables name such a folder, and the options that let any user of the container in.
TMPFS_NAME = "accelscope"
TMPFS_OPTIONS = ("rw", "nosuid", "nodev", "noexec", "mode=0777", "size=64m")

# Libraries that are mounted here come before an image's own copies, by the loader's cache.
DRIVER_FOLDER = "/usr/lib/accelscope"

# A key of a plan's `holds`: no other slice of its vendor may be made at the same time.
MADE_ALONE = "made_alone"

# Plain JSON data, which only the vendor's own recipe reads.
Facts = Mapping[str, Any]


class SliceError(Exception):
    """A slice cannot be made or taken away. The text tells a person why."""


class CardUnfit(SliceError):
    """This card can give no slice as it is now, whatever is asked."""


class DiskFull(SliceError):
    """A file could not be written for lack of room."""


class NotOffered(SliceError):
    """This card or driver has no slicing at all, such as a card in MIG mode."""


class CardRef(NamedTuple):
    id: str
    manufacturer: str
    index: int  # type: ignore[assignment]
    bus_address: str | None
    memory_total_bytes: int


class Node(NamedTuple):
    """A character device, at the same path on the host and in the container."""

    path: str
    major: int
    minor: int
    mode: int = 0o666
    gid: int = 0
    host_path: str | None = None  # Where the host has it under another name.


class Mount(NamedTuple):
    source: str  # As the container runtime sees it. A relative one is in the slice's own folder.
    target: str
    writable: bool = False


class File(NamedTuple):
    """Made in the slice's own folder, and removed with it. Under COMMON, it is kept for all."""

    path: str
    text: str | None  # None makes a folder.
    mode: int = 0o644


class Enforcement(NamedTuple):
    memory: str
    cores: str  # NONE too when no limit was asked for.


class Plan(NamedTuple):
    """A whole card has only the first four."""

    env: Mapping[str, str]
    nodes: tuple[Node, ...]
    mounts: tuple[Mount, ...] = ()
    runtime: str | None = None  # An OCI runtime that the container must be started with.
    files: tuple[File, ...] = ()
    memory_limit_bytes: int | None = None  # After the vendor's rounding: what the card gives up.
    cores_limit_percent: int | None = None
    enforcement: Enforcement = Enforcement(NONE, NONE)
    unenforced: str | None = None  # Why a cap that was asked for is NONE, and what would mend it.
    steps: tuple[str, ...] = ()  # For people: what `make` does on the host, as commands if any.
    undo_steps: tuple[str, ...] = ()
    # Shared objects, by their path in the container, that a process in the slice has mapped.
    preloads: tuple[str, ...] = ()
    # What the slice takes besides memory and cores (a mask, a pipe id), and whatever `unmake`
    # needs to find what a killed `make` left.
    holds: Facts = {}
    driver_key: str | None = None  # The driver's name for the slice, once `make` has made one.


class PlanRequest(NamedTuple):
    card: CardRef
    tag: str  # Lower-case letters and digits, at most 24, and this slice's alone.
    memory_bytes: int
    cores_percent: int | None  # From 1 to 100. None asks for no limit.
    preload_library: str | None  # The operator's file, or the folder that holds a vendor's files.


class Recipe:
    """`RECIPE` in a vendor's `recipe.py`. Each method raises SliceError.

    Those that take `root`, the host root, run in a worker, under a deadline. The others are pure.
    """

    # The file that `--preload-library` names, for a vendor whose memory cap needs one.
    preload_name: str | None = None
    # Whether the containers of a slice draw on one cap. If not, a second one is refused.
    shares_cap = False
    # A glob for the node that each card has, if the cap could miss its card beside another one.
    card_nodes: str | None = None
    # The variable that names the card, if no node does.
    card_variable: str | None = None

    def inspect(self, root: str, card: CardRef, preload_library: str | None) -> Facts:
        """Reads all that a plan needs, and changes nothing. A whole card needs no privilege."""
        raise NotImplementedError

    def plan_whole_card(self, card: CardRef, facts: Facts) -> Plan:
        raise NotImplementedError

    def plan_slice(self, request: PlanRequest, facts: Facts, neighbours: Sequence[Plan]) -> Plan:
        """`neighbours` are the card's other slices. The caller checks that the sums fit."""
        raise NotImplementedError

    def create(self, root: str, card: CardRef, plan: Plan) -> Plan:
        """The host steps, each judged by its postcondition. Adds what only they can tell."""
        return plan

    def exists(self, root: str, card: CardRef, plan: Plan) -> bool:
        """Whether the driver still has what `make` made. A reboot takes it away."""
        return True

    def exist(self, root: str, card: CardRef, plans: Sequence[Plan]) -> list[bool]:
        """`stands` for each of a card's slices."""
        return [self.exists(root, card, plan) for plan in plans]

    def destroy(self, root: str, card: CardRef, plan: Plan) -> None:
        """Safe to repeat, and given the plan from before `make` if that failed or was killed."""
