"""Stores which caps preflight has measured, and says whether a slice's caps are among them.

A proof is for one card, one driver version and one content of the preloaded libraries, so it lapses
when any of them changes. Every user can read the file, and only preflight writes it.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from accelscope.host.atomic import replace_state_file
from accelscope.host.claims import RunShare
from accelscope.model.absent import Absent, Reason
from accelscope.model.plan import NONE, PRELOAD
from accelscope.model.snapshot import Accelerator, SliceProof
from accelscope.slicing.ledger import Record
from accelscope.slicing.paths import StatePaths

VERSION = 1
_MAX_BYTES = 1 << 20
_KEPT_FOR_A_CARD = 8
_MAX_LIBRARY_BYTES = 256 << 20


class ProofKey(NamedTuple):
    """What a proof is for. The field names are the stored keys."""

    accelerator: str
    driver_version: str
    libraries: str  # The preloaded files' SHA-256 hashes, sorted and joined by commas.


class Proof(NamedTuple):
    """The enforcement under which each cap was seen to hold, or NONE. Also the stored keys."""

    memory: str = NONE
    cores: str = NONE


class _Newer(ValueError):
    """A later version of accelscope wrote the file."""


def key_of(card: Accelerator, libraries: Iterable[str]) -> ProofKey | None:
    """Returns the key for a card with these files, or None if a part of it cannot be read."""
    if not isinstance(card.driver_version, str):
        return None
    try:
        return ProofKey(card.id, card.driver_version, ",".join(sorted(map(_hash_of, libraries))))
    except OSError:
        return None


def libraries_of(paths: StatePaths, record: Record) -> list[str]:
    """Returns the host's paths of the libraries that a slice preloads."""
    plan, folder = record.plan, paths.folder(record.tag)
    sources = (mount.source for mount in plan.mounts if mount.target in plan.preloads)
    return [os.path.normpath(os.path.join(folder, source)) for source in sources]


def proven_caps(paths: StatePaths, card: Accelerator, record: Record) -> SliceProof | Absent:
    """Returns which of a slice's caps were measured, under the enforcement that the slice has."""
    try:
        proof = _proof_for(paths, card, libraries_of(paths, record))
    except ValueError as error:
        return _why_unread(error)
    own = record.plan.enforcement
    return SliceProof(NONE != own.memory == proof.memory, NONE != own.cores == proof.cores)


def proven_of_run(paths: StatePaths, card: Accelerator, share: RunShare) -> SliceProof | Absent:
    """Returns which of a capped run's caps were measured, with its library and nothing else.

    A cap that the kernel or a mask held during preflight says nothing of the library.
    """
    try:
        proofs = [
            proof
            for key, proof in read(paths).items()
            if (key.accelerator, key.driver_version) == (card.id, card.driver_version)
            and share.library
            and any(each.startswith(share.library) for each in key.libraries.split(","))
        ]
    except ValueError as error:
        return _why_unread(error)
    proof = proofs[-1] if proofs else Proof()
    is_paced = share.cores_percent not in (None, 100)
    return SliceProof(proof.memory == PRELOAD, is_paced and proof.cores == PRELOAD)


def _why_unread(error: ValueError) -> Absent:
    is_refused = isinstance(error.__cause__, PermissionError)
    return Absent(Reason.PERMISSION if is_refused else Reason.INVALID_DATA, str(error))


def is_pacing_proven(paths: StatePaths, card: Accelerator, library: str) -> bool:
    """Whether preflight has seen the library at this path hold a compute cap on this card.

    A compute share that no `--cores` asked for may be paced only where this is true.
    """
    try:
        return _proof_for(paths, card, [library]).cores == PRELOAD
    except ValueError:
        return False


def _proof_for(paths: StatePaths, card: Accelerator, libraries: Iterable[str]) -> Proof:
    proofs = read(paths)
    if not any(key.accelerator == card.id for key in proofs):
        return Proof()  # Without hashing a library.
    key = key_of(card, libraries)
    return proofs.get(key, Proof()) if key else Proof()


def read(paths: StatePaths) -> dict[ProofKey, Proof]:
    """Returns the stored proofs, oldest first. Raises ValueError if the file cannot be read."""
    try:
        with open(paths.proofs, "rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise ValueError(f"{paths.proofs} cannot be read: {error.strerror}") from error
    try:
        if len(content) > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MiB")
        document = json.loads(content)
        if document["version"] > VERSION:
            raise _Newer(f"{paths.proofs} is from a newer accelscope")
        return {
            ProofKey(*_texts(entry, ProofKey._fields)): Proof(*_texts(entry, Proof._fields))
            for entry in document["proofs"]
        }
    except _Newer:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        why = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{paths.proofs} is damaged ({why}); run preflight again") from None


def store(paths: StatePaths, key: ProofKey, measured: Mapping[str, str]) -> None:
    """Updates a proof, and keeps the caps that `measured` omits. The caller holds preflight's lock.

    A damaged file is replaced. One from a newer accelscope is kept, and raises ValueError.
    """
    try:
        proofs = read(paths)
    except _Newer:
        raise
    except ValueError:
        proofs = {}
    proofs[key] = proofs.pop(key, Proof())._replace(**measured)
    for old in [each for each in proofs if each.accelerator == key.accelerator][:-_KEPT_FOR_A_CARD]:
        del proofs[old]
    entries = [each._asdict() | proof._asdict() for each, proof in proofs.items()]
    content = json.dumps({"version": VERSION, "proofs": entries}, indent=1) + "\n"
    replace_state_file(paths.proofs, content.encode())


def _texts(entry: Mapping[str, object], names: Iterable[str]) -> list[str]:
    values = [entry[name] for name in names]
    if not all(isinstance(value, str) for value in values):
        raise TypeError("a proof has a value that is not text")
    return list(map(str, values))


def _hash_of(path: str) -> str:
    status = os.stat(path)
    if not os.path.isfile(path) or status.st_size > _MAX_LIBRARY_BYTES:
        raise OSError(f"{path} is not a library")
    return _hashed(path, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=256)
def _hashed(path: str, *_status: int) -> str:
    """Hashes a file once for each state of it, since an agent asks at every reading."""
    import hashlib  # It is slow to load, and a plain reading seldom needs it.

    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()
