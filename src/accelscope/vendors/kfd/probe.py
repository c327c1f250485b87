"""Recognising the one process of ours that opens /dev/kfd: the child that asks HSA."""

from __future__ import annotations

import os

from accelscope.host.files import Host
from accelscope.host.procfs import stat_of

PROBE_NAME = "accelscope-hsa"


def is_our_probe(pid: int) -> bool:
    """Asked in a worker. The probe may be the child of any of this monitor's workers.

    The name alone would let any process hide by taking it.
    """
    host = Host()  # Our own /proc, whatever the host root is.
    probe = stat_of(host, pid)
    worker = stat_of(host, probe.parent) if probe and probe.name == PROBE_NAME else None
    return worker is not None and worker.parent == os.getppid()
