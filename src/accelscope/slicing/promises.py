"""Lists the slices that reserve capacity: those in the ledger, and those with only a CDI file.

A container can use a slice for as long as its CDI file exists, even if its ledger was lost or is in
another state folder. So each such file counts, as a record in the state UNLISTED. Nothing here
takes a lock or calls a driver.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from accelscope.host.files import read_bytes
from accelscope.model.plan import NONE, PRELOAD, CardRef, DeviceNode, Enforcement, Plan, SliceError
from accelscope.model.units import utc_text
from accelscope.slicing import ledger
from accelscope.slicing.ledger import RECORD_VARIABLE, TAG, UNLISTED, Record
from accelscope.slicing.members import MARKERS
from accelscope.slicing.paths import DEFAULT_STATE_DIR, StatePaths
from accelscope.slicing.request import DEVICE_PLUGIN, NAME, USER, record_name

UNKNOWN_CARD = CardRef("", "", 0, None, 0)
_FILE = re.compile(rf"accelscope\.io-(slice|card)_({NAME})\.json")
_MARKER_FOLDER = re.compile(rf"(/.*)/slices/({TAG})/marker")
_MAX_BYTES = 1 << 20
# Keys in an unlisted record's notes: the state folder that created it, as the runtime sees it, and
# whether its CDI file and its marker are all that is known of it.
_STATE_DIR, _PARTIAL = "stateDir", "partial"
# How version 0.1 gave caps to the vendors that take them from variables.
_MEMORY = re.compile(r"(?:CUDA|VROCM|HGGC)_DEVICE_MEMORY_LIMIT_0=([1-9][0-9]{0,8})m?")
_MEMORY_BYTES = re.compile(r"MTHREADS_QOS_MEMORY_LIMIT=([1-9][0-9]{0,15})")
_CORES = re.compile(r"(?:CUDA|HGGC)_DEVICE_SM_LIMIT=([1-9][0-9]?)")
_MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def promised(paths: StatePaths, cards: Sequence[CardRef] = ()) -> list[Record]:
    """Returns the ledger's records and the unlisted ones.

    A CDI file that neither carries its card nor matches one of `cards` gets a card with an empty
    manufacturer.
    """
    records = ledger.read(paths.ledger)
    return [*records, *unlisted(paths, records, cards)]


def unlisted(
    paths: StatePaths, records: Sequence[Record], cards: Sequence[CardRef] = ()
) -> list[Record]:
    """Returns a record for each of accelscope's CDI files that `records` does not account for."""
    listed, found = {record.name: record for record in records}, []
    ledgers: dict[str, list[Record]] = {}
    for folder, kind, name, content in _cdi_files(paths, records):
        own = listed.get(name)
        if own and (own.is_whole if kind == "card" else f"/{own.tag}/marker".encode() in content):
            continue
        with contextlib.suppress(*_MALFORMED):  # No runtime could use a malformed file either.
            edits = json.loads(content)["devices"][0]["containerEdits"]
            record = _partial_record(name, edits, f"{folder}/accelscope.io-{kind}_{name}.json")
            if kind == "slice":
                record = _full_record(paths, record, edits, ledgers)
            else:
                record = record._replace(is_whole=True, holder=DEVICE_PLUGIN)
            found.append(match_card_by_id(cards, record._replace(state=UNLISTED, cdi_dir=folder)))
    return found


def is_partial(record: Record) -> bool:
    """Whether only the container's edits are known of a record's plan."""
    return _PARTIAL in record.notes


def has_known_card(record: Record) -> bool:
    return bool(record.card.manufacturer)


def origin_paths(paths: StatePaths, record: Record) -> StatePaths:
    """Returns the paths of the state folder in which an unlisted slice was created."""
    state = record.notes.get(_STATE_DIR)
    if state is None or _is_own(paths, state):
        return paths
    return paths._replace(state_dir=None if state == DEFAULT_STATE_DIR else state)


def match_card_by_id(cards: Sequence[CardRef], record: Record) -> Record:
    """Fills in a record's unknown card, by the id in its marker or the id that its name hashes."""
    for card in () if has_known_card(record) else cards:
        if record.name == record_name([card.id]) if record.is_whole else record.card.id == card.id:
            return _with_card(card, record)
    return record


def match_card_by_nodes(record: Record, card: CardRef, whole: Plan) -> Record:
    """Assigns `card` to a record of unknown card, if it grants that card's own node or variables.

    `whole` is the plan for all of `card`.
    """
    if has_known_card(record):
        return record
    numbers = {(node.major, node.minor) for node in record.plan.nodes}
    # A card's render node, or else its first, is unique to it. Other nodes may serve all cards.
    own = [node for node in whole.nodes if "/renderD" in node.path] or whole.nodes[:1]
    if own:
        is_its = (own[0].major, own[0].minor) in numbers
    else:
        is_its = bool(whole.env) and whole.env.items() <= record.plan.env.items()
    return _with_card(card, record) if is_its else record


def known_plans(card: CardRef, records: Iterable[Record]) -> list[Plan]:
    """Returns the fully known plans of the slices on a card."""
    return [record.plan for record in records if record.is_on(card) and not is_partial(record)]


def check_holds_are_known(plan: Plan, card: CardRef, records: Iterable[Record]) -> None:
    """Raises SliceError if a plan takes compute units or an id, and a neighbour's are unknown."""
    for record in records:
        if plan.holds and record.is_on(card) and is_partial(record):
            raise SliceError(
                f"the ledger of the slice {record.name} is gone, so what it holds of this card is "
                f"not known; run `accelscope slice release {record.name}` first"
            )


def _cdi_files(
    paths: StatePaths, records: Sequence[Record]
) -> Iterator[tuple[str, str, str, bytes]]:
    """Yields the folder, kind, name and content of accelscope's files in every CDI folder."""
    folders = [*paths.cdi_folders, *sorted({each.cdi_dir for each in records if each.cdi_dir})]
    seen = set()
    for folder in folders:
        try:
            status, names = os.stat(folder), sorted(os.listdir(folder))
        except OSError:
            continue
        if (identity := (status.st_dev, status.st_ino)) in seen:
            continue
        seen.add(identity)
        for found in filter(None, map(_FILE.fullmatch, names)):
            with contextlib.suppress(OSError):
                yield (
                    folder,
                    found[1],
                    found[2],
                    read_bytes(f"{folder}/{found[0]}", None, _MAX_BYTES),
                )


def _partial_record(name: str, edits: Any, path: str) -> Record:
    """Builds a record from a CDI file's container edits alone."""
    variables = edits.get("env", [])
    nodes = (DeviceNode(n["path"], n["major"], n["minor"]) for n in edits.get("deviceNodes", []))
    mebibytes, targets = _number(_MEMORY, variables), [m["containerPath"] for m in _mounts(edits)]
    cores = _number(_CORES, variables)
    held_by = PRELOAD if "/etc/ld.so.preload" in targets else NONE
    plan = Plan(
        dict(variable.split("=", 1) for variable in variables),
        tuple(nodes),
        memory_limit_bytes=mebibytes << 20 if mebibytes else _number(_MEMORY_BYTES, variables),
        cores_limit_percent=cores,
        enforcement=Enforcement(held_by, held_by if cores else NONE),
    )
    created = utc_text(os.stat(path).st_mtime)
    return Record(name, "", UNKNOWN_CARD, plan, UNLISTED, USER, {_PARTIAL: "yes"}, created)


def _full_record(
    paths: StatePaths, outline: Record, edits: Any, ledgers: dict[str, list[Record]]
) -> Record:
    """Completes a partial record as far as possible.

    The sources are, in order: the record in the CDI file, the ledger that created the slice, and
    the marker's slice.json.
    """
    sources = (m["hostPath"] for m in _mounts(edits) if m["containerPath"].startswith(MARKERS))
    (marker_folder,) = filter(None, map(_MARKER_FOLDER.fullmatch, sources))
    state, tag = marker_folder.groups()
    outline = outline._replace(tag=tag, notes={**outline.notes, _STATE_DIR: state})
    origin = origin_paths(paths, outline)
    for record in _candidates(edits, origin.ledger, ledgers):
        if (record.name, record.tag) == (outline.name, tag):
            return record._replace(notes={**record.notes, _STATE_DIR: state})
    for marker in ("marker", "withdrawn"):
        with contextlib.suppress(*_MALFORMED):
            caps = json.loads(read_bytes(f"{origin.folder(tag)}/{marker}/slice.json"))
            size, share = int(caps["memoryLimitBytes"]), caps["coresLimitPercent"]
            plan = outline.plan._replace(
                memory_limit_bytes=size if size > 0 else None,
                cores_limit_percent=share if share in range(1, 101) else None,
            )
            card = UNKNOWN_CARD._replace(id=str(caps["accelerator"]))
            return outline._replace(card=card, plan=plan)
    return outline


def _candidates(edits: Any, path: str, ledgers: dict[str, list[Record]]) -> Iterator[Record]:
    """Yields the record that a CDI file carries, and then the records of the ledger at `path`."""
    for variable in (each for hook in edits.get("hooks", []) for each in hook.get("env", [])):
        name, _, text = variable.partition("=")
        if name == RECORD_VARIABLE and (record := ledger.from_summary(text)):
            yield record
    if path not in ledgers:
        ledgers[path] = []
        with contextlib.suppress(ledger.Unreadable):
            ledgers[path] = ledger.read(path)
    yield from ledgers[path]


def _with_card(card: CardRef, record: Record) -> Record:
    """Sets a record's card. An unknown memory cap is assumed to be the whole card."""
    plan = record.plan._replace(
        memory_limit_bytes=record.plan.memory_limit_bytes or card.memory_total_bytes
    )
    if record.is_whole:
        plan = plan._replace(cores_limit_percent=100)
        record = record._replace(notes={**record.notes, "devices": card.id})
    return record._replace(card=card, plan=plan)


def _is_own(paths: StatePaths, state: str) -> bool:
    own = (paths.state, os.path.abspath(paths.state_dir or DEFAULT_STATE_DIR))
    return state in own or os.path.realpath(state) in map(os.path.realpath, own)


def _mounts(edits: Any) -> Any:
    return edits.get("mounts", [])


def _number(pattern: re.Pattern[str], variables: Iterable[str]) -> int | None:
    return next((int(found[1]) for found in map(pattern.fullmatch, variables) if found), None)
