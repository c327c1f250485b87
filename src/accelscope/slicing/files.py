"""Writes, checks and removes a slice's files on the host: its folder and its CDI file.

The Container Device Interface (CDI) file tells a container runtime which variables, device nodes,
mounts and hooks to give a container. The folder holds the files that are mounted, including the
marker, by which members.py recognizes the slice's processes.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
import subprocess
import zlib
from typing import Any

from accelscope.host.atomic import draft_of, make_folder, remove_file, replace_state_file
from accelscope.model.plan import (
    COMMON,
    TMPFS,
    TMPFS_NAME,
    TMPFS_OPTIONS,
    DeviceNode,
    File,
    Mount,
    Plan,
    SliceError,
)
from accelscope.slicing import libraries
from accelscope.slicing.ledger import CDI_KIND, RECORD_VARIABLE, Record, summary
from accelscope.slicing.members import MARKERS
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.recipes import recipe_of
from accelscope.vendors.common import hooks, preload
from accelscope.vendors.common.hooks import STAGE, hooks_of

# Podman 4 rejects later versions, saying only that the device is unresolvable.
CDI_VERSION = "0.5.0"
FILE_PREFIX = "accelscope.io-slice_"
_MARKER, _WITHDRAWN, _CLOSED = "marker", "withdrawn", "closed"
_MAX_CDI_BYTES = 1 << 20


def cdi_file_name(name: str) -> str:
    """Returns the name of a slice's CDI file."""
    return f"{FILE_PREFIX}{name}.json"


def cdi_document(name: str, edits: Plan, kind: str = CDI_KIND) -> dict[str, Any]:
    """Converts a plan to a CDI document. The plan's mount sources must be absolute."""
    parts = {
        "env": [f"{key}={value}" for key, value in edits.env.items()],
        "deviceNodes": [_node(node) for node in edits.nodes],
        "mounts": [_mount(mount) for mount in edits.mounts],
        "hooks": [{"hookName": STAGE, **hook} for hook in hooks_of(edits)],
    }
    device = {"name": name, "containerEdits": {key: part for key, part in parts.items() if part}}
    return {"cdiVersion": CDI_VERSION, "kind": kind, "devices": [device]}


def cdi_content(name: str, edits: Plan, kind: str = CDI_KIND) -> bytes:
    """Returns the CDI document of a plan as the bytes of a JSON file."""
    return (json.dumps(cdi_document(name, edits, kind), indent=2) + "\n").encode()


def _node(node: DeviceNode) -> dict[str, Any]:
    entry = {"path": node.path, "hostPath": node.host_path or node.path, "type": "c"}
    numbers = {"major": node.major, "minor": node.minor, "fileMode": node.mode, "gid": node.gid}
    return {**entry, **numbers, "permissions": "rw"}


def _mount(mount: Mount) -> dict[str, Any]:
    if mount.source == TMPFS:
        entry = {"hostPath": TMPFS_NAME, "containerPath": mount.target, "type": TMPFS}
        return {**entry, "options": list(TMPFS_OPTIONS)}
    options = ["rw" if mount.writable else "ro", "nosuid", "nodev", "bind"]
    return {"hostPath": mount.source, "containerPath": mount.target, "options": options}


def edits_of(paths: StatePaths, record: Record) -> Plan:
    """Returns the plan as a runtime needs it, with absolute paths, the marker and the hooks."""
    edits = _with_marker(paths.folder_for_runtime(record.tag), record, _upgraded(record.plan))
    recipe = recipe_of(record.card.manufacturer)
    # The CDI file carries the record, so that the slice is known if its ledger is lost.
    carried = [f"{RECORD_VARIABLE}={summary(record)}"]
    return hooks.guarded(edits, record.name, f"{MARKERS}/{record.tag}", recipe, carried)


def _with_marker(folder: str, record: Record, plan: Plan) -> Plan:
    """Adds the marker and its slice.json to a plan, and makes its paths absolute under `folder`."""
    plan = preload.with_variables(plan)
    caps = {
        "name": record.name,
        "accelerator": record.card.id,
        "memoryLimitBytes": plan.memory_limit_bytes,
        "coresLimitPercent": plan.cores_limit_percent,
    }
    files = (*plan.files, File(f"{_MARKER}/slice.json", json.dumps(caps) + "\n"))
    mounts = (*plan.mounts, Mount(_MARKER, f"{MARKERS}/{record.tag}"))
    return plan._replace(
        files=tuple(file._replace(path=_under(folder, file.path)) for file in files),
        mounts=tuple(
            mount if mount.source == TMPFS else mount._replace(source=_under(folder, mount.source))
            for mount in mounts
        ),
    )


def _world_writable_folders(plan: Plan) -> list[str]:
    """Lists a plan's world-writable folders. Only plans stored by earlier versions have any."""
    return [file.path for file in plan.files if file.text is None and file.mode & stat.S_IWOTH]


def _upgraded(plan: Plan) -> Plan:
    """Replaces each world-writable folder in a plan with what the recipe gives today."""
    folders = _world_writable_folders(plan)
    files, mounts = [file for file in plan.files if file.path not in folders], []
    for mount in plan.mounts:
        # Ascend's folder, which is named after its die.
        if mount.source in folders and mount.target == "/dev/shm":
            files.append(File(f"{mount.source}.shm", "", 0o666))
            mount = Mount(files[-1].path, f"/dev/shm/{mount.source.partition('-')[2]}", True)
        elif mount.source in folders:
            mount = mount._replace(source=TMPFS)
        mounts.append(mount)
    return plan._replace(files=tuple(files), mounts=tuple(mounts))


def cdi_file(paths: StatePaths, record: Record) -> str:
    """Returns the path of a slice's CDI file."""
    return f"{paths._replace(cdi_dir=record.cdi_dir).cdi}/{cdi_file_name(record.name)}"


def write_files(paths: StatePaths, record: Record) -> None:
    """Writes a slice's files. The CDI file comes last, because it lets a container start."""
    own = paths.folder(record.tag)
    if any(file.path.startswith(COMMON) for file in record.plan.files):
        _make_private(_under(own, COMMON))
    for path in _world_writable_folders(record.plan):
        if not path.startswith(COMMON) and os.path.isdir(f"{own}/{path}"):
            _make_private(f"{own}/{_CLOSED}")  # A running container keeps its mount.
            os.rename(f"{own}/{path}", f"{own}/{_CLOSED}/{path}")
    libraries.write(own, record.plan)
    for file in _own_files(paths, record, _upgraded(record.plan)):
        if file.text is None:
            make_folder(file.path, file.mode)
            os.chmod(file.path, file.mode)  # An earlier run may have been killed before its chmod.
        elif file.path.startswith(f"{own}/") or not os.path.lexists(file.path):
            make_folder(os.path.dirname(file.path))
            replace_state_file(file.path, file.text.encode(), file.mode)
    write_cdi_file(paths, record)


def _make_private(folder: str) -> None:
    """Creates a folder that other users cannot enter.

    Keep group access that an administrator gave.
    """
    make_folder(folder, 0o700)
    if os.stat(folder).st_mode & stat.S_IRWXO:
        os.chmod(folder, 0o700)


def write_cdi_file(paths: StatePaths, record: Record) -> None:
    path = cdi_file(paths, record)
    make_folder(os.path.dirname(path))
    link_cdi_folder(paths, os.path.dirname(path))
    replace_state_file(path, cdi_content(record.name, edits_of(paths, record)))


def link_cdi_folder(paths: StatePaths, folder: str) -> None:
    """Links to a non-standard CDI folder, so that commands with other folders find its slices.

    A failure is ignored, because possibly only root may create the link.
    """
    if folder not in paths.standard_cdi_folders:
        with contextlib.suppress(OSError, SliceError):
            make_folder(paths.cdi_links)
            os.symlink(folder, f"{paths.cdi_links}/{zlib.crc32(os.fsencode(folder)):08x}")


def remove_cdi_file(paths: StatePaths, record: Record) -> None:
    """Removes a slice's CDI file, unless the file now belongs to another slice."""
    path = cdi_file(paths, record)
    if _tag_in(paths, path) == record.tag:  # After a reboot, another ledger may have used the name.
        remove_file(path)
    # A leftover temporary file is harmless: no runtime reads it.
    with contextlib.suppress(OSError):
        remove_file(draft_of(path))


def withdraw_marker(paths: StatePaths, tag: str) -> None:
    """Renames the marker, so that no container starts even if its engine has read the CDI file.

    Running containers keep their mount.
    """
    folder = paths.folder(tag)
    if os.path.isdir(f"{folder}/{_MARKER}"):
        shutil.rmtree(f"{folder}/{_WITHDRAWN}", ignore_errors=True)
        os.rename(f"{folder}/{_MARKER}", f"{folder}/{_WITHDRAWN}")


def has_marker(paths: StatePaths, tag: str) -> bool:
    return os.path.isdir(f"{paths.folder(tag)}/{_MARKER}")


def is_marker_withdrawn(paths: StatePaths, tag: str) -> bool:
    return os.path.isdir(f"{paths.folder(tag)}/{_WITHDRAWN}")


def restore_marker(paths: StatePaths, tag: str) -> None:
    """Undoes `withdraw_marker`."""
    os.rename(f"{paths.folder(tag)}/{_WITHDRAWN}", f"{paths.folder(tag)}/{_MARKER}")


def remove_folder(paths: StatePaths, tag: str) -> None:
    """Removes a slice's folder. Containers write in it, so symbolic links are never followed."""
    folder = paths.folder(tag)
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):  # The tree may be too deep for Python's recursion limit.
        with contextlib.suppress(OSError):
            subprocess.run(["rm", "-rf", "--", folder], capture_output=True)
    if os.path.lexists(folder):
        raise SliceError(f"{folder} could not be removed")


def files_exist(paths: StatePaths, record: Record) -> bool:
    """Whether the slice's CDI file and the files of its plan are all still on the host."""
    kept = tuple(file for file in _upgraded(record.plan).files if file in record.plan.files)
    wanted = (file.path for file in _own_files(paths, record, record.plan._replace(files=kept)))
    if libraries.has_lost_account(paths.folder(record.tag), record.plan):
        return False
    return not any(map(_is_missing, (cdi_file(paths, record), *wanted)))


def is_current(paths: StatePaths, record: Record) -> bool:
    """Whether a slice has this version's hooks and files. If not, `write_files` upgrades it."""
    if not libraries.are_sound(paths.folder(record.tag), record.plan):
        return False
    wanted = cdi_document(record.name, edits_of(paths, record))["devices"][0]["containerEdits"]
    try:
        found = _edits_in(cdi_file(paths, record))
        return bool(found["hooks"] == wanted["hooks"] and _targets(found) == _targets(wanted))
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _targets(edits: Any) -> list[str]:
    return [mount["containerPath"] for mount in edits["mounts"]]


def _is_missing(path: str) -> bool:
    """Whether a file is known to be missing. A permission error does not show that."""
    try:
        os.stat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def _own_files(paths: StatePaths, record: Record, plan: Plan) -> tuple[File, ...]:
    """Returns the plan's files at this process's paths, which in a pod are not the runtime's."""
    return _with_marker(paths.folder(record.tag), record, plan).files


def _edits_in(path: str) -> Any:
    with open(path, "rb") as file:
        return json.loads(file.read(_MAX_CDI_BYTES))["devices"][0]["containerEdits"]


def _tag_in(paths: StatePaths, path: str) -> str | None:
    """Returns the tag of a CDI file's slice, if its marker is in this state folder."""
    try:
        for mount in _edits_in(path)["mounts"]:
            parent, _, tag = mount["containerPath"].rpartition("/")
            folders = (paths.folder_for_runtime(tag), paths.folder(tag))
            if parent == MARKERS and _is_among(os.path.dirname(mount["hostPath"]), folders):
                return str(tag)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        pass
    return None


def _is_among(path: str, others: tuple[str, ...]) -> bool:
    return os.path.realpath(path) in map(os.path.realpath, others)


def _under(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, path))
