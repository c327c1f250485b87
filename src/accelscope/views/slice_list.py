"""Formats the output of `slice create` and `slice list`, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from accelscope.model.absent import Absent, Reason
from accelscope.model.encode import encode
from accelscope.model.plan import DRIVER, NONE, PRELOAD, WEIGHT
from accelscope.model.snapshot import Accelerator, Slice, SliceProof, Snapshot, label_of
from accelscope.model.text import inert
from accelscope.sampling.slices import unread_slice
from accelscope.slicing import files
from accelscope.slicing.ledger import MAKING, READY, UNLISTED, Record
from accelscope.slicing.proofs import proven_caps
from accelscope.slicing.slicer import Slicer
from accelscope.views.cells import Cells
from accelscope.views.layout import Cell, Column, Note, Page, Terminal
from accelscope.views.slices import SLICE_COLUMNS, slice_cells
from accelscope.views.wording import overshoots, size_text

_ENFORCED_BY = {
    DRIVER: "enforced by the driver",
    PRELOAD: "enforced by a preload library, which a program can bypass",
    WEIGHT: "a weight among the card's slices, and no cap",
    NONE: "NOT ENFORCED",
}

_ENFORCERS = {DRIVER: "the driver", PRELOAD: "a preload library"}


class Entry(NamedTuple):
    """One listed slice: its ledger record, its state and its measured usage."""

    record: Record
    state: str
    use: Slice


def created_json(
    slicer: Slicer, record: Record, card: Accelerator, is_dry_run: bool
) -> dict[str, Any]:
    edits = slicer.edits(record)
    return {
        **_facts(record),
        "proven": encode(_known_proof(slicer, record, card)),
        "dryRun": is_dry_run,
        "cdiFile": slicer.cdi_file(record),
        "cdi": files.cdi_document(record.name, edits),
        "files": [{"path": file.path, "text": file.text} for file in edits.files],
        "steps": list(edits.steps),
    }


def created_text(slicer: Slicer, record: Record, card: Accelerator, is_dry_run: bool) -> str:
    plan = record.plan
    size, share = plan.memory_limit_bytes or 0, plan.cores_limit_percent
    cores = "no limit" if share is None else f"{share}%, {_ENFORCED_BY[plan.enforcement.cores]}"
    is_capped = share not in (None, 100) and plan.enforcement.cores in _ENFORCERS
    if is_capped and not _known_proof(slicer, record, card).cores:
        holder = _ENFORCERS[plan.enforcement.cores]
        cores = f"{share}%, left to {holder}; not proven until `accelscope preflight` measures it"
    runtime = f" --runtime {plan.runtime}" if plan.runtime else ""
    facts = [
        (
            "memory",
            f"{size_text(size)} ({size >> 20} MiB), {_ENFORCED_BY[plan.enforcement.memory]}",
        ),
        ("compute", "the whole card" if share == 100 and plan.enforcement.cores == NONE else cores),
        *([("runtime", f"{plan.runtime}; the caps need this OCI runtime")] if runtime else []),
        ("CDI file", slicer.cdi_file(record)),
        *(_plan_facts(slicer, record) if is_dry_run else ()),
    ]
    lines = [
        f"{'Would create' if is_dry_run else 'Created'} {record.name} on {label_of(record.card)}.",
        *(f"  {name:<9} {value}" for name, value in facts),
        "",
        f"podman run{runtime} --device {record.cdi_device} IMAGE",
    ]
    return "".join(f"{inert(line)}\n" for line in lines)


def listed(slicer: Slicer, records: Sequence[Record], snapshot: Snapshot) -> list[Entry]:
    """Pairs each record with its usage in the snapshot, or with why there is none."""
    entries = []
    for record in records:
        card = next(filter(record.is_on, snapshot.accelerators), None)
        why = Absent(Reason.DEVICE_LOST, f"no driver lists the card {record.card.id}")
        uses: Sequence[Slice] = ()
        if card and isinstance(card.slices, Absent):
            why = card.slices
        elif card and not isinstance(card.slices, Absent):
            if record.state == MAKING:
                why = Absent(Reason.NOT_REQUESTED, "the slice is not made yet")
            else:
                why = Absent(Reason.EXITED, "the slice was released during the reading")
            uses, record = card.slices, record._replace(card=record.card._replace(index=card.index))
        use = next((use for use in uses if use.name == record.name), unread_slice(record, why))
        entries.append(Entry(record, slicer.state_of(record), use))
    return entries


def listed_json(entry: Entry) -> dict[str, Any]:
    return {**_facts(entry.record), "state": entry.state, **encode(entry.use)}


def listed_text(entries: Sequence[Entry], terminal: Terminal) -> str:
    page = Page(terminal)
    if not entries:
        page.say("There is no slice. `accelscope slice create` makes one.")
        return page.text()
    show = Cells(terminal, page.mark)
    rows: list[Sequence[Cell] | Note] = []
    for record, state, use in entries:
        rows.append(
            [Cell(label_of(record.card), "cyan"), *slice_cells(show, use), _proven(show, use)]
        )
        notes = overshoots(use)
        if state == UNLISTED:
            notes.append(
                f"{record.name} is not in this ledger, and keeps its share of the card while its "
                f"CDI file exists; `accelscope slice release {record.name}` removes it"
            )
        elif state != READY:
            notes.append(f"{record.name} is {state}; `accelscope slice reclaim` repairs it")
        rows += [Note(Cell(f"! {note}", "red"), is_indented=True) for note in notes]
        if record.plan.runtime:
            note = f"{record.name} needs the OCI runtime {record.plan.runtime}"
            rows.append(Note(Cell(note, "dim"), is_indented=True))
    page.table((Column("CARD"), *SLICE_COLUMNS, Column("PROVEN", drop=1)), rows)
    return page.text()


def _known_proof(slicer: Slicer, record: Record, card: Accelerator) -> SliceProof:
    proven = proven_caps(slicer.paths, card, record)
    return SliceProof(False, False) if isinstance(proven, Absent) else proven


def _proven(show: Cells, use: Slice) -> Cell:
    if isinstance(use.proven, Absent):
        return show.absent(use.proven)
    caps = ["memory"] * use.proven.memory + ["compute"] * use.proven.cores
    return Cell(", ".join(caps)) if caps else Cell("no", "yellow")


def _facts(record: Record) -> dict[str, Any]:
    """Returns the JSON keys that `slice create` and `slice list` share."""
    plan = record.plan
    return {
        "name": record.name,
        "accelerator": record.card.id,
        "manufacturer": record.card.manufacturer,
        "memoryLimitBytes": plan.memory_limit_bytes,
        "coresLimitPercent": plan.cores_limit_percent,
        "enforcement": plan.enforcement._asdict(),
        "cdiDevice": record.cdi_device,
        "runtime": plan.runtime,
        "holder": record.holder,
        "created": record.created,
    }


def _plan_facts(slicer: Slicer, record: Record) -> Iterator[tuple[str, str]]:
    """Lists what a dry run would change on the host and in the container."""
    edits = slicer.edits(record)
    yield from (("host step", step) for step in edits.steps)
    yield from (("variable", f"{key}={value}") for key, value in edits.env.items())
    yield from (("node", f"{node.path} ({node.major}:{node.minor})") for node in edits.nodes)
    for mount in edits.mounts:
        yield "mount", f"{mount.source}:{mount.target}:{'rw' if mount.writable else 'ro'}"
    for file in edits.files:
        yield "folder" if file.text is None else "file", file.path
        yield from (("", f"  {line}") for line in (file.text or "").splitlines())
