"""Fields that say whose a process is, or who is on a card. nvidia-smi has none."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from accelscope.model.absent import Absent
from accelscope.model.snapshot import Owner, Process
from accelscope.query.cells import UNKNOWN_ERROR, AppRow, CardRow, Field, Written, marker, one_cell
from accelscope.views.wording import owner_text

Name = str | Absent | None
Reader = Callable[[Process], Name]


def _of_owner(read: Callable[[Owner], Name]) -> Reader:
    return lambda process: (
        read(process.owner) if isinstance(process.owner, Owner) else process.owner
    )


def _container(owner: Owner) -> Name:
    if isinstance(owner.container, str) or owner.container_id is None:
        return owner.container
    return owner.container_id[:12]


def _summary(process: Process) -> Name:
    owner = process.owner
    return owner if isinstance(owner, Absent) else owner_text(owner).replace(", ", " ")


_PARTS: tuple[tuple[str, str, Reader], ...] = (
    ("user", "The user's name", lambda process: process.user),
    ("container", "The container's name, or the start of its id", _of_owner(_container)),
    ("container_id", "The container's id", _of_owner(lambda owner: owner.container_id)),
    ("pod", "The Kubernetes pod's name", _of_owner(lambda owner: owner.pod)),
    ("pod_uid", "The pod's UID", _of_owner(lambda owner: owner.pod_uid)),
    ("namespace", "The pod's namespace", _of_owner(lambda owner: owner.namespace)),
    ("job", "The batch job's id, under any scheduler", _of_owner(lambda owner: owner.job)),
    ("slurm_job", "The Slurm job's number", _of_owner(lambda owner: owner.slurm_job)),
    ("scheduler", "slurm, pbs, lsf, sge or htcondor", _of_owner(lambda owner: owner.scheduler)),
    ("owner", "The job, pod or container in words, or host", _summary),
)


def _of_process(read: Reader, row: AppRow) -> Name:
    return read(row.process)


def _of_card(read: Reader, row: CardRow) -> Name:
    card = row.card
    if isinstance(card.processes, Absent):
        return card.processes
    names = (*map(read, card.processes), card.processes_incomplete)
    texts = (marker(n, UNKNOWN_ERROR) if isinstance(n, Absent) else one_cell(n) for n in names if n)
    return Written(";".join(dict.fromkeys(texts))) or None


# [N/A] means "in no pod" here, so an owner that is unknown must look different.
APP_OWNERS = tuple(
    Field(names, meaning, partial(_of_process, read), lacking=UNKNOWN_ERROR)
    for names, meaning, read in _PARTS
)
CARD_OWNERS = tuple(
    Field(names, f"{meaning}, of each process", partial(_of_card, read), lacking=UNKNOWN_ERROR)
    for names, meaning, read in _PARTS
)
