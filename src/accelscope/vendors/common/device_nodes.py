"""Looks up the host's device nodes that a container needs in order to use a card."""

from __future__ import annotations

import os
import re
import stat

from accelscope.host.files import Host
from accelscope.host.pci import DEVICES
from accelscope.model.plan import CardRef, DeviceNode, SliceError
from accelscope.vendors.common.steps import poll_until


def node(host: Host, path: str, remedy: str = "is the driver loaded?") -> DeviceNode:
    """Returns a required device node, or raises `SliceError` with `remedy` as the advice."""
    found = optional(host, path)
    if not found:
        raise SliceError(f"containers need {path}, which the host lacks; {remedy}")
    return found[0]


def new_node(host: Host, path: str) -> DeviceNode:
    """Waits for the node of a slice that the driver has just created, and returns it."""
    poll_until(lambda: optional(host, path))
    return node(host, path, "the driver made the slice without its node")


def optional(host: Host, *paths: str) -> tuple[DeviceNode, ...]:
    """Returns the device nodes among `paths` that exist."""
    nodes = []
    for path in paths:
        try:
            status = os.stat(host.path(host.within_root(path)))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise SliceError(f"{path}: {error.strerror}") from None
        if not stat.S_ISCHR(status.st_mode):
            raise SliceError(f"{path} is not a character device")
        major, minor = os.major(status.st_rdev), os.minor(status.st_rdev)
        nodes.append(DeviceNode(path, major, minor, stat.S_IMODE(status.st_mode), status.st_gid))
    return tuple(nodes)


def address_of(card: CardRef) -> str:
    """Returns the card's bus address, or raises `SliceError` if it is unknown."""
    if card.bus_address is None:
        raise SliceError(f"{card.id} has no known bus address, by which its nodes are found")
    return card.bus_address


def drm_nodes(host: Host, address: str, needs_primary: bool = True) -> tuple[DeviceNode, ...]:
    """Returns a card's DRM render node, followed by its primary node.

    They are found through sysfs, because their numbers do not follow the card's index.
    """
    folder = f"{DEVICES}/{address}/drm"
    nodes: list[DeviceNode] = []
    for kind, is_needed in (("renderD", True), ("card", needs_primary)):
        name = next(filter(re.compile(f"{kind}[0-9]+").fullmatch, host.names(folder)), None)
        if name:
            path = f"/dev/dri/{name}"
            nodes += [node(host, path)] if is_needed else optional(host, path)
        elif is_needed:
            raise SliceError(f"containers need the card's {kind} node, and {folder} names none")
    return tuple(nodes)
