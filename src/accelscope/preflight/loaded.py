"""Is the probe in a slice? Only what cannot exist outside one counts."""

from __future__ import annotations

import glob
import os
import re
from typing import NamedTuple

from accelscope.host.files import Host
from accelscope.preflight.rows import OK, SIMULATED, Finding, mib, verdict
from accelscope.preflight.sizing import cap_of
from accelscope.probe.session import Probe, ProbeError
from accelscope.slicing.ledger import Record
from accelscope.vendors.runtimes import ENTRY, MAPPED, TOOL, ComputeRuntime, Witness

Entries = dict[str, str]


class Testimony(NamedTuple):
    is_inside: bool | None  # None if the witness could not be asked.
    said: str


def entries_of(host: Host, runtime: ComputeRuntime) -> Entries:
    """They are the whole host's, so only one that was not there before can be ours."""
    root = glob.escape(host.root)
    patterns = [witness.files for witness in runtime.witnesses if witness.kind == ENTRY]
    paths = [path for pattern in patterns for path in glob.glob(root + pattern)]
    texts = {path: Host().text(path) for path in paths}
    return {path: text for path, text in texts.items() if isinstance(text, str)}


def loaded(
    probe: Probe, runtime: ComputeRuntime, record: Record, is_open: bool, new_entries: Entries
) -> Finding:
    heard = [(w, _hear(w, probe, record, is_open, new_entries)) for w in runtime.witnesses]
    evidence = {witness.kind: testimony.said for witness, testimony in heard}
    for _, testimony in heard:
        if testimony.is_inside:
            return verdict(True, testimony.said, evidence)
    said = "; ".join(testimony.said for _, testimony in heard)
    if any(witness.confirmed and testimony.is_inside is False for witness, testimony in heard):
        return verdict(False, said, evidence)
    why = "no card has shown this sign, so the allocation decides"
    if all(testimony.is_inside is None for _, testimony in heard):
        why = "there was nothing to ask"
    return Finding(OK, SIMULATED, f"not observed: {said}; {why}", evidence)


def _hear(
    witness: Witness, probe: Probe, record: Record, is_open: bool, new_entries: Entries
) -> Testimony:
    try:
        if witness.kind == MAPPED:
            return _mapped(probe, record)
        if witness.kind == TOOL:
            return _tool(witness, probe, record)
        if not is_open:
            return Testimony(None, "the card was not opened")
        if witness.kind == ENTRY:
            return _entry(witness, record, new_entries)
        return _sized("the runtime", probe.memory().total_bytes, record)
    except ProbeError as error:
        if error.is_fatal:
            raise
        return Testimony(None, str(error))


def _mapped(probe: Probe, record: Record) -> Testimony:
    """By name, since the map shows where a link leads."""
    names = {os.path.basename(path) for path in probe.ask("libraries")["libraries"]}
    wanted = [os.path.basename(path) for path in record.plan.preloads]
    if not wanted:
        return Testimony(False, "the plan preloads nothing")
    if missing := [name for name in wanted if name not in names]:
        complaint = next((f": {s}" for s in probe.log.splitlines() if "preload" in s), "")
        return Testimony(False, f"the probe has not mapped {' or '.join(missing)}{complaint}")
    return Testimony(True, f"the probe has mapped {' and '.join(wanted)}")


def _tool(witness: Witness, probe: Probe, record: Record) -> Testimony:
    name = witness.tools[0]
    answer = probe.ask(f"tool {' '.join(witness.tools)}")
    if found := re.search(witness.pattern, answer["output"]):
        return _sized(name, int(found[1]) * witness.unit_bytes, record)
    if answer["status"] != 0:
        return Testimony(None, f"{name} ended with status {answer['status']}")
    return Testimony(False, f"{name} shows no slice")


def _entry(witness: Witness, record: Record, new_entries: Entries) -> Testimony:
    try:
        own = witness.own_name.format_map(record.plan.holds)
    except TypeError:
        return Testimony(None, "the driver's number for the card is not known")
    for path, text in new_entries.items():
        if own in path.split("/") and (found := re.search(witness.pattern, text)):
            return _sized(f"the driver's new entry {own}", int(found[1]), record)
    return Testimony(False, f"the driver has no new entry {own}")


def _sized(who: str, size_bytes: int, record: Record) -> Testimony:
    """A runtime keeps some of a quota for itself, so a size may be below the cap."""
    cap = cap_of(record)
    is_inside = cap * 0.5 < size_bytes <= cap + (1 << 20)
    verb = "for" if is_inside else "and not"
    return Testimony(is_inside, f"{who} gives {mib(size_bytes)}, {verb} the cap of {mib(cap)}")
