"""A plan as a Container Device Interface file."""

from __future__ import annotations

import json
from typing import Any

from accelscope.model.plan import TMPFS, TMPFS_NAME, TMPFS_OPTIONS, Mount, Node, Plan
from accelscope.slicing.ledger import CDI_KIND
from accelscope.vendors.recipes.hooks import STAGE, hooks_of

# Podman 4 takes no later version, and says only that the device is unresolvable.
VERSION = "0.5.0"
FILE_PREFIX = "accelscope.io-slice_"


def file_name(name: str) -> str:
    return f"{FILE_PREFIX}{name}.json"


def document(name: str, edits: Plan, kind: str = CDI_KIND) -> dict[str, Any]:
    """`edits` has absolute mount sources."""
    parts = {
        "env": [f"{key}={value}" for key, value in edits.env.items()],
        "deviceNodes": [_node(node) for node in edits.nodes],
        "mounts": [_mount(mount) for mount in edits.mounts],
        "hooks": [{"hookName": STAGE, **hook} for hook in hooks_of(edits)],
    }
    device = {"name": name, "containerEdits": {key: part for key, part in parts.items() if part}}
    return {"cdiVersion": VERSION, "kind": kind, "devices": [device]}


def content(name: str, edits: Plan, kind: str = CDI_KIND) -> bytes:
    return (json.dumps(document(name, edits, kind), indent=2) + "\n").encode()


def _node(node: Node) -> dict[str, Any]:
    entry = {"path": node.path, "hostPath": node.host_path or node.path, "type": "c"}
    numbers = {"major": node.major, "minor": node.minor, "fileMode": node.mode, "gid": node.gid}
    return {**entry, **numbers, "permissions": "rw"}


def _mount(mount: Mount) -> dict[str, Any]:
    if mount.source == TMPFS:
        entry = {"hostPath": TMPFS_NAME, "containerPath": mount.target, "type": TMPFS}
        return {**entry, "options": list(TMPFS_OPTIONS)}
    options = ["rw" if mount.writable else "ro", "nosuid", "nodev", "bind"]
    return {"hostPath": mount.source, "containerPath": mount.target, "options": options}
