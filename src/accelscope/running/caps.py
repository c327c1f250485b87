"""Prepares the folder and the variables that cap a run, and removes folders that were left.

The limiter reads its caps and its account from the folder that it is loaded from, so the folder
must last as long as any process of the run.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accelscope.model.plan import SliceError
from accelscope.model.units import MIB
from accelscope.selection.launch import find_marked_process
from accelscope.vendors.common import limiter

_PREFIX = "accelscope-run-"
_IN_USE = "in-use"  # Written once the folder is locked, so that a new folder never looks abandoned.
# Not $XDG_RUNTIME_DIR or /dev/shm, which systemd empties at logout while a job may still run.
_PARENTS = ("/tmp", "/var/tmp")
_ENGINES = ("docker", "podman", "nerdctl", "ctr", "kubectl")


class CapRequest(NamedTuple):
    """The caps of a run's cards, in the order in which the command numbers them."""

    manufacturer: str
    caps: Sequence[limiter.Cap]
    library: str | None = None  # Another library than the limiter.


class CapsFolder(NamedTuple):
    """A folder that is in use. Its lock tells other runs and systemd-tmpfiles to leave it."""

    path: str
    lock: int
    variables: dict[str, str]


def why_command_escapes(command: Sequence[str]) -> str | None:
    """Returns why a preloaded library would not reach the command's work, if that is known."""
    name = os.path.basename(command[0])
    if name in _ENGINES:
        return f"{name} starts its containers without the cap; use `accelscope slice` for them"
    with contextlib.suppress(OSError):
        status = os.stat(shutil.which(command[0]) or command[0])
        changes_user = status.st_mode & stat.S_ISUID and status.st_uid != os.getuid()
        if changes_user or (status.st_mode & stat.S_ISGID and status.st_gid != os.getgid()):
            return f"{name} changes its user or group, and the loader then drops the cap"
    return None


def library_hash(request: CapRequest) -> str:
    """Returns the SHA-256 hash of the library, by which preflight's proofs name it."""
    if not request.library:
        return hashlib.sha256(limiter.library()).hexdigest()
    with open(request.library, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def create_folder(request: CapRequest, environment: Mapping[str, str]) -> CapsFolder:
    """Makes a caps folder in the first temporary folder that works, or raises SliceError."""
    problems = []
    for parent in dict.fromkeys(filter(None, (environment.get("TMPDIR"), *_PARENTS))):
        _remove_abandoned(parent)
        try:
            return _create_in(os.path.abspath(parent), request, environment.get("LD_PRELOAD"))
        except OSError as error:
            problems.append(f"{parent}: {error.strerror}")
        except SliceError as error:
            problems.append(str(error))
    raise SliceError(f"{'; '.join(dict.fromkeys(problems))}; set TMPDIR to a folder that works")


def refusals_in(folder: str) -> int | None:
    """Returns how many allocations the limiter has refused, or None if it kept no account."""
    try:
        return sum(use.refusals for use in limiter.read_account(folder))
    except SliceError:
        return None


def remove_folder(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _create_in(parent: str, request: CapRequest, inherited: str | None) -> CapsFolder:
    with contextlib.ExitStack() as undo:
        folder = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        undo.callback(remove_folder, folder)
        lock = os.open(folder, os.O_RDONLY)
        undo.callback(os.close, lock)
        with contextlib.suppress(OSError):  # A network file system may have no such lock.
            fcntl.flock(lock, fcntl.LOCK_SH)
        os.close(os.open(os.path.join(folder, _IN_USE), os.O_CREAT, 0o600))
        if request.library:
            library, variables = request.library, _variables_of_other_library(request, folder)
        else:
            library, variables = limiter.write_folder(folder, request.caps), {}
            # A process that changes its user still loads the limiter, which then refuses it memory.
            # No other user may open the account, since they could lock its rows.
            os.chmod(os.path.join(folder, limiter.ACCOUNT), 0o600)
            os.chmod(folder, 0o711)
        variables["LD_PRELOAD"] = limiter.preload_value(library, inherited)
        undo.pop_all()
    return CapsFolder(folder, lock, variables)


def _variables_of_other_library(request: CapRequest, folder: str) -> dict[str, str]:
    """Returns the variables from which HAMi-core, or libvrocm on AMD, reads the caps."""
    sizes = list(enumerate((cap.memory_bytes or 0) // MIB for cap in request.caps))
    if request.manufacturer == "amd":
        limits = {f"VROCM_DEVICE_MEMORY_LIMIT_{number}": str(size) for number, size in sizes}
        return limits | {"VROCM_LEDGER_PATH": os.path.join(folder, "ledger")}
    variables = {f"CUDA_DEVICE_MEMORY_LIMIT_{number}": f"{size}m" for number, size in sizes}
    variables["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = os.path.join(folder, "cudevshr.cache")
    variables["LIBCUDA_LOG_LEVEL"] = "1"
    if cores := request.caps[0].cores_percent:
        variables |= {"CUDA_DEVICE_SM_LIMIT": str(cores), "GPU_CORE_UTILIZATION_POLICY": "force"}
    return variables


def _remove_abandoned(parent: str) -> None:
    """Removes this user's caps folders whose reaper was killed, and whose processes have ended."""
    with contextlib.suppress(OSError), os.scandir(parent) as entries:
        for entry in (each for each in entries if each.name.startswith(_PREFIX)):
            with contextlib.suppress(OSError):
                _remove_if_abandoned(entry.path)


def _remove_if_abandoned(folder: str) -> None:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(lock).st_uid == os.geteuid() and _IN_USE in os.listdir(lock):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not find_marked_process(os.fsencode(os.path.basename(folder)), 0):
                remove_folder(folder)
    finally:
        os.close(lock)
