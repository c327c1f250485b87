"""Builds snapshots from a few figures, and histories from snapshots."""

import contextlib
import io
from dataclasses import replace
from functools import cache

from accelscope.history.from_recording import RecordedHistory
from accelscope.history.recorder import HistoryRecorder, Storage
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Owner
from accelscope.model.units import GIB, utc_text
from accelscope.sampling.recording import Recording, demo, packed, packed_header

T0 = 1_767_225_600  # 2026-01-01T00:00:00Z
HOUR, DAY = 3600, 86_400
UNSUPPORTED = Absent(Reason.UNSUPPORTED, "no such figure")
LOST = Absent(Reason.DEVICE_LOST, "the card is lost")
_NO_OWNER = Owner(*[None] * len(Owner.__match_args__))


@cache
def _model():
    with demo() as recording:
        return recording.reading(0)


def job(number):
    return replace(_NO_OWNER, job=str(number), slurm_job=str(number), scheduler="slurm")


def pod(name):
    names = {"namespace": "ml", "pod": name, "container": "main"}
    return replace(_NO_OWNER, pod_uid=name, container_id=name, runtime="containerd", **names)


def process(user="alice", load=50, memory=GIB, pid=1, owner=None, **others):
    figures = {"cores_utilization_percent": load, "memory_used_bytes": memory}
    model = _model().accelerators[0].processes[0]
    return replace(model, user=user, pid=pid, owner=owner, **figures, **others)


def card(*processes, index=0, load=None, power=100, energy=UNSUPPORTED, **others):
    """Its load is that of its processes unless one is given."""
    if load is None:
        loads = (each.cores_utilization_percent for each in processes)
        load = min(sum(each for each in loads if not isinstance(each, Absent)), 100)
    figures = {"processes": processes, "cores_utilization_percent": load} | others
    return replace(
        _model().accelerators[0],
        id=f"card-{index}",
        index=index,
        power_usage_watts=power,
        energy_joules=energy,
        **figures,
    )


def unread(index=0):
    return card(index=index, load=LOST, power=LOST, processes=LOST, memory_used_bytes=LOST)


def reading(second, *cards):
    """The snapshot of this many seconds after T0."""
    stamp = utc_text(T0 + second + 0.0005)
    return replace(_model(), timestamp=stamp, source="live", node="gpu1", accelerators=cards)


def steady(first, last, *cards, step=1):
    return [reading(second, *cards) for second in range(first, last + 1, step)]


def recorded(snapshots, interval=1):
    content = packed_header(interval) * bool(interval)
    content += b"".join(packed(each.to_dict()) for each in snapshots)
    return RecordedHistory(Recording(io.BytesIO(content), "test"))


@contextlib.contextmanager
def keeping(path, interval=1, keep=400 * DAY, log=None, uptime=lambda: None, **storage):
    log = [] if log is None else log
    with HistoryRecorder(
        interval, Storage(str(path), keep, **storage), log.append, uptime
    ) as recorder:
        yield recorder
        recorder.flush(None)


def write(path, snapshots, interval=1, **options):
    """Adds the snapshots to a history file as one run of the agent, and returns them as marked."""
    marked = []
    with keeping(path, interval, **options) as recorder:
        for number, snapshot in enumerate(snapshots):
            marked.append(recorder.add(snapshot))
            if number % max(min(50, 1000 // interval), 1) == 0:
                recorder.flush(None)
    return marked


def rows(report, *names):
    """The named figures of each row, by the row's name."""
    figures = ([getattr(row, name) for name in names] for row in report.rows)
    return {
        row.name: tuple(values) if len(names) > 1 else values[0]
        for row, values in zip(report.rows, figures, strict=True)
    }
