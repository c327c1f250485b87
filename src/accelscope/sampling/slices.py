"""Adds the ledger's slices and the capped runs to each card, with their usage and their limits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from accelscope.host.claims import RunShare
from accelscope.host.files import Host
from accelscope.host.procfs import nearest_ancestor, status_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.instances import whole_sum
from accelscope.model.plan import NONE, PRELOAD, WEIGHT, Enforcement, Plan
from accelscope.model.reading import CardReading
from accelscope.model.snapshot import Accelerator, Owner, Process, Slice, SliceEnforcement
from accelscope.slicing import ledger
from accelscope.slicing.ledger import Record
from accelscope.slicing.members import tags_of
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.promises import promised
from accelscope.slicing.proofs import proven_caps, proven_of_run

# A compute limit holds on average, so one reading may exceed it by this many points.
CORES_SLACK_PERCENT = 5
_RUN_ELSEWHERE = Absent(Reason.OTHER_NAMESPACE, "the run was started in another pid namespace")


class SliceUsage:
    """Works out which slice each process is in, and sums each slice's usage."""

    def __init__(self, host: Host, paths: StatePaths, records: list[Record] | None = None) -> None:
        """If `records` is given, those slices are reported and the ledger is not read."""
        self._host = host
        self._paths = paths
        self._given = records
        self._records: list[Record] | Absent = []
        self._tags: dict[tuple[int, str], frozenset[str]] = {}
        self._earlier_tags = self._tags

    def refresh(self) -> None:
        """Rereads the slices. Call it once for each snapshot."""
        self._earlier_tags, self._tags = self._tags, {}
        self._records = self._read()

    def on(self, card: Accelerator, reading: CardReading) -> Accelerator:
        """Returns the card with its `slices`, and each process's `slice`, filled in."""
        processes = card.processes
        if isinstance(why := self._records, Absent):
            if not isinstance(processes, Absent):
                processes = tuple(replace(process, slice=why) for process in processes)
            return replace(card, slices=why, processes=processes)
        if not (records := [record for record in why if record.is_on(card)]):
            return card
        if not isinstance(processes, Absent):
            placed = (replace(each, slice=self._slice_of(each, records)) for each in processes)
            card = replace(card, processes=tuple(placed))
        return replace(card, slices=tuple(self._listed(each, card, reading) for each in records))

    def _listed(self, record: Record, card: Accelerator, reading: CardReading) -> Slice:
        listed = _slice(record.name, record.plan, _bound_owner(record), card, reading)
        return replace(listed, proven=proven_caps(self._paths, card, record))

    def _read(self) -> list[Record] | Absent:
        try:
            records = promised(self._paths) if self._given is None else self._given
            capped = (each for each in records if each.plan.memory_limit_bytes)
            return [each for each in capped if each.state != ledger.MAKING and not each.is_whole]
        except ledger.Unreadable as error:
            is_refused = isinstance(error.__cause__, PermissionError)
            return Absent(Reason.PERMISSION if is_refused else Reason.INVALID_DATA, str(error))

    def _slice_of(self, process: Process, records: Sequence[Record]) -> str | Absent | None:
        if isinstance(process.uid, Absent):  # In this namespace the pid may be another process.
            return process.uid
        key = (process.pid, str(process.start_time))
        tags = self._earlier_tags.get(key) or tags_of(self._host, process.pid)
        if isinstance(tags, Absent):
            return tags
        self._tags[key] = tags
        return next((record.name for record in records if record.tag in tags), None)


def with_runs(
    host: Host, paths: StatePaths, card: Accelerator, shares: Sequence[RunShare]
) -> Accelerator:
    """Returns the card with each capped run as a slice, and each process of a run marked.

    A run's processes are known by their descent, and its use is what the driver reports for them.
    A process that gets past the cap, such as by clearing its environment, is therefore counted.
    """
    roots = {root: share for share in shares if (root := share.reaper or share.claimant.pid)}

    def placed(process: Process) -> Process:
        if isinstance(process.slice, str):
            return process
        if isinstance(process.uid, Absent):  # In this namespace the pid may be another process.
            return replace(process, slice=process.uid)
        root = nearest_ancestor(host, process.pid, roots)
        if isinstance(root, int) and process.uid != roots[root].claimant.uid:
            # The root is as its claimant states it, so it must be that user's own process.
            uids = status_of(host, root).get("Uid", "").split()
            root = root if str(roots[root].claimant.uid) in uids else None
        name = roots[root].name if isinstance(root, int) else root or process.slice
        return replace(process, slice=name)

    if not isinstance(card.processes, Absent):
        card = replace(card, processes=tuple(map(placed, card.processes)))
    if isinstance(card.slices, Absent):
        return card
    runs = (replace(_run_slice(s, card), proven=proven_of_run(paths, card, s)) for s in shares)
    return replace(card, slices=(*card.slices, *runs))


def _run_slice(share: RunShare, card: Accelerator) -> Slice:
    size, cores = share.memory_bytes, share.cores_percent
    enforcement = Enforcement(PRELOAD, NONE if cores in (None, 100) else PRELOAD)
    plan = Plan({}, (), memory_limit_bytes=size, cores_limit_percent=cores, enforcement=enforcement)
    if not (share.reaper or share.claimant.pid):
        return _with_use(share.name, plan, _RUN_ELSEWHERE, _RUN_ELSEWHERE, _RUN_ELSEWHERE)
    listed = _slice(share.name, plan, None, card, None)
    rows = () if isinstance(card.processes, Absent) else card.processes
    sizes = (process.memory_used_bytes for process in rows if process.slice == share.name)
    # The processes that are known may pass the cap by themselves, whichever others are missing.
    is_over = sum(each for each in sizes if isinstance(each, int)) > size
    return replace(listed, memory_over_limit=True) if is_over else listed


def unread_slice(record: Record, why: Absent) -> Slice:
    """Returns a slice with its limits, and with usage figures that are absent because of `why`."""
    return _with_use(record.name, record.plan, _bound_owner(record) or why, why, why)


def _slice(
    name: str, plan: Plan, bound: Owner | None, card: Accelerator, reading: CardReading | None
) -> Slice:
    rows = () if isinstance(card.processes, Absent) else card.processes
    own = [process for process in rows if process.slice == name]
    incomplete = _why_members_may_be_missing(card)
    memory = incomplete or whole_sum(process.memory_used_bytes for process in own)
    cores = incomplete or whole_sum(process.cores_utilization_percent for process in own)
    if not (own or incomplete) and _is_refusal(card.measures_process_cores):
        cores = card.measures_process_cores
    if reading and (reported := (reading.slice_use or {}).get(plan.driver_key or "")):
        memory = _prefer_driver(reported.memory_used_bytes, memory)
        cores = _prefer_driver(reported.cores_utilization_percent, cores)
    return _with_use(name, plan, _owner(bound, own, incomplete), memory, cores)


def _with_use(
    name: str,
    plan: Plan,
    owner: Owner | Absent | None,
    memory: float | Absent,
    cores: float | Absent,
) -> Slice:
    size, share = plan.memory_limit_bytes or 0, plan.cores_limit_percent
    cores_over: bool | Absent | None = None
    if share is not None and plan.enforcement.cores != WEIGHT:
        cores_over = cores if isinstance(cores, Absent) else cores > share + CORES_SLACK_PERCENT
    return Slice(
        name=name,
        owner=owner,
        memory_limit_bytes=size,
        cores_limit_percent=share,
        enforcement=SliceEnforcement(*plan.enforcement),
        memory_used_bytes=memory if isinstance(memory, Absent) else int(memory),
        cores_utilization_percent=cores if isinstance(cores, Absent) else round(cores, 6),
        memory_over_limit=memory if isinstance(memory, Absent) else memory > size,
        cores_over_limit=cores_over,
    )


def _why_members_may_be_missing(card: Accelerator) -> Absent | None:
    if isinstance(card.processes, Absent):
        return card.processes
    for process in card.processes:
        if isinstance(why := process.slice, Absent):
            return Absent(why.reason, f"the slice of pid {process.pid} is unknown: {why.detail}")
    return card.processes_incomplete


def _is_refusal(answer: bool | Absent) -> bool:
    return isinstance(answer, Absent) and answer.reason is not Reason.NOT_REQUESTED


def _prefer_driver(drivers: float | Absent, summed: float | Absent) -> float | Absent:
    """Prefers the driver's own figure for a slice to the sum over its processes."""
    return summed if isinstance(drivers, Absent) else drivers


def _owner(
    bound: Owner | None, own: list[Process], incomplete: Absent | None
) -> Owner | Absent | None:
    """Returns the slice's owner.

    The owner of its processes is preferred to the kubelet's record, because it also has the pod's
    UID and the container's id.
    """
    for process in own:
        if isinstance(seen := process.owner, Owner) and (bound is None or seen.pod == bound.pod):
            return seen
    unknown = (process.owner for process in own if isinstance(process.owner, Absent))
    return bound or next(unknown, incomplete)


def _bound_owner(record: Record) -> Owner | None:
    note = record.notes.get
    if not note("pod"):
        return None
    names = (note("namespace"), note("pod"), note("container"))
    return Owner(None, None, note("pod_uid"), *names, None, None)
