"""Checks that a slice reaches its container, is active there, is visible, and can be released.

These are the rows slice-injection, sliced-runtime-loaded, slice-visibility and slice-reclaim. The
checks of the caps are in limit_checks.py.
"""

from __future__ import annotations

import glob
import os
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.plan import Plan, SliceError
from accelscope.model.snapshot import Accelerator, Owner
from accelscope.preflight.read_checks import failure
from accelscope.preflight.results import OK, SIMULATED, UNAVAILABLE, PreflightFinding, mib, verdict
from accelscope.preflight.sizing import cap_of
from accelscope.probe.client import Probe, ProbeError
from accelscope.slicing.ledger import Record
from accelscope.slicing.slicer import Slicer
from accelscope.slicing.transaction import InUse
from accelscope.vendors.common.compute import ENTRY, MAPPED, TOOL, ComputeRuntime, SliceIndicator

_PAUSE_SECONDS = 0.5
_DRIVER_SECONDS = 3  # For a driver to clean up after a process that has ended.
_CONTEXT_BYTES = 2 << 30  # The most that a context and a workload's leftovers may add.

Entries = dict[str, str]


class Observation(NamedTuple):
    """Whether one indicator shows that the probe is in a slice, and what was seen."""

    is_inside: bool | None  # None if the indicator could not be read.
    detail: str


def is_empty(plan: Plan, whole: Plan) -> bool:
    """Whether a plan gives no card, or only what a whole card gets.

    A plan with host steps may still gain a node, so its edits are not compared.
    """
    edits, usual = ((dict(p.env), set(p.nodes), set(p.mounts)) for p in (plan, whole))
    return not (plan.nodes or plan.runtime) or (edits == usual and not plan.steps)


def plan_evidence(edits: Plan) -> dict[str, Any]:
    """Summarizes a plan for a row's evidence."""
    return {
        "memoryLimitBytes": edits.memory_limit_bytes,
        "coresLimitPercent": edits.cores_limit_percent,
        "enforcement": edits.enforcement._asdict(),
        "env": dict(edits.env),
        "deviceNodes": [node.path for node in edits.nodes],
        "mounts": [mount.target for mount in edits.mounts],
        "files": {os.path.basename(file.path): file.text for file in edits.files if file.text},
        "hostSteps": list(edits.steps),
        "ociRuntime": edits.runtime,
    }


def describe_caps(plan: Plan) -> str:
    size = mib(plan.memory_limit_bytes or 0)
    cores = "a weight of {}" if plan.enforcement.cores == "weight" else "{}% of the cores"
    return f"{size} and {cores.format(plan.cores_limit_percent)}"


def check_injection(probe: Probe, edits: Plan, evidence: dict[str, Any]) -> PreflightFinding:
    """Checks that the container has the plan's variables, device nodes and mounts.

    This shows that the engine applied the plan, but not that the slice has any effect.
    """
    targets = [mount.target for mount in edits.mounts]
    names = [*edits.env, *(node.path for node in edits.nodes), *targets]
    seen = probe.ask(" ".join(["surroundings", *names]))
    missing = [f"{k}={value}" for k, value in edits.env.items() if seen["variables"][k] != value]
    missing += [
        node.path
        for node in edits.nodes
        if seen["devices"].get(node.path) != os.makedev(node.major, node.minor)
    ]
    missing += [target for target in targets if target not in seen["mounted"]]
    how = f"{evidence['runtime']} ({evidence['injectedBy']})"
    if missing:
        detail = f"under {how}, the container lacks {', '.join(missing)}"
        return verdict(False, detail, evidence | {"missing": missing})
    return verdict(True, f"a container under {how} got {describe_caps(edits)}", evidence)


def entries_of(host: Host, runtime: ComputeRuntime) -> Entries:
    """Reads the driver's files that list active slices.

    They cover the whole host, so only an entry that is new can be the probe's.
    """
    root = glob.escape(host.root)
    patterns = [indicator.files for indicator in runtime.indicators if indicator.kind == ENTRY]
    paths = [path for pattern in patterns for path in glob.glob(root + pattern)]
    texts = {path: Host().text(path) for path in paths}
    return {path: text for path, text in texts.items() if isinstance(text, str)}


def check_loaded(
    probe: Probe, runtime: ComputeRuntime, record: Record, is_open: bool, new_entries: Entries
) -> PreflightFinding:
    """Checks that the probe is in a slice, by indicators that cannot exist outside one."""
    observed = [(w, _observe(w, probe, record, is_open, new_entries)) for w in runtime.indicators]
    evidence = {indicator.kind: observation.detail for indicator, observation in observed}
    for _, observation in observed:
        if observation.is_inside:
            return verdict(True, observation.detail, evidence)
    detail = "; ".join(observation.detail for _, observation in observed)
    if any(
        indicator.confirmed and observation.is_inside is False
        for indicator, observation in observed
    ):
        return verdict(False, detail, evidence)
    why = "no card has shown this sign, so the allocation decides"
    if all(observation.is_inside is None for _, observation in observed):
        why = "there was nothing to ask"
    return PreflightFinding(OK, SIMULATED, f"not observed: {detail}; {why}", evidence)


def _observe(
    indicator: SliceIndicator, probe: Probe, record: Record, is_open: bool, new_entries: Entries
) -> Observation:
    try:
        if indicator.kind == MAPPED:
            return _mapped(probe, record)
        if indicator.kind == TOOL:
            return _tool(indicator, probe, record)
        if not is_open:
            return Observation(None, "the card was not opened")
        if indicator.kind == ENTRY:
            return _entry(indicator, record, new_entries)
        return _compare_size("the runtime", probe.memory().total_bytes, record)
    except ProbeError as error:
        if error.is_fatal:
            raise
        return Observation(None, str(error))


def _mapped(probe: Probe, record: Record) -> Observation:
    """Checks that the probe has mapped the plan's preload libraries.

    File names are compared, because the memory map shows paths with links resolved.
    """
    names = {os.path.basename(path) for path in probe.ask("libraries")["libraries"]}
    wanted = [os.path.basename(path) for path in record.plan.preloads]
    if not wanted:
        return Observation(False, "the plan preloads nothing")
    if missing := [name for name in wanted if name not in names]:
        complaint = next((f": {s}" for s in probe.log.splitlines() if "preload" in s), "")
        return Observation(False, f"the probe has not mapped {' or '.join(missing)}{complaint}")
    return Observation(True, f"the probe has mapped {' and '.join(wanted)}")


def _tool(indicator: SliceIndicator, probe: Probe, record: Record) -> Observation:
    """Checks that the vendor's tool, run in the container, reports the slice's size."""
    name = indicator.tools[0]
    answer = probe.ask(f"tool {' '.join(indicator.tools)}")
    if found := re.search(indicator.pattern, answer["output"]):
        return _compare_size(name, int(found[1]) * indicator.unit_bytes, record)
    if answer["status"] != 0:
        return Observation(None, f"{name} ended with status {answer['status']}")
    return Observation(False, f"{name} shows no slice")


def _entry(indicator: SliceIndicator, record: Record, new_entries: Entries) -> Observation:
    """Checks that the driver has a new entry for the slice, with its size."""
    try:
        own = indicator.own_name.format_map(record.plan.holds)
    except TypeError:
        return Observation(None, "the driver's number for the card is not known")
    for path, text in new_entries.items():
        if own in path.split("/") and (found := re.search(indicator.pattern, text)):
            return _compare_size(f"the driver's new entry {own}", int(found[1]), record)
    return Observation(False, f"the driver has no new entry {own}")


def _compare_size(who: str, size_bytes: int, record: Record) -> Observation:
    """Compares a reported size with the cap. It may be lower, since a runtime keeps some itself."""
    cap = cap_of(record)
    is_inside = cap * 0.5 < size_bytes <= cap + (1 << 20)
    verb = "for" if is_inside else "and not"
    return Observation(is_inside, f"{who} gives {mib(size_bytes)}, {verb} the cap of {mib(cap)}")


def check_visibility(card: Accelerator | None, name: str, held_bytes: int) -> PreflightFinding:
    """Checks that a reading from outside lists the slice, with the memory that the probe holds."""
    if card is None:
        return verdict(False, "the card left the driver's list while the probe ran", {})
    if isinstance(card.slices, Absent):
        return failure(card.slices)
    if not (own := next((each for each in card.slices if each.name == name), None)):
        return verdict(False, f"the card's snapshot does not list the slice {name}", {})
    if isinstance(used := own.memory_used_bytes, Absent):
        finding = failure(used)
        return verdict(False, *finding[2:]) if finding.state == UNAVAILABLE else finding
    listed = () if isinstance(card.processes, Absent) else card.processes
    evidence = {
        "heldBytes": held_bytes,
        "memoryUsedBytes": used,
        "pids": [process.pid for process in listed if process.slice == name],
        "containerId": own.owner.container_id if isinstance(own.owner, Owner) else None,
    }
    detail = f"the probe holds {mib(held_bytes)}, and from outside its slice shows {mib(used)}"
    return verdict(held_bytes <= used <= held_bytes + _CONTEXT_BYTES, detail, evidence)


def check_reclaim(
    slicer: Slicer, records: Sequence[Record], depth: str, timeout: float
) -> PreflightFinding:
    """Releases the slices as a plain `slice release` does, and checks that nothing is left."""
    left = [
        why for each in reversed(records) if (why := _release_and_verify(slicer, each, timeout))
    ]
    evidence = {"slices": [record.name for record in records], "left": left}
    if left:
        return PreflightFinding(UNAVAILABLE, depth, left[0], evidence)
    asked = any(record.plan.driver_key for record in records)
    paths = "the driver, the ledger and the disk" if asked else "the ledger and the disk"
    what = "both slices are" if len(records) > 1 else "the slice is"
    return PreflightFinding(OK, depth, f"{what} gone from {paths}", evidence)


def _release_and_verify(slicer: Slicer, record: Record, timeout: float) -> str | None:
    """Releases a slice, with retries. Returns what is left in the driver or on disk, or None."""
    deadline, has_ended = time.monotonic() + timeout, False
    while True:
        try:
            slicer.release(record.name)
            break
        except SliceError as error:
            if not (has_ended or isinstance(error, InUse)):
                deadline, has_ended = time.monotonic() + _DRIVER_SECONDS, True
            if time.monotonic() >= deadline:
                return str(error)
            time.sleep(_PAUSE_SECONDS)
    try:
        if record.plan.driver_key and slicer.exists(record):
            return f"the driver still has {record.plan.driver_key}"
    except SliceError as error:
        return str(error)
    leftovers = (slicer.cdi_file(record), slicer.paths.folder(record.tag))
    return next((f"{path} is still there" for path in leftovers if os.path.lexists(path)), None)
