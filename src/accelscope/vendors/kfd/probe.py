"""Recognising the one process of ours that opens /dev/kfd: the child that asks HSA."""

from __future__ import annotations

import os

from accelscope.host.files import Host

PROBE_NAME = "accelscope-hsa"


def is_our_probe(pid: int) -> bool:
    """Asked in a worker. The probe may be the child of any of this monitor's workers.

    The name alone would let any process hide by taking it.
    """
    name, worker = _name_and_parent(pid)
    return name == PROBE_NAME and _name_and_parent(worker)[1] == str(os.getppid())


def _name_and_parent(pid: int | str) -> tuple[str, str]:
    stat = Host().text(f"/proc/{pid}/stat")  # Our own /proc, whatever the host root is.
    if not isinstance(stat, str):
        return "", ""
    head, _, tail = stat.rpartition(")")
    return head.partition("(")[2], "".join(tail.split()[1:2])
